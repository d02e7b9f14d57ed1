"""Bayesian ridge regression: the equations that define a fit, and their check.

    y = Xw + b + noise of precision α,    w ~ N(0, I/λ),    α ~ Gamma(α₁, α₂),    λ ~ Gamma(λ₁, λ₂)

With X centred, the posterior of w has the covariance Σ = (λI + αXᵀSX)⁻¹, and its mean is the ridge
fit with the penalty λ/α. With γ = d − λ·tr Σ, the evidence is stationary where

    λ·(‖w‖² + 2λ₂) = γ + 2λ₁        α·(Σsᵢeᵢ² + 2α₂) = Σsᵢ − γ + 2α₁

Each is checked as a ratio, since far from a maximum both sides of one can be tiny.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tightfit.core.types import Array
from tightfit.linear.least_squares.problem import LeastSquaresProblem, Model
from tightfit.numerics.whitening import sharpen
from tightfit.proof.certificate import Certificate, Status, worst_status
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS, Rounded

# Σsᵢ − γ is a difference of two counts, so its equation is never measured against less than this.
_FEWEST_ROWS = 1e-3


class GammaPriors(NamedTuple):
    """The shape and rate of the priors on the noise's and the weights' precision."""

    alpha_1: float
    alpha_2: float
    lambda_1: float
    lambda_2: float


class PosteriorProblem:
    """The posterior for given precisions."""

    def __init__(self, unpenalised: LeastSquaresProblem, alpha: float, lambda_: float) -> None:
        self.design = design = unpenalised.design
        self.alpha, self.lambda_ = alpha, lambda_
        self.ridge = replace(unpenalised, l2=unpenalised.l2 + lambda_ / alpha)
        self.whitening = white = sharpen(self.ridge.whitening, design, self.ridge.sqrt_penalty)
        self.means = design.means[: design.n_features] * design.intercept
        self.centre = design.shift + self.means * design.scale
        # An estimate, and no bound, of the relative error of what is taken from the factor.
        self._rounding = math.inf if white.doubtful else 16 * white.precision
        self._constant_axes = np.equal.outer(
            np.arange(design.width), np.flatnonzero(~design.varies)
        )

    def covariance_factor(self) -> Array:
        """C with CCᵀ = Σ. A constant column keeps its prior."""
        d = self.design.n_features
        learnt = self.whitening.basis[:d] / self.design.scale[:, None] / math.sqrt(self.alpha)
        return np.hstack([learnt, self._constant_axes[:d] / math.sqrt(self.lambda_)])

    def check(
        self, model: Model, C: Array, centre: Array, mean: Bounds, priors: GammaPriors, tol: float
    ) -> Certificate:
        """Σ is given as CCᵀ, about `centre`. `mean` is the ridge checker's verdict on `model`."""
        # Newton's step gives the residuals of the exact mean, which a near-perfect fit needs.
        gamma, g = self.gamma, self.ridge.negative_gradient(self.ridge.evaluate(model))
        squares = self.ridge.evaluate(model, self.whitening.solve(g)).squares[0]
        parts = {
            "covariance": Rounded(self._covariance_residual(C, centre), self._rounding),
            "noise_precision": _ratio_residual(
                self.alpha * (squares + 2 * priors.alpha_2),
                self.design.total_weight - gamma.value + 2 * priors.alpha_1,
                gamma.error + self.alpha * mean.floor,
                _FEWEST_ROWS,
            ),
            "weight_precision": _ratio_residual(
                self.lambda_ * (np.sum(model[0] ** 2) + 2 * priors.lambda_2),
                gamma.value + 2 * priors.lambda_1,
                gamma.error,
            ),
        }
        figures = {"mean": mean.relative_gap(tol), **{name: parts[name].value for name in parts}}
        return Certificate(
            kind="residual",
            status=worst_status([mean.status(tol), *(_status(one, tol) for one in parts.values())]),
            value=np.max(list(figures.values())),
            tol=tol,
            details={**figures, "effective_parameters": gamma.value},
        )

    @cached_property
    def gamma(self) -> Rounded:
        """γ, the number of directions that the data determines."""
        design, white, d = self.design, self.whitening, self.design.n_features
        T, count = white.basis[:d], int(design.varies[:d].sum())
        from_prior = float(np.sum((self.ridge.sqrt_penalty[:d, None] * T) ** 2))
        if count - from_prior > 0.5:
            return Rounded(count - from_prior, self._rounding + 4 * EPS * count)
        # Where the prior dominates, that difference has cancelled.
        scatter = design.gram[:d, :d] - design.total_weight * np.outer(self.means, self.means)
        gamma = float(np.sum(T * (scatter @ T)))
        return Rounded(gamma, self._rounding * gamma)

    def _covariance_residual(self, C: Array, centre: Array) -> float:
        """‖RΣRᵀ − I‖ for RᵀR = Σ⁻¹, which bounds the relative error of every row's variance."""
        design, d, C = self.design, self.design.n_features, C * math.sqrt(self.alpha)
        R = np.vstack([self.whitening.factor, self._constant_axes.T * self.ridge.sqrt_penalty])
        centred = R[:, :d] - R[:, d:] @ self.means[None][: design.intercept]
        M = np.c_[centred @ (C * design.scale[:, None]), R[:, d:] / math.sqrt(design.total_weight)]
        moved = centre - self.centre
        moved[np.abs(moved) <= 8 * EPS * design.largest] = 0.0
        return float(np.linalg.norm(M @ M.T - np.eye(len(M))) + np.linalg.norm(moved @ C))


def _ratio_residual(left: float, right: float, error: float, least: float = 0.0) -> Rounded:
    size = np.float64(max(left, right, least))
    return Rounded(float(abs(left - right) / size), float(error / size))


def _status(residual: Rounded, tol: float) -> Status:
    return "certified" if residual.high <= tol else "refuted" if residual.low > tol else "undecided"
