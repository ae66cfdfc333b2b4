"""The categories of a column whose groups the parameter `bins` gives."""

from typing import Any

import numpy as np

from gpustump.data.categories import Categories
from gpustump.data.columns import Label, Labelled, as_labelled, is_missing
from gpustump.data.label_counts import LabelCounts
from gpustump.data.own_bins import is_list
from gpustump.data.pooling import MOST_CATEGORY_BINS, plain_tally, pool_of
from gpustump.data.vocabulary import Vocabulary, is_blank
from gpustump.data.warning import warn


def group_categories(tally: LabelCounts, groups: list[Any], name: str | int) -> Categories:
    """A bin for each group. The categories that no group lists are pooled, unless they are ordered.

    With no groups at all, no label is kept.
    """
    if not groups:
        return Categories((), (), tally.ordered, blank_is_missing=True)
    where = f"bins for column {name!r}"
    if len(groups) >= MOST_CATEGORY_BINS + tally.ordered:  # The pool needs a bin too.
        raise ValueError(
            f"{where} has {len(groups)} groups, and the limit is "
            f"{MOST_CATEGORY_BINS + tally.ordered - 1}; merge some"
        )
    tally = plain_tally(tally)
    if tally.ordered:
        return _runs_of_levels(tally, _group_of_label(groups, tally, where), where)

    tally = tally.select(np.flatnonzero(tally.counts))
    group_of = _group_of_label(groups, tally, where)
    labels = tuple(group_of)
    pool = pool_of(tally, np.array([x in group_of for x in tally.labels], bool), labels)
    if pool is not None and pool.n_categories == len(tally.labels):
        warn(f"{where} lists none of its categories, such as {min(tally.labels, key=repr)!r}")
    return Categories(labels, tuple(group_of.values()), False, pool, blank_is_missing=True)


def _group_of_label(groups: list[Any], tally: LabelCounts, where: str) -> dict[Label, int]:
    """Each listed label, spelled as in the column if it is there, and the number of its group."""
    in_column = Vocabulary(tally.labels)
    group_of: dict[Label, int] = {}
    for number, group in enumerate(groups):
        if not is_list(group) or len(group) == 0:
            raise ValueError(
                f"{where} has {group!r}, but the column holds categories; "
                "give a list of labels for each group, such as [['a', 'b'], ['c']]"
            )
        items = sorted(group, key=repr) if isinstance(group, set | frozenset) else group
        for item in items:
            label = _plain_label(item, where)
            if (place := in_column.find(label)) is not None:
                label = tally.labels[place]
            if group_of.setdefault(label, number) != number:
                raise ValueError(f"{where} has {item!r} in two groups; keep it in one")
    return group_of


def _plain_label(item: Any, where: str) -> Label:
    if is_list(item):
        raise ValueError(f"{where} has {item!r} inside a group; a group lists single labels")
    if is_missing(item) or is_blank(item):
        raise ValueError(f"{where} has {item!r}; drop it, as missing values always have a bin")
    return as_labelled(Labelled(np.zeros(1, np.intp), [item])).labels[0]


def _runs_of_levels(tally: LabelCounts, group_of: dict[Label, int], where: str) -> Categories:
    """A level that no group lists joins the nearest listed one below it, or else the lowest."""
    levels = tuple(tally.labels)
    if unknown := [label for label in group_of if label not in levels]:
        raise ValueError(
            f"{where} has {unknown[0]!r}, which is not one of its ordered categories; "
            f"choose among {list(levels[:20])}"
        )
    groups_in_order: list[int] = []
    bins = []
    for level in levels:
        group = group_of.get(level)
        if group is not None and group not in groups_in_order[-1:]:
            if group in groups_in_order:
                raise ValueError(
                    f"{where} groups {level!r} with a category that is not next to it in their "
                    "order; group only neighbours, or make the column unordered"
                )
            groups_in_order.append(group)
        bins.append(max(len(groups_in_order) - 1, 0))
    return Categories(levels, tuple(bins), True, blank_is_missing=True)
