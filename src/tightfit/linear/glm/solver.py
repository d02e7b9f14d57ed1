"""Proximal Newton for any loss, penalty and source of rows.

A step is exact, proximal on a working set, or by conjugate gradients. Each kind gives the step and
its gain to first order, and adds its work to the history.
"""

import copy
from collections.abc import Iterator
from functools import partial
from operator import attrgetter

import numpy as np
from scipy import linalg, sparse

from tightfit.core.types import Array
from tightfit.linear.glm.newton import (
    GLMIterate,
    History,
    Proposer,
    first_iterate,
    newton_points,
    to_model,
)
from tightfit.linear.glm.problem.check import TIE, CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import Entries, Model, entries_of, whitened_gram
from tightfit.linear.glm.truncated import TruncatedSteps
from tightfit.numerics.cholesky import damped_solve
from tightfit.numerics.design import Design
from tightfit.numerics.l1_quadratic import ColumnHessian, minimise_l1_quadratic

MAX_ITER = 1000
# Up to this many unknowns, forming the whole Hessian is the quickest way to a step.
_MOST_EXACT_UNKNOWNS = 150
# A column of which the others leave less than this share needs a whitened basis.
_LEAST_PIVOT = 1e-9
# A part of a row's loss that is smaller than this may be on its way to zero.
_VANISHING = 1e-7
# Ordinary data needs fewer steps than this. Each further round is about twice as long.
_ROUND = 40
# Up to so many rows for each column may be separable. Steps towards that gain at least this share.
_FEW_ROWS, _SEPARATING_GAIN = 10, 0.01
# An L1 penalty is light if it is this many times less than one row's share of a gradient.
_LIGHT = 3
# A path starts this far below the strength that allows no step, and falls by this ratio.
_PATH_START, _PATH_RATIO = 30, 10
# Each stage ends when a step gains less than this share.
_PATH_GAIN = 1e-5
# The working set holds the nonzero entries, and as many of the worst violators or this many.
_FEWEST_NEW = 50
# The most entries for which a dense Hessian is formed.
_MOST_DIRECT_DENSE = 3000
_MOST_DIRECT_SPARSE = 1000


def solve_glm(
    problem: GLMProblem, tol: float, max_iter: int, history: History, start: Model | None = None
) -> CheckedModel:
    """Run Newton's method in rounds, and between them try to do without the confident rows."""
    with np.errstate(all="ignore"):
        at = first_iterate(problem, start)
        history.add(at.objective)
        if problem.has_l1 and max_iter and _has_few_rows(problem):
            at = _along_path(at, max_iter, history)
        elif _may_separate(problem):
            at = _towards_separation(at, tol, min(max_iter, _ROUND), history)
        while True:
            limit, before = min(max_iter, 2 * history.iterations + _ROUND), history.primal[-1]
            found, at = _solve_round(at, tol, limit, history)
            if found.is_final or history.iterations >= max_iter:
                break
            unfinished = history.iterations >= limit and at.objective < (1 - tol) * before
            if rest := problem.without_confident_rows(problem.evaluate(found.model)):
                attempt, first = History(), first_iterate(rest, found.model)
                attempt.add(first.objective)
                model = _solve_round(first, tol, _ROUND, attempt)[0].model
                history.passes += attempt.passes
                if (rival := problem.check(model, tol)).bounds.primal < found.bounds.primal:
                    found, at = rival, first_iterate(problem, model)
                    history.add(found.bounds.primal)
                    history.dual[-1] = found.bounds.dual
            if found.is_final or not unfinished:
                break
        # Coefficients that cancel may lose everything when they are rounded to the units of X.
        if not found.is_final and not found.bounds.primal <= history.primal[0]:
            return problem.check(to_model(problem, first_iterate(problem, None).theta), tol)
        return found


def examine(problem: GLMProblem, model: Model, tol: float) -> tuple[CheckedModel, Model]:
    """The verdict on a given model, with the solver's help if need be; and the best model seen."""
    found = problem.check(model, tol)
    if found.is_final:
        return found, model
    best = solve_glm(problem, tol / 100, MAX_ITER, History(), model)
    return problem.check(model, tol, best.model, best.ray), best.model


def _has_few_rows(problem: GLMProblem) -> bool:
    """Whether the columns are many, and may well fit every row."""
    design = problem.design
    large = design.in_one_place and design.width > _MOST_EXACT_UNKNOWNS
    return large and design.n_rows <= _FEW_ROWS * design.width


def _may_separate(problem: GLMProblem) -> bool:
    return bool(problem.loss.n_classes and not problem.penalised and _has_few_rows(problem))


def _towards_separation(at: GLMIterate, tol: float, max_iter: int, history: History) -> GLMIterate:
    """Look for separation by conjugate gradients, since proving it needs no factorisation."""
    steps = TruncatedSteps(at.problem, tol, np.float64, history, damp_rare=True)
    return next(newton_points(at, steps, _SEPARATING_GAIN, max_iter, history))[0]


def _along_path(start: GLMIterate, max_iter: int, history: History) -> GLMIterate:
    """Approach a light L1 penalty through heavier ones, which keep the working set small.

    The whole path counts as one iteration, since its objectives are not the problem's.
    """
    problem, held, at, path = start.problem, start.problem.threshold > 0, start, History()
    ratio = np.max(np.abs(start.gradient[held]) / problem.threshold[held, None], initial=0.0)
    first = ratio / _PATH_START
    if not _LIGHT * max(problem.design.n_rows, _PATH_START) < ratio < np.inf:
        return start
    path.add(start.objective)
    for factor in np.geomspace(first, 1, 1 + round(np.log(first) / np.log(_PATH_RATIO))):
        heavier = copy.copy(problem)
        heavier.threshold = factor * problem.threshold
        at = GLMIterate(heavier, at.theta)
        # Until the entries in use have adjusted, most others only seem to be needed.
        for grow, steps in ((False, 1), (True, max_iter)):
            step, limit = partial(proximal_step, path, grow=grow), path.iterations + steps
            at = next(newton_points(at, step, _PATH_GAIN, limit, path))[0]
    history.passes += path.passes
    at = min(start, GLMIterate(problem, at.theta), key=attrgetter("objective"))
    history.add(at.objective)
    return at


def _solve_round(
    start: GLMIterate, tol: float, max_iter: int, history: History
) -> tuple[CheckedModel, GLMIterate]:
    """Try the kinds of step, cheapest first, until the checker reaches a verdict."""
    problem = start.problem
    for propose, goal in _kinds_of_step(problem, tol, history):
        for at, step in newton_points(start, propose, goal, max_iter, history):
            shorten = not (at.separates and _may_separate(problem))
            model = to_model(problem, at.theta if step is None else at.theta + step, shorten)
            found = problem.check(model, tol)
            if "separation" in found.certificate.details and not found.bounds.primal:
                found = problem.check(_scaled_back(problem, model), tol)
            if not (found.is_final or problem.penalised) and (ray := _ray(at)) is not None:
                found = problem.check(model, tol, ray=ray)
            if found.is_final and step is not None:
                history.add(found.bounds.primal)
            history.dual[-1] = found.bounds.dual
            if found.is_final:
                return found, at
        if history.iterations >= max_iter:
            break
        start = at
    return found, at


def _scaled_back(problem: GLMProblem, model: Model) -> Model:
    """For a model whose loss underflows. A power of two keeps it separating the rows exactly."""
    losses = problem.evaluate(model).losses
    least = problem.design.over_parts(lambda part: losses(part).least_margin(), min)
    # The least margin ends up between 32 and 64.
    exponent = 6 - np.frexp(least)[1]
    return np.ldexp(model[0], exponent), np.ldexp(model[1], exponent)


def _kinds_of_step(
    problem: GLMProblem, tol: float, history: History
) -> Iterator[tuple[Proposer, float]]:
    """Each with the relative gain below which its points are checked."""
    design = problem.design
    # Where a pass is cheap, one more step buys the coefficients many digits.
    goal = 1e-3 * tol if design.in_one_place else tol
    if problem.has_l1:
        yield partial(proximal_step, history), goal
        return
    if design.in_one_place:
        large = problem.n_unknowns > _MOST_EXACT_UNKNOWNS and problem.penalised
        if problem.penalised and problem.n_outputs == 1 and not large:
            yield partial(plain_step, history), goal
        if large and not design.is_sparse:
            yield TruncatedSteps(problem, tol, np.float32, history), 0.0
        if not problem.can_factorise or (large and design.is_sparse):
            yield TruncatedSteps(problem, tol, np.float64, history), 0.0
    if problem.can_factorise:
        yield partial(exact_step, history), goal
    elif problem.penalised:
        yield TruncatedSteps(problem, 1e-4 * tol, np.float64, history), 0.0


def _ray(at: GLMIterate) -> Array | None:
    """A direction that harms no row: the part of θ that moves only the margins that vanish.

    Any margin that the resulting direction would harm is held as well, and the search repeated.
    """
    problem, losses, design = at.problem, at.losses, at.problem.design
    if not problem.can_factorise:
        return None
    loss, white, contrasts = problem.loss, problem.whitening, problem.contrasts
    position = (white.factor @ at.theta @ contrasts).T.ravel()
    rejected: list[tuple[Array, float]] = []

    def held_gram(part: Design) -> Array:
        held = ~losses(part).vanishing(_VANISHING * problem.unit)
        for ray, tie in rejected:
            held |= loss.margins(part.y, part.times(ray)) < -tie

        def squares(rows: slice) -> Array:
            ones = np.ones((rows.stop - rows.start, 1))
            M = np.stack([loss.margins(part.y[rows], ones * unit) for unit in contrasts.T], axis=2)
            return np.asarray((M * held[rows, :, None]).transpose(0, 2, 1) @ M / held.shape[1])

        return whitened_gram(part, white.basis, contrasts, squares)

    for _ in position:
        values, vectors = linalg.eigh(design.over_parts(held_gram))
        flat = vectors[:, values <= 1e-13]
        if not flat.size:
            break
        ray = problem.from_whitened(flat @ (flat.T @ position))
        least, greatest = problem.margin_range(ray)
        if not least < -TIE * greatest:
            return ray
        if rejected and np.array_equal(ray, rejected[-1][0]):
            break
        rejected.append((ray, TIE * greatest))
    return None


def plain_step(history: History, at: GLMIterate) -> tuple[Array, float]:
    """Factorise the Hessian of one output in the columns as they are, at a third of the cost.

    It gives up where they are too nearly dependent for that.
    """
    problem, design = at.problem, at.problem.design
    H = design.weighted_gram(design.weight * at.losses(design).curvature[:, 0])
    diagonal = H.ravel("K")[:: len(H) + 1]
    diagonal += problem.sqrt_penalty**2
    if problem.origin.size:
        H += np.outer(problem.origin_row, problem.origin_row)
    history.passes += 1 + _hessian_passes(problem, len(H))
    R, step, failed = linalg.lapack.dposv(H, -at.gradient, lower=True)
    if failed or not (R.diagonal() ** 2 / diagonal).min() > _LEAST_PIVOT:
        return at.theta, 0.0
    return step, -float(np.vdot(step, at.gradient))


def exact_step(history: History, at: GLMIterate) -> tuple[Array, float]:
    """Factorise the whole Hessian, in a basis where the columns are orthonormal."""
    if at.separates:
        return at.theta, 0.0
    history.passes += 1 + _hessian_passes(at.problem, len(at.hessian))
    step = -at.problem.from_whitened(damped_solve(at.hessian, at.problem.to_whitened(at.gradient)))
    return step, -float(np.vdot(step, at.gradient))


def proximal_step(history: History, at: GLMIterate, grow: bool = True) -> tuple[Array, float]:
    """The step to the minimum of Newton's model plus the L1 term."""
    problem, design, step = at.problem, at.problem.design, np.zeros_like(at.theta)
    entries = entries_of(_working_set(at, grow))
    g, start, threshold = -at.gradient[entries], at.theta[entries], problem.threshold[entries[0]]
    ridge = problem.sqrt_penalty[entries[0]] ** 2
    if not len(g):
        return step, 0.0
    most = _MOST_DIRECT_SPARSE if design.is_sparse else _MOST_DIRECT_DENSE
    if len(g) <= most or not design.in_one_place:
        H = problem.entry_hessian(at.losses, entries)
        H[np.diag_indices_from(H)] += ridge
        x = minimise_l1_quadratic(H, g, start, threshold)
    else:
        x = minimise_l1_quadratic(_column_hessian(at, entries, ridge), g, start, threshold, 0.01)
    history.passes += 1 + _hessian_passes(problem, min(len(g), most))
    step[entries] = x - start
    return step, float(np.sum(g * (x - start) - threshold * (np.abs(x) - np.abs(start))))


def _working_set(at: GLMIterate, grow: bool) -> Array:
    problem, chosen = at.problem, at.theta != 0
    excess = np.where(chosen, 0.0, np.abs(at.gradient) - problem.threshold[:, None]).ravel()
    violators = np.flatnonzero(excess > 0)
    count = int(np.count_nonzero(chosen))
    if at.is_cheap and not problem.sqrt_penalty.any():
        # Entries beyond the Hessian's rank would only be dropped again, one at a time.
        count = min(count, int(np.count_nonzero(at.losses(problem.design).curvature)) - count)
    count = max(count, _FEWEST_NEW) if grow else 0
    chosen.flat[violators[np.argsort(-excess[violators], kind="stable")[:count]]] = True
    if problem.free_intercept:
        # Of several intercepts one stays put, since moving them all changes nothing.
        chosen[-1] = np.arange(problem.n_outputs) >= (problem.n_outputs > 1)
    return np.asarray(chosen)


def _column_hessian(at: GLMIterate, entries: Entries, ridge: Array) -> ColumnHessian:
    """The softmax's diag(p) − ppᵀ takes a copy of the rows for each class, and one more for ppᵀ."""
    design, (used, positions) = at.problem.design, np.unique(entries[0], return_inverse=True)
    blocks = design.blocks.map(lambda rows: sparse.csr_array(design.block(rows)[:, used]))
    At, loss = sparse.vstack(blocks, format="csr").T.tocsr()[positions], at.losses(design)
    if loss.n_outputs == 1:
        return ColumnHessian(At, design.weight * loss.curvature[:, 0], ridge)
    p, by_class = loss.probabilities.T, [At[entries[1] == k] for k in range(loss.n_outputs)]
    shared = sparse.vstack([part * p[k] for k, part in enumerate(by_class)])
    At = sparse.hstack([sparse.block_diag(by_class), shared], format="csr")
    return ColumnHessian(At, np.append(design.weight * p, -design.weight), ridge)


def _hessian_passes(problem: GLMProblem, unknowns: int) -> float:
    """The arithmetic of a Hessian in so many unknowns, in gradients over all rows."""
    design = problem.design
    return float(design.extent[3].mean() * unknowns**2 / (4 * design.width * problem.n_outputs))
