"""What the discriminants share: each class's covariance, and the pooled one."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from tightfit.bayes.base import BayesClassifier, check_priors
from tightfit.bayes.discriminant.problem.check import (
    ClassSummary,
    ledoit_wolf,
    sampling_sums,
    shrunk,
)
from tightfit.bayes.discriminant.problem.metric import (
    Metric,
    floored_metric,
)
from tightfit.bayes.naive.problem import prior_misfit, rounding_error
from tightfit.bayes.problem import ClassMoments, class_rows
from tightfit.core.data import TrainingData
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import FLAG, NON_NEGATIVE, NONE, Rule, choice, number, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Data
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, residual_certificate

FRACTION = number(at_least=0, at_most=1)
_AUTOMATIC = ("auto", "auto_counts")
# A model's residuals, the number of directions that were floored, and what to say if any were.
Findings = tuple[dict[str, Residual], int, str]
_Route = tuple[Array, Callable[[Array, float, Array], Metric]]


class Discriminant(BayesClassifier):
    """Bayes' rule with a multivariate normal distribution for each class.

    Parameters
    ----------
    shrinkage : float, "auto" or "auto_counts", optional
        How far to move each class's covariance towards a multiple of the identity. "auto" shrinks
        its correlations by Ledoit and Wolf's rule; "auto_counts" also takes weights as counts.
    priors : array of shape (n_classes,), optional
        The classes' probabilities. By default they are their shares of the weight.
    tol : float, default=1e-4
        The least standard deviation in any direction, once columns are standardised.
    covariance_estimator : estimator, optional
        An estimator from `sklearn.covariance`, such as `OAS()`, to find each class's covariance in
        place of `shrinkage`. The certificate takes its result as given.

    Attributes
    ----------
    means_ : ndarray of shape (n_classes, n_features)
        Each class's mean row.
    priors_ : ndarray of shape (n_classes,)
        The probability of each class.
    """

    priors: Any
    shrinkage: Any
    covariance_estimator: Any
    store_covariance: bool
    tol: float

    _parameter_rules: ClassVar = {
        "shrinkage": FRACTION | choice(None, *_AUTOMATIC),
        "store_covariance": FLAG,
        "tol": NON_NEGATIVE,
        "covariance_estimator": NONE | Rule("an estimator", lambda it: hasattr(it, "fit")),
    }
    _fitted_shapes: ClassVar = {"means_": Shape("classes", "features"), "priors_": Shape("classes")}
    # `tol` is the covariance's floor, and so part of the problem that `verify` has to pose.
    _prediction_parameters = ("tol",)
    _certifies_to_tol = False
    _fewest_classes = 2
    _advice = (
        "Columns are nearly dependent, or offsets are too large for float64: raise tol, set "
        "shrinkage, or centre the data. A row of codes such as -99999 does this too: remove it."
    )

    def decision_function(self, X: Data) -> Array:
        """log P(class | x) up to a constant in each row; for two classes, the log-odds."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _estimate(self, problem: Any, workers: Workers) -> None:
        if self.priors is not None and abs(np.sum(self.priors) - 1) > 1e-5:
            warn("The priors do not sum to 1, and are rescaled so that they do.")
        self.__dict__.pop("covariance_", None)
        self.priors_: Array = problem.data.priors
        self.means_ = problem.data.moments.mean

    def _check(self, problem: Any, n_rows: int, tol: float | None, workers: Workers) -> Certificate:
        data, (parts, floored, note) = problem.data, self._residuals(problem, workers)
        priors = Residual(prior_misfit(self.priors_, data.priors), data.sum_error)
        if not data.moments.weight.all():
            parts = {"means_of_classes_with_no_rows": Residual(math.inf)}
        details = {"rank": data.metric.rank, "floored_directions": floored}
        found = residual_certificate({"priors": priors, **parts}, tol, details)
        omitted = ["covariance_"] if hasattr(self, "covariance_") else []
        omitted += ["covariance_estimator's own fit"] * (self.covariance_estimator is not None)
        return found._with(note=note if floored else "", not_covered=omitted)

    def _residuals(self, problem: Any, workers: Workers) -> Findings:
        raise NotImplementedError

    def _objective(self) -> str:
        own = self.covariance_estimator
        source = f"shrinkage={self.shrinkage}" if own is None else f"by {type(own).__name__}"
        return f"{source}, tol={self._as_fitted('tol'):g}"

    def _log_priors(self) -> Array:
        return np.asarray(np.log(self.priors_))

    def _require_matrices(self, held: int, workers: Workers) -> None:
        require_memory(
            8.0 * (held + 6 * workers.count) * self.n_features_in_**2,
            f"The covariance of {self.n_features_in_:,} columns",
            "Use fewer columns, or GaussianNB, which needs none.",
        )

    def _covariances(
        self, rows: RowSource, workers: Workers, held: int
    ) -> Iterator[tuple[Moments, Array]]:
        """Each class's moments by column, and its shrunk covariance. `held` matrices must fit."""
        self._require_matrices(held, workers)
        # Rows in memory are read class by class, so that few matrices are held at once.
        classes: Iterable[Moments]
        if isinstance(rows, MemoryRows):
            classes = _full_moments(rows.data, workers)
        else:
            classes = rows.sum(lambda part: np.array([*_full_moments(part, Workers())]))
        if self.covariance_estimator is not None:
            yield from zip(map(Moments.diagonal, classes), self._estimated(rows), strict=True)
            return
        if self.shrinkage not in _AUTOMATIC:
            for own in classes:
                yield own.diagonal(), shrunk(own.covariance, self.shrinkage, own.variance.mean())
            return
        if isinstance(rows, MemoryRows):
            columns = ClassMoments.of(rows.data, workers)
        else:
            columns = ClassMoments.stack(classes)
        diagonals, threads = columns.each(), workers if rows.in_one_place else None
        total = columns.merged(columns.weight).variance

        def sums(part: TrainingData) -> Array:
            pairs = zip(class_rows(part), diagonals, strict=True)
            return np.array(
                [sampling_sums(part, *one, total, threads or Workers()) for one in pairs]
            )

        for own, (fourth, squared_shares) in zip(classes, rows.sum(sums), strict=True):
            # The rule estimates a sampling error, which Kish's number of rows governs.
            n_rows = 1 / squared_shares if self.shrinkage == "auto" else own.weight
            yield own.diagonal(), ledoit_wolf(own, fourth, n_rows, total)

    def _estimated(self, rows: RowSource) -> Iterator[Array]:
        """Each class's covariance, as `covariance_estimator` finds it."""
        if not isinstance(rows, MemoryRows) or np.ptp(rows.data.weight) or self.shrinkage:
            allowed = "None with shrinkage, with unequal sample weights and on Dask"
            refuse("covariance_estimator", allowed, self.covariance_estimator)
        for own in class_rows(rows.data):
            estimator = clone(self.covariance_estimator, safe=False)
            estimator.fit(rows.data.X[own].astype(np.float64))
            found = np.asarray(getattr(estimator, "covariance_", ()), np.float64)
            if found.shape != (self.n_features_in_,) * 2 or not np.isfinite(found).all():
                refuse("covariance_estimator", "one that sets a finite covariance_", estimator)
            yield (found + found.T) / 2

    def _pooled(
        self, classes: ClassMoments, covariance: Any, n_rows: int, route: _Route | None = None
    ) -> ClassSummary:
        """A `route` is the covariance's diagonal, and what gives its metric from the rows."""
        overall, counts = classes.merged(classes.weight), classes.weight
        overall.require_in_range()
        priors = check_priors("priors", self.priors, counts)
        priors /= priors.sum()
        means = np.sqrt(counts / counts.sum())[:, None] * classes.beyond(overall)
        variance, metric = route or (np.diagonal(covariance), partial(floored_metric, covariance))
        total, error = variance + (means**2).sum(axis=0), rounding_error(n_rows, len(variance))
        centre = overall if self.priors is None else classes.merged(priors)
        found = metric(total, self._as_fitted("tol"), means)
        return ClassSummary(classes, priors, centre, total, covariance, found, error)


def _full_moments(data: TrainingData, workers: Workers) -> Iterator[Moments]:
    """The moments of each class in turn. Only a few classes' are held at once."""
    groups = class_rows(data)
    # A few classes share the threads block by block; many take a thread each.
    size = 2 * workers.count if len(groups) > 2 * workers.count else 1
    for part in spans(len(groups), size):
        yield from workers.map(
            lambda rows: moments(data.X, data.weight, rows, workers, full=True), groups[part]
        )
