"""Fitting one machine: run a solver, let the checker judge, and go on in more digits if need be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.threads import Workers
from tightfit.core.types import Array, Matrix
from tightfit.kernel.svm.hard_margin import RESOLUTION, refuse_contradictions, refuse_overlap
from tightfit.kernel.svm.problem.checker import Audit, Machine, audit
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.box import Box, Iterate
from tightfit.kernel.svm.solver.newton import newton_iterates
from tightfit.kernel.svm.solver.working_set import Remedy, WorkingSetSolver
from tightfit.numerics.kernels.formulas import Kernel, LinearKernel
from tightfit.numerics.kernels.gram import Features
from tightfit.numerics.row_blocks import row_products, take_rows
from tightfit.proof.rounding import EPS

# Iterates that together gain under 2%, after which rounding is taken to have stopped a solver.
_KERNEL_PATIENCE = 10
_NEWTON_PATIENCE = 300


@dataclass(frozen=True)
class Settings:
    """What the machines of one fit share. `definite`: the kernel is known to be PSD."""

    kernel: Kernel
    definite: bool
    tol: float
    max_iter: int
    workers: Workers
    progress: Progress


@dataclass(frozen=True)
class Trained:
    """A machine, its multiplier on each hinge, and the checker's findings."""

    machine: Machine
    alpha: Array
    audit: Audit
    steps: int


class _Settled(NamedTuple):
    """The best of the models f = stretch·⟨w, φ⟩ + b that an iterate's w offers."""

    stretch: float
    b: float
    primal: float


def train(X: Matrix, hinges: Hinges, settings: Settings) -> Trained:
    """The best machine that can be found on the points X."""
    small = X.shape[0] <= 2500 and X.shape[1] <= 64
    with settings.workers.taking_turns(small), np.errstate(over="ignore", invalid="ignore"):
        return _Training(X, hinges, settings).run()


class _Training:
    def __init__(self, X: Matrix, hinges: Hinges, settings: Settings) -> None:
        self.X, self.hinges, self.settings = X, hinges, settings
        self.linear = isinstance(settings.kernel, LinearKernel)
        self.positive = hinges.sign > 0
        classifier = np.array_equal(hinges.sign, hinges.target)
        self.stretchable = (
            classifier and hinges.intercept and settings.definite and not hinges.squared
        )
        cap = np.minimum(hinges.cap, self._endless_cap())
        self.box = Box(np.where(self.positive, 0.0, -cap), cap * self.positive, hinges.target)
        weights = np.zeros(X.shape[1]) if self.linear else None
        self.start = Iterate(np.zeros(len(hinges)), -hinges.target, 0, weights)

    def _endless_cap(self) -> float:
        """A finite stand-in for no cap, past the multipliers that float64 could resolve."""
        if self.linear or not self.hinges.hard:
            return 1e100
        return 2 / (RESOLUTION * (float(self.lengths.max()) ** 2 or 1.0))

    def run(self) -> Trained:
        hinges = self.hinges
        if not len(hinges) or (hinges.intercept and abs(hinges.sign.sum()) == len(hinges)):
            # With hinges on one side only, the intercept alone clears them all.
            b = hinges.target[(hinges.sign * hinges.target).argmax()] if len(hinges) else 0.0
            return self._check(self.start, 1.0, float(b))
        if hinges.hard:
            refuse_contradictions(hinges)
        return self._by_newton() if self.linear else self._by_working_sets()

    def _by_newton(self) -> Trained:
        hinges = self.hinges
        iterates = newton_iterates(
            self.X,
            hinges.row,
            self.box,
            softness=1 / (2 * hinges.cost) if hinges.squared else None,
            intercept=hinges.intercept,
        )
        limited = islice(iterates, self.settings.max_iter)
        # Newton's last steps are cheap in digits, so it aims well below the tolerance.
        found = self._follow(self.start, limited, 0.01, _NEWTON_PATIENCE)
        assert found.weights is not None
        scores = row_products(self.X, found.weights)[hinges.row]
        gradient = scores - hinges.target
        shift = float(np.median(found.gradient - gradient))  # the solver's centring, which b undoes
        b = (found.intercept or 0.0) + shift if hinges.squared and hinges.intercept else None
        return self._judge(replace(found, gradient=gradient, intercept=b))[0]

    def _by_working_sets(self) -> Trained:
        """Each stage starts from the checker's exact scores, which mend the last one's rounding."""
        settings, state = self.settings, self.start
        # Spare digits are cheap on few rows; on many, leave room for float32's error and no more.
        aim = float(np.interp(len(self.hinges), (500, 1000, 4000), (0.01, 0.3, 0.8)))
        results, crawled = [], False
        for features, remedy in self._stages():
            if crawled and remedy == "stop":
                continue
            steps_left = settings.max_iter - state.steps
            solver = WorkingSetSolver(features, self.box, settings.workers, steps_left, remedy)
            iterates = solver.iterates(state.beta, state.gradient, aim * settings.tol)
            found = self._follow(replace(state, steps=0), iterates, aim, _KERNEL_PATIENCE)
            trained, exact = self._judge(replace(found, steps=state.steps + found.steps))
            # Where float32 could not tell K from an indefinite matrix, its work is thrown away.
            misled = remedy == "stop" and self._dual(exact) < self._dual(state)
            state = replace(state, steps=exact.steps) if misled else exact
            results.append(trained)
            finished = self._gap(trained) <= settings.tol or not settings.definite
            hopeless = (
                remedy != "stop" and trained.audit.allowance > settings.tol * trained.audit.primal
            )
            if finished or hopeless or state.steps >= settings.max_iter:
                break
            aim, crawled = aim / 3, solver.crawling or misled
        return replace(min(reversed(results), key=self._gap), steps=state.steps)

    def _stages(self) -> Iterator[tuple[Features, Remedy]]:
        """Two stages in float32, where that is safe, and two in float64."""
        kernel, X = self.settings.kernel, take_rows(self.X, self.hinges.row)
        quick = kernel._embed_quickly(X)
        if quick is not None:
            yield quick, "stop"
            yield quick, "stop"
        remedy: Remedy = "newton" if self.settings.definite else "continue"
        yield from 2 * [(kernel._embed(X), remedy)]

    def _follow(
        self, best: Iterate, iterates: Iterator[Iterate], aim: float, patience: int
    ) -> Iterate:
        """The best iterate of a run that stops at a gap of `aim`·tol, or when it gains no more."""
        settings = self.settings
        least = milestone = math.inf
        highest, idle, steps = -math.inf, 0, best.steps
        for iterate in iterates:
            settings.workers.checkpoint()
            if iterate.intercept is None:
                iterate = replace(iterate, intercept=self._best_intercept(iterate))
            steps, primal, dual = iterate.steps, self._settle(iterate).primal, self._dual(iterate)
            if self.hinges.hard and math.isinf(primal):
                norm = self._norm(iterate)
                refuse_overlap(settings.kernel, self.X, self.hinges, iterate.beta, norm)
            gap = math.inf if math.isinf(primal) else (primal - dual) / (abs(primal) or 1.0)
            settings.progress.update(f"{steps:,} steps, relative gap about {gap:.1e}")
            if gap < 0.98 * milestone or dual > highest + 0.02 * min(abs(dual), primal - dual):
                milestone, highest, idle = min(gap, milestone), max(dual, highest), 0
            idle += 1
            if gap <= least:
                best, least = iterate, gap
            if (
                gap <= aim * settings.tol
                or idle > patience
                or self._drowned(iterate, primal - dual)
            ):
                break
        return replace(best, steps=steps)

    def _drowned(self, iterate: Iterate, gap: float) -> bool:
        """Whether rounding in the kernel's sums is as large as the gap that is left."""
        if self.linear:
            return False
        return gap < EPS * float(np.abs(iterate.beta) @ self.lengths) ** 2 / 10

    @cached_property
    def lengths(self) -> Array:
        return np.asarray(self.settings.kernel._lengths(self.X)[self.hinges.row])

    def _norm(self, iterate: Iterate) -> float:
        """‖w‖²."""
        if iterate.weights is not None:
            return float(iterate.weights @ iterate.weights)
        return float(iterate.beta @ (iterate.gradient + self.hinges.target))

    def _dual(self, iterate: Iterate) -> float:
        """The solver's own estimate of the dual, ½‖w‖² − Σβ·(f − t)."""
        residual = iterate.gradient + (iterate.intercept or 0.0)
        reached = self._norm(iterate) / 2 - float(iterate.beta @ residual)
        return reached - self.hinges.squaring_cost(iterate.beta) - iterate.mismatch

    def _best_intercept(self, iterate: Iterate) -> float:
        if not self.hinges.intercept:
            return 0.0
        return self.box.best_intercept(self.start.beta, iterate.gradient)

    def _settle(self, iterate: Iterate, error: float = 0.0) -> _Settled:
        """Choose b, and whether to stretch w. `error` is how far the scores may be off.

        Where the classes are separated, stretching w until the least margin is 1 removes all
        slack, and with it the factor C on whatever error is left.
        """
        hinges, norm = self.hinges, self._norm(iterate)
        b = self._best_intercept(iterate) if iterate.intercept is None else iterate.intercept
        shortfall = error - hinges.sign * (iterate.gradient + b)
        plain = _Settled(1.0, b, norm / 2 + hinges.loss(shortfall))
        if not self.stretchable:
            return plain
        scores = iterate.gradient + hinges.target
        above, below = float(scores[self.positive].min()), float(scores[~self.positive].max())
        if not above - below > 2 * error:
            return plain
        stretch = 2 / (above - below - 2 * error)
        stretched = _Settled(stretch, -stretch * (above + below) / 2, stretch * stretch * norm / 2)
        fits = (stretch * np.abs(iterate.beta) <= hinges.cost).all()
        return stretched if fits and stretched.primal < plain.primal else plain

    def _judge(self, iterate: Iterate) -> tuple[Trained, Iterate]:
        """The iterate as a checked machine, and the iterate with the checker's exact gradient."""
        stretch, b, _ = self._settle(iterate)
        trained = self._check(iterate, stretch, b)
        gradient = trained.audit.scores / stretch - self.hinges.target
        exact = replace(
            iterate, gradient=gradient, intercept=iterate.intercept if self.linear else None
        )
        if self.hinges.hard or self._gap(trained) > self.settings.tol:
            error = 3 * float(trained.audit.score_error.max()) / stretch
            stretch, b, _ = self._settle(exact, error)
            if stretch != 1.0:
                trained = self._check(exact, stretch, b)
        return trained, exact

    def _check(self, iterate: Iterate, stretch: float, b: float) -> Trained:
        hinges, settings = self.hinges, self.settings
        beta = stretch * iterate.beta
        used = np.flatnonzero(beta)
        weights = None if iterate.weights is None else stretch * iterate.weights
        machine = Machine(
            take_rows(self.X, hinges.row[used]), hinges.row[used], beta[used], b, weights
        )
        found = audit(settings.kernel, machine, self.X, hinges, settings.workers)
        return Trained(machine, np.abs(beta), found, iterate.steps)

    def _gap(self, trained: Trained) -> float:
        gap = trained.audit.bounds().relative_gap(self.settings.tol)
        return math.inf if math.isnan(gap) else gap
