import math
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from gpustump import AdaBoostClassifier, AdditiveRegressor


def fit(X, y, rounds=30, sample_weight=None):
    return AdaBoostClassifier(rounds, backend="numpy").fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def loans():
    random, n = np.random.default_rng(0), 600
    X = pd.DataFrame(
        {
            "income": np.where(random.random(n) < 0.1, np.nan, random.normal(size=n)),
            "town": random.zipf(1.5, n).astype(str).astype(object) + " miles",
            "grade": pd.Categorical(random.choice(list("abcde"), n), ordered=True),
            "unused": 1,
        }
    )
    risk = X["income"].fillna(1) + (X["town"] == "2 miles") + 2 * (X["grade"] > "b")
    y = np.where(risk + random.normal(size=n) > 1.5, "risky", "safe")
    weights = random.integers(1, 4, n)
    return X, y, weights, fit(X, y, sample_weight=weights)


def covered(row, X, card):
    """Which rows a line of the scorecard applies to."""
    if row.feature is None:
        return np.ones(len(X), bool)
    column = X[row.feature]
    if row.categories == ():
        listed = [x for line in card if line.feature == row.feature for x in line.categories or ()]
        return (column.notna() & ~column.isin(listed)).to_numpy()
    if row.categories is not None:
        return column.isin(row.categories).to_numpy()
    return (column.isna() if row.low is None else column.between(row.low, row.high, "right")).values


def total(rows, X):
    return sum(row.score * covered(row, X, rows) for row in rows)


def test_the_forty_loans_print_as_worked_by_hand():
    # The stump errs on 8 of 40, so votes +-ln(4)/2 = 0.6931; 22 rows get +, so the mean is 0.0693.
    X = pd.DataFrame({"credit": ["excellent"] * 9 + ["fair"] * 13 + ["poor"] * 18})
    y = ["safe"] * 18 + ["risky"] * 4 + ["safe"] * 4 + ["risky"] * 14
    lines = str(fit(X, y, rounds=1).scorecard()).splitlines()
    assert lines[0] == "A high score means 'safe', and a low one 'risky'."
    assert lines[4:] == [
        "                             rows  share 'safe'    score",
        "base                           40         55.0%  +0.0693",
        "",
        "credit = poor                  18         22.2%  -0.7625",
        "credit in {excellent, fair}    22         81.8%  +0.6238",
    ]


def test_scoring_by_hand_gives_the_models_score(loans):
    X, _, _, model = loans
    np.testing.assert_allclose(total(model.scorecard(), X), model.decision_function(X), atol=1e-12)


def test_counts_and_event_rates_are_those_of_the_weighted_training_rows(loans):
    X, y, weights, model = loans
    for row in model.scorecard():
        own = covered(row, X, model.scorecard())
        assert row.count == weights[own].sum()
        assert row.event_rate == pytest.approx(np.average(y[own] == "safe", weights=weights[own]))


def test_features_come_by_importance_with_equal_neighbours_joined(loans):
    X, _, _, model = loans
    card = model.scorecard()
    by_importance = X.columns[np.argsort(-model.feature_importances_)[:3]]
    assert list(dict.fromkeys(row.feature for row in card)) == [None, *by_importance]
    *income, missing = [row for row in card if row.feature == "income"]
    thresholds = {split.threshold for split in model.stumps_ if split.feature == "income"}
    assert [row.high for row in income] == [*sorted(thresholds - {None}), math.inf]
    assert missing.condition == "income is missing"


def test_categories_sort_as_people_count_with_the_rare_ones_last():
    terms = ["10 years", "9 years", "1 year"] * 20 + [f"0 days {i}" for i in range(10)]
    terms += terms[:60] * 2
    model = AdditiveRegressor(backend="numpy", n_bags=2, max_rounds=20)
    model.fit(pd.DataFrame({"term": terms}), [len(term) ** 2 for term in terms])
    *common, rare = (row.categories for row in model.scorecard()[1:])
    assert common == [("1 year",), ("9 years",), ("10 years",)]
    assert rare == ()


@pytest.mark.parametrize(("doubling", "high"), [(20, "safe"), (-20, "risky")])
def test_points_follow_the_odds(loans, doubling, high):
    X, _, _, model = loans
    card = model.scorecard(points=(600, 50, doubling))
    risky, safe = model.predict_proba(X).T
    np.testing.assert_allclose(total(card, X), 600 + doubling * np.log2(safe / risky / 50))
    assert str(card).startswith(f"A high score means '{high}'")


@pytest.mark.parametrize(
    "points", [600, (600, 50), (600, 0, 20), (600, 50, 0), (math.nan, 50, 20), "600", (1, 2, "3")]
)
def test_bad_points_are_refused(loans, points):
    with pytest.raises(ValueError, match=r"such as \(600, 50, 20\)"):
        loans[-1].scorecard(points)


def test_each_of_many_classes_has_its_own_lines():
    X, y = load_iris(return_X_y=True)
    model = fit(X, np.array(["a", "b", "c"])[y])
    card = model.scorecard()
    for place, label in enumerate("abc"):
        rows = [row for row in card if row.label == label]
        scores = model.decision_function(X)[:, place]
        np.testing.assert_allclose(total(rows, pd.DataFrame(X)), scores, atol=1e-12)
        assert rows[0].event_rate == pytest.approx(1 / 3)
        assert f"A high score means '{label}', and a low one the other classes." in str(card)


def test_classes_that_are_dates_read_as_dates():
    card = fit([[0], [1]], np.array(["2020", "2021"], "M8[ns]")).scorecard()
    assert str(card).startswith("A high score means '2021-01-01")


def test_a_model_with_no_split_has_only_a_base():
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        card = fit([[0]] * 4, [0, 1, 1, 1]).scorecard()
    assert str(card).splitlines()[-1].split() == ["base", "4", "75.0%", "+0.5493"]  # ln(3) / 2


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_it_converts_to_a_frame_whatever_the_labels_are(library):
    module = pytest.importorskip(library)
    X = pd.DataFrame({"a": list("xxyy"), "b": pd.Categorical([1, 2, 1, 2])})
    card = fit(X, [0, 1, 1, 1]).scorecard()
    frame = card.to_frame(library)
    assert isinstance(frame, module.Table if library == "pyarrow" else module.DataFrame)
    assert np.array(frame["score"]).tolist() == [row.score for row in card]
    assert sorted(own[0] for own in np.array(frame["categories"])[1:]) == ["1", "2", "x", "y"]


def test_the_users_text_stays_text():
    X = pd.DataFrame({"<b>&": ["<script>", "$1 to $2", "a\n\x1b[2J"]})
    card = fit(X, ["</td>", "<i>", "<i>"]).scorecard()
    page = ElementTree.fromstring(card._repr_html_())
    assert not {"b", "i", "script"} & {element.tag for element in page.iter()}
    cells = ["".join(line[0].itertext()) for line in page.iter("tr")]
    assert cells[2:] == ["<b>& = <script>", r"<b>& in {$1 to $2, a\n\x1b[2J}"]
    assert max(text.count("$") for text in page.itertext()) == 1
    assert cells[-1] in str(card)
