"""The ways in which an SVC's certificate could lie."""

import copy

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_svmlight_file

from tests.kernel.oracles import FORMULAS, GAMMA, assert_brackets, noisy_classes, svm_optimum
from tightfit import SVC, LinearSVC, NotCertifiedWarning, verify

KKT = ("stationarity", "primal_feasibility", "dual_feasibility", "complementary_slackness")


def svc(kernel, **parameters):
    return SVC(kernel=kernel, gamma=GAMMA, coef0=1, **parameters)


def test_heart_scale_has_libsvms_published_solution(reference):
    X, y = load_svmlight_file(reference / "libsvm" / "heart_scale")
    model = SVC(gamma=1 / 13).fit(X, y)
    assert model.certificate_.ok
    assert model.certificate_.dual == pytest.approx(100.87729, abs=1e-5)
    assert model.certificate_.primal == pytest.approx(100.87729, abs=2e-4)
    assert len(model.support_) == 132
    assert (abs(model.dual_coef_) == 1).sum() == 107
    assert (model.predict(X) == y).sum() == 234


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize(("seed", "C"), [(0, 0.01), (1, 1.0), (2, 30.0), (3, 1e4)])
def test_bounds_bracket_the_optimum(kernel, seed, C):
    X, y = noisy_classes(seed)
    weight = np.random.default_rng(seed).uniform(0.2, 3, len(y))
    found = svc(kernel, C=C).fit(X, y, weight).certificate_
    assert found.ok
    assert found.value <= 1e-4
    assert_brackets(found, svm_optimum(FORMULAS[kernel](X, X), y, C * weight))


@pytest.mark.parametrize("kernel", FORMULAS)
def test_primal_is_the_objective_of_what_predict_uses(kernel):
    X, y = noisy_classes(4)
    model = svc(kernel, C=3).fit(X, y)
    coef, S = model.dual_coef_[0], model.support_vectors_
    norm = coef @ FORMULAS[kernel](S, S) @ coef
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X)).sum()
    assert model.certificate_.primal == pytest.approx(norm / 2 + 3 * hinge, rel=1e-5)
    assert model.margin_ == pytest.approx(2 / np.sqrt(norm), rel=1e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("max_iter", [0, 3])
def test_a_fit_cut_short_warns_and_its_bound_holds(kernel, max_iter):
    X, y = noisy_classes(5)
    with pytest.warns(NotCertifiedWarning, match="raise max_iter") as caught:
        model = svc(kernel, C=10, max_iter=max_iter).fit(X, y)
    assert len(caught) == 1
    assert model.fit_status_ == 1
    assert_brackets(model.certificate_, svm_optimum(FORMULAS[kernel](X, X), y, 10))
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("name", ["dual_coef_", "intercept_", "support_vectors_"])
@pytest.mark.parametrize("edit", [lambda v: v * 1.3 + 0.2, lambda v: v * np.nan, np.zeros_like])
def test_an_edited_model_is_refuted(kernel, name, edit):
    X, y = noisy_classes(6, n_classes=3)
    model = svc(kernel).fit(X, y)
    setattr(model, name, edit(getattr(model, name)))
    assert verify(model, X, y).status == "refuted"


def test_edited_linear_weights_are_refuted_with_the_objective_that_can_be_reached():
    X, y = noisy_classes(7)
    model = svc("linear").fit(X, y)
    optimum = model.certificate_.primal
    model.coef_[0, 1] += 0.3
    found = verify(model, X, y)
    assert found.status == "refuted"
    assert found.details["better"] == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("change", ["fewer rows", "flipped labels", "weights", "new rows"])
def test_on_other_data_the_bound_is_that_datas_own(kernel, change):
    X, y = noisy_classes(8)
    model, weight = svc(kernel).fit(X, y), np.ones(len(y))
    if change == "fewer rows":
        X, y, weight = X[:25], y[:25], weight[:25]
    elif change == "flipped labels":
        y = np.where(np.arange(len(y)) % 5, y, 1 - y)
    elif change == "weights":
        weight[y == 1] = 0.2
    else:
        X, y = noisy_classes(9)
    found = verify(model, X, y, sample_weight=weight)
    assert found.status == "refuted"
    assert_brackets(found, svm_optimum(FORMULAS[kernel](X, X), y, weight))


def test_breast_cancer_model_is_not_certified_on_its_first_rows():
    X, y = load_breast_cancer(return_X_y=True)
    found = verify(SVC().fit(X, y), X[:200], y[:200])
    assert found.status == "refuted"
    assert found.dual <= found.primal


def test_rows_without_some_classes_refute_the_model():
    X, y = noisy_classes(10, n_classes=3)
    assert verify(SVC().fit(X, y), X[y == 0], y[y == 0]).status == "refuted"


@pytest.mark.parametrize("kernel", [*FORMULAS, FORMULAS["rbf"]])
def test_verify_agrees_with_fit_in_any_row_order_and_changes_nothing(kernel):
    X, y = noisy_classes(11, n_classes=3)
    X, y = np.vstack([X, X[:20]]), np.r_[y, y[:10], (y[10:20] + 1) % 3]
    model = svc(kernel, class_weight="balanced").fit(X, y)
    before = copy.deepcopy(model)
    order = np.random.default_rng(0).permutation(len(y))
    found = verify(model, X[order], y[order])
    assert found.ok
    assert found.primal == pytest.approx(model.certificate_.primal, rel=1e-12)
    assert len(found.details["gaps"]) == 3
    np.testing.assert_array_equal(model.dual_coef_, before.dual_coef_)


def test_dropping_rows_beyond_the_margin_keeps_the_certificate():
    X, y = noisy_classes(12, noise=0.1)
    model = SVC(C=10).fit(X, y)
    assert verify(model, X[model.support_], y[model.support_]).ok


def test_kkt_residuals_are_small_and_each_can_grow():
    X, y = noisy_classes(13)
    model = SVC().fit(X, y)
    assert max(model.certificate_.details[name] for name in KKT) < 1e-3
    model.dual_coef_[model.dual_coef_ > 0] *= 2
    assert min(verify(model, X, y).details[name] for name in KKT) > 1e-2


def test_a_tighter_tolerance_refutes_a_rough_fit():
    X, y = noisy_classes(14, n=200)
    model = SVC(C=10, tol=10.0).fit(X, y)
    assert verify(model, X, y, tol=1e-8).status == "refuted"
    assert verify(SVC(C=10, tol=1e-10).fit(X, y), X, y, tol=1e-9).ok


def test_rounding_is_never_passed_off_as_a_proof():
    X, y = noisy_classes(15, n=40, d=2, noise=2)
    with pytest.warns(NotCertifiedWarning, match="scale the columns"):
        model = SVC(kernel="poly", gamma=1.0, degree=2).fit(X * 1e4, y)
    assert not verify(model, X * 1e4, y).ok


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "sigmoid"},
        {"kernel": "poly", "coef0": -1},
        {"kernel": lambda A, B: np.tanh(A @ B.T)},
        {"kernel": lambda A, B: A @ B.T + A[:, :1]},
        {"kernel": lambda A, B: FORMULAS["rbf"](A / B.std(0), B / B.std(0))},
    ],
)
def test_a_kernel_that_may_be_indefinite_gives_an_estimate(parameters):
    X, y = noisy_classes(16)
    model = SVC(**parameters).fit(X, y)
    for found in (model.certificate_, verify(model, X, y)):
        assert (found.kind, found.status, found.dual) == ("estimate", "estimate", None)
        assert "nothing is proven" in str(found)


def test_a_precomputed_matrix_is_checked_before_it_is_trusted():
    X, y = noisy_classes(17)
    K = FORMULAS["rbf"](X, X)
    model = SVC(kernel="precomputed").fit(K, y)
    assert_brackets(model.certificate_, svm_optimum(K, y, 1))
    assert verify(model, K, y).ok
    assert verify(model, K - 0.1 * np.eye(len(K)), y).status == "estimate"


@pytest.mark.parametrize("kernel", FORMULAS)
@pytest.mark.parametrize("C", [1.0, 1e4])
def test_near_duplicate_rows_with_opposite_labels(kernel, C):
    X, y = noisy_classes(18, n=40)
    X, y = np.vstack([X, X[:10] + 1e-9]), np.r_[y, 1 - y[:10]]
    found = svc(kernel, C=C).fit(X, y).certificate_
    assert found.ok
    assert_brackets(found, svm_optimum(FORMULAS[kernel](X, X), y, C), accuracy=1e-5)


MODELS = [svc("rbf"), svc("linear"), LinearSVC(), LinearSVC(loss="hinge")]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("fault", ["heavy row", "heavy rows that contradict", "huge row"])
def test_one_huge_row_or_weight_lets_no_bad_fit_pass(model, fault):
    X, y = noisy_classes(19)
    weight = np.ones(len(y))
    if fault == "huge row":
        X[0] *= 1e9
    else:
        weight[0] = 1e7
    if fault == "heavy rows that contradict":
        X[1], y[1], weight[1] = X[0], 1 - y[0], 1e7
    good = clone(model).fit(X, y, weight)
    assert verify(good, X, y, sample_weight=weight).ok
    # The other rows have the wrong labels, and the extreme ones the right ones.
    bad = clone(model).fit(X, np.r_[y[:2], 1 - y[2:]], weight)
    assert verify(bad, X, y, sample_weight=weight).status == "refuted"


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("max_iter", [1, 2, 4])
def test_a_fit_cut_short_is_no_worse_than_a_constant(model, max_iter):
    X, y = noisy_classes(20, n=100, noise=3)
    y[:30] = 0
    flat = clone(model).set_params(C=1000).fit(0 * X, y).certificate_
    with pytest.warns(NotCertifiedWarning):
        found = (
            clone(model).set_params(C=1000, max_iter=max_iter, tol=1e-300).fit(X, y).certificate_
        )
    assert found.primal <= flat.primal * (1 + 1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_tolerance_below_rounding_ends_soon(model):
    X, y = noisy_classes(21)
    with pytest.warns(NotCertifiedWarning, match="Rounding"):
        model = clone(model).set_params(tol=1e-300).fit(X, y)
    assert np.max(model.n_iter_) < (500 if hasattr(model, "coef_") else 100_000)
    assert model.certificate_.value < 1e-9


def test_weights_of_few_digits_are_squared_in_float64():
    r = np.random.default_rng(0)
    y = np.arange(30) % 3
    X = r.normal(size=(30, 2)) + y[:, None]
    model = SVC(kernel="linear").fit(X, y)
    model.coef_ = model.coef_.astype(np.float32)
    found = verify(model, X, y)
    model.coef_ = model.coef_.astype(np.float64)
    assert found.primal == verify(model, X, y).primal
