"""The objective of logistic regression, and its derivatives.

P(W, b) = Σ cᵢ·loss(Wxᵢ + b, yᵢ) + ‖W‖²/2,    cᵢ = C·sᵢ    (no penalty: cᵢ = sᵢ, no second term)
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from scipy import linalg

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem import Model
from tightfit.numerics.design import Design
from tightfit.numerics.log_loss import log_loss, misfit, score_covariance
from tightfit.numerics.whitening import WIDEST_DIRECT, Whitening, whiten

T = TypeVar("T")

# A row that gives the other classes less probability than this is settled.
SETTLED = 1e-10


@dataclass(frozen=True)
class Point:
    """A model, evaluated in twice the working precision."""

    model: Model
    theta: Array
    objective: float
    probabilities: Array
    least_margin: float
    score_error: float


class LogisticObjective:
    """Rows with positive weights and class codes. Two classes have one output, more have one each.

    `intercept_scaling`, if given, adds (b / intercept_scaling)²/2 to the penalty, as in liblinear.
    `extent` is as in `Design`.
    """

    def __init__(
        self,
        X: Matrix,
        codes: Array,
        weight: Array,
        workers: Workers,
        *,
        n_classes: int,
        C: float,
        fit_intercept: bool,
        intercept_scaling: float | None = None,
        extent: Array | None = None,
    ) -> None:
        self.codes, self.n_classes, self.penalised = codes, n_classes, math.isfinite(C)
        self._settings: dict[str, Any] = {
            "n_classes": n_classes,
            "C": C,
            "fit_intercept": fit_intercept,
            "intercept_scaling": intercept_scaling,
        }
        self._weight = weight
        self.n_outputs = 1 if n_classes == 2 else n_classes
        on_intercept = 1 / intercept_scaling if intercept_scaling and self.penalised else 0.0
        self.free_intercept = fit_intercept and not on_intercept
        self.cost = weight * C if self.penalised else weight
        self.design = Design(
            X, self.cost, workers, intercept=fit_intercept, centre=not on_intercept, extent=extent
        )
        # The penalty is ‖root·θ‖²/2. An L1 term would add Σ threshold·|θ|.
        self.root = self.design.extend(self.penalised / self.design.scale, on_intercept)
        self.threshold = np.zeros_like(self.root)
        # Adding one vector to every class changes no probability, so steps stay orthogonal to that.
        ones = np.ones((1, n_classes))
        self.contrasts = np.ones((1, 1)) if n_classes == 2 else linalg.null_space(ones)
        self.n_unknowns = self.design.width * (n_classes - 1)
        self.can_factorise = self.n_unknowns <= WIDEST_DIRECT

    @cached_property
    def whitening(self) -> Whitening:
        return whiten(self.design, self.root)

    def over_parts(
        self,
        function: Callable[[Any, Array], T],
        point: Point,
        merge: Callable[[T, T], T] = operator.add,
    ) -> T:
        """`function` of each part of the rows in one place, and of its probabilities, merged."""
        return function(self, point.probabilities)

    def class_totals(self) -> Array:
        """The cost of each class's rows together."""
        return np.bincount(self.codes, self.cost, self.n_classes)

    def unsettled_at(self, point: Point, settled: float = SETTLED) -> Self | None:
        """`unsettled`, for the probabilities of a point."""
        return self.unsettled(point.probabilities, settled)

    def doubt(self, probabilities: Array) -> Array:
        """The probability that each row gives to classes other than its own."""
        return np.asarray(misfit(probabilities, self.codes)[np.arange(len(self.codes)), self.codes])

    def unsettled(self, probabilities: Array, settled: float = SETTLED) -> Self | None:
        """The problem without the rows that cost next to nothing; None if that is all or none.

        Losses are positive, so its optimum is a lower bound on this one's. A far outlier on the
        right side no longer sets its columns' centres and scales.
        """
        kept, design = np.flatnonzero(self.doubt(probabilities) > settled), self.design
        if not 0 < len(kept) < design.n_rows:
            return None
        rows = design.X[kept], self.codes[kept], self._weight[kept]
        return self._if_faithful(type(self)(*rows, design.blocks.workers, **self._settings))

    def _if_faithful(self, core: Self) -> Self | None:
        if self.penalised:
            return core
        # A direction that only settled rows hold may be one that separates them.
        return core if self.can_factorise and core.whitening.rank >= self.whitening.rank else None

    def per_class(self, scores: Array) -> Array:
        """Scores with a column for every class: of two classes, the first has a score of 0."""
        return np.hstack([np.zeros_like(scores), scores]) if self.n_classes == 2 else scores

    def margins(self, scores: Array) -> Array:
        """How far each row's own class leads each class."""
        full = self.per_class(scores)
        return np.asarray(full[np.arange(len(full)), self.codes][:, None] - full)

    def least_margin(self, margins: Array) -> float:
        """The least lead of a row's own class over another."""
        return float(np.where(self.codes[:, None] == range(self.n_classes), np.inf, margins).min())

    def objective(self, theta: Array, class_scores: Array) -> tuple[float, Array]:
        """P, and the probabilities."""
        losses, probabilities = log_loss(class_scores, self.codes)
        return float(np.sum(self.cost * losses) + self.penalty(theta)), probabilities

    def penalty(self, theta: Array) -> float:
        return float(np.sum((self.root[:, None] * theta) ** 2)) / 2

    def least_penalty(self, theta: Array) -> Array:
        """θ with the same probabilities, and no penalty wasted on what all classes share."""
        return np.asarray(theta @ self.contrasts @ self.contrasts.T)

    def hessian_passes(self, unknowns: int) -> float:
        """The arithmetic of a Hessian in so many unknowns, in gradients over all rows."""
        design = self.design
        filled = design.X.nnz / (design.n_rows * design.n_features) if design.is_sparse else 1.0
        return float(filled * unknowns**2 / (4 * design.width * self.n_outputs))

    def multipliers(self, probabilities: Array) -> Array:
        """U, with a column for each output."""
        return self.cost[:, None] * misfit(probabilities, self.codes)[:, -self.n_outputs :]

    def penalty_gradient(self, theta: Array) -> Array:
        return np.asarray(self.root[:, None] * (self.root[:, None] * theta))

    def hessian(self, probabilities: Array) -> Array:
        """∇²P in the whitened basis, with a block for each pair of contrasts."""
        return self.with_penalty(self.loss_hessian(probabilities))

    def hessian_at(self, point: Point) -> Array:
        """`hessian`, for the probabilities of a point."""
        return self.with_penalty(self.over_parts(LogisticObjective.loss_hessian, point))

    def with_penalty(self, H: Array) -> Array:
        """∇²P, from the upper triangle of the loss's Hessian."""
        rooted = self.root[:, None] * self.whitening.basis
        penalty = np.kron(np.eye(self.n_classes - 1), rooted.T @ rooted)
        return np.asarray(H + np.triu(H, 1).T + penalty)

    def loss_hessian(self, probabilities: Array) -> Array:
        """The upper triangle of these rows' share of ∇²P."""
        design, T = self.design, self.whitening.basis
        m, r = self.n_classes - 1, self.whitening.rank
        B = self.per_class(self.contrasts.T).T

        def block_hessian(rows: slice) -> Array:
            Z = design.block(rows) @ T
            S = score_covariance(probabilities[rows], B) * self.cost[rows, None, None]
            H = np.zeros((m * r, m * r))
            for a in range(m):
                weighted = (S[:, a, a:, None] * Z[:, None, :]).reshape(len(Z), -1)
                H[a * r : (a + 1) * r, a * r :] = Z.T @ weighted
            return H

        pieces = spans(design.n_rows, min(4096, 2**21 // (m * max(r, m))))
        return np.triu(design.blocks.sum(block_hessian, pieces=pieces))

    def to_whitened(self, slope: Array) -> Array:
        """A gradient in θ, in the Hessian's coordinates."""
        return np.asarray((self.whitening.basis.T @ slope @ self.contrasts).T.ravel())

    def from_whitened(self, step: Array) -> Array:
        """A step in the Hessian's coordinates, as a change of θ."""
        parts = step.reshape(self.n_classes - 1, self.whitening.rank)
        return np.asarray(self.whitening.basis @ parts.T @ self.contrasts.T)

    def evaluate(self, coef: Array, intercept: Array) -> Point:
        """The objective and probabilities of a model, from the raw data."""
        loss, least_margin, probabilities = self.precise_loss(coef, intercept)
        theta = self.design.from_model(coef, intercept)
        objective = loss + self.penalty(theta)
        if intercept.any() and not self.design.intercept:
            objective = math.inf
        error = 2 * float(self.design.score_error(coef, intercept).max())
        return Point((coef, intercept), theta, objective, probabilities, least_margin, error)

    def precise_loss(self, coef: Array, intercept: Array) -> tuple[float, float, Array]:
        """Σ cᵢ·loss, the least margin, and the probabilities."""
        high, low = self.design.precise_scores(coef, intercept)
        margins = self.margins(high) + self.margins(low)
        losses, probabilities = log_loss(-margins, self.codes)
        return float(np.sum(self.cost * losses)), self.least_margin(margins), probabilities
