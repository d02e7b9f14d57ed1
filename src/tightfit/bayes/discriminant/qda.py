"""Quadratic discriminant analysis."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tightfit.bayes.base import Scorer
from tightfit.bayes.discriminant.estimator import FRACTION, ClassRows, Discriminant
from tightfit.bayes.discriminant.problem.covariance import floored_metric, shrunk
from tightfit.bayes.discriminant.problem.equations import QuadraticProblem
from tightfit.bayes.discriminant.solver import principal_axes
from tightfit.core.parameters import choice
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.proof.residual import Residual


@dataclass(eq=False, repr=False, kw_only=True)
class QuadraticDiscriminantAnalysis(Discriminant):
    """Normal classes, each with its own covariance.

    Parameters
    ----------
    solver : "svd" or "eigen", default="svd"
        Accepted as in scikit-learn, with no effect.
    reg_param : float, default=0.0
        Each covariance becomes (1 − reg_param)·Σₖ + reg_param·I, after any shrinkage.
    store_covariance : bool, default=False
        Whether to keep `covariance_`.
    shrinkage, priors, tol, covariance_estimator, n_jobs
        As in `LinearDiscriminantAnalysis`.

    Attributes
    ----------
    rotations_, scalings_ : list of arrays of shape (n_features, rank) and (rank,)
        Each class's principal axes and its variances along them, largest first. Directions in
        which no row differs from another are left out.
    means_, priors_, classes_, covariance_
    certificate_ : Certificate
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: Any = None
    reg_param: float = 0.0
    store_covariance: bool = False
    tol: float = 1e-4
    covariance_estimator: None = None
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {"solver": choice("svd", "eigen"), "reg_param": FRACTION}

    def _problem(self, sample: ClassRows, workers: Workers) -> QuadraticProblem:
        moments, covariances = [], []
        for rows, covariance in self._covariances(sample, workers, held=4 * len(sample.counts) + 6):
            moments.append(rows)
            covariances.append(shrunk(covariance, self.reg_param, 1.0))
        shares = sample.counts / sample.counts.sum()
        data = self._pooled(sample, moments, np.asarray(sum(map(np.multiply, shares, covariances))))
        floor = self._as_fitted("tol")
        metrics = workers.map(lambda own: floored_metric(own, data.total, floor, None), covariances)
        return QuadraticProblem(data, covariances, metrics)

    def _solve(self, problem: QuadraticProblem, workers: Workers) -> None:
        axes = workers.map(lambda k: principal_axes(problem, k), range(len(problem.metrics)))
        self.rotations_ = [rotation for rotation, _ in axes]
        self.scalings_ = [scaling for _, scaling in axes]
        if self.store_covariance:
            self.covariance_ = problem.covariances

    def _residuals(self, problem: QuadraticProblem, workers: Workers) -> dict[str, Residual]:
        return problem.residuals(self.means_, self.rotations_, self.scalings_, workers)

    def _floored(self, problem: QuadraticProblem) -> tuple[int, str]:
        rank = problem.data.metric.rank
        floored = [max(own.floored - (own.rank - rank), 0) for own in problem.metrics]
        return sum(floored), (
            f"In {np.count_nonzero(floored)} of the classes some direction has no spread, so "
            "a new row that differs there is ruled out. reg_param or shrinkage softens that."
        )

    def _objective(self) -> str:
        return f"likelihood of normal classes with a covariance each, reg_param={self.reg_param:g}"

    def _scorer(self) -> Scorer:
        means, rotations, scalings = self.means_, self.rotations_, self.scalings_
        whiteners = list(map(np.divide, rotations, map(np.sqrt, scalings)))
        base = self._log_priors() - np.array([np.log(values).sum() for values in scalings]) / 2

        def score(block: Matrix) -> Array:
            scores = np.empty((len(block), len(base)))
            for k, whitener in enumerate(whiteners):
                z = (block - means[k]) @ whitener
                scores[:, k] = base[k] - np.einsum("ij,ij->i", z, z) / 2
            return scores

        return score

    def _check_state(self) -> None:
        self._check_arrays("scalings_", [(None,)] * len(self.classes_))
        self._check_arrays("rotations_", [(self.n_features_in_, len(v)) for v in self.scalings_])
