"""Files of version 1 keep loading, and a file that is not as saved gets a clear error."""

import base64
import copy
import json
import math
import os
import zlib
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from gpustump import AdaBoostClassifier, AdditiveClassifier, GreedyTreeClassifier, load
from gpustump.export.format import file as envelope
from gpustump.export.format import values as numbers
from gpustump.inputs.source import open_source
from tests.support.awkward_table import awkward_table

SAVED = Path(__file__).parent / "saved_models" / "v1"
BOOSTED, STUMP, TREE = (SAVED / f"small-{name}.json" for name in ("adaboost", "stump", "tree"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


# The files were fitted on the ten rows in saved_models/README.md. The tests below work the
# expected values out from that table.
ROWS = [["good", 10], ["poor", 10], ["poor", np.inf], ["poor", None], ["unseen", 10]]


def test_a_version_1_stump_loads():
    assert_allclose(load(STUMP).predict_proba(ROWS)[:, 1], [1, 1 / 3, 1 / 3, 1 / 3, 0.6])


def test_a_version_1_tree_loads():
    tree = load(TREE)
    assert_allclose(tree.predict_proba(ROWS)[:, 1], [1, 0, 2 / 3, 0, 0.6])
    assert tree.max_depth == 2


def test_a_version_1_boosted_model_loads():
    model = load(BOOSTED)
    first, second = math.log(0.8 / 0.2) / 2, math.log(13 / 3) / 2
    expected = [first - second, -first - second, second - first, -first - second]
    assert_allclose(model.decision_function(ROWS[:4]), expected)
    assert model.classes_.tolist() == ["risky", "safe"]
    assert model.monotonic_cst == {1: 1}


def test_a_file_cut_short_anywhere_is_refused(path):
    whole = STUMP.read_bytes().rstrip()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            load(path)


def test_a_file_with_any_byte_changed_is_refused(path):
    whole = BOOSTED.read_bytes().rstrip()
    random = np.random.default_rng(0)
    for place, flip in random.integers((0, 1), (len(whole), 256), size=(400, 2)):
        changed = bytearray(whole)
        changed[place] ^= flip
        path.write_bytes(changed)
        try:
            load(path)
        except ValueError:
            continue
        assert json.loads(changed) == json.loads(whole)  # Another way to write the same number.


def test_a_file_laid_out_differently_still_loads(path):
    path.write_text(json.dumps(json.loads(TREE.read_text()), indent=2), newline="\r\n")
    assert str(load(path)) == str(load(TREE))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":4', "version 4, which is newer.*upgrade gpustump"),
        ('"version":1', '"version":"1"', "edited or damaged"),
        ('"safe"', '"sure"', "edited or damaged"),
        ('"gpustump model"', '"other"', "is not a gpustump model"),
        ('"content":', '"content":' + "[" * 100_000, "is not a gpustump model"),
    ],
    ids=["newer", "odd version", "label", "format", "nesting"],
)
def test_an_edit_is_named(old, new, message, path):
    path.write_text(BOOSTED.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        load(path)


def test_an_oversized_model_is_neither_read_nor_written(path, monkeypatch):
    model = load(STUMP)
    monkeypatch.setattr(envelope, "MAX_FILE_BYTES", 100)
    for attempt in (lambda: load(STUMP), lambda: model.save(path)):
        with pytest.raises(ValueError, match=r"too large.*limit for a model file is 100\."):
            attempt()
    assert not path.exists()


def packed(data):
    return base64.b64encode(zlib.compress(data)).decode()


def forge(path, content, keys, value):
    """Write the content with one part replaced, under a checksum that is right."""
    content = copy.deepcopy(content)
    reduce(getitem, keys[:-1], content)[keys[-1]] = value
    envelope.write_file(path, content)


STUMPS = ("model", "boosters", 0)


@pytest.mark.parametrize(
    ("file", "keys", "value", "fault"),
    [
        (BOOSTED, ("estimator",), "os.system", "estimator is unknown"),
        (BOOSTED, ("parameters", "n_jobs"), 10**6, "n_jobs must be"),
        (BOOSTED, ("parameters", "verbose"), {"pickle": ""}, "unknown type 'pickle'"),
        (
            BOOSTED,
            ("parameters", "random_state"),
            {"random_state": [[1] * 624, 625, 0, 0]},
            "state",
        ),
        (BOOSTED, ("classes", "array", 0), "<U999999999", "an array has an unknown type"),
        (BOOSTED, ("classes", "array", 1), ["a", "a"], "not a set of labels"),
        (BOOSTED, ("features", "n_features"), 3, "n_edges does not have"),
        (BOOSTED, ("features", "n_edges", 1), 255, "n_edges has a value out of range"),
        (BOOSTED, ("features", "edges", 3), 0.0, "edges do not rise"),
        (BOOSTED, ("features", "edges"), packed(np.full(4, np.nan).data), "out of range"),
        (BOOSTED, ("features", "counts"), packed(bytes(1 << 22)), "counts ends within"),
        (BOOSTED, ("features", "counts", 0), 9, "do not add up"),
        (BOOSTED, ("features", "categories", 0, "feature"), 2, "belongs to no feature"),
        (BOOSTED, ("features", "categories", 0, "bins"), [0, 0], "bins lack categories"),
        (BOOSTED, (*STUMPS, "features", 0), 2, "features has a value out of range"),
        (BOOSTED, (*STUMPS, "branches", 0), 7, "skips a branch"),
        (BOOSTED, (*STUMPS, "branches", 4), 1, "no threshold"),
        (BOOSTED, (*STUMPS, "outputs"), [1.0], "outputs does not have"),
        (BOOSTED, ("model",), {}, "lacks 'probability_scale'"),
        (TREE, ("model", "nodes"), [0, 3], "do not form a tree"),
        (TREE, ("model", "nodes"), [0, 0], "do not form a tree"),
        (TREE, ("model", "counts"), [0] * 10, "a node has no rows"),
    ],
    ids=lambda part: getattr(part, "stem", str(part))[:30],
)
def test_a_right_checksum_does_not_excuse_wrong_content(file, keys, value, fault, path):
    forge(path, envelope.read_file(file), keys, value)
    with pytest.raises(ValueError, match=f"does not hold a valid gpustump model: .*{fault}"):
        load(path)


def random_keys(content, random):
    keys, part = [], content
    while isinstance(part, dict | list) and part and not (keys and random.random() < 0.1):
        options = list(part) if isinstance(part, dict) else range(len(part))
        keys.append(options[random.integers(len(options))])
        part = part[keys[-1]]
    return keys


ODD_VALUES = [
    -2, -1, 0, 1, 2, 3, 254, 255, 256, 2**31, 2**63, 10**400, 0.5, 1e308, -1e308, 5e-324, True,
    None, "", "text", [], [[]], [0], {}, {"float": "nan"}, {"tuple": []}, packed(b"\0" * 8),
]  # fmt: skip


def describe(model):
    if isinstance(model, GreedyTreeClassifier):
        return str(model)
    return str(model.scorecard()), repr(getattr(model, "stumps_", None))


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        AdaBoostClassifier(4),
        AdditiveClassifier(interactions=[("amount", "grade")], n_bags=2, max_rounds=20),
        GreedyTreeClassifier(4),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_content_is_refused_or_gives_a_working_model(estimator, path, monkeypatch):
    """The NumPy backend checks every index that a kernel would take on trust."""
    monkeypatch.setattr(numbers, "_LONGEST_LIST", math.inf)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    X, y = awkward_table(3, n_rows=40)
    clone(estimator).set_params(max_bins=6, backend="numpy").fit(X, y).save(path)
    content, random = envelope.read_file(path), np.random.default_rng(0)
    n_loaded = 0
    for _ in range(600):
        part = random.choice(["features", "model", random.choice(list(content))])
        keys = [str(part), *random_keys(content[part], random)]
        forge(path, content, keys, ODD_VALUES[random.integers(len(ODD_VALUES))])
        try:
            model = load(path)
            model.model_.features.schema.encode(open_source(X), np.arange(X.shape[1]), "")
        except ValueError:
            continue
        n_loaded += 1
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)
        assert np.isfinite(model.feature_importances_).all()
        model.save(path)
        assert describe(load(path)) == describe(model)
    assert 20 < n_loaded < 300
