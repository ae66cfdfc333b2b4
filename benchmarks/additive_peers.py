"""The peers of the additive estimators, each on one thread, with results kept between runs."""

import json
import warnings
from time import process_time

import numpy as np


def ebm(problem):
    """InterpretML's EBM at its defaults."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    train, test = problem.train, problem.test
    if problem.loss == "log_loss":
        model = ExplainableBoostingClassifier(n_jobs=1).fit(train.X, train.y)
        return lambda: model.predict_proba(test.X)
    objective = "poisson_deviance" if problem.loss == "poisson" else "rmse"
    model = ExplainableBoostingRegressor(objective=objective, n_jobs=1)
    model.fit(train.X, train.y, init_score=train.offset)
    return lambda: model.predict(test.X, init_score=test.offset)


def _xgboost(problem, **parameters):
    from xgboost import XGBClassifier, XGBRegressor

    if problem.loss == "log_loss":
        return XGBClassifier(enable_categorical=True, n_jobs=1, **parameters)
    objective = "count:poisson" if problem.loss == "poisson" else "reg:squarederror"
    return XGBRegressor(objective=objective, enable_categorical=True, n_jobs=1, **parameters)


def _margin(problem, rows):
    """A margin replaces XGBoost's own intercept, so it carries the mean rate as well."""
    if rows.offset is None:
        return None
    return rows.offset + np.log(problem.train.y.sum() / np.exp(problem.train.offset).sum())


def _xgboost_predictions(problem, model):
    predict = model.predict_proba if problem.loss == "log_loss" else model.predict
    return lambda: predict(problem.test.X, base_margin=_margin(problem, problem.test))


def default_xgboost(problem):
    train = problem.train
    model = _xgboost(problem).fit(train.X, train.y, base_margin=_margin(problem, train))
    return _xgboost_predictions(problem, model)


def tuned_xgboost(problem):
    """Depth 2. A fifth of the rows choose the rate and the rounds, and then all rows are fitted."""
    train = problem.train
    n_held = len(train.y) // 5
    held, rest = train.take(slice(n_held)), train.take(slice(n_held, None))
    watched = {"eval_set": [(held.X, held.y)], "verbose": False}
    if train.offset is not None:
        watched["base_margin_eval_set"] = [_margin(problem, held)]
    trials = []
    for rate in (0.1, 0.3):
        model = _xgboost(
            problem, max_depth=2, learning_rate=rate, n_estimators=5000, early_stopping_rounds=50
        )
        model.fit(rest.X, rest.y, base_margin=_margin(problem, rest), **watched)
        trials.append((model.best_score, rate, model.best_iteration + 1))
    _, rate, n_rounds = min(trials)
    model = _xgboost(problem, max_depth=2, learning_rate=rate, n_estimators=n_rounds)
    model.fit(train.X, train.y, base_margin=_margin(problem, train))
    return _xgboost_predictions(problem, model)


PEERS = {"EBM": ebm, "XGBoost": default_xgboost, "XGBoost, depth 2": tuned_xgboost}


def measure(fit, problem):
    """The test loss, and the CPU seconds of the fit."""
    began = process_time()
    with warnings.catch_warnings(action="ignore"):
        predict = fit(problem)
        seconds = process_time() - began
        return {"loss": problem.test_loss(predict()), "seconds": seconds}


def measure_peer(name, problem, cache):
    """As `measure`, unless the folder `cache` has the result."""
    path = cache / f"{problem.table}-{problem.split}-{PEERS[name].__name__}.json"
    if not path.exists():
        path.write_text(json.dumps(measure(PEERS[name], problem)))
    return json.loads(path.read_text())
