"""A saved estimator comes back exactly."""

import dataclasses
import datetime
import enum
import json
import os
import subprocess
import sys
import uuid
from collections import OrderedDict, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpustump import AdaBoostClassifier, DecisionStumpClassifier, GreedyTreeClassifier, load
from tests.support.awkward_table import awkward_table

ESTIMATORS = [
    AdaBoostClassifier(30, backend="numpy"),
    AdaBoostClassifier(30, algorithm="real", class_weight="balanced", backend="numpy"),
    DecisionStumpClassifier("gini", backend="numpy"),
    GreedyTreeClassifier(None, backend="numpy"),
]
LINE = np.arange(6.0)[:, None]


def assert_same(loaded, original):
    """Equal in type and in value, all the way down."""
    assert type(loaded) is type(original)
    if dataclasses.is_dataclass(original):
        for field in dataclasses.fields(original):
            assert_same(getattr(loaded, field.name), getattr(original, field.name))
    elif isinstance(original, np.ndarray):
        assert loaded.dtype == original.dtype
        assert_same(loaded.tolist(), original.tolist())
    elif isinstance(original, dict):
        assert_same(list(loaded.items()), list(original.items()))
    elif isinstance(original, list | tuple):
        for pair in zip(loaded, original, strict=True):
            assert_same(*pair)
    else:
        assert loaded == original


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def reload(path):
    def save_and_load(model):
        model.save(path)
        return load(path)

    return save_and_load


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_every_part_of_a_model_comes_back(estimator, n_classes, reload):
    X, y = awkward_table(n_classes)
    model = clone(estimator).fit(X, y, np.linspace(0.1, 3, len(y)))
    loaded = reload(model)
    assert type(loaded) is type(model)
    assert (loaded.get_params(), loaded.backend_) == (model.get_params(), "numpy")
    assert_same(loaded.model_, model.model_)
    assert_same(loaded.predict_proba(X), model.predict_proba(X))


def test_the_file_is_strict_json_and_the_same_each_time(path, reload):
    loaded = reload(AdaBoostClassifier(20).fit(*awkward_table(2)))
    first = path.read_bytes()
    assert json.loads(first, parse_constant=pytest.fail)["version"] == 3
    loaded.save(str(path))
    assert path.read_bytes() == first


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize(
    "values", [(0, 1, np.nan), (0, np.inf, np.nan), (0, 1, np.inf), (0, 1, -np.inf), (1, 1, np.nan)]
)
def test_infinite_and_missing_values_stay_separated(estimator, values, reload):
    X, y = np.repeat(values, 50)[:, None], np.repeat([0, 0, 1], 50)
    assert reload(clone(estimator).fit(X, y)).score(X, y) == 1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_from_a_file_equals_one_long_fit(n_classes, reload):
    X, y = awkward_table(n_classes)
    loaded = reload(AdaBoostClassifier(10, warm_start=True, backend="numpy").fit(X, y))
    loaded.set_params(n_estimators=25).fit(X, y)
    assert_same(loaded.model_, AdaBoostClassifier(25, backend="numpy").fit(X, y).model_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_loaded_model_explains_itself_as_the_original_does(n_classes, reload):
    X, y = awkward_table(n_classes)
    model = AdaBoostClassifier(30, early_stopping=True, backend="numpy").fit(X, y)
    loaded = reload(model)
    assert_same(loaded.contributions(X), model.contributions(X))
    assert str(loaded.scorecard()) == str(model.scorecard())
    assert loaded.to_sql("loans") == model.to_sql("loans")


def test_a_wide_sparse_model_is_small_on_disk(path, reload):
    cells = np.random.default_rng(0).integers((200, 100_000), size=(20_000, 2))
    X = sparse.csr_array((np.ones(len(cells)), cells.T), shape=(200, 100_000))
    model = AdaBoostClassifier(3, backend="numpy").fit(X, np.arange(200) % 2)
    assert_same(reload(model).decision_function(X), model.decision_function(X))
    assert path.stat().st_size < 3 * X.shape[1]


def objects(*labels):
    return np.fromiter(labels, object)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([0, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["", "\u00e9\ud800"]),
        np.array([b"a", b"\xff"]),
        np.array(["a", "b"], np.dtypes.StringDType()),
        np.array(["2020-01-01", "2020-01-02"], "M8[ns]"),
        np.array([1, 2], "m8[D]"),
        objects(1, "1"),
        objects(2**80, 2**80 + 1),
        objects(("a", (1, None)), ("b", (np.inf, np.float32(0.1)))),
        objects(frozenset("ab"), frozenset("abc")),
        objects(np.str_("a"), b"b"),
        objects(Decimal("1.10"), Fraction(1, 3)),
        objects(datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)),
        objects(datetime.time(1, 2, 3, 4), datetime.timedelta(-1, 2, 3)),
        objects(uuid.UUID(int=1), 1j),
    ],
)
def test_labels_keep_their_type_and_value(labels, reload):
    model = AdaBoostClassifier(backend="numpy").fit(LINE, labels.repeat(3))
    assert_same(reload(model).predict(LINE), model.predict(LINE))


@pytest.mark.parametrize(
    "labels",
    [
        objects(*enum.StrEnum("Risk", "low high")),
        objects(*map(namedtuple("Pair", "a b"), "xy", "zw")),
        objects(pd.Interval(0, 1), pd.Interval(1, 2)),
        objects(pd.Timestamp(1), pd.Timestamp(2)),
    ],
    ids=["enum", "namedtuple", "interval", "timestamp"],
)
def test_labels_that_would_not_come_back_are_refused(labels, path):
    model = AdaBoostClassifier().fit(LINE, labels.repeat(3))
    with pytest.raises(TypeError, match=f"cannot hold .* of type {type(labels[0]).__name__}"):
        model.save(path)
    assert not list(path.parent.iterdir())


@pytest.fixture
def model():
    return AdaBoostClassifier().fit(LINE, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("class_weight", {1: 2.5, "1": 3, np.int64(0): np.float32(0.1)}),
        ("monotonic_cst", np.array([1], np.int8)),
        ("monotonic_cst", (-1,)),
        ("categorical_features", {"a", "b"}),
        ("categorical_features", range(1)),
        ("n_estimators", np.int64(7)),
        ("learning_rate", 1),
        ("warm_start", np.True_),
    ],
)
def test_parameters_keep_their_type_and_value(name, value, model, reload):
    assert_same(getattr(reload(model.set_params(**{name: value})), name), value)


def test_other_containers_come_back_as_lists_and_dicts(model, reload):
    model.set_params(categorical_features=pd.Index(["a"]), class_weight=OrderedDict({0: 2}))
    loaded = reload(model)
    assert_same((loaded.categorical_features, loaded.class_weight), (["a"], {0: 2}))


def test_a_random_state_carries_on_where_it_was(model, reload):
    random = np.random.RandomState(3)
    random.normal()
    loaded = reload(model.set_params(random_state=random))
    assert_same(loaded.random_state.normal(size=5), random.normal(size=5))


def test_a_subclass_is_saved_as_what_it_extends(reload):
    class Mine(AdaBoostClassifier):
        pass

    assert type(reload(Mine().fit(LINE, [0, 0, 0, 1, 1, 1]))) is AdaBoostClassifier


def test_what_could_not_be_loaded_is_not_saved(model, path):
    with pytest.raises(NotFittedError):
        AdaBoostClassifier().save(path)
    with pytest.raises(ValueError, match="n_jobs must be"):
        model.set_params(n_jobs=0).save(path)


def test_a_failed_save_leaves_the_earlier_file(model, path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*model\.json"):
        model.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_a_bad_destination_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.model\.json"):
        model.save(tmp_path / "absent" / "model.json")
    with pytest.raises(ValueError, match="is a folder"):
        model.save(tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and modes")
def test_saving_keeps_a_link_and_the_permissions(model, path):
    path.touch(0o600)
    link = path.with_name("current.json")
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load(path).n_estimators_ == 1


def test_a_gpu_model_loads_and_scores_without_cupy_or_numba(cupy, path):
    model = AdaBoostClassifier(3, backend="cupy").fit(LINE, [0, 1, 0, 1, 1, 1])
    model.save(path)
    script = (
        "import sys; sys.modules['cupy'] = sys.modules['numba'] = None; import gpustump;"
        f"print(gpustump.load(sys.argv[1]).decision_function({LINE.tolist()}).tolist())"
    )
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script, path], cwd=root)
    assert json.loads(printed) == model.decision_function(LINE).tolist()
