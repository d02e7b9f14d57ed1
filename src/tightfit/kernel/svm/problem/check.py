"""The checker: a machine's objective, a lower bound on the optimum, and the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.problem import estimate_only
from tightfit.kernel.svm.problem import loops
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.kernels.formulas import Kernel
from tightfit.numerics.kernels.gram import accurate_kernel_dot
from tightfit.numerics.row_blocks import dense
from tightfit.proof.certificate import Certificate
from tightfit.proof.compensated import weighted_row_sums
from tightfit.proof.gap import Bounds, gap_certificate
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, TINY, sum_error

_MOST_COARSE_COLUMNS = 100
_KKT = ("stationarity", "dual_feasibility", "primal_feasibility", "complementary_slackness")
_FIGURES = ("primal", "allowance", "dual", "scale", "norm", "mean_slack", "better", *_KKT)
_VERDICT = ["primal", "allowance", "dual", "scale", "better"]
# A line of a table that holds the checks of many machines.
FINDINGS = np.dtype([*((name, np.float64) for name in _FIGURES), ("no_better", np.bool_)])


@dataclass(frozen=True)
class Machine:
    """One decision function, f(x) = Σ coefⱼ·k(supportⱼ, x) + intercept.

    With `weights` it is f(x) = weights·x + intercept, and `coef` is only a hint for the dual.
    `matches[j]` is the position of supportⱼ among the rows being checked, or −1.
    """

    support: Matrix
    matches: Array
    coef: Array
    intercept: float
    weights: Array | None = None


@dataclass(frozen=True)
class MachineCheck:
    """What the checker found. The true objective lies within `allowance` of `primal`.

    `better` is at least the objective of some other machine. The objectives leave out the hinges'
    constant. `no_better` says that naming the heavier side would make as few errors.
    """

    primal: float
    allowance: float
    dual: float
    scale: float  # what the gap is relative to
    norm: float  # ‖w‖²
    mean_slack: float
    better: float
    stationarity: float
    dual_feasibility: float
    primal_feasibility: float
    complementary_slackness: float
    no_better: bool
    scores: Array  # f − b at each point
    score_error: Array

    def helped_by(self, other: "MachineCheck") -> Self:
        """With what the check of another machine on the same problem has shown."""
        better = min(self.better, other.primal + other.allowance)
        return replace(self, dual=max(self.dual, other.dual), better=better)

    def bounds(self) -> Bounds:
        """The verdict's figures."""
        return _bounds(self.primal, self.allowance, self.dual, self.scale, self.better)


def _bounds(primal: float, allowance: float, dual: float, scale: float, better: float) -> Bounds:
    """No objective is negative, so 0 is always a bound."""
    lowered = dual - allowance
    return Bounds(primal, lowered if lowered > 0 else 0.0, better + allowance, scale=scale)


def tabulate(checks: Sequence[MachineCheck]) -> Array:
    """The checks as a table of `FINDINGS`."""
    names = (*_FIGURES, "no_better")
    return np.array([tuple(getattr(check, name) for name in names) for check in checks], FINDINGS)


def plain_gaps(table: Array, tol: float) -> Array:
    """Each relative gap that is plainly within `tol`, and NaN where `Bounds` has to decide."""
    with np.errstate(all="ignore"):
        primal, lowered = table["primal"], table["dual"] - table["allowance"]
        gaps = (primal - lowered) / np.minimum(table["scale"], primal)
    plain = (gaps > 0) & (gaps <= tol) & (lowered > 0) & (lowered < primal)
    return np.where(plain & (table["better"] == np.inf), gaps, np.nan)


def machines_certificate(
    table: Array, definite: bool, tol: float, *, hard: bool = False, constant: float = 0.0
) -> Certificate:
    """A gap where the kernel is positive semidefinite, and otherwise an estimate."""
    details: dict[str, Any] = {name: float(table[name].max()) for name in _KKT}
    if not definite:
        slack, worst = float(table["mean_slack"].mean()), np.max(list(details.values()))
        measured = f"The mean slack on these rows is {slack:.4g}, and the KKT conditions hold to"
        return estimate_only(slack, f"{measured} {worst:.2g}.", details)
    if hard and (table["primal"] == math.inf).any():
        details["claim"] = "a hard margin needs every margin to be at least 1, and one is not."
    # Of the machines that plainly pass, which may be thousands, only the worst can count.
    gaps = plain_gaps(table, tol)
    judged = np.isnan(gaps)
    judged[np.where(judged, 0.0, gaps).argmax()] = True
    parts = [_bounds(*line) for line in table[judged][_VERDICT].tolist()]
    found = gap_certificate(parts, tol, details)
    if len(table) == 1 and not constant:
        return found
    others = table[~judged]
    more: dict[str, Any] = {}
    primal = others["primal"].sum() + constant
    dual = (others["dual"] - others["allowance"]).sum() + constant * (1 - PAIRWISE_ERROR)
    if len(table) > 1:
        gaps[judged] = [part.relative_gap(tol) for part in parts]
        more["gaps"] = tuple(gaps.tolist())
    if "better" in found.details:
        more["better"] = float(found.details["better"] + primal)
    return replace(found._with(**more), primal=found.primal + primal, dual=found.dual + dual)


def check_machine(
    kernel: Kernel, machine: Machine, X: Matrix, hinges: Hinges, workers: Workers
) -> MachineCheck:
    """The machine's objective on the points X, and a lower bound on the optimum there."""
    # A damaged model may hold NaN or overflow; both end as a verdict, not as a warning.
    with np.errstate(all="ignore"):
        stated = hinges.multipliers(machine.matches, machine.coef)
        alpha, gains = hinges.feasible(stated)
        if machine.weights is None:
            scores, error, sizes = _measure_expansion(kernel, machine, X, hinges, alpha, workers)
        else:
            W, n_points = machine.weights[None], X.shape[0]
            scores, error = _linear_scores(X, W, np.arange(n_points), np.array([0, n_points]))
            sizes = _measure_weights(W, X, hinges, alpha, gains)
        masses = np.array([[np.abs(machine.coef).sum(), machine.coef.sum()]], np.float64)
        at_hinges = scores[hinges.row], error[hinges.row]
        b = np.array([machine.intercept], np.float64)
        table = _judge(hinges, len(scores), stated, masses, *at_hinges, b, sizes, gains)
        figures: Any = *table[0].tolist(), scores, error + EPS * abs(machine.intercept)
        return MachineCheck(*figures)


class HeldKernel:
    """The kernel matrix of a few points, by columns, formed once for all the machines on them."""

    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        self.matrix, self.rounding = kernel._own_matrix(X)
        self.lengths = kernel._lengths(X)


def check_machines(
    X: Matrix, hinges: Hinges, coef: Array, intercepts: Array, given: HeldKernel | Array
) -> tuple[Array, Array]:
    """As `check_machine`, for many at once: their table of `FINDINGS`, and f − b at each hinge.

    `coef` has a β for each hinge. `given` is the kernel on X, for w = Σβφ, or each machine's w.
    """
    with np.errstate(all="ignore"):
        stated, edges = (hinges.sign * coef).clip(0.0, hinges.cap), hinges.stretches
        alpha, gains = hinges.feasible(stated)
        if isinstance(given, HeldKernel):
            (scores, error), sizes = np.empty((2, len(coef))), np.empty((len(gains), 4))
            kernel = given.matrix, given.lengths, given.rounding
            loops.measure_expansions(*kernel, hinges.arrays, coef, alpha, scores, error, sizes)
        else:
            scores, error = _linear_scores(X, given, hinges.row, edges)
            sizes = _measure_weights(given, X, hinges, alpha, gains)
        machine = np.repeat(np.arange(len(gains)), np.diff(edges))
        masses = np.empty((len(gains), 2))
        masses.T[:] = [np.bincount(machine, part, len(gains)) for part in (np.abs(coef), coef)]
        table = _judge(hinges, X.shape[0], stated, masses, scores, error, intercepts, sizes, gains)
    return table, scores


def _judge(hinges: Hinges, n_points: int, *figures: Array) -> Array:
    table, ends = np.empty(hinges.n_machines, FINDINGS), np.zeros((n_points, 2))
    arguments: Any = *figures, ends, table
    loops.judge(hinges.arrays, bool(hinges.intercept), hinges.largest_loss, *arguments)
    return table


def _measure_expansion(
    kernel: Kernel, machine: Machine, X: Matrix, hinges: Hinges, alpha: Array, workers: Workers
) -> tuple[Array, Array, Array]:
    """For w = Σ coefⱼφ(supportⱼ): one pass over K(X, support), if the multipliers fit the rows."""
    basis, coef, matches = kernel._embed(machine.support), machine.coef, machine.matches
    lengths, matched = kernel._lengths(X), matches >= 0
    scores = accurate_kernel_dot(X, basis, coef, workers)
    at_support = np.empty(len(coef))
    at_support[matched] = scores[matches[matched]]
    at_support[~matched] = accurate_kernel_dot(machine.support[~matched], basis, coef, workers)
    # Copies of a point with opposite labels cancel, so they are added up first.
    stored = np.bincount(matches[matched], coef[matched], len(scores))
    copies = np.bincount(matches[matched]).max(initial=0)
    norm = float(np.sum(coef * at_support))
    # Each kernel value is off by `rounding` times the lengths of its two points.
    mass = np.abs(coef) * kernel._lengths(machine.support)
    error = (basis.rounding + EPS) * mass.sum()
    norm_error = float(error * (np.abs(stored) @ lengths + mass[~matched].sum()))
    norm_error += PAIRWISE_ERROR * float(np.abs(coef) @ np.abs(at_support))

    # Σβ is zero only to within PAIRWISE_ERROR of Σα. Scaling one side down by that share makes it
    # exact, and moves Σβφ by at most `balancing`.
    beta = np.bincount(hinges.row, hinges.sign * alpha, len(scores))
    balancing = PAIRWISE_ERROR * float(alpha @ lengths[hinges.row])
    moved = float(np.abs(beta - stored) @ lengths + mass[~matched].sum()) + balancing
    moved += sum_error(copies) * mass.sum()
    length = math.sqrt(abs(norm) + norm_error)
    if moved <= 1e-10 * mass.sum():
        dual_norm = (length + moved) * (length + moved)
    else:
        used = np.flatnonzero(beta)
        points = kernel._embed(X[used])
        terms = beta[used] * accurate_kernel_dot(X[used], points, beta[used], workers)
        dual_norm = abs(float(terms.sum())) + PAIRWISE_ERROR * float(np.abs(terms).sum())
        dual_norm += float((points.rounding + EPS) * (np.abs(beta) @ lengths) ** 2)
        dual_norm = np.square(np.sqrt(dual_norm) + balancing)
    return scores, error * lengths, np.array([[norm, norm_error, dual_norm, moved]])


def _linear_scores(X: Matrix, W: Array, points: Array, edges: Array) -> tuple[Array, Array]:
    """w·x at each machine's stretch of `points`, and how far rounding may have moved it."""
    if W.shape != (len(edges) - 1, X.shape[1]):
        raise ValueError(f"coef_ has shape {W.shape}, and X has {X.shape[1]} columns.")
    scores, error = np.empty(len(points)), np.empty(len(points))
    loops.row_scores(flat_rows(X), np.array(W, np.float64, order="C"), points, edges, scores, error)
    return scores, error


def _measure_weights(W: Array, X: Matrix, hinges: Hinges, alpha: Array, gains: Array) -> Array:
    """For an explicit w. With Σβ = 0, Xᵀβ may be taken about any origin, so offsets drop out."""
    W, totals, slack = np.asarray(W, np.float64), np.zeros(W.shape), np.zeros(W.shape)
    scratch, centre = np.empty((2, W.shape[1])), bool(hinges.intercept)
    loops.column_totals(flat_rows(X), hinges.arrays, alpha, centre, scratch, totals, slack)
    bounds, sizes = np.abs(totals) + slack, np.zeros((len(W), 4))
    # ‖w‖² is a pairwise sum, and the allowance of the losses' sum covers it.
    sizes[:, 0], sizes[:, 2] = np.square(W, order="C").sum(axis=1), np.square(bounds).sum(axis=1)
    sizes[:, 3] = np.sqrt(np.square(W - totals).sum(axis=1))
    if len(W) > 1 or not alpha.any():
        return sizes
    # In a column with huge values, the last bit of β is enough to spoil Xᵀβ.
    coarse, bound = np.flatnonzero(slack[0] ** 2 > 1e-12 * abs(gains[0])), bounds[0]
    if 0 < len(coarse) <= _MOST_COARSE_COLUMNS:
        refined, shift = _with_more_digits(X[:, coarse], W[0, coarse], hinges, alpha)
        # The change of β, of size `shift`, also moves the other columns' sums, and the gain.
        bound += 2 * shift * np.maximum(dense(X.max(axis=0)), -dense(X.min(axis=0)))
        bound[coarse] = refined
        steepest = np.abs(hinges.target - hinges.middle) + 2 * hinges.softness * alpha
        sizes[0, 2] = min(sizes[0, 2], float(bound @ bound) + 2 * shift * float(steepest.max()))
    return sizes


def _with_more_digits(
    X: Matrix, wanted: Array, hinges: Hinges, alpha: Array
) -> tuple[Array, float]:
    """A bound on |Xᵀ(β + δ)| for a feasible β + δ that brings it near `wanted`, and Σ|δ|.

    δ is kept apart from β, as its lower digits, and the sums are in twice the working precision.
    """
    used = np.flatnonzero(alpha)
    beta, room = (hinges.sign * alpha)[used], np.minimum(alpha, hinges.cap - alpha)[used]
    A = np.column_stack([dense(X[hinges.row[used]]), np.full(len(used), float(hinges.intercept))])

    def sums(delta: Array) -> Array:
        high, low = weighted_row_sums(A, (beta[:, None], delta[:, None]))
        return np.ravel(high + low)

    origin = np.append(A[room.argmax(), :-1], 0.0) * hinges.intercept
    directions = (A - origin) * room[:, None]
    size = np.linalg.norm(directions, axis=0) + TINY
    delta = np.zeros(len(used))
    for _ in range(2):
        missing = np.append(wanted, 0.0) - sums(delta)
        missing = (missing - origin * missing[-1]) / size
        if not (np.isfinite(missing).all() and np.isfinite(size).all()):
            return np.full(len(wanted), np.inf), np.inf
        delta += room * np.linalg.lstsq((directions / size).T, missing)[0]
    delta = delta.clip(-room / 2, room / 2)
    # The bound of Ogita, Rump and Oishi on sums in twice the precision.
    error = (len(used) + 2) * EPS * (np.abs(A).T @ (EPS * len(used) * np.abs(beta) + np.abs(delta)))
    total = np.abs(sums(delta)) * (1 + EPS) + error
    # What is left of Σβ goes by scaling the heavier side down.
    imbalance = float(total[-1])
    bound = total[:-1] + imbalance * np.abs(A[:, :-1]).max(axis=0)
    return bound, float(np.abs(delta).sum()) + imbalance
