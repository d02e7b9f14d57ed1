"""Each estimator over scattered rows, against its own fit and check on one machine."""

import dask
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import tightfit as tf
from tests.distributed.tables import CUTS, N, cut, raw_table, weights
from tightfit import distributed

X, y, labels = raw_table()
SCALED = (X - X.mean(axis=0)) / X.std(axis=0)
COUNTS = np.random.default_rng(2).poisson(1 + (labels == "low")[:, None] * np.arange(4.0))
TWO, BOTH = labels == "low", np.column_stack([y, X[:, 0] - y])
FEW = (150, 0, 250)


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def fit(model, X, y=None, weight=None, cuts=FEW):
    return distributed.fit(
        clone(model), cut(X, cuts), cut(y, cuts), sample_weight=cut(weight, cuts)
    )


def verify(model, X, y=None, weight=None, **options):
    X, y, weight = (cut(part, FEW) for part in (X, y, weight))
    return distributed.verify(model, X, y, sample_weight=weight, **options)


def assert_as_on_one_machine(model, X, y, weight=None, cuts=FEW):
    options = {} if weight is None else {"sample_weight": weight}
    ours, local = fit(model, X, y, weight, cuts), clone(model).fit(X, y, **options)
    found, wanted = ours.certificate_, local.certificate_
    assert found.ok
    assert found.details["rows"] == N
    assert ours.get_params() == model.get_params()
    assert set(vars(ours)) == set(vars(local))
    rechecked = tf.verify(ours, X, y, **options)
    assert rechecked.ok
    rival = verify(local, X, y, weight)
    assert rival.ok
    for name in ("objective", "n_rows", "fingerprint"):
        assert found.details[name] == wanted.details[name] == rival.details[name]
    if found.kind == "gap":
        assert found.primal == pytest.approx(rechecked.primal, rel=1e-9)
        assert found.primal == pytest.approx(wanted.primal, rel=found.tol)
        assert rival.primal == pytest.approx(wanted.primal, rel=1e-9)
        assert found.dual <= rival.primal
    return ours, local


CASES = [
    (tf.LinearRegression(), X, y),
    (tf.LinearRegression(fit_intercept=False, positive=True), X, y),
    (tf.Ridge([0.1, 30.0]), X, BOTH),
    (tf.Lasso(0.1), X, y),
    (tf.Lasso("scale", positive=True), X, y[:, None]),
    (tf.Lasso(0.3, penalty_factor=[0, 1, 0, 1, 1]), X, BOTH),
    (tf.ElasticNet(0.05, fit_intercept=False), X, y),
    (tf.LogisticRegression(), X, labels),
    (tf.LogisticRegression(C=np.inf, class_weight="balanced"), X, TWO),
    (tf.LogisticRegression(C=3, class_weight={"middle": 0, "low": 2}), X, labels),
    (tf.LogisticRegression(solver="liblinear"), SCALED, TWO),
    (tf.LogisticRegression(fit_intercept=False), SCALED, labels),
    (tf.LogisticRegression(C=0.1, l1_ratio=1), X, labels),
    (tf.PoissonRegressor(alpha=0), X, COUNTS[:, 3]),
    (tf.GammaRegressor(alpha=0.01), X, np.exp(y / 2 - 50)),
    (tf.TweedieRegressor(power=1.5, alpha=0.1, l1_ratio=0.5), X, COUNTS[:, 3]),
    (tf.LinearSVC(class_weight="balanced"), X, labels),
    (tf.LinearSVC(C=100, fit_intercept=False), SCALED, TWO),
    (tf.SVC(class_weight="balanced"), SCALED, labels),
    (tf.SVC(kernel="linear"), SCALED, TWO),
    (tf.LinearDiscriminantAnalysis(shrinkage="auto", solver="lsqr"), X, labels),
    (tf.QuadraticDiscriminantAnalysis(), X, labels),
    (tf.GaussianNB(), X, labels),
    (tf.MultinomialNB(), COUNTS, labels),
    (tf.BernoulliNB(), COUNTS, labels),
    (tf.CategoricalNB(), COUNTS, labels),
]


@pytest.mark.parametrize(("model", "X", "y"), CASES, ids=[repr(case[0]) for case in CASES])
def test_weighted_fit_is_that_of_one_machine(model, X, y, tmp_path, monkeypatch):
    monkeypatch.setattr("tightfit.distributed.svc._BATCH", 60)
    ours, local = assert_as_on_one_machine(model, X, y, weights(), CUTS)
    if is_classifier(model):
        assert np.array_equal(ours.classes_, local.classes_)
        assert np.mean(ours.predict(X) == local.predict(X)) > 0.99
    else:
        assert np.shape(ours.intercept_) == np.shape(local.intercept_)
        np.testing.assert_allclose(ours.predict(X), local.predict(X), rtol=1e-3)
    tf.save(ours, tmp_path / "model")
    assert np.array_equal(tf.load(tmp_path / "model").predict(X), ours.predict(X))


def test_pca_keeps_variances_that_a_covariance_would_lose():
    table = np.column_stack([X, X[:, 1] + 1e-6 * y])
    ours, local = assert_as_on_one_machine(tf.PCA(), table, None, cuts=CUTS)
    np.testing.assert_allclose(ours.explained_variance_, local.explained_variance_, rtol=1e-6)
    assert ours.certificate_.details["passes"] == 1


@pytest.mark.parametrize("blur", [0.0, 1e-7])
def test_least_squares_finds_the_rank_and_the_standard_errors(blur):
    twin = X[:, 0] + blur * np.sin(np.arange(N))
    table = np.column_stack([X, twin, np.full(N, 7.0)])
    ours, local = assert_as_on_one_machine(tf.LinearRegression(), table, y)
    assert ours.rank_ == local.rank_ == 5 + bool(blur)
    np.testing.assert_allclose(ours.coef_, local.coef_, rtol=1e-5)
    np.testing.assert_allclose(ours.summary().stderr, local.summary().stderr, rtol=1e-5)


@pytest.mark.parametrize("weight", [None, weights() + (np.arange(N) == 0) / 3])
def test_logistic_summary_is_that_of_one_machine(weight):
    ours, local = assert_as_on_one_machine(tf.LogisticRegression(C=np.inf), X, labels, weight)
    np.testing.assert_allclose(ours.summary().stderr, local.summary().stderr, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (tf.Ridge(), y),
        (tf.Lasso(0.01), y),
        (tf.LogisticRegression(), labels),
        (tf.LinearSVC(), labels),
        (tf.SVC(), TWO),
        (tf.CategoricalNB(), labels),
        (tf.PCA(2), None),
    ],
    ids=lambda part: type(part).__name__,
)
def test_sparse_blocks(model, target):
    table = sparse.csr_array(COUNTS.astype(float))
    ours = distributed.fit(clone(model), cut(COUNTS, FEW).map_blocks(sparse.csr_array), target)
    assert ours.certificate_.ok
    assert tf.verify(ours, table, target).ok


@pytest.mark.parametrize(
    ("model", "target"),
    [(tf.Ridge(), y), (tf.Lasso(0.01), y), (tf.LogisticRegression(), TWO), (tf.LinearSVC(), TWO)],
    ids=lambda part: type(part).__name__,
)
def test_timestamps_and_tiny_units(model, target):
    table = SCALED * [1e7, 1e-9, 1e9, 1, 1] + [1.7e9, 0, 0, 1e8, 0]
    assert_as_on_one_machine(model, table, target)


def test_fewer_rows_than_columns_in_float32():
    wide = np.random.default_rng(0).normal(size=(12, 30)).astype(np.float32)
    for model in (tf.Ridge(), tf.Lasso(0.01), tf.LinearRegression()):
        ours = fit(model, wide, y[:12], cuts=(5, 7))
        assert ours.certificate_.ok
        np.testing.assert_allclose(ours.coef_, model.fit(wide, y[:12]).coef_, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "far"), [(tf.LogisticRegression(), 1e14), (tf.LinearSVC(), -1e6)]
)
def test_a_far_outlier_does_not_stop_the_proof(model, far):
    table = SCALED.copy()
    table[0, 1] = far
    assert_as_on_one_machine(model, table, TWO)


def test_a_class_without_weight_is_absent():
    model = tf.LinearSVC(class_weight={"low": 0})
    assert fit(model, SCALED, labels).classes_.tolist() == ["high", "middle"]
    with pytest.raises(ValueError, match="only one class"):
        fit(tf.LinearSVC(class_weight={True: 0}), SCALED, TWO)


def test_an_svc_whose_classes_were_swapped_is_refuted():
    model = tf.SVC().fit(SCALED, TWO)
    model.classes_ = model.classes_[::-1]
    assert verify(model, SCALED, TWO).status == "refuted"


def test_separable_classes_have_no_unpenalised_optimum():
    with pytest.warns(tf.NotCertifiedWarning, match="separable"):
        model = fit(tf.LogisticRegression(C=np.inf), SCALED, SCALED[:, 0] > 0)
    assert model.certificate_.status == "refuted"


def test_a_category_seen_in_one_class_has_no_unpenalised_optimum():
    with pytest.warns(tf.NotCertifiedWarning, match="no optimum exists"):
        fit(tf.LogisticRegression(C=np.inf), np.c_[SCALED, np.arange(N) < 3], TWO)


def test_the_verifier_sets_the_tolerance():
    model = tf.LogisticRegression().fit(SCALED, TWO).set_params(tol=1.0)
    model.coef_ *= 1.1
    assert verify(model, SCALED, TWO).status == "refuted"
    assert verify(model, SCALED, TWO, tol=0.5).ok


def test_only_some_rows_travel_for_svc_and_support_names_them(monkeypatch):
    monkeypatch.setattr("tightfit.distributed.svc._BATCH", 30)
    sides = SCALED[:, 0] > 0
    model, _ = assert_as_on_one_machine(tf.SVC(C=100, gamma=0.02), SCALED, sides, cuts=CUTS)
    assert len(model.support_) <= model.certificate_.details["candidates"] < N / 2
    assert np.array_equal(SCALED[model.support_], model.support_vectors_)
    assert len(model.margin_table(SCALED, sides)) == N


WRONG = [
    (tf.Ridge(), y, "coef_"),
    (tf.Lasso(0.1), y, "coef_"),
    (tf.LogisticRegression(), labels, "coef_"),
    (tf.LinearSVC(), labels, "intercept_"),
    (tf.SVC(), TWO, "dual_coef_"),
    (tf.LinearDiscriminantAnalysis(), labels, "coef_"),
    (tf.GaussianNB(), labels, "theta_"),
    (tf.PCA(2), None, "components_"),
]


@pytest.mark.parametrize(("model", "y", "name"), WRONG, ids=[repr(case[0]) for case in WRONG])
def test_verify_refutes_an_edited_model_and_one_that_missed_a_block(model, y, name):
    best = clone(model).fit(SCALED, y)
    partial = clone(model).fit(SCALED[::2], None if y is None else y[::2])
    edited = clone(model).fit(SCALED, y)
    setattr(edited, name, 1.1 * getattr(edited, name))
    for wrong in (edited, partial):
        found = verify(wrong, SCALED, y)
        assert found.status == "refuted"
        if found.kind == "gap":
            assert found.dual <= best.certificate_.primal
            assert found.primal == pytest.approx(tf.verify(wrong, SCALED, y).primal, rel=1e-9)
    setattr(edited, name, np.nan * getattr(edited, name))
    assert not verify(edited, SCALED, y).ok


@pytest.mark.parametrize(
    "model",
    [tf.LogisticRegression(max_iter=1), tf.LinearSVC(max_iter=1), tf.SVC(max_iter=3)],
    ids=repr,
)
def test_running_out_of_steps_warns_once(model):
    with pytest.warns(tf.NotCertifiedWarning, match="raise max_iter") as caught:
        assert not fit(model, SCALED, TWO).certificate_.ok
    assert len(caught) == 1


@pytest.mark.parametrize("case", ["plain", "classes", "offset", "wild value", "heavy", "sparse"])
@pytest.mark.parametrize("options", [{}, {"intercept_scaling": np.inf, "class_weight": "balanced"}])
def test_both_checkers_of_the_squared_hinge_give_one_verdict(case, options):
    rows, classes, weight = SCALED.copy(), labels if case == "classes" else TWO.copy(), np.ones(N)
    if case == "offset":
        rows += 1e4
    elif case == "wild value":
        rows[0, 0] = 999999999
    elif case == "heavy":
        rows[1], classes[1], weight[:2] = rows[0], not classes[0], 1e6
    elif case == "sparse":
        rows[2:] += 2000
        rows[:2] = 0
    model = tf.LinearSVC(**options, tol=1e-7).fit(rows, classes, weight)
    rows = sparse.csr_array(rows) if case == "sparse" else rows
    for factor, status in ((1.0, "certified"), (1 + 1e-7, "certified"), (1.3, "refuted")):
        model.coef_, model.intercept_ = factor * model.coef_, factor * model.intercept_
        here = tf.verify(model, rows, classes, sample_weight=weight)
        there = verify(model, rows, classes, weight)
        assert here.status == there.status == status
        assert here.primal == pytest.approx(there.primal, rel=1e-8)
