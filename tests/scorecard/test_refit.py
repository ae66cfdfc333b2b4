"""`refit`, standard errors and rating tables, against a plain GLM with a column for each line."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy.special import expit

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, load
from tests.support.cards import (
    KINDS,
    POINTS,
    applicants,
    by_hand,
    fitted,
    lines_and_rows,
    scores_of,
)

QUICK = {"n_bags": 1, "max_rounds": 100, "interactions": 0, "backend": "numpy"}
POWERS = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}


@cache
def policies(kind):
    """X, y, the weights, the offset and a short card. Age goes with the size of the car."""
    random, n = np.random.default_rng(0), 6000
    X = pd.DataFrame({"age": random.integers(4, size=n), "zone": random.choice(list("abbc"), n)})
    X["size"] = (X["age"] + random.integers(4, size=n)) // 3
    effect = 0.5 * X["size"] - 0.4 * X["age"] + X["zone"].map({"a": 0.6, "b": 0, "c": -0.5})
    weights = random.integers(1, 4, n) / 2
    offset = None if kind in ("adaboost", "softmax") else random.normal(size=n) / 3
    effect = effect.to_numpy() + (0 if offset is None else offset)
    if kind in POWERS:
        y = random.poisson(np.exp(effect)) + (kind == "gamma") * random.gamma(2, np.exp(effect))
        model = AdditiveRegressor(loss=kind, **QUICK)
    else:
        y = np.digitize(effect + random.logistic(size=n), [-1, 1] if kind == "softmax" else [0])
        model = AdaBoostClassifier(backend="numpy") if kind == "adaboost" else None
        model = AdditiveClassifier(**QUICK) if model is None else model
    given = {} if offset is None else {"offset": offset}
    return X, y, weights, offset, model.fit(X, y, weights, **given).simplify(X, y, weights, **given)


@cache
def short_card(kind):
    X, y, model = fitted(kind)
    return X, y, model.simplify(X, y, max_lines=20)


def plain_glm(kind, design, y, weights, offset):
    """The coefficients and their covariance, by iteratively reweighted least squares."""
    coefficients = np.zeros(design.shape[1])
    for _ in range(30):
        means = scores = design @ coefficients + (0 if offset is None else offset)
        if kind not in POWERS:
            means = expit(scores)
            slopes = variances = means * (1 - means)
        elif kind == "squared_error":
            slopes = variances = np.ones(len(y))
        else:
            means = slopes = np.exp(scores)
            variances = means ** POWERS[kind]
        covariance = np.linalg.inv(design.T * (weights * slopes**2 / variances) @ design)
        coefficients += covariance @ design.T @ (weights * slopes / variances * (y - means))
    if kind in POWERS and kind != "poisson":
        covariance *= (weights * (y - means) ** 2 / variances).sum() / (len(y) - design.shape[1])
    return coefficients, covariance


def estimated_lines(card, X):
    """The base and the lines that have rows and are no base level, and a column for each."""
    lines = [(line, rows) for line, rows in lines_and_rows(card, X) if line.count and line.score]
    return [line for line, _ in lines], np.column_stack([rows for _, rows in lines]).astype(float)


def mean_prediction(model, X):
    if isinstance(model, AdditiveRegressor):
        return model.predict(X).mean()
    return model.predict_proba(X)[:, -1].mean()


def mean_outcome(model, y):
    return np.mean(y if isinstance(model, AdditiveRegressor) else y == model.classes_[-1])


@pytest.mark.parametrize("kind", ["adaboost", "binary", *POWERS])
def test_scores_and_standard_errors_are_a_glms(kind, tmp_path):
    X, y, weights, offset, short = policies(kind)
    short.refit(X, y, weights, offset=offset).save(tmp_path / "model.json")
    for model in short, load(tmp_path / "model.json"):
        unit = getattr(model, "probability_scale_", 1)
        (_, *lines), design = estimated_lines(model.scorecard(reference="largest"), X)
        coefficients, covariance = plain_glm(kind, design, y, weights, offset)
        errors = np.sqrt(np.diag(covariance))[1:]
        assert_allclose([line.standard_error * unit for line in lines], errors, rtol=0.01)

        # A line of the usual card is its coefficient less the mean of its term's.
        for line, rows in list(lines_and_rows(model.scorecard(), X))[1:]:
            of_term = np.array([False] + [other.feature == line.feature for other in lines])
            contrast = of_term * (design[rows.argmax()] - np.average(design, 0, weights))
            error = np.sqrt(contrast @ covariance @ contrast)
            assert line.standard_error * unit == pytest.approx(error, rel=0.01)
    assert_allclose(
        [line.score * unit for line in lines], coefficients[1:], atol=0.3 * errors.min()
    )


def test_the_standard_errors_of_several_classes_are_a_multinomial_glms():
    X, _, weights, _, short = policies("softmax")
    card = [line for line in short.scorecard(reference="largest") if line.label == 0]
    lines, design = estimated_lines(card, X)
    chances = short.predict_proba(X)
    variances = chances[:, :, None] * (np.eye(3) - chances[:, None, :])
    information = np.einsum("r,rab,ri,rj->aibj", weights, variances, design, design, optimize=True)
    # The pseudo-inverse is the covariance of scores that add up to 0 over the classes.
    covariance = np.linalg.pinv(information.reshape(3 * len(lines), -1), 1e-10)
    errors = np.sqrt(np.diag(covariance))[1 : len(lines)]
    assert_allclose([line.standard_error for line in lines[1:]], errors, rtol=0.01)


@pytest.mark.parametrize("by_name", [True, False])
@pytest.mark.parametrize("kind", ["binary", "poisson", "gamma"])
def test_fixed_lines_are_a_glms_offset(kind, by_name):
    X, y, weights, offset, short = policies(kind)
    frame = short.scorecard(reference="largest").to_frame().drop(columns="factor", errors="ignore")
    is_edited = frame.index == frame.loc[frame["feature"] == "size", "score"].abs().idxmax()
    frame.loc[is_edited, "score"] *= 2
    is_fixed = frame["feature"] == "size" if by_name else is_edited
    fixed = ["size"] if by_name else is_edited
    model = short.with_scorecard(frame).refit(X, y, weights, offset=offset, fixed=fixed)

    card = model.scorecard(reference="largest")
    assert_array_equal(card.to_frame()["condition"], frame["condition"])
    assert_array_equal(card.to_frame()["score"][is_fixed], frame["score"][is_fixed])
    assert card.to_frame()["standard_error"][is_fixed].isna().all()
    lines, design = estimated_lines(card, X)
    is_held = np.isin([line.condition for line in lines], frame["condition"][is_fixed])
    scores = np.array([line.score for line in lines])
    with_held = offset + design[:, is_held] @ scores[is_held]
    coefficients, covariance = plain_glm(kind, design[:, ~is_held], y, weights, with_held)
    errors = np.array([line.standard_error for line in lines], float)[~is_held]
    assert_allclose(errors[1:], np.sqrt(np.diag(covariance))[1:], rtol=0.02)
    assert_array_less(np.abs(scores[~is_held] - coefficients)[1:], errors[1:] / 2)


@pytest.mark.parametrize("estimator", [AdditiveClassifier, AdditiveRegressor])
def test_a_refit_follows_one_line_that_has_drifted(estimator):
    random = np.random.default_rng(0)

    def rows(n, of_rare):
        X = pd.DataFrame({"grade": random.integers(4, size=n)})
        X["zone"] = random.choice(list("abcde"), n, p=[0.3, 0.3, 0.2, 0.15, 0.05])
        of_zone = X["zone"].map({"a": -0.2, "b": 0, "c": 0.2, "d": 0.4, "e": of_rare})
        y = 0.6 * X["grade"] - 1 + of_zone + random.logistic(size=n)
        return X, y > 0 if estimator is AdditiveClassifier else y

    X, y = rows(30_000, of_rare=-0.5)
    card = estimator(**QUICK, bins={"zone": [[zone] for zone in "abcde"]}).fit(X, y).simplify(X, y)
    frames = [card.refit(*rows(2000, of_rare=1.2)).scorecard().to_frame() for _ in range(10)]
    scores = pd.concat(frames).groupby("condition")["score"].mean()
    assert scores["zone = e"] - scores["zone = b"] == pytest.approx(1.2, abs=0.2)


@pytest.mark.parametrize("name", ["hmeq", "german_credit", "pima_diabetes"])
def test_a_refit_with_no_edit_moves_no_line_far(real_table, name):
    X = real_table(name)
    y = X.pop("target")
    short = AdditiveClassifier(interactions=0).fit(X, y).simplify(X, y, max_lines=25)
    before, after = (own.scorecard().to_frame() for own in (short, short.refit(X, y)))
    assert_array_less((after["score"] - before["score"]).abs()[1:], before["standard_error"][1:])


@pytest.mark.parametrize("card_of", [fitted, short_card])
@pytest.mark.parametrize("kind", KINDS)
def test_an_edit_stays_and_the_balance_and_counts_are_of_the_new_rows(kind, card_of):
    X, y, model = card_of(kind)
    X, y = X[200:], y[200:]
    frame = model.scorecard().to_frame().drop(columns="factor", errors="ignore")
    of_income = frame["feature"] == "income"
    is_fixed = frame["condition"] == "income is missing"
    frame.loc[is_fixed.idxmax(), "score"] += 3 * frame.loc[of_income, "score"].std()
    edited = model.with_scorecard(frame)
    new = pickle.loads(pickle.dumps(edited.refit(X, y, fixed=is_fixed)))

    before, after = (own.contributions(X, features=["income"]) for own in (edited, new))
    is_missing = X["income"].isna()
    assert_array_equal(after[is_missing], before[is_missing])
    assert not np.array_equal(after, before)
    assert mean_prediction(new, X) == pytest.approx(mean_outcome(new, y), rel=1e-6)
    lines = [(line, rows) for line, rows in lines_and_rows(new.scorecard(), X) if rows.any()]
    assert [line.count for line, _ in lines] == [rows.sum() for _, rows in lines]
    assert {(line.label, line.condition) for line, _ in lines} <= {
        (line.label, line.condition) for line in edited.scorecard()
    }


@pytest.mark.parametrize("zone", ["a", "b"])  # b is the largest
def test_the_other_lines_of_a_term_do_not_undo_a_fixed_one(zone):
    X, y, weights, _, short = policies("adaboost")
    frame = short.scorecard().to_frame()
    is_fixed = frame["condition"] == f"zone = {zone}"
    frame.loc[is_fixed, "score"] += 1
    new = short.with_scorecard(frame).refit(X, y, weights, fixed=is_fixed)
    gains, is_in_zone = new.decision_function(X) - short.decision_function(X), X["zone"] == zone
    assert gains[is_in_zone].mean() - gains[~is_in_zone].mean() > 0.5


def test_the_other_lines_of_a_pair_do_not_undo_a_fixed_one():
    random = np.random.default_rng(0)
    X = random.integers(2, size=(4000, 2))
    y = 2 * X.prod(axis=1) + random.normal(size=4000)
    model = AdditiveRegressor(**QUICK | {"interactions": [(0, 1)]}).fit(X, y).simplify(X, y)
    frame = model.scorecard().to_frame()
    is_fixed = (frame["low"] == 0) & (frame["low_2"] == 0)
    frame.loc[is_fixed, "score"] += 1
    new = model.with_scorecard(frame).refit(X, y, fixed=is_fixed)
    corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    gains = new.predict(corners) - model.predict(corners)
    assert gains @ [1, -1, -1, 1] == pytest.approx(1)


def test_a_mask_of_the_edited_frame_serves_when_two_lines_have_become_one():
    X, y, weights, offset, short = policies("poisson")
    frame = short.scorecard(reference="largest").to_frame().drop(columns="factor")
    first, second = frame.index[frame["feature"] == "age"][-3:-1]
    frame.loc[[first, second], "score"] = -0.125
    is_fixed = frame.index == second
    edited = short.with_scorecard(frame)
    assert len(edited.scorecard()) == len(frame) - 1
    new = edited.refit(X, y, weights, offset=offset, fixed=is_fixed)
    assert new.contributions(X.assign(age=3), features=["age"])[0] == -0.125


def test_lines_are_found_in_a_sorted_frame_and_in_a_list():
    X, y, weights, _, short = policies("adaboost")
    frame = short.scorecard().to_frame()
    is_fixed, backwards = frame["condition"] == "zone = c", frame[::-1]
    expected = short.refit(X[:900], y[:900], 1, fixed=list(is_fixed)).decision_function(X)
    for model, fixed in [
        (short, is_fixed[::-1]),
        (short.with_scorecard(backwards), is_fixed[::-1]),
        (short, (line for line in short.scorecard() if line.condition == "zone = c")),
    ]:
        new = model.refit(X[:900], y[:900], 1, fixed=fixed)
        assert_array_equal(new.decision_function(X), expected)
    with pytest.warns(UserWarning, match=r"another order.*holds \['zone = c'\]"):
        short.with_scorecard(backwards).refit(X, y, weights, fixed=list(is_fixed))


def test_features_may_come_from_a_generator():
    X, y, _, _, short = policies("adaboost")
    new = short.refit(X[:900], y[:900], 1, fixed=(name for name in ["zone"]))
    assert_array_equal(*(own.contributions(X, features=["zone"]) for own in (new, short)))


def test_minus_infinity_is_not_held_with_the_range_above_it():
    x = np.repeat([-np.inf, 0, 1], [30, 30, 40])[:, None]
    y = np.repeat([0.0, 1, 3], [30, 30, 40])
    model = AdditiveRegressor(**QUICK).fit(x, y)
    new = model.refit(x, y - 2 * (y == 0), fixed=[False, False, True, False])
    assert_allclose(new.predict([[-np.inf], [0], [1]]), [-2, 1, 3], atol=0.1)


def test_each_of_adaboosts_classes_keeps_its_own_lines():
    X, y, _ = fitted("softmax")
    model = AdaBoostClassifier(6, backend="numpy").fit(X, y)
    before, after = (own.scorecard().to_frame() for own in (model, model.refit(X, y)))
    assert before[["label", "condition"]].equals(after[["label", "condition"]])
    assert (before["score"] != after["score"]).all()


def test_a_long_card_follows_a_real_change_but_not_noise():
    random = np.random.default_rng(0)
    X, noise = random.uniform(-1, 1, (20_000, 3)), random.normal(size=(2, 20_000))
    model = AdditiveRegressor(**QUICK).fit(X, X.sum(axis=1) + noise[0])
    assert len(model.scorecard()) > 500
    for slopes, most in ([1, 1, 1], 0.06), ([1, 1, -1], 0.15):
        new = model.refit(X, X @ slopes + noise[1])
        assert np.std(new.predict(X) - X @ slopes) < most


@pytest.mark.parametrize("max_lines", [8, None])
def test_free_lines_keep_to_a_constraint_beside_a_fixed_one(max_lines):
    random = np.random.default_rng(0)
    X = random.uniform(size=(4000, 2))
    y = X.sum(axis=1) + random.normal(size=4000) / 10
    model = AdditiveRegressor(monotonic_cst=[1, 0], **QUICK).fit(X, y)
    model = model if max_lines is None else model.simplify(X, y, max_lines=max_lines)
    frame = model.scorecard().to_frame()
    is_fixed = (frame["feature"] == 0) & (frame["low"] == -np.inf)
    frame.loc[is_fixed, "score"] = 0.1
    with pytest.warns(UserWarning, match="break its monotonic_cst"):
        edited = model.with_scorecard(frame)
    new = edited.refit(X, y - 2 * (X[:, 0] > 0.9), fixed=is_fixed)
    curve = new.contributions(np.sort(X, axis=0))[:, 0]
    assert curve[0] == 0.1
    assert (np.diff(curve) >= 0).all()


@pytest.mark.parametrize("kind", ["adaboost", "softmax", "log"])
def test_a_fixed_base_leaves_the_balance_to_the_free_terms(kind):
    X, y, short = short_card(kind)
    X, y, frame = X[:400], y[:400], short.scorecard().to_frame("polars")
    new = short.refit(X, y, fixed=frame["feature"].ne_missing("income"))
    assert_array_equal(new.intercept_, short.intercept_)
    assert mean_prediction(new, X) == pytest.approx(mean_outcome(new, y), rel=1e-6)
    same = short.refit(X, y, fixed=[True] * len(frame))
    assert_array_equal(scores_of(same, X), scores_of(short, X))
    assert same.scorecard()[0].count == 400


def test_a_quantile_is_refitted_to_its_share():
    X, merit = applicants()
    model = AdditiveRegressor(loss="quantile", quantile=0.8, **QUICK).fit(X, merit)
    new = model.simplify(X, merit).refit(X, 2 * merit, fixed="home")
    assert np.mean(2 * merit <= new.predict(X)) == pytest.approx(0.8, abs=0.005)
    assert all(line.standard_error is None for line in new.scorecard())


def test_errors():
    X, y, _, offset, short = policies("poisson")
    for arguments, message in [
        ({"fixed": ["colour"]}, "fixed.*'colour'"),
        ({"fixed": [True, False]}, "mask of 2 values, and the scorecard has 11 rows"),
        ({"fixed": [0] * 10 + [1]}, "give a mask as True and False"),
        ({"offset": None}, "so refit needs that of these rows"),
        ({"sample_weight": None}, "so refit needs those of these rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            short.refit(X, y, **{"sample_weight": 1, "offset": offset} | arguments)
    with pytest.raises(ValueError, match="reference must be None or 'largest', not 'first'"):
        short.scorecard(reference="first")


@pytest.mark.parametrize("kind", KINDS)
def test_a_rating_table_has_base_levels_and_scores_any_row_as_the_model_does(kind):
    X, _, model = fitted(kind)
    model = pickle.loads(pickle.dumps(model)).set_params(handle_unknown="ignore")
    card = model.scorecard(reference="largest")
    frame = card.to_frame()
    terms = frame[frame["feature"].notna()].groupby(
        ["label", "feature", *frame.filter(["feature_2"])], dropna=False
    )
    assert all((own["score"][own["count"] == own["count"].max()] == 0).any() for _, own in terms)
    X = X[:40].assign(home=["castle", None, *X["home"][2:40]])
    with pytest.warns(UserWarning, match="missing"):
        expected = scores_of(model, X)
    assert_allclose(by_hand(card, X), expected, atol=1e-9)
    assert_allclose(scores_of(model.with_scorecard(frame), X), expected, atol=1e-9)


def test_a_card_in_which_only_one_class_has_a_line_for_minus_infinity_can_be_read():
    x = np.repeat([-np.inf, 0, 1], 30)[:, None]
    model = AdaBoostClassifier(1, backend="numpy").fit(x, np.repeat([0, 1, 2], 30))
    same = model.with_scorecard(model.scorecard(reference="largest").to_frame())
    assert_allclose(scores_of(same, x), scores_of(model, x))


def test_a_rating_table_of_whole_points_has_the_same_totals():
    X, _, short = short_card("binary")
    scale = {"points": POINTS, "good": "risky", "whole": True}
    card = short.scorecard(**scale, reference="largest")
    assert_array_equal(by_hand(card, X)[:, 0], short.points(X, **scale))


def test_the_base_level_of_rates_has_the_most_exposure():
    X = pd.DataFrame({"zone": ["a"] * 200 + ["b"] * 100, "years": [0.1] * 200 + [1] * 100})
    model = AdditiveRegressor(loss="poisson", exposure="years", **QUICK).fit(X, np.arange(300) % 3)
    factors = {line.condition: line.factor for line in model.scorecard(reference="largest")}
    assert factors["zone = b"] == 1 < factors["zone = a"]


def test_a_factor_of_a_rating_table_can_be_edited_and_its_empty_lines_deleted():
    *_, short = policies("poisson")
    frame = short.scorecard(reference="largest").to_frame().query("count > 0").copy()
    frame.loc[frame["condition"] == "zone = a", "factor"] = 1.25
    edited = short.with_scorecard(frame).set_params(handle_unknown="ignore")
    a, b, new = edited.predict(pd.DataFrame({"age": 0, "zone": ["a", "b", "z"], "size": 0}))
    assert (a / b, new / b) == pytest.approx((1.25, 1))


@pytest.mark.parametrize("n_rows", [1, 4])
@pytest.mark.parametrize("make", [AdaBoostClassifier, AdditiveClassifier])
def test_a_line_of_a_few_rows_scores_the_average(make, n_rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(2000, 4))).add_prefix("x")
    X["status"], X["code"] = random.choice(["single", "married"], 2000), X.pop("x3")
    merit = X.filter(like="x").sum(axis=1) + 2 * (X["status"] == "married") + X["code"]
    y = merit + random.logistic(size=2000) > 0
    X.loc[merit.nlargest(n_rows).index, ["status", "code"]] = [None, -9]
    model = make(special_values={"code": [-9]}, backend="numpy").fit(X, y)
    short = model.simplify(X, y)
    for card in short.scorecard(), short.refit(X, y).scorecard(), model.refit(X, y).scorecard():
        scores = {line.condition: line.score for line in card}
        assert scores["status is missing"] == scores["code = -9"] == 0


def test_a_line_of_a_few_rows_keeps_its_distance_from_the_average():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.repeat(["a", "b", "c"], [300, 300, 4])})
    y = (X["shop"] == "a") + random.normal(size=604)
    model = AdditiveRegressor(min_frequency=1, **QUICK).fit(X, y)
    new = model.refit(X, y + 10 * (X["shop"] == "c"))
    before, after = (own.predict(X[-1:]) - own.predict(X[:600]).mean() for own in (model, new))
    assert after == pytest.approx(before)
    assert before != 0


def test_a_long_list_of_categories_wraps():
    towns = [f"Upper Town number {number}" for number in range(12)]
    X = pd.DataFrame({"town": towns * 30})
    text = str(AdaBoostClassifier(backend="numpy").fit(X, X["town"].isin(towns[:6])).scorecard())
    assert max(map(len, text.splitlines())) <= 100
    assert all(town in text for town in towns)
