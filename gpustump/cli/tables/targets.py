"""Reading the columns that are not features: the target, the weights and the exposures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from gpustump.additive.losses import Loss
from gpustump.cli.extras import pa, pc
from gpustump.cli.tables.cells import CellError, Cells, as_floats, plain_label
from gpustump.cli.tables.formats import ColumnFormat, Kind, are_codes, find_lookalikes
from gpustump.cli.tables.notation import Notation
from gpustump.cli.terminal import listing
from gpustump.estimators.additive import AdditiveRegressor
from gpustump.inputs.arrays import Floats
from gpustump.inputs.categories import Vocabulary, tidy

MOST_NUMBERS_AS_CLASSES = 100  # A target with more is a quantity, unless --model says not.
_FEW_NUMBERS = 10  # as many as the digits
_MOST_NUMBERED_CLASSES = 50  # A longer run from 0 or 1 is more often ages or percents.

_AS_CLASSES = ", or list the target in --categorical"


@dataclass(frozen=True)
class TargetRule:
    """What the target may be. If it may be either classes or numbers, its cells decide."""

    may_be_classes: bool
    loss: Loss | None  # None if it may not be numbers
    prefers_classes: bool = False  # Whether an option was given that only classes have.


@dataclass(frozen=True)
class Target:
    """A training table's target. It is null where it is missing."""

    values: pa.Array
    has_classes: bool
    unit: str = ""


def read_target(
    cells: Cells, kind: Kind, notation: Notation, rule: TargetRule, as_written: bool
) -> Target:
    """Read classes or numbers. `as_written` makes a class of every distinct text."""
    unit = cells.usual_unit() if kind == "number" else ""
    if not rule.may_be_classes and as_written:
        raise ValueError(
            f"--categorical makes classes of the target {cells.name!r}, and a regression predicts "
            "a number; leave the target out of --categorical"
        )
    if rule.loss is not None and (not rule.may_be_classes or (unit and not as_written)):
        return Target(read_numbers(cells, notation, unit, rule.loss), False, unit)

    classes = _read_classes(cells, kind, notation, as_written)
    is_fraction = _is_fraction(classes)
    if rule.loss is None:
        remedy = f"give --model regression{_AS_CLASSES}"
        cells.refuse(is_fraction, "and a fraction is not a class", remedy)
    elif pc.any(is_fraction).as_py() or _is_quantity(classes, rule.prefers_classes):
        return Target(read_numbers(cells, notation, unit, rule.loss), False)
    return Target(classes, True)


def read_numbers(cells: Cells, notation: Notation, unit: str, loss: Loss) -> pa.Array:
    """A target of numbers, all of which the loss has a meaning for."""
    numbers = as_floats(cells.numbers(notation, ", as a regression predicts a number", unit))
    numbers = pc.if_else(pc.is_nan(numbers), None, numbers)
    cells.refuse(pc.is_inf(numbers), "which no model can predict", "correct it")
    remedy = "correct it, or choose another --loss"
    if loss.power == 2:
        cells.refuse(pc.less_equal(numbers, 0), f"but {loss.name} needs numbers above 0", remedy)
    elif loss.power > 0:
        cells.refuse(pc.less(numbers, 0), f"but {loss.name} needs numbers of 0 or more", remedy)
    return numbers


def read_known_classes(cells: Cells, notation: Notation, classes: NDArray[Any]) -> pa.Array:
    """A target whose cells are all missing, or classes that a model was fitted on."""
    are_text = classes.dtype.kind not in "biuf"
    vocabulary = Vocabulary([str(label) for label in classes] if are_text else classes.tolist())
    labels = ColumnFormat.of_labels(vocabulary, are_text).read(cells, notation)
    remedy = f"its classes are {listing(classes.tolist())}"
    places = cells.places_in(vocabulary, labels, "which is not a class of the model", remedy)
    return pa.array(classes).take(places)


def loss_of(regressor: AdditiveRegressor) -> Loss:
    """The loss that a regressor's parameters name."""
    return Loss.for_numbers(regressor.loss, regressor.tweedie_power, regressor.quantile)


def read_weights(cells: Cells, notation: Notation) -> Floats:
    """How much each row counts."""
    weights = as_floats(cells.numbers(notation, unit=cells.usual_unit()))
    usable = pc.and_(pc.is_finite(weights), pc.greater_equal(weights, 0)).fill_null(False)
    cells.refuse(pc.invert(usable), "which is no weight", "give every row a number of 0 or more")
    return weights.to_numpy()


def read_offset(cells: Cells, notation: Notation) -> Floats:
    """What is added to each row's score."""
    offset = as_floats(cells.numbers(notation))
    usable = pc.is_finite(offset).fill_null(False)
    cells.refuse(pc.invert(usable), "which is no offset", "give every row a number")
    return offset.to_numpy()


def read_exposures(cells: Cells, notation: Notation, unit: str) -> pa.Array:
    """What each row's prediction is in proportion to."""
    exposures = as_floats(cells.numbers(notation, unit=unit))
    usable = pc.and_(pc.is_finite(exposures), pc.greater(exposures, 0)).fill_null(False)
    cells.refuse(pc.invert(usable), "which is no exposure", "give every row a number above 0")
    return exposures


def _read_classes(cells: Cells, kind: Kind, notation: Notation, as_written: bool) -> pa.Array:
    if as_written:
        return cells.labels(lambda label: tidy(label) or None)
    if kind == "boolean":
        return cells.numbers(notation).cast(pa.bool_())
    if kind == "number":
        try:
            return cells.exact_numbers(notation, _AS_CLASSES)
        except CellError:
            if not are_codes(cells):
                raise
    labels = cells.labels(plain_label)
    if alike := find_lookalikes(labels):
        raise ValueError(
            f"the target {cells.name!r} has {listing(alike)}, which look like one class; "
            f"spell them alike{_AS_CLASSES} to keep them apart"
        )
    return labels


def _is_fraction(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return pa.repeat(False, len(values))
    return pc.not_equal(values, pc.floor(values))


def _is_quantity(values: pa.Array, prefers_classes: bool) -> bool:
    """Whether these are whole numbers that count or measure something, and do not name classes."""
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return False
    numbers, sizes = np.unique(values.drop_null().to_numpy(), return_counts=True)
    if len(numbers) > MOST_NUMBERS_AS_CLASSES:
        return True
    if prefers_classes:
        return False
    if _tails_off(sizes):
        return True
    if len(numbers) <= _FEW_NUMBERS:
        return False
    # Classes recur. They are numbered from 0 or 1, or have scattered codes such as 101 and 340.
    steps = np.diff(numbers)
    is_run = np.median(steps) == steps.min()
    is_numbered = (
        numbers[0] in (0, 1) and steps.min() == 1 and len(numbers) <= _MOST_NUMBERED_CLASSES
    )
    return bool(np.median(sizes) < 3 or (is_run and not is_numbered))


def _tails_off(sizes: NDArray[Any]) -> bool:
    """Whether numbers get steadily rarer above the commonest, as counts do, until few are left."""
    if len(sizes) < 5:
        return False
    tail = sizes[sizes.argmax() :]
    if len(tail) < 4 or tail[-1] > tail[0] / 10:
        return False
    return bool(np.corrcoef(np.arange(len(tail)), rankdata(tail))[0, 1] < -0.85)
