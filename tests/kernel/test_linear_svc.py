import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.kernel.oracles import assert_brackets, minimum, noisy_classes
from tests.storage import sample_data
from tests.storage.write_formats import FOLDER
from tightfit import SVC, LinearSVC, NotCertifiedWarning, load, save, verify

LOSSES = ["hinge", "squared_hinge"]


def optimum(X, y, cost, loss, intercept=True):
    """The intercept is the weight of a column of ones, beside centred columns."""
    if intercept:
        X = np.c_[X - np.average(X, axis=0, weights=cost * np.ones(len(y))), np.ones(len(y))]

    def total(f):
        slack = cp.pos(1 - cp.multiply(2 * y - 1, f))
        return (cost * np.ones(len(y))) @ (slack if loss == "hinge" else cp.square(slack))

    return minimum(X, total, intercept=False)


@parametrize_with_checks([LinearSVC(), LinearSVC(penalty="l1", tol=1e-10)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [1e-3, 1.0, 1e5])
def test_bounds_bracket_the_optimum(loss, intercept, C):
    X, y = noisy_classes(0)
    X, y = np.vstack([X, X[:5] + 1e-10]), np.r_[y, 1 - y[:5]]
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = LinearSVC(loss=loss, C=C, fit_intercept=intercept).fit(X, y, weight)
    assert_brackets(model.certificate_, optimum(X, y, C * weight, loss, intercept))
    assert verify(model, sparse.csr_array(X[::-1]), y[::-1], sample_weight=weight[::-1]).ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1.0, 1e8])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_unscaled_columns_certify(loss, C, form):
    X, y = load_breast_cancer(return_X_y=True)
    assert LinearSVC(loss=loss, C=C).fit(form(X), y).certificate_.ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n", [150, 2500])
def test_wide_sparse_rows_with_one_raw_column_certify(loss, n):
    r = np.random.default_rng(0)
    X = sparse.random_array((n, 5000), density=2e-3, rng=r)
    X = sparse.hstack([X, 1e6 * r.random((n, 1))], "csr")
    assert LinearSVC(loss=loss).fit(X, r.integers(2, size=n)).certificate_.ok


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_an_intercept_it_is_liblinears_model(loss, n_classes):
    X, y = noisy_classes(1, n_classes=n_classes)
    shared = {"loss": loss, "fit_intercept": False, "class_weight": {0: 3}, "tol": 1e-9}
    theirs = svm.LinearSVC(**shared, max_iter=10**6, random_state=0).fit(X, y)
    np.testing.assert_allclose(LinearSVC(**shared).fit(X, y).coef_, theirs.coef_, atol=1e-4)


def test_with_a_free_intercept_the_hinge_loss_is_svc_with_the_linear_kernel():
    X, y = noisy_classes(2)
    ours = LinearSVC(loss="hinge", intercept_scaling=np.inf).fit(X + 50, y)
    svc = SVC(kernel="linear").fit(X + 50, y)
    np.testing.assert_allclose(ours.coef_, svc.coef_, atol=1e-3)
    np.testing.assert_allclose(
        ours.margin_table(X + 50, y)["multiplier"],
        svc.margin_table(X + 50, y)["multiplier"],
        atol=1e-2,
    )


def test_a_squared_hinges_multiplier_is_twice_C_times_its_slack():
    X, y = noisy_classes(3, n_classes=3)
    table = LinearSVC(C=2, tol=1e-10).fit(X, y).margin_table(X, y)
    assert len(table) == 3 * len(y)
    np.testing.assert_allclose(table["multiplier"], 4 * table["slack"], atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_edits_other_rows_and_early_stops_are_refuted(loss):
    X, y = noisy_classes(4)
    model = LinearSVC(loss=loss).fit(X, y)
    found = verify(model, X[:30], y[:30])
    assert found.status == "refuted"
    assert_brackets(found, optimum(X[:30], y[:30], 1, loss))
    for coef in (model.coef_ * 1.1, model.coef_ * np.nan):
        model.coef_ = coef
        assert verify(model, X, y).status == "refuted"
    with pytest.warns(NotCertifiedWarning, match="max_iter"):
        early = LinearSVC(loss=loss, C=100, max_iter=1).fit(X, y)
    assert_brackets(early.certificate_, optimum(X, y, 100, loss))


def test_an_intercept_cannot_be_slipped_into_a_model_without_one():
    X, y = noisy_classes(5)
    model = LinearSVC().fit(X + 3, y).set_params(fit_intercept=False)
    assert verify(model, X + 3, y).status == "refuted"


@pytest.mark.parametrize(
    ("settings", "n_classes"),
    [
        ({"loss": "hinge", "penalty": "l1"}, 2),
        ({"multi_class": "crammer_singer", "penalty": "l1"}, 2),
        ({"multi_class": "crammer_singer"}, 3),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(settings, n_classes):
    X, _ = noisy_classes(0)
    with pytest.raises(ValueError, match=next(iter(settings))):
        LinearSVC(**settings).fit(X, np.arange(len(X)) % n_classes)


def test_crammer_and_singer_on_two_classes_is_scikit_learns_model():
    X, y = noisy_classes(0)
    X = X - X.mean(axis=0)
    settings = {"multi_class": "crammer_singer", "C": 0.05, "tol": 1e-9}
    model, peer = LinearSVC(**settings).fit(X, y), svm.LinearSVC(**settings).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)
    assert verify(model, X, y).status == "certified"
    assert model.margin_table(X, y)["multiplier"].max() == pytest.approx(0.1)
    assert verify(model.set_params(multi_class="ovr"), X, y).status == "refuted"


def test_rows_whose_squares_overflow_are_refused():
    X, y = noisy_classes(0)
    with pytest.raises(ValueError, match="overflow"):
        LinearSVC().fit(X * 1e160, y)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("scaling", [0.1, 1])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_is_liblinears_model_of_centred_columns(loss, scaling, form):
    X, y = noisy_classes(1, n_classes=3)
    X -= X.mean(axis=0)
    shared = {"loss": loss, "intercept_scaling": scaling, "tol": 1e-9}
    theirs = svm.LinearSVC(**shared, max_iter=10**6, random_state=0).fit(X, y)
    ours = LinearSVC(**shared).fit(form(X + 30), y)
    np.testing.assert_allclose(
        ours.decision_function(X + 30), theirs.decision_function(X), atol=1e-3
    )


def test_many_small_classes_score_as_in_scikit_learn_at_any_offset():
    r, y = np.random.default_rng(0), np.arange(2400) % 120
    X = r.normal(size=(120, 20))[y] + r.normal(size=(2400, 20))
    expected = svm.LinearSVC().fit(X[:1200], y[:1200]).score(X[1200:], y[1200:])
    model = LinearSVC().fit(X[:1200] + 1e6, y[:1200])
    assert model.score(X[1200:] + 1e6, y[1200:]) == pytest.approx(expected, abs=0.015)


def test_a_model_of_format_1_keeps_its_free_intercept():
    model = load(FOLDER / "v1-linear-svc.tightfit")
    found = verify(model, sample_data.X, sample_data.LABELS)
    assert found.ok
    assert found.primal == pytest.approx(model.certificate_.primal, rel=1e-9)


def test_liblinears_class_of_weight_zero_still_counts_against_the_others():
    X, y = noisy_classes(0, n_classes=3)
    theirs = svm.LinearSVC(class_weight={1: 0}, tol=1e-9).fit(X, y)
    assert verify(theirs, X, y).ok


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("wild", [[1e4], [999999999], [1e6, 1e8, 1e9]])
def test_wild_values_on_the_right_side_do_not_silence_their_column(form, wild):
    X, y = noisy_classes(6, n=200)
    expected = LinearSVC().fit(X, y).coef_
    X[np.argsort(X[:, 0])[-len(wild) :], 0] = wild
    np.testing.assert_allclose(LinearSVC().fit(form(X), y).coef_, expected, atol=0.03)


def test_a_wild_zero_is_wild_in_a_sparse_matrix_too():
    X, y = noisy_classes(6, n=200)
    X[:, 0] += 2000
    X[np.argsort(X[:, 0])[:2], 0] = 0
    model = LinearSVC().fit(X, y)
    found = verify(model, sparse.csr_array(X), y)
    assert found.ok
    assert found.primal == pytest.approx(model.certificate_.primal, rel=1e-9)


def test_the_margin_table_is_that_of_the_fit_whatever_is_set_since(tmp_path):
    X, y = noisy_classes(3)
    model = LinearSVC(class_weight={0: 2}).fit(X, y)
    table = model.margin_table(X, y)
    model.set_params(C=50, loss="hinge", class_weight=None, intercept_scaling=9)
    save(model, tmp_path / "model.tightfit")
    assert load(tmp_path / "model.tightfit").margin_table(X, y).equals(table)


@pytest.mark.parametrize("scaling", [1e-8, 1e8, 1e20, 1e100])
def test_extreme_intercept_scalings_certify(scaling):
    assert LinearSVC(intercept_scaling=scaling).fit(*noisy_classes(3)).certificate_.ok


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_l1_penalty_brackets_its_optimum_and_drops_columns(form, intercept):
    X, y = noisy_classes(7, d=12)
    X, w, b = X + 1, cp.Variable(12), cp.Variable()
    slack = cp.pos(1 - cp.multiply(2 * y - 1, X @ w + b * intercept))
    objective = cp.norm1(w) + cp.abs(b) / 2 + 0.1 * cp.sum_squares(slack)
    model = LinearSVC("l1", C=0.1, fit_intercept=intercept, intercept_scaling=2).fit(form(X), y)
    assert_brackets(model.certificate_, cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL))
    np.testing.assert_array_equal(model.coef_[0] == 0, abs(w.value) < 1e-6)
    assert verify(model, X[::-1], y[::-1]).ok
    table = model.margin_table(X, y)
    np.testing.assert_allclose(table["multiplier"], 0.2 * table["slack"])
    assert verify(model.set_params(penalty="l2"), X, y).status == "refuted"


def test_the_l1_penalty_is_liblinears_with_several_classes():
    X, y = noisy_classes(1, d=6, n_classes=3)
    shared = {"penalty": "l1", "C": 0.3, "class_weight": {0: 3}, "tol": 1e-9}
    theirs = svm.LinearSVC(**shared, max_iter=10**5, random_state=0).fit(X, y)
    np.testing.assert_allclose(LinearSVC(**shared).fit(X, y).coef_, theirs.coef_, atol=1e-4)


@pytest.mark.parametrize("loss", LOSSES)
def test_empty_columns_change_nothing_and_may_have_no_weight(loss):
    X, y = noisy_classes(8, n=600, d=8, n_classes=3)
    X[abs(X) < 1] = 0
    narrow = sparse.csr_array(X)
    hashed = sparse.csr_array((narrow.data, 1000 * narrow.indices, narrow.indptr), (600, 2**20))
    model, expected = LinearSVC(loss=loss).fit(hashed, y), LinearSVC(loss=loss).fit(X, y)
    assert model.certificate_.primal == pytest.approx(expected.certificate_.primal, rel=1e-4)
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == list(range(0, 8000, 1000))
    assert verify(model, hashed, y).ok
    model.coef_[1, 7] = 1
    assert verify(model, hashed, y).status == "refuted"


@pytest.mark.parametrize("loss", LOSSES)
def test_wide_rows_bracket_the_optimum(loss):
    X, y = noisy_classes(9, n=20, d=50)
    X, y = np.r_[X, X[:2] + X[2:4]] + 5, np.r_[y, 0, 1]
    assert_brackets(LinearSVC(loss=loss).fit(X, y).certificate_, optimum(X, y, 1, loss))


def test_the_rows_order_does_not_choose_among_l1_optima():
    X, y = np.array([[1.0, 3], [2, 1], [3, 3], [4, 1]] * 4), np.arange(16) % 2
    order = np.random.default_rng(0).permutation(16)
    models = [LinearSVC("l1").fit(X[rows], y[rows]) for rows in (order, order[::-1])]
    assert np.array_equal(models[0].coef_, models[1].coef_)


def test_a_sparsified_model_predicts_verifies_and_is_stored(tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    model = LinearSVC().fit(X, y)
    wanted = model.decision_function(X)
    save(model.sparsify(), tmp_path / "model")
    model = load(tmp_path / "model")
    assert sparse.issparse(model.coef_)
    assert model.decision_function(X) == pytest.approx(wanted)
    assert verify(model, X, y).status == "certified"
