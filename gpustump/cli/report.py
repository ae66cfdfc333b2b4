"""`gpustump report`."""

import warnings

from gpustump.cli.options import Options, check_destinations
from gpustump.cli.points import read_good
from gpustump.cli.tables.formats import Notes
from gpustump.cli.tables.scoring import read_new_rows
from gpustump.estimators.boosted import BoostedEstimator
from gpustump.estimators.loading import load
from gpustump.export.migrations.upgrades import with_noted_exposure


def run(options: Options) -> None:
    """Write the page, and print its headline figures."""
    assert options.out is not None
    check_destinations([options.out], [options.model, options.table])
    estimator = with_noted_exposure(load(options.model))
    if not isinstance(estimator, BoostedEstimator):
        raise ValueError(
            f"a report needs boosted stumps, and {options.model} holds a "
            f"{type(estimator).__name__}; gpustump explain prints its rules"
        )
    if estimator.model_.fitted_with.offset and options.offset is None:
        raise ValueError(
            f"{options.model} was fitted with an offset; name its column with --offset"
        )
    good = read_good(options, estimator.model_)
    notes = Notes.from_json(estimator.notes_, options.model)
    rows = read_new_rows(options.table, estimator, notes, options, options.target, options.weight)
    with warnings.catch_warnings():
        # The table was matched by place with a model that has no names, and then given some.
        warnings.filterwarnings("ignore", "X has feature names")
        report = estimator.report(
            rows.features,
            rows.target,
            rows.weights,
            offset=rows.offset,
            segments=rows.segments or (),
            points=options.points,
            good=good,
        )
    report.save(options.out)
    for name, value in report.metrics.items():
        print(f"{name:<20} {value:.4g}")
