"""The graph must give the model's own results, in onnxruntime and in ONNX's reference evaluator."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpustump import AdaBoostClassifier, AdditiveRegressor
from tests.support.made_up_models import (
    AWKWARD_EDGES,
    KINDS,
    around,
    fit_kind,
    made_up_term,
    mixed_table,
    with_classes,
    with_model,
)

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
reference = pytest.importorskip("onnx.reference")

pytestmark = pytest.mark.filterwarnings(
    "ignore:columns .* have missing values", "ignore:column .* has categories"
)


def fit(X, y=(0, 1), **parameters):
    return AdaBoostClassifier(3, backend="numpy", **parameters).fit(pd.DataFrame(X), y)


def with_a_score_for_each_category(labels):
    model = fit({"x": labels}, np.arange(len(labels)) % 2, categorical_features=["x"])
    return with_model(model, terms=[made_up_term({0: model.model_.features.edges[0]})])


def open_session(model):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} <= {"", "ai.onnx.ml"}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(graph.SerializeToString(), options, providers)


def as_input(column, is_text):
    if is_text:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0)
    return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(float)


def run(model, X):
    session = open_session(model)
    feed = {
        port.name: as_input(X[port.name], port.type == "tensor(string)")[:, None]
        for port in session.get_inputs()
    }
    names = [port.name for port in session.get_outputs()]
    results = dict(zip(names, session.run(None, feed), strict=True))
    with np.errstate(all="ignore"):
        referred = reference.ReferenceEvaluator(model.to_onnx()).run(names, feed)
    for found, expected in zip(referred, results.values(), strict=True):
        if expected.dtype == float:
            assert_allclose(found, expected, rtol=0, atol=1e-9, strict=True)
        else:
            assert found.tolist() == expected.tolist()
    return results


def assert_matches(model, X):
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame({"x": X})
    result, close = run(model, X), {"rtol": 0, "atol": 1e-9, "strict": True}
    if isinstance(model, AdditiveRegressor):
        assert list(result) == ["score", "prediction"]
        assert_allclose(result["score"], model.intercept_ + model.contributions(X).sum(1), **close)
        assert_allclose(result["prediction"], model.predict(X), **close)
    else:
        assert list(result) == ["score", "probabilities", "label"]
        assert_allclose(result["score"], model.decision_function(X), **close)
        assert_allclose(result["probabilities"], model.predict_proba(X), **close)
        assert_array_equal(result["label"], model.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_every_estimator_and_link_on_many_rows_one_or_none(kind):
    model, X = fit_kind(kind, mixed_table()), mixed_table(seed=1)
    X.loc[:5, "home"] = "unseen"
    assert kind.startswith("adaboost") or model.model_.pairs
    assert_matches(model, X)
    assert_matches(model, X[:1])
    shapes = {name: (0, *values.shape[1:]) for name, values in run(model, X).items()}
    assert {name: values.shape for name, values in run(model, X[:0]).items()} == shapes


@pytest.mark.parametrize("n_edges", [0, 1, 2, 3, 4, 7, 8, 127, 128, 254])
def test_thresholds_and_their_neighbours(n_edges):
    edges = np.linspace(0.1, 0.7, n_edges)
    model = with_model(fit({"x": [2, 3]}), terms=[made_up_term({0: edges})])
    assert_matches(model, np.r_[around(edges), -np.inf, np.inf])


def test_edited_edges_alone_and_in_a_pair():
    many = np.linspace(-3, 3, 200)
    terms = [made_up_term({0: AWKWARD_EDGES}), made_up_term({1: many})]
    terms.append(made_up_term({0: AWKWARD_EDGES[1:-1], 1: many[::2] + 1e-3}))
    model = with_model(fit({"a": [2, 3], "b": [2, 3]}), terms=terms)
    values = [around(AWKWARD_EDGES), around(np.r_[many, many + 1e-3])]
    assert_matches(model, pd.MultiIndex.from_product(values, names=["a", "b"]).to_frame(False))


@pytest.mark.parametrize(
    ("trained", "others"),
    [
        (["a.b", "(", "a\\", "a\nb", "a|b", "[^x]", None], ["axb", " (", " a\\", "a", " a|b", "y"]),
        (["36 months", "b"], ["\t36 months\u2003", "36\u00a0months", "36  months", "B", "", " "]),
        (["\u20ac5\u2013\U0001f600", "a\0b", "#&~"], [" \u20ac5\u2013\U0001f600", " a\0b", "#&~ "]),
        (["a", " a", "b ", " b"], ["a ", "b", " b "]),
        (["02134", "0", "-5", "1.10"], ["2134", " 002134.00", "-0", "-05.", "1.1", "+0", "5"]),
        (["07", "7", "8"], ["007", " 7", "07 ", "7.0", "8.0"]),
        (["True", "false"], ["tRUE", " FALSE", "fal\u017fe", "1"]),
        (
            ["\u00e9t\u00e9", "e\u0300", "한"],
            ["e\u0301t\u00e9", "\u00e8", "\u1112\u1161\u11ab", "e"],
        ),
        (["big"] * 30 + [f"rare {i}" for i in range(15)], ["new", " big", ""]),
        ([f"{i} {'-' * 200}" for i in range(250)] * 20, [f" {i} {'-' * 200}" for i in range(260)]),
        ([0, 2, 30, 2**60], [-0.0, 4, 2.0000001, np.nan]),
        ([0.1, 0.2, -np.inf], [float(np.float32(0.1)), 0.10000001, -1e300, np.inf]),
        (np.float32([0.05, 0.7, np.inf]).tolist(), [0.05, 0.7, 0.7000000001, 1e300, 0.4]),
        ([False, True], []),
    ],
    ids=lambda values: ascii(values[:1])[:16],
)
def test_categories_match_as_in_the_model(trained, others):
    assert_matches(with_a_score_for_each_category(trained), trained + others)


PIECES = st.sampled_from([" ", "\u00a0", "\t", "0", "7", ".", "-", "e", "\u0301", "é", "true", "T"])
WORDS = st.lists(PIECES, max_size=4).map("".join)


@given(st.lists(WORDS, max_size=12), st.lists(WORDS, max_size=40))
@pytest.mark.filterwarnings("ignore")
def test_any_text_matches_as_in_the_model(labels, cells):
    respelled = [form.format(label) for label in labels for form in (" {}", "0{}", "{}.0")]
    model = with_a_score_for_each_category(["a", "b", *labels])
    assert_matches(model, ["a", *labels, *respelled, *cells])


def test_numbers_among_text_labels_are_given_as_text():
    model = with_a_score_for_each_category(pd.Categorical([1, "b", 0.5]))
    assert_matches(model, ["1", "01", " 0.5", "b", "2"])


def test_integers_that_a_double_confuses_are_refused():
    with pytest.raises(ValueError, match=r"column 'x' has the category 115292150460684697.*text"):
        with_a_score_for_each_category([2**60, 2**60 + 1]).to_onnx()


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize("start", [pd.Timestamp("2024-03-09 12:00"), pd.Timedelta(0)])
def test_dates_and_durations_are_seconds(start, categorical):
    times = pd.Series(start + pd.to_timedelta([0, 1, 2, 10**5, 10**12, 5, None], "us"))
    if categorical:
        model = with_a_score_for_each_category(times[:5])
    else:
        model = AdaBoostClassifier(30, backend="numpy").fit(
            times[:5].to_frame("x"), [0, 1, 0, 1, 0]
        )
    assert_matches(model, times)
    assert "seconds" in model.to_onnx().graph.input[0].doc_string


@pytest.mark.parametrize("link", ["softmax", "sigmoid"])
@pytest.mark.parametrize("scale", [1.0, 5000.0])
def test_many_classes_even_where_exp_would_overflow(link, scale):
    model = with_classes(fit({"x": [2, 3]}), 40, link, scale)
    assert_matches(model, around([0]))
    assert_matches(with_model(model, intercept=np.full(40, -9.0)), around([0]))


def test_a_tie_goes_to_the_first_class():
    term = made_up_term({0: [0, 1]}, scores=[-5e-324, 0, 5e-324, 0])
    model = with_model(fit({"x": [2, 3]}), terms=[term], intercept=np.zeros(1))
    assert run(model, pd.DataFrame({"x": [0, 1, 2]}))["label"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ([False, True], None),
        ([-3, 2**62 + 1], None),
        (np.array([1, 2**63 + 1], np.uint64), [1, 2**63 + 1]),
        ([1.0, 2.0], None),
        (["", "é\n'"], None),
        (np.array([b"a", b"b"]), ["a", "b"]),
        (np.array(["2024-01-01", "2024-01-02"], "M8[D]"), ["2024-01-01", "2024-01-02"]),
        (np.array([1, 2**70], object), ["1", str(2**70)]),
    ],
)
def test_labels_of_any_kind(classes, expected):
    X = pd.DataFrame({"x": [2, 3]})
    labels = run(with_model(fit(X), classes=np.asarray(classes)), X)["label"].tolist()
    assert list(map(repr, labels)) == list(map(repr, expected or classes))


def test_inputs_are_the_used_columns_under_their_own_names():
    names = ["v0", "v3", 'a b\n"é', "score", "input_score", "", "rows", "unused"]
    terms = [made_up_term({feature: [2.5]}, seed=feature) for feature in range(7)]
    X = pd.DataFrame(np.random.default_rng(0).integers(2, 4, (20, 8)), columns=names)
    model = with_model(fit(X, X["v0"]), terms=terms)
    renamed = X.rename(columns={"score": "input_input_score", "": "input_"})
    inputs = open_session(model).get_inputs()
    assert [port.name for port in inputs] == list(renamed)[:7]
    assert all(port.shape == ["rows", 1] and port.type == "tensor(double)" for port in inputs)
    assert_allclose(run(model, renamed)["score"], model.decision_function(X), atol=1e-9)


def test_a_model_with_no_terms_counts_the_rows_of_its_first_column():
    model = with_model(AdaBoostClassifier(backend="numpy").fit([[2], [3]], [0, 1]), terms=[])
    assert run(model, pd.DataFrame({"x0": [1, 2, 3]}))["score"].tolist() == [model.intercept_] * 3


def test_a_model_with_no_terms_whose_first_column_has_kept_no_categories():
    with pytest.warns(UserWarning, match="nothing could be learnt"):
        model = fit({"x": [7, 7, 7]}, [0, 1, 1], categorical_features=["x"])
    assert_matches(model, [7, 8, np.nan])


def test_real_loans(real_table):
    loans = real_table("lending_club").sample(6000, random_state=0)
    X, y = loans.drop(columns="target"), loans["target"]
    assert_matches(AdaBoostClassifier(200, backend="numpy").fit(X[:4000], y[:4000]), X[4000:])


def test_onnx_is_imported_only_when_needed_and_its_absence_names_the_extra():
    program = """if True:
        import sys
        from gpustump import AdaBoostClassifier
        model = AdaBoostClassifier(backend="numpy").fit([[0], [1]], [0, 1])
        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        model.to_onnx()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ImportError: to_onnx() needs onnx; install the onnx extra" in done.stderr
