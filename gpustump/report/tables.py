"""A report's tables. Each is a list of lines, and each line a dict."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from gpustump.additive.losses import Pinball
from gpustump.binning.edges import bins_within
from gpustump.inputs.arrays import Floats, Integers, ParallelMap
from gpustump.inputs.columns import Column
from gpustump.model.score_bands import round_cuts
from gpustump.model.term import FEWEST_ROWS, Term
from gpustump.model.words import feature_name, figure_of, term_name
from gpustump.report.groups import (
    Groups,
    Screen,
    in_few_lines,
    number_in_full,
    range_names,
    segment_groups,
)
from gpustump.report.metrics import Outcomes, measure_classes, measure_numbers
from gpustump.report.subject import Subject
from gpustump.scorecard.divisions import Division, add_up, cells_of, divisions_of, pick, shape_of
from gpustump.scorecard.monitoring import NewRows, stability_index, with_cut_bins_divided
from gpustump.scorecard.recounting import bins_of_values, edges_by_feature, scores_of_values

Table: TypeAlias = list[dict[str, Any]]

_CUT_OFF_BANDS = 20
_CALIBRATION_BANDS = 10  # Each joins some of those, so that subtracting gives nothing away.
_PAIR_GROUPS = 5
_MOST_PAIR_LINES = 12
_MANY_POINTS = 10  # With so many to double the odds, cut-offs are whole points.
_SMALL_GROUP = 0.02  # of the rows; its share approved is too uncertain to measure others by
_POINTS_DIGITS = 8  # Whole points must not fall short of a cut-off by a rounding error.


class Tabulator:
    """Works out the tables for some rows. Those of weight 0 are left out.

    Most tables divide the rows into `Groups`, screen those, and then `_compare` their outcomes.
    """

    def __init__(self, subject: Subject, rows: NewRows, parallel: ParallelMap) -> None:
        model = subject.model
        self._subject, self._model, self._rows = subject, model, rows
        self._parallel = parallel
        self._kept = np.flatnonzero(rows.weights)
        self.outcomes = outcomes = _outcomes(subject, rows, self._kept)
        n_rows = len(self._kept) if outcomes.repeats is None else outcomes.repeats.sum()
        if n_rows < FEWEST_ROWS:
            raise ValueError(
                f"X has {n_rows:g} rows with a weight above 0, and a report shows no outcome of "
                f"fewer than {FEWEST_ROWS}; pass more rows"
            )
        self._screen = Screen(outcomes.repeats)
        self._prediction_name = "prediction" if rows.exposures is None else "predicted rate"
        self._recounted = with_cut_bins_divided(model, rows)
        self._edges = edges_by_feature(model.terms)
        self._bins = dict(zip(self._edges, parallel(self._bin, list(self._edges)), strict=True))

    def tables(self, segments: Mapping[str, Column]) -> dict[str, Table]:
        """All of them. Of two groupings that nearly coincide, the later has its groups joined."""
        tables, outputs = self._metrics(), self._subject.outputs
        all_bands = self._parallel(self._bands, outputs)
        for output, (cuts, bands) in zip(outputs, all_bands, strict=True):
            self._screen.show(bands)
            tables.setdefault("calibration", []).extend(self._calibration(output, cuts, bands))
        cuts, bands = all_bands[0]  # Two classes have one output.
        if self._subject.has_two_classes:
            tables["cut_offs"] = self._cut_offs(cuts, bands)

        weights, repeats = self.outcomes.weights, self.outcomes.repeats
        for name, column in segments.items():
            groups = segment_groups(name, column, self._kept, weights, repeats)
            groups = self._screen.screened(groups)
            tables.setdefault("segments", []).extend(self._compare(groups, segment=name))
            if self._subject.has_two_classes:
                approvals = self._approvals(name, groups, cuts, bands)
                tables.setdefault("approvals", []).extend(approvals)
        return tables | self._terms() | self._stability()

    def totals(self) -> dict[str, Any]:
        """The line of `_compare` for all the rows, and how many there are."""
        [line, *_] = self._compare(Groups(np.zeros(len(self._kept), np.int64), ["all"]))
        has_ratios = self.outcomes.y.min() >= 0 and not isinstance(self._subject.loss, Pinball)
        return line | {"n_rows": len(self._kept), "has_ratios": has_ratios}

    def _values(self, feature: int) -> Floats:
        place, table = np.array([self._rows.columns[feature]]), self._rows.table
        [values] = table.columns(place, slice(0, table.n_rows))
        return values if len(self._kept) == len(values) else values[self._kept]

    def _bin(self, feature: int) -> Any:
        """Each row's bin, by the edges of all the feature's terms."""
        return bins_of_values(self._edges[feature], self._values(feature)).astype(np.uint16)

    def _metrics(self) -> dict[str, Table]:
        outcomes, tables = self.outcomes, {}
        if self._subject.loss is not None:
            figures = measure_numbers(outcomes)
        else:
            figures, aucs = measure_classes(outcomes, self._parallel)
        if self._model.n_outputs > 1:
            shares = outcomes.weights / outcomes.weights.sum()
            by_class = self._subject.labels, shares @ outcomes.y, shares @ outcomes.predicted, aucs
            tables["classes"] = [
                {"label": label, "actual": actual, "expected": expected}
                | {"auc": auc["value"], "low": auc["low"], "high": auc["high"]}
                for label, actual, expected, auc in zip(*by_class, strict=True)
            ]
        lines = [{"metric": name} | own.interval(outcomes.repeats) for name, own in figures.items()]
        return {"metrics": lines} | tables

    @cached_property
    def _addends(self) -> Floats:
        """(rows, sums): weight, exposure, and each shown output's actual, expected and variance."""
        outcomes, weights = self.outcomes, self.outcomes.weights
        addends = [weights, outcomes.sizes]
        for output in self._subject.outputs:
            actual, expected, variances = outcomes.comparison(output)
            addends += [weights * actual, weights * expected, outcomes.squared_weights * variances]
        return np.column_stack(addends)

    def _compare(self, groups: Groups, **heading: Any) -> Table:
        """Actual against expected: a line for each shown output and each group."""
        n_rows, subject = len(groups.codes), self._subject
        # (groups, rows), with a 1 for each row's group. One product is quicker than many counts.
        entries = np.ones(n_rows), groups.codes, np.arange(n_rows + 1)
        sums = sparse.csc_array(entries, (len(groups.names), n_rows)) @ self._addends
        counts, sizes = sums[:, 0], sums[:, 1]
        table = []
        for place, output in enumerate(subject.outputs):
            actual, expected, variances = sums[:, 2 + 3 * place : 5 + 3 * place].T
            columns = {"group": groups.names, "count": counts}
            if self._rows.exposures is not None:
                columns["exposure"] = sizes
            columns |= {
                "share": counts / counts.sum(),
                "actual": actual / sizes,
                "expected": expected / sizes,
                "standard_error": np.sqrt(variances) / sizes,
            }
            label = {} if subject.loss is not None else {"label": subject.labels[output]}
            table += [heading | label | line for line in _lines(columns)]
        return table

    def _band_values(self, output: int) -> Floats:
        """What the rows are ranked by: the prediction, or of two classes the points if given."""
        if self._subject.cut_off_points is None:
            return self.outcomes.predicted[:, output]
        scores = self._rows.scores_with_offset[self._kept, 0]
        return self._subject.as_points(scores).round(_POINTS_DIGITS)

    def _bands(self, output: int) -> tuple[Floats, Integers]:
        """The cuts between about twenty bands of the rows, and each row's band."""
        values = self._band_values(output)
        cuts = round_cuts(values, self.outcomes.sizes, _CUT_OFF_BANDS)
        points = self._subject.cut_off_points
        if points is not None and abs(points.doubling) >= _MANY_POINTS:
            cuts = np.unique(cuts.round())
        into = self._screen.joining_thin(cuts.searchsorted(values, "right"), len(cuts) + 1)
        into = np.maximum.accumulate(into.clip(0))  # An empty band joins the one before it.
        cuts = cuts[np.diff(into) > 0]
        return cuts, cuts.searchsorted(values, "right")

    def _calibration(self, output: int, cuts: Floats, bands: Integers) -> Table:
        """About tenths of the rows, with their lift and their share of all the outcomes."""
        subject, outcomes = self._subject, self.outcomes
        if len(cuts) >= _CALIBRATION_BANDS:
            below = np.bincount(bands, outcomes.sizes).cumsum()[:-1] / outcomes.sizes.sum()
            tenths = np.arange(1, _CALIBRATION_BANDS) / _CALIBRATION_BANDS
            nearest = np.unique(np.abs(below[:, None] - tenths).argmin(axis=0))
            cuts, bands = cuts[nearest], nearest.searchsorted(bands)
        name = self._prediction_name
        if subject.loss is None:
            name = "probability" if subject.cut_off_points is None else "points"
        compared = self._compare(Groups(bands, range_names(name, cuts)))
        compared = [line for line in compared if line.get("label") == subject.labels[output]]
        y, sizes = outcomes.y[:, output], np.bincount(bands, outcomes.sizes)
        totals = np.bincount(bands, outcomes.weights * y)
        shares = totals / totals.sum() if y.min() >= 0 and y.any() else totals * math.nan
        more = {"low": np.r_[-math.inf, cuts], "high": np.r_[cuts, math.inf]}
        more |= {"outcome_share": shares, "lift": shares / (sizes / sizes.sum())}
        return [line | extra for line, extra in zip(compared, _lines(more), strict=True)]

    def _approved(self, by_band: Any) -> Floats:
        """Sums by band along the last axis, as sums over the rows that each cut-off approves."""
        if self._subject.approves_high:
            return by_band[..., ::-1].cumsum(axis=-1)[..., -2::-1]
        return by_band.cumsum(axis=-1)[..., :-1]

    def _cut_offs(self, cuts: Floats, bands: Integers) -> Table:
        weights, outcomes = self.outcomes.weights, self.outcomes
        addends = weights, weights * outcomes.y[:, 0], weights * outcomes.predicted[:, 0]
        by_band = np.array([np.bincount(bands, own) for own in addends])
        all_rows, all_bad, _ = by_band.sum(axis=1)
        approved, bad, expected = self._approved(by_band)
        columns = {
            "cut_off": cuts,
            "approved": approved / all_rows,
            "bad_rate": bad / approved,
            "expected_bad_rate": expected / approved,
            "declined_bad_rate": (all_bad - bad) / (all_rows - approved),
            "bad_declined": 1 - bad / (all_bad or math.nan),
        }
        return sorted(_lines(columns), key=lambda line: line["approved"])

    def _approvals(self, segment: str, groups: Groups, cuts: Floats, bands: Integers) -> Table:
        """Each group's share approved at each cut-off."""
        shape = len(groups.names), len(cuts) + 1
        cells = cells_of([groups.codes, bands], shape)
        sizes = np.bincount(cells, self.outcomes.weights, math.prod(shape)).reshape(shape)
        totals = sizes.sum(axis=1)
        shares = self._approved(sizes) / totals[:, None]
        is_large = totals >= min(_SMALL_GROUP * totals.sum(), totals.max())
        highest = shares[is_large].max(axis=0)
        highest[highest == 0] = math.nan
        table = []
        for name, own in zip(groups.names, shares, strict=True):
            columns = {"cut_off": cuts, "approved": own, "ratio": own / highest}
            table += [{"segment": segment, "group": name} | line for line in _lines(columns)]
        return table

    def _terms(self) -> dict[str, Table]:
        """Each term's importance, and its groups. The page shows those of the first few."""
        model, outputs = self._model, self._subject.outputs
        numbers, n_shown = model.ranked_terms(outputs), self._subject.n_terms_shown
        names = {n: term_name(model.features.schema, model.term(n).features) for n in numbers}

        def compare(number: int, screen: Callable[[Groups], Groups]) -> Table:
            term = self._subject.shown.term(number)
            groups = self._pair_groups(term) if term.is_pair else self._column_groups(number, 0)[0]
            return self._compare(screen(groups), term=names[number])

        tables = [compare(number, self._screen.screened) for number in numbers[:n_shown]]
        unshown = partial(compare, screen=self._screen.without_thin)
        tables += self._parallel(unshown, numbers[n_shown:])
        importances = model.term_importances(outputs)[numbers]
        columns = {"term": list(names.values()), "importance": importances}
        return {"importances": _lines(columns), "terms": list(chain(*tables))}

    def _lines_of_rows(self, division: Division) -> Integers:
        own_bins = bins_within(division.edges, self._edges[division.feature])
        return division.line_of_bin[own_bins].take(self._bins[division.feature])

    def _pair_groups(self, term: Term) -> Groups:
        """A pair's lines if they are few, and otherwise fifths of the rows by its score."""
        schema, subject = self._model.features.schema, self._subject
        divisions = divisions_of(schema, term)
        shape = shape_of(divisions)
        cells = cells_of(list(map(self._lines_of_rows, divisions)), shape)
        sizes: Any = np.bincount(cells, self.outcomes.weights, math.prod(shape))
        if len(filled := np.flatnonzero(sizes)) <= _MOST_PAIR_LINES:
            first, second = (list(map(own.words.range, own.bins)) for own in divisions)
            names = [f"{first[cell // shape[1]]} & {second[cell % shape[1]]}" for cell in filled]
            return Groups(filled.searchsorted(cells), names)
        output = subject.outputs[term.mean_sizes[subject.outputs].argmax()]  # as in its heat map
        values = subject.in_unit(pick(term.scores[..., output], divisions).ravel())
        cuts = round_cuts(values[filled], sizes[filled], _PAIR_GROUPS)
        codes = cuts.searchsorted(values, "right").take(cells)
        return Groups.of_ranges(f"pair's {subject.unit}", cuts, codes, number_in_full)

    def _column_groups(self, number: int, axis: int) -> tuple[Groups, Floats]:
        """The rows by a few lines of one of a term's columns, and the training rows in each."""
        term = self._recounted.term(number)
        sizes = term.sizes.sum(axis=1 - axis) if term.is_pair else term.sizes
        division = Division.of_term(self._model.features.schema, term, axis)
        division = in_few_lines(division, add_up(sizes, [division]))
        return Groups.of_lines(division, self._lines_of_rows(division)), add_up(sizes, [division])

    def _stability(self) -> dict[str, Table]:
        """The PSI of the score and of each used column, and the shares that they come from."""
        indices, shares = [], []
        for column, groups, sizes in chain(self._score_bands(), self._columns()):
            new_sizes: Any = np.bincount(groups.codes, self.outcomes.weights, len(sizes))
            before, now = sizes / sizes.sum(), new_sizes / new_sizes.sum()
            columns = {"group": groups.names, "training_share": before, "share": now}
            lines = [{"column": column} | line for line in _lines(columns)]
            shares += [line for line in lines if line["training_share"] or line["share"]]
            moved_most = lines[np.abs(now - before).argmax()]
            indices.append({"column": column, "psi": stability_index(before, now)} | moved_most)
        indices.sort(key=lambda line: (line["column"] is not None, -line["psi"]))
        return {"stability": indices, "shares": shares}

    def _score_bands(self) -> Iterator[tuple[None, Groups, Floats]]:
        """For each output: the rows by the bands of the training scores, and those bands' sizes."""
        model, bands = self._model, self._model.score_bands
        if bands is None:
            return
        if bands.fitted_intercept is None:
            scores = self._rows.scores[self._kept]
        else:
            intercept, terms = bands.fitted_intercept, bands.fitted_terms
            scores = scores_of_values(intercept, terms, self._values, len(self._kept))
        for output, label in enumerate(model.output_labels):
            cuts = bands.cuts[output][np.isfinite(bands.cuts[output])]
            codes = cuts.searchsorted(scores[:, output], "right")
            sizes = bands.shares[output, : len(cuts) + 1]
            yield None, Groups(codes, self._band_names(cuts, label)), sizes

    def _band_names(self, cuts: Floats, label: Any) -> list[str]:
        """The ranges between these cuts of the score, in the units of the rest of the page."""
        subject, name, ends = self._subject, "score", cuts
        if subject.points is not None:
            name, ends = "points", subject.as_points(cuts)
        elif subject.unit == "factor":
            name, ends = self._prediction_name, np.exp(cuts)
        name += f" of {label}" if self._model.n_outputs > 1 else ""
        names = range_names(name, np.sort(ends), number_in_full if ends is cuts else figure_of)
        is_falling = subject.points is not None and subject.points_per_score < 0
        return names[::-1] if is_falling else names

    def _columns(self) -> Iterator[tuple[str, Groups, Floats]]:
        """For each used column: its name, the rows by its lines, and the training rows in each."""
        model = self._model
        for feature in model.used_features.tolist():
            number = next(n for n, term in model.numbered_terms.items() if feature in term.features)
            groups, sizes = self._column_groups(number, model.term(number).features.index(feature))
            yield feature_name(model.features.schema, feature), groups, sizes


def _outcomes(subject: Subject, rows: NewRows, kept: Integers) -> Outcomes:
    assert rows.actual is not None
    model, y, predicted = subject.model, rows.actual, rows.predicted
    if subject.loss is not None:
        subject.loss.check_target(y[:, 0], "y")
    elif subject.has_two_classes and subject.approved_class == model.labels[1]:
        y, predicted = 1 - y, model.link.probabilities(rows.scores_with_offset)[:, :1]
    weights = rows.weights[kept]
    exposures = np.ones(len(kept)) if rows.exposures is None else rows.exposures[kept]
    are_counts = model.fitted_with.counts and (weights == weights.round()).all()
    repeats = weights if are_counts else None
    return Outcomes(subject.loss, y[kept], predicted[kept], weights, exposures, repeats)


def _lines(columns: Mapping[str, Any]) -> Table:
    lists = [own if isinstance(own, list) else own.tolist() for own in columns.values()]
    return [dict(zip(columns, values, strict=True)) for values in zip(*lists, strict=True)]
