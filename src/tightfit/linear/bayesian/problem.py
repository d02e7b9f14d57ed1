"""Bayesian ridge regression: the equations that define a fit, and their check.

    y = Xw + b + noise of precision α,    w ~ N(0, I/λ),    α ~ Gamma(α₁, α₂),    λ ~ Gamma(λ₁, λ₂)

With X centred, the posterior of w has the covariance Σ = (λI + αXᵀSX)⁻¹, and its mean is the ridge
fit with the penalty λ/α. With γ = d − λ·tr Σ, the evidence is stationary where

    λ·(‖w‖² + 2λ₂) = γ + 2λ₁        α·(Σsᵢeᵢ² + 2α₂) = Σsᵢ − γ + 2α₁

Each is checked as a ratio, since far from a maximum both sides of one can be tiny.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import Whitening, sharpen
from tightfit.proof.certificate import Certificate, Status
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS

# Σsᵢ − γ is a difference of two counts, so its equation is never measured against less than this.
_FEWEST_ROWS = 1e-3


@dataclass(frozen=True)
class Priors:
    """The shape and rate of the Gamma priors on the noise's and the weights' precision."""

    alpha_1: float
    alpha_2: float
    lambda_1: float
    lambda_2: float


@dataclass(frozen=True)
class Posterior:
    """All that predictions use. Σ = `spread`·`spread`ᵀ, for rows less `centre`."""

    coef: Array
    intercept: Array
    spread: Array
    centre: Array


class PosteriorProblem:
    """The posterior for given precisions."""

    def __init__(self, design: Design, y: Array, alpha: float, lambda_: float) -> None:
        self.design, self.alpha, self.lambda_ = design, alpha, lambda_
        self.ridge = RidgeProblem(design, y[:, None], lambda_ / alpha)
        self.means = design.means[: design.n_features] * design.intercept

    @cached_property
    def whitening(self) -> Whitening:
        return sharpen(self.ridge.whitening, self.design, self.ridge.root)

    @property
    def centre(self) -> Array:
        """The weighted mean of the rows, or the origin if there is no intercept."""
        return np.asarray(self.design.shift + self.means * self.design.scale)

    def spread(self) -> Array:
        """A factor of Σ. A constant column keeps its prior."""
        design, d = self.design, self.design.n_features
        learnt = self.whitening.basis[:d] / design.scale[:, None] / math.sqrt(self.alpha)
        return np.hstack([learnt, self._constant_axes()[:d] / math.sqrt(self.lambda_)])

    def check(self, model: Posterior, mean: Bounds, priors: Priors, tol: float) -> Certificate:
        """`mean` is what ridge regression's checker makes of the posterior mean."""
        # Each equation's relative residual, and an estimate of what rounding may add to it.
        parts = {"covariance": self._covariance(model), **self._precisions(model, mean, priors)}
        statuses = {mean.status(tol), *(_status(*part, tol) for part in parts.values())}
        order: tuple[Status, ...] = ("refuted", "undecided", "certified")
        figures = {"mean": mean.relative_gap(tol), **{name: parts[name][0] for name in parts}}
        return Certificate(
            kind="residual",
            status=next(status for status in order if status in statuses),
            value=np.max(list(figures.values())),
            tol=tol,
            details={**figures, "effective_parameters": self.gamma[0]},
        )

    @cached_property
    def gamma(self) -> tuple[float, float]:
        """γ, the number of directions that the data determines, and its error."""
        design, white, d = self.design, self.whitening, self.design.n_features
        T, count = white.basis[:d], int(design.varies[:d].sum())
        from_prior = float(np.sum((self.ridge.root[:d, None] * T) ** 2))
        if count - from_prior > 0.5:
            return count - from_prior, self._rounding + 4 * EPS * count
        # Where the prior dominates, that difference has cancelled.
        scatter = design.gram[:d, :d] - design.total_weight * np.outer(self.means, self.means)
        gamma = float(np.sum(T * (scatter @ T)))
        return gamma, self._rounding * gamma

    @property
    def _rounding(self) -> float:
        return math.inf if self.whitening.doubtful else 16 * self.whitening.precision

    def _constant_axes(self) -> Array:
        constant = np.flatnonzero(~self.design.varies)
        return np.equal.outer(np.arange(self.design.width), constant).astype(np.float64)

    def _covariance(self, model: Posterior) -> tuple[float, float]:
        """‖RΣRᵀ − I‖ for RᵀR = Σ⁻¹, which bounds the relative error of every row's variance."""
        design, d = self.design, self.design.n_features
        R = np.vstack([self.whitening.factor, self._constant_axes().T * self.ridge.root])
        C = model.spread * design.scale[:, None] * math.sqrt(self.alpha)
        M = (R[:, :d] - R[:, d:] @ self.means[None][: design.intercept]) @ C
        M = np.hstack([M, R[:, d:] / math.sqrt(design.total_weight)])
        moved = model.centre - self.centre
        moved[np.abs(moved) <= 8 * EPS * design.largest] = 0.0
        off_centre = np.linalg.norm(moved @ model.spread) * math.sqrt(self.alpha)
        return float(np.linalg.norm(M @ M.T - np.eye(len(M))) + off_centre), self._rounding

    def _precisions(
        self, model: Posterior, mean: Bounds, priors: Priors
    ) -> dict[str, tuple[float, float]]:
        design, (gamma, gamma_error) = self.design, self.gamma
        point, T = self.ridge.evaluate(model.coef, model.intercept), self.whitening.basis
        # Newton's step gives the residuals of the exact mean, which a near-perfect fit needs.
        residual = point.residual - design.times(T @ (T.T @ point.descent))
        squares = float(design.weight @ residual[:, 0] ** 2)
        return {
            "noise_precision": _ratio_residual(
                self.alpha * (squares + 2 * priors.alpha_2),
                design.total_weight - gamma + 2 * priors.alpha_1,
                gamma_error + self.alpha * mean.floor,
                _FEWEST_ROWS,
            ),
            "weight_precision": _ratio_residual(
                self.lambda_ * (float(np.sum(model.coef**2)) + 2 * priors.lambda_2),
                gamma + 2 * priors.lambda_1,
                gamma_error,
            ),
        }


def _ratio_residual(
    left: float, right: float, error: float, least: float = 0.0
) -> tuple[float, float]:
    size = np.float64(max(left, right, least))
    return float(abs(left - right) / size), float(error / size)


def _status(residual: float, rounding: float, tol: float) -> Status:
    if residual + rounding <= tol:
        return "certified"
    return "refuted" if residual - rounding > tol else "undecided"
