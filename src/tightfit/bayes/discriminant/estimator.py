"""Linear and quadratic discriminant analysis."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from tightfit.bayes.base import Scorer, check_priors
from tightfit.bayes.discriminant.base import FRACTION, Discriminant, Findings
from tightfit.bayes.discriminant.problem.check import (
    ClassSummary,
    LinearProblem,
    QuadraticProblem,
    shrunk,
)
from tightfit.bayes.discriminant.problem.metric import (
    SQUARING_ERROR,
    FlooredCovariance,
    floored_metric,
    low_rank_metric,
)
from tightfit.bayes.discriminant.solver import fisher_directions, linear_classifier, principal_axes
from tightfit.bayes.problem import ClassMoments
from tightfit.core.data import check_rows, read_training_data
from tightfit.core.parameters import COUNT, NON_NEGATIVE, NONE, choice, refuse
from tightfit.core.state import Shape
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.proof.residual import Residual, relative_misfit


@dataclass(eq=False, repr=False)
class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):
    """Normal classes that share one covariance Σ = (S_W + ridge·I) / n.

    `predict` applies Bayes' rule. `transform` projects on Fisher's directions, which maximise the
    scatter between classes over that within them.

    Parameters
    ----------
    solver : "svd", "lsqr" or "eigen", default="svd"
        It matters only with `priors`: "svd" pools the classes' covariances by their sizes, and the
        others by those priors, as in scikit-learn.
    n_components : int, optional
        The number of columns of `transform`, at most min(n_classes − 1, n_features). By default
        there is one for each direction in which the class means differ. Any beyond those are zero.
    store_covariance : bool, default=False
        Whether to keep `covariance_` with the solver "svd". The others always do.
    ridge : float, default=0.0
        λ in S_W + λI, where S_W is the scatter within classes.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features)
        The weights of each class's score. Two classes have a single row.
    intercept_ : ndarray of shape (n_classes,)
        The constant of each score.
    scalings_ : ndarray of shape (n_features, min(n_classes − 1, n_features))
        Fisher's directions, best first, scaled to unit variance within classes.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each direction's share of the scatter between classes.
    xbar_ : ndarray of shape (n_features,)
        The mean of the class means, weighted by the priors.
    covariance_ : ndarray of shape (n_features, n_features)
        Σ, if it is kept.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import LinearDiscriminantAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LinearDiscriminantAnalysis().fit(X, y)
    >>> model.explained_variance_ratio_.round(2).tolist(), model.score(X, y)
    ([0.99, 0.01], 0.98)
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: Any = None
    n_components: int | None = None
    store_covariance: bool = False
    tol: float = 1e-4
    covariance_estimator: Any = None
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

    def predict(self, X: Data) -> Array:
        """The most probable class of each row."""
        if len(getattr(self, "classes_", ())) != 2:
            return super().predict(X)
        codes = self._scores(X, lambda odds: (odds[:, 0] > 0).view(np.uint8), self._affine)
        return np.asarray(self.classes_.take(codes))

    def transform(self, X: Data) -> Array:
        """(X − xbar_) on the first `n_components` of Fisher's directions."""
        X = check_rows(self, X)
        directions = self.scalings_[:, : self._n_features_out]
        return self._by_blocks(X, lambda block: (block - self.xbar_) @ directions)

    def scatter_matrices(self, X: Data, y: Data, sample_weight: Data = None) -> tuple[Array, Array]:
        """The scatter of these rows within the classes and between them, as (S_W, S_B).

        S_W = Σₖ Σᵢ (xᵢ − μₖ)(xᵢ − μₖ)ᵀ over each class's rows, and S_B = Σₖ nₖ(μₖ − μ)(μₖ − μ)ᵀ,
        where a row counts as often as its weight says. Without priors or regularisation, the
        columns a of `scalings_` solve S_B·a = λ·S_W·a on the training rows. Each matrix has a row
        and a column for every column of X, so the model does not keep them.
        """
        check_is_fitted(self)
        data = read_training_data(self, X, y, sample_weight, reset=False).present()
        with thread_pool(self.n_jobs) as workers:
            self._require_matrices(2, workers)
            classes = ClassMoments.of(data, workers)
            means = np.sqrt(classes.weight)[:, None] * classes.beyond(
                classes.merged(classes.weight)
            )
            return classes.scatter(data, np.ones(len(means)), workers), means.T @ means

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
        by_class = isinstance(self.shrinkage, str) or self.covariance_estimator is not None
        if isinstance(rows, MemoryRows) and not by_class:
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
        deviations, covariance = partial(classes.deviations, rows.data, factors, slice(None)), None
        if not few_rows or (added and not unfloored) or self._keeps_covariance:
            self._require_matrices(6, workers)
            covariance = classes.scatter(rows.data, factors, workers)
            covariance.flat[:: len(covariance) + 1] += added
            tall = rows.n_rows > len(variance) and not added
            metric = partial(floored_metric, covariance, rows=deviations if tall else None)
            found = self._pooled(classes, covariance, rows.n_rows, (covariance.diagonal(), metric))
            if added or tall or found.metric.error < SQUARING_ERROR:
                return found
        by_rows = variance, partial(low_rank_metric, deviations(), variance, added)
        return self._pooled(classes, covariance, rows.n_rows, by_rows)

    def _work_per_entry(self, *, fitting: bool = False) -> int:
        return self.n_features_in_ if fitting else len(self.coef_)

    @property
    def _keeps_covariance(self) -> bool:
        return self.store_covariance or self.solver != "svd"

    def _estimate(self, problem: LinearProblem, workers: Workers) -> None:
        super()._estimate(problem, workers)
        self.coef_, self.intercept_ = linear_classifier(problem)
        self.scalings_ = fisher_directions(problem)
        n_components = self.n_components or len(problem.roots) or 1
        self.explained_variance_ratio_ = problem.variance_ratios()[:n_components]
        self.xbar_ = problem.data.centre.mean
        if self._keeps_covariance:
            self.covariance_ = problem.data.covariance

    def _residuals(self, problem: LinearProblem, workers: Workers) -> Findings:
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

    def _affine(self, block: Matrix) -> Array:
        scores: Array = block @ self.coef_.T
        return np.add(scores, self.intercept_, out=scores)

    def _scorer(self) -> Scorer:
        if len(self.coef_) > 1:
            return self._affine
        return lambda block: np.column_stack([np.zeros(len(block)), self._affine(block)])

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
        Accepted as in scikit-learn, and without effect.
    reg_param : float, default=0.0
        Each covariance becomes (1 − reg_param)·Σₖ + reg_param·I, after any shrinkage.
    store_covariance : bool, default=False
        Whether to keep `covariance_`.

    Attributes
    ----------
    rotations_ : list of ndarray of shape (n_features, rank)
        Each class's principal axes. Directions in which no row differs from another are left out.
    scalings_ : list of ndarray of shape (rank,)
        Its variances along them, largest first.
    covariance_ : list of ndarray of shape (n_features, n_features)
        Each class's covariance, if it is kept.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import QuadraticDiscriminantAnalysis
    >>> X, y = load_iris(return_X_y=True)
    >>> model = QuadraticDiscriminantAnalysis().fit(X, y)
    >>> model.score(X, y), model.certificate_.status
    (0.98, 'certified')
    """

    solver: str = "svd"
    shrinkage: float | str | None = None
    priors: Any = None
    reg_param: float = 0.0
    store_covariance: bool = False
    tol: float = 1e-4
    covariance_estimator: Any = None
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {"solver": choice("svd", "eigen"), "reg_param": FRACTION}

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

    def _residuals(self, problem: QuadraticProblem, workers: Workers) -> Findings:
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
        # A fit reads each row for its own class alone, and a prediction for every class.
        return self.n_features_in_ * (1 if fitting else len(self.classes_))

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
