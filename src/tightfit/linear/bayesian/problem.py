"""Bayesian ridge regression: the equations that define a fit, and their check.

    y = Xw + b + noise of precision α,    w ~ N(0, I/λ),    α ~ Gamma(α₁, α₂),    λ ~ Gamma(λ₁, λ₂)

With X centred, the posterior of w has the covariance Σ = (λI + αXᵀSX)⁻¹, and its mean is the ridge
fit with the penalty λ/α. With γ = d − λ·tr Σ, the evidence is stationary where

    λ·(‖w‖² + 2λ₂) = γ + 2λ₁        α·(Σsᵢeᵢ² + 2α₂) = Σsᵢ − γ + 2α₁

Each is checked as a ratio, since far from a maximum both sides of one can be tiny.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem, Model
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.whitening import Whitening, norm, sharpen
from tightfit.proof.certificate import Certificate, Status, worst_status
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS, Rounded

# Σsᵢ − γ is a difference of two counts, so its equation is never measured against less than this.
_FEWEST_ROWS = 1e-3
_WANTED_PRECISION = 1e-9


class GammaPriors(NamedTuple):
    """The shape and rate of the priors on the noise's and the weights' precision."""

    alpha_1: float
    alpha_2: float
    lambda_1: float
    lambda_2: float


class PosteriorProblem:
    """The posterior for given precisions, with Σ = CCᵀ."""

    def __init__(self, unpenalised: LeastSquaresProblem, alpha: float, lambda_: float) -> None:
        self.design = design = unpenalised.design
        self.alpha, self.lambda_ = alpha, lambda_
        self.ridge = unpenalised.but(l2=unpenalised.l2 + lambda_ / alpha)
        self.means = design.means[: design.n_features] * design.intercept
        self.centre = design.shift + self.means * design.scale

    @cached_property
    def whitening(self) -> Whitening:
        return sharpen(
            self.ridge.whitening, self.design, self.ridge.sqrt_penalty, _WANTED_PRECISION
        )

    def covariance_factor(self) -> Array:
        """C. A constant column keeps its prior."""
        design, d = self.design, self.design.n_features
        learnt = self.whitening.basis[:d] / (design.scale[:, None] * math.sqrt(self.alpha))
        return np.concatenate((learnt, self._constant_axes[:d] / math.sqrt(self.lambda_)), axis=1)

    def check(
        self, model: Model, C: Array, centre: Array, mean: Bounds, priors: GammaPriors, tol: float
    ) -> Certificate:
        """Σ is given by C, about `centre`. `mean` is the ridge checker's verdict on `model`."""
        covariance, moved = self._covariance_residual(C), centre - self.centre
        moved[np.abs(moved) <= 8 * EPS * self.design.largest] = 0.0
        # A moved centre changes each predicted deviation, which is at least 1/√α, by its spread.
        covariance += math.sqrt(self.alpha) * self._spread_of(moved, C)
        gamma, squares = self.gamma, self._exact_squares(model)
        parts = {
            "covariance": Rounded(covariance, self._rounding),
            "noise_precision": _ratio_residual(
                self.alpha * (squares + 2 * priors.alpha_2),
                self.design.total_weight - gamma.value + 2 * priors.alpha_1,
                gamma.error + self.alpha * mean.floor,
                _FEWEST_ROWS,
            ),
            "weight_precision": _ratio_residual(
                self.lambda_ * ((model[0] ** 2).sum() + 2 * priors.lambda_2),
                gamma.value + 2 * priors.lambda_1,
                gamma.error,
            ),
        }
        figures = {"mean": mean.relative_gap(tol), **{name: parts[name].value for name in parts}}
        return Certificate(
            kind="residual",
            status=worst_status([mean.status(tol), *(_status(one, tol) for one in parts.values())]),
            value=np.array(list(figures.values())).max(),
            tol=tol,
            details={**figures, "effective_parameters": gamma.value},
        )

    @cached_property
    def gamma(self) -> Rounded:
        """γ, the number of directions that the data determines."""
        design, white, d = self.design, self.whitening, self.design.n_features
        T, count = white.basis[:d], np.count_nonzero(design.varies[:d])
        from_prior = float(((self.ridge.sqrt_penalty[:d, None] * T) ** 2).sum())
        if count - from_prior > 0.5:
            return Rounded(count - from_prior, self._rounding + 4 * EPS * count)
        # Where the prior dominates, that difference has cancelled.
        scatter = design.gram[:d, :d] - design.total_weight * np.outer(self.means, self.means)
        gamma = float(np.sum(T * (scatter @ T)))
        return Rounded(gamma, self._rounding * gamma)

    @cached_property
    def _rounding(self) -> float:
        """An estimate, and no bound, of the relative error of what is taken from the factor."""
        return math.inf if self.whitening.doubtful else 16 * self.whitening.precision

    @cached_property
    def _constant_axes(self) -> Array:
        return np.asarray(
            np.arange(self.design.width)[:, None] == (~self.design.varies).nonzero()[0]
        )

    def _exact_squares(self, model: Model) -> float:
        """Σsᵢeᵢ² at the exact mean, which Newton's step gives. A near-perfect fit needs that."""
        ridge, point = self.ridge, self.ridge.evaluate(model, precise=False)
        if point.residual_error[0] < _WANTED_PRECISION * math.sqrt(point.squares[0]):
            step = self._newton_step(g := ridge.negative_gradient(point))
            if abs(np.vdot(step, g)) < _WANTED_PRECISION * point.squares[0]:
                return float(point.squares[0] - 2 * np.vdot(step, point.slope))
        step = self._newton_step(ridge.negative_gradient(ridge.evaluate(model)))
        return float(ridge.evaluate(model, step).squares[0])

    def _newton_step(self, g: Array) -> Array:
        return self.whitening.solve(g)

    def _spread_of(self, x: Array, C: Array) -> float:
        return norm(x @ C)

    def _covariance_residual(self, C: Array) -> float:
        """‖RΣRᵀ − I‖ for RᵀR = Σ⁻¹, which bounds the relative error of every row's variance."""
        design, d = self.design, self.design.n_features
        R = np.concatenate((self.whitening.factor, self._constant_axes.T * self.ridge.sqrt_penalty))
        centred = R[:, :d] - R[:, d:] @ self.means[None][: design.intercept]
        M = centred @ (C * (math.sqrt(self.alpha) * design.scale[:, None]))
        M = np.concatenate((M, R[:, d:] / math.sqrt(design.total_weight)), axis=1)
        return _distance_from_identity(M @ M.T)


class WidePosteriorProblem(PosteriorProblem):
    """For far more columns than rows, where Σ = CCᵀ + PPᵀ/λ.

    C's columns are orthogonal, and P = I − VVᵀ for V, which is C with columns of unit length. So
    the directions that no row has seen keep their prior, and need no basis.
    """

    def covariance_factor(self) -> Array:
        """C, from the singular vectors of B = √s·X centred."""
        B = self._columns(slice(None))
        V, singular, _ = linalg.svd(B.T, full_matrices=False, overwrite_a=True, check_finite=False)
        V /= np.sqrt(self.lambda_ + self.alpha * singular**2)
        return np.ascontiguousarray(V)

    def _covariance_residual(self, C: Array) -> float:
        """A bound on the same, from the blocks of FᵀΣ⁻¹F for F = [C, P/√λ]."""
        blocks, lengths, self._factor = self.design.blocks, column_lengths(C), C
        BC = blocks.sum(lambda at: self._columns(at) @ C[at], pieces=self._pieces)
        overlaps = blocks.sum(lambda at: C[at].T @ C[at], pieces=self._pieces)
        back = BC / lengths**2

        def unseen(at: slice) -> float:
            return norm(self._columns(at) - back @ C[at].T) ** 2

        # √(α/λ)·‖BP‖, and how far V is from orthonormal.
        stray = math.sqrt(self.alpha / self.lambda_ * blocks.sum(unseen, pieces=self._pieces))
        skew = _distance_from_identity(overlaps / lengths / lengths[:, None])
        seen = self.alpha * BC.T @ BC
        # The lengths of the columns of √α·BF, with P's taken together, and their errors. A product
        # Bf is off by about EPS·‖B‖·‖f‖ if its terms cancel, and by √d·EPS·‖Bf‖ if they add up.
        parts, prior = np.append(np.sqrt(seen.diagonal()), stray), 1 / math.sqrt(self.lambda_)
        size = math.hypot(math.sqrt(self.alpha) * norm(BC / lengths), stray / prior)
        errors = 16 * EPS * (size * np.append(lengths, prior) + math.sqrt(len(C)) * parts)
        self._rounding = 2 * norm(errors)
        excess = seen + self.lambda_ * overlaps - np.eye(len(seen))
        residual = (norm(excess) + 2 * stray + 4 * skew) * (1 + norm(excess) + stray + skew)
        # γ = tr((I + excess)⁻¹·seen) for any F. Without the inverse, an error of C within tolerance
        # could move γ by much of Σsᵢ − γ. With it, the errors of a share near 1 cancel.
        shares = parts**2
        error = float(np.abs(1 - shares) @ (errors * (2 * parts + errors))) + 8 * EPS * shares.sum()
        error += 3 * np.square(residual + self._rounding) * min(shares.sum(), 1.0)
        self.gamma = Rounded(float(shares.sum() - np.vdot(excess, seen)), float(error))
        return residual

    def _newton_step(self, g: Array) -> Array:
        """αΣg, with the Σ that is being checked, and the intercept eliminated."""
        design, d, C = self.design, self.design.n_features, self._factor
        total = g[-1] * design.intercept
        slope = ((g[:d] - self.means[:, None] * total) * design.scale[:, None]).T
        step = self.alpha * (C @ (slope @ C).T + unseen_part(slope, C).T / self.lambda_)
        step *= design.scale[:, None]
        level = total / design.total_weight - self.means @ step
        return np.vstack([step, level]) if design.intercept else np.asarray(step)

    def _spread_of(self, x: Array, C: Array) -> float:
        return math.hypot(norm(x @ C), norm(x) / math.sqrt(self.lambda_))

    @cached_property
    def _pieces(self) -> list[slice]:
        return spans(self.design.n_features, 1024)

    def _columns(self, at: slice) -> Array:
        """These columns of B."""
        design = self.design
        B = dense(design.X[:, at]) - design.shift[at] - self.means[at] * design.scale[at]
        return np.asarray(B * np.sqrt(design.weight)[:, None] if design.is_weighted else B)


def column_lengths(C: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", C, C)))


def unseen_part(rows: Array, C: Array) -> Array:
    """rows·P."""
    return np.asarray(rows - (rows @ C / column_lengths(C) ** 2) @ C.T)


def _distance_from_identity(M: Array) -> float:
    M.ravel("K")[:: len(M) + 1] -= 1.0
    return norm(M)


def _ratio_residual(left: float, right: float, error: float, least: float = 0.0) -> Rounded:
    size = np.float64(max(left, right, least))
    return Rounded(float(abs(left - right) / size), float(error / size))


def _status(residual: Rounded, tol: float) -> Status:
    return "certified" if residual.high <= tol else "refuted" if residual.low > tol else "undecided"
