"""Fitting one machine: run a solver, let the checker judge, and go on in more digits if need be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelSettings
from tightfit.kernel.svm.problem.check import Machine, MachineCheck, check_machine
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.box import BoxProgram, DualIterate
from tightfit.kernel.svm.solver.newton import newton_iterates
from tightfit.kernel.svm.solver.working_set import OnStall, WorkingSetSolver
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.kernels.gram import Features
from tightfit.numerics.row_blocks import column_ranges, combine_rows, row_products, take_rows
from tightfit.proof.rounding import EPS

# A squared distance found through a kernel is all rounding below this share of the kernel's size.
_RESOLUTION = 1e-13
# Iterates that together gain under 2%, after which rounding is taken to have stopped a solver.
_KERNEL_PATIENCE = 10
_NEWTON_PATIENCE = 300


class NotSeparableError(ValueError):
    """A hard margin was asked for, and the classes overlap, as far as float64 can tell.

    Attributes
    ----------
    witness : ndarray of shape (n_samples,)
        Weights on the training rows that sum to 1 over one class and to −1 over the other. The two
        weighted means of φ(x) are the same point, so no hyperplane has them on opposite sides.
    distance : float
        How far apart the two means are. No margin can be wider, and a narrower one is
        lost in rounding.
    """

    def __init__(self, message: str, witness: Array, distance: float) -> None:
        super().__init__(message)
        self.witness = witness
        self.distance = distance

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.args[0], self.witness, self.distance)

    def _explained(self, witness: Array, labels: Array, linear: bool) -> "NotSeparableError":
        """The solver's error, with a message, and its witness moved to the caller's rows."""
        (first, second), rows = labels.tolist(), np.flatnonzero(witness).tolist()
        listed = ", ".join(map(str, rows[:8])) + (", ..." if len(rows) > 8 else "")
        exact = linear or self.distance == 0
        doubt = "" if exact else ", or only by a margin that float64 cannot resolve"
        remedy = "" if exact else ", scale the columns or choose a more flexible kernel"
        message = (
            f"The classes {first!r} and {second!r} are not separable with this kernel{doubt}. "
            f"A weighted mean of one class's rows lies within {self.distance:.1g} of one of the "
            f"other's (rows {listed}; the weights are this error's `witness`). "
            f"Use a finite C{remedy}."
        )
        return NotSeparableError(message, witness, self.distance)


def _refuse_overlap(kernel: Kernel, X: Matrix, hinges: Hinges, beta: Array, norm: float) -> None:
    """Raise if these multipliers are a witness, as they become when they grow and ‖w‖² does not."""
    alpha, _ = hinges.feasible(np.abs(beta))
    if not alpha.any():
        return
    half_mass = alpha.sum() / 2
    witness = hinges.sign * alpha / half_mass
    used = np.flatnonzero(witness)
    rows, weights = hinges.row[used], witness[used]
    if isinstance(kernel, LinearKernel):
        # Column by column, so that a column in small units can still separate the classes.
        difference, _ = combine_rows(X, rows, weights, centre=True)
        if (np.abs(difference) <= 1e-12 * column_ranges(X)).all():
            raise NotSeparableError("", witness, float(np.linalg.norm(difference)))
        return
    resolution = _RESOLUTION * float(np.abs(weights) @ kernel._lengths(X[rows])) ** 2
    if norm / half_mass**2 <= resolution:
        points = kernel._embed(X[rows])
        squared = float(weights @ points.dot(points, weights))
        if squared <= resolution:
            allowance = points.rounding * resolution / _RESOLUTION
            raise NotSeparableError("", witness, math.sqrt(max(squared, 0.0) + allowance))


@dataclass(frozen=True)
class MachineFit:
    """A machine, its multiplier on each hinge, and the checker's findings."""

    machine: Machine
    alpha: Array
    check: MachineCheck
    steps: int


class _Scaling(NamedTuple):
    """The best of the models f = factor·⟨w, φ⟩ + b that an iterate's w offers."""

    factor: float
    b: float
    primal: float
    scale: float


def train(X: Matrix, hinges: Hinges, settings: KernelSettings) -> MachineFit:
    """The best machine that can be found on the points X."""
    small = X.shape[0] <= 2500 and X.shape[1] <= 64
    with settings.workers.taking_turns(small), np.errstate(over="ignore", invalid="ignore"):
        return _Training(X, hinges, settings).run()


def examine(
    machine: Machine,
    X: Matrix,
    hinges: Hinges,
    settings: KernelSettings,
    hint: MachineCheck | None = None,
) -> MachineCheck:
    """Check a machine. While its own multipliers prove too little, solve afresh for better ones."""
    check = check_machine(settings.kernel, machine, X, hinges, settings.workers)
    check = check.helped_by(hint) if hint else check
    # A model that is off by about tol takes a second, finer solve to decide.
    for share in (0.25, 1e-3) if settings.definite else ():
        if check.bounds().status(settings.tol) != "undecided":
            break
        try:
            fresh = train(X, hinges, replace(settings, tol=share * settings.tol))
        except NotSeparableError:
            break
        check = check.helped_by(fresh.check)
    return check


class _Training:
    def __init__(self, X: Matrix, hinges: Hinges, settings: KernelSettings) -> None:
        self.X, self.hinges, self.settings = X, hinges, settings
        self.linear = isinstance(settings.kernel, LinearKernel)
        self.positive = hinges.sign > 0
        classifier = np.array_equal(hinges.sign, hinges.target)
        self.squared = bool(np.any(hinges.squared))
        self.scalable = classifier and hinges.intercept and settings.definite and not self.squared
        # A finite stand-in for no cap, past the multipliers that float64 could resolve.
        largest = 1e100
        if hinges.hard and not self.linear:
            largest = 2 / (_RESOLUTION * (float(self.lengths.max()) ** 2 or 1.0))
        cap = np.minimum(hinges.cap, largest)
        self.box = BoxProgram(np.where(self.positive, 0, -cap), cap * self.positive, hinges.target)
        weights = np.zeros(X.shape[1]) if self.linear else None
        self.start = DualIterate(np.zeros(len(hinges)), -hinges.target, 0, weights)

    def run(self) -> MachineFit:
        hinges = self.hinges
        if not len(hinges) or (hinges.intercept and abs(hinges.sign.sum()) == len(hinges)):
            # With hinges on one side only, the intercept alone clears them all.
            b = hinges.target[(hinges.sign * hinges.target).argmax()] if len(hinges) else 0.0
            return self._check(self.start, 1.0, float(b))
        if hinges.hard and len(shared := np.flatnonzero(np.bincount(hinges.row) > 1)):
            # One point has both labels. Here the witness has a weight for each hinge.
            raise NotSeparableError("", hinges.sign * (hinges.row == shared[0]), 0.0)
        fit = self._by_newton() if self.linear else self._by_working_sets()
        if self._gap(fit) > self.settings.tol and self.settings.definite and not hinges.hard:
            flat = self._check(replace(self.start, steps=fit.steps), 1.0, self._best_constant())
            if not fit.check.primal <= flat.check.primal:
                return replace(flat, check=replace(flat.check, dual=fit.check.dual))
        return fit

    def _best_constant(self) -> float:
        hinges = self.hinges
        if not (self.squared and hinges.intercept):
            return self._best_intercept(self.start)
        ends = hinges.target.min() - 1, hinges.target.max() + 1
        return float(minimize_scalar(lambda b: hinges.losses(hinges.shortfall(b)).sum(), ends).x)

    def _by_newton(self) -> MachineFit:
        hinges = self.hinges
        iterates = newton_iterates(
            self.X, hinges.row, self.box, softness=hinges.softness, intercept=hinges.intercept
        )
        limited = islice(iterates, self.settings.max_iter)
        # Newton's last steps are cheap in digits, so it aims well below the tolerance.
        found = self._best_of(self.start, limited, 0.01, _NEWTON_PATIENCE)
        assert found.weights is not None
        scores = row_products(self.X, found.weights)[hinges.row]
        gradient = scores - hinges.target
        shift = float(np.median(found.gradient - gradient))  # the solver's centring, which b undoes
        b = (found.intercept or 0.0) + shift if self.squared and hinges.intercept else None
        return self._finish(replace(found, gradient=gradient, intercept=b))[0]

    def _by_working_sets(self) -> MachineFit:
        """Each stage starts from the checker's exact scores, which mend the last one's rounding."""
        settings, tol, state = self.settings, self.settings.tol, self.start
        # Spare digits are cheap on few rows; on many, leave room for float32's error and no more.
        aim = float(np.interp(len(self.hinges), (500, 1000, 4000), (0.01, 0.3, 0.8)))
        results, stalled = [], False
        for features, on_stall in self._stages():
            if stalled and on_stall == "stop":
                continue
            steps_left = settings.max_iter - state.steps
            solver = WorkingSetSolver(
                features, self.hinges.row, self.box, settings.workers, steps_left, on_stall
            )
            iterates = solver.iterates(state.beta, state.gradient, aim * tol)
            found = self._best_of(replace(state, steps=0), iterates, aim, _KERNEL_PATIENCE)
            fit, exact = self._finish(replace(found, steps=state.steps + found.steps))
            # Where float32 could not tell K from an indefinite matrix, its work is thrown away.
            misled = on_stall == "stop" and self._dual(exact) < self._dual(state)
            state = replace(state, steps=exact.steps) if misled else exact
            results.append(fit)
            finished = self._gap(fit) <= tol or not settings.definite
            out_of_digits = on_stall != "stop" and fit.check.allowance > tol * fit.check.scale
            if finished or out_of_digits or state.steps >= settings.max_iter:
                break
            aim, stalled = aim / 3, solver.stalled or misled
        return replace(min(reversed(results), key=self._gap), steps=state.steps)

    def _stages(self) -> Iterator[tuple[Features, OnStall]]:
        """Two stages in float32, where that is safe, and two in float64."""
        kernel, X = self.settings.kernel, self.X
        quick = kernel._embed_quickly(X)
        if quick is not None:
            yield quick, "stop"
            yield quick, "stop"
        on_stall: OnStall = "newton" if self.settings.definite else "continue"
        yield from 2 * [(kernel._embed(X), on_stall)]

    def _best_of(
        self, best: DualIterate, iterates: Iterator[DualIterate], aim: float, patience: int
    ) -> DualIterate:
        """The best iterate of a run that stops at a gap of `aim`·tol, or when it gains no more."""
        settings = self.settings
        least = milestone = math.inf
        highest, idle, steps = -math.inf, 0, best.steps
        for iterate in iterates:
            settings.workers.checkpoint()
            if iterate.intercept is None:
                iterate = replace(iterate, intercept=self._best_intercept(iterate))
            steps, dual = iterate.steps, self._dual(iterate)
            _, _, primal, scale = self._best_scaling(iterate)
            if self.hinges.hard and math.isinf(primal):
                norm = self._norm(iterate)
                _refuse_overlap(settings.kernel, self.X, self.hinges, iterate.beta, norm)
            gap = math.inf if math.isinf(primal) else (primal - dual) / (abs(scale) or 1.0)
            settings.progress.update(f"{steps:,} steps, relative gap about {gap:.1e}")
            if gap < 0.98 * milestone or dual > highest + 0.02 * min(abs(dual), primal - dual):
                milestone, highest, idle = min(gap, milestone), max(dual, highest), 0
            idle += 1
            if gap <= least:
                best, least = iterate, gap
            done = gap <= aim * settings.tol or idle > patience
            if done or self._gap_below_rounding(iterate, primal - dual):
                break
        return replace(best, steps=steps)

    def _gap_below_rounding(self, iterate: DualIterate, gap: float) -> bool:
        """Whether rounding in the kernel's sums is as large as the gap that is left."""
        if self.linear:
            return False
        terms = iterate.beta * self.lengths
        net = np.abs(np.bincount(self.hinges.row, terms)).sum()
        return bool(gap < EPS * np.abs(terms).sum() * net / 10)

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.settings.kernel._lengths(self.X)[self.hinges.row])

    def _norm(self, iterate: DualIterate) -> float:
        """‖w‖²."""
        if iterate.weights is not None:
            return float(iterate.weights @ iterate.weights)
        return float(iterate.beta @ (iterate.gradient + self.hinges.target))

    def _dual(self, iterate: DualIterate) -> float:
        """The solver's own estimate of the dual, ½‖w‖² − Σβ·(f − t)."""
        residual = iterate.gradient + (iterate.intercept or 0.0)
        reached = self._norm(iterate) / 2 - float(iterate.beta @ residual)
        squares = float(self.hinges.softness @ iterate.beta**2) / 2 if self.squared else 0.0
        return reached - squares - iterate.mismatch

    def _best_intercept(self, iterate: DualIterate) -> float:
        if not self.hinges.intercept:
            return 0.0
        return self.box.best_intercept(self.start.beta, iterate.gradient)

    def _best_scaling(self, iterate: DualIterate, error: float = 0.0) -> _Scaling:
        """Choose b, and whether to scale w. `error` is how far the scores may be off.

        Where the classes are separated, scaling w until the least margin is 1 removes all
        slack, and with it the factor C on whatever error is left.
        """
        hinges, norm = self.hinges, self._norm(iterate)
        b = self._best_intercept(iterate) if iterate.intercept is None else iterate.intercept
        shortfall = error - hinges.sign * (iterate.gradient + b)
        plain = _Scaling(1.0, b, *hinges.objective(norm, shortfall))
        if not self.scalable:
            return plain
        scores = iterate.gradient + hinges.target
        above, below = float(scores[self.positive].min()), float(scores[~self.positive].max())
        if not above - below > 2 * error:
            return plain
        factor = 2 / (above - below - 2 * error)
        primal = factor * factor * norm / 2
        scaled = _Scaling(factor, -factor * (above + below) / 2, primal, primal)
        fits = (factor * np.abs(iterate.beta) <= hinges.cost).all()
        return scaled if fits and scaled.primal < plain.primal else plain

    def _finish(self, iterate: DualIterate) -> tuple[MachineFit, DualIterate]:
        """The iterate as a checked machine, and the iterate with the checker's exact gradient."""
        factor, b, *_ = self._best_scaling(iterate)
        fit = self._check(iterate, factor, b)
        gradient = fit.check.scores[self.hinges.row] / factor - self.hinges.target
        kept = iterate.intercept if self.linear else None
        exact = replace(iterate, gradient=gradient, intercept=kept)
        if self.hinges.hard or self._gap(fit) > self.settings.tol:
            error = 3 * float(fit.check.score_error.max()) / factor
            factor, b, *_ = self._best_scaling(exact, error)
            if factor != 1.0:
                fit = self._check(exact, factor, b)
        return fit, exact

    def _check(self, iterate: DualIterate, factor: float, b: float) -> MachineFit:
        hinges, settings = self.hinges, self.settings
        beta = factor * iterate.beta
        used = np.flatnonzero(beta)
        weights = None if iterate.weights is None else factor * iterate.weights
        rows = hinges.row[used]
        machine = Machine(take_rows(self.X, rows), rows, beta[used], b, weights)
        found = check_machine(settings.kernel, machine, self.X, hinges, settings.workers)
        return MachineFit(machine, np.abs(beta), found, iterate.steps)

    def _gap(self, fit: MachineFit) -> float:
        gap = fit.check.bounds().relative_gap(self.settings.tol)
        return math.inf if math.isnan(gap) else gap
