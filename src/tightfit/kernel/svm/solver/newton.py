"""Semismooth Newton on the augmented Lagrangian, for explicit features: K = XXᵀ.

A proximal term, which holds β near a centre with a strength 1/σ, rounds the corner of each hinge.
The rounded primal has the gradient (w − Xᵀβ, −Σβ), where β = clip(centre − σ·(f − t)), and only
rows on a rounded corner enter its Hessian. Newton's method does not care about units, and a step's
time is linear in the rows. Moving the centre to β, and raising σ, leads to the exact solution.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse

from tightfit.core.compile import jit
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.solver.box import BoxProgram, DualIterate
from tightfit.numerics.cholesky import damped_cholesky, damped_solve
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.kernels.gram import as_float64
from tightfit.numerics.row_blocks import column_products, dense, row_products, squared_row_norms

# The corner narrows by this factor, or by its square where the last one took Newton no effort.
_SHARPENING = 5.0
# Narrower than this, in units of f, and rounding decides which rows are on the corner.
_NARROWEST_CORNER = 1e-9
_STEPS_PER_CENTRE = 60
# The Hessian is factorised up to the first size always, and up to the second if it has the rows.
_ALWAYS_FACTOR, _LARGEST_FACTOR = 256, 2048
_MAX_CG_STEPS = 300


def newton_iterates(
    X: Matrix, rows: Array, box: BoxProgram, *, softness: Array, intercept: bool = True
) -> Iterator[DualIterate]:
    """An endless run of ever better solutions. Variable k belongs to the point X[rows[k]].

    `softness` adds ½Σ softnessₖ·βₖ² to the program, which squares the hinges.
    """
    state = _AugmentedLagrangian(X, rows, box, softness, intercept)
    steps = 0
    while True:
        first_step = steps
        while True:
            steps += 1
            exact, decrement = state.newton_step()
            gradient, mismatch = state.residual - state.b, state.mismatch()
            yield DualIterate(state.beta, gradient, steps, state.w, state.b, mismatch)
            # While the multipliers are far from optimal a rough solve will do.
            rough = decrement <= 0.05 * state.proximal_term() and state.gap() > 1e-3 * decrement
            enough = exact or (rough and not state.finishing())
            if enough or steps - first_step >= _STEPS_PER_CENTRE:
                break
        effort = steps - first_step
        state.recentre(_SHARPENING**2 if effort <= 2 else _SHARPENING if effort <= 20 else 1.5)


class _AugmentedLagrangian:
    """The primal point (w, b), and the multipliers that it implies."""

    def __init__(
        self, X: Matrix, rows: Array, box: BoxProgram, softness: Array, intercept: bool
    ) -> None:
        # float32 has too few digits for an offset to matter in float64 sums.
        if intercept and not sparse.issparse(X) and X.dtype == np.float64:
            X = X - np.median(X[:: 1 + len(X) // 64], axis=0)
        self.X, self.rows, self.box, self.intercept = X, rows, box, intercept
        self.softness = softness
        self.w = np.zeros(X.shape[1])
        self.b = float(np.median(box.target)) if intercept else 0.0
        # Residuals are updated, never recomputed, so that σ does not magnify their rounding.
        self.residual = self.b - box.target
        sizes = np.abs(self.residual)
        self.unit = float(np.minimum(sizes, 20 * np.median(sizes) or np.inf).mean()) or 1.0
        norms = squared_row_norms(X)
        self.radius = float(np.sqrt(norms.max()))
        if not np.isfinite(self.radius):
            raise ValueError("The squares of X's values overflow. Scale the columns.")
        size = np.divide(self.unit, softness, out=box.upper - box.lower, where=softness > 0)
        usual = np.minimum(norms, 1e4 * np.median(norms) or np.inf)
        first = min(1 / self.unit, 1 / (float(size.mean()) * (usual.mean() or 1.0)))
        # A huge row gets a wider corner, or it would swamp all others in the Hessian.
        self.size = size * np.where(norms > usual, usual / norms, 1.0)[rows]
        self.centre, self.sigma = np.zeros(len(box)), self.size * first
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
        curved = self.X[self.rows[corner]], self.slope[corner]
        gradient = self.w_gradient, self.b_gradient if self.intercept else None
        dw, db, solved = _newton_direction(*curved, *gradient, float(self.slope.mean()))
        decrement = -float(self.w_gradient @ dw + self.b_gradient * db)
        if not decrement > 0:
            return True, 0.0
        df = row_products(self.X, dw)[self.rows] + db
        bounds = self.box.lower, self.box.upper
        length = line_minimum(self.unclipped, self.slope, *bounds, df, decrement, float(dw @ dw))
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

    def proximal_term(self) -> float:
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


@jit(fast=True, allocates=False)
def line_minimum(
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
        derivative, second = length * curvature - decrement, curvature
        for k in range(len(df)):
            start = min(max(unclipped[k], lower[k]), upper[k])
            moved = unclipped[k] - length * slope[k] * df[k]
            end = min(max(moved, lower[k]), upper[k])
            derivative += (start - end) * df[k]
            second += slope[k] * df[k] * df[k] if end == moved else 0.0
        if abs(derivative) <= 1e-4 * decrement:
            return length
        if derivative < 0:
            short = length
        else:
            long = length
        if long - short <= 1e-12 * short:
            return length
        guess = length - derivative / second
        if short < guess < long:
            length = guess
        elif long == np.inf:
            length *= 10
        else:
            length = long / 30 if short == 0 else np.sqrt(short * long)
    return short


def _newton_direction(
    A: Matrix, slope: Array, w_gradient: Array, b_gradient: float | None, typical_slope: float
) -> tuple[Array, float, bool]:
    """(Δw, Δb, solved in full) for the Hessian diag(I, 0) + [A 1]ᵀ diag(slope) [A 1].

    `b_gradient` is None where there is no intercept. Eliminating Δb centres the rows of A.
    """
    if not len(slope):
        # With no row on a corner nothing curves along b, so b moves alone until one gets there.
        if b_gradient:
            return np.zeros(len(w_gradient)), -b_gradient / typical_slope, False
        return -w_gradient, 0.0, True
    total = float(slope.sum())
    mean = np.zeros(A.shape[1]) if b_gradient is None else column_products(A, slope / total)
    right_side = (b_gradient or 0.0) * mean - w_gradient
    n_rows, n_columns = A.shape
    if n_columns <= _ALWAYS_FACTOR or n_columns <= min(n_rows, _LARGEST_FACTOR):
        hessian = _scatter(A, slope, mean)
        hessian[np.diag_indices(n_columns)] += 1
        dw, solved = damped_solve(hessian, right_side), True
    else:
        dw, solved = _solve_iteratively(as_float64(A), slope, mean, right_side)
    return dw, 0.0 if b_gradient is None else -b_gradient / total - float(mean @ dw), solved


def _scatter(A: Matrix, slope: Array, mean: Array) -> Array:
    """Σ slopeᵢ·(aᵢ − mean)(aᵢ − mean)ᵀ."""
    root = np.sqrt(slope)[:, None]
    if sparse.issparse(A):
        scaled = sparse.csr_array(A * root)
        return np.asarray((scaled.T @ scaled).toarray() - slope.sum() * np.outer(mean, mean))
    scatter = np.zeros((A.shape[1], A.shape[1]))
    for rows in spans(len(A), 4096):
        block = (A[rows] - mean) * root[rows]
        scatter += block.T @ block
    return scatter


def _solve_iteratively(
    A: Matrix, slope: Array, mean: Array, right_side: Array
) -> tuple[Array, bool]:
    def forward(v: Array) -> Array:
        return np.asarray(A @ v - mean @ v)

    def backward(u: Array) -> Array:
        return np.asarray(A.T @ u - mean * u.sum())

    squares = np.abs((A * A).T @ slope - slope.sum() * mean * mean)
    R = None
    # Factoring in the space of the rows must cost less than the CG steps that it saves.
    if A.shape[0] <= _LARGEST_FACTOR and A.shape[0] ** 3 <= 3e4 * A.size:
        # Woodbury's identity, with columns on a huge scale held back so that they swamp no others.
        metric = 1 / (1 + 1e-10 * squares)
        gram = dense((A * metric) @ A.T)
        shift = A @ (metric * mean)
        gram += mean @ (metric * mean) - shift - shift[:, None]
        gram[np.diag_indices(len(slope))] += 1 / slope
        R = damped_cholesky(gram)

    def precondition(v: Array) -> Array:
        if R is None:
            return np.asarray(v / (1 + squares))
        by_rows = linalg.cho_solve((R.T, True), forward(metric * v), check_finite=False)
        return np.asarray(metric * (v - backward(by_rows)))

    def hessian_times(v: Array) -> Array:
        return v + backward(slope * forward(v))

    dw, steps = conjugate_gradients(hessian_times, right_side, precondition, 1e-3, _MAX_CG_STEPS)
    return dw, steps < _MAX_CG_STEPS
