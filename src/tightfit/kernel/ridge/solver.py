"""Solving (K + α/s)·a + b = y: by Cholesky, or by conjugate gradients that never hold K.

With z = a/√s the system is symmetric, (M + α)z = √s·(y − b), for M = diag(√s)·K·diag(√s). An
intercept asks for Σa = 0, so everything is projected on the plane at right angles to √s.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from tightfit.core.blas import blas_threads
from tightfit.core.memory import require_memory
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelSettings
from tightfit.kernel.ridge.problem import Expansion, RidgeCheck, RidgeTargets, check_expansion
from tightfit.numerics.cholesky import cholesky_in_place
from tightfit.numerics.kernels.formulas import MatrixKernel
from tightfit.numerics.kernels.gram import Features, full_gram, kernel_dot, symmetric_dot
from tightfit.proof.certificate import worst_status
from tightfit.proof.rounding import EPS

LARGEST_DIRECT = 3000
# Up to here K takes 2 GB, and Cholesky takes over once iteration has cost as much as it would.
LARGEST_RESCUED = 16_000
_ROWS_PER_STEP_OF_RESCUE = 100
_FACTOR_BYTES = 1.5e9
_MOST_REFINEMENTS = 12
_PIECE = 2048
_PIVOTS_AT_ONCE = 192
_COLUMNS_AT_ONCE = 1024
# A pivot that has kept less than this share of its diagonal entry is mostly rounding.
_SMALLEST_PIVOT = 1e-10


class KernelSystem:
    """M, and the projection that an intercept needs."""

    def __init__(self, points: Matrix, targets: RidgeTargets, settings: KernelSettings) -> None:
        self.points, self.settings = points, settings
        self.features = settings.kernel._embed(points)
        self.sqrt_weight = np.sqrt(targets.totals)
        self.normal = self.sqrt_weight / np.linalg.norm(self.sqrt_weight) * targets.intercept

    def project(self, Z: Array) -> Array:
        """Z without its part along √s, if there is an intercept."""
        return np.asarray(Z - np.outer(self.normal, self.normal @ Z))

    def times(self, Z: Array, features: Features) -> Array:
        """MZ."""
        scale, workers = self.sqrt_weight[:, None], self.settings.workers
        if self.settings.definite:  # another matrix may not even be symmetric
            return np.asarray(scale * symmetric_dot(features, scale * Z, workers))
        return np.asarray(scale * kernel_dot(features, features, scale * Z, workers))

    def matrix(self) -> Array:
        """The projected M, made regular along √s by an eigenvalue of typical size."""
        n = len(self.sqrt_weight)
        require_memory(
            (8.0 if self.settings.definite else 32.0) * n * n,
            f"The kernel matrix of {n:,} rows",
            "The kernels 'rbf', 'laplacian', 'linear' and 'poly' (coef0 >= 0) never hold it.",
        )
        M, q = full_gram(self.features, self.settings.workers), self.normal
        M *= self.sqrt_weight
        M *= self.sqrt_weight[:, None]
        filler = float(np.abs(M.diagonal()).mean()) or 1.0
        if q.any():
            right, left = M @ q, q @ M
            right -= (q @ right + filler) * q
            for rows in spans(n, 256):
                M[rows] -= np.outer(right[rows], q) + np.outer(q[rows], left)
        return M


def solve(points: Matrix, targets: RidgeTargets, settings: KernelSettings) -> tuple[Expansion, int]:
    """Every target's coefficients, and the steps taken. All targets share the passes over K."""
    system, origin = KernelSystem(points, targets, settings), targets.centre() * targets.intercept
    T = system.sqrt_weight[:, None] * targets.means(targets.Y - origin)
    unit = np.ldexp(1.0, np.frexp(np.abs(T).max(axis=0))[1])
    state = _Refinement(system, T / unit, targets.alphas, targets.squares[0] / unit / unit)
    n = len(T)
    held = not settings.definite or isinstance(settings.kernel, MatrixKernel)
    limit, direct = settings.max_iter, held or n <= LARGEST_DIRECT
    with np.errstate(all="ignore"):
        if not direct:
            rescue = n // _ROWS_PER_STEP_OF_RESCUE if n <= LARGEST_RESCUED else limit
            state.iterate(min(limit, rescue))
            direct = n <= LARGEST_RESCUED and state.steps < limit
        if direct:
            state.factorise()
    intercept = origin + unit * state.along / np.linalg.norm(system.sqrt_weight)
    coef = system.sqrt_weight[:, None] * state.Z * unit
    return Expansion(points, np.arange(n), coef, intercept), state.steps


def examine(
    model: Expansion, points: Matrix, targets: RidgeTargets, settings: KernelSettings
) -> list[RidgeCheck]:
    """Check a model. While its own coefficients prove too little, solve for better ones."""
    tol, problem = settings.tol, (points, targets, settings.workers)
    checks = check_expansion(settings.kernel, model, *problem)
    # A model that is off by about tol takes a second, finer solve to decide.
    for share in (0.25, 1e-3) if settings.definite else ():
        if worst_status(check.bounds(tol).status(tol) for check in checks) != "undecided":
            break
        fresh, _ = solve(points, targets, replace(settings, tol=share * tol))
        others = check_expansion(settings.kernel, fresh, *problem)
        checks = [replace(own, other=other) for own, other in zip(checks, others, strict=True)]
    return checks


class _Refinement:
    """The best z so far. Each correction is judged by a fresh residual in float64."""

    def __init__(self, system: KernelSystem, T: Array, alphas: Array, variation: Array) -> None:
        self.system, self.settings = system, system.settings
        self.T, self.alphas, self.variation = T, alphas, variation
        self.Z, self.residual, self.along = np.zeros_like(T), system.project(T), system.normal @ T
        self.constant_objective = _dots(self.residual, self.residual)
        self.dual, self.steps = np.zeros(len(alphas)), 0

    def goal(self, dual: Array) -> Array:
        """The squared residual, which is the gap, at which a target is done."""
        return np.asarray(self.settings.tol / 2 * np.fmin(dual, self.variation + 1e-12 * dual))

    def unfinished(self) -> Array:
        return np.asarray(_dots(self.residual, self.residual) > self.goal(self.dual))

    def correct(self, step: Array) -> bool:
        """Take the step for the targets that it helps. False if it helped none of them much."""
        system, Z = self.system, self.system.project(self.Z + step)
        full = self.T - system.times(Z, system.features) - self.alphas * Z
        residual = system.project(full)
        before, after = _dots(self.residual, self.residual), _dots(residual, residual)
        dual = self.alphas * _dots(Z, self.T + residual)
        # The objective is dual + gap, so a larger residual can still be the better model.
        helped = after < before
        if self.settings.definite:
            helped &= dual + after <= (1 + 1e-12) * self.constant_objective
            helped |= dual + after < self.dual + before
        self.Z[:, helped], self.residual[:, helped] = Z[:, helped], residual[:, helped]
        self.along[helped], self.dual[helped] = (system.normal @ full)[helped], dual[helped]
        return bool((after < before / 4).any())

    def factorise(self) -> None:
        for alpha in np.unique(self.alphas[self.unfinished()]):
            self.settings.progress.update(f"factorising {len(self.T):,} rows, alpha={alpha:g}")
            self.steps += 1
            self._refine(_inverse(self.system, alpha), self.alphas == alpha)

    def _refine(self, inverse: Callable[[Array], Array], which: Array) -> None:
        for _ in range(_MOST_REFINEMENTS):
            step = np.zeros_like(self.Z)
            step[:, which] = inverse(self.residual[:, which])
            if not (self.correct(step) and self.unfinished()[which].any()):
                return

    def iterate(self, limit: int) -> None:
        """Conjugate gradients, with float32 tiles for as long as those make headway."""
        if not (limit and self.unfinished().any()):
            return
        system = self.system
        preconditioner = _Preconditioner(system, float(self.alphas.min()))
        quick = self.settings.kernel._embed_quickly(system.points)
        # The errors of float32 entries add up to a matrix of about this norm.
        error = 1e-6 * np.linalg.norm(system.sqrt_weight) * system.sqrt_weight.max()
        stages = [quick] if quick is not None and error < self.alphas.min() else []
        for features in (*stages, system.features):
            while self.steps < limit and self.unfinished().any():
                if not self.correct(self._conjugate_gradients(features, preconditioner, limit)):
                    break

    def _conjugate_gradients(
        self, features: Features, preconditioner: "_Preconditioner", limit: int
    ) -> Array:
        """One run of conjugate gradients for each target, side by side."""
        step, residual, dual = np.zeros_like(self.Z), self.residual.copy(), self.dual.copy()
        direction, size = np.zeros_like(step), np.ones(len(dual))
        live, noise = self.unfinished(), (100 * EPS) ** 2 * _dots(self.T, self.T)
        while live.any() and self.steps < limit:
            R, alphas = residual[:, live], self.alphas[live]
            smoothed = self.system.project(preconditioner(R, alphas))
            new_size = _dots(R, smoothed)
            P = smoothed + new_size / size[live] * direction[:, live]
            image = self.system.project(self.system.times(P, features)) + alphas * P
            curvature = _dots(P, image)
            length = np.where((curvature > 0) & (new_size > 0), new_size / curvature, 0.0)
            direction[:, live], size[live] = P, new_size
            step[:, live] += length * P
            residual[:, live] -= length * image
            dual[live] += alphas * length * new_size
            gap = _dots(residual, residual)
            live[live] = length > 0
            live &= gap > np.maximum(self.goal(dual) / 2, noise)
            self.steps += 1
            worst = np.fmax.reduce(gap / (gap + dual))
            self.settings.progress.update(f"step {self.steps}, relative gap about {worst:.1e}")
        return step


class _Preconditioner:
    """(FᵀF + α)⁻¹ for any α, where FᵀF is a low-rank part of the projected M."""

    def __init__(self, system: KernelSystem, alpha: float) -> None:
        n, settings = len(system.sqrt_weight), system.settings
        self.workers, self.pieces = settings.workers, spans(n, _PIECE)
        # The factor costs n·rank² and a step n², so this keeps the two in proportion.
        rank = int(min(10 * np.sqrt(n), _FACTOR_BYTES / (8 * n), n))
        settings.progress.update(f"preconditioner of rank {rank:,} for {n:,} rows")
        diagonal = settings.kernel._lengths(system.points) ** 2
        F = pivoted_cholesky(
            system.features, system.sqrt_weight, diagonal, rank, alpha, self.workers
        )
        self.F, along = F, F @ system.normal
        gram = np.zeros((len(F), len(F)))
        for start in range(0, len(self.pieces), 4):
            pieces = self.pieces[start : start + 4]
            gram += sum(self.workers.map(lambda part: F[:, part] @ F[:, part].T, pieces))
        self.least_shift = 1e-13 * float(gram.trace()) or 1.0
        self.gram = gram - np.outer(along, along)
        self.factors: dict[float, Array] = {}

    def __call__(self, R: Array, alphas: Array) -> Array:
        """For projected R, and up to a part along √s. By Woodbury's identity."""
        F, shifts = self.F, np.maximum(alphas, self.least_shift)
        inner = np.sum(self.workers.map(lambda part: F[:, part] @ R[part], self.pieces), axis=0)
        for shift in np.unique(shifts) if len(F) else ():
            if shift not in self.factors:
                self.factors[shift] = self.gram + shift * np.eye(len(F))
                cholesky_in_place(self.factors[shift])
            inner[:, shifts == shift] = _solve_with(self.factors[shift], inner[:, shifts == shift])
        outer = self.workers.map(lambda part: F[:, part].T @ inner, self.pieces)
        return np.asarray((R - np.concatenate(outer)) / shifts)


def _inverse(system: KernelSystem, alpha: float) -> Callable[[Array], Array]:
    """R ↦ (M + α)⁻¹R; a least-squares solution, where that matrix is singular to rounding."""

    def shifted(shift: float) -> Array:
        M = system.matrix()
        M[np.diag_indices(len(M))] += shift
        return M

    M, threads = shifted(alpha), system.settings.workers.count
    level = 4 * EPS * float(np.abs(M.diagonal()).sum())
    with blas_threads(threads):
        if cholesky_in_place(M) and (alpha > level or M.diagonal().min() ** 2 > level):
            return partial(_solve_with, M)
    small = len(M) <= LARGEST_DIRECT
    del M
    M = shifted(alpha if small or not system.settings.definite else alpha + 100 * level)
    with blas_threads(threads):
        if small:
            values, V = linalg.eigh(M, overwrite_a=True, check_finite=False, driver="evd")
            kept = np.abs(values) > 16 * EPS * np.abs(values).max()
            return lambda R: V[:, kept] @ (V[:, kept].T @ R / values[kept, None])
        lu, pivots, _ = linalg.lapack.dgetrf(M.T, overwrite_a=True)
    return lambda R: linalg.lu_solve((lu, pivots), R, trans=1, check_finite=False)


def _solve_with(L: Array, R: Array) -> Array:
    # The transpose is in LAPACK's order, so it is not copied.
    return np.asarray(linalg.cho_solve((L.T, False), R, check_finite=False))


def _dots(A: Array, B: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", A, B))


def pivoted_cholesky(
    points: Features, scale: Array, diagonal: Array, rank: int, enough: float, workers: Workers
) -> Array:
    """F with at most `rank` rows and FᵀF ⪯ M, for M = diag(scale)·K·diag(scale).

    Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber): rows are drawn, from a fixed seed,
    in proportion to what the factor so far leaves of K's `diagonal`. It stops early once the trace
    of M − FᵀF is below `enough`.
    """
    random = np.random.default_rng(0)
    whole = diagonal * scale**2
    left, F, done = whole.copy(), np.empty((rank, len(points))), 0

    def remainder(pivots: Array, columns: Array | slice) -> Array:
        block = points.take(pivots).gram(points.take(columns))
        block *= scale[pivots, None]
        block *= scale[columns]
        block -= F[:done, pivots].T @ F[:done, columns]
        return block

    def extend(pivots: Array, inverse: Array, columns: slice) -> None:
        F[done : done + len(pivots), columns] = new = inverse @ remainder(pivots, columns)
        left[columns] -= np.einsum("ij,ij->j", new, new)

    while done < rank and left.sum() > enough:
        drawn = np.unique(random.choice(len(left), _PIVOTS_AT_ONCE, p=left / left.sum()))
        unit = 1 / np.sqrt(whole[drawn])
        corner = remainder(drawn, drawn) * unit * unit[:, None]
        L, order, count, _ = linalg.lapack.dpstrf(corner, tol=_SMALLEST_PIVOT, lower=True)
        count = min(count, rank - done)
        if not count:
            break
        kept = order[:count] - 1
        inverse = linalg.solve_triangular(L[:count, :count], np.diag(unit[kept]), lower=True)
        workers.map(partial(extend, drawn[kept], inverse), spans(len(left), _COLUMNS_AT_ONCE))
        done += count
        left[left < _SMALLEST_PIVOT * whole] = 0.0
    return F[:done]
