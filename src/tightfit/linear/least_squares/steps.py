"""Corrections to a least-squares fit that need no factorisation of the columns.

Each gives the change of θ from a point, −∇P/2 there, and whether those are precise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.least_squares.problem.check import (
    LeastSquaresProblem,
    ResidualSums,
    residuals_of,
)
from tightfit.numerics.conjugate_gradients import conjugate_gradients
from tightfit.numerics.design import Design
from tightfit.numerics.flat_rows import flat_rows
from tightfit.numerics.passes import through_rows
from tightfit.numerics.row_blocks import dense, less_centre, scale_rows, standardised
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.rounding import EPS

# The most columns that an iteration solves for exactly.
_LONG_COLUMNS = 1024
# It takes a column for at most this many times as long as the usual one of those.
_LONGEST = 1e5
_ENTRIES_PER_PIECE = 200_000


def centred_squares(design: Design) -> Array:
    """Each column's weighted sum of squares; about its mean if there is an intercept."""
    if "gram" in vars(design):
        squares = design.gram.diagonal()
    else:
        squares = design.over_parts(lambda part: part.squares(part.weight))
    squares = squares[: design.n_features] - design.total_weight * design.quick_means**2
    return np.asarray(np.maximum(squares, 0.0))


def shifted_columns(design: Design) -> Callable[[Any], Matrix]:
    """X less any large offsets, which centring makes up for, some columns at a time."""
    X, shift = design.X, design.shift
    if design.is_sparse:
        X, shift = less_centre(X, shift).tocsc(), 0 * shift
    if X.dtype == np.float64 and (np.abs(shift) <= 2 * design.scale).all():
        return lambda columns: X[:, columns]
    return lambda columns: X[:, columns] - shift[columns]


def row_gram(design: Design) -> Array:
    """BBᵀ, for B = √s·`shifted_columns`."""
    if "row_gram" not in design.derived:
        block, sqrt_weight = shifted_columns(design), np.sqrt(design.weight)
        pieces = spans(design.n_features, 2**16 if design.is_sparse else 1024)
        total = design.blocks.sum(lambda part: dense((B := block(part)) @ B.T), pieces=pieces)
        design.derived["row_gram"] = sqrt_weight[:, None] * total * sqrt_weight
    return design.derived["row_gram"].copy()


class DualForm:
    """For fewer rows than columns: w = Bᵀa with (BBᵀ + μI)a = √s·y, B being √s·X centred."""

    def __init__(self, problem: LeastSquaresProblem) -> None:
        self.problem, self.design, self.mu = problem, problem.design, problem.l2[0]
        self.sqrt_weight = np.sqrt(self.design.weight)[:, None]
        self.a = np.zeros((self.design.n_rows, len(problem.targets)))
        K = self._centre(self._centre(row_gram(self.design)).T)
        K[np.diag_indices_from(K)] += self.mu
        # Centring leaves √s flat. It is never asked about, so any curvature will do for it.
        level = np.trace(K) / len(K)
        if self.design.intercept:
            K += level / self.design.total_weight * self.sqrt_weight * self.sqrt_weight.T
        factors = inverse_cholesky(K)
        if factors is not None and not len(K) * EPS * level * np.sum(factors[1] ** 2) < 1:
            factors = None
        if factors is None:
            values, vectors = linalg.eigh(np.nan_to_num(K, posinf=0.0, neginf=0.0))
            kept = values > len(K) * EPS * values[-1]
            self.basis = vectors[:, kept] / np.sqrt(values[kept])
        else:
            self.basis = factors[1]

    def __call__(self, point: ResidualSums, g: Array, precise: bool) -> Array:
        design, d, model = self.design, self.design.n_features, (point.coef.T, point.intercept)
        residual = residuals_of(self.problem.targets, model, design, precise)
        if not self.mu:
            # No w removes what repeated rows disagree by, and it would leak through the basis.
            weight, first = design.weight[:, None], design.first_copy
            residual = design.merged(weight * residual)[first] / design.merged(weight)[first]
        misfit = self._centre(self.sqrt_weight * residual) - self.mu * self.a
        change = self.basis @ (self.basis.T @ misfit)
        self.a += change
        step = design.quick_transposed_times(self.sqrt_weight * self._centre(change))
        step[:d] *= design.scale[:, None] ** 2
        if design.intercept:
            step[d] = g[d] / design.total_weight - design.quick_means @ step[:d]
        return step

    def _centre(self, values: Array) -> Array:
        """Take out of each column its part along √s."""
        mean = self.sqrt_weight.T @ values / self.design.total_weight
        return np.asarray(values - self.sqrt_weight * (mean * self.design.intercept))


@dataclass
class IterativeSteps:
    """Conjugate gradients. The intercept is eliminated, so X stays sparse."""

    problem: LeastSquaresProblem
    tol: float
    max_iter: int
    spent: Array
    progress: Progress

    def __call__(self, point: ResidualSums, g: Array, _precise: bool) -> Array:
        design, d, steps = self.problem.design, self.problem.design.n_features, np.zeros_like(g)
        solve = self._ridge_step if self.problem.l2[0] else self._least_norm_step
        for k, total in enumerate(g[-1] * design.intercept):
            slope = g[:d, k] - design.quick_means * total
            # A gain of this much leaves the duality gap well within tol.
            wanted = 0.1 * self.tol * (point.squares[k] + self._l2 @ point.theta[:, k] ** 2)
            steps[:d, k], count = solve(point.target(k), k, slope, wanted)
            self.spent[k] += count
            if count or total**2 > wanted * design.total_weight:
                steps[d:, k] = total / design.total_weight - design.quick_means @ steps[:d, k]
        return steps

    @cached_property
    def _l2(self) -> Array:
        return self.problem.sqrt_penalty[: len(self.problem.l2)] ** 2

    @cached_property
    def _inverse_diagonal(self) -> Array:
        squares = centred_squares(self.problem.design) + self._l2
        return np.asarray(1 / np.where(squares == 0, 1.0, squares))

    @cached_property
    def _equations(self) -> "_LeastNormEquations":
        return _LeastNormEquations(self.problem.design, self.progress)

    def _ridge_step(self, _: ResidualSums, k: int, slope: Array, wanted: float) -> tuple[Any, int]:
        design = self.problem.design

        def hessian_times(v: Array) -> Array:
            self.progress.update("cg: iterating")
            level = -float(design.quick_means @ v)
            image = design.curvature_times(design.weight, design.extend(v, level))
            return np.asarray(image[: len(v)] + self._l2 * v)

        if not (factor := math.sqrt(wanted / np.sum(slope**2 / self._l2))) < 1:
            return 0.0, 0
        limits = max(0.5 * factor, 1e-10), self.max_iter - self.spent[k]
        return conjugate_gradients(hessian_times, slope, self._inverse_diagonal.__mul__, *limits)

    def _least_norm_step(
        self, point: ResidualSums, k: int, slope: Array, wanted: float
    ) -> tuple[Any, int]:
        """Starting afresh loses the pace that the iteration has gained, so one step does it all.

        More follow for a nearly perfect fit, as only that can be certified, and where a column in
        tiny units was overlooked.
        """
        problem, scale, reduction = self.problem, self.problem.design.scale, 1e-15
        if self.spent[k]:
            if point.squares < 1e-12 * problem.variation[k]:
                if problem.bounds([point], self.tol, k).status(self.tol) == "certified":
                    return 0.0, 0
                reduction = 1e-2
            elif slope**2 @ self._inverse_diagonal > 1e-3 * wanted:
                reduction = 1e-8
            else:
                return 0.0, 0
        step, count = self._equations.solve(slope * scale, reduction, self.max_iter - self.spent[k])
        return step * scale, count


class _LeastNormEquations:
    """BᵀPB·w = BᵀP·y, for B = √s·X = [F, R], where F holds the longest columns.

    Only steps in the units of X lead to the solution of least norm, so columns cannot be scaled.
    But P = (I + Fδ⁻¹Fᵀ)⁻¹ on the rows changes neither that solution nor the residuals, since it
    leaves alone whatever is orthogonal to F. It shortens F's columns to about the length √δ of a
    row of R. The intercept is one more column of F, whose δ is zero.
    """

    def __init__(self, design: Design, progress: Progress) -> None:
        order, roots = np.flatnonzero(design.varies[: design.n_features]), np.sqrt(design.weight)
        lengths = np.sqrt(centred_squares(design)) * design.scale
        self._order = order = order[np.argsort(-lengths[order])]
        self._count = count = min(_LONG_COLUMNS, len(order), math.isqrt(design.X.nnz))
        # Columns share one unit, except any so long that their rounding would drown the rest. Their
        # coefficients are tiny, and still add next to nothing to the norm once they are shortened.
        usual = lengths[order[count // 2 :]].max(initial=0.0) or 1.0
        self._units = units = np.maximum(usual, lengths / _LONGEST)
        squares = (lengths / units) ** 2
        B = scale_rows(standardised(design.X, design.shift, units)[:, order], roots)
        ones = sparse.csr_array(roots[:, None][:, : design.intercept])
        F, R = sparse.hstack([B[:, :count], ones], "csr"), B[:, count:]
        # Long columns may be dependent, so each δ is also a share of its column's square.
        self._delta = np.maximum(R.data @ R.data / len(roots), 1e-5 * squares[order[:count]])
        H = dense(F.T @ F)
        H[range(count), range(count)] += self._delta
        factors = inverse_cholesky(H)
        self._inverse = H * np.nan if factors is None else factors[1] @ factors[1].T
        # Loops over rows run far faster where their lengths can be foreseen.
        by_length = np.lexsort((np.diff(F.indptr), np.diff(R.indptr)))
        n_pieces = 1 + B.nnz // max(_ENTRIES_PER_PIECE, len(order), B.nnz // 8)
        pieces = [by_length[k::n_pieces] for k in range(n_pieces)]
        self._pieces: list[Any] = [
            (flat_rows(F[rows]), flat_rows(R[rows]), np.zeros(len(rows))) for rows in pieces
        ]
        self._sum: Callable[[Callable[[Any], Array]], Array]
        self._sum, self._progress = partial(design.blocks.sum, pieces=self._pieces), progress

    def solve(self, slope: Array, reduction: float, limit: int) -> tuple[Array, int]:
        """The w of least norm, from the centred columns' products with y."""
        g, count, w = (slope / self._units)[self._order], self._count, np.zeros_like(slope)
        c, image = self._eliminate(0 * g[count:], g[:count])
        target, limits = np.concatenate([self._delta * c, g[count:] - image]), (reduction, limit)
        w[self._order], steps = conjugate_gradients(self._times, target, np.asarray, *limits)
        return w / self._units, steps

    def _times(self, w: Array) -> Array:
        """By Woodbury's identity, PBw = R·w_R + Fc, for the c that δw_F gives."""
        self._progress.update("cg: iterating")
        c, image = self._eliminate(w[self._count :], self._delta * w[: self._count])
        return np.concatenate([self._delta * (w[: self._count] - c), image])

    def _eliminate(self, v: Array, right_side: Array) -> tuple[Array, Array]:
        """c = (FᵀF + δ)⁻¹(right_side − FᵀRv), without the intercept's entry, and Rᵀ(Rv + Fc)."""
        for *_, u in self._pieces:
            u[:] = 0.0
        sums = -self._sum(lambda at: through_rows(at[1], v, at[2], at[0], len(self._inverse)))
        sums[: self._count] += right_side
        c = linalg.blas.dsymv(1.0, self._inverse.T, sums)
        return c[: self._count], self._sum(lambda at: through_rows(at[0], c, at[2], at[1], len(v)))
