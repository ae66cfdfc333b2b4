"""A warm start: bringing the rows' weights to where the stumps of an earlier fit left them."""

from collections.abc import Sequence

import numpy as np

from gpustump.backends.branching import WHOLE, Branching
from gpustump.backends.rows import Candidate, WeightedRows
from gpustump.boosting.adaboost.branches import Branches, normalise
from gpustump.boosting.adaboost.loop import NOT_ENDED, State, is_kept, plan_reweighting
from gpustump.boosting.adaboost.monotone import add_step
from gpustump.model.history import Stump


def replay(
    rows: WeightedRows, state: State, earlier: Sequence[Sequence[Stump]]
) -> list[list[Stump]]:
    """Play each booster's earlier stumps again, and return those that it keeps."""
    kept: list[list[Stump]] = [[] for _ in earlier]
    for round in range(max(len(stumps) for stumps in earlier)):
        rows.scan()
        for booster, stumps in enumerate(earlier):
            if state.endings[booster] != NOT_ENDED or round >= len(stumps):
                continue
            _replay_stump(rows, state, booster, stumps[round])
            if is_kept(state.endings[booster], round):
                kept[booster].append(stumps[round])
    return kept


def _replay_stump(rows: WeightedRows, state: State, booster: int, stump: Stump) -> None:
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
