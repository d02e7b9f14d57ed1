"""Linear and quadratic discriminant analysis."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.bayes.base import BayesClassifier, Scorer, check_priors
from tightfit.bayes.discriminant.problem.check import (
    ClassSummary,
    LinearProblem,
    QuadraticProblem,
    ledoit_wolf,
    sampling_sums,
    shrunk,
)
from tightfit.bayes.discriminant.problem.metric import (
    FlooredCovariance,
    Metric,
    floored_metric,
    low_rank_metric,
)
from tightfit.bayes.discriminant.solver import fisher_directions, linear_classifier, principal_axes
from tightfit.bayes.naive.problem import prior_misfit, rounding_error
from tightfit.bayes.problem import ClassMoments, class_rows
from tightfit.core.data import TrainingData, check_rows
from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, NON_NEGATIVE, NONE, Rule, choice, number, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.moments import Moments, moments
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit, residual_certificate

_FRACTION = number(at_least=0, at_most=1)
_AUTOMATIC = ("auto", "auto_counts")
# A model's residuals, the number of directions that were floored, and what to say if any were.
_Findings = tuple[dict[str, Residual], int, str]


class Discriminant(BayesClassifier):
    """Bayes' rule with a multivariate normal distribution for each class."""

    priors: Any
    shrinkage: Any
    covariance_estimator: Any
    store_covariance: bool
    tol: float

    _parameter_rules: ClassVar = {
        "shrinkage": _FRACTION | choice(None, *_AUTOMATIC),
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
    _fewest_classes = 2
    _advice = (
        "Columns are nearly dependent, or offsets are too large for float64: raise tol, set "
        "shrinkage, or centre the data."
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
        return found._with(note=note if floored else "", not_covered=omitted)

    def _residuals(self, problem: Any, workers: Workers) -> _Findings:
        raise NotImplementedError

    def _objective(self) -> str:
        return f"shrinkage={self.shrinkage}, tol={self._as_fitted('tol'):g}"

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

    def _pooled(
        self,
        classes: ClassMoments,
        covariance: Any,
        n_rows: int,
        wide: tuple[Array, Callable[[Array, float, Array], Metric]] | None = None,
    ) -> ClassSummary:
        """For `wide` rows, the covariance's diagonal and what gives its metric stand in for it."""
        overall, counts = classes.merged(classes.weight), classes.weight
        overall.require_in_range()
        priors = check_priors("priors", self.priors, counts)
        priors /= priors.sum()
        means = np.sqrt(counts / counts.sum())[:, None] * classes.beyond(overall)
        variance, metric = wide or (np.diagonal(covariance), partial(floored_metric, covariance))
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


@dataclass(eq=False, repr=False)
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):
    """Normal classes that share one covariance Σ = (S_W + ridge·I) / n.

    `predict` applies Bayes' rule. `transform` projects on Fisher's directions, which maximise the
    scatter between classes over that within them.

    Parameters
    ----------
    solver : "svd", "lsqr" or "eigen", default="svd"
        Matters only with `priors`: "svd" pools the classes' covariances by their sizes, and the
        others by those priors, as in scikit-learn.
    shrinkage : float, "auto" or "auto_counts", optional
        How far to move each class's covariance towards a multiple of the identity. "auto" shrinks
        its correlations by Ledoit and Wolf's rule; "auto_counts" also takes weights as counts.
    priors : array of shape (n_classes,), optional
        The classes' probabilities; by default their shares of the weight.
    n_components : int, optional
        Columns of `transform`; by default the most, min(n_classes − 1, n_features).
    store_covariance : bool, default=False
        Whether to keep `covariance_` with the solver "svd". The others always do.
    tol : float, default=1e-4
        The least standard deviation in any direction, once columns are standardised.
    covariance_estimator : None
        Any other value is refused.
    ridge : float, default=0.0
        λ in S_W + λI, where S_W is the sum of squares and products about the class means.
    n_jobs : int, optional
        Threads; by default every usable core.

    Attributes
    ----------
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : array with an entry for each row of `coef_`
    scalings_ : array of shape (n_features, min(n_classes − 1, n_features))
        Fisher's directions, best first, scaled to unit variance within classes.
    explained_variance_ratio_ : array of shape (n_components,)
    means_, xbar_, priors_, classes_, covariance_
    certificate_ : Certificate
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: Any = None
    n_components: int | None = None
    store_covariance: bool = False
    tol: float = 1e-4
    covariance_estimator: None = None
    _: KW_ONLY
    ridge: float = 0.0
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "solver": choice("svd", "lsqr", "eigen"),
        "n_components": COUNT | NONE,
        "ridge": NON_NEGATIVE,
    }
    _fitted_shapes: ClassVar = {"xbar_": Shape("features")}
    _shows_gaps = True

    def transform(self, X: Data) -> Array:
        """(X − xbar_) on the first `n_components` of Fisher's directions."""
        X = check_rows(self, X)
        directions = self.scalings_[:, : self._n_features_out]
        return self._by_blocks(X, lambda block: (block - self.xbar_) @ directions)

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def _summarise(self, rows: RowSource, workers: Workers) -> LinearProblem:
        width, n_classes = self.n_features_in_, len(self.classes_)
        if (self.n_components or 0) > (most := min(n_classes - 1, width)):
            allowed = f"at most min(n_features, n_classes - 1), which is {most}"
            refuse("n_components", allowed, self.n_components)
        priors = check_priors("priors", self.priors, np.ones(n_classes))
        by_size, n = self.solver == "svd" or self.priors is None, rows.total_weight
        priors /= priors.sum()
        if isinstance(rows, MemoryRows) and self.shrinkage not in _AUTOMATIC:
            classes = ClassMoments.of(rows.data, workers)
            shares = classes.weight / n if by_size else priors
            return LinearProblem(self._within(rows, classes, shares, workers))
        each = []
        pooled: Any = 0.0
        for k, (own, covariance) in enumerate(self._covariances(rows, workers, held=6)):
            each.append(own)
            pooled += (own.weight / n if by_size else priors[k]) * covariance
        pooled[np.diag_indices(width)] += self.ridge / n
        return LinearProblem(self._pooled(ClassMoments.stack(each), pooled, rows.n_rows))

    def _within(
        self, rows: MemoryRows, classes: ClassMoments, shares: Array, workers: Workers
    ) -> ClassSummary:
        """From each row's deviation from its class's mean, with no matrix for each class."""
        kept, variance = 1 - float(self.shrinkage or 0), shares @ classes.variance
        added = (1 - kept) * variance.mean() + self.ridge / rows.total_weight
        factors, variance = kept * shares / classes.weight, kept * variance + added
        unfloored = added > max(self._as_fitted("tol") ** 2, 1e-6) * variance.max()
        few_rows = rows.n_rows + len(shares) < len(variance)
        if few_rows and (unfloored or not added) and not self._keeps_covariance:
            Z = classes.deviations(rows.data, factors, slice(None))
            wide = variance, partial(low_rank_metric, Z, variance, added)
            return self._pooled(classes, None, rows.n_rows, wide)
        self._require_matrices(6, workers)
        covariance = classes.scatter(rows.data, factors, workers)
        covariance.flat[:: len(covariance) + 1] += added
        return self._pooled(classes, covariance, rows.n_rows)

    def _work_per_entry(self, *, fitting: bool = False) -> int:
        return self.n_features_in_ if fitting else len(self.coef_)

    @property
    def _keeps_covariance(self) -> bool:
        return self.store_covariance or self.solver != "svd"

    def _estimate(self, problem: LinearProblem, workers: Workers) -> None:
        super()._estimate(problem, workers)
        self.coef_, self.intercept_ = linear_classifier(problem)
        self.scalings_ = fisher_directions(problem)
        self.explained_variance_ratio_ = problem.variance_ratios()[: self.n_components]
        self.xbar_ = problem.data.centre.mean
        if self._keeps_covariance:
            self.covariance_ = problem.data.covariance

    def _residuals(self, problem: LinearProblem, workers: Workers) -> _Findings:
        ratios = self.explained_variance_ratio_ - problem.variance_ratios()[: self._n_features_out]
        parts = {
            "means": problem.means(self.means_),
            "variance_ratios": Residual(relative_misfit(ratios), 2 * problem.metric.error),
            **problem.classifier(self.coef_, self.intercept_),
            **problem.projection(self.scalings_, self.xbar_),
        }
        floored = problem.metric.floored
        note = (
            f"In {floored} of the directions the classes differ but have no spread, so these "
            "decide. If rows are few, set shrinkage or ridge."
        )
        return parts, floored, note

    def _objective(self) -> str:
        return f"normal likelihood, shared covariance, ridge={self.ridge:g}, {super()._objective()}"

    def _scorer(self) -> Scorer:
        def score(block: Matrix) -> Array:
            scores: Array = block @ self.coef_.T
            scores += self.intercept_
            if scores.shape[1] > 1:
                return scores
            both = np.zeros((len(scores), 2))
            both[:, 1] = scores[:, 0]
            return both

        return score

    def _check_state(self) -> None:
        n_classes, width = self.means_.shape
        n_scores = 1 if n_classes == 2 else n_classes
        self._require_array("coef_", (n_scores, width))
        self._require_array("intercept_", (n_scores,))
        self._require_array("scalings_", (width, min(n_classes - 1, width)))
        shares = self._require_array("explained_variance_ratio_", (None,))
        if not 1 <= len(shares) <= self.scalings_.shape[1]:
            raise ValueError("explained_variance_ratio_ does not match scalings_")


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

    _parameter_rules: ClassVar = {"solver": choice("svd", "eigen"), "reg_param": _FRACTION}

    def _summarise(self, rows: RowSource, workers: Workers) -> QuadraticProblem:
        each, covariances = [], []
        for own, covariance in self._covariances(rows, workers, held=4 * len(self.classes_) + 6):
            each.append(own)
            covariances.append(shrunk(covariance, self.reg_param, 1.0))
        shares = [own.weight / rows.total_weight for own in each]
        pooled: Any = sum(map(np.multiply, shares, covariances))
        data = self._pooled(ClassMoments.stack(each), pooled, rows.n_rows)
        assert isinstance(data.metric, FlooredCovariance)
        floor = self._as_fitted("tol")
        metrics = workers.map(lambda own: floored_metric(own, data.total, floor, None), covariances)
        return QuadraticProblem(data, covariances, data.metric, metrics)

    def _estimate(self, problem: QuadraticProblem, workers: Workers) -> None:
        super()._estimate(problem, workers)
        axes = workers.map(lambda k: principal_axes(problem, k), range(len(problem.metrics)))
        self.rotations_ = [rotation for rotation, _ in axes]
        self.scalings_ = [scaling for _, scaling in axes]
        if self.store_covariance:
            self.covariance_ = problem.covariances

    def _residuals(self, problem: QuadraticProblem, workers: Workers) -> _Findings:
        parts = problem.residuals(self.means_, self.rotations_, self.scalings_, workers)
        rank = problem.data.metric.rank
        floored = [max(own.floored - (own.rank - rank), 0) for own in problem.metrics]
        note = (
            f"In {np.count_nonzero(floored)} of the classes some direction has no spread, so "
            "a new row that differs there is ruled out. reg_param or shrinkage softens that."
        )
        return parts, sum(floored), note

    def _objective(self) -> str:
        settings = f"reg_param={self.reg_param:g}, {super()._objective()}"
        return f"normal likelihood, own covariances, {settings}"

    def _work_per_entry(self, *, fitting: bool = False) -> int:
        return len(self.classes_) * self.n_features_in_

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
