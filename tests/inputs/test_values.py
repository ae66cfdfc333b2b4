"""Values that trip other boosters: gaps, infinities, close neighbours, rare flags and dates."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.support.models import fit, small_table

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 1, NAN], [0, 0, 1]),
        ([0, INF, NAN], [0, 0, 1]),
        ([0, INF, NAN], [0, 1, 0]),
        ([0, 1, INF], [0, 0, 1]),
        ([-INF, 0, 1], [1, 0, 0]),
        ([-INF, INF], [0, 1]),
        ([1, NAN], [0, 1]),
        ([20180130, 20180131], [0, 1]),
        ([1700000000, 1700000001], [0, 1]),
        ([0, 5e-324], [0, 1]),
        ([1.7e308, 1.79e308], [0, 1]),
        (np.array([1, 1 + 2**-23], np.float32), [0, 1]),
        (np.array([0, 1e-45], np.float32), [0, 1]),
        (np.array([2**24, 2**24 + 1], np.int32), [0, 1]),
    ],
    ids=str,
)
def test_values_are_separated(values, labels, algorithm, backend):
    X, y = np.repeat(values, 50)[:, None], np.repeat(labels, 50)
    model = fit(X, y, backend=backend, algorithm=algorithm)
    assert model.score(X, y) == 1
    assert pickle.loads(pickle.dumps(model)).score(X, y) == 1


def test_float32_rows_meet_float64_thresholds_exactly(backend):
    model = fit([[1 - 1e-10], [1 - 3e-10], [1e300]], [1, 0, 1], backend=backend)
    rows = np.array([[1], [np.nextafter(np.float32(1), 0)], [INF]], np.float32)
    assert model.predict(rows).tolist() == [1, 0, 1]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("rare", [1, 0.5, -3, NAN])
def test_a_flag_in_five_of_a_million_rows_is_found(backend, rare):
    X = np.zeros((1_000_000, 1), np.float32)
    rows = [11, 250_001, 500_002, 750_003, 999_999]
    X[rows] = rare
    assert np.flatnonzero(fit(X, X[:, 0] != 0, backend=backend).predict(X)).tolist() == rows


def test_of_duplicated_columns_the_first_is_chosen(backend):
    X, y = small_table()
    model = fit(np.hstack([X, X, -X]), y, backend=backend, rounds=15)
    assert {stump.feature for stump in model.stumps_} <= {None, 0, 1, 2, 3}


def test_a_gap_in_a_column_that_had_none_scores_the_training_mean(backend):
    X, y = small_table()
    model = fit(X, y, backend=backend)
    with pytest.warns(UserWarning, match="had none in training"):
        score = model.decision_function([[NAN] * 4])
    assert score == pytest.approx(model.decision_function(X).mean())


@pytest.mark.parametrize("unit", ["D", "h", "s", "ms", "ns"])
def test_dates_and_durations_are_the_same_in_every_unit(unit):
    days = np.array(["1969-12-30", "1970-01-05", "2024-02-29", "NaT"], "M8[D]")[:, None]
    for values in (days, days - days[1]):
        model = fit(values, [0, 1, 1, 0])
        assert model.stumps_[0].threshold == (1 if values is days else -3) * 86_400
        other = values.astype(f"{values.dtype.kind}8[{unit}]")
        assert_array_equal(model.decision_function(other), model.decision_function(values))


def test_a_distant_date_beside_nanoseconds_keeps_its_place():
    cells = [dt.date(1, 1, 1), pd.Timestamp(1), dt.datetime(1970, 1, 3), dt.date(9999, 12, 31)]
    model = fit([[cell] for cell in cells], [0, 0, 1, 1])
    assert model.stumps_[0].error == 0
    assert model.stumps_[0].threshold == pytest.approx(86_400)


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize(
    ("trained", "given", "words"),
    [
        ([1.0, 2.0], "abc", "held numbers.*'abc'"),
        ([1.0, 2.0], "1,5", "held numbers.*1,5"),
        ([1.0, 2.0], dt.datetime(2020, 1, 1), "held numbers.*now holds dates"),
        ([dt.date(2020, 1, 1), dt.date(2021, 1, 1)], 20200101, "held dates.*now holds numbers"),
        ([dt.date(2020, 1, 1), dt.date(2021, 1, 1)], "1/2/2020", "held dates.*'1/2/2020'"),
        (["a", "b"], 0, "held categories of text.*now holds numbers"),
        (pd.Categorical([1, 2]), "one", "held categories of numbers.*now holds text"),
    ],
)
def test_a_column_that_changes_kind_is_refused(trained, given, words, n_rows):
    model = fit(pd.DataFrame({"x": trained}), [0, 1])
    with pytest.raises(ValueError, match=f"column 'x'.*{words}"):
        model.predict(pd.DataFrame({"x": [given] * n_rows}))


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize("dtype", [object, float, "M8[s]", "string", pd.CategoricalDtype(["z"])])
@pytest.mark.parametrize("value", [1.5, "a", dt.date(2020, 1, 1)])
def test_a_column_of_gaps_may_have_any_type(value, dtype, n_rows):
    model = fit(pd.DataFrame({"x": [value, None]}), [0, 1])
    assert model.predict(pd.DataFrame({"x": pd.Series([None] * n_rows, dtype=dtype)})).all()
