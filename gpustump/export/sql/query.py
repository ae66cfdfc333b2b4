"""The SELECT that scores a table: which columns it gives, and the stages that compute them."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from gpustump.export.sql.scores import Sum, add_link, add_reasons, add_sums, reason_sums
from gpustump.export.sql.syntax import (
    Stages,
    check_result_names,
    number,
    read_names,
    table_column,
    table_name,
)
from gpustump.model.additive import AdditiveModel
from gpustump.scorecard.points import Good, Points, find_good, in_points, require_good
from gpustump.scorecard.reasons import reason_groups

MAX_REASONS = 1000


def to_sql(
    model: AdditiveModel,
    table: str | Sequence[str],
    keep: str | Iterable[str],
    points: Any,
    good: Any,
    whole: bool,
    reasons: int,
    groups: Any,
) -> str:
    """One SELECT of the `keep` columns, the scores and what they mean, points and reasons."""
    stages, kept = Stages(table_name(table)), read_names(keep, "keep")
    favoured, grouped = find_good(model, good), reason_groups(model, groups)
    _check_reasons(model, reasons, favoured)
    point_sums, point_results = _points(model, points, good, whole)
    if reasons or points is not None:
        require_good(model, good, "reasons" if points is None else "points")

    sums = {f"score_{output}": Sum.of(model, output) for output in range(model.n_outputs)}
    sums |= point_sums
    if reasons:
        sums |= reason_sums(model, grouped, good)
    kept_columns = {f"kept_{place}": table_column(name) for place, name in enumerate(kept)}
    add_sums(stages, model, kept_columns, sums)
    worst = []
    if reasons:
        worst = add_reasons(stages, list(grouped), reasons, f"s.score_{favoured.output}")
    linked = add_link(stages, model)
    if model.fitted_with.exposure is not None:
        linked = [f"s.exposure * {rate}" for rate in linked]

    results = []
    kind = "prediction" if model.classes is None else "probability"
    for output, suffix in enumerate(_suffixes(model)):
        results += [(f"score{suffix}", f"s.score_{output}"), (f"{kind}{suffix}", linked[output])]
    results += point_results
    results += [(f"reason_{place}", reason) for place, reason in enumerate(worst, 1)]
    check_result_names(kept, [name for name, _ in results])
    copied = [(name, f"s.kept_{place}") for place, name in enumerate(kept)]
    return stages.query(copied + results, _comment(model))


def _suffixes(model: AdditiveModel) -> list[str]:
    """What tells each output's columns from the others'."""
    return [""] if model.n_outputs == 1 else [f"_{label}" for label in model.output_labels]


def _points(
    model: AdditiveModel, points: Any, good: Any, whole: bool
) -> tuple[dict[str, Sum], list[tuple[str, str]]]:
    """The sums that points need, and the name and value of each result."""
    if points is None:
        if whole:
            raise ValueError("whole rounds points; give points too, such as (600, 50, 20)")
        return {}, []
    card, favoured = in_points(model, points, good, whole), find_good(model, good)
    if favoured.output is None:
        names = {output: f"points{suffix}" for output, suffix in enumerate(_suffixes(model))}
    else:
        names = {favoured.output: "points"}
    if whole:
        sums = {f"points_{output}": Sum.of(card, output) for output in names}
        return sums, [(name, f"CAST(s.points_{at} AS BIGINT)") for at, name in names.items()]
    # Unrounded points follow from the score, which spares the query a second copy of the terms.
    scale = Points.read(points)
    line = f"{number(scale.at_zero)} + {number(scale.per_score(model, favoured.sign))}"
    return {}, [(name, f"{line} * s.score_{output}") for output, name in names.items()]


def _check_reasons(model: AdditiveModel, reasons: Any, favoured: Good) -> None:
    if isinstance(reasons, bool) or not isinstance(reasons, Integral):
        raise TypeError(f"reasons must be how many to give, such as 4, not {reasons!r}")
    if not 0 <= int(reasons) <= MAX_REASONS:
        raise ValueError(f"reasons must be from 0 to {MAX_REASONS}, not {reasons}")
    if reasons and favoured.output is None:
        raise ValueError(
            "with more than two classes, reasons need good, the class that they count against; "
            f"give one of {model.labels[:30]}"
        )


def _comment(model: AdditiveModel) -> str:
    left_out = " The model was fitted with an offset, which is left out."
    return _meaning(model) + (left_out if model.fitted_with.offset else "")


def _meaning(model: AdditiveModel) -> str:
    if model.exposure_name is not None:
        return f"The prediction is EXP(score) times column {model.exposure_name!r}."
    if model.classes is None:
        return f"The prediction is {'EXP(score)' if model.link.name == 'log' else 'the score'}."
    if model.n_outputs > 1:
        return "A high score means the class in its name, and the highest is the prediction."
    [label] = model.output_labels
    return f"A high score means {label!r}, and probability is that of {label!r}."
