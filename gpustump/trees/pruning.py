"""Removing the splits of a tree that chance could explain."""

import math

from scipy.special import gammaln

from gpustump.data.arrays import Floats
from gpustump.model.tree import Tree

_FEWEST_LEAVES = 9


def is_large(tree: Tree) -> bool:
    """A tree of a few leaves is left as a reader would work it out by hand."""
    n_leaves = len(tree.counts) - len(tree.forks)
    return n_leaves >= _FEWEST_LEAVES


def prune(tree: Tree) -> Tree:
    """Make a leaf of each node whose subtree fits its rows too little better to repay its splits.

    Fit is the log marginal likelihood of the leaves' classes, and a split costs the log of the
    number of splits that it was chosen from. Children are judged before their parents, so a split
    that gains nothing itself stays if those below it do.
    """
    evidence = _log_marginal_likelihoods(tree.counts)
    split_cost = math.log(len(tree.features.sizes))
    worth_splitting = set()
    for fork in reversed(tree.forks):
        if (if_split := evidence[fork.children].sum() - split_cost) > evidence[fork.node]:
            evidence[fork.node] = if_split
            worth_splitting.add(fork.node)

    forks, new_numbers = [], {0: 0}
    for fork in tree.forks:
        if fork.node in new_numbers and fork.node in worth_splitting:
            children = range(len(new_numbers), len(new_numbers) + len(fork.children))
            new_numbers.update(zip(fork.children, children, strict=True))
            forks.append(fork._replace(node=new_numbers[fork.node], children=children))
    return Tree(tree.classes, tree.features, forks, tree.counts[list(new_numbers)])


def _log_marginal_likelihoods(counts: Floats) -> Floats:
    """For each node, under a Dirichlet prior of one row with the root's class shares."""
    prior = counts[0] / counts[0].sum()
    by_class = gammaln(counts + prior) - gammaln(prior)
    return by_class.sum(axis=1) - gammaln(counts.sum(axis=1) + 1)
