"""Stochastic gradient descent against scikit-learn's steps, and its bounds against CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.linear.oracles import classification, regression
from tightfit import SGDClassifier, SGDRegressor, load, save, verify
from tightfit.core.threads import Workers
from tightfit.linear.sgd.problem import DescentProblem, loss_shapes
from tightfit.numerics.design import Design

LOSSES = {
    "hinge": lambda y, z: cp.pos(1 - cp.multiply(y, z)),
    "squared_hinge": lambda y, z: cp.pos(1 - cp.multiply(y, z)) ** 2,
    "modified_huber": lambda y, z: cp.huber(cp.pos(1 - cp.multiply(y, z)), 2),
    "log_loss": lambda y, z: cp.logistic(-cp.multiply(y, z)),
    "squared_error": lambda y, z: (y - z) ** 2 / 2,
    "huber": lambda y, z: cp.huber(y - z, 0.1) / 2,
    "epsilon_insensitive": lambda y, z: cp.pos(cp.abs(y - z) - 0.1),
    "squared_epsilon_insensitive": lambda y, z: cp.pos(cp.abs(y - z) - 0.1) ** 2,
}


@parametrize_with_checks(
    [SGDClassifier(), SGDRegressor()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "the result depends on the rows' order"
        for form in ("dense", "sparse")
    },
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "log_loss", "penalty": "elasticnet", "alpha": 0.05},
        {"loss": "modified_huber", "learning_rate": "invscaling", "average": 20},
        {"loss": "huber", "learning_rate": "constant", "penalty": "l1", "alpha": 0.01},
        {"loss": "squared_hinge", "learning_rate": "constant", "fit_intercept": False},
    ],
)
def test_the_steps_are_scikit_learns(form, options):
    X, y, _ = classification(0, classes=3)
    X = form(X * (X > -0.5))
    options = {"shuffle": False, "max_iter": 3, "tol": None, "eta0": 0.01, **options}
    ours, peer = (kind(**options).fit(X, y) for kind in (SGDClassifier, linear_model.SGDClassifier))
    np.testing.assert_allclose(ours.decision_function(X), peer.decision_function(X), atol=1e-8)
    assert hasattr(ours, "predict_proba") == hasattr(peer, "predict_proba")
    if hasattr(peer, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-8)


@pytest.mark.parametrize("average", [False, 30])
def test_batches_make_one_epoch_and_survive_a_file(average, tmp_path):
    X, y, _ = regression(0)
    model = SGDRegressor(shuffle=False, average=average)
    for batch in np.array_split(np.arange(60), 5):
        save(model.partial_fit(X[batch], y[batch]), tmp_path / "model")
        model = load(tmp_path / "model")
    peer = linear_model.SGDRegressor(shuffle=False, average=average, max_iter=1, tol=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("penalty", "ratio"), [("l2", 0), ("elasticnet", 0.15), ("l1", 1)])
def test_the_bounds_bracket_cvxpy(loss, penalty, ratio):
    X, y, weight = classification(0, n=40)
    X, signs, share = X + 0.5, 2.0 * y - 1, weight / weight.sum()
    model = SGDClassifier(
        loss, penalty=penalty, alpha=0.1, learning_rate="invscaling", random_state=0
    )
    model.fit(X, y, sample_weight=weight)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    objective = share @ LOSSES[loss](signs, X @ w + b)
    objective += 0.1 * (ratio * cp.norm1(w) + (1 - ratio) * cp.sum_squares(w) / 2)
    optimum = cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    w.value, b.value = model.coef_[0], model.intercept_[0]
    verified = verify(model, X, y, sample_weight=weight)
    for found in (model.certificate_, verified):
        assert found.primal == pytest.approx(objective.value)
        assert 0 < found.dual <= optimum + 1e-7 <= found.details.get("better", np.inf) + 2e-7
    assert ratio or verified.dual > 0.998 * optimum
    if loss != "log_loss":
        design, shape = Design(X, share, Workers(), intercept=True), loss_shapes(0.1)[loss]
        problem = DescentProblem(
            design, np.tile(signs, (50, 1)).T, shape, ratio / 10, (1 - ratio) / 10
        )
        hints = problem.Y * np.random.default_rng(0).exponential(size=(40, 50)) + np.linspace(
            -9, 9, 50
        )
        with np.errstate(all="ignore"):
            assert problem.lower_bound(hints).max() <= optimum + 1e-7


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
@pytest.mark.parametrize(("first", "unit"), [(1e9, 1), (1, 1e-170)])
def test_no_wild_target_or_unit_lets_zero_weights_pass(loss, first, unit):
    X, y, _ = regression(0)
    y[0] = first
    model = SGDRegressor(loss, epsilon=0.1 * unit, max_iter=1, tol=None).fit(X, y * unit)
    model.coef_[:], model.intercept_[:] = 0, np.median(y * unit)
    assert not verify(model, X, y * unit).ok


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_two_heavy_rows_do_not_let_zero_weights_pass(loss):
    X, y, weight = classification(0)
    X[:2], y[:2], weight[:2] = 0, [0, 1], 1e7
    model = SGDClassifier(loss, alpha=1e-9, max_iter=1, tol=None).fit(X, y, sample_weight=weight)
    model.coef_[:], model.intercept_[:] = 0, 0
    assert not verify(model, X, y, sample_weight=weight).ok


def test_only_a_loss_of_exactly_zero_is_a_perfect_fit():
    X, y = [[-200], [-100], [100], [200]], [0, 0, 1, 1]
    for loss in ("log_loss", "hinge"):
        model = SGDClassifier(loss, penalty=None, random_state=0).fit(X, y)
        assert model.certificate_.primal < 1e-300
        assert model.certificate_.ok == (loss == "hinge")


def test_no_bound_rests_on_an_assumed_dependence():
    X, y, _ = regression(0)
    X = np.column_stack([X, X[:, 0] * (1 + 2.0**-52 * np.sign(y))])
    assert SGDRegressor(penalty=None, random_state=0).fit(X, y).certificate_.dual == 0


def test_raw_columns_do_not_blow_up():
    X, y, _ = regression(0)
    assert np.abs(SGDRegressor(random_state=0).fit(1e3 * X, y).coef_).max() < 0.1


def test_early_stopping_ends_sooner_and_the_limit_warns():
    X, y, _ = regression(0, n=300)
    patient, early = (
        SGDRegressor(tol=1e-2, early_stopping=flag, random_state=0).fit(X, 9 * y)
        for flag in (False, True)
    )
    assert early.n_iter_ < patient.n_iter_
    assert early.t_ == 1 + 270 * early.n_iter_
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        SGDRegressor(max_iter=2).fit(X, y)


@pytest.mark.parametrize(
    "bad", [{"loss": "hinge"}, {"eta0": 0}, {"average": -1}, {"penalty": "l0"}]
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must be"):
        SGDRegressor(**bad).fit(*regression(0)[:2])


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "log_loss"])
def test_overflow_is_an_error_and_not_a_useless_model(loss):
    X, y, _ = regression(0, 30, 3)
    with pytest.raises(ValueError, match="overflowed"):
        SGDClassifier(loss).fit(X * [1e200, 1, 1], y > np.median(y))
    with pytest.raises(ValueError, match="overflowed"):
        SGDRegressor().fit(X, y * 1e200)


def test_early_stopping_needs_rows_to_train_on():
    X, y, _ = regression(0, 30, 3)
    with pytest.raises(ValueError, match="leave some of the 30 rows"):
        SGDRegressor(early_stopping=True, validation_fraction=0.99).fit(X, y)


@pytest.mark.filterwarnings("error")
def test_early_stopping_ends_where_the_held_out_targets_are_all_equal():
    X, y = np.random.default_rng(0).normal(size=(100, 3)), np.eye(100)[3]
    assert SGDRegressor(early_stopping=True, random_state=0).fit(X, y).n_iter_ == 6
