"""A point and multipliers as near the optimum as the arithmetic allows. Nothing here is trusted.

The fits' solvers stop at a gap, keep no multipliers, and know only float64. This is one method for
every linear part, in floats or in Decimals: the method of multipliers rounds off the corners of
hinges, L1 terms and sign constraints, and Newton's method minimises what results.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.names import resolve
from tightfit.core.types import Array
from tightfit.numerics.row_blocks import dense
from tightfit.optimum.features import LinearRows
from tightfit.optimum.statement import Subproblem

_MOST_ROUNDS, _MOST_STEPS, _MOST_TRIALS = 30, 100, 80
# Beyond these, Newton's equations go to conjugate gradients.
_WIDEST_DIRECT, _MOST_DIRECT_WORK = 1000, 2e10

to_decimals: Callable[[Any], Any] = np.frompyfunc(Decimal, 1, 1)


class Refined(NamedTuple):
    """θ, the multipliers u of the rows, and the slopes of the penalty, which should equal −Aᵀu."""

    theta: Array
    u: Array
    slopes: Array


class MultiplierMethod:
    """The state is θ with two arguments that move with it: `s` for rows and `e` for θ's corners.

    Adding each step to those, and not working them out afresh, keeps the last digits of u.
    """

    def __init__(
        self, rows: LinearRows, loss: Any, cost: Array, penalty: tuple[Array, ...]
    ) -> None:
        self.rows, self.loss, self.cost, (self.l1, self.l2, positive) = rows, loss, cost, penalty
        self.decimal = cost.dtype == object
        self.number: Any = Decimal if self.decimal else float
        self.eps = self.number("1e-45" if self.decimal else "1e-14")
        self.least_slope = np.where(positive, np.array(self.number("-inf")), -self.l1)
        self.squares = rows.squares()

    def rounds(self, theta: Array, level: float, objective: float) -> Iterator[Refined]:
        """Ever better points, from θ. `objective` says what counts as a small gain."""
        self.theta, self.size = theta, self.number(objective)
        residual = self.rows.times(theta) + self.number(level) - self.loss.origin
        u, d, _ = self.loss.derivatives(residual)
        u = self.cost * u if self.loss.smooth else 0 * residual
        spread = np.sort(np.abs(self.loss.y - np.sort(self.loss.y, axis=0)[len(u) // 2]), axis=None)
        unit = spread[len(spread) // 2] or spread[-1] or self.number(1)
        d = d if self.loss.smooth and d.any() else 0 * d + 1
        self.reference = self._diagonal(self.cost * d) + self.l2
        self.reference = np.where(self.reference > 0, self.reference, self.number(1))
        v = self._clipped(-self.rows.transposed_times(u) - self.l2 * theta)
        nonsmooth = not self.loss.smooth or (self.least_slope < self.l1).any()
        rho, growth, most = map(self.number, (1, 100, 1e40) if self.decimal else (1, 10, 1e7))
        for _ in range(_MOST_ROUNDS):
            self.row_sigma = rho * self.cost / unit
            self.sigma = 100 * rho * self.reference
            shift = 0 if self.loss.smooth else u / self.row_sigma
            self.s, self.e, before = residual + shift, self.theta + v / self.sigma, (u, v)
            self._minimise()
            u, residual = self._row_terms(self.s)[0], self.s - shift
            v, held = self._corner_terms(self.e)
            theta = np.where(held > 0, 0 * self.theta, self.theta)
            yield Refined(theta, u, v + self.l2 * theta)
            moved = ((v - before[1]) ** 2 / self.sigma).sum()
            if not self.loss.smooth:
                moved += ((u - before[0]) ** 2 / self.row_sigma).sum()
            if not nonsmooth or not moved > self.eps**2 * self.size * rho:
                return
            rho = min(rho * growth, most)

    def _clipped(self, slopes: Array) -> Array:
        return np.asarray(np.minimum(np.maximum(slopes, self.least_slope), self.l1))

    def _corner_terms(self, e: Array) -> tuple[Array, Array]:
        """The slope and curvature of the rounded L1 terms and constraints."""
        v = self._clipped(self.sigma * e)
        return v, self.sigma * ((v > self.least_slope) & (v < self.l1))

    def _row_terms(self, s: Array) -> tuple[Array, Array, Any]:
        """u, and each row's Hessian over its cost."""
        if self.loss.smooth:
            slope, d, q = self.loss.derivatives(s)
            return self.cost * slope, d, q
        u = self.row_sigma * self.loss.beyond(s)
        curved = ((s <= self.loss.low) | (s >= self.loss.high)) & (np.abs(u) < self.cost)
        u = np.minimum(np.maximum(u, -self.cost), self.cost)
        return u, self.row_sigma / self.cost * curved, None

    def _diagonal(self, weights: Array) -> Array:
        entries, shift = self.squares
        return np.asarray(entries.T @ weights + shift[:, None] * weights.sum(axis=0))

    def _minimise(self) -> None:
        last = self.number("inf")
        for _ in range(_MOST_STEPS):
            (u, d, q), (v, held) = self._row_terms(self.s), self._corner_terms(self.e)
            gradient = self.rows.transposed_times(u) + self.l2 * self.theta + v
            step = self._newton_step(gradient, d, q, self.l2 + held)
            if (outputs := step.shape[1]) > 1:
                # Moving all classes alike costs nothing here, so rounding would carry θ far away.
                shared = step.sum(axis=1, keepdims=True) / outputs
                step = np.where(self.l1 + self.l2 == 0, step - shared, step)
            decrement = -(gradient * step).sum()
            if not decrement > 0:
                return
            move = self.rows.times(step)
            length = self._step_length(step, move, decrement)
            self.theta, self.e = self.theta + length * step, self.e + length * step
            self.s = self.s + length * move
            gain = decrement * max(length, 1)
            stalled = gain < self.eps * self.size and gain > last / 4
            if stalled or not length or gain < self.eps**2 * self.size:
                return
            last = gain

    def _newton_step(self, gradient: Array, d: Array, q: Any, added: Array) -> Array:
        diagonal = self._diagonal(self.cost * d) + added
        # Damping makes up for dependent columns, and for a direction that no row curves.
        added = added + self.eps * np.where(diagonal > 0, diagonal, self.reference)
        scale, shape = 1 / np.sqrt(np.where(diagonal > 0, diagonal, self.reference)), gradient.shape
        curved = np.flatnonzero(d.any(axis=1))
        rows, cost, d = self.rows, self.cost[curved], d[curved]
        if len(curved) < len(self.cost):
            rows, q = replace(rows, matrix=rows.matrix[curved]), q if q is None else q[curved]
        size, scale, added = gradient.size, scale.ravel(), added.ravel()
        right = -gradient.ravel() * scale
        if size <= _WIDEST_DIRECT and len(curved) * size**2 <= _MOST_DIRECT_WORK:
            H = np.diag(added)
            H = H + rows.hessian(np.arange(shape[0]), cost, d, q) if len(curved) else H
            solve = _eliminate if self.decimal else np.linalg.solve
            return np.asarray(solve(H * scale * scale[:, None], right) * scale).reshape(shape)

        def times(x: Array) -> Array:
            z = rows.times((x * scale).reshape(shape))
            z = d * z if q is None else d * z - q * (q * z).sum(axis=1, keepdims=True)
            return np.asarray((rows.transposed_times(cost * z).ravel() + added * scale * x) * scale)

        operator = LinearOperator((size, size), times, dtype=float)
        solution, _ = cg(operator, right, rtol=1e-5, atol=self.eps * self.size**0.5, maxiter=500)
        return np.asarray(solution * scale).reshape(shape)

    def _step_length(self, step: Array, move: Array, decrement: Any) -> Any:
        """Where the derivative along the step is near zero. Values would lose it in rounding."""
        low, high, t = self.number(0), None, self.number(1)
        for trial in range(_MOST_TRIALS):
            u, d, _ = self._row_terms(self.s + t * move)
            v, held = self._corner_terms(self.e + t * step)
            slope = (u * move).sum() + ((self.l2 * (self.theta + t * step) + v) * step).sum()
            if abs(slope) <= decrement / 10:
                return t
            low, high = (t, high) if slope < 0 else (low, t)
            if high is not None and high - low <= self.eps * low:
                return high
            curvature = (self.cost * d * move**2).sum() + ((self.l2 + held) * step**2).sum()
            newton = t - slope / curvature if curvature > 0 else low
            if high is None:
                t = t * 2 ** (trial + 1)
            elif low < newton < high and trial % 3 < 2:
                t = newton
            else:
                t = np.sqrt(low * high) if low else high / 2 ** (trial + 1)
        return low


def _eliminate(H: Array, right: Array) -> Array:
    """Solves a positive definite system of Decimals."""
    table = np.column_stack([H, right])
    for j in range(len(H)):
        pivot = table[j, j:] / table[j, j]
        table[:, j:] -= table[:, j : j + 1] * pivot
        table[j, j:] = pivot
    return table[:, -1]


def refine(part: Subproblem) -> Refined:
    """The best point that float64 gives for a linear part."""
    start = part.start()
    method = MultiplierMethod(part.rows, part.loss, part.cost, (part.l1, part.l2, part.positive))
    *_, found = method.rounds(start, part.terms.level, part.objective(start))
    return found._replace(theta=np.where(part.positive, found.theta.clip(min=0), found.theta))


def refine_in_decimals(part: Subproblem, cost: Array, objective: float) -> Iterator[Refined]:
    """For a small part, in the caller's Decimal context. `cost` is in Decimals already."""
    X = to_decimals(dense(part.X))
    if (kernel := part.terms.kernel) is None:
        A, theta = X - to_decimals(part.centre), to_decimals(part.start())
        penalty = to_decimals(part.l1), to_decimals(part.l2), part.positive
    else:
        A, theta = _kernel_factor(kernel, X), to_decimals(np.zeros((len(X) + part.free, 1)))
        l2 = np.where(np.arange(len(theta)) < len(X), part.strength, 0.0)[:, None]
        penalty = 0 * theta, to_decimals(l2), l2 < 0
    if part.scaling is not None:
        A = np.column_stack([A, np.full(len(A), Decimal(part.scaling))])
    arrays = [item.name for item in fields(part.loss) if item.name != "power"]
    loss = replace(part.loss, **{name: to_decimals(getattr(part.loss, name)) for name in arrays})
    method = MultiplierMethod(LinearRows(A, 0 * A[0]), loss, cost, penalty)
    return method.rounds(theta, part.terms.level, objective)


def _kernel_factor(kernel: dict[str, Any], X: Array) -> Array:
    """Rows whose inner products are the kernel, by Cholesky's method."""
    gamma = Decimal(kernel["gamma"])
    if kernel["name"] == "rbf":
        K = np.exp(-gamma * ((X[:, None] - X[None]) ** 2).sum(axis=2))
    else:
        base = gamma * (X @ X.T) + Decimal(kernel["coef0"])
        K = base ** kernel["degree"] if kernel["degree"] else 0 * base + 1
    factor = 0 * K
    for j in range(len(K)):
        column = K[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > Decimal("1e-100") * K[j, j]:
            factor[j:, j] = column / column[0].sqrt()
    return np.asarray(factor)


def refit_kernel(part: Subproblem, tol: float) -> tuple[Array, float]:
    """The multipliers u and the intercept of a kernel part, from our own solvers."""
    kernel, loss, y = dict(part.terms.kernel or {}), part.terms.loss, part.loss.y[:, 0]
    options = {"kernel": kernel.pop("name"), **kernel, "tol": tol}
    if loss == "squared":
        model = resolve("KernelRidge")(part.strength / 2, fit_intercept=part.free, **options)
    else:
        options["max_iter"] = 5_000_000 + 1000 * len(y)
        tube = {} if part.terms.classes else {"epsilon": part.terms.epsilon}
        C = np.inf if loss == "hard_margin" else 1.0
        model = resolve("SVR" if tube else "SVC")(C=C, **options, **tube)
    with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
        model.fit(part.X, y, sample_weight=part.cost[:, 0])
    u = np.zeros((len(y), 1))
    u[getattr(model, "support_", slice(None)), 0] = -part.strength * np.ravel(model.dual_coef_)
    return u, float(np.ravel(model.intercept_)[0])
