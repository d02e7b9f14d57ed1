"""Semismooth Newton on the augmented Lagrangian, for explicit features: K = XXᵀ.

Pulling β towards a centre, with a strength 1/σ, rounds the corner of each hinge. The rounded
primal has the gradient (w − Xᵀβ, −Σβ), where β = clip(centre − σ·(f − t)), and only rows on a
rounded corner enter its Hessian. Newton's method does not care about units, and the time of a step
is linear in the rows. Moving the centre to β, and raising σ, leads to the exact solution.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from tightfit.core.compile import jit
from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.solver.box import Box, Iterate
from tightfit.kernel.svm.solver.newton_system import newton_direction
from tightfit.numerics.row_blocks import column_products, row_products, squared_row_norms

# The corner narrows by this factor, or by its square where the last one took Newton no effort.
_SHARPENING = 5.0
# Narrower than this, in units of f, and rounding decides which rows are on the corner.
_NARROWEST_CORNER = 1e-9
_STEPS_PER_CENTRE = 60


def newton_iterates(
    X: Matrix, rows: Array, box: Box, *, softness: Array | None = None, intercept: bool = True
) -> Iterator[Iterate]:
    """An endless run of ever better solutions. Variable k belongs to the point X[rows[k]].

    `softness` adds ½Σ softnessₖ·βₖ² to the program, which squares the hinges.
    """
    path = _Path(X, rows, box, softness, intercept)
    steps = 0
    while True:
        first_step = steps
        while True:
            steps += 1
            exact, decrement = path.newton_step()
            mismatch = path.mismatch()
            yield Iterate(path.beta, path.residual - path.b, steps, path.w, path.b, mismatch)
            # While the multipliers are far from optimal a rough solve will do.
            rough = decrement <= 0.05 * path.pull() and path.gap() > 1e-3 * decrement
            if exact or (rough and not path.finishing()) or steps - first_step >= _STEPS_PER_CENTRE:
                break
        effort = steps - first_step
        path.recentre(_SHARPENING**2 if effort <= 2 else _SHARPENING if effort <= 20 else 1.5)


class _Path:
    """The primal point (w, b), and the multipliers that it implies."""

    def __init__(
        self, X: Matrix, rows: Array, box: Box, softness: Array | None, intercept: bool
    ) -> None:
        # float32 has too few digits for an offset to matter in float64 sums.
        if intercept and not sparse.issparse(X) and X.dtype == np.float64:
            X = X - X.mean(axis=0)
        self.X, self.rows, self.box, self.intercept = X, rows, box, intercept
        self.softness = np.zeros(len(box)) if softness is None else softness
        self.w = np.zeros(X.shape[1])
        self.b = float(np.median(box.target)) if intercept else 0.0
        # Residuals are updated, never recomputed, so that σ does not magnify their rounding.
        self.residual = self.b - box.target
        self.unit = float(np.abs(self.residual).mean()) or 1.0
        norms = squared_row_norms(X)
        self.radius = float(np.sqrt(norms.max()))
        if not np.isfinite(self.radius):
            raise ValueError("The squares of X's values overflow. Scale the columns.")
        self.size = box.upper - box.lower if softness is None else self.unit / softness
        self.centre = np.zeros(len(box))
        typical = float(self.size.mean())
        self.sigma = self.size * min(1 / self.unit, 1 / (typical * (norms.mean() or 1.0)))
        self._refresh()

    def _refresh(self) -> None:
        damping = 1 + self.sigma * self.softness
        self.slope = self.sigma / damping
        self.unclipped = self.centre / damping - self.slope * self.residual
        self.beta = self.unclipped.clip(self.box.lower, self.box.upper)
        self.side = np.sign(self.unclipped - self.beta)
        per_point = np.bincount(self.rows, self.beta, self.X.shape[0])
        self.w_gradient = self.w - column_products(self.X, per_point)
        self.b_gradient = -float(self.beta.sum()) if self.intercept else 0.0

    def newton_step(self) -> tuple[bool, float]:
        """Step once. Returns whether that solved the rounded problem, and the Newton decrement."""
        corner = np.flatnonzero(self.side == 0)
        if not len(corner) and abs(self.b_gradient) <= 1e-13 * np.abs(self.beta).sum():
            self.b_gradient = 0.0  # the caps balance, but for rounding
        dw, db, solved = newton_direction(
            self.X[self.rows[corner]],
            self.slope[corner],
            self.w_gradient,
            self.b_gradient if self.intercept else None,
            float(self.slope.mean()),
        )
        decrement = -float(self.w_gradient @ dw + self.b_gradient * db)
        if not decrement > 0:
            return True, 0.0
        df = row_products(self.X, dw)[self.rows] + db
        length = _line_minimum(
            self.unclipped,
            self.slope,
            self.box.lower,
            self.box.upper,
            df,
            decrement,
            float(dw @ dw),
        )
        self.w = self.w + length * dw
        self.b += length * db
        self.residual = self.residual + length * df
        side, before = self.side, self.mismatch()
        self._refresh()
        same_piece = solved and np.array_equal(side, self.side)
        # On one quadratic piece, further steps only refine: stop when they gain too little.
        settled = self.mismatch() > before / 4 or self.mismatch() < 0.01 * self.gap()
        return same_piece and settled, decrement

    def recentre(self, sharpening: float) -> None:
        """Take the present multipliers as the centre, and narrow the corners."""
        self.centre = self.beta
        narrowest = self.size / (_NARROWEST_CORNER * self.unit)
        self.sigma = np.minimum(self.sigma * sharpening, narrowest)
        self._refresh()

    def pull(self) -> float:
        """How far the multipliers have moved from the centre, in the objective's units."""
        return float(((self.beta - self.centre) ** 2 / self.sigma).sum())

    def mismatch(self) -> float:
        """What w ≠ Xᵀβ and Σβ ≠ 0 can add to the duality gap."""
        imbalance = abs(self.b_gradient)
        apart = float(np.linalg.norm(self.w_gradient)) + imbalance * self.radius
        return apart * apart / 2 + imbalance * self.unit

    def gap(self) -> float:
        """The rest of the gap, with no bound taken to be further off than the largest β."""
        residual = self.residual + self.softness * self.beta
        reach = 2 * float(np.abs(self.beta).max())
        bound = np.where(residual > 0, self.box.lower, self.box.upper).clip(-reach, reach)
        return float(residual @ (self.beta - bound))

    def finishing(self) -> bool:
        """Whether the multipliers are so nearly right that w = Xᵀβ is what remains to be done."""
        return self.gap() < 1e-3 * abs(float(self.beta @ (self.box.target - self.b)))


@jit(fast=True)
def _line_minimum(
    unclipped: Array,
    slope: Array,
    lower: Array,
    upper: Array,
    df: Array,
    decrement: float,
    curvature: float,
) -> float:
    """The root of the piecewise linear derivative along the step, by guarded Newton steps."""
    short, long, length = 0.0, np.inf, 1.0
    for _ in range(100):
        derivative, bend = length * curvature - decrement, curvature
        for k in range(len(df)):
            start = min(max(unclipped[k], lower[k]), upper[k])
            moved = unclipped[k] - length * slope[k] * df[k]
            end = min(max(moved, lower[k]), upper[k])
            derivative += (start - end) * df[k]
            bend += slope[k] * df[k] * df[k] if end == moved else 0.0
        if abs(derivative) <= 1e-4 * decrement:
            return length
        if derivative < 0:
            short = length
        else:
            long = length
        if long - short <= 1e-12 * short:
            return length
        guess = length - derivative / bend
        if short < guess < long:
            length = guess
        elif long == np.inf:
            length *= 10
        else:
            length = long / 30 if short == 0 else np.sqrt(short * long)
    return short
