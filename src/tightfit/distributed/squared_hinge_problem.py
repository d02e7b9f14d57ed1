"""The bounds of `kernel.hinge_problem` for linear machines with squared hinges, from block sums.

Any θ gives multipliers αₖ = 2Cₖ·max(0, ξₖ). Each side's are summed apart, so that the heavier side
can be scaled down to Σβ = 0 afterwards. Xᵀβ may then be taken about any origin.
"""

import math
from dataclasses import dataclass
from operator import add

import numpy as np

from tightfit.core.types import Array
from tightfit.distributed.design import ScatteredDesign
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.linear.least_squares.problem import Model
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.compensated import Pair, add_pairs
from tightfit.proof.gap import Bounds
from tightfit.proof.rounding import EPS


@dataclass(frozen=True)
class Costs:
    """C and the class weights, for machines of one class against the rest."""

    C: float
    factors: Array

    @property
    def n_machines(self) -> int:
        return 1 if len(self.factors) == 2 else len(self.factors)

    def hinges(self, part: Design, codes: Array, k: int) -> Hinges:
        """Machine k's hinges on a block. Of several classes, only the machine's own is weighted."""
        binary = self.n_machines == 1
        own = codes == (1 if binary else k)
        cost = self.C * part.weight * np.where(own | binary, self.factors[codes], 1.0)
        sign = np.where(own, 1.0, -1.0)
        return Hinges(np.arange(len(sign)), sign, sign, cost, True, part.intercept).take(cost > 0)


def check(design: ScatteredDesign, costs: Costs, model: Model, hint: Array) -> list[Bounds]:
    """Each machine's bounds, in one pass. `hint` is an untrusted θ, near the optimum."""

    def block_sums(part: Design, codes: Array) -> tuple[Array, Array, Pair]:
        scores, hinted = np.add(*part.precise_scores(*model)), part.times(hint)
        errors = part.score_error(*model) + 2 * EPS * (np.abs(scores) + 1)
        losses, squaring = np.zeros((2, costs.n_machines, 2))
        alpha = np.zeros((len(codes), costs.n_machines, 2))
        for k in range(costs.n_machines):
            hinges = costs.hinges(part, codes, k)
            shortfall = hinges.shortfall(scores[hinges.row, k])
            losses[k] = hinges.loss(shortfall), hinges.loss(shortfall + errors[hinges.row, k])
            for s, side in enumerate(map(hinges.take, (hinges.sign > 0, hinges.sign < 0))):
                own = 2 * side.cost * np.fmax(side.shortfall(hinted[side.row, k]), 0.0)
                alpha[side.row, k, s], squaring[k, s] = own, side.squaring_cost(own)
        u = alpha.reshape(len(codes), -1)
        return losses, squaring, part.precise_sums((u, np.zeros_like(u)))

    losses, squaring, sums = design.over_blocks(block_sums, merge_each(add, add, add_pairs))
    by_side = np.add(*sums).reshape(costs.n_machines, 2, -1)
    # Within a block the losses are summed in any order, and the blocks' sums pairwise.
    rounding = (max(design.rows.sizes) + design.depth + design.width + 64) * EPS
    bounds = []
    for w, b, (loss, most), sides, squares in zip(*model, losses, by_side, squaring, strict=True):
        primal = math.inf if b and not design.intercept else float(w @ w / 2 + loss)
        dual = _dual(design, sides, squares, rounding) - (most - loss) - rounding * primal
        bounds.append(Bounds(primal, float(dual) if dual > 0 else 0.0))
    return bounds


def _dual(design: Design, sums: Array, squaring: Array, rounding: float) -> float:
    """From Σα·[x − shift, 1] and Σα²/4C, over the positive side and over the negative."""
    totals, share = sums[:, -1], np.ones(2)
    if design.intercept:
        share = totals.min() / np.where(totals > 0, totals, 1.0)
    gain, sides = share @ totals, share[:, None] * sums[:, :-1]
    # The exact shares are within a few ε of these.
    error = 8 * EPS * np.abs(sides).sum(axis=0) + (design.depth * EPS) ** 2 * design.largest * gain
    w = np.abs(sides[0] - sides[1]) + error * design.varies[: design.n_features]
    return float(gain * (1 - rounding) - (share**2 @ squaring + w @ w / 2) * (1 + rounding))
