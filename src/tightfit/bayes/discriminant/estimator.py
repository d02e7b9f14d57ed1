"""What the two discriminants share: reading the data into class means and covariances."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tightfit.bayes.base import BayesClassifier, check_priors, log
from tightfit.bayes.discriminant.problem.covariance import (
    floored_metric,
    fourth_moment,
    ledoit_wolf,
    shrunk,
)
from tightfit.bayes.discriminant.problem.equations import Classes
from tightfit.core.data import check_training_data, encode_labels, find_classes
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_flag, check_number, refuse
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.moments import Moments, group_moments, group_rows, merged
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate


class Sample:
    """Checked rows, grouped by class."""

    def __init__(self, X: Matrix, y: Array, weight: Array, classes: Array) -> None:
        codes = encode_labels(y, classes, weight)
        self.X, self.weight, self.width = X, weight, X.shape[1]
        self.groups = group_rows(codes, weight, len(classes))
        self.counts = np.bincount(codes, weight, len(classes))

    def moments(self, workers: Workers, *, full: bool) -> Iterator[Moments]:
        """Each class's moments in turn."""
        return group_moments(self.X, self.weight, self.groups, workers, full=full)

    def fourth_moments(self, moments: list[Moments], total: Array, workers: Workers) -> Array:
        """What these rows add to each class's standardised fourth moment."""
        classes = zip(self.groups, moments, strict=True)
        return np.array(
            [fourth_moment(self.X, self.weight, *one, total, workers) for one in classes]
        )


class Discriminant(BayesClassifier):
    """Bayes' rule with a multivariate normal distribution for each class."""

    means_: Array
    priors_: Array
    priors: Any
    shrinkage: Any
    covariance_estimator: Any
    store_covariance: bool
    tol: float
    _accepts_sparse = False

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=True, accept_sparse=False
        )
        classes = find_classes(y, weight)
        return self._fit_sample(Sample(X, y, weight, classes), classes)

    def _fit_sample(self, sample: Sample, classes: Array) -> Self:
        if abs(check_priors("priors", self.priors, sample.counts).sum() - 1) > 1e-5:
            warn("The priors do not sum to 1, and are rescaled so that they do.")
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            problem = self._problem(sample, workers)
            self.__dict__.pop("covariance_", None)
            self._solve(problem, workers)
            self.classes_, self.priors_ = classes, problem.data.priors
            self.means_ = np.array([rows.mean for rows in problem.data.moments])
            certificate = self._check(problem, None, workers)
        self._record(
            certificate,
            "Columns are nearly dependent, or offsets are too large for float64: raise tol, set "
            "shrinkage, or centre the data.",
        )
        return self

    def decision_function(self, X: Data) -> Array:
        """log P(class | x) up to a constant in each row; for two classes, the log-odds."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _problem(self, sample: Sample, workers: Workers) -> Any:
        raise NotImplementedError

    def _solve(self, problem: Any, workers: Workers) -> None:
        raise NotImplementedError

    def _check(self, problem: Any, tol: float | None, workers: Workers) -> Certificate:
        raise NotImplementedError

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=False, accept_sparse=False
        )
        return self._certify_sample(Sample(X, y, weight, self.classes_), tol)

    def _certify_sample(self, sample: Sample, tol: float | None) -> Certificate:
        if not sample.counts.all():
            note = f"The class {self.classes_.tolist()[sample.counts.argmin()]!r} has no rows here."
            return residual_certificate({"means": Residual(math.inf)}, tol, {"note": note})
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            return self._check(self._problem(sample, workers), tol, workers)

    def _log_priors(self) -> Array:
        return log(self.priors_)

    def _priors(self, sample: Sample) -> Array:
        priors = check_priors("priors", self.priors, sample.counts)
        return np.asarray(priors / priors.sum())

    def _floor(self) -> float:
        return check_number("tol", self.tol, at_least=0)

    def _covariances(
        self, sample: Sample, workers: Workers, held: int
    ) -> Iterator[tuple[Moments, Array]]:
        """Each class's moments by column, and its shrunk covariance. `held` matrices must fit."""
        if self.covariance_estimator is not None:
            allowed = "None, as another estimator's result cannot be checked (use shrinkage)"
            refuse("covariance_estimator", allowed, self.covariance_estimator)
        check_flag("store_covariance", self.store_covariance)
        automatic = isinstance(self.shrinkage, str) and self.shrinkage == "auto"
        given = 0.0 if automatic or self.shrinkage is None else self.shrinkage
        amount = check_number("shrinkage (unless None or 'auto')", given, at_least=0, at_most=1)
        require_memory(
            8.0 * (held + 6 * workers.count) * sample.width**2,
            f"The covariance of {sample.width:,} columns",
            "Use fewer columns, or GaussianNB, which needs none.",
        )
        if automatic:
            columns = list(sample.moments(workers, full=False))
            total = merged(columns).variance
            fourth = sample.fourth_moments(columns, total, workers)
        for k, moments in enumerate(sample.moments(workers, full=True)):
            if automatic:
                covariance = ledoit_wolf(moments, fourth[k], total)
            else:
                covariance = shrunk(moments.covariance, amount, float(moments.variance.mean()))
            yield moments.diagonal(), covariance

    def _pooled(self, sample: Sample, moments: list[Moments], covariance: Array) -> Classes:
        overall, priors = merged(moments), self._priors(sample)
        overall.require_in_range()
        shares = np.sqrt(sample.counts / sample.counts.sum())[:, None]
        means = shares * np.array([rows.beyond(overall) for rows in moments])
        total = covariance.diagonal() + (means**2).sum(axis=0)
        weighted = zip(moments, priors, strict=True)
        centre = merged([replace(rows, weight=float(prior)) for rows, prior in weighted])
        metric = floored_metric(covariance, total, self._floor(), means)
        return Classes(moments, priors, centre, total, covariance, metric)
