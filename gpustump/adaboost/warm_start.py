"""Carrying on from an earlier fit: its stumps reweight the rows again, and new rounds follow."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpustump.adaboost.boosters import Boosters
from gpustump.adaboost.loop import NOT_ENDED, Branches, State, is_kept, normalise, plan_reweighting
from gpustump.adaboost.monotone import add_step
from gpustump.backends.adaboost import Candidate, WeightedRows
from gpustump.backends.splits import WHOLE, Branching
from gpustump.inputs.labels import ClassTotals
from gpustump.model.additive import AdditiveModel
from gpustump.model.features import Features
from gpustump.model.history import Stump


def check_warm_start(
    earlier: AdditiveModel, features: Features, totals: ClassTotals, directions: Mapping[int, int]
) -> None:
    """Raise unless the earlier model was fitted on the same rows, and obeys the constraints."""
    before = earlier.features
    if not (
        earlier.classes is not None
        and np.array_equal(earlier.classes, totals.classes)
        and np.array_equal(before.edges.values, features.edges.values)
        and before.counts.shape == features.counts.shape
        # The counts of a column with special values were added up again, and so rounded.
        and np.allclose(before.counts, features.counts, rtol=1e-13, atol=0)
    ):
        raise ValueError(
            "warm_start carries on with the rows, labels, weights and binning of the previous "
            "fit, and these differ; set warm_start=False to start afresh"
        )
    for feature, direction in directions.items():
        term = earlier.term(feature)
        if (np.diff(term.scores[np.flatnonzero(term.sizes[:-1]), 0]) * direction < 0).any():
            raise ValueError(
                "the stumps that warm_start would keep break monotonic_cst for column "
                f"{features.schema.name(feature)!r}; set warm_start=False to start afresh"
            )


def carry_on(boosters: Boosters, earlier: Sequence[Sequence[Stump]]) -> None:
    """Before any round has run, give each booster its first stumps."""
    for group in boosters.groups:
        numbers = group.rows.boosters
        stumps = [earlier[booster][: boosters.n_rounds] for booster in numbers]
        kept = _repeat_rounds(group.rows, group.state, stumps)
        group.state.first_rounds[:] = [len(own) for own in kept]
        boosters.stumps[numbers.start : numbers.stop] = kept


def _repeat_rounds(
    rows: WeightedRows, state: State, earlier: Sequence[Sequence[Stump]]
) -> list[list[Stump]]:
    """Reweight by each booster's earlier stumps, and return those that it keeps."""
    kept: list[list[Stump]] = [[] for _ in earlier]
    for round in range(max(len(stumps) for stumps in earlier)):
        rows.scan()
        for booster, stumps in enumerate(earlier):
            if state.endings[booster] != NOT_ENDED or round >= len(stumps):
                continue
            _repeat_stump(rows, state, booster, stumps[round])
            if is_kept(state.endings[booster], round):
                kept[booster].append(stumps[round])
    return kept


def _repeat_stump(rows: WeightedRows, state: State, booster: int, stump: Stump) -> None:
    """The stump's own branches are used, since another leaf size may no longer allow them."""
    feature, n_branches = stump.feature or 0, len(stump.outputs)
    start, stop = rows.branchings.offsets[feature : feature + 2]
    if stump.feature is None:
        number, branching = WHOLE, rows.branchings.of(0, WHOLE)
    else:
        n_left = int(np.count_nonzero(stump.branch_of_bin[:-1] == 0))
        number, branching = 2 * (start + max(n_left - 1, 0)), Branching.of(stump.branch_of_bin)
    split = Candidate(feature, number, n_branches, np.nan)

    branches = Branches(
        sums=branching.sums(rows.scanner.profile(booster, feature).histogram),
        sizes=branching.sums(rows.first_histograms[booster, :, start:stop]),
        weights=np.empty((2, n_branches)),
        outputs=stump.outputs,
        factors=[[0.0] * n_branches for _ in range(2)],
    )
    state, scales = state._replace(branches=branches), rows.scales[booster]
    normalise(branches, n_branches, scales)
    if plan_reweighting(state, booster, split, stump.weight, stump.error, scales):
        by_bin = np.take(branches.factors, branching.branch_of_bin, axis=1, mode="clip")
        rows.weights.reweight(rows.boosters[booster], feature, by_bin)
        add_step(state.monotone, rows, split, stump.weight, stump.outputs)
