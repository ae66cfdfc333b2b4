"""The rows that a card is fitted to: read as `fit` reads them, scored and counted."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from gpustump.additive.losses import Loss
from gpustump.additive.observations import Observations
from gpustump.additive.scaling import Scaling, find_scaling
from gpustump.additive.taming import Taming, find_taming
from gpustump.backends.formulas import exp, softmax
from gpustump.binning.dataset import Dataset
from gpustump.inputs.arrays import Flags, Floats, Integers, is_dask
from gpustump.inputs.labels import ClassTotals, scored_classes
from gpustump.inputs.partition import Inputs, Partition
from gpustump.inputs.row_values import FittedWith, exposures_of
from gpustump.inputs.sample import Portions, portion_limit, spread
from gpustump.inputs.table import ColumnTable, SparseTable, Table
from gpustump.messages import warn
from gpustump.model.additive import AdditiveModel
from gpustump.model.term import Sums, Term
from gpustump.scorecard.divisions import Division, cells_of, shape_of, sum_by_cell
from gpustump.scorecard.merging import TINY
from gpustump.scorecard.recounting import bins_of_values
from gpustump.scoring import Scorer
from gpustump.training import open_shards

_MOST_REPEATS = 1e9  # of an average row; more would change nothing, and their squares overflow
_INTERCEPT_STEPS = 30


@dataclass(frozen=True, eq=False)
class Reading:
    """How an estimator reads rows, and what it fits to them."""

    method: str  # that the user called
    scorer: Scorer
    weights_are_repeats: bool
    loss: Callable[[Dataset], Loss]
    class_weight_shift: Callable[[ClassTotals], Floats | float]


@dataclass(frozen=True, eq=False)
class GivenRows:
    """The user's rows, and the way back from the scale that is fitted to that of the model."""

    to_fit: "RefitRows"
    counter: "Counter"
    intercept: Floats  # that of a model with no terms
    fitted_with: FittedWith


def read_rows(
    model: AdditiveModel, inputs: Inputs, reading: Reading, terms: Sequence[Term]
) -> GivenRows:
    """The rows to which these terms of a model are to be fitted."""
    if is_dask(inputs.X):
        raise TypeError(
            f"{reading.method} needs X in memory; call compute() on it, or on a sample of it"
        )
    model.require_offset(inputs.offset, reading.method)
    if model.fitted_with.weights and inputs.sample_weight is None:
        raise ValueError(
            f"the model was fitted with sample weights, so {reading.method} needs those of these "
            "rows; pass sample_weight, or sample_weight=1 if they have none"
        )
    scorer = reading.scorer
    weights_are_repeats = reading.weights_are_repeats or model.fitted_with.counts
    with open_shards(inputs, scorer.n_jobs) as shards:
        assert shards.local is not None
        [partition] = shards.local.partitions
        dataset = Dataset(shards, has_classes=model.classes is not None)
        partition.move_to(np)
        columns = _read_columns(model, reading, partition, terms)
        _read_target(model, dataset, reading.method)
        dataset.standardise(weights_are_repeats)
        loss = reading.loss(dataset)
        if partition.values is not None:
            loss.check_target(partition.values, "y")
            if (exposure := model.fitted_with.exposure) is not None:
                dataset.use_exposure(model.features.schema, exposure, scorer.estimator)
        taming = _tame(dataset, partition, loss, weights_are_repeats)
        scaling = _find_scaling(taming.dataset(dataset), loss)
        has_rates = loss.link.name == "log" and dataset.fitted_with.has_any_offset
        counter = _counter(partition, columns, has_rates)
        fitted_with = replace(dataset.fitted_with, counts=model.fitted_with.counts)
        tamed = taming.partition(partition)
        to_fit = _rows(counter, tamed, loss, scaling, fitted_with.weight_unit, model.link.scale)

    shift = reading.class_weight_shift(dataset.totals) + taming.loading
    intercept = (scaling.model_intercept + shift) / model.link.scale
    return GivenRows(to_fit, counter, intercept, fitted_with)


@dataclass(frozen=True, eq=False)
class EncodedColumns:
    """Some rows of an encoded table. A column is read only when it is asked for."""

    table: Table
    places: dict[int, int]  # of each feature in the table
    rows: Integers | None  # None for all

    def __getitem__(self, feature: int) -> NDArray[Any]:
        rows = slice(0, self.table.n_rows) if self.rows is None else self.rows
        return self.table.columns(np.array([self.places[feature]]), rows)[0]

    def take(self, places: Integers) -> "EncodedColumns":
        """The rows at these places."""
        return replace(self, rows=places if self.rows is None else self.rows[places])

    def on_host(self) -> "EncodedColumns":
        """The same rows as a table of their own, which is quick to read again and again."""
        rows = np.arange(self.table.n_rows) if self.rows is None else self.rows
        if isinstance(self.table, SparseTable):
            return EncodedColumns(self.table.excerpt(rows), self.places, None)
        columns = self.table.columns(np.array(list(self.places.values()), np.int64), rows)
        places = {feature: place for place, feature in enumerate(self.places)}
        return EncodedColumns(ColumnTable(columns, len(rows)), places, None)


@dataclass(frozen=True, eq=False)
class RefitRows:
    """Targets and scores are on the scale that gradient boosting fits. Scores are (outputs, rows).

    With several outputs, the logistic loss sets each class against the rest, as AdaBoost does.
    """

    columns: EncodedColumns
    loss: Loss
    targets: Floats  # (outputs, rows): y, or 1 where a row is of the output's class
    weights: Floats
    first_scores: Floats  # of a model with no terms
    counts: Floats  # how many rows each may stand for: its weight as given, and at least 1
    unit: float  # what turns a fitted score into the model's
    known_dispersion: float | None  # of classes and of counts, whose mean settles their variance

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, places: Integers) -> "RefitRows":
        """The rows at these places."""
        return replace(
            self,
            columns=self.columns.take(places),
            targets=self.targets[:, places],
            weights=self.weights[places],
            first_scores=self.first_scores[:, places],
            counts=self.counts[places],
        )

    def sample(self, size: int) -> tuple[Integers, "RefitRows"]:
        """The places of at most this many rows, and those rows, weighted to stand for all."""
        total = float(self.weights.sum())
        portions = Portions(self.weights, portion_limit(len(self), total, size))
        places, weights = portions.locate(spread(portions.before(np.array([len(self)]))[0], size))
        assert weights is not None
        return places, replace(self.take(places), weights=weights * (total / weights.sum()))

    def class_members(self) -> list[Flags]:
        """Which rows are of each class. With a log link, the rows above 0 count as one."""
        if self.loss.link.name == "identity":
            return []
        members = list(self.targets > 0)
        is_binary = self.loss.link.name == "sigmoid" and len(members) == 1
        return [members[0], ~members[0]] if is_binary else members

    def cells(self, divisions: Sequence[Division]) -> Integers:
        """Each row's place in the flattened table of a term. The base's has one place."""
        lines = [division.lines_of(self.columns[division.feature]) for division in divisions]
        return cells_of(lines, shape_of(divisions)) if divisions else np.zeros(len(self), np.intp)

    def means(self, scores: Floats) -> Floats:
        """The targets that these scores lead one to expect."""
        inverse_links: dict[str, Callable[[Floats], Floats]] = {
            "identity": np.copy, "log": exp, "sigmoid": expit, "softmax": softmax,
        }  # fmt: skip
        return inverse_links[self.loss.link.name](scores)

    def derivatives(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's weighted gradients and hessians, (outputs, rows) both."""
        loss = self.loss
        if loss.link.name == "softmax":
            gradients, doubled = loss.derivatives(self.targets, softmax(scores), loss.parameter)
            hessians = doubled / 2  # Boosting doubles them. A line's gain needs the true ones.
        else:
            gradients, hessians = loss.derivatives(self.targets, scores, loss.parameter)
        return gradients * self.weights, np.broadcast_to(hessians, gradients.shape) * self.weights

    def total_loss(self, scores: Floats) -> float:
        """The loss whose derivatives those are."""
        if self.loss.link.name == "softmax":
            by_row = self.loss.of_rows(self.targets.argmax(axis=0), scores)
        else:
            by_output = zip(self.targets, scores, strict=True)
            by_row = np.sum([self.loss.of_rows(y, own[None]) for y, own in by_output], axis=0)
        return float((by_row * self.weights).sum())

    def with_best_intercept(self, scores: Floats, tolerance: float = 0.01) -> Floats:
        """Scores that leave out `first_scores`, plus about the constant that fits them best."""
        for _ in range(_INTERCEPT_STEPS):
            gradients, hessians = self.derivatives(self.first_scores + scores)
            step = (gradients.sum(axis=1) / (hessians.sum(axis=1) + TINY)).clip(-1, 1)
            if self.loss.link.name == "softmax":  # Every class moves at once.
                step *= 1 - 1 / len(step)
            if np.abs(step).max() < tolerance:
                break
            scores = scores + step[:, None]
        return scores

    def noise(self, scores: Floats) -> float:
        """The gain that chance gives a line, judged by the errors that such scores leave."""
        if self.loss.link.name in ("sigmoid", "softmax"):
            return 1.0
        gradients, hessians = self.derivatives(self.first_scores + scores)
        return float((gradients * gradients / self.weights).sum() / (hessians.sum() + TINY))

    def dispersion(self, scores: Floats, information: Floats, n_parameters: int) -> float | None:
        """What multiplies a GLM's variances: a known figure, or else Pearson's estimate.

        None if there are too few rows for that.
        """
        if self.known_dispersion is not None:
            return self.known_dispersion
        gradients, _ = self.derivatives(scores)
        squares = float((gradients * gradients / (information + TINY)).sum())
        return squares / (len(self) - n_parameters) if len(self) > n_parameters else None


@dataclass(frozen=True, eq=False)
class Counter:
    """Counts the rows, as the user gave them, by bin."""

    columns: EncodedColumns
    weights: Floats
    codes: NDArray[Any]  # of the classes; a target of numbers has one
    n_classes: int
    values: Floats | None  # a target of numbers
    exposures: Floats | None

    def count(self, features: Sequence[int], edges: Sequence[Floats]) -> Sums:
        """The sums in each cell of a term. With no features, its one cell has all the rows."""
        shape = tuple(len(own) + 2 for own in edges)
        bins = [
            bins_of_values(own, self.columns[f]) for f, own in zip(features, edges, strict=True)
        ]
        cells = cells_of(bins, shape) if features else np.zeros(len(self.weights), np.intp)
        n_cells = math.prod(shape)

        def weighted_sums(values: Floats | None) -> Floats | None:
            if values is None:
                return None
            return sum_by_cell(cells, self.weights[None] * values, n_cells)[0]

        slots = self.codes.astype(np.intp) * n_cells + cells
        counts = sum_by_cell(slots, self.weights[None], self.n_classes * n_cells)
        return Sums(
            np.bincount(cells, minlength=n_cells).astype(np.float64),
            counts.reshape(self.n_classes, n_cells),
            weighted_sums(self.values),
            weighted_sums(self.exposures),
        )


def _read_columns(
    model: AdditiveModel, reading: Reading, partition: Partition, terms: Sequence[Term]
) -> EncodedColumns:
    """The model's columns. Rows with a category that no line could hold are left out."""
    schema, scorer = model.features.schema, reading.scorer
    wanted = {feature for term in terms for feature in term.features}
    used = np.array(sorted(wanted.union(model.used_features.tolist())), np.int64)
    quiet = scorer if scorer.handle_unknown == "error" else replace(scorer, handle_unknown="ignore")
    table, places = quiet.read(schema, partition.inputs.X, used)
    columns = EncodedColumns(table, dict(zip(used.tolist(), places.tolist(), strict=True)), None)
    for feature in sorted(wanted & schema.categories.keys()):
        unseen = np.flatnonzero(columns[feature] == schema.categories[feature].n_bins)
        if len(unseen) == 0:
            continue
        weights = np.ones(table.n_rows) if partition.weights is None else partition.weights.copy()
        if scorer.handle_unknown == "warn" and (n_rows := np.count_nonzero(weights[unseen])):
            warn(
                f"column {schema.name(feature)!r} has categories that training did not in "
                f"{n_rows:,} of {table.n_rows:,} rows; {reading.method} leaves those rows out"
            )
        weights[unseen] = 0
        if not weights.any():
            raise ValueError(
                f"no rows are left once those with new categories, as in column "
                f"{schema.name(feature)!r}, are left out; fit the model on these rows first"
            )
        partition.use_weights(weights)
    return columns


def _read_target(model: AdditiveModel, dataset: Dataset, method: str) -> None:
    dataset.use_classes(np.zeros(1) if model.classes is None else model.classes)
    for code in np.flatnonzero(dataset.totals.sizes == 0).tolist():
        raise ValueError(
            f"y has no rows of class {model.labels[code]!r} whose weight is above zero; "
            f"{method} needs rows of every class"
        )


def _tame(dataset: Dataset, partition: Partition, loss: Loss, weights_are_repeats: bool) -> Taming:
    """Leave out enormous targets as `fit` does. What is returned caps enormous weights."""
    repeats = Observations(dataset.totals.total(), weight_of_one=1.0)
    taming = find_taming(dataset, loss, repeats if weights_are_repeats else None)
    if taming.limit is not None:
        partition.leave_out(np.flatnonzero(taming.partition(partition).weights == 0))
        dataset.count()
    return replace(taming, limit=None)


def _find_scaling(dataset: Dataset, loss: Loss) -> Scaling:
    n_classes = len(dataset.totals.classes)
    if n_classes <= 2 or loss.link.name == "softmax":
        return find_scaling(dataset, loss)
    log_shares = find_scaling(dataset, Loss.for_classes(n_classes)).intercept
    return Scaling(log_shares - np.log1p(-np.exp(log_shares)))  # each class against the rest


def _counter(partition: Partition, columns: EncodedColumns, has_rates: bool) -> Counter:
    own, n_rows = partition.in_training, partition.n_training_rows
    weights = np.ones(n_rows) if partition.weights is None else own(partition.weights)
    labels, exposures = partition.labels, exposures_of(own(partition.offset)) if has_rates else None
    columns = replace(columns, rows=partition.rows)
    return Counter(
        columns, weights, own(labels.codes), len(labels.classes), own(partition.values), exposures
    )


def _rows(
    counter: Counter,
    tamed: Partition,
    loss: Loss,
    scaling: Scaling,
    weight_unit: float,
    link_scale: float,
) -> RefitRows:
    offset = tamed.in_training(tamed.offset)
    if counter.values is None:
        scored = np.array(scored_classes(counter.n_classes))
        targets = (counter.codes == scored[:, None]).astype(np.float64)
    else:
        targets = loss.reachable(scaling.targets(counter.values, counter.codes, offset))[None]
    first_scores = scaling.first_scores(len(counter.weights), offset)
    weights = counter.weights if tamed.weights is None else tamed.in_training(tamed.weights)
    # Capping a weight must not make the other rows count as fewer.
    weights = weights * (min(counter.weights.mean(), _MOST_REPEATS) / weights.mean())
    counts = np.maximum(counter.weights * weight_unit, 1)
    dispersion = None
    if loss.name in ("log_loss", "poisson"):  # It is 1 for the user's own weights and targets.
        dispersion = float(weights.mean() / counter.weights.mean()) / weight_unit / scaling.scale
    unit = scaling.score_unit / link_scale
    return RefitRows(
        counter.columns, loss, targets, weights, first_scores, counts, unit, dispersion
    )
