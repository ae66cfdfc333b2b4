"""Categorical columns: their bins, pooling, unseen labels, and numbers that arrive as text."""

import datetime as dt
import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpustump.inputs.columns import factorize_objects
from tests.support.models import fingerprint, fit, small_table

pytestmark = pytest.mark.filterwarnings("ignore:column .* has categories", "ignore:X does not")

GRADES = ["b"] * 50 + ["a"] * 30 + ["c"] * 20
GRADE_Y = np.array([0] * 45 + [1] * 35 + [0] * 20)


def frame(values):
    return pd.DataFrame({"x": values})


def bins_of(values, **parameters):
    model = fit(frame(values), np.arange(len(values)) <= (len(values) - 1) // 3, **parameters)
    found = model.model_.features.schema.categories[0]
    return {label: found.bin_of(label) for label in found.labels}


def test_labels_are_matched_and_never_codes(backend):
    model = fit(frame(pd.Categorical(GRADES)), GRADE_Y, backend=backend)
    expected = model.decision_function(frame(GRADES))
    reordered = frame(pd.Categorical(GRADES, ["unused", "c", "a", "b"]))
    assert_array_equal(model.decision_function(reordered), expected)
    assert_array_equal(model.decision_function(pa.table(reordered)), expected)
    assert_array_equal(model.decision_function(np.array(GRADES)[:, None]), expected)
    assert_array_equal(model.decision_function(np.array(GRADES, "S")[:, None]), expected)
    assert_array_equal(model.decision_function(frame(pd.Categorical(["c"]))), expected[-1:])


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("unseen", ["A", "bb", "zzz", "nan"])
def test_an_unseen_category_gets_the_neutral_score(unseen, ordered, backend):
    table = frame(pd.Categorical([*GRADES[:-1], None], ["a", "b", unseen, "c"], ordered))
    model = fit(table, GRADE_Y, backend=backend)
    assert model.decision_function(frame([unseen])) == model.intercept_
    assert model.intercept_ == pytest.approx(model.decision_function(table).mean())


def test_ordered_categories_split_by_threshold():
    order = ["low", "middle", "high"]
    values, y = ["high", "low", "middle"] * 5, [1, 0, 0] * 5
    ordered = frame(pd.Categorical(values, order, ordered=True))
    model = fit(ordered, y)
    assert model.stumps_[0].threshold == "middle"
    assert fingerprint(fit(pa.table(ordered), y)) == fingerprint(model)
    pl = pytest.importorskip("polars")
    assert fingerprint(fit(pl.DataFrame({"x": values}, {"x": pl.Enum(order)}), y)) == fingerprint(
        model
    )


def test_many_ordered_categories_share_bins_with_their_neighbours():
    values = pd.Categorical(list("abcdefgh"), list("hgfedcba"), ordered=True)
    assert bins_of(values, max_bins=4) == dict(
        zip("hgfedcba", [0, 0, 1, 1, 2, 2, 3, 3], strict=True)
    )


def test_up_to_ten_categories_stand_alone_however_rare():
    assert list(bins_of(list("abcdefghij")).values()) == list(range(10))


def test_beyond_ten_categories_those_under_twenty_rows_are_pooled():
    bins = bins_of(["x"] * 20 + ["y"] * 19 + ["z"] * 21 + list("abcdefgh"))
    assert bins == {"x": 0, "z": 1}


def test_beyond_the_bin_limit_the_rarest_are_pooled():
    assert bins_of(list("aaaabccdddee"), max_bins=3) == {"a": 0, "d": 1}


def test_hundreds_of_common_categories_fit_in_a_byte(backend):
    codes = np.repeat(np.arange(300), 20 + (np.arange(300) < 253))
    table = frame([f"c{code}" for code in codes] + [None])
    y = np.append((codes < 253) & (codes % 2 == 1), True)
    model = fit(table, y, backend=backend)
    assert model.score(table, y) == 1
    assert model.decision_function(frame(["new"])) == model.intercept_


@pytest.mark.parametrize("weight", [None, 20])
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_a_column_of_unique_ids_changes_nothing(weight, algorithm):
    X, y = small_table(600)
    plain = pd.DataFrame(X, columns=list("abcd"))
    with_ids = pd.concat([frame([f"user-{row}" for row in range(600)]), plain], axis=1)
    scores = [
        fit(table[:400], y[:400], weight, 30, algorithm=algorithm).decision_function(table[400:])
        for table in (plain, with_ids)
    ]
    assert_array_equal(*scores)


@pytest.mark.parametrize("listed", [["x"], [0], [True], np.array([True]), ("x",)])
def test_listed_numbers_are_categories(listed):
    model = fit(frame([10.0, 20.0, 30.0]), [0, 1, 0], rounds=1, categorical_features=listed)
    assert model.predict(frame([10, 20, 30])).tolist() == [0, 1, 0]
    assert "x = 20:" in repr(model.stumps_[0])


@pytest.mark.parametrize("listed", [["y"], [1], [-1], [0.0], [True, False]])
def test_a_listed_column_must_exist(listed):
    with pytest.raises(ValueError, match="categorical_features"):
        fit(frame([1, 2]), [0, 1], categorical_features=listed)


def test_categories_of_dates_match_plain_dates():
    days = [dt.date(2024, 1, day) for day in (1, 2, 3)]
    model = fit(frame(pd.Categorical(pd.to_datetime(days))), [0, 1, 0])
    assert model.predict([[day] for day in days]).tolist() == [0, 1, 0]
    assert "x = 2024-01-02:" in repr(model.stumps_[0])


def test_labels_that_mean_the_same_are_one_category():
    colour = enum.Enum("Colour", {"RED": "red"}, type=str)
    values = pd.Series([colour.RED, "red", b"red", "blue", "blue", "a\0b", "a\0c"], dtype=object)
    assert bins_of(values) == {"red": 0, "blue": 1, "a\0b": 2, "a\0c": 3}


def test_shared_and_separate_objects_are_numbered_alike():
    cells = ["ab", None, "cd", "ef", np.nan] * 300 + ["".join(pair) for pair in ("ab", "gh", "gh")]
    cells += map(str, range(70_000))  # So many that some must share a slot of the hash table.
    column = factorize_objects(np.array(cells, object))
    assert sorted(column.labels) == sorted({cell for cell in cells if isinstance(cell, str)})
    assert np.array([*column.labels, None], object)[column.codes].tolist() == [
        cell if isinstance(cell, str) else None for cell in cells
    ]


@pytest.mark.parametrize("library", [pd.DataFrame, pa.table])
@pytest.mark.parametrize("bad", ["12%", "1,5", "?", "n/a", "", "twelve"])
def test_one_bad_cell_in_a_numeric_column_is_named(bad, library):
    cells = [str(row / 4) for row in range(40)]
    cells[17] = bad
    with pytest.raises(ValueError, match="column 'rate' is text but looks numeric") as caught:
        fit(library({"rate": cells}), np.arange(40) % 2)
    assert f"row 17 is {bad!r}" in str(caught.value)


@pytest.mark.parametrize(
    "cells",
    [
        ["12%", " 7.5 %", "3%"],
        ["1,5", "2,25", "1.000,5"],
        ["$1,200", "€ 5", "(300)"],
        ["1", "2", "1e3"],
        ["<0.1", "0.4", ">9"],
        [1.5, 2, "?"],
        [b"1", b"2", b"3"],
        [dt.date(2020, 1, 1), dt.date(2020, 1, 2), "unknown"],
        ["?"] * 50 + [str(x) for x in range(11)],
    ],
    ids=lambda cells: str(cells[0]),
)
def test_numbers_as_text_are_never_silently_categories(cells):
    table, y = frame(pd.Series(cells, dtype=object)), np.arange(len(cells)) % 2
    with pytest.raises(ValueError, match=r"looks numeric.*categorical_features"):
        fit(table, y)
    assert 0 in fit(table, y, categorical_features=["x"]).model_.features.schema.categories


@pytest.mark.parametrize("cells", [[" 36 months", " 60 months"], ["A11", "A12"], ["a", "b", "1"]])
def test_text_that_only_contains_digits_is_categorical(cells):
    assert list(bins_of(cells)) == cells


@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_no_thinly_supported_threshold_sways_a_loan(real_table, algorithm):
    X = real_table("lending_club")
    y = X.pop("target")
    model = fit(X, y, rounds=200, backend="numba", algorithm=algorithm)
    thresholds = {(s.feature, s.threshold) for s in model.stumps_ if s.threshold is not None}
    assert thresholds
    for name, threshold in thresholds:
        sides = X[name] <= threshold, X[name] > threshold
        if (beyond := min(sides, key=np.count_nonzero)).sum() < 10 and beyond.any():
            rows = pd.concat([X[:500], X[beyond]])
            below, above = (
                model.predict_proba(rows.assign(**{name: value}))
                for value in (threshold, np.nextafter(threshold, np.inf))
            )
            assert np.abs(above - below).max() <= 0.1


def test_equal_categories_beyond_the_bin_limit_are_not_all_pooled():
    assert bins_of(list("abcde") * 2, max_bins=3) == {"a": 0, "b": 1}


def test_a_level_with_no_training_rows_obeys_a_constraint():
    grade = pd.CategoricalDtype(list("ABCDEF"), ordered=True)
    table = frame(pd.Series(list("BCE") * 50, dtype=grade))
    model = fit(table, np.arange(150) % 3 == 2, monotonic_cst=[1])
    scores = model.decision_function(frame(pd.Series(list("ABCDEF"), dtype=grade)))
    assert (scores > 0).tolist() == [False] * 4 + [True] * 2
    assert (np.diff(scores) >= 0).all()


@pytest.mark.parametrize("marks", [["?"], ["", "N/A", " null"]])
def test_numbers_among_mostly_marks_for_gaps_are_not_categories(marks):
    cells = [1, 2, 3] * 10 + marks * 40
    with pytest.raises(ValueError, match="looks numeric"):
        fit(frame(cells), np.arange(len(cells)) % 2)
