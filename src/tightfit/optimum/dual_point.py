"""Turning a solver's multipliers into a dual point that is feasible in exact arithmetic.

Nothing here is trusted: a mistake can only make check.py refuse the proof.
"""

import contextlib
import math
from collections.abc import Iterator
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.optimum import check
from tightfit.optimum.check import ExactPart, ExactProblem
from tightfit.optimum.losses import BinaryLoss, CountLoss, DistanceLoss, SoftmaxLoss
from tightfit.optimum.refinement import refine, refine_in_decimals, refit_kernel
from tightfit.optimum.statement import Subproblem

# How many equations are solved exactly, at most. The numbers grow with each one.
MOST_EQUATIONS = 300
# Rows times squared unknowns, up to which a point that fails is solved for again in 130 digits.
_SMALL = 300_000
_DIGITS = Context(130, Emin=-(10**9), Emax=10**9, traps=[])
# Sums of 300 products of residues fit in 63 bits.
_PRIME = 2**26 - 5

_to_fractions: Any = np.frompyfunc(Fraction, 1, 1)


def dual_point(problem: ExactProblem, exact: ExactPart, part: Subproblem, model: Any) -> Array:
    """The best u that is found, as Fractions, with a column for each output."""
    unknowns = len(exact.X) if problem.kernel else part.l1.size * problem.outputs
    if len(exact.X) * unknowns**2 > _SMALL:
        return next(_candidates(problem, exact, part, 0.0))
    best, highest = _to_fractions(np.zeros((len(exact.X), problem.outputs))), Fraction(0)
    try:
        terms, size = check.primal(problem, exact, model)
    except ValueError:
        return np.asarray(best)  # the model breaks a constraint, so no u can help
    upper = check.sum_up(terms)
    # A tenth of the tolerance leaves a validator room to ask for more.
    wanted = problem.tol * check.yardstick(problem, exact, terms) / 10
    wanted = max(wanted, check.perfect_fit(problem, exact, size))
    with localcontext(_DIGITS):
        for u in _candidates(problem, exact, part, float(min(upper, Fraction(10**300)))):
            try:
                lower = check.dual(problem, exact, u.T.tolist())
            except ValueError:
                continue
            settled = 0 < abs(lower - highest) <= wanted / 1000
            best, highest = (u, lower) if lower > highest else (best, highest)
            if upper - highest <= wanted or settled:
                break
    return np.asarray(best)


def _candidates(
    problem: ExactProblem, exact: ExactPart, part: Subproblem, objective: float
) -> Iterator[Array]:
    """One from float64, and then ever better ones from Decimals."""
    if problem.kernel:
        yield _feasible(problem, exact, part, refit_kernel(part, 1e-8)[0], None)
    else:
        yield _feasible(problem, exact, part, *refine(part)[1:])
    cost = np.array([[Decimal(c.numerator) / c.denominator] for c in exact.cost])
    if part.terms.loss == "hard_margin":
        cost = cost * 0 + Decimal(part.cost.max())
    # A singular system ends the search, and leaves what was found.
    with contextlib.suppress(ArithmeticError):
        for _, u, slopes in refine_in_decimals(part, cost, objective):
            yield _feasible(problem, exact, part, u, slopes)


def _feasible(
    problem: ExactProblem, exact: ExactPart, part: Subproblem, u: Array, slopes: Any
) -> Array:
    if not all(map(math.isfinite, u.flat)):
        return np.asarray(_to_fractions(np.zeros(u.shape)))
    # A share of exp(−10⁶) would be a fraction with half a million digits.
    u = _to_fractions(np.where(np.abs(u).astype(float) > 1e-290, u, 0))
    low, high = _domain(exact, part)
    u = np.minimum(np.maximum(u, low), high)
    if isinstance(part.loss, SoftmaxLoss):
        u = u * np.minimum(1, high[:, 0] / np.maximum(u.sum(axis=1), high[:, 0]))[:, None]
        u = np.where(part.loss.y > 0, 0, u)
        u[part.loss.y > 0] = -u.sum(axis=1)
    elif part.free:
        _balance(u[:, 0])
    u = _to_fractions(u)
    return u if problem.kernel else _within_penalty(problem, exact, part, u, slopes, (low, high))


def _domain(exact: ExactPart, part: Subproblem) -> tuple[Array, Array]:
    """Where each row's conjugate is finite. With several classes, for all but its own."""
    cost, loss = np.array(exact.cost)[:, None], part.loss
    endless = np.full(cost.shape, math.inf, object)
    if isinstance(loss, CountLoss):
        return -cost * np.array(exact.y)[:, None], endless
    if isinstance(loss, BinaryLoss):
        return np.where(loss.y > 0, -cost, 0), np.where(loss.y > 0, 0, cost)
    if isinstance(loss, DistanceLoss):
        cap = endless if loss.smooth or part.terms.loss == "hard_margin" else cost
        return np.where(loss.low > -np.inf, -cap, 0), np.where(loss.high < np.inf, cap, 0)
    return 0 * cost, cost


def _balance(u: Array) -> None:
    """Make Σu = 0 by moving entries towards zero, which every domain allows."""
    excess = u.sum()
    for i in np.argsort(u.astype(float) * (-1 if excess > 0 else 1)):
        if not excess:
            return
        taken = min(u[i], excess) if excess > 0 else max(u[i], excess)
        u[i], excess = u[i] - taken, excess - taken


def _within_penalty(
    problem: ExactProblem, exact: ExactPart, part: Subproblem, u: Array, wanted: Any, domain: Any
) -> Array:
    """Make −Aᵀu exactly what is `wanted` in the columns where rounding costs too much.

    Those are the ones with no penalty, and any in such large units that the last bit of u matters.
    What is then left above an L1 limit goes by scaling u.
    """
    penalties = [*problem.penalties(exact), *[(0, 0, False)] * part.free]
    l1, l2, positive = (np.array(one, object)[:, None] for one in zip(*penalties, strict=True))
    wanted = _to_fractions(np.nan_to_num(wanted))
    pinned = ((l1 + l2 == 0) & ~positive.astype(bool))[:, 0]
    negligible = Fraction(min(part.objective(part.start()), 1e300)) / 10**10 / len(l1)

    def measure() -> tuple[Array, Array]:
        sums = [[*problem.slopes(exact, list(one)), *[-one.sum()] * part.free] for one in u.T]
        slopes = np.array(sums).T
        return slopes, np.maximum(np.where(positive, slopes, np.abs(slopes)) - l1, 0)

    slopes, excess = measure()
    for _ in range(6):
        apart = np.where(l2 > 0, (slopes - wanted) ** 2 > negligible * l2, excess > l1 / 10**10)
        if not apart.any():
            break
        pinned = pinned | apart.any(axis=1)
        if pinned.sum() * u.shape[1] > MOST_EQUATIONS:
            break
        moved = _pinned(problem, exact, part, u, np.flatnonzero(pinned), slopes - wanted, domain)
        if moved is None:
            break
        u = moved
        slopes, excess = measure()
    over = (l2 == 0) & (l1 > 0) & (excess > 0)
    if not over.any():
        return u
    limit = np.broadcast_to(l1, over.shape)[over]
    share = (limit / (limit + excess[over])).min()
    return np.asarray(u * Fraction(math.floor(share * 2**128), 2**128))


def _pinned(
    problem: ExactProblem,
    exact: ExactPart,
    part: Subproblem,
    u: Array,
    columns: Array,
    needed: Array,
    domain: Any,
) -> Array | None:
    """u plus a correction δ with Aᵀδ = `needed` in these columns, on the entries with most room."""
    outputs = u.shape[1]
    room = np.minimum(u - domain[0], domain[1] - u).astype(float)
    own = part.loss.y.argmax(axis=1)
    if outputs > 1:
        # What is added to another class is taken from the row's own.
        spare = (domain[1][:, 0] + u[np.arange(len(u)), own]).astype(float)
        room = np.minimum(room, spare[:, None]) * (part.loss.y == 0)
    counts = np.abs(part.loss.y) * isinstance(part.loss, CountLoss)
    room = np.minimum(room, part.cost * (1 + counts))
    order = np.argsort(-room, axis=None, kind="stable")[: np.count_nonzero(room > 0)]
    equations = len(columns) * outputs
    for count in (4 * equations, 100 * equations, 20_000_000 // equations):
        rows, ks = np.divmod(order[:count], outputs)
        A = np.array([(*exact.X[i], 0) for i in rows], object).reshape(len(rows), problem.width + 1)
        A = A[:, columns] * Fraction(1, problem.unit)
        A -= _to_fractions(np.append(part.centre * (not part.free), -(part.scaling or 0))[columns])
        effect = np.eye(outputs, dtype=int)[ks]
        effect -= np.eye(outputs, dtype=int)[own[rows]] * (outputs > 1)
        matrix = (A[:, :, None] * effect[:, None, :]).reshape(len(rows), equations).T
        if (change := solve_exactly(matrix, needed[columns].ravel())) is not None:
            u = u.copy()
            np.add.at(u, rows, change[:, None] * effect)
            return u
        if count >= len(order):
            break
    return None


def solve_exactly(matrix: Array, right: Array) -> Array | None:
    """An x with matrix·x = right, in Fractions, that uses the earliest columns that it can.

    Dixon's method: invert modulo a prime p, find x's digits in base p, and recover the fractions.
    """
    scaled = [check.as_integers([row]) for row in matrix.tolist()]
    whole = np.array([row for (row,), _ in scaled], object).reshape(matrix.shape)
    (target,), unit = check.as_integers([right * np.array([unit for _, unit in scaled], object)])
    rows, columns, inverse = _invert_modulo((whole % _PRIME).astype(np.int64))
    square, residual = whole[np.ix_(rows, columns)], np.array(target, object)[rows]
    # By Cramer's rule and Hadamard's bound, these many bits hold a numerator and the denominator.
    bits = sum(int(np.abs(row).sum()).bit_length() for row in square)
    top, modulus, digits = 2 ** (bits + sum(map(abs, target)).bit_length()), 1, 0 * residual
    while modulus <= 2 * top << bits:
        digit = (inverse @ (residual % _PRIME).astype(np.int64) % _PRIME).astype(object)
        digits, residual = digits + digit * modulus, (residual - square @ digit) // _PRIME
        modulus *= _PRIME
    x, denominator = np.full(matrix.shape[1], Fraction(0)), 1
    for column, residue in zip(columns, digits, strict=True):
        (a, b), (s, t) = (modulus, residue * denominator % modulus), (0, 1)
        while b > top:
            (a, b), (s, t) = (b, a % b), (t, s - a // b * t)
        x[column], denominator = Fraction(b, t * denominator * unit), denominator * abs(t)
    numerators = np.array([int(value * denominator * unit) for value in x[columns]], object)
    solved = whole[:, columns] @ numerators == np.array(target, object) * denominator
    return x if solved.all() else None


def _invert_modulo(matrix: Array) -> tuple[list[int], list[int], Array]:
    """The rows and columns of a largest invertible block, and its inverse."""
    table, rows, columns = np.hstack([matrix, np.eye(len(matrix), dtype=np.int64)]), [], []
    for i in range(len(table)):
        for j in np.flatnonzero(table[i, : matrix.shape[1]])[:1]:
            pivot = table[i] * pow(int(table[i, j]), -1, _PRIME) % _PRIME
            table = (table - table[:, [j]] * pivot) % _PRIME
            table[i] = pivot
            rows.append(i)
            columns.append(int(j))
    return rows, columns, table[:, matrix.shape[1] :][np.ix_(rows, rows)]
