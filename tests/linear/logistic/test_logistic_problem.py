"""The ways in which logistic regression's certificate could lie."""

import warnings

import numpy as np
import pytest
from sklearn import linear_model

from tests.linear.glm.problems import problem_of
from tests.linear.oracles import brackets, classification, logistic_optimum
from tightfit import LogisticRegression, NotCertifiedWarning, verify


@pytest.mark.parametrize("C", [0.01, 5, np.inf])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
def test_bounds_bracket_cvxpy_from_any_point(C, classes, intercept):
    X, y, weight = classification(1, classes=classes)
    optimum = logistic_optimum(X, y, weight, C, intercept)
    model = LogisticRegression(C=C, fit_intercept=intercept).fit(X, y, weight)
    assert brackets(model.certificate_, optimum)
    problem = problem_of(model, X, y, weight)
    r = np.random.default_rng(0)
    for size in (1e-3, 1e-2, 0.1, 1, 100):
        coef = model.coef_ + size * r.normal(size=model.coef_.shape)
        point = coef, model.intercept_ + intercept * size * r.normal(size=len(coef))
        assert brackets(problem.check(point, 1e-9).certificate, optimum)


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e15, 0), (1e-15, 0), (1, 1e9)])
def test_edits_and_other_data_are_refuted(C, classes, unit, offset):
    X, y, weight = classification(0, classes=classes)
    X = X * [unit, 1, 1, 1] + offset
    model = LogisticRegression(C=C).fit(X, y)
    assert verify(model, X[::-1], y[::-1]).ok
    assert verify(model, X[:50], y[:50]).status == "refuted"
    assert verify(model, X[y > 0], y[y > 0]).status == "refuted"
    assert verify(model, X, y, sample_weight=weight).status == "refuted"
    model.intercept_[0] += 0.02
    assert verify(model, X, y).status == "refuted"
    assert verify(model, X, y, tol=0.01).ok
    model.intercept_[0] -= 0.02 + 0.02 * offset
    model.coef_[0, 1] += 0.02
    assert verify(model, X, y).status == "refuted"


@pytest.mark.parametrize("C", [1, np.inf])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_coefficients_that_are_not_numbers_are_refuted(C, value):
    X, y, _ = classification(0)
    model = LogisticRegression(C=C).fit(X, y)
    model.coef_[0, 0] = value
    assert verify(model, X, y).status == "refuted"


def test_edits_that_change_no_probability_still_cost_penalty():
    X, y, _ = classification(0, classes=3)
    X = np.c_[X, np.zeros(len(X))]
    for where in (np.s_[:, 0], np.s_[0, -1]):
        model = LogisticRegression().fit(X, y)
        optimum = model.certificate_.primal
        model.coef_[where] += 0.1
        certificate = verify(model, X, y)
        assert certificate.status == "refuted"
        assert brackets(certificate, optimum)


@pytest.mark.parametrize("difference", [1e-5, 1e-9])
def test_a_small_gradient_along_nearly_equal_columns_proves_nothing(difference):
    X, y, _ = classification(0, d=2)
    near = np.c_[X[:, 0], X[:, 0] + difference * X[:, 1]]
    best = LogisticRegression(C=np.inf).fit(X, y).certificate_.primal
    model = LogisticRegression(C=np.inf).fit(near, y)
    assert model.certificate_.primal == pytest.approx(best)
    model.fit(X[:, [0, 0]], y)
    assert verify(model, near, y).status == "refuted"


def test_a_doubtful_rank_is_undecided():
    X, y, _ = classification(0, d=2)
    X[:, 1] = X[:, 0] + 3e-14 * X[:, 1]
    with pytest.warns(NotCertifiedWarning, match="rank is in doubt"):
        assert LogisticRegression(C=np.inf).fit(X, y).certificate_.status == "undecided"


def test_false_hints_change_no_verdict():
    X, y, weight = classification(0)
    model = LogisticRegression(C=np.inf).fit(X, y, weight)
    problem = problem_of(model, X, y, weight)
    for value in (0.0, 1e9, np.nan):
        hint = np.full((1, 4), value), np.full(1, value)
        ray = np.full((5, 1), value)
        assert problem.check((model.coef_, model.intercept_), 1e-6, hint, ray).certificate.ok
        assert not problem.check(
            (2 * model.coef_, model.intercept_), 1e-6, hint, ray
        ).certificate.ok


@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 1}])
@pytest.mark.parametrize("far", [99999999, 1e12, 1e16, 1e30])
def test_a_far_row_on_the_right_side_changes_nothing(options, far):
    X, y, _ = classification(0, n=200, d=1)
    X[:, 0] += y
    expected = LogisticRegression(**options).fit(X, y)
    X, y = np.r_[X, [[far]]], np.r_[y, expected.predict([[far]])]
    model = LogisticRegression(**options).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-4)
    assert verify(model, X, y).ok
    if "C" in options:
        np.testing.assert_allclose(model.summary().stderr, expected.summary().stderr, rtol=1e-3)
    y[-1] = 1 - y[-1]
    assert verify(model, X, y).status == "refuted"


def test_an_intercept_that_is_not_allowed_shows_no_separation():
    X, y = np.arange(1.0, 9)[:, None], np.arange(8) > 3
    model = LogisticRegression(C=np.inf, fit_intercept=False).fit(X, y)
    model.coef_[:], model.intercept_[:] = 1, -4.5
    certificate = verify(model, X, y)
    assert certificate.status == "refuted"
    assert "separation" not in certificate.details


def test_a_reduced_rank_is_said():
    X, y, _ = classification(0, d=2)
    assert "rank 2" in str(LogisticRegression(C=np.inf).fit(X[:, [0, 1, 1]], y).certificate_)


def test_a_rank_that_is_assumed_without_a_far_row_is_said():
    """The last column is no copy of the one before it, and the difference tells the class."""
    r = np.random.default_rng(0)
    x, start = r.normal(size=60), np.rint(r.random(60) * 1e15)
    y = x + r.normal(size=60) > 0
    whole = np.r_[np.c_[x, start, start + y], [[1e30, 1e30, 1e30]]]
    # Only among fractions can the difference be taken for rounding.
    X = whole / [1, 1024, 1024]
    model = LogisticRegression(C=np.inf).fit(X[:-1], y)
    for certificate in (model.certificate_, verify(model, X, np.r_[y, True])):
        assert certificate.details["assumes_dependence"]
        assert "if the 3 columns have rank 2" in str(certificate)
    with pytest.warns(NotCertifiedWarning):
        model.fit(whole[:-1], y)
    assert not verify(model, whole, np.r_[y, True]).ok


@pytest.mark.parametrize(
    ("classes", "name", "value"),
    [(3, "multi_class", "ovr"), (3, "solver", "liblinear"), (2, "multi_class", "multinomial")],
)
def test_the_other_objectives_of_an_older_scikit_learn_are_not_judged(classes, name, value):
    X, y, _ = classification(0, classes=classes)
    peer = linear_model.LogisticRegression().fit(X, y)
    setattr(peer, name, value)
    with pytest.raises(ValueError, match="cannot audit"):
        verify(peer, X, y)


def test_two_huge_rows_hide_no_column():
    X, y, _ = classification(0, n=50, d=2)
    X[:2], y[:2] = 1e20, (0, 1)
    reachable = LogisticRegression(C=np.inf).fit(X[:, :1] - X[:, 1:], y).certificate_.primal
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        assert LogisticRegression(C=np.inf).fit(X, y).certificate_.dual <= reachable


def test_a_subnormal_objective_is_not_certified():
    X, y, _ = classification(0)
    with pytest.warns(NotCertifiedWarning):
        LogisticRegression(C=np.inf).fit(X, y, np.full(len(y), 1e-320))


@pytest.mark.parametrize("options", [{}, {"C": np.inf}, {"l1_ratio": 1}])
def test_huge_weights_on_rows_that_disagree_hide_no_bad_fit(options):
    X, y, _ = classification(0, n=200)
    X[:2], y[:2], weight = 0, (0, 1), np.r_[1e8, 1e8, np.ones(198)]
    model = LogisticRegression(**options).fit(X, y, weight)
    assert model.certificate_.ok
    model.coef_[:] = 0
    assert verify(model, X, y, sample_weight=weight).status == "refuted"


def test_the_certificate_names_its_problem_and_a_useless_model():
    X, y, _ = classification(0)
    tied = LogisticRegression(C=1e-6, l1_ratio=1, fit_intercept=False).fit(X, y)
    assert tied.certificate_.details["no_better_than_constant"]
    assert "log loss, L1 penalty with C=1e-06; 90 rows" in (
        text := str(LogisticRegression(C=1e-6, l1_ratio=1).fit(X, y).certificate_)
    )
    assert text.startswith("The model does no better than a constant")
    assert str(LogisticRegression().fit(X, y).certificate_).startswith("Certified")
    assert "Not covered: the standard errors" in str(
        verify(LogisticRegression(C=np.inf).fit(X, y), X, y)
    )


def test_a_separating_model_keeps_a_loss_that_floats_can_hold():
    X, y = np.array([[-2.0], [-1], [1], [2]]), np.array([0, 0, 1, 1])
    model = LogisticRegression(C=np.inf, warm_start=True)
    model.coef_, model.intercept_ = np.array([[1e30]]), np.zeros(1)
    with pytest.warns(NotCertifiedWarning, match="separable"):
        assert model.fit(X, y).certificate_.primal > 0
    assert model.score(X, y) == 1
