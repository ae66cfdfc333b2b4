"""A card's `condition` is only words. Editing it alone is an error, and leaving it stale is not."""

import numpy as np
import pandas as pd
import pytest

from gpustump import AdaBoostClassifier
from tests.support.cards import KINDS, POINTS, fitted, scores_of

REMEDY = "edited condition.*edit low and high"


def line_of(frame, feature):
    return frame.index[frame["feature"] == feature][0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("feature", ["income", "home"])
def test_editing_only_a_condition_is_an_error(kind, feature):
    _, _, model = fitted(kind)
    frame = model.scorecard().to_frame()
    frame.loc[line_of(frame, feature), "condition"] = f"{feature} <= 12"
    with pytest.raises(ValueError, match=REMEDY):
        model.with_scorecard(frame)


def test_so_it_is_in_a_file_for_a_line_that_whole_points_have_joined(tmp_path):
    _, _, model = fitted("binary")
    card = model.scorecard((600, 50, 1), good="safe", whole=True)
    joined = {row.condition for row in card} - {row.condition for row in model.scorecard()}
    path = tmp_path / "card.csv"
    path.write_text(card.to_csv().replace(min(joined), "income <= 12"), newline="")
    with pytest.raises(ValueError, match=REMEDY):
        model.with_scorecard(path)


@pytest.fixture
def homes():
    X, y = pd.DataFrame({"home": ["own", "rent"] * 10}), [0, 1] * 10
    model = AdaBoostClassifier(backend="numpy").fit(X, y)
    return X, y, model, model.scorecard().to_frame()


def test_so_is_giving_a_line_the_condition_of_another(homes):
    _, _, model, frame = homes
    frame.loc[1, "condition"] = frame.loc[2, "condition"]
    with pytest.raises(ValueError, match="still say 'home = own'"):
        model.with_scorecard(frame)


def test_conditions_may_stay_while_lines_swap_their_categories(homes):
    X, y, model, frame = homes
    frame["categories"] = [None, ["rent"], ["own"]]
    assert model.with_scorecard(frame).score(X, y) == 0


@pytest.mark.parametrize(
    "resaved",
    [
        lambda words: None,
        lambda words: f" {words.replace(' ', '  ')}",
        lambda words: f"'{words}",
        lambda words: "#NAME?" if words.startswith("-") else words,
    ],
)
def test_what_a_spreadsheet_does_to_conditions_is_no_edit(resaved, tmp_path):
    X, _, model = fitted("adaboost")
    frame = model.scorecard(POINTS, good="safe").to_frame()
    frame["condition"] = frame["condition"].map(resaved)
    frame.to_csv(tmp_path / "card.csv", index=False, float_format="%.15g")
    same = model.with_scorecard(tmp_path / "card.csv")
    np.testing.assert_allclose(scores_of(same, X), scores_of(model, X), atol=1e-9)
