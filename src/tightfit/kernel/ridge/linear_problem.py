"""Kernel ridge with the linear kernel, checked on w = Xᵀa.

K = XXᵀ squares the columns' units and offsets, and the sum Σ aᵢ·xᵢ·x then cancels to nothing. So
the model is kept as w. With g = −∇P/2 and H = ∇²P/2, the objective is gᵀH⁻¹g above the optimum.
"""

import math
from functools import cached_property

import numpy as np

from tightfit.core.types import Array
from tightfit.kernel.ridge.problem import SUM_ERROR, Audit, Targets, weighted_norm
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import Whitening, can_whiten, whiten
from tightfit.proof.compensated import add_pairs
from tightfit.proof.rounding import EPS


class LinearProblem:
    """The rows, with one α. Its targets share a factorisation of H."""

    def __init__(self, design: Design, targets: Targets, alpha: float) -> None:
        self.design, self.targets, self.alpha = design, targets, alpha
        self.root = design.extend(math.sqrt(alpha) / design.scale, 0.0)
        self.can_whiten = can_whiten(design, alpha > 0)

    @cached_property
    def whitening(self) -> Whitening:
        return whiten(self.design, self.root)

    def evaluate(self, target: int, w: Array, b: float) -> tuple[Array, float, Array]:
        """(residuals, objective, g in the design's coordinates), in twice the working precision."""
        design, y = self.design, self.targets.Y[:, [target]]
        zero, weight = np.zeros_like(y), design.weight[:, None]
        high, low = add_pairs(design.precise_scores(-w[None], np.array([-b])), (y, zero))
        residual, low = add_pairs((high, zero), (low, zero))
        descent = design.precise_transposed_times((weight * residual, weight * low))[:, 0]
        descent[: len(w)] -= self.alpha * w / design.scale
        penalty = np.sum((math.sqrt(self.alpha) * w) ** 2)
        return residual[:, 0], weighted_norm(residual[:, 0], weight[:, 0]) ** 2 + penalty, descent

    def audit(self, target: int, w: Array, b: float, tol: float) -> Audit:
        """The objective of one target's model, and how far above the optimum it can be."""
        design = self.design
        with np.errstate(all="ignore"):
            residual, primal, slope = self.evaluate(target, w, b)
            error = design.transposed_error((design.weight * residual)[:, None])[:, 0]
            error += (
                2 * EPS * (np.abs(slope) + self.root**2 * design.extend(abs(w) * design.scale, 0))
            )
            distance = self._distance_by_penalty(slope, error)
            if self.can_whiten and not distance**2 <= tol / 4 * primal:
                distance = np.fmin(distance, self._distance_by_factor(slope, error))
            # Errors in the residuals, and in their products with the weights, act as a change of y.
            blur = design.score_error(w[None], np.array([b]))[0] * math.sqrt(design.total_weight)
            blur += 2 * EPS * np.sqrt(primal)
            last_bits = design.total_weight * (EPS * (np.abs(w) @ design.largest + abs(b))) ** 2
            return Audit(
                primal=float(primal) if design.intercept or b == 0 else math.inf,
                allowance=float(blur * (2 * np.sqrt(primal) + blur) + SUM_ERROR * primal),
                excess=float((distance + blur) ** 2 * (1 + SUM_ERROR)),
                floor=float(np.fmin(last_bits, self.targets.largest_floor(target))),
                loss=float(weighted_norm(residual, design.weight) ** 2 / design.total_weight),
                exact=not (residual.any() or (self.alpha and w.any())),
            )

    def _distance_by_penalty(self, slope: Array, error: Array) -> Array:
        """√(gᵀH⁻¹g) at most, from H ⪰ αI once b follows w at its best value."""
        design, d = self.design, self.design.n_features
        steepest, by_intercept = np.abs(slope[:d]) + error[:d], 0.0
        if design.intercept:
            level = abs(slope[d]) + error[d]
            steepest = np.abs(slope[:d] - design.means[:d] * slope[d]) + error[:d]
            steepest += design.varies[:d] * (design.blocks.depth * EPS * level + error[d])
            by_intercept = level**2 / design.total_weight
        return np.asarray(np.sqrt(np.sum((steepest / self.root[:d]) ** 2) + by_intercept))

    def _distance_by_factor(self, slope: Array, error: Array) -> Array:
        """The same from a factor of H, whatever the columns' units."""
        white, idle = self.whitening, ~self.design.varies
        if white.doubtful:
            return np.asarray(np.inf)
        length = np.linalg.norm(white.basis.T @ slope)
        length += white.condition * np.linalg.norm(error / white.lengths)
        unused = np.sum((slope[idle] / self.root[idle]) ** 2) if self.alpha > 0 else 0.0
        return np.asarray(np.sqrt(length**2 / (1 - white.error) + unused))
