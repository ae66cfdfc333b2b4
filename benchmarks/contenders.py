"""gpustump and its peers, each set up to boost stumps as fast as it can."""

from importlib.util import find_spec

from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from gpustump import AdaBoostClassifier

BINS = 255


def text_columns(X):
    """The names of a pandas frame's columns that are not numbers."""
    return list(X.select_dtypes(exclude=["number", "bool"])) if hasattr(X, "columns") else []


def xgboost(rounds, X):
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=rounds, max_depth=1, max_bin=BINS, enable_categorical=True)


def lightgbm(rounds, X):
    from lightgbm import LGBMClassifier

    # Bundling sparse columns is slow, but without it a large sparse table exhausts the memory.
    bundle = not sparse.issparse(X) or X.shape[0] > 100_000
    return LGBMClassifier(
        n_estimators=rounds, num_leaves=2, max_bin=BINS, enable_bundle=bundle, verbose=-1
    )


def catboost(rounds, X):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        rounds,
        learning_rate=0.3,
        depth=1,
        border_count=BINS - 1,
        boosting_type="Plain",
        bootstrap_type="No",
        leaf_estimation_iterations=1,
        random_strength=0,
        cat_features=text_columns(X),
        one_hot_max_size=BINS,
        verbose=0,
        allow_writing_files=False,
    )


def hist_gradient_boosting(rounds, X):
    return HistGradientBoostingClassifier(max_iter=rounds, max_depth=1, early_stopping=False)


def gpustump(algorithm, backend):
    return lambda rounds, X: AdaBoostClassifier(rounds, algorithm=algorithm, backend=backend)


OURS = {
    "discrete": gpustump("discrete", "numba"),
    "real": gpustump("real", "numba"),
    "NumPy": gpustump("discrete", "numpy"),
}
PEERS = {
    name: make
    for name, make in {"XGBoost": xgboost, "LightGBM": lightgbm, "CatBoost": catboost}.items()
    if find_spec(name.lower())
} | {"HistGB": hist_gradient_boosting}
