"""What the two discriminants share: reading the data into class means and covariances."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from tightfit.bayes.base import BayesClassifier, check_priors, class_moments, class_rows
from tightfit.bayes.discriminant.problem.covariance import (
    floored_metric,
    ledoit_wolf,
    sampling_sums,
    shrunk,
)
from tightfit.bayes.discriminant.problem.equations import Classes
from tightfit.bayes.naive.problem import prior_misfit, rounding_error
from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NON_NEGATIVE, NONE, Rule, choice, number
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data
from tightfit.numerics.moments import Moments, merged
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate
from tightfit.proof.subject import Rows, describe

FRACTION = number(at_least=0, at_most=1)
_AUTOMATIC = ("auto", "auto_counts")


class ClassRows:
    """The passes that a discriminant makes over its rows. `counts` has each class's weight."""

    def __init__(self, data: TrainingData) -> None:
        self._data, self.counts = data, np.bincount(data.y, data.weight, len(data.classes))
        self.rows: Rows = data

    def moments(self, workers: Workers, *, full: bool) -> Iterator[Moments]:
        """Each class's moments in turn."""
        return class_moments(self._data, workers, full=full)

    def sampling_sums(self, moments: list[Moments], total: Array, workers: Workers) -> Array:
        """What these rows add to each class's sums for Ledoit and Wolf's rule."""
        classes = zip(class_rows(self._data), moments, strict=True)
        return np.array([sampling_sums(self._data, *one, total, workers) for one in classes])


class Discriminant(BayesClassifier):
    """Bayes' rule with a multivariate normal distribution for each class."""

    means_: Array
    priors_: Array
    priors: Any
    shrinkage: Any
    covariance_estimator: Any
    store_covariance: bool
    tol: float

    _parameter_rules: ClassVar = {
        "shrinkage": FRACTION | choice(None, *_AUTOMATIC),
        "store_covariance": FLAG,
        "tol": NON_NEGATIVE,
        "covariance_estimator": Rule(
            "None, as another estimator's result cannot be checked (use shrinkage)", NONE.accepts
        ),
    }
    _fitted_shapes: ClassVar = {"means_": Shape("classes", "features"), "priors_": Shape("classes")}
    # `tol` is the covariance's floor, and so part of the problem that `verify` has to pose.
    _prediction_parameters = ("tol",)
    _certifies_to_tol = False

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        data = read_training_data(self, X, y, sample_weight, reset=True)
        return self._fit_sample(ClassRows(data), data.classes)

    def _fit_sample(self, sample: ClassRows, classes: Array) -> Self:
        if abs(check_priors("priors", self.priors, sample.counts).sum() - 1) > 1e-5:
            warn("The priors do not sum to 1, and are rescaled so that they do.")
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            problem = self._problem(sample, workers)
            self.__dict__.pop("covariance_", None)
            self._solve(problem, workers)
            self.classes_, self.priors_ = classes, problem.data.priors
            self.means_ = np.array([rows.mean for rows in problem.data.moments])
            certificate = self._check(problem, sample.rows, None, workers)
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

    def _problem(self, sample: ClassRows, workers: Workers) -> Any:
        raise NotImplementedError

    def _solve(self, problem: Any, workers: Workers) -> None:
        raise NotImplementedError

    def _residuals(self, problem: Any, workers: Workers) -> dict[str, Residual]:
        raise NotImplementedError

    def _floored(self, problem: Any) -> tuple[int, str]:
        """How many directions have no spread, and what that means for the model."""
        raise NotImplementedError

    def _objective(self) -> str:
        raise NotImplementedError

    def _check(self, problem: Any, rows: Rows, tol: float | None, workers: Workers) -> Certificate:
        data = problem.data
        parts = {"priors": Residual(prior_misfit(self.priors_, data.priors), data.sum_error)}
        parts |= self._residuals(problem, workers)
        floored, note = self._floored(problem)
        details = {"rank": data.metric.rank, "floored_directions": floored}
        return describe(
            residual_certificate(parts, tol, details)._with(note=note if floored else ""),
            f"{self._objective()}, shrinkage={self.shrinkage}, tol={self._as_fitted('tol'):g}",
            rows,
            no_better_than_constant=problem.classes_are_alike,
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        return self._certify_sample(ClassRows(data), tol)

    def _certify_sample(self, sample: ClassRows, tol: float | None) -> Certificate:
        self._check_shapes()
        self._check_state()
        if not sample.counts.all():
            note = f"The class {self.classes_.tolist()[sample.counts.argmin()]!r} has no rows here."
            return residual_certificate({"means": Residual(math.inf)}, tol, {"note": note})
        with thread_pool(self.n_jobs) as workers, np.errstate(all="ignore"):
            return self._check(self._problem(sample, workers), sample.rows, tol, workers)

    def _log_priors(self) -> Array:
        return np.asarray(np.log(self.priors_))

    def _priors(self, sample: ClassRows) -> Array:
        priors = check_priors("priors", self.priors, sample.counts)
        return np.asarray(priors / priors.sum())

    def _covariances(
        self, sample: ClassRows, workers: Workers, held: int
    ) -> Iterator[tuple[Moments, Array]]:
        """Each class's moments by column, and its shrunk covariance. `held` matrices must fit."""
        require_memory(
            8.0 * (held + 6 * workers.count) * self.n_features_in_**2,
            f"The covariance of {self.n_features_in_:,} columns",
            "Use fewer columns, or GaussianNB, which needs none.",
        )
        if self.shrinkage in _AUTOMATIC:
            columns = list(sample.moments(workers, full=False))
            total = merged(columns).variance
            fourth, squared_shares = sample.sampling_sums(columns, total, workers).T
            # The rule estimates a sampling error, which Kish's number of rows governs.
            n_rows = 1 / squared_shares if self.shrinkage == "auto" else sample.counts
        for k, moments in enumerate(sample.moments(workers, full=True)):
            if self.shrinkage in _AUTOMATIC:
                covariance = ledoit_wolf(moments, fourth[k], n_rows[k], total)
            else:
                covariance = shrunk(moments.covariance, self.shrinkage, moments.variance.mean())
            yield moments.diagonal(), covariance

    def _pooled(self, sample: ClassRows, moments: list[Moments], covariance: Array) -> Classes:
        overall, priors = merged(moments), self._priors(sample)
        overall.require_in_range()
        shares = np.sqrt(sample.counts / sample.counts.sum())[:, None]
        means = shares * np.array([rows.beyond(overall) for rows in moments])
        total = covariance.diagonal() + (means**2).sum(axis=0)
        weighted = zip(moments, priors, strict=True)
        centre = merged([replace(rows, weight=float(prior)) for rows, prior in weighted])
        metric = floored_metric(covariance, total, self._as_fitted("tol"), means)
        error = rounding_error(sample.rows.n_rows, len(total))
        return Classes(moments, priors, centre, total, covariance, metric, error)
