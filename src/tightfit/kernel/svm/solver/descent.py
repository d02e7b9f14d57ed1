"""Coordinate descent on the dual, for a linear machine on sparse rows (Hsieh and others, 2008).

A step costs one row's stored entries. It needs Σβ to be free: either there is no intercept, or the
last two hinges penalise f at a point x̄, the anchor. Their multiplier is then −Σβ, so that
w = Σβ(x − x̄), which is kept as u − Σβ·x̄ with a sparse update of u. The penalty makes
f(x̄) follow Σβ, which would hold every step back. A proximal term on f(x̄) loosens that tie.
"""

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.compile.random import STRIDE, below, mix
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.problem.loops import HingeArrays
from tightfit.kernel.svm.solver.box import LinearSolution
from tightfit.numerics.flat_rows import FlatRows, flat_rows

# Newton's method is quicker on a problem that needs more visits to each row than this.
_MOST_VISITS = 300
# Rows are shuffled in runs of this length, which memory delivers far sooner than single rows.
_RUN = 16
# The proximal term lets f(x̄) move this many times as far as the rows would answer in a pass.
_LOOSENESS = 20.0
# Overshooting each step, as in successive over-relaxation, saves up to a third of the visits.
_RELAXATION = 1.4


class DualDescent:
    """Solves machines on the points X, of which the last is the anchor if there is an intercept."""

    def __init__(self, X: Matrix, intercept: bool, workers: Workers) -> None:
        self.rows, self.workers, self.anchor = flat_rows(X), workers, np.zeros(X.shape[1])
        if intercept:
            self.anchor[X.indices[X.indptr[-2] :]] = X.data[X.indptr[-2] :]
        squares = sparse.csr_array((X.data.astype(np.float64) ** 2, X.indices, X.indptr), X.shape)
        # x·x̄ and x·x for each point.
        self.products = np.column_stack([X @ self.anchor, squares @ np.ones(X.shape[1])])

    def solve(self, hinges: Hinges, aim: float, max_steps: int) -> LinearSolution:
        """One machine, to a relative gap of `aim`. A step is a pass over all the rows."""
        # A regressor's two hinges on a row are one variable, so only its first half is visited.
        n = (len(hinges) - 2 * hinges.intercept) // (1 if hinges.classifies else 2)
        level, give = (hinges.target[-1], 0.5 / hinges.cost[-1]) if hinges.intercept else (0.0, 0.0)
        beta, u, awake = np.zeros(len(hinges)), np.zeros(len(self.anchor)), np.ones(n, bool)
        square, order = float(self.anchor @ self.anchor), np.arange(0, n, _RUN)
        problem = self.rows, self.products, square, hinges.arrays, 0 if hinges.classifies else n
        curvature = self.products[:, 1].mean() + hinges.softness[:n].mean() + 1e-300
        # Σβ, u·x̄, and the violation beyond which a settled row is set aside.
        state, at_anchor = np.array([0.0, 0.0, np.inf]), level
        active, visits, steps, enough = n, 0, 0, 0.0
        while steps < max_steps and visits < _MOST_VISITS * (n + 500):
            self.workers.checkpoint()
            whole, visits = active == n, visits + active + n // 20 + 100
            loose = _LOOSENESS * curvature / (active + 1)
            share = loose / (give + loose)
            pulled = at_anchor + share * (level - at_anchor), share * give
            active, gap, loss = _pass(*problem, *pulled, visits, order, awake, beta, u, state)
            total, along, _ = state
            at_anchor = pulled[0] + pulled[1] * total
            gap += (at_anchor - level - give * total) ** 2 / (2 * give) if give else 0.0
            if whole:
                wanted = aim * (loss + (u @ u - 2 * total * along + total**2 * square) / 2)
                steps, enough = steps + 1, max(wanted / 2, gap / 100)
                if not gap > wanted:
                    break
            if not gap > enough:
                awake[:], active = True, n
        w = u - state[0] * self.anchor
        if hinges.intercept:
            beta[-2:] = max(-state[0], 0.0), min(-state[0], 0.0)
        return LinearSolution(beta, at_anchor - w @ self.anchor, w, steps)


@jit(fast=True, allocates=False)
def _pass(
    rows: FlatRows,
    products: Array,
    anchor_square: float,
    hinges: HingeArrays,
    twin: int,
    level: float,
    give: float,
    seed: int,
    order: Array,
    awake: Array,
    beta: Array,
    u: Array,
    state: Array,
) -> tuple[int, float, float]:
    """Visit the hinges that are `awake`, run by run in a new `order`.

    f(x̄) is level + give·Σβ. A row's other hinge, if it has one, lies `twin` places further on.
    Returns how many stay awake, and the gap and the loss that were met.
    """
    values, columns, starts = rows
    row, sign, target, cost, squared, _ = hinges
    turn = below(mix(np.uint64(seed)), _RUN)
    for i in range(len(order)):
        j = below(mix(np.uint64(seed + i) * STRIDE), i + 1)
        order[i], order[j] = order[j], order[i]
    total, along, kept, gap, loss, worst = state[0], state[1], 0, 0.0, 0.0, 0.0
    for place in range(len(order) * _RUN):
        # Each pass also has its own order within a run.
        k = first = order[place // _RUN] + ((place ^ turn) & (_RUN - 1))
        if k >= len(awake) or not awake[k]:
            continue
        own, shared = slice(starts[row[k]], starts[row[k] + 1]), products[row[k], 0]
        x, at = values[own], columns[own]
        f = level - along + total * (give + anchor_square - shared)
        for j in range(len(x)):
            f += x[j] * u[at[j]]
        if twin:
            above = beta[k] == 0 and (beta[k + twin] != 0 or 2 * f > target[k] + target[k + twin])
            k, other = (k + twin, k) if above else (k, k + twin)
            slack = max(sign[other] * (target[other] - f), 0.0)
            term = cost[other] * slack * (slack if squared[other] else 1.0)
            loss, gap = loss + term, gap + term
        shortfall, alpha = sign[k] * (target[k] - f), sign[k] * beta[k]
        softness, cap = (0.5 / cost[k], np.inf) if squared[k] else (0.0, cost[k])
        slack, pull = max(shortfall, 0.0), shortfall - softness * alpha
        term = cost[k] * slack * (slack if squared[k] else 1.0)
        loss, gap = loss + term, gap + term - alpha * (shortfall - softness * alpha / 2)
        if (alpha == 0 and pull <= 0) or (alpha == cap and pull >= 0):
            awake[first] = abs(pull) <= state[2]
        else:
            curvature = max(products[row[k], 1] - 2 * shared + anchor_square, 0.0) + give + softness
            moved = sign[k] * min(max(alpha + _RELAXATION * pull / (curvature + 1e-300), 0.0), cap)
            change, beta[k], worst = moved - beta[k], moved, max(worst, abs(pull))
            total, along = total + change, along + change * shared
            for j in range(len(x)):
                u[at[j]] += change * x[j]
        kept += awake[first]
    state[0], state[1], state[2] = total, along, worst
    return kept, gap, loss
