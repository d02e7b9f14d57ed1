"""SVC as an estimator: scikit-learn's conventions, hard inputs, and what it should not notice."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris, make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.kernel.oracles import (
    FORMULAS,
    GAMMA,
    assert_brackets,
    minimum,
    noisy_classes,
    svm_optimum,
)
from tightfit import SVC, LinearKernel, NotSeparableError, RBFKernel, verify

seeds = st.integers(0, 10_000)


@parametrize_with_checks([SVC(), SVC(kernel="linear", probability=True)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_attributes_and_decisions_match_libsvm(kernel, n_classes):
    X, y = noisy_classes(0, n=90, n_classes=n_classes)
    shared = {"kernel": kernel, "gamma": 0.05 if kernel == "sigmoid" else "scale", "C": 2}
    ours, theirs = SVC(tol=1e-9, **shared).fit(X, y), svm.SVC(tol=1e-9, **shared).fit(X, y)
    for name in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3)
    Q = noisy_classes(1)[0]
    for shape in ("ovo", "ovr"):
        ours.decision_function_shape = theirs.decision_function_shape = shape
        np.testing.assert_allclose(
            ours.decision_function(Q), theirs.decision_function(Q), atol=1e-3
        )
    np.testing.assert_array_equal(ours.predict(Q), theirs.predict(Q))
    assert hasattr(ours, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_working_sets_and_shrinking_reach_libsvms_objective(kernel):
    X, y = noisy_classes(2, n=3000)
    found = SVC(kernel=kernel, gamma=GAMMA).fit(X, y).certificate_
    K = FORMULAS[kernel](X, X)
    peer = svm.SVC(kernel="precomputed", tol=1e-4).fit(K, y)
    coef, S = peer.dual_coef_[0], peer.support_
    assert found.ok
    assert found.primal == pytest.approx(abs(coef).sum() - coef @ K[np.ix_(S, S)] @ coef / 2, 1e-4)


@pytest.mark.parametrize("kernel", FORMULAS)
def test_input_forms_give_one_model(kernel):
    X, y = noisy_classes(3, n_classes=3)
    X = np.where(abs(X) > 0.5, X, 0).astype(np.float32).astype(float)
    parameters = {"gamma": GAMMA, "coef0": 1, "tol": 1e-10}
    expected = SVC(kernel=kernel, **parameters).fit(X, y).decision_function(X)
    K = FORMULAS[kernel](X, X)
    for given_as, train, query in [
        (kernel, sparse.csr_matrix(X), X),
        (kernel, X, sparse.csc_array(X)),
        (kernel, np.asfortranarray(X, np.float32), X),
        (FORMULAS[kernel], X, X),
        ("precomputed", K, K),
    ]:
        model = SVC(kernel=given_as, **parameters).fit(train, y)
        np.testing.assert_allclose(model.decision_function(query), expected, atol=1e-4)
        assert verify(model, query, y, tol=1e-6).ok


def test_a_callable_kernel_may_take_strings():
    def shared_letters(A, B):
        return np.array([[len(set(a) & set(b)) for b in B] for a in A])

    words, y = ["apple", "ample", "maple", "trust", "rusty", "truss"], [0, 0, 0, 1, 1, 1]
    model = SVC(kernel=shared_letters).fit(words, y)
    assert model.predict(["lamp", "struts"]).tolist() == [0, 1]
    assert verify(model, words[::-1], y[::-1]).ok


def test_very_wide_sparse_rows_stay_sparse():
    r = np.random.default_rng(0)
    X = sparse.random_array((200, 2_000_000), density=5e-6, rng=r, format="csr")
    model = SVC().fit(X, r.integers(2, size=200))
    assert model.certificate_.ok
    assert sparse.issparse(model.support_vectors_)


def test_unscaled_breast_cancer_certifies_with_a_linear_kernel():
    X, y = load_breast_cancer(return_X_y=True)
    found = SVC(kernel="linear").fit(X, y).certificate_
    assert found.ok
    assert_brackets(found, minimum(X, lambda f: cp.sum(cp.pos(1 - cp.multiply(2 * y - 1, f)))))


@pytest.mark.parametrize("units", [[1e4, 1e4], [1e8, 1], [1e15, 1], [1e-8, 1e8]])
def test_linear_kernel_does_not_care_about_units(units):
    r = np.random.default_rng(0)
    X, y = r.normal(size=(40, 2)) * units, r.integers(2, size=40)
    model = SVC(kernel="linear").fit(X, y)
    assert model.certificate_.ok
    assert model.n_iter_[0] < 500
    assert verify(model, X, y).ok


def test_a_narrow_gaussian_on_raw_columns_is_exact():
    X, y = noisy_classes(4)
    X[::2] += 1e7
    found = SVC(gamma=GAMMA).fit(X, y).certificate_
    assert found.ok
    assert_brackets(found, svm_optimum(FORMULAS["rbf"](X, X), y, 1))


def test_a_class_of_zero_weight_is_absent():
    X, y = np.arange(9.0)[:, None], np.arange(9) // 3
    model = SVC(kernel="linear").fit(X, y, sample_weight=1.0 * (y > 0))
    assert model.predict(X[3:]).tolist() == y[3:].tolist()
    assert model.support_.tolist() == [5, 6]


def test_constant_rows_give_the_larger_class():
    model = SVC().fit(np.ones((9, 2)), [0] * 3 + [1] * 6)
    assert model.certificate_.ok
    assert model.predict([[1, 1]]) == 1


@given(seeds, st.sampled_from(["rbf", "linear", "poly"]))
def test_weights_are_repeats_and_row_order_is_nothing(seed, kernel):
    X, y = noisy_classes(seed, n=40, n_classes=3)
    r = np.random.default_rng(seed)
    counts = r.integers(0, 4, len(y))
    rows = r.permutation(np.repeat(np.arange(len(y)), counts))
    weighted = SVC(kernel=kernel).fit(X, y, counts)
    repeated = SVC(kernel=kernel).fit(X[rows], y[rows])
    np.testing.assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-9
    )
    assert abs(repeated.dual_coef_).max() <= 1
    assert verify(weighted, X[rows], y[rows]).ok


@given(seeds, st.sampled_from(["rbf", "linear", "laplacian"]))
def test_a_shift_of_the_columns_is_nothing(seed, kernel):
    X, y = noisy_classes(seed, n=40)
    plain = SVC(kernel=kernel, gamma=GAMMA).fit(X, y).certificate_
    shifted = SVC(kernel=kernel, gamma=GAMMA).fit(X + 1e8, y).certificate_
    assert shifted.ok
    assert shifted.primal == pytest.approx(plain.primal, rel=1e-4)


def test_threads_and_batch_size_are_nothing():
    X, y = noisy_classes(5, n=4200, n_classes=3)
    one, two = SVC(n_jobs=1).fit(X, y), SVC(n_jobs=2).fit(X, y)
    np.testing.assert_array_equal(one.dual_coef_, two.dual_coef_)
    singly = [one.decision_function(row[None])[0] for row in X[:5]]
    np.testing.assert_allclose(singly, two.decision_function(X)[:5], atol=1e-10)


@pytest.mark.parametrize("kernel", FORMULAS)
def test_hard_margin_leaves_every_margin_at_least_one(kernel):
    X, _ = noisy_classes(6)
    y = X[:, 0] > 0.2
    model = SVC(kernel=kernel, gamma=GAMMA, coef0=1, C=np.inf).fit(X, y)
    assert 1 <= (np.where(y, 1, -1) * model.decision_function(X)).min() < 1 + 1e-6
    assert verify(model, X, y).ok
    assert_brackets(model.certificate_, svm_optimum(FORMULAS[kernel](X, X), y, 1e5))
    model.intercept_ += 1e-6
    assert verify(model, X, y).status == "refuted"


def test_hard_margin_finds_a_separating_column_in_tiny_units():
    X, y = noisy_classes(7)
    X = np.c_[X * 1e4, y * 1e-6]
    assert SVC(kernel="linear", C=np.inf).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_overlapping_classes_have_no_hard_margin_and_the_witness_shows_it(kernel):
    X, y = noisy_classes(8, n=100, d=2, noise=2)
    with pytest.raises(NotSeparableError, match="not separable") as caught:
        SVC(kernel=kernel, gamma=GAMMA, coef0=1, C=np.inf).fit(X, y)
    witness = pickle.loads(pickle.dumps(caught.value)).witness
    assert (witness * (2 * y - 1) >= 0).all()
    assert [witness[y == 0].sum(), witness[y == 1].sum()] == pytest.approx([-1, 1])
    assert abs(witness @ FORMULAS[kernel](X, X) @ witness) < 1e-10


def test_one_row_with_two_labels_is_the_witness():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(NotSeparableError, match="0 and 2") as caught:
        SVC(C=np.inf).fit(np.vstack([X, X[7]]), np.r_[y, 2])
    assert np.flatnonzero(caught.value.witness).tolist() == [7, 150]


@pytest.mark.parametrize("n_classes", [2, 5])
def test_the_largest_probability_is_the_predicted_class(n_classes):
    X, y = noisy_classes(9, n=150, n_classes=n_classes, noise=1.5)
    y[:40] = 0
    model = SVC(probability=True).fit(X, y)
    Q = np.random.default_rng(0).normal(size=(2000, 3)) * 2
    p = model.predict_proba(Q)
    np.testing.assert_array_equal(p.argmax(axis=1), model.predict(Q))
    np.testing.assert_allclose(p.sum(axis=1), 1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_come_close_to_the_true_ones(n_classes):
    r = np.random.default_rng(0)
    y = r.integers(n_classes, size=2600)
    X = r.normal(size=(len(y), n_classes)) + 1.5 * np.eye(n_classes)[y]
    truth = np.exp(1.5 * X[600:])
    best = log_loss(y[600:], truth / truth.sum(axis=1, keepdims=True))
    model = SVC(kernel="linear", probability=True).fit(X[:600], y[:600])
    assert log_loss(y[600:], model.predict_proba(X[600:])) < best + 0.02


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"C": 0}, "C must be a number above 0"),
        ({"kernel": "gauss"}, "kernel must be one of"),
        ({"gamma": "median"}, "gamma must be"),
        ({"kernel": "poly", "degree": 2.5}, "degree must be an integer"),
        ({"kernel": "poly", "degree": 900, "gamma": 5}, "overflows"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": lambda A, B: A}, "must return shape"),
        ({"kernel": "sigmoid", "C": np.inf}, "positive semidefinite"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVC(**parameters).fit(*noisy_classes(0))


def test_verbose_shows_progress_and_the_certificate(capsys):
    SVC(verbose=True).fit(*noisy_classes(0))
    shown = capsys.readouterr().err
    assert "relative gap about" in shown
    assert "Certified" in shown


@pytest.mark.parametrize("seed", range(70, 80))
def test_linear_kernel_certifies_at_small_C(seed):
    r = np.random.default_rng(seed)
    X = r.normal(size=(40, 2))
    assert SVC(kernel="linear", C=0.01).fit(X, r.random(40) < 0.4).certificate_.ok


def test_a_failed_refit_leaves_the_old_model_whole():
    X, _ = noisy_classes(0)
    y = X[:, 0] * X[:, 1] > 0
    model = SVC(C=np.inf).fit(X, y)
    with pytest.raises(NotSeparableError):
        model.fit(10 * np.r_[X, X[:1]], np.r_[y, ~y[:1]])
    assert verify(model, X, y).ok


def test_a_margin_lost_in_rounding_is_not_called_absent():
    with pytest.raises(NotSeparableError, match="float64 cannot resolve"):
        SVC(kernel="poly", C=np.inf).fit(np.arange(40.0)[:, None] + 1.7e9, np.arange(40) >= 20)


def test_hard_margin_holds_for_each_pair_when_a_third_class_is_far_off():
    r, y = np.random.default_rng(33), np.arange(45) % 3
    X = r.normal(size=(45, 2))
    X[y == 2] += r.uniform(10, 60)
    table = SVC(C=np.inf, gamma=1).fit(X, y).margin_table(X, y)
    assert table["margin"].min() >= 1


@pytest.mark.parametrize("change", [{"gamma": 5.0}, {"kernel": "linear"}, {"kernel": "poly"}])
def test_a_kernel_set_after_the_fit_waits_for_the_next_one(change):
    X, y = noisy_classes(0)
    model = SVC().fit(X, y)
    before = model.decision_function(X)
    np.testing.assert_array_equal(model.set_params(**change).decision_function(X), before)
    assert verify(model, X, y).ok
    assert verify(model.set_params(C=100), X, y).status == "refuted"
    assert abs(model.set_params(C=1).fit(X, y).decision_function(X) - before).max() > 0.1


def test_a_kernel_object_edited_after_the_fit_changes_no_prediction():
    X, y = noisy_classes(0)
    model = SVC(kernel=RBFKernel(GAMMA)).fit(X, y)
    before = model.decision_function(X)
    np.testing.assert_array_equal(model.set_params(kernel__gamma=9).decision_function(X), before)


def test_the_calibration_is_named_as_not_covered():
    X, y = noisy_classes(0)
    model = SVC(probability=True).fit(X, y)
    model.probA_ *= 50
    for found in (model.certificate_, verify(model, X, y)):
        assert "Not covered: the probability calibration" in str(found)
    assert "Not covered" not in str(model.set_params(probability=False).fit(X, y).certificate_)


def test_the_calibration_does_not_take_weights_for_more_rows():
    X, y = noisy_classes(0, n=30, noise=0)
    plain = SVC(C=100, probability=True).fit(X, y)
    heavy = SVC(C=0.1, probability=True).fit(X, y, np.full(30, 1000))
    np.testing.assert_allclose(heavy.predict_proba(X), plain.predict_proba(X), atol=1e-3)


def test_the_calibration_takes_the_classes_as_common_as_they_are():
    X, y = make_classification(2000, 10, weights=[0.95], flip_y=0.03, random_state=0)
    model = SVC(probability=True, class_weight="balanced").fit(X[:600], y[:600])
    peer = CalibratedClassifierCV(svm.SVC(class_weight="balanced"), ensemble=False)
    best = log_loss(y[600:], peer.fit(X[:600], y[:600]).predict_proba(X[600:]))
    p = model.predict_proba(X[600:])
    assert log_loss(y[600:], p) < best + 0.01
    assert p[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_the_probabilities_of_a_few_rows_never_fall_as_the_decision_rises(seed):
    X, y = np.random.default_rng(seed).normal(size=(7, 2)), np.arange(7) % 2
    model = SVC(probability=True, class_weight="balanced").fit(X, y)
    p = model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]
    assert (np.diff(p) >= 0).all()
    assert p[0] < p[-1]


def test_huge_decision_values_do_not_make_noise_look_certain():
    rng = np.random.default_rng(4)
    X, y = rng.lognormal(0, 2, (400, 3)) * rng.choice([-1, 1], (400, 3)), rng.random(400) < 0.3
    model = SVC(kernel="poly", gamma=1, probability=True, class_weight="balanced")
    assert log_loss(y[12:], model.fit(X[:12], y[:12]).predict_proba(X[12:])) < np.log(2)


def test_kernel_objects_can_be_searched_over():
    X, y = noisy_classes(0)
    model = SVC(kernel=RBFKernel() + LinearKernel())
    best = GridSearchCV(model, {"kernel__first__gamma": [GAMMA]}, cv=2).fit(X, y).best_estimator_
    assert_brackets(best.certificate_, svm_optimum(FORMULAS["rbf"](X, X) + X @ X.T, y, 1))


def test_margin_table_of_five_rows_on_a_line():
    X, y = np.array([[-3.0], [-1], [1], [0.5], [-0.5]]), np.array([0, 0, 1, 1, 1])
    weight = [100, 100, 100, 0.01, 0.02]
    table = SVC(kernel="linear", tol=1e-9).fit(X, y, weight).margin_table(X, y, weight)
    assert table["role"].to_list() == [
        "outside the margin", "on the margin", "on the margin", "inside the margin", "misclassified"
    ]  # fmt: skip
    assert table["margin"].to_list() == pytest.approx([3, 1, 1, 0.5, -0.5])
    assert table["slack"].to_list() == pytest.approx([0, 0, 0, 0.5, 1.5], abs=1e-6)
    assert table["multiplier"].to_list()[3:] == pytest.approx([0.01, 0.02])


def test_margin_table_has_a_line_against_each_class_and_needs_the_training_rows():
    X, y = noisy_classes(0, n_classes=3)
    model = SVC().fit(X, y)
    table = model.margin_table(X, y)
    assert len(table) == 2 * len(y)
    assert table["multiplier"].sum() == pytest.approx(abs(model.dual_coef_).sum())
    assert (table["versus"].to_numpy() != y[table["row"]]).all()
    with pytest.raises(ValueError, match="training rows"):
        model.margin_table(X[::-1], y[::-1])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes_of_unequal_sizes_match_libsvm_and_each_pair_is_checked(kernel):
    r = np.random.default_rng(0)
    y = np.repeat(np.arange(30), [340, 1, *r.integers(2, 25, 28)])
    X = 2 * r.normal(size=(30, 4))[y] + r.normal(size=(len(y), 4))
    X, y = np.r_[X, X[-20:]], np.r_[y, y[-20:-5], [3] * 5]
    shared = {"kernel": kernel, "decision_function_shape": "ovo"}
    # LIBSVM holds its kernel in float32, and runs for minutes at a finer tolerance.
    ours, theirs = SVC(tol=1e-9, **shared).fit(X, y), svm.SVC(tol=1e-5, **shared).fit(X, y)
    for Q in (X[::9], X[:1]):
        np.testing.assert_allclose(
            ours.decision_function(Q), theirs.decision_function(Q), atol=2e-3
        )
    found = verify(ours, X[::-1], y[::-1])
    assert found.ok
    assert found.primal == pytest.approx(ours.certificate_.primal, rel=1e-12)
    ours.intercept_[300] += 0.5
    found = verify(ours, X, y)
    assert found.status == "refuted"
    assert np.flatnonzero(np.array(found.details["gaps"]) > 1e-4).tolist() == [300]


def test_asking_for_probabilities_after_the_fit_needs_another_fit():
    X, y = load_iris(return_X_y=True)
    model = SVC(break_ties=True, decision_function_shape="ovo").fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=True"):
        model.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_variance_that_overflows_gives_no_gamma(form):
    with pytest.raises(ValueError, match="too large for float64"):
        SVC().fit(form(1e308 * np.random.default_rng(0).random((10, 2))), np.arange(10) % 2)


def test_a_textbook_example_gets_its_exact_multipliers():
    X = [[-2, -1], [-1, -1], [-1, -2], [1, 1], [1, 2], [2, 1]]
    model = SVC(kernel="linear").fit(X, [0, 0, 0, 1, 1, 1])
    assert model.dual_coef_.tolist() == [[-0.25, 0.25]]
