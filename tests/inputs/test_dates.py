"""Dates written as text, and time zones."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpustump import GreedyTreeClassifier, load
from tests.support.models import fingerprint, fit

TIMES = pd.Series(pd.date_range("2020-01-01", periods=200, freq="31h"))
LATE = np.arange(200) >= 120


def frame(values):
    return pd.DataFrame({"when": values})


@pytest.mark.parametrize("container", [pd.DataFrame, pa.table, lambda x: np.array([x["when"]]).T])
@pytest.mark.parametrize(
    "form", ["%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%dT%H:%M+09:00"]
)
def test_iso_text_gives_the_model_of_the_parsed_dates(form, container):
    text = TIMES.dt.strftime(form)
    parsed, written = frame(pd.to_datetime(text)), container({"when": text.tolist()})
    model, expected = fit(written, LATE), fit(parsed, LATE)
    assert fingerprint(model) == fingerprint(expected)
    for rows in (slice(None), slice(150, 151)):
        assert_array_equal(model.predict(written[rows]), expected.predict(parsed[rows]))
    assert_array_equal(expected.predict(frame(text)), expected.predict(parsed))


def test_marks_for_gaps_among_dates_are_missing():
    text, gaps = TIMES.astype(str), np.arange(200) % 9 == 0
    marked = text.mask(gaps, pd.Series(np.resize(["", "N/A"], 200)))
    assert fingerprint(fit(frame(marked), LATE)) == fingerprint(fit(frame(TIMES.mask(gaps)), LATE))


@pytest.mark.parametrize("bad", ["2020-02-30", "soon"])
def test_a_bad_cell_among_dates_is_named(bad):
    with pytest.raises(
        ValueError, match=f"column 'when' holds dates as text, but row 7 is '{bad}'"
    ):
        fit(frame(TIMES.astype(str).mask(TIMES.index == 7, bad)), LATE)


def test_listed_and_declared_dates_and_seasons_stay_categories():
    days, y = frame(["2020-01-01", "2020-01-02", "2020-01-03"]), [0, 1, 0]
    models = fit(days, y, categorical_features=["when"]), fit(days.astype("category"), y)
    for model in (*models, fit(frame(["2010-11", "2011-12", "2012-13"]), y)):
        assert len(model.stumps_[0].branches) == 3


FORMS = {
    "typed": lambda times: times,
    "objects": lambda times: times.astype(object),
    "text": lambda times: times.astype(str),
    "categories": lambda times: times.astype(pd.CategoricalDtype(times, ordered=True)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("trained", [None, "UTC", "Asia/Tokyo"])
def test_local_times_and_times_with_no_zone_do_not_mix(trained, form, tmp_path):
    tree = GreedyTreeClassifier(handle_unknown="ignore")
    tree.fit(frame(form(TIMES.dt.tz_localize(trained))), LATE).save(tmp_path / "tree.json")
    for model in (tree, load(tmp_path / "tree.json")):
        for given in (None, "UTC", "Etc/UTC", "Asia/Tokyo"):
            rows = frame(form(TIMES.dt.tz_localize(given)))
            if {trained, given} != {None, "Asia/Tokyo"}:
                assert len(model.predict(rows)) == 200
                continue
            for some in (rows, rows[:1]):
                with pytest.raises(ValueError, match=r"column 'when' had times with.* time zone"):
                    model.predict(some)


@pytest.mark.filterwarnings("ignore:columns .* have missing values")
def test_a_missing_time_needs_no_zone():
    model = fit(frame(TIMES.dt.tz_localize("Asia/Tokyo")), LATE)
    assert model.decision_function(frame([pd.NaT])) == model.intercept_


def test_a_training_column_may_not_mix_them():
    with pytest.raises(ValueError, match="column 'when' has times with a time zone and times with"):
        fit(frame(["2020-01-01 10:00", "2020-01-01 10:00+02:00"]), [0, 1])
