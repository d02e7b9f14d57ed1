"""Gaussian naive Bayes."""

from typing import Any

import numpy as np

from tightfit.bayes.base import Scorer, check_priors, log
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.bayes.naive.problem import GaussianProblem, prior_residual
from tightfit.core.parameters import check_number, refuse
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.numerics.moments import Moments, group_moments, group_rows
from tightfit.numerics.row_blocks import dense
from tightfit.proof.residual import Residual

# Up to this θ²/var, expanding (x − θ)²/var costs a score no more than about 1e-10.
_SAFE_TO_EXPAND = 1e6
_RUNNING = ("mean", "remainder", "covariance", "varies")


class GaussianNB(NaiveBayes[list[Moments]]):
    """Naive Bayes with a normal distribution for each class and column.

    Parameters
    ----------
    priors : array of shape (n_classes,), optional
        The classes' probabilities; by default their shares of the weight.
    var_smoothing : float, default=1e-9
        The fraction of a column's own variance that is added to its variance in each class.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    theta_, var_ : array of shape (n_classes, n_features)
        Means and smoothed variances. A constant column has a variance of zero, and is ignored.
    epsilon_ : array of shape (n_features,)
        What was added to each column's variances.
    class_prior_, class_count_, classes_ : array of shape (n_classes,)
    certificate_ : Certificate
    """

    theta_: Array
    var_: Array
    class_prior_: Array

    def __init__(
        self, *, priors: Any = None, var_smoothing: float = 1e-9, n_jobs: int | None = None
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.n_jobs = n_jobs

    def _sum(
        self, X: Matrix, codes: Array, weight: Array, n_classes: int, workers: Workers
    ) -> list[Moments]:
        groups = group_rows(codes, weight, n_classes)
        return list(group_moments(X, weight, groups, workers, full=False))

    def _earlier(self) -> list[Moments]:
        parts = [getattr(self, f"_running_{name}_") for name in _RUNNING]
        return list(map(Moments, self.class_count_.tolist(), *parts))

    @staticmethod
    def _merged(first: list[Moments], second: list[Moments]) -> list[Moments]:
        return [one + other for one, other in zip(first, second, strict=True)]

    def _estimate(self, sums: list[Moments]) -> dict[str, Any]:
        problem, priors = self._problem(sums)
        return {
            "theta_": np.array([rows.mean for rows in problem.classes]),
            "var_": problem.variances,
            "epsilon_": problem.epsilon,
            "class_count_": problem.counts,
            "class_prior_": priors,
            **{
                f"_running_{name}_": np.array([getattr(rows, name) for rows in sums])
                for name in _RUNNING
            },
        }

    def _residuals(self, sums: list[Moments]) -> dict[str, Residual]:
        problem, priors = self._problem(sums)
        theta, var = (self._parameter(name, self._shape()) for name in ("theta_", "var_"))
        stated = self._parameter("class_prior_", priors.shape)
        return {"priors": prior_residual(stated, priors), **problem.residuals(theta, var)}

    def _problem(self, sums: list[Moments]) -> tuple[GaussianProblem, Array]:
        smoothing = check_number("var_smoothing", self.var_smoothing, at_least=0)
        problem = GaussianProblem(sums, smoothing)
        priors = check_priors("priors", self.priors, problem.counts)
        if not np.isclose(priors.sum(), 1.0):
            refuse("priors", "probabilities whose sum is 1", self.priors)
        return problem, priors

    def _log_priors(self) -> Array:
        return log(self.class_prior_)

    def _scorer(self) -> Scorer:
        used = np.asarray(self.var_.any(axis=0))
        theta, precision = self.theta_ * used, np.where(used, 1 / self.var_, 0.0)
        base = self._log_priors() - np.log(2 * np.pi * self.var_[:, used]).sum(axis=1) / 2
        # Expanded squares are two matrix products, and leave sparse rows sparse. Columns with a
        # mean far from zero would cancel in them, and are subtracted first instead.
        far = (theta**2 * precision > _SAFE_TO_EXPAND).any(axis=0)
        near = np.flatnonzero(used & ~far)
        square, linear = (
            np.ascontiguousarray(a[:, near].T) for a in (precision, theta * precision)
        )
        base -= (theta[:, near].T * linear).sum(axis=0) / 2
        far_theta, far_precision = theta[:, far], precision[:, far]

        def score(block: Matrix) -> Array:
            x = (block if len(near) == len(used) else block[:, near]).astype(np.float64, copy=False)
            scores: Array = base + x @ linear - (x * x) @ square / 2
            if far.any():
                x = dense(block[:, np.flatnonzero(far)])
                for k in range(len(base)):
                    scores[:, k] -= (x - far_theta[k]) ** 2 @ far_precision[k] / 2
            return scores

        return score

    def _check_state(self) -> None:
        shape = self._shape()
        for name in ("theta_", "var_", *(f"_running_{name}_" for name in _RUNNING)):
            self._require_array(name, shape, "b" if "varies" in name else "f")
        for name in ("class_prior_", "class_count_"):
            self._require_array(name, shape[:1])
