"""A converted model is run by the other library, and must answer as ours does."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import preprocessing, tree
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline

import tightfit as tf
from tightfit import to_onnx, to_sklearn

R = np.random.default_rng(0)
X, LATER = R.normal(size=(2, 150, 4)) * [1, 3, 1, 1] + [0, 2, 0, 0]
SIGNAL = X[:, 0] + X[:, 1] / 3 + R.normal(size=150) / 2
TARGETS = {
    "numbers": np.exp(SIGNAL / 3),
    "two targets": np.column_stack([SIGNAL, X[:, 2]]),
    "two": np.where(SIGNAL > 0.5, "yes", "no"),
    "four": 10 * np.digitize(SIGNAL, [-0.5, 0.5, 1.5]),
}
FEW, ROUNDS = {"n_estimators": 5, "random_state": 0}, {"max_iter": 6, "min_samples_leaf": 5}
CLASSIFIERS = [
    tf.LogisticRegression(C=3),
    tf.Perceptron(max_iter=5, random_state=0),
    tf.LinearSVC(),
    tf.SVC(),
    tf.SVC(kernel="linear", break_ties=True),
    tf.SVC(kernel="poly", degree=2, coef0=1),
    tf.SVC(kernel=tf.SigmoidKernel(0.01)),
    tf.GaussianNB(),
    tf.BernoulliNB(binarize=0.3),
    tf.LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
    tf.QuadraticDiscriminantAnalysis(),
    tf.DecisionTreeClassifier(),
    tf.DecisionTreeClassifier(min_samples_split=1000),
    tf.RandomForestClassifier(**FEW, class_weight="balanced"),
    tf.ExtraTreesClassifier(**FEW),
    tf.GradientBoostingClassifier(**FEW),
    tf.HistGradientBoostingClassifier(**ROUNDS),
    tf.GradientBoostingClassifier(n_estimators=4, learning_rate=0.3),
    make_pipeline(preprocessing.StandardScaler(), tf.PCA(3, whiten=True), tf.SVC()),
    make_pipeline(preprocessing.MinMaxScaler(clip=True), "passthrough", tf.MultinomialNB()),
]
SEVERAL_TARGETS = [tf.LinearRegression(), tf.Ridge(2), tf.RandomForestRegressor(**FEW)]
REGRESSORS = [
    *SEVERAL_TARGETS,
    tf.RidgeCV(),
    tf.BayesianRidge(),
    tf.Lasso("scale"),
    tf.ElasticNet(0.01),
    tf.LassoCV(),
    tf.PoissonRegressor(),
    tf.GammaRegressor(),
    tf.TweedieRegressor(power=1.5),
    tf.SVR(C="scale"),
    tf.DecisionTreeRegressor(),
    tf.HistGradientBoostingRegressor(**ROUNDS),
    tf.HistGradientBoostingRegressor("poisson", **ROUNDS),
    tf.GradientBoostingRegressor(n_estimators=4, loss="huber"),
    tf.GradientBoostingRegressor(n_estimators=4, init="zero"),
    tf.HistGradientBoostingRegressor("quantile", quantile=0.2, **ROUNDS),
    make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler(), tf.Ridge()),
    tf.PCA(2),
    tf.TruncatedSVD(2),
    tf.LinearSVR(),
    tf.GradientBoostingRegressor(**FEW, loss="huber"),
    tf.GradientBoostingRegressor(**FEW, init="zero", learning_rate=0.5),
]
CASES = [
    *((model, target) for model in CLASSIFIERS for target in ("two", "four")),
    (tf.GradientBoostingClassifier(n_estimators=4, loss="exponential"), "two"),
    *((model, "numbers") for model in REGRESSORS),
    (tf.GradientBoostingClassifier(**FEW, loss="exponential"), "two"),
    *((model, "two targets") for model in SEVERAL_TARGETS),
]
METHODS = ("predict", "predict_proba", "decision_function", "transform")

pytestmark = pytest.mark.filterwarnings("ignore::tightfit.NotCertifiedWarning")
every_case = pytest.mark.parametrize(
    "case", range(len(CASES)), ids=[f"{type(model).__name__}-{target}" for model, target in CASES]
)


@cache
def fitted(case):
    model, target = CASES[case]
    return clone(model).fit(X, TARGETS[target])


def assert_same(found, wanted):
    assert found.shape == wanted.shape
    if wanted.dtype.kind == "f":
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)
    else:
        assert found.tolist() == wanted.tolist()


def assert_peer_agrees(model, rows):
    peer = to_sklearn(model)
    assert b"tightfit" not in pickle.dumps(peer)
    for method in (name for name in METHODS if hasattr(model, name)):
        assert_same(getattr(peer, method)(rows), getattr(model, method)(rows))
    return peer


def assert_runtime_agrees(model, rows, folder, dtype=np.float64):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    to_onnx(model, folder / "model.onnx", dtype=dtype)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = runtime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"X": rows.astype(dtype)}), strict=True))
    methods = {"label": "predict", "prediction": "predict", "transformed": "transform"}
    if "scores" not in found or found["scores"].ndim == 1:
        methods |= {"probabilities": "predict_proba", "scores": "decision_function"}
    assert ("probabilities" in found) == hasattr(model, "predict_proba")
    for name in found.keys() & methods.keys():
        assert_same(found[name], getattr(model, methods[name])(rows.astype(dtype).astype(float)))


@every_case
def test_scikit_learn_predicts_the_same(case):
    peer = assert_peer_agrees(fitted(case), LATER)
    (peer[-1] if isinstance(peer, Pipeline) else peer)._validate_params()


@every_case
def test_onnx_runtime_predicts_the_same(case, tmp_path):
    assert_runtime_agrees(fitted(case), LATER, tmp_path)


@pytest.mark.skipif(not hasattr(preprocessing.MaxAbsScaler(), "clip"), reason="a newer option")
def test_onnx_clips_where_the_scaler_does(tmp_path):
    model = make_pipeline(preprocessing.MaxAbsScaler(clip=True), tf.Ridge()).fit(X, SIGNAL)
    assert_runtime_agrees(model, 10 * LATER, tmp_path)


def test_onnx_takes_nan_for_the_missing_value_of_pandas(tmp_path):
    model = make_pipeline(SimpleImputer(missing_values=pd.NA), tf.Ridge()).fit(X, SIGNAL)
    assert_runtime_agrees(model, np.where(LATER > 1, np.nan, LATER), tmp_path)


@every_case
def test_skops_loads_what_it_saved(case):
    skops, model = pytest.importorskip("skops.io"), fitted(case)
    content = skops.dumps(model)
    loaded = skops.loads(content, trusted=skops.get_untrusted_types(data=content))
    for method in (name for name in METHODS if hasattr(model, name)):
        assert_same(getattr(loaded, method)(LATER), getattr(model, method)(LATER))
    assert getattr(loaded, "certificate_", None) == getattr(model, "certificate_", None)


TREES = [
    tf.DecisionTreeClassifier(max_depth=4),
    tf.RandomForestRegressor(**FEW),
    tf.GradientBoostingRegressor(**FEW),
    tf.HistGradientBoostingRegressor(**ROUNDS),
]
each_tree = pytest.mark.parametrize("model", TREES, ids=lambda model: type(model).__name__)


def target_of(model):
    return TARGETS["two" if is_classifier(model) else "numbers"]


@each_tree
def test_shap_explains_the_converted_trees(model):
    shap, model = pytest.importorskip("shap"), clone(model).fit(X, target_of(model))
    explained = shap.TreeExplainer(to_sklearn(model))(LATER)
    wanted = model.predict_proba(LATER) if is_classifier(model) else model.predict(LATER)
    np.testing.assert_allclose(
        explained.values.sum(axis=1) + explained.base_values, wanted, atol=1e-6
    )


def test_scikit_learn_draws_and_ranks_the_same_tree():
    model = tf.DecisionTreeClassifier(max_depth=2).fit(
        pd.DataFrame(X, columns=list("abcd")), TARGETS["two"]
    )
    peer = to_sklearn(model)
    assert "class: yes" in tree.export_text(peer)
    assert list(peer.feature_names_in_) == list("abcd")
    np.testing.assert_allclose(peer.feature_importances_, model.feature_importances_)


@each_tree
def test_gaps_go_the_same_way(model, tmp_path):
    r = np.random.default_rng(1)
    gaps, later = (np.where(r.random(X.shape) < 0.2, np.nan, rows) for rows in (X, LATER))
    model = clone(model).fit(gaps, target_of(model))
    # scikit-learn's textbook boosting takes no gaps.
    assert_peer_agrees(model, LATER if isinstance(model, tf.GradientBoostingRegressor) else later)
    assert_runtime_agrees(model, later, tmp_path, np.float32)


@each_tree
@pytest.mark.parametrize("values", [1.7e9 + np.arange(150.0), 1e6 + np.arange(150) / 1000])
def test_large_values_keep_their_thresholds(model, values, tmp_path):
    y = np.arange(150) >= 71
    model = clone(model).fit(values[:, None], y if is_classifier(model) else y * 1.0)
    assert_peer_agrees(model, values[:, None])
    assert_runtime_agrees(model, values[:, None], tmp_path)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rows_that_lie_on_thresholds(dtype):
    rows, later = (values.round(1).astype(dtype) for values in (X, LATER))
    assert_peer_agrees(tf.RandomForestRegressor(20, random_state=0).fit(rows, SIGNAL), later)


def test_thresholds_that_no_offset_rescues_are_refused():
    values = np.concatenate([np.arange(9.0), 1.7e9 + np.arange(9)])[:, None]
    with pytest.raises(ValueError, match="float32, which is too coarse for column 0"):
        to_sklearn(tf.DecisionTreeRegressor().fit(values, np.arange(18.0)))


def test_sets_of_categories(tmp_path):
    codes = np.random.default_rng(2).integers(0, 9, (2, 150)) * 7.0
    rows, later = (np.column_stack([X[:, 0], column]) for column in codes)
    later[:4, 1] = [np.nan, 3, 700, np.nan]
    y = SIGNAL + 3 * (codes[0] % 3)
    boosted = tf.HistGradientBoostingRegressor(**ROUNDS, categorical_features=[1]).fit(rows, y)
    forest = tf.RandomForestRegressor(**FEW, categorical_features=[1]).fit(rows, y)
    assert_peer_agrees(boosted, later)
    for model in (boosted, forest):
        assert_runtime_agrees(model, later, tmp_path)
    with pytest.raises(ValueError, match=r"RandomForestRegressor.*sets of categories"):
        to_sklearn(forest)
    frame = pd.DataFrame({"x": X[:, 0], "town": [f"t{code}" for code in codes[0]]})
    assert_peer_agrees(tf.HistGradientBoostingRegressor(**ROUNDS).fit(frame, y), frame)


@pytest.mark.parametrize(
    "model", [tf.SVC(), tf.SVR(), tf.LogisticRegression(), tf.Lasso(0.1)], ids=repr
)
def test_a_model_of_sparse_rows(model, tmp_path):
    rows, later = (sparse.csr_matrix(np.maximum(values, 0)) for values in (X, LATER))
    model = clone(model).fit(rows, TARGETS["four"])
    assert_peer_agrees(model, later)
    assert_runtime_agrees(model, later.toarray(), tmp_path)


def test_a_forest_of_several_labels():
    labels = np.column_stack([TARGETS["four"], X[:, 2] > 0])
    model = tf.RandomForestClassifier(**FEW).fit(X, labels)
    for found, wanted in zip(
        to_sklearn(model).predict_proba(LATER), model.predict_proba(LATER), strict=True
    ):
        assert_same(found, wanted)


def test_degenerate_columns(tmp_path):
    rows, later = (np.column_stack([part, np.full(150, 1e9), part[:, 0]]) for part in (X, LATER))
    for model in (tf.GaussianNB(), tf.PCA(whiten=True)):
        model.fit(rows if isinstance(model, tf.GaussianNB) else rows[:, [0, 1, 5]], TARGETS["four"])
        asked = later if isinstance(model, tf.GaussianNB) else later[:, [0, 1, 5]]
        assert_peer_agrees(model, asked)
        assert_runtime_agrees(model, asked, tmp_path)


def test_codes_and_gaps_in_onnx(tmp_path):
    codes = np.abs(X).astype(int)
    model = tf.CategoricalNB().fit(codes, TARGETS["four"])
    assert_peer_agrees(model, codes)
    assert_runtime_agrees(model, codes + 2, tmp_path)
    gaps = np.where(X > 1, np.nan, X)
    model = make_pipeline(SimpleImputer(add_indicator=True), tf.Ridge()).fit(gaps, SIGNAL)
    assert_runtime_agrees(model, gaps, tmp_path)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tf.KNeighborsClassifier(), "KNeighborsClassifier cannot be converted"),
        (tf.BaggingClassifier(), "BaggingClassifier cannot be converted"),
        (tf.GradientBoostingClassifier(**FEW, init=tf.GaussianNB()), "its init"),
        (tf.SVC(kernel=tf.LaplacianKernel()), "Only the linear, polynomial"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(model, message, tmp_path):
    pytest.importorskip("onnx")
    model.fit(X, TARGETS["two"])
    for convert in (to_sklearn, lambda model: to_onnx(model, tmp_path / "model.onnx")):
        with pytest.raises(ValueError, match=message):
            convert(model)
    assert not list(tmp_path.iterdir())


def test_probabilities_that_scikit_learns_svc_would_change_are_refused():
    with pytest.raises(ValueError, match="probability=False"):
        to_sklearn(tf.SVC(probability=True).fit(X, TARGETS["two"]))
