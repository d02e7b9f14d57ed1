import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context, kernel_ridge
from sklearn.datasets import load_diabetes
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.storage import sample_data
from tests.storage.write_formats import FOLDER
from tightfit import KernelRidge, KernelRidgeCV, LinearKernel, RBFKernel, Ridge, load, verify
from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.threads import Workers
from tightfit.diagnostics.audit import audit
from tightfit.kernel.ridge import cv as kernel_ridge_cv
from tightfit.kernel.ridge import solver as kernel_ridge_solver
from tightfit.kernel.ridge.solver import pivoted_cholesky
from tightfit.numerics.kernels.gram import symmetric_dot


def wave(seed=0, n=40):
    r = np.random.default_rng(seed)
    X = r.normal(size=(n, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * r.normal(size=n), r.uniform(0.2, 3, n)


@pytest.fixture
def iterative(monkeypatch):
    monkeypatch.setattr(kernel_ridge_solver, "LARGEST_DIRECT", 10)
    monkeypatch.setattr(kernel_ridge_solver, "LARGEST_RESCUED", 10)
    monkeypatch.setattr(kernel_ridge_solver, "full_gram", None)


@parametrize_with_checks([KernelRidge(), KernelRidgeCV(kernel="rbf")])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize(("alpha", "intercept"), [(1.0, False), (1e-3, True)])
def test_bounds_bracket_cvxpys_optimum(kernel, alpha, intercept):
    X, y, weight = wave(1)
    X[:3], X[3] = X[4], X[5] + 1e-9
    values, V = np.linalg.eigh(pairwise_kernels(X, metric=kernel))
    w, b = cp.Variable(len(y)), cp.Variable()
    residual = y - (V * np.sqrt(values.clip(0))) @ w - b * intercept
    best = cp.Problem(cp.Minimize(weight @ cp.square(residual) + alpha * cp.sum_squares(w))).solve()
    model = KernelRidge(alpha, kernel=kernel, fit_intercept=intercept).fit(X, y, weight)
    assert model.certificate_.ok
    assert model.certificate_.primal == pytest.approx(best, rel=1e-6)
    assert verify(model, X[::-1], y[::-1], sample_weight=weight[::-1]).ok
    for edited in (verify(model, X, y + X[:, 2]), verify(model, X[:30], y[:30])):
        assert edited.status == "refuted"
    model.intercept_ += 0.01
    found = verify(model, X, y, sample_weight=weight)
    assert found.status == "refuted"
    assert found.dual <= best * (1 + 1e-8)


def shifted_square(a, b, shift):
    return (a @ b + shift) ** 2


@pytest.mark.parametrize(
    ("options", "status"),
    [
        *(({"kernel": name}, "certified") for name in ("linear", "rbf", "poly", "cosine")),
        ({"kernel": "chi2", "gamma": 0.5}, "certified"),
        ({"kernel": "poly", "degree": 2.0}, "certified"),
        ({"kernel": shifted_square, "kernel_params": {"shift": 2}}, "certified"),
        ({"kernel": "precomputed"}, "certified"),
        ({"kernel": "sigmoid"}, "estimate"),
        ({"kernel": "additive_chi2"}, "estimate"),
    ],
)
@pytest.mark.filterwarnings("ignore:Singular matrix in solving dual problem")
def test_matches_scikit_learn_and_audits_it(options, status):
    X, y, weight = wave(2)
    X, Y = np.abs(X), np.c_[y, y**2]
    X[:3], weight[7] = X[4], 0
    X = RBFKernel()(X) if options["kernel"] == "precomputed" else X
    # scikit-learn solves an indefinite system only with a single alpha.
    alpha = np.array([0.1, 2] if status == "certified" else [0.1])
    ours = KernelRidge(alpha, **options).fit(X, Y, weight)
    theirs = kernel_ridge.KernelRidge(alpha, **options).fit(X, Y, weight)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-8)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)
    assert ours.certificate_.status == status
    assert audit("KernelRidge", theirs, X, Y, weight, 1e-6).status == status
    if status == "certified":
        for model in (ours, theirs):
            model.dual_coef_ *= 1.2
        assert verify(ours, X, Y, sample_weight=weight).status == "refuted"
        assert audit("KernelRidge", theirs, X, Y, weight, 1e-6).details["excess"] > 0


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 1e-9, 1.0])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), ([1e8, 1, 1e-4], 0), (1, [1.7e9, 0, 1e4])])
def test_linear_kernel_equals_ridge_on_raw_columns(intercept, alpha, unit, offset):
    X, y, weight = wave(3, 200)
    X = X * unit + offset
    model = KernelRidge(alpha, fit_intercept=intercept).fit(X, y, weight)
    ridge = Ridge(alpha, fit_intercept=intercept).fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, ridge.coef_, rtol=1e-6)
    np.testing.assert_allclose(model.predict(X), ridge.predict(X), atol=1e-5)
    assert model.certificate_.ok
    assert verify(model, X, y, sample_weight=weight).ok


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("shape", [(60, 8), (50, 6000)])
def test_sparse_equals_dense(kernel, shape):
    X, y = sparse.random_array(shape, density=0.2, rng=0), wave(0, shape[0])[1]
    models = [KernelRidge(kernel=kernel, fit_intercept=True).fit(A, y) for A in (X, X.toarray())]
    np.testing.assert_allclose(*(model.predict(X) for model in models), atol=1e-6)
    assert all(verify(model, X, y).ok for model in models)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", RBFKernel(2.0) + LinearKernel()])
@pytest.mark.parametrize("intercept", [False, True])
def test_iteration_reaches_the_direct_optimum(kernel, intercept, request):
    X, y, weight = wave(4, 600)
    Y = np.c_[y + 5, 1e-30 * y**2, 0 * y]
    model = KernelRidge([0.01, 3, 1], kernel=kernel, fit_intercept=intercept)
    best, direct = model.fit(X, Y, weight).certificate_, model.predict(X)
    request.getfixturevalue("iterative")
    found = model.fit(X, Y, weight).certificate_
    assert found.ok
    assert found.dual <= best.primal
    assert (np.abs(model.predict(X) - direct) <= 1e-2 * Y.std(axis=0)).all()


def test_running_out_of_steps_warns_and_verify_refutes(iterative):
    X, y, _ = wave(5, 600)
    with pytest.warns(NotCertifiedWarning, match="max_iter=1 "):
        model = KernelRidge(0.01, kernel="laplacian", max_iter=1).fit(X, y)
    assert verify(model, X, y).status == "refuted"


def test_cholesky_takes_over_from_slow_iteration(monkeypatch):
    monkeypatch.setattr(kernel_ridge_solver, "LARGEST_DIRECT", 10)
    X, y, _ = wave(5, 600)
    model = KernelRidge(1e-6, kernel="laplacian").fit(X, y)
    assert model.certificate_.ok
    assert model.n_iter_ < 10


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_shift_of_y_hides_nothing(kernel):
    X, y, _ = wave(6)
    model = KernelRidge(kernel=kernel, fit_intercept=True).fit(X, y + 1e9)
    assert model.certificate_.ok
    model.intercept_ += 0.01
    assert verify(model, X, y + 1e9).status == "refuted"
    assert model.fit(X, np.full(len(y), 0.1)).certificate_.ok


@pytest.mark.parametrize("alpha", [0.0, 1e-30, 1e-8])
def test_interpolation_with_contradictory_copies(alpha):
    X, y, _ = wave(7)
    X[0] = X[1]
    model = KernelRidge(alpha, kernel="rbf", gamma=1.0).fit(X, y)
    assert model.certificate_.primal == pytest.approx((y[0] - y[1]) ** 2 / 2, abs=1e-5)
    assert KernelRidge(alpha, kernel="rbf", gamma=1.0).fit(X[1:], y[1:]).certificate_.ok


def test_rows_that_rounding_cannot_tell_apart_are_not_certified():
    X, y, _ = wave(7)
    X[0] = X[1] + 1e-12
    with pytest.warns(NotCertifiedWarning, match="Raise alpha"):
        model = KernelRidge(0, kernel="rbf", gamma=1.0).fit(X, y)
    assert model.certificate_.dual <= 0
    np.testing.assert_allclose(model.predict(X[2:]), y[2:], atol=1e-6)


@pytest.mark.parametrize("size", [np.nan, np.inf, 1e8, 1e17, 1e200])
def test_cancelling_or_damaged_coefficients_never_certify(size):
    X, y, _ = wave(8)
    X[0], y[0] = X[1], y[1]
    model = KernelRidge(0, kernel="rbf", gamma=1.0).fit(X, y)
    model.dual_coef_[:3] += [size, -size, 0.01]
    assert not verify(model, X, y).ok


@pytest.mark.parametrize("share", [0.5, 0.9995, 2.0])
def test_rounding_as_large_as_the_excess_does_not_hide_it(share):
    X, y, _ = wave(8)
    model = KernelRidge(kernel="rbf").fit(X, y)
    optimum, coef = model.certificate_.primal, 1.01 * model.dual_coef_
    model.X_fit_ = np.vstack([X, X[0], X[0]])

    def with_cancelling_terms(size):
        model.dual_coef_ = np.r_[coef, size, -size]
        return verify(model, X, y)

    excess = with_cancelling_terms(0).primal - optimum
    assert excess > 100e-6 * optimum
    # The allowance for rounding grows with the square of the terms.
    size = 1e6
    for _ in range(3):
        size *= np.sqrt(share * excess / with_cancelling_terms(size).details["objective_rounding"])
    found = with_cancelling_terms(size)
    assert not found.ok
    assert found.value >= 0.99 * excess / optimum


@pytest.mark.filterwarnings("ignore::tightfit.core.estimator.NotCertifiedWarning")
@pytest.mark.parametrize(("value", "heavy"), [(1e20, 1.0), (1.0, 1e32)])
def test_a_dominant_row_cannot_raise_the_bound(value, heavy):
    X, y, _ = wave(9)
    X[0], y = value, X[:, 0] - X[:, 1] + 0.01 * y
    y[0], weight = 0, np.r_[heavy, np.ones(len(y) - 1)]
    reachable = np.sum((y - X[:, 0] + X[:, 1])[1:] ** 2)
    assert KernelRidge(0).fit(X, y, weight).certificate_.dual <= reachable


def test_underflow_never_certifies():
    X, y, _ = wave(9)
    with pytest.raises(ValueError, match="another unit"):
        KernelRidge().fit(X, y * 1e-170)
    model = KernelRidge(kernel="rbf").fit(X, 0 * y)
    assert model.certificate_.ok
    model.dual_coef_ += 1e-170
    assert not verify(model, X, 0 * y).ok


def test_a_kernel_on_strings():
    words, y = ["tight", "fit", "light", "lit"], [1.0, 0.0, 2.0, 0.5]
    model = KernelRidge(1e-3, kernel=lambda a, b: len(set(a) & set(b)) + (a == b)).fit(words, y)
    np.testing.assert_allclose(model.predict(words), y, atol=1e-2)
    assert verify(model, words, y).ok


@pytest.mark.parametrize(
    "options", [{"alpha": -1}, {"alpha": [1, 2]}, {"kernel": "cubic"}, {"kernel_params": 3}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        KernelRidge(**options).fit(*wave())


@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_held_out_errors_equal_refitting(kernel, intercept, cv):
    X, y, weight = wave(10, 10)
    weight = np.ceil(4 * weight)
    X[0], alphas, options = X[1], [0.01, 1.0], {"kernel": kernel, "fit_intercept": intercept}
    model = KernelRidgeCV(alphas, cv=cv, store_cv_results=True, **options).fit(X, y, weight)
    refitted = [
        cross_val_predict(
            KernelRidge(alpha, **options),
            X,
            y,
            cv=cv or LeaveOneOut(),
            params={"sample_weight": weight},
        )
        for alpha in alphas
    ]
    squares = weight[:, None] * (y - np.array(refitted)).T ** 2
    np.testing.assert_allclose(model.cv_results_, squares, rtol=1e-6)
    assert model.alpha_ == alphas[squares.mean(axis=0).argmin()]
    assert model.leave_one_out_ == (cv is None)


@pytest.mark.parametrize("largest", [10, 5000])
def test_each_target_gets_its_alpha(largest, monkeypatch):
    monkeypatch.setattr(kernel_ridge_cv, "LARGEST_EXACT", largest)
    X, _, noise = wave(11, 120)
    Y = np.c_[np.sin(X[:, 0]), noise - noise.mean()]
    model = KernelRidgeCV([1e-3, 100], kernel="rbf", alpha_per_target=True, scoring="r2").fit(X, Y)
    assert model.alpha_.tolist() == [1e-3, 100]
    assert model.leave_one_out_ == (largest > 120)
    assert verify(model, X, Y).ok


def test_low_rank_factor_and_half_tiles_agree_with_the_whole_matrix():
    X, y, scale = wave(12, 800)
    kernel, coef = RBFKernel(0.1), np.c_[y, scale]
    K, points = kernel(X), kernel._embed(X)
    np.testing.assert_allclose(symmetric_dot(points, coef, Workers()), K @ coef, atol=1e-10)
    F = pivoted_cholesky(points, scale, np.ones(len(X)), 300, 1e-3, Workers())
    left = np.linalg.eigvalsh(K * scale * scale[:, None] - F.T @ F)
    assert left.min() > -1e-7
    assert left.sum() < 1e-3


def test_cross_validated_model_fits_an_intercept_unless_it_is_of_format_1():
    X, y = load_diabetes(return_X_y=True)
    assert cross_val_score(KernelRidgeCV(), X, y).mean() == pytest.approx(0.48, abs=0.01)
    old, Y = (
        load(FOLDER / "v1-kernel-ridge-cv.tightfit"),
        np.c_[sample_data.CODES, sample_data.X[:, 0] ** 2],
    )
    assert not old.fit_intercept
    assert verify(old, sample_data.X, Y).ok


@pytest.mark.parametrize("edit", [0, 1e-9, 2e-4, 1])
@pytest.mark.parametrize("alpha", [0, 1e-3])
def test_the_linear_kernel_gets_the_verdict_of_ridge(edit, alpha):
    X, y, _ = wave(13, 60)
    y = X @ [1, 2, 0] + 1e9 + 1e-3 * y
    models = [kind(alpha, fit_intercept=True).fit(X, y) for kind in (KernelRidge, Ridge)]
    for model in models:
        model.coef_[0] += edit
    ours, ridges = (verify(model, X, y) for model in models)
    assert ours == ridges
    assert ours.ok == (edit < 1e-6)


@pytest.mark.parametrize("fault", ["offset", "heavy rows that contradict"])
def test_a_swollen_objective_lets_no_bad_fit_pass(fault):
    X, y, _ = wave(14)
    weight = np.ones(len(y))
    if fault == "offset":
        y += 1e4
    else:
        X[1], y[1], weight[:2] = X[0], y[0] + 1, 1e8
    assert KernelRidge(kernel="rbf").fit(X, y, weight).certificate_.ok
    bad = KernelRidge(kernel="rbf").fit(X, np.r_[y[:2], y[:1:-1]], weight)
    assert not verify(bad, X, y, sample_weight=weight).ok


@pytest.mark.parametrize("shape", [(30, 5), (5, 30), (5, 5100)])
def test_without_a_penalty_the_rows_still_add_up_to_the_weights(shape):
    r = np.random.default_rng(0)
    X, y = r.normal(size=shape), r.normal(size=shape[0])
    model = KernelRidge(0).fit(X, y)
    np.testing.assert_allclose(model.dual_coef_ @ X, model.coef_, atol=1e-9)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_row_of_fill_values_does_not_pass_for_rounding(degree):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y = X @ [1.0, 2.0, -2.0]
    X[0] = y[0] = 1e20
    with pytest.warns(NotCertifiedWarning):
        model = KernelRidge(kernel="poly", degree=degree).fit(X, y)
    assert not verify(model, X, y).ok


def test_groups_reach_the_splitter_through_a_pipeline():
    (X, y, _), groups = wave(), np.arange(40) // 5
    wanted = KernelRidgeCV(kernel="rbf", cv=list(GroupKFold(4).split(X, y, groups))).fit(X, y)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(KernelRidgeCV(kernel="rbf", cv=GroupKFold(4)))
        pipeline.fit(X, y, groups=groups)
    assert np.array_equal(pipeline[-1].cv_scores_, wanted.cv_scores_)
    for cv in (None, 3):
        with pytest.raises(ValueError, match="keeps the groups apart"):
            KernelRidgeCV(cv=cv).fit(X, y, groups=groups)


def test_a_fold_with_no_training_weight_is_left_out():
    (X, y, _), rows = wave(), np.arange(40)
    splits, weight = [(rows[:10], rows[10:20]), (rows[:30], rows[30:])], 1.0 * (rows >= 10)
    model = KernelRidgeCV([0.1], kernel="rbf", cv=splits, fit_intercept=False).fit(X, y, weight)
    peer = kernel_ridge.KernelRidge(alpha=0.1, kernel="rbf").fit(X[10:30], y[10:30])
    assert model.best_score_ == pytest.approx(-np.mean((peer.predict(X[30:]) - y[30:]) ** 2))


def test_no_alpha_is_chosen_without_a_score():
    X, y, _ = wave()
    with pytest.raises(ValueError, match="score is NaN"):
        KernelRidgeCV(scoring=lambda *_: np.nan).fit(X, y)
    with pytest.raises(ValueError, match="scoring"):
        KernelRidgeCV(scoring=["r2"]).fit(X, y)
