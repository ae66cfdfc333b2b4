"""Models made from edited scorecards."""

import csv
import io
import pickle

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier, load
from tests.support.cards import (
    KINDS,
    POINTS,
    applicants,
    by_hand,
    fitted,
    lines_and_rows,
    scores_of,
)


def through_a_spreadsheet(text):
    """Numbers keep 15 digits, and pandas reads the file with no options."""

    def saved(cell):
        try:
            return f"{float(cell):.15g}"
        except ValueError:
            return cell

    rows = [list(map(saved, row)) for row in csv.reader(io.StringIO(text, newline=""))]
    file = io.StringIO(newline="")
    csv.writer(file).writerows(rows)
    return pd.read_csv(io.StringIO(file.getvalue()))


def on_thresholds(model):
    """New rows, whose incomes are the card's own cut points."""
    X, _ = applicants(seed=2, n=200)
    cuts = [row.high for row in model.scorecard() if row.feature == "income" and row.high]
    return X.assign(income=np.resize(np.array(cuts)[np.isfinite(cuts)], len(X)))


def lines_of(frame, feature):
    alone = frame["feature_2"].isna() if "feature_2" in frame else True
    return frame.index[(frame["feature"] == feature) & alone]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["pandas", "polars", "pyarrow", "file", "sheet", "plain"])
def test_an_unchanged_card_gives_the_same_scores_bit_for_bit(kind, route, tmp_path):
    X, _, model = fitted(kind)
    card = model.scorecard()
    if route == "file":
        card.to_csv(frame := tmp_path / "card.csv")
    elif route in ("sheet", "plain"):
        text = card.to_csv() if route == "sheet" else card.to_frame().to_csv(index=False)
        frame = through_a_spreadsheet(text)
    else:
        pytest.importorskip(route)
        frame = card.to_frame(route)
    edited = model.with_scorecard(frame)
    for rows in (X, on_thresholds(model)):
        np.testing.assert_array_equal(scores_of(edited, rows), scores_of(model, rows))
    assert edited.model_.history is None


@pytest.mark.parametrize(("kind", "good"), [("adaboost", "risky"), ("softmax", None)])
def test_whole_points_stay_exactly_those_points(kind, good):
    X, y, model = fitted(kind)
    scale = {"good": good, "whole": True}
    frame = through_a_spreadsheet(model.scorecard(POINTS, X=X, y=y, **scale).to_csv())
    frame.loc[frame["condition"] == "debt = -999", "score"] += 7
    edited = model.with_scorecard(frame)
    change = edited.points(X, POINTS, **scale) - model.points(X, POINTS, **scale)
    assert (7 * (X["debt"] == -999).to_numpy() == change.T).all()
    np.testing.assert_allclose(
        edited.points(X, POINTS, good=good), edited.points(X, POINTS, **scale)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_rewritten_feature_scores_counts_and_saves(kind, tmp_path):
    X, _, model = fitted(kind)
    frame = model.scorecard().to_frame().drop(columns="factor", errors="ignore")
    frame = frame.drop(lines_of(frame, "debt"))
    ranges = {"low": [-np.inf, 3, -999, 0], "high": [3, np.inf, -999, 0], "score": [1, 2, 3, 4]}
    new = [pd.DataFrame(ranges).assign(feature="debt", label=x) for x in frame["label"].unique()]
    edited = model.with_scorecard(pd.concat([frame, *new]))

    expected = np.select([X["debt"] == -999, X["debt"] == 0, X["debt"] <= 3], [3, 4, 1], 2)
    assert (expected == edited.contributions(X, features="debt").T).all()
    assert all(row.count == own.sum() for row, own in lines_and_rows(edited.scorecard(), X))
    edited.save(tmp_path / "model.json")
    for copy in (load(tmp_path / "model.json"), pickle.loads(pickle.dumps(edited))):
        np.testing.assert_array_equal(scores_of(copy, X), scores_of(edited, X))


def test_a_pairs_cut_point_moves_and_a_new_pair_is_added():
    X, _, model = fitted("identity")
    frame = model.scorecard().to_frame()
    own = frame.index[frame["feature_2"] == "home"]
    cut = np.sort(frame.loc[own, "high"].dropna())[10]
    frame.loc[own, ["low", "high"]] = frame.loc[own, ["low", "high"]].replace(cut, cut + 1e-3)
    new = pd.DataFrame({"categories": [["own"], ["rent", "boat"]], "score": [5.0, 0.0]})
    new = new.assign(feature="home", feature_2="unused", low_2=-np.inf, high_2=np.inf)
    edited = model.with_scorecard(pd.concat([frame, new]))

    rows = X.assign(income=cut + 5e-4)
    parts = edited.contributions(rows, features=[("income", "home"), ("home", "unused")])
    before = model.contributions(X.assign(income=cut), features=[("income", "home")])
    np.testing.assert_array_equal(parts, np.c_[before, 5 * (X["home"] == "own")])
    np.testing.assert_allclose(by_hand(edited.scorecard(), rows), scores_of(edited, rows))
    assert [term.sizes.sum() for term in edited.model_.pairs] == pytest.approx([len(X)] * 4)


def test_deleting_lines_drops_a_term_and_the_labels_that_nothing_uses():
    X, _, model = fitted("binary")
    frame = model.scorecard().to_frame()
    edited = model.with_scorecard(frame[frame["feature"] != "town"])
    gone = model.contributions(X, features=["town", ("town", "income")]).sum(axis=1)
    np.testing.assert_allclose(edited.decision_function(X), model.decision_function(X) - gone)
    assert b"miles" not in pickle.dumps(edited)
    with pytest.raises(ValueError, match="'town', whose categories the model does not keep"):
        edited.with_scorecard(frame)


@pytest.mark.parametrize("ordered", [False, True])
def test_labels_that_shared_a_bin_can_be_parted(ordered):
    X = pd.DataFrame({"shop": pd.Categorical(list("abcdef") * 20, ordered=ordered), "n": 0})
    model = AdaBoostClassifier(backend="numpy", bins={"shop": [list("abc"), list("def")]})
    frame = model.fit(X, X["shop"].isin(list("def"))).scorecard().to_frame()
    frame["categories"] = [None, list("ace"), list("bdf")]
    frame["score"] = [0, -1, 1]
    edited = pickle.loads(pickle.dumps(model.with_scorecard(frame)))
    assert edited.decision_function(X[:6]).tolist() == [-1, 1] * 3
    assert sum(row.count for row in edited.scorecard()[1:]) == pytest.approx(120)


def test_a_category_that_no_line_lists_joins_the_rare_ones():
    X, _, model = fitted("identity")
    frame = model.scorecard().to_frame()
    edited = model.with_scorecard(frame[frame["condition"] != "town = 2 miles"])
    towns = X[:2].assign(town=["2 miles", "far"])
    moved, rare = edited.contributions(towns, features="town")
    assert moved == rare != 0


def test_a_factor_or_its_score_may_be_changed_but_not_both():
    X, _, model = fitted("log")
    frame = model.scorecard().to_frame()
    frame.loc[0, "factor"] *= 2
    for own in (frame, frame.drop(columns="score")):
        np.testing.assert_allclose(model.with_scorecard(own).predict(X), 2 * model.predict(X))
    frame.loc[0, "score"] += 1
    with pytest.raises(ValueError, match=r"line 0 \('base'\).*disagree"):
        model.with_scorecard(frame)


@pytest.mark.parametrize(
    ("feature", "column", "value", "message"),
    [
        ("income", "high", lambda x: x - 1e-6, "gap beside"),
        ("income", "high", lambda x: x + 1e-6, "overlap"),
        ("income", "low", 99, "low must be below high"),
        ("income", "low", "much", "give a number"),
        ("income", "score", np.nan, "finite"),
        ("income", "score", np.inf, "finite"),
        ("income", "feature", "wealth", "'wealth'.*unknown column"),
        ("income", "categories", ["a"], "needs a low and a high"),
        ("home", "categories", ["tent"], "'tent', which is an unknown category"),
        ("home", "categories", ["boat", "boat"], "repeats the category 'boat'"),
        ("home", "categories", ["boat", "own"], "overlap: both have category 'own'"),
        ("home", "categories", "[boat", "write a list"),
        ("home", "high", 1, "needs a list of categories"),
    ],
)
def test_a_bad_line_is_named(feature, column, value, message):
    model = fitted("binary")[-1]
    frame = model.scorecard().to_frame().astype(object)
    line = lines_of(frame, feature)[0]
    frame.at[line, column] = value(frame.at[line, column]) if callable(value) else value
    with pytest.raises(ValueError, match=message) as error:
        model.with_scorecard(frame)
    assert f"line {line} ({frame.at[line, 'condition']!r})" in str(error.value)


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("base", "no base line"),
        ("home = own", "no line has category 'own'"),
        ("debt = -999", "no line has 'debt' = -999"),
        ("income is missing", "no line has missing values of 'income'"),
        ("income is missing & home = own", "missing values of 'income' with category 'own'"),
    ],
)
def test_a_line_that_rows_need_cannot_be_deleted(condition, message):
    model = fitted("binary")[-1]
    frame = model.scorecard().to_frame()
    with pytest.raises(ValueError, match=message):
        model.with_scorecard(frame[frame["condition"] != condition])


def test_a_table_that_is_no_scorecard_is_refused():
    X, _, model = fitted("adaboost")
    with pytest.raises(ValueError, match=r"lacks the columns \['feature'"):
        model.with_scorecard(X)
    with pytest.raises(TypeError, match="to_frame"):
        model.with_scorecard(model.scorecard())
    frame = model.scorecard(POINTS).to_frame()
    frame.loc[3, "points_base"] = 500
    with pytest.raises(ValueError, match=r"line 3 .* differ in points_base"):
        model.with_scorecard(frame)


def test_breaking_a_constraint_warns(recwarn):
    X, y, _ = fitted("adaboost")
    model = AdaBoostClassifier(9, backend="numpy", monotonic_cst={"income": 1}).fit(X, y)
    frame = model.scorecard().to_frame()
    model.with_scorecard(frame)
    assert not recwarn
    frame.loc[lines_of(frame, "income")[0], "score"] = 9
    with pytest.warns(UserWarning, match="'income' break its monotonic_cst"):
        model.with_scorecard(frame)


@pytest.mark.parametrize("name", ["=cmd()", "NA", "007", 'a,"b"\r\nç', "TRUE"])
def test_awkward_text_survives_csv_and_is_no_formula(name, tmp_path):
    labels = ["=1+1", "NA", "007", "7", 'a", "b', "[x]", "é\n", 2.5, None]
    X = pd.DataFrame({name: pd.Series(labels * 20, dtype=object)})
    y = ["-x", "None", "@y"] * 60
    model = AdaBoostClassifier(4, backend="numpy").fit(X, y)
    text = model.scorecard().to_csv()
    cells = [cell for row in csv.reader(io.StringIO(text, newline="")) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+", "-x", "-inf"))]
    model.scorecard().to_csv(path := tmp_path / "card.csv")
    plain = pd.read_csv(io.StringIO(model.scorecard().to_frame().to_csv()))
    for frame in (path, pd.read_csv(path), through_a_spreadsheet(text), plain):
        edited = model.with_scorecard(frame)
        np.testing.assert_array_equal(edited.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    "values",
    [
        [-np.inf, 0, 1, np.inf],
        [-1.7e308, -1e308, 1e308, 1.7e308],
        [1, np.nan, 1, np.nan],
        pd.date_range("2020", periods=4, freq="1ms"),
    ],
)
def test_extreme_thresholds_of_unnamed_columns_survive_csv(values):
    X = pd.DataFrame({0: values})
    model = AdaBoostClassifier(6, backend="numpy").fit(X, [0, 1, 0, 1])
    frame = through_a_spreadsheet(model.scorecard().to_csv())
    edited = model.with_scorecard(frame.assign(score=2 * frame["score"]))
    np.testing.assert_allclose(edited.decision_function(X), 2 * model.decision_function(X))


def test_a_file_with_semicolons_and_decimal_commas_is_read_and_its_lines_are_named(tmp_path):
    X, _, model = fitted("adaboost")
    frame, path = through_a_spreadsheet(model.scorecard().to_csv()), tmp_path / "card.csv"
    frame.to_csv(path, sep=";", decimal=",", index=False)
    np.testing.assert_allclose(scores_of(model.with_scorecard(path), X), scores_of(model, X))
    frame.assign(score=frame["score"].mask(frame.index == 1)).to_csv(path, index=False)
    with pytest.raises(ValueError, match=r"line 3 of card\.csv"):
        model.with_scorecard(path)


def test_points_without_their_scale_are_refused():
    X, y = [[0], [1]] * 50, [0, 1, 0, 1, 1, 1, 0, 0, 0, 1] * 10
    model = AdaBoostClassifier(3).fit(X, y)
    frame = model.scorecard(POINTS).to_frame()[["feature", "low", "high", "categories", "score"]]
    with pytest.raises(ValueError, match=r"line 0 .* looks like points"):
        model.with_scorecard(frame)


def saved_with_semicolons(frame, folder):
    frame.to_csv(folder / "card.csv", sep=";", decimal=",", index=False)
    return folder / "card.csv"


def test_names_with_a_comma_between_digits_are_not_decimals(tmp_path):
    X, y = pd.DataFrame({"1,5": [0, 1, 2] * 20}), ["0,5", "1,5", "2,5"] * 20
    model = AdaBoostClassifier(4).fit(X, y)
    path = saved_with_semicolons(model.scorecard().to_frame(), tmp_path)
    np.testing.assert_array_equal(scores_of(model.with_scorecard(path), X), scores_of(model, X))


@pytest.mark.parametrize(("decimal", "cut"), [(",", "70.000"), (".", "70,000")])
def test_a_separator_of_thousands_is_not_read_as_a_decimal_mark(decimal, cut, tmp_path):
    model = AdaBoostClassifier(1).fit([[60_000], [80_000]] * 5, [0, 1] * 5)
    text = model.scorecard().to_frame().to_csv(sep=";", decimal=decimal, index=False)
    path = tmp_path / "card.csv"
    path.write_text(text.replace(f"70000{decimal}0", cut), newline="")
    with pytest.raises(ValueError, match=f"line 4 .* '{cut}' as its low.* thousands"):
        model.with_scorecard(path)


@pytest.mark.parametrize("as_file", [False, True])
def test_headings_match_in_any_case_and_may_not_repeat(as_file, tmp_path):
    def read(frame):
        return model.with_scorecard(saved_with_semicolons(frame, tmp_path) if as_file else frame)

    X, _, model = fitted("log")
    frame = model.scorecard().to_frame()
    frame.loc[0, "factor"] *= 2
    renamed = frame.rename(columns={"factor": "Factor ", "feature_2": "Feature 2"})
    np.testing.assert_allclose(read(renamed).predict(X), 2 * model.predict(X))
    with pytest.raises(ValueError, match="two columns named 'score'"):
        read(frame.assign(Score=0.0))


def test_factors_that_a_spreadsheet_shortened_still_agree_with_their_scores():
    X, _, model = fitted("log")
    frame = model.scorecard().to_frame()
    frame[["score", "factor"]] = frame[["score", "factor"]].astype(float).round(7)
    frame.loc[0, "factor"] *= 2
    edited = model.with_scorecard(frame)
    np.testing.assert_allclose(edited.predict(X), 2 * model.predict(X), rtol=1e-5)


def test_a_date_typed_as_a_cut_point_asks_for_seconds():
    X = pd.DataFrame({"day": pd.to_datetime(["2024-01-01", "2024-03-01"] * 5)})
    model = AdaBoostClassifier(1).fit(X, [0, 1] * 5)
    frame = model.scorecard().to_frame().astype({"high": object})
    frame.loc[1, "high"] = "2024-02-01"
    with pytest.raises(ValueError, match=r"line 1 .* seconds since 1970"):
        model.with_scorecard(frame)
