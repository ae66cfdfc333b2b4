"""A report's figures, against scikit-learn and pandas, and its page, in a real browser."""

import html
import os
import pickle
import re
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import metrics

from gpustump import AdaBoostClassifier, AdditiveClassifier, AdditiveRegressor, load
from tests.export.saved_models.write_v1 import FOLDER, labels, made_up_table

QUICK = {"n_bags": 1, "max_rounds": 60, "smoothness": 0, "interactions": 0, "backend": "numpy"}
POINTS = (600, 50, 20)


def rows(seed, n=2000):
    """A table, a signal in it, and weights."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.normal(size=n),
            "years": random.integers(0, 5, n),
            "home": random.choice(["own", "rent", "boat"], n),
        }
    )
    signal = X["income"] + X["years"] / 3 - (X["home"] == "rent") + random.logistic(size=n)
    return X, signal.to_numpy(), random.uniform(0, 3, n)


def loans(seed, n=2000):
    X, signal, weights = rows(seed, n)
    return X, np.where(signal > -1, "repaid", "default"), weights


@cache
def card():
    X, y, _ = loans(0)
    return AdaBoostClassifier(30, backend="numpy").fit(X, y).simplify(X, y, max_lines=14)


def page_of(report, folder):
    pytest.importorskip("jinja2")
    pytest.importorskip("matplotlib")
    report.save(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def means(values, weights, groups):
    sums = pd.DataFrame({"top": values * weights, "bottom": weights}).groupby(np.asarray(groups))
    return sums["top"].sum() / sums["bottom"].sum()


def psi(before, now, cuts):
    old, new = (np.bincount(np.digitize(own, cuts)) / len(own) for own in (before, now))
    return ((new - old) * np.log(new / old)).sum()


@pytest.mark.parametrize("good", [None, "default"])
def test_the_figures_of_two_classes_are_scikit_learns(good):
    X, y, weights = loans(1)
    report, chances = card().report(X, y, weights, good=good), card().predict_proba(X)
    false, true, _ = metrics.roc_curve(y == "repaid", chances[:, 1], sample_weight=weights)
    loss, bad = metrics.log_loss(y, chances, sample_weight=weights), int(good == "default")
    share = np.average(y == "repaid", weights=weights)
    expected = {
        "auc": metrics.auc(false, true),
        "gini": 2 * metrics.auc(false, true) - 1,
        "ks": (true - false).max(),
        "accuracy": card().score(X, y, weights),
        "log_loss": loss,
        "deviance": 2 * loss,
        "deviance_explained": 1 - loss / stats.entropy([share, 1 - share]),
        "actual_to_expected": weights @ (y == card().classes_[bad]) / (weights @ chances[:, bad]),
    }
    assert {name: report.metrics[name] for name in expected} == pytest.approx(expected)


def test_the_figures_of_many_classes_are_scikit_learns(tmp_path):
    (X, signal, _), (new, new_signal, weights) = rows(0), rows(1)
    y, new_y = (np.digitize(own, [-2, -0.5, 0.5, 2]) for own in (signal, new_signal))
    model = AdaBoostClassifier(8, backend="numpy").fit(X[["income"]], y)
    report, chances = model.report(new, new_y, weights, segments="home"), model.predict_proba(new)
    auc = metrics.roc_auc_score(new_y, chances, multi_class="ovr", sample_weight=weights)
    assert report.metrics["auc"] == pytest.approx(auc)
    loss = metrics.log_loss(new_y, chances, sample_weight=weights)
    assert report.metrics["log_loss"] == pytest.approx(loss)
    of_class = report.to_frame("segments").query("label == 3")
    assert_allclose(of_class["actual"], means(new_y == 3, weights, new["home"]))
    assert_allclose(of_class["expected"], means(chances[:, 3], weights, new["home"]))
    assert "Cut-offs" not in page_of(report, tmp_path)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_a_tariff_is_judged_for_each_unit_of_exposure(loss, power):
    X, signal, weights = rows(0)
    X["held"] = np.random.default_rng(1).uniform(0.1, 1, len(X))
    y = X["held"].to_numpy() * np.exp(signal / 4) * (signal > 0 if power < 2 else 1)
    model = AdditiveRegressor(loss=loss, exposure="held", **QUICK).fit(X, y)
    report, predicted = model.report(X, y, weights, segments=["home"]), model.predict(X)
    deviance = metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power)
    assert report.metrics["deviance"] == pytest.approx(deviance)

    sizes = weights * X["held"]
    by_rate = pd.DataFrame({"sizes": sizes, "y": weights * y}).groupby(
        model.predict(X.assign(held=1))
    )
    curve = np.vstack([[0, 0], by_rate.sum().cumsum() / by_rate.sum().sum()])
    assert report.metrics["gini"] == pytest.approx(1 - 2 * metrics.auc(*curve.T))
    segments = report.to_frame("segments")
    assert_allclose(segments["actual"], means(y / X["held"], sizes, X["home"]))
    assert_allclose(segments["expected"], means(predicted / X["held"], sizes, X["home"]))


def test_an_offset_is_needed_and_counted():
    X, y, weights = rows(0)
    model = AdditiveRegressor(**QUICK).fit(X, y + weights, offset=weights)
    with pytest.raises(ValueError, match="a report needs that of these rows; pass offset"):
        model.report(X, y + weights)
    figures = model.report(X, y + weights, offset=weights).metrics
    assert figures["deviance"] == pytest.approx(metrics.mean_squared_error(y, model.predict(X)))
    explained = model.score(X, y + weights, offset=weights)
    assert figures["deviance_explained"] == pytest.approx(explained)
    assert figures["score_psi"] == pytest.approx(0, abs=1e-12)
    assert np.isnan(figures["gini"])  # A Lorenz curve needs targets of at least 0.


def test_a_quantile_is_judged_by_its_coverage(tmp_path):
    X, signal, _ = rows(0)
    y = np.exp(signal / 4)
    model = AdditiveRegressor(loss="quantile", quantile=0.9, **QUICK | {"smoothness": 1})
    model.fit(X[["income"]], y)
    report, predicted = model.report(X, y), model.predict(X)
    loss = metrics.mean_pinball_loss(y, predicted, alpha=0.9)
    assert report.metrics["deviance"] == pytest.approx(loss)
    terms = report.to_frame("terms")
    assert_allclose(terms["expected"], 0.9)
    assert terms["actual"] @ terms["share"] == pytest.approx(np.mean(y <= predicted))
    assert "Pinball loss" in page_of(report, tmp_path)


def test_the_intervals_are_as_wide_as_the_spread_between_samples():
    reports = [card().report(*loans(seed, 400)).to_frame("metrics") for seed in range(1, 81)]
    frame = pd.concat(reports).eval("error = (high - low) / 2 / 1.96").groupby("metric")
    assert_allclose(frame["error"].mean(), frame["value"].std(), rtol=0.25)


@pytest.mark.parametrize("points", [None, POINTS, (600, 50, -20)])
def test_cut_offs_and_approvals_are_those_of_the_rule_that_they_state(points):
    X, y, weights = loans(1)
    report = card().report(X.assign(sex=weights > 1), y, weights, segments=["sex"], points=points)
    values = card().predict_proba(X)[:, 0]
    if points is not None:
        values = card().points(X, points, good="repaid")
    cut_offs, approvals = report.to_frame("cut_offs"), report.to_frame("approvals")
    assert len(cut_offs) > 10
    for line in cut_offs.itertuples():
        is_approved = values >= line.cut_off if points == POINTS else values < line.cut_off
        assert line.approved == pytest.approx(np.average(is_approved, weights=weights))
        bad_rates = means(y == "default", weights, is_approved)
        assert_allclose([line.declined_bad_rate, line.bad_rate], bad_rates, atol=1e-12)
        of_groups = approvals[approvals["cut_off"] == line.cut_off]
        shares = means(is_approved, weights, weights > 1)
        assert_allclose(of_groups[["approved", "ratio"]], np.c_[shares, shares / shares.max()])

    bands = report.to_frame("calibration")
    bad_rates = means(y == "default", weights, np.digitize(values, bands["low"]))
    assert_allclose(bands["actual"], bad_rates)
    assert_allclose(bands["lift"], bad_rates / np.average(y == "default", weights=weights))


@pytest.mark.parametrize("points", [None, POINTS])
def test_the_rarer_class_is_by_default_the_bad_one_and_the_card_is_the_printed_one(points):
    X, y, _ = loans(0)
    y = 1 * (y == "default")
    model = AdaBoostClassifier(5, backend="numpy").fit(X, y)
    report = model.report(X, y, points=points)
    pd.testing.assert_frame_equal(report.to_frame("scorecard"), model.scorecard(points).to_frame())
    values = model.predict_proba(X)[:, 1] if points is None else model.points(X, points, good=1)
    for line in report.to_frame("cut_offs").itertuples():
        assert line.bad_rate == pytest.approx(y[values < line.cut_off].mean())
        assert line.bad_rate < y.mean()


def test_rates_with_weights_have_the_standard_errors_of_their_counts():
    X, _, _ = rows(0, 20_000)
    random = np.random.default_rng(0)
    held = random.choice([0.2, 0.2, 0.2, 3.0], len(X))
    rates = random.poisson(held * np.exp(X["years"] / 10)) / held
    model = AdditiveRegressor(loss="poisson", **QUICK).fit(X[["years"]], rates, held)
    lines = model.report(X, rates, held, segments="home").to_frame("segments")
    assert_allclose(lines["standard_error"], np.sqrt(lines["expected"] / lines["count"]), rtol=0.06)


def test_the_page_has_every_line_of_the_rating_table(tmp_path):
    X, signal, _ = rows(0)
    y = np.exp(signal / 4)
    model = AdditiveRegressor(loss="gamma", **QUICK).fit(X, y).simplify(X, y, max_lines=8)
    table = page_of(model.report(X, y), tmp_path).split("The rating table")[1].split("</table>")[0]
    factors = [float(text) for text in re.findall("<b>(.*)</b>", table)]
    assert_allclose(factors, model.scorecard(reference="largest").to_frame()["factor"], rtol=1e-3)


def test_a_short_cards_terms_are_those_that_monitoring_gives():
    X, y, weights = loans(1)
    X["income"] += 0.4
    report = card().report(X, y, weights, good="default")
    lines = card().scorecard(X=X, y=y, sample_weight=weights).to_frame()[1:]
    terms = report.to_frame("terms")
    assert terms["group"].tolist() == lines["condition"].tolist()
    assert_allclose(terms[["actual", "expected"]], lines[["new_event_rate", "predicted"]])
    indices = report.to_frame("stability").dropna().set_index("column")["psi"]
    assert indices.to_dict() == pytest.approx(lines.groupby("feature")["psi"].first().to_dict())


def test_a_moved_cut_point_shows_no_drift_in_the_training_rows():
    X, y, _ = loans(0)
    model = AdaBoostClassifier(5, max_bins=4, backend="numpy").fit(X[["income"]], y)
    frame = model.scorecard().to_frame()
    cut = frame["high"][1]
    edited = model.with_scorecard(frame.replace({"low": cut, "high": cut}, cut - 0.5))
    assert_allclose(edited.report(X, y).to_frame("stability")["psi"], [0, 0], atol=1e-12)


def test_a_column_of_many_lines_is_compared_by_its_tenths():
    (X, y, _), (new, new_y, _) = rows(0), rows(1)
    new["income"] += 0.4
    report = AdditiveRegressor(**QUICK | {"smoothness": 1}).fit(X, y).report(new, new_y)
    lines = report.to_frame("terms").query("term == 'income'")
    cuts = [float(name.split()[-1]) for name in lines["group"][:-1]]
    assert len(lines) == 10
    assert_allclose(
        lines["actual"], pd.Series(new_y).groupby(np.digitize(new["income"], cuts)).mean()
    )
    [index] = report.to_frame("stability").query("column == 'income'")["psi"]
    assert index == pytest.approx(psi(X["income"], new["income"], cuts))


def test_a_long_pair_is_compared_by_its_own_score():
    X, signal, _ = rows(0)
    y = signal + 3 * X["income"] * (X["years"] - 2)
    model = AdditiveRegressor(**QUICK | {"interactions": [("income", "years")], "smoothness": 1})
    lines = model.fit(X, y).report(X, y).to_frame("terms").query("term == 'income & years'")
    cuts = [float(name.split()[-1]) for name in lines["group"][:-1]]
    groups = np.digitize(model.contributions(X, features=[("income", "years")])[:, 0], cuts)
    assert len(lines) == 5
    assert_allclose(lines["actual"], y.groupby(groups).mean())


def with_codes(seed, n=2000):
    """Also a special value, and more categories than there are bins."""
    X, y, _ = loans(seed, n)
    X.loc[::7, "income"] = -999
    shop = np.random.default_rng(seed).integers(0, 300, n)
    return X.assign(shop=[f"s{own}" for own in shop]), np.where(shop % 3 == 0, "default", y)


@pytest.mark.parametrize(
    "model",
    [
        AdaBoostClassifier(20, class_weight="balanced", warm_start=True, backend="numpy"),
        AdditiveClassifier(class_weight="balanced", **QUICK | {"smoothness": 1}),
    ],
    ids=["adaboost", "additive"],
)
def test_the_scores_psi_is_measured_against_the_training_scores(model, tmp_path):
    (X, y), (new, new_y) = with_codes(0, 3000), with_codes(1)
    new["income"] += 0.7 * (new["income"] > -999)
    model.set_params(special_values={"income": [-999]}, handle_unknown="ignore").fit(X, y)
    if isinstance(model, AdaBoostClassifier):
        model.set_params(n_estimators=40).fit(X, y)
    model.save(tmp_path / "model.json")
    for own in (load(tmp_path / "model.json"), model.simplify(X, y, max_lines=20)):
        assert own.report(X, y).metrics["score_psi"] == pytest.approx(0, abs=1e-12)
        before, now = own.decision_function(X), own.decision_function(new)
        expected = psi(before, now, np.unique(np.quantile(before, np.arange(1, 10) / 10)) + 1e-9)
        assert own.report(new, new_y).metrics["score_psi"] == pytest.approx(expected, rel=0.25)


@pytest.mark.parametrize("good", ["repaid", "default"])
def test_the_bands_of_the_score_are_given_in_points(good):
    X, y, _ = loans(1)
    bands = card().report(X, y, points=POINTS, good=good).to_frame("shares").query("column.isna()")
    [lowest] = bands[bands["group"].str.startswith("points < ")].itertuples()
    points = card().points(X, POINTS, good=good)
    assert lowest.share == np.mean(points < float(lowest.group.split()[-1]))


def test_a_rounded_and_edited_card_keeps_the_psi_of_its_fitted_score(tmp_path):
    (X, y, _), (new, new_y, _) = loans(0), loans(1)
    new["income"] += 0.7
    rounded = card().with_scorecard(card().scorecard((60, 50, 2), whole=True).to_frame())
    frame = rounded.scorecard().to_frame()
    rounded.with_scorecard(frame.assign(score=frame["score"] * 2)).save(tmp_path / "edited.json")
    drift = card().report(new, new_y).metrics["score_psi"]
    assert drift > 0.1
    for own in (rounded, load(tmp_path / "edited.json")):
        assert own.report(X, y).metrics["score_psi"] == pytest.approx(0, abs=1e-12)
        assert own.report(new, new_y).metrics["score_psi"] == drift
    assert "before it was rounded or edited" in page_of(rounded.report(X, y), tmp_path)


def test_dropping_a_column_loses_the_scores_psi_and_a_refit_of_fixed_lines_finds_it_again():
    X, y, _ = loans(0)
    lines = card().scorecard().to_frame().query("feature != 'home'")
    edited = card().with_scorecard(lines)
    assert np.isnan(edited.report(X, y).metrics["score_psi"])
    held = edited.refit(X, y, fixed=np.ones(len(lines), bool))
    assert_allclose(held.decision_function(X), edited.decision_function(X))
    assert held.report(X, y).metrics["score_psi"] == pytest.approx(0)


def test_an_older_model_says_that_it_lacks_the_scores_psi(tmp_path):
    X, signal = made_up_table()
    model = load(FOLDER / "adaboost-two-classes.json")
    report = model.report(X, labels(signal, 2))
    assert np.isnan(report.metrics["score_psi"])
    assert "This model lacks the score's own PSI" in page_of(report, tmp_path)


def test_no_group_of_fewer_than_five_rows_is_shown_or_left_by_subtraction():
    X, y, _ = loans(1, 60)
    X["id"], X["branch"] = [f"secret{row}" for row in range(60)], ["secret"] * 2 + ["a", "b"] * 29
    X["nearly_home"] = X["home"].mask(X.index == X["home"].eq("own").idxmax(), "rent")
    weights = np.where(np.arange(60) < 50, 1, 0)
    report = card().report(X, y, weights, segments=["id", "branch", "nearly_home"])
    for name in ("calibration", "segments", "terms"):
        table = report.to_frame(name)
        assert table["count"].min() >= 5
        assert table["count"].sum() % 50 == 0
        assert "secret" not in "".join(table["group"])
    assert np.diff([0, *report.to_frame("cut_offs")["approved"] * 50, 50]).round().min() >= 5
    # By the segment and by the term, owners differ in one row. So the term may not show them alone.
    assert "nearly_home = own" in report.to_frame("segments")["group"].tolist()
    assert "home = own" not in report.to_frame("terms")["group"].tolist()
    assert b"secret" not in pickle.dumps(report)


def test_thin_ranges_are_named_as_the_one_that_they_make():
    X, y, _ = loans(1, 40)
    lines = card().report(X.assign(size=np.arange(40)), y, segments=["size"]).to_frame("segments")
    assert 1 < len(lines) < 10
    for line in lines[~lines["group"].str.contains(" or ")].itertuples():
        assert line.count == pd.DataFrame({"size": range(40)}).eval(line.group).sum() > 4
    assert not lines["group"][0].count(" or ")


def test_joined_ranges_keep_one_name_beside_the_missing_values():
    X, y, _ = loans(1, 40)
    size = np.r_[np.arange(38.0), np.nan, np.nan]
    last = card().report(X, y, segments={"size": size}).to_frame("segments").iloc[-1]
    cut = re.fullmatch(r"size >= (\S+) or size is missing", last["group"])[1]
    assert last["count"] == np.sum(size >= float(cut)) + 2


@pytest.mark.parametrize(
    ("segments", "names"),
    [
        (pd.Series([0, 1] * 20, name="sex"), ["sex = 0", "sex = 1"]),
        (pd.DataFrame({7: ["a", "b"] * 20}), ["7 = a", "7 = b"]),
        ({"job": ["cook", np.nan] * 20}, ["job = cook", "job is missing"]),
        (
            {"age": pd.cut(pd.Series([9, 11] * 20), [5, 10, 20])},
            ["age = (5, 10]", "age = (10, 20]"],
        ),
    ],
)
def test_segments_may_be_given_by_their_values(segments, names):
    X, y, _ = loans(1, 40)
    lines = card().report(X, y, segments=segments).to_frame("segments")
    assert lines["group"].tolist() == names
    assert_allclose(lines["actual"], (y == "default").reshape(-1, 2).mean(axis=0))


def test_rows_on_a_gpu_get_the_same_report(cupy):
    X, y, weights = loans(0, 300)
    given = X[["income", "years"]].to_numpy(), 1 * (y == "default"), weights
    model = AdaBoostClassifier(5, backend="numpy").fit(*given)
    on_device = model.report(*map(cupy.asarray, given), segments=[1])
    for name, table in model.report(*given, segments=[1]).tables.items():
        pd.testing.assert_frame_equal(on_device.to_frame(name), table)


def test_segments_may_come_apart_from_an_array():
    X, y, weights = loans(0)
    X = sparse.csr_array(X[["income", "years"]].to_numpy())
    model = AdaBoostClassifier(5, backend="numpy").fit(X, y)
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta((weights * 100).round(), "D")
    for segments in ({"day": days}, pd.DataFrame({"day": days})):
        first = model.report(X, y, segments=segments).to_frame("segments", "pandas").iloc[0]
        assert first["count"] == (days < first["group"].removeprefix("day < ")).sum()
    assert model.report(X, y, segments=[1]).to_frame("segments")["group"][0] == "x[1] = 0"


@pytest.mark.parametrize(
    ("n_rows", "options", "message"),
    [
        (4, {}, "X has 4 rows with a weight above 0"),
        (50, {"segments": ["sex"]}, "segments has 'sex', which is not a column of X"),
        (50, {"segments": {"sex": [0, 1]}}, "segments has 2 values of 'sex'"),
        (50, {"segments": np.arange(50) % 2}, "seems to hold the rows' values"),
        (50, {"good": "yes"}, "good must be one of"),
    ],
)
def test_bad_arguments_are_named(n_rows, options, message):
    with pytest.raises(ValueError, match=message):
        card().report(*loans(1, n_rows), **options)


def test_rows_of_one_class_and_a_model_of_no_terms_get_a_page(tmp_path):
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = AdaBoostClassifier(backend="numpy").fit([[0]] * 9, [0, 0, 1] * 3)
    report = model.report([[0]] * 9, [0] * 9)
    assert np.isnan(report.metrics["auc"])
    assert not re.search(r"\bnan\b", page_of(report, tmp_path))


def test_a_missing_library_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    report = card().report(*loans(1))
    with pytest.raises(ImportError, match=r"needs jinja2; install the plot extra"):
        report.save(tmp_path / "report.html")


NAME, LABEL = "<script>a()</script>", "$x_{$ <img src=b> &amp; 日本"


@cache
def report_with_awkward_text():
    X, y, _ = loans(0)
    X = pd.DataFrame({NAME: X["home"].replace("rent", LABEL), "flag": X["years"] > 2})
    y = np.where(y == "default", "</td><b>bad", '"good"')
    model = AdditiveClassifier(**QUICK | {"interactions": [(NAME, "flag")], "smoothness": 0.5})
    return model.fit(X, y).report(X, y, segments=[NAME], points=POINTS)


def test_a_notebook_gets_the_page_in_a_frame_of_its_own(tmp_path):
    page = page_of(report_with_awkward_text(), tmp_path)
    frame = re.fullmatch(
        '<iframe sandbox [^<>]*srcdoc="([^"<>]*)"></iframe>',
        report_with_awkward_text()._repr_html_(),
    )
    assert html.unescape(frame[1]) == page


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_finds_text_and_pictures_and_nothing_to_run_or_fetch(tmp_path):
    assert "http" not in page_of(report_with_awkward_text(), tmp_path).replace("http-equiv", "")
    options = ["--headless", "--disable-background-networking", "--dump-dom"]
    if os.geteuid() == 0:  # Chromium's sandbox does not run as root.
        options.append("--no-sandbox")
    command = ["chromium", *options, f"--user-data-dir={tmp_path}", tmp_path / "report.html"]
    parsed = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    tags = set(re.findall(r"<(\w+)", parsed))
    assert {"table", "svg", "path", "image"} <= tags
    assert tags.isdisjoint({"script", "img", "link", "a", "iframe"})
    in_tables, in_pictures = (
        [html.unescape(text).strip() for text in re.findall(f"<{tag}[^>]*>([^<]*)", parsed)]
        for tag in ("td", "text")
    )
    assert f"{NAME} = {LABEL}" in in_tables
    assert NAME in in_pictures
    assert any(text.startswith("$x_{$ <img") for text in in_pictures)
