"""Adding up a fold's stumps straight from their record, since only their sum is ever used."""

import numpy as np

from gpustump.backends.branching import WHOLE, Branchings
from gpustump.backends.steps import Steps
from gpustump.boosting.adaboost.record import Record
from gpustump.data.arrays import Flags, Floats, Integers, starts_of
from gpustump.data.edges import Edges
from gpustump.model.features import Features
from gpustump.model.history import NO_BRANCH


def fold_steps(
    record: Record, occupied: Flags, n_boosters: int, features: Features, branchings: Branchings
) -> Steps:
    """The sum of a fold's stumps, as a model that was binned from that fold alone would score.

    In a bin that is not `occupied` in the fold, a number takes the score of the nearest that is.
    Nearness is by value, as that model's edges would lie halfway between its rows. Anything else
    takes the feature's mean score, as an unseen value does.
    """
    is_constant = record.numbers == WHOLE
    values = record.weights.repeat(record.n_branches) * record.outputs
    first_branches = starts_of(record.n_branches)[:-1]
    intercept = np.zeros(n_boosters)
    np.add.at(intercept, record.boosters[is_constant], values[first_branches[is_constant]])

    used = _UsedBins(np.unique(record.features[~is_constant]), features.edges)
    is_nominal = branchings.candidates.nominal[record.features]
    scores = np.zeros((len(used.bins), len(intercept)))
    _add_thresholds(scores, used, record, values, ~is_constant & ~is_nominal)
    _add_categories(scores, used, record, values, ~is_constant & is_nominal, branchings)
    _fill_empty_bins(scores, used, features, occupied[used.bins])
    return Steps(used.features, used.edges, scores, intercept)


class _UsedBins:
    """The bins of some rising features, end to end. A bin's place is its index among them."""

    def __init__(self, features: Integers, all_edges: Edges) -> None:
        self.features = features
        self.edges = Edges.join([all_edges[feature] for feature in features.tolist()])
        self.starts, self.stops = self.edges.offsets[:-1], self.edges.offsets[1:]
        self.shifts = all_edges.offsets[features] - self.starts  # from a place to its bin
        self.owners = np.arange(len(features)).repeat(self.stops - self.starts)  # by place
        self.bins = np.arange(len(self.owners)) + self.shifts[self.owners]  # by place


def _add_thresholds(
    scores: Floats, used: _UsedBins, record: Record, values: Floats, chosen: Flags
) -> None:
    """Note where each chosen stump's score changes, and add the changes up along the bins."""
    first_branches = starts_of(record.n_branches)[:-1][chosen]
    left, right = values[first_branches], values[first_branches + 1]
    bins, missing_go_left = np.divmod(record.numbers[chosen], 2)
    missing = np.where(missing_go_left, left, right)
    owners, boosters = used.features.searchsorted(record.features[chosen]), record.boosters[chosen]

    changes = np.zeros((len(scores) + 1, scores.shape[1]))
    np.add.at(changes, (used.starts[owners], boosters), left)
    np.add.at(changes, (bins - used.shifts[owners] + 1, boosters), right - left)
    np.add.at(changes, (used.stops[owners] - 1, boosters), missing - right)
    np.add.at(changes, (used.stops[owners], boosters), -missing)
    scores += changes[:-1].cumsum(axis=0)


def _add_categories(
    scores: Floats,
    used: _UsedBins,
    record: Record,
    values: Floats,
    chosen: Flags,
    branchings: Branchings,
) -> None:
    """All the stumps of a nominal feature have the same branches, so add them up by branch."""
    stump_of_value = np.arange(len(chosen)).repeat(record.n_branches)
    places = np.flatnonzero(chosen[stump_of_value])
    stumps = stump_of_value[places]
    branches = places - starts_of(record.n_branches)[stumps]
    owners = used.features.searchsorted(record.features[stumps])
    by_branch = np.zeros(scores.shape)  # A feature's branch b is at the place of its bin b.
    np.add.at(by_branch, (used.starts[owners] + branches, record.boosters[stumps]), values[places])

    branch_of_place = branchings.category_branches[used.bins]
    is_category = branchings.candidates.nominal[used.features][used.owners]
    categories = np.flatnonzero(is_category & (branch_of_place != NO_BRANCH))
    scores[categories] += by_branch[
        used.starts[used.owners[categories]] + branch_of_place[categories]
    ]


def _fill_empty_bins(scores: Floats, used: _UsedBins, features: Features, occupied: Flags) -> None:
    if occupied.all():
        return
    sizes = features.sizes[used.bins]
    means = np.add.reduceat(scores * (sizes / features.class_sizes.sum())[:, None], used.starts)
    scores[~occupied] = means[used.owners[~occupied]]

    is_range = ~np.isin(used.features, list(features.schema.categories))[used.owners]
    is_range[used.stops - 1] = False  # These are for missing values.
    empty, known = np.flatnonzero(is_range & ~occupied), np.flatnonzero(is_range & occupied)
    if len(known) == 0:
        return
    after = known.searchsorted(empty)
    below, above = known.take(after - 1, mode="clip"), known.take(after, mode="clip")
    has_below = (below < empty) & (used.owners[below] == used.owners[empty])
    has_above = (above > empty) & (used.owners[above] == used.owners[empty])
    halfway = _centres(used, below) / 2 + _centres(used, above) / 2
    goes_up = has_above & (~has_below | (halfway < _centres(used, empty)))
    has_either = has_below | has_above
    scores[empty[has_either]] = scores[np.where(goes_up, above, below)[has_either]]


def _centres(used: _UsedBins, places: Integers) -> Floats:
    """The middles of some ranges. A feature's two outermost ones count as their only edge."""
    owners, edges = used.owners[places], used.edges
    first, last = edges.starts[owners], edges.starts[owners + 1] - 1
    upper = first + places - used.starts[owners]
    bounds = np.append(np.nan_to_num(edges.values), 0.0)  # The 0 is for a feature with no edge.
    return bounds[np.maximum(upper - 1, first)] / 2 + bounds[np.minimum(upper, last)] / 2
