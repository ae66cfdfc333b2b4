"""A tree as people read it: its splits, and a rule for each node."""

from collections.abc import Iterator

from gpustump.explain.splits import Split, describe, describe_classes
from gpustump.model.tree import Tree
from gpustump.text import printable


def tree_splits(tree: Tree) -> list[Split]:
    """Every split: the root's first, and each after its parent's."""
    return [
        describe_classes(tree.features, tree.classes, feature, table, tree.counts[children])
        for _, feature, table, children in tree.forks
    ]


def tree_rules(tree: Tree) -> Iterator[str]:
    """A line for each node, indented under its parent."""
    forks = {fork.node: fork for fork in tree.forks}
    waiting = [(0, 0, "all rows")]
    while waiting:
        node, depth, condition = waiting.pop()
        yield printable(f"{'|  ' * depth}{condition}: {_outcome(tree, node)}")
        if node in forks:
            _, feature, table, children = forks[node]
            split = describe(tree.features, feature, table, [children], children, 0.0)
            waiting += [(b.output, depth + 1, b.condition) for b in reversed(split.branches)]


def _outcome(tree: Tree, node: int) -> str:
    counts, winner = tree.counts[node], tree.winners[node]
    right, total = (f"{round(float(x), 2):,.12g}" for x in (counts[winner], counts.sum()))
    return f"{tree.classes[winner]} ({right} of {total})"
