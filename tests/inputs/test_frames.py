"""pandas, polars and pyarrow: one table gives one model, however it is held."""

import datetime as dt
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpustump.inputs.source import open_source
from tests.support.models import fingerprint, fit, small_table

pytestmark = pytest.mark.filterwarnings("ignore:X .* feature names")

N_ROWS = 600


def make_columns():
    """A column of each kind as Python objects, all with gaps, and labels that depend on each."""
    random = np.random.default_rng(0)
    draws = random.integers(0, 6, (8, N_ROWS))
    makers = {
        "amount": lambda k: 0.1 * k,
        "count": lambda k: k - 2,
        "flag": lambda k: k > 2,
        "city": ["Zug", "Åre", "", "O'Fallon", "nan", "Bern"].__getitem__,
        "day": lambda k: dt.date(1969, 12, 29) + dt.timedelta(k),
        "moment": lambda k: dt.datetime(2024, 3, 1, 12, 0, 0, 1000 * k, dt.UTC),
        "wait": lambda k: dt.timedelta(milliseconds=1500 * k - 2000),
        "price": lambda k: Decimal("1234.07") * k,
    }
    columns = {
        name: [None if random.random() < 0.1 else make(k) for k in draw.tolist()]
        for (name, make), draw in zip(makers.items(), draws, strict=True)
    }
    return columns, draws.sum(axis=0) > 20


COLUMNS, Y = make_columns()
ROWS = [list(row) for row in zip(*COLUMNS.values(), strict=True)]


def polars():
    return pytest.importorskip("polars")


def arrow(**types):
    table = pa.table(COLUMNS)
    return pa.table({name: table[name].cast(types.get(name, table[name].type)) for name in COLUMNS})


def arrow_in_chunks():
    """Each chunk has a dictionary of its own."""
    parts = arrow()[:7], arrow()[7:7], arrow()[7:]
    return pa.concat_tables(p.set_column(3, "city", p["city"].dictionary_encode()) for p in parts)


def in_tokyo():
    frame = pd.DataFrame(COLUMNS)
    return frame.assign(moment=frame["moment"].dt.tz_convert("Asia/Tokyo"))


def polars_categorical():
    pl = polars()
    elsewhere = pl.Series(["other", "Bern", "labels"], dtype=pl.Categorical)
    return pl.DataFrame(COLUMNS).cast({"city": elsewhere.dtype})


DICTIONARY = pa.dictionary(pa.int8(), pa.string())
CONTAINERS = {
    "object array": lambda: np.array(ROWS, object),
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas python text": lambda: pd.DataFrame(COLUMNS).astype({"city": "string[python]"}),
    "pandas category": lambda: pd.DataFrame(COLUMNS).astype({"city": "category"}),
    "pandas sparse": lambda: pd.DataFrame(COLUMNS).astype({"amount": pd.SparseDtype(float, 0.0)}),
    "pandas period": lambda: pd.DataFrame(COLUMNS).assign(
        day=pd.PeriodIndex(COLUMNS["day"], freq="D")
    ),
    "pandas shuffled index": lambda: pd.DataFrame(COLUMNS, index=np.arange(N_ROWS)[::-1] // 2),
    "pandas time zone": in_tokyo,
    "pandas arrow": lambda: arrow().to_pandas(types_mapper=pd.ArrowDtype),
    "pandas arrow dictionary": lambda: arrow(city=DICTIONARY).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": arrow,
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow chunks": arrow_in_chunks,
    "arrow other types": lambda: arrow(
        count=pa.int8(),
        city=pa.large_string(),
        day=pa.date64(),
        moment=pa.timestamp("ns", "America/Lima"),
        wait=pa.duration("ms"),
    ),
    "arrow view": lambda: pa.table(COLUMNS | {"city": pa.array(COLUMNS["city"], pa.string_view())}),
    "arrow bytes": lambda: arrow(city=pa.binary()),
    "polars": lambda: polars().DataFrame(COLUMNS),
    "polars categorical": polars_categorical,
    "polars other types": lambda: (
        polars()
        .DataFrame(COLUMNS)
        .cast({"count": polars().Int128, "moment": polars().Datetime("ms", "Asia/Tokyo")})
    ),
}


@cache
def reference():
    return fit(ROWS, Y, rounds=60)


def test_the_reference_uses_every_kind_of_column():
    assert (reference().feature_importances_ > 0).all()


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_model_and_scores(container):
    table = CONTAINERS[container]()
    model = fit(table, Y, rounds=60)
    assert fingerprint(model) == fingerprint(reference())
    expected = reference().decision_function(ROWS)
    assert_array_equal(model.decision_function(ROWS), expected)
    assert_array_equal(reference().decision_function(table), expected)
    for rows in [slice(40, 100), *(slice(row, row + 1) for row in range(20))]:
        assert_array_equal(reference().decision_function(table[rows]), expected[rows])


@pytest.mark.parametrize("container", CONTAINERS)
def test_listed_categories_have_the_same_labels_in_every_container(container):
    def labels(table):
        model = fit(table, Y, rounds=60, categorical_features=list(range(len(COLUMNS))))
        categories = model.model_.features.schema.categories.values()
        assert all(found.labels for found in categories)
        return [repr(found.labels) for found in categories]

    assert labels(CONTAINERS[container]()) == labels(ROWS)


def test_text_is_read_alike_on_several_threads():
    X, y = pd.concat([pd.DataFrame(COLUMNS)] * 30), np.tile(Y, 30)
    assert fingerprint(fit(X, y, n_jobs=3)) == fingerprint(fit(X, y, n_jobs=1))


@pytest.mark.parametrize("n_rows", [1, 120])
class TestColumnsMatchByName:
    X, y = small_table()
    frame = pd.DataFrame(X, columns=list("abcd"))

    @pytest.mark.parametrize("library", [pd.DataFrame, pa.table, lambda f: polars().from_pandas(f)])
    def test_reordered_and_extra(self, n_rows, library):
        model = fit(self.frame, self.y)
        expected = model.decision_function(self.X[:n_rows])
        other = self.frame[:n_rows].iloc[:, ::-1]
        assert_array_equal(model.decision_function(library(other)), expected)
        other = other.assign(note="text", parts=[[1, 2]] * n_rows)
        assert_array_equal(model.decision_function(library(other)), expected)

    def test_a_missing_column_is_named(self, n_rows):
        with pytest.raises(ValueError, match=r"lacks columns.*\['c'\]"):
            fit(self.frame, self.y).predict(self.frame[:n_rows].rename(columns={"c": "C"}))

    @pytest.mark.parametrize(
        "keys", [[0, 1, 2, 3], [3, 2, 1, 0], [5, 6, 7, 8], ["a", 0, (1, 2), 0.5]]
    )
    def test_labels_that_are_not_text(self, n_rows, keys):
        frame = pd.DataFrame(self.X, columns=keys)
        model = fit(frame, self.y)
        expected = model.decision_function(self.X[:n_rows])
        assert_array_equal(model.decision_function(frame.iloc[:n_rows, ::-1]), expected)

    def test_an_array_must_have_as_many_columns(self, n_rows):
        with pytest.raises(ValueError, match=r"3 features.*expecting 4"):
            fit(self.frame, self.y).predict(self.X[:n_rows, :3])


def test_default_column_labels_are_not_names():
    X, y = small_table()
    model = fit(pd.DataFrame(X), y)
    assert not hasattr(model, "feature_names_in_")
    assert isinstance(model.stumps_[0].feature, int)


@pytest.mark.parametrize("keys", [["a", "a"], [1, "1"]])
def test_a_name_used_twice_is_refused(keys):
    with pytest.raises(ValueError, match=r"'[a1]'"):
        fit(pd.DataFrame([[0, 1], [1, 0]], columns=keys), [0, 1])


def test_a_frame_of_one_array_is_read_in_place():
    X, _ = small_table()
    assert np.shares_memory(open_source(pd.DataFrame(X, copy=False)).table.array, X)
    assert open_source(pd.DataFrame(X).assign(more=1.0)).table is None


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        fit(polars().LazyFrame({"a": [0, 1]}), [0, 1])


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table, lambda c: polars().DataFrame(c)])
class TestInEveryLibrary:
    def test_nested_cells_are_refused_by_name(self, library):
        with pytest.raises(TypeError, match="column 'tags'"):
            fit(library({"tags": [[1], [2]]}), [0, 1])

    def test_a_column_of_nulls_is_ignored(self, library):
        assert fit(library({"void": [None] * 2, "x": [0, 1]}), [0, 1]).stumps_[0].feature == "x"

    def test_times_of_day_are_ordered(self, library):
        model = fit(library({"at": [dt.time(hour) for hour in (1, 2, 4, 9)]}), [0, 0, 1, 1])
        assert model.stumps_[0].threshold == 3 * 3600


BIG = [2**60, 2**60 + 1, None]
BIG_COLUMNS = {
    "list": lambda: [[x, 0.5] for x in BIG],
    "pandas": lambda: pd.DataFrame({"id": pd.array(BIG, "Int64")}),
    "arrow": lambda: pa.table({"id": BIG}),
    "polars": lambda: polars().DataFrame({"id": BIG}),
    "array": lambda: np.array([[2**60], [2**60 + 1], [5]]),
    "list with floats": lambda: [[2**60, 0.5], [2**60 + 1, 0.5], [5, 0.5]],
}


@pytest.mark.parametrize("container", BIG_COLUMNS)
def test_integers_beyond_float64_warn_as_numbers_and_stay_apart_as_categories(container):
    table = BIG_COLUMNS[container]()
    with pytest.warns(UserWarning, match="distinct integers that are equal as float64"):
        fit(table, [0, 0, 1])
    assert fit(table, [0, 1, 1], categorical_features=[0]).predict(table).tolist() == [0, 1, 1]


@pytest.mark.parametrize("name", ["adult", "mushroom"])
def test_real_tables_give_the_same_model_from_every_library(real_table, name):
    X = real_table(name)
    y = X.pop("target")
    expected = fingerprint(fit(X, y))
    assert fingerprint(fit(pa.table(X), pa.array(y))) == expected
    assert fingerprint(fit(X.to_numpy(), y.tolist())) == expected
    assert fingerprint(fit(polars().from_pandas(X), polars().from_pandas(y))) == expected
