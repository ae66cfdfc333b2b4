"""Warnings for a fit that ended early, or learnt nothing."""

from collections.abc import Sequence

from gpustump.boosting.adaboost.loop import Booster, Ending
from gpustump.data.warning import warn


def warn_of_early_ends(boosters: Sequence[Booster], can_split: bool, learning_rate: float) -> None:
    """Say why, if the boosters stopped for a reason that the user can mend."""
    overshot = [len(booster.stumps) for booster in boosters if booster.ending is Ending.OVERSHOT]
    if overshot:
        warn(
            f"learning_rate={learning_rate:g} is too high: a round would not have "
            f"lowered the training loss, so boosting stopped with {min(overshot)} stump(s). "
            "Use 1 or less"
        )
    if any(stump.feature is not None for booster in boosters for stump in booster.stumps):
        return
    if not can_split or all(booster.ending is Ending.EXHAUSTED for booster in boosters):
        cause = (
            "no allowed split of a single column does better than none (min_samples_leaf and "
            "the pooling of rare categories limit the splits)"
        )
    elif not overshot:
        cause = "every round went to the base rate (raise n_estimators or learning_rate)"
    else:
        return
    warn(f"nothing could be learnt: {cause}, so the model is the class prior")
