"""Quadratic discriminant analysis."""

from typing import Any

import numpy as np

from tightfit.bayes.base import Scorer
from tightfit.bayes.discriminant.estimator import Discriminant, Sample
from tightfit.bayes.discriminant.problem.covariance import floored_metric, shrunk
from tightfit.bayes.discriminant.problem.equations import QuadraticProblem
from tightfit.bayes.discriminant.solver import principal_axes
from tightfit.bayes.naive.problem import prior_residual
from tightfit.core.parameters import check_choice, check_number
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import residual_certificate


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

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        reg_param: float = 0.0,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.reg_param = reg_param
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.n_jobs = n_jobs

    def _problem(self, sample: Sample, workers: Workers) -> QuadraticProblem:
        check_choice("solver", self.solver, ("svd", "eigen"))
        amount = check_number("reg_param", self.reg_param, at_least=0, at_most=1)
        moments, covariances = [], []
        for rows, covariance in self._covariances(sample, workers, held=4 * len(sample.counts) + 6):
            moments.append(rows)
            covariances.append(shrunk(covariance, amount, 1.0))
        shares = sample.counts / sample.counts.sum()
        data = self._pooled(sample, moments, np.asarray(sum(map(np.multiply, shares, covariances))))
        floor = self._floor()
        metrics = workers.map(lambda own: floored_metric(own, data.total, floor, None), covariances)
        return QuadraticProblem(data, covariances, metrics)

    def _solve(self, problem: QuadraticProblem, workers: Workers) -> None:
        axes = workers.map(lambda k: principal_axes(problem, k), range(len(problem.metrics)))
        self.rotations_ = [rotation for rotation, _ in axes]
        self.scalings_ = [scaling for _, scaling in axes]
        if self.store_covariance:
            self.covariance_ = problem.covariances

    def _check(self, problem: QuadraticProblem, tol: float | None, workers: Workers) -> Certificate:
        priors, means, rotations, scalings = self._parameters()
        parts = {
            "priors": prior_residual(priors, problem.data.priors),
            **problem.residuals(means, rotations, scalings, workers),
        }
        rank = problem.data.metric.rank
        floored = [max(own.floored - (own.rank - rank), 0) for own in problem.metrics]
        details: dict[str, Any] = {"rank": rank, "floored_directions": sum(floored)}
        if any(floored):
            details["note"] = (
                f"In {np.count_nonzero(floored)} of the classes some direction has no spread, so "
                "a new row that differs there is ruled out. reg_param or shrinkage softens that."
            )
        return residual_certificate(parts, tol, details)

    def _parameters(self) -> tuple[Array, Array, list[Array], list[Array]]:
        n_classes, width = self._shape()
        scalings = self._per_item("scalings_", [(None,)] * n_classes)
        rotations = self._per_item("rotations_", [(width, len(values)) for values in scalings])
        priors = self._parameter("priors_", (n_classes,))
        return priors, self._parameter("means_", (n_classes, width)), rotations, scalings

    def _scorer(self) -> Scorer:
        _, means, rotations, scalings = self._parameters()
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
        self._parameters()
