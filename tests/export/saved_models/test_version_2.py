"""Files and pickles of version 2 open whole, and score as they did when they were written."""

import io
import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustump import AdditiveRegressor, load
from gpustump.cli import main
from tests.export.saved_models.test_version_1 import pickled_again, saved_again, unchanged
from tests.export.saved_models.write_v2 import FOLDER, policies, results_of

pytestmark = pytest.mark.filterwarnings("ignore:column")

NAMES = sorted(path.stem for path in FOLDER.glob("*.joblib"))
OPENERS = {".json": load, ".joblib": joblib.load}


def stored_results(name):
    return json.loads((FOLDER / f"{name}.results.json").read_text())


def cells_of(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.parametrize("stored", [unchanged, saved_again, pickled_again])
@pytest.mark.parametrize("suffix", OPENERS)
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_model_gives_its_stored_results(name, suffix, stored, tmp_path):
    model = stored(OPENERS[suffix](FOLDER / f"{name}{suffix}"), tmp_path)
    results, expected = results_of(model), stored_results(name)
    assert results.keys() == expected.keys()
    for key, values in results.items():
        assert_allclose(values, expected[key], rtol=1e-13, err_msg=key)


@pytest.mark.parametrize("suffix", OPENERS)
def test_the_spread_of_the_bags_is_no_standard_error(suffix):
    path = FOLDER / "classifier-three-classes.json"
    assert json.loads(path.read_text())["content"]["model"]["terms"]["spread"]
    card = OPENERS[suffix](path.with_suffix(suffix)).scorecard()
    assert {row.standard_error for row in card} == {None}


def test_a_pickled_card_names_no_other_class_of_the_package():
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module.partition(".")[0], name))
            return super().find_class(module, name)

    objects, _, tables = pickle.loads((FOLDER / "others.pickle").read_bytes())
    new_card = load(FOLDER / "classifier-three-classes.json").scorecard((600, 50, 20))
    cards = [new_card, *(objects[name] for name in tables)]
    opened = Unpickler(io.BytesIO(pickle.dumps(cards))).load()
    assert {name for package, name in named if package != "numpy"} == {"Scorecard"}
    assert {type(card) for card in opened} == {type(new_card)}
    assert opened[0].to_csv() == new_card.to_csv()


def test_pickled_cards_splits_rankings_and_unfitted_estimators_open():
    objects, texts, tables = pickle.loads((FOLDER / "others.pickle").read_bytes())
    expected = AdditiveRegressor(loss="gamma", n_bags=3, min_samples_leaf=4)
    for opened in (objects, pickle.loads(pickle.dumps(objects))):
        printed = {name: str(value) for name, value in opened.items()}
        # An estimator prints what differs from today's defaults.
        assert printed == texts | {"unfitted": str(expected)}
        for name, text in tables.items():
            table = cells_of(opened[name].to_csv())
            assert set(table.pop("standard_error")) == {""}
            assert table.equals(cells_of(text))
        assert opened["unfitted"].get_params() == expected.get_params()


@pytest.mark.parametrize("stored", [unchanged, saved_again, pickled_again])
@pytest.mark.parametrize("suffix", [".json", ".pickle"])
def test_the_command_lines_exposure_still_applies(suffix, stored, tmp_path):
    pytest.importorskip("duckdb")
    path, table = FOLDER / f"command-line-exposure{suffix}", policies()[:40]
    model = stored(load(path) if suffix == ".json" else pickle.loads(path.read_bytes()), tmp_path)
    expected = stored_results("command-line-exposure")["predictions"]
    assert_allclose(model.predict(table, offset=np.log(table["years"])), expected, rtol=1e-13)

    files = {name: str(tmp_path / name) for name in ("old", "table", "out", "card", "new")}
    model.save(files["old"])
    table.to_csv(files["table"], index=False)
    assert main(["explain", files["old"], "--csv", files["card"]]) == 0
    assert main(["explain", files["old"], "--edited", files["card"], "--out", files["new"]]) == 0
    assert_allclose(load(files["new"]).predict(table), expected, rtol=1e-13)
    assert main(["predict", files["old"], files["table"], "--out", files["out"]]) == 0
    assert_allclose(pd.read_csv(files["out"])["prediction"], expected, rtol=1e-13)
