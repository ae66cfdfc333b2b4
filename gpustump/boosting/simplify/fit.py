"""A short model from a fitted one."""

from typing import Any

from gpustump.data.partition import Inputs
from gpustump.model.additive import AdditiveModel


def simplify(estimator: Any, inputs: Inputs, max_lines: int, min_share: float) -> AdditiveModel:
    """The estimator's model in at most `max_lines` lines, refitted on these rows."""
    raise NotImplementedError


def bins_of(model: AdditiveModel) -> dict[Any, Any]:
    """The model's cut points and groups of categories, as the `bins` parameter takes them."""
    raise NotImplementedError
