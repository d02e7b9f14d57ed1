"""Linear discriminant analysis: the Bayes classifier and Fisher's projection."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from tightfit.bayes.base import Scorer
from tightfit.bayes.discriminant.estimator import ClassRows, Discriminant
from tightfit.bayes.discriminant.problem.equations import LinearProblem
from tightfit.bayes.discriminant.solver import fisher_directions, linear_classifier
from tightfit.core.data import check_rows
from tightfit.core.parameters import (
    COUNT,
    NON_NEGATIVE,
    NONE,
    choice,
    refuse,
)
from tightfit.core.state import Shape
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Data, Matrix
from tightfit.proof.residual import Residual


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

    def transform(self, X: Data) -> Array:
        """(X − xbar_) on the first `n_components` of Fisher's directions."""
        X = check_rows(self, X)
        directions = self.scalings_[:, : self._n_features_out]
        return self._by_blocks(X, lambda block: (block - self.xbar_) @ directions)

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def _problem(self, sample: ClassRows, workers: Workers) -> LinearProblem:
        width, n = self.n_features_in_, sample.counts.sum()
        if (self.n_components or 0) > (most := min(len(sample.counts) - 1, width)):
            allowed = f"at most min(n_features, n_classes - 1), which is {most}"
            refuse("n_components", allowed, self.n_components)
        shares = sample.counts / n if self.solver == "svd" else self._priors(sample)
        moments = []
        pooled: Any = 0.0
        for k, (rows, covariance) in enumerate(self._covariances(sample, workers, held=6)):
            moments.append(rows)
            pooled += shares[k] * covariance
        pooled[np.diag_indices(width)] += self.ridge / n
        return LinearProblem(self._pooled(sample, moments, pooled))

    def _solve(self, problem: LinearProblem, workers: Workers) -> None:
        self.coef_, self.intercept_ = linear_classifier(problem)
        self.scalings_, shares = fisher_directions(problem)
        self.explained_variance_ratio_ = shares[: self.n_components]
        self.xbar_ = problem.data.centre.mean
        if self.store_covariance or self.solver != "svd":
            self.covariance_ = problem.data.covariance

    def _residuals(self, problem: LinearProblem, workers: Workers) -> dict[str, Residual]:
        return {
            "means": problem.means(self.means_),
            **problem.classifier(self.coef_, self.intercept_),
            **problem.projection(self.scalings_, self.xbar_),
        }

    def _floored(self, problem: LinearProblem) -> tuple[int, str]:
        return problem.metric.floored, (
            f"In {problem.metric.floored} of the directions the classes differ but have no "
            "spread, so these decide. If rows are few, set shrinkage or ridge."
        )

    def _objective(self) -> str:
        return f"likelihood of normal classes with one covariance, ridge={self.ridge:g}"

    def _scorer(self) -> Scorer:
        def score(block: Matrix) -> Array:
            scores: Array = block @ self.coef_.T + self.intercept_
            return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores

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
