"""Each loss against its formula in 60 digits, and the inequality that the checker rests on."""

import mpmath
import numpy as np
import pytest
from mpmath import exp, log, mpf
from scipy import optimize
from sklearn.metrics import mean_tweedie_deviance

from tightfit.numerics.losses import LogLoss, SquaredError, SquaredHinge, TweedieDeviance


def tweedie(p):
    a, b = 2 - mpf(p), 1 - mpf(p)
    return lambda y, s: y**a / (a * b) - y * exp(b * s) / b + exp(a * s) / a


FORMULAS = [
    (SquaredError(), lambda y, s: (s - y) ** 2 / 2, [-2.0, 0.5]),
    (SquaredHinge(), lambda y, s: max(0, 1 - (2 * y - 1) * s) ** 2, [0, 1]),
    (LogLoss(), lambda y, s: log(1 + exp((1 - 2 * y) * s)), [0, 1]),
    (TweedieDeviance(1), lambda y, s: exp(s) - y + (y and y * (log(y) - s)), [0, 3.0, 1e13]),
    (TweedieDeviance(2), lambda y, s: s - log(y) + y * exp(-s) - 1, [1e-200, 3.0]),
    (TweedieDeviance(1.5), tweedie(1.5), [0, 3.0]),
    (TweedieDeviance(1 + 1e-9), tweedie(1 + 1e-9), [0, 3.0]),
]


@pytest.mark.parametrize(("loss", "formula", "targets"), FORMULAS)
def test_values_and_derivatives_are_within_their_stated_rounding(loss, formula, targets):
    for y in targets:
        for score in (-30.0, -0.3, np.log(3) + 1e-7, np.log(1e13) + 1e-6, 40.0):
            at = loss.at(np.array([y]), np.array([[score]]))
            with mpmath.workdps(60):
                exact = mpmath.diffs(lambda s, y=y: formula(mpf(y), s), mpf(score), 2)
                value, slope, curvature = map(float, exact)
            error, precision = np.max(at.score_rounding), np.max(at.precision)
            assert abs(at.value[0] - value) <= 1e-13 * value + abs(slope) * error
            assert abs(at.gradient[0, 0] - slope) <= precision * abs(slope) + curvature * error
            assert at.curvature[0, 0] == pytest.approx(curvature, rel=1e-12, abs=1e-40)


@pytest.mark.parametrize(("loss", "formula", "targets"), FORMULAS)
@pytest.mark.parametrize("step", [-1.5, -0.4, 0.0, 0.4, 1.5])
def test_a_moved_gradient_leaves_a_gap_below_the_quadratic_form(loss, formula, targets, step):
    for y in [target for target in targets if target < 10]:
        at, change = loss.at(np.array([y]), np.array([[0.2]])), np.array([[step]])
        gradient, quadratic = (part.item() for part in at.moved(change))

        def tilted(score, y=y, gradient=gradient):
            with mpmath.workdps(30):
                return float(formula(mpf(y), mpf(score))) - gradient * score

        if y == 1e-200 or at.fall(change)[0] > 1:
            continue
        conjugate = -optimize.minimize_scalar(tilted, bounds=(-50, 50)).fun
        assert conjugate + tilted(0.2) <= quadratic + 1e-9
        if not step:
            assert 0.2 * gradient - at.value[0] == pytest.approx(conjugate, abs=1e-8)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 3])
@pytest.mark.parametrize("log_link", [True, False])
def test_every_deviance_is_half_of_scikit_learns(power, log_link):
    y, mean = np.array([-1.0 if power <= 0 else 0.1, 2, 7]), np.array([[0.5], [2.5], [3]])
    loss, scores = TweedieDeviance(power, log_link), np.log(mean) if log_link else mean
    at = loss.at(y, scores)
    assert 2 * at.value.mean() == pytest.approx(mean_tweedie_deviance(y, mean, power=power))
    slope = (loss.at(y, scores + 1e-6).value - loss.at(y, scores - 1e-6).value) / 2e-6
    np.testing.assert_allclose(at.gradient[:, 0], slope, rtol=1e-6)


def test_the_softmax_keeps_its_digits_where_it_is_confident():
    at = LogLoss(3).at(np.array([0, 1]), np.array([[100.0, 0, 0], [100, 0, 0]]))
    tiny = 2 * np.exp(-100)
    np.testing.assert_allclose(at.value, [tiny, 100])
    np.testing.assert_allclose(at.gradient[:, 0], [-tiny, 1])
    np.testing.assert_allclose(at.curvature[:, 0], [tiny, tiny])
    np.testing.assert_allclose(at.hessians(np.eye(3), slice(None))[:, 0, 0], [tiny, tiny])
