"""Warnings for a fit that ended early, or learnt nothing."""

from gpustump.boosting.adaboost.boosters import Boosters
from gpustump.boosting.adaboost.loop import EXHAUSTED, OVERSHOT
from gpustump.data.warning import warn


def warn_of_early_ends(boosters: Boosters, can_split: bool, learning_rate: float) -> None:
    """Say why, if the boosters stopped for a reason that the user can mend."""
    outcomes = zip(boosters.stumps, boosters.endings, strict=True)
    overshot = [len(stumps) for stumps, ending in outcomes if ending == OVERSHOT]
    if overshot:
        warn(
            f"learning_rate={learning_rate:g} is too high: a round would not have "
            f"lowered the training loss, so boosting stopped with {min(overshot)} stump(s). "
            "Use 1 or less"
        )
    if any(stump.feature is not None for stumps in boosters.stumps for stump in stumps):
        return
    if not can_split or all(ending == EXHAUSTED for ending in boosters.endings):
        cause = (
            "no allowed split of a single column does better than none (min_samples_leaf and "
            "the pooling of rare categories limit the splits)"
        )
    elif not overshot:
        cause = "every round went to the base rate (raise n_estimators or learning_rate)"
    else:
        return
    warn(f"nothing could be learnt: {cause}, so the model is the class prior")
