"""A basis in which H = Aᵀ·diag(weight)·A + diag(sqrt_penalty²) is the identity, and the rank of H.

The Gram matrix is factorised where its rounding provably does not matter, after setting aside any
columns that the rows show to be dependent. Elsewhere the rows go through QR, which does not square
the condition number.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy import linalg

from tightfit.core.compile import jit
from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.flat_rows import FlatRows, flat_rows
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS, sum_error

# The widest matrix that is factorised by choice: it takes about a second.
WIDEST_DIRECT = 5000
_LARGEST_GRAM_ERROR = 0.01
# Singular values within this factor of the rounding level are neither zero nor safely above it.
_DOUBT = 32
# A column is tested for dependence if the others leave less than this share of its square.
_SUSPECT = 1e-11
# Standard errors and leverages are wanted to about this precision.
_WANTED_PRECISION = 1e-11
# Above this width, a basis of the flat directions of wide data is too costly to find.
_WIDEST_NULL = 200
_MANY_ROWS = 10_000


@dataclass(frozen=True)
class Whitening:
    """TᵀHT = I to within `error`, for T = `basis`, and H = RᵀR for R = `factor`.

    `lengths` is √diag(H). `null` spans the directions that H maps to zero, as far as rounding can
    tell; it is orthonormal once multiplied by `lengths`, and is left empty for wide data.
    The rank is `assumed` unless it is as high as the columns and the distinct rows allow.
    """

    basis: Array
    factor: Array
    null: Array
    lengths: Array
    error: float
    doubtful: bool = False
    from_gram: bool = False
    assumed: bool = False

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @cached_property
    def condition(self) -> float:
        """A bound on how far the basis stretches a vector, once columns have unit length."""
        return norm(self.basis * self.lengths[:, None])

    @property
    def precision(self) -> float:
        """An estimate of how far TᵀHT really is from I. `error` is a bound, and far larger."""
        return EPS * max(self.condition, 1.0) ** (2 if self.from_gram else 1)

    @cached_property
    def dependent(self) -> Array:
        """Whether each column takes part in a dependency."""
        if self.null.size:
            return np.asarray(self.null.any(axis=1))
        if self.rank == len(self.basis) or self.rank == (used := self.basis.any(axis=1)).sum():
            return np.zeros(len(self.basis), bool)
        # The diagonal of the projection on the row space, which needs no basis of the rest.
        dependent = np.einsum("jk,kj->j", self.basis, self.factor) < 0.99
        # It squares an axis's flat part, and so hides a small one. Those are formed in full.
        close = np.flatnonzero(~dependent)
        axes = (np.arange(len(dependent))[:, None] == close) * self.lengths[close]
        parts = self._flat_part(self._flat_part(axes)) / self.lengths[:, None]
        noise = rounding_level(len(dependent)) * self.condition
        dependent[close] = _without_noise(parts.T, noise).any(axis=1)
        return np.asarray(dependent & used)

    def solve(self, g: Array) -> Array:
        """H⁻¹g, with no part along a flat direction."""
        return np.asarray(self.basis @ (self.basis.T @ g))

    def flat_slope(self, g: Array) -> float:
        """The length of a gradient's part along the flat directions, for columns of unit length."""
        if self.null.size:
            return norm(self.null.T @ g)
        return norm(self._flat_part(g) / self.lengths)

    def _flat_part(self, g: Array) -> Array:
        return np.asarray(g - self.factor.T @ (self.basis.T @ g))

    def least_norm(self, theta: Array, to_coef: Array) -> Array:
        """The θ with the same scores that has the least ‖to_coef·θ‖.

        `to_coef` may be zero only for a last column, the intercept's, and for those that are zero.
        """
        if not self.null.size:
            return self._least_norm_by_rows(theta, to_coef) if self.dependent.any() else theta
        moves = self.null * to_coef[:, None]
        sizes = np.abs(moves).max(axis=0)
        moves /= sizes
        # Rows of very different size need Householder QR with the largest first.
        order, count = (-np.abs(moves).max(axis=1)).argsort(), len(sizes)
        target, pivots = (theta * to_coef[:, None])[order], np.zeros(count, np.int32)
        space = 34 * (count + 1 + theta.shape[1])
        amounts = linalg.lapack.dgelsy(moves[order], target, pivots, 0.0, space)[1][:count]
        return np.asarray(theta - self.null @ (amounts / sizes[:, None]))

    def _least_norm_by_rows(self, theta: Array, to_coef: Array) -> Array:
        """Solve R·θ' = R·θ in the columns that are dependent. The others have no choice."""
        shortest, moving = np.where(self.dependent[:, None], 0.0, theta), self.dependent.copy()
        moving[-1] &= to_coef[-1] != 0
        # Whatever the other columns can make up for is no constraint on these.
        others = np.flatnonzero(~moving & self.factor.any(axis=0))
        Q, upper = linalg.qr(self.factor[:, others])
        R, count = Q.T @ self.factor[:, moving], len(others)
        Z = (R[count:] / to_coef[moving]).T
        order = (-np.abs(Z).max(axis=1, initial=0.0)).argsort()
        U, T, pivots = linalg.qr(Z[order], mode="economic", pivoting=True, check_finite=False)
        scores, places = (R[count:] @ theta[moving])[pivots], np.flatnonzero(moving)[order]
        solve = partial(linalg.solve_triangular, check_finite=False)
        shortest[places] = U @ solve(T, scores, trans="T") / to_coef[places, None]
        change = R[:count] @ (theta - shortest)[moving]
        shortest[others] = theta[others] + solve(upper[:count], change)
        return shortest


def norm(values: Array) -> float:
    """The root of the sum of all squares, at a fraction of the cost of NumPy's call."""
    flat = values.ravel("K")
    return math.sqrt(flat @ flat)


def rounding_level(width: int) -> float:
    """The singular value, of columns of unit length, that QR cannot tell from zero."""
    return 8 * EPS * math.sqrt(width)


def can_whiten(design: Design, penalised: bool) -> bool:
    """Whether the factorisation is worth its cost. Without a penalty nothing can replace it."""
    return design.width <= WIDEST_DIRECT or not (penalised or design.is_sparse)


def is_wide(design: Design) -> bool:
    """Whether the rows' products are a much cheaper way to the rank than the columns'."""
    return design.in_one_place and design.width > max(design.n_rows, _WIDEST_NULL)


def spans_rows(design: Design, white: Whitening) -> bool:
    """Whether the rank is as high as the rows allow. Repeats are sought only in wide data."""
    if white.rank < design.n_rows and is_wide(design):
        return bool(white.rank >= len(np.unique(design.first_copy)))
    return bool(white.rank >= design.n_rows)


def whiten(design: Design, sqrt_penalty: Array, *, truncate: bool = True) -> Whitening:
    """`factorise`, and doubt a rank that single rows do not bear out."""
    white = factorise(design, sqrt_penalty, truncate=truncate)
    if white.rank >= np.count_nonzero(design.varies) or spans_rows(design, white):
        return white
    return replace(white, assumed=True, doubtful=white.doubtful or not _is_dependent(design, white))


def factorise(design: Design, sqrt_penalty: Array, *, truncate: bool = True) -> Whitening:
    """Factorise H. Without `truncate`, even directions at the rounding level are kept."""
    used, penalised = design.varies, bool(np.count_nonzero(sqrt_penalty))
    square = penalised or not (is_wide(design) or design.width > max(design.n_rows, WIDEST_DIRECT))
    require_memory(
        48.0 * design.width * (design.width if square else design.n_rows),
        f"Factorising {design.n_features:,} columns",
        "With a penalty, wide data is solved by iteration and needs no factorisation.",
    )
    if not np.count_nonzero(used):
        nothing = np.zeros((design.width, 0))
        return Whitening(nothing, nothing.T, nothing, np.ones(design.width), 0.0)
    if is_wide(design) and truncate and not penalised and (white := _by_rows(design)):
        return white
    white = _by_cholesky(design, sqrt_penalty[used]) if square and truncate else None
    white = white or _by_qr(design, sqrt_penalty[used], square, truncate)
    # So far it speaks of the columns that are not all zero, at unit length.
    basis, null = _embed(used, white.basis, white.lengths), _embed(used, white.null, white.lengths)
    factor, lengths = _embed(used, white.factor.T, 1 / white.lengths).T, np.ones(design.width)
    lengths[used] = white.lengths
    return Whitening(basis, factor, null, lengths, white.error, white.doubtful, white.from_gram)


def sharpen(
    white: Whitening, design: Design, sqrt_penalty: Array, wanted: float = _WANTED_PRECISION
) -> Whitening:
    """As accurate as QR would have made it: whiten the whitened rows once more, if need be."""
    if not white.from_gram or white.precision < wanted:
        return white
    penalty = sqrt_penalty[:, None] * white.basis
    factors = inverse_cholesky(_gram_along(design, white.basis) + penalty.T @ penalty)
    if factors is None:
        return white
    R, T = factors
    return replace(white, basis=white.basis @ T, factor=R @ white.factor, from_gram=False)


def inverse_cholesky(matrix: Array) -> tuple[Array, Array] | None:
    """Upper-triangular R with RᵀR = `matrix`, and R⁻¹. None unless it is positive definite."""
    cholesky, invert = linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    R, failed = cholesky(matrix)
    # Any entry that is not finite spreads to the diagonal.
    if failed or not math.isfinite(R.trace()):
        return None
    return R, invert(R)[0]


def triangle(design: Design, columns: Array, centre: Array | float = 0.0) -> Array:
    """R with the Gram matrix of √weight·(A[:, columns] − centre). It is never taller than wide."""
    size = max(4096, min(4 * design.width, 2**24 // design.width))

    def of_part(part: Design) -> Array:
        def of_block(rows: slice) -> Array:
            A = part.sparse_block(rows) if part.is_sparse else part.block(rows)
            return shortened((dense(A[:, columns]) - centre) * np.sqrt(part.weight[rows, None]))

        return part.blocks.sum(of_block, _merged, spans(part.n_rows, size))

    return design.over_parts(of_part, _merged)


def shortened(A: Array) -> Array:
    """R in the QR factorisation of A, or A itself if that is no shorter."""
    return A if len(A) <= A.shape[1] else np.asarray(np.linalg.qr(A, mode="r"))


def _merged(first: Array, second: Array) -> Array:
    return shortened(np.vstack([first, second]))


def _is_dependent(design: Design, white: Whitening) -> bool:
    """Whether the flat directions are flat on every row, as far as their own error allows.

    That error grows with the condition number. The part of it that uneven weights may have caused
    does not count, or they could pass off real differences as rounding.
    """
    if _flat_on_every_row(design, white, 1.0):
        return True
    lightest, heaviest = design.weight_range
    condition = white.condition * math.sqrt(lightest / heaviest)
    return condition > 1 and _flat_on_every_row(design, white, condition)


def _flat_on_every_row(design: Design, white: Whitening, condition: float) -> bool:
    """Whether each raw row keeps the dependencies, measured against that row's own size.

    One huge or heavily weighted row makes any columns look dependent. Random mixtures of the flat
    directions stand for all of them.
    """
    flat = white.null @ _mixtures(white.null.shape[1])
    if not white.null.size:
        flat = _mixtures(design.width) * (white.dependent / white.lengths)[:, None]
        flat -= white.basis @ (white.factor @ flat)
        # The other columns are allowed no error below, so they must hold no noise.
        flat[~white.dependent] = 0.0
    # A score may be off by the directions' error, times the row's terms in dependent columns.
    d, error = design.n_features, min(8 * rounding_level(len(flat)) * condition, 1e-7)
    errors = (white.dependent / white.lengths)[:d] / design.scale
    v, sizes = flat[:d] / design.scale[:, None], error * np.sqrt(white.lengths**2 @ flat**2)

    def limits(X: Matrix) -> Array:
        """The least constant that all rows' scores could equal, and minus the greatest."""
        terms = np.empty(X.shape[0])
        found = _extreme_scores(flat_rows(X), v, errors, sizes, terms)
        # A row near zero may hold the rounding of larger values that it was computed from.
        some = np.sort(terms[:: 1 + len(terms) // 256])
        return np.asarray(np.array(found) - sizes * some[(len(some) - 1) // 2])

    greater: Callable[[Array, Array], Array] = np.maximum

    def of_part(part: Design) -> Array:
        return part.blocks.sum(lambda rows: limits(part.X[rows]), greater)

    found = design.over_parts(of_part, greater)
    return bool((found[0] + found[1] if design.intercept else found).max() <= 0)


@jit(allocates=False)
def _extreme_scores(X: FlatRows, v: Array, errors: Array, sizes: Array, terms: Array) -> Any:
    """The greatest score, and negated score, less `sizes` times the row's terms |x|·errors.

    There is one of each for both columns of v. The first is NaN if a score is not finite.
    """
    (values, columns, starts), poison = X, 0.0
    above = other_above = below = other_below = -np.inf
    for i in range(len(terms)):
        score, other, term, first = 0.0, 0.0, 0.0, np.uint64(starts[i])
        for at in range(first, np.uint64(starts[i + 1])):
            x, j = values[at], np.uint64(columns[at]) if len(columns) else at - first
            score, other, term = score + x * v[j, 0], other + x * v[j, 1], term + abs(x) * errors[j]
        slack, other_slack, terms[i] = sizes[0] * term, sizes[1] * term, term
        above, other_above = max(above, score - slack), max(other_above, other - other_slack)
        below, other_below = max(below, -score - slack), max(other_below, -other - other_slack)
        poison += 0 * (score + other + slack + other_slack)
    return (above + poison, other_above), (below, other_below)


@lru_cache(8)
def _mixtures(count: int) -> Array:
    return np.random.default_rng(0).normal(size=(count, 2))


def _by_rows(design: Design) -> Whitening | None:
    """For wide data whose distinct rows B are independent. Then T = Bᵀ(BBᵀ)⁻¹ and R = B."""
    weight = design.merged(design.weight)
    B = design.weighted_block(slice(0, design.n_rows), weight)
    B = dense(B if weight.all() else B[weight > 0])
    lengths = np.where(design.varies, np.sqrt(np.einsum("ij,ij->j", B, B)), 1.0)
    B /= lengths
    pieces = spans(design.width, 2048)
    gram = design.blocks.sum(lambda at: B[:, at] @ B[:, at].T, pieces=pieces)
    # Solving leaves a small residual in each column, which multiplying inverse factors need not.
    _, inverse, failed = linalg.lapack.dposv(gram, np.eye(len(B), order="F"), overwrite_b=True)
    # With n rows and ‖B‖² ≤ m = `width`, count in units of (EPS/2)·m·‖inverse‖. BT − I gets m from
    # forming BBᵀ, 3n + 1 from solving, n from the product and 7 from scaling. TᵀHT − I gets that
    # twice, which is under half of this bound. The rest covers terms of second order, and
    # the sums of repeated rows' weights, which move H by a share of at most n·EPS/2.
    error = 8 * sum_error(design.width + design.n_rows + 8) * design.width * norm(inverse)
    if failed or not error <= _LARGEST_GRAM_ERROR:
        return None
    T = np.empty(B.shape[::-1])
    design.blocks.map(lambda at: np.matmul(B[:, at].T, inverse, out=T[at]), pieces)
    T /= lengths[:, None]
    B *= lengths
    return Whitening(T, B, T[:, :0], lengths, error)


def _by_cholesky(design: Design, sqrt_penalty: Array) -> Whitening | None:
    used = design.varies.nonzero()[0]
    gram, lengths = np.empty((len(used), len(used))), np.empty(len(used))
    _unit_diagonal(np.ascontiguousarray(design.gram), used, sqrt_penalty, gram, lengths)
    if found := _safe_cholesky(design, gram):
        R, T, error = found
        return Whitening(T, R, T[:, :0], lengths, error, from_gram=True)
    if np.count_nonzero(sqrt_penalty) or design.n_rows < len(gram) or not math.isfinite(gram.sum()):
        return None
    return _without_dependent_columns(design, gram, lengths)


@jit(allocates=False)
def _unit_diagonal(gram: Array, used: Array, sqrt_penalty: Array, H: Array, lengths: Array) -> None:
    """Fill in √diag(H), and H in the `used` columns divided by that on both sides."""
    for i in range(len(used)):
        lengths[i] = math.hypot(math.sqrt(gram[used[i], used[i]]), sqrt_penalty[i])
    for i in range(len(used)):
        for j in range(len(used)):
            H[i, j] = gram[used[i], used[j]] / (lengths[i] * lengths[j])
        H[i, i] = 1.0


def _safe_cholesky(design: Design, gram: Array) -> tuple[Array, Array, float] | None:
    """R, R⁻¹ and a bound on their error, if that is small. `gram` has a unit diagonal."""
    if (factors := inverse_cholesky(gram)) is None:
        return None
    R, T = factors
    # Forming and factorising moves each entry by one sum's error, so the matrix by len(R) times
    # that in norm. T multiplies it on both sides.
    stretch = norm(T)
    error = sum_error(design.depth + len(R) + 8) * len(R) * stretch * stretch
    return (R, T, error) if error <= _LARGEST_GRAM_ERROR else None


def _without_dependent_columns(design: Design, gram: Array, lengths: Array) -> Whitening | None:
    """For exact dependencies among otherwise sound columns, as one-hot codes have.

    Pivoting only proposes the flat directions. They count if the rows, times an orthonormal basis
    of them, are below the rounding level: then as many singular values are.
    """
    _, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=_SUSPECT)
    pivots = pivots.astype(np.intp) - 1
    kept, rest = pivots[:rank], pivots[rank:]
    found = _safe_cholesky(design, gram.take(kept, 0).take(kept, 1)) if len(rest) else None
    if found is None:
        return None
    (Rt, T), level = np.zeros((2, len(gram), rank)), rounding_level(len(gram))
    Rt[kept], T[kept], error = found[0].T, found[1], found[2]
    null = T @ (T.T @ -gram.take(rest, 1))
    null[rest, np.arange(len(rest))] = 1.0
    # Over many rows the Gram matrix's errors average out, and a pass is worth saving.
    for refined in (False, True)[design.n_rows < _MANY_ROWS :]:
        if refined:
            # One refinement from the rows wins back the digits that the Gram matrix lost.
            flat = _embed(design.varies, null, lengths)
            image = _sum_weighted(design, partial(_gram_times, flat), len(rest))[design.varies]
            null -= T @ (T.T @ (image / lengths[:, None]))
        orthonormal = linalg.lapack.dorgqr(*linalg.lapack.dgeqrf(null)[:2])[0]
        along = _gram_along(design, _embed(design.varies, orthonormal, lengths))
        if along.trace() <= level**2 or (refined and np.linalg.norm(along, 2) <= level**2):
            break
    else:
        return None
    Rt[rest], null = -null.T @ Rt, orthonormal
    noise = level * norm(T)
    T -= null @ (null.T @ T)
    null = _without_noise(null, noise)
    return Whitening(T, Rt.T, null, lengths, error + 4 * noise, from_gram=True)


def _by_qr(design: Design, sqrt_penalty: Array, square: bool, truncate: bool) -> Whitening:
    R = triangle(design, np.flatnonzero(design.varies))
    lengths = np.hypot(np.linalg.norm(R, axis=0), sqrt_penalty)
    if sqrt_penalty.any():
        R = np.vstack([R, np.diag(sqrt_penalty)])
    if square:
        _, values, Vt = linalg.svd(R / lengths, full_matrices=len(R) < len(lengths))
    else:
        # LAPACK is much quicker on a tall matrix.
        V, values, _ = linalg.svd((R / lengths).T, full_matrices=False)
        Vt = V.T
    level = rounding_level(len(lengths))
    rank = int(np.count_nonzero(values > level * truncate))
    values, V, noise = values[:rank], Vt[:rank].T, float(level / values[rank - 1])
    # A penalty leaves no direction flat, so one that looks flat was lost to rounding.
    doubtful = noise > 1 / _DOUBT or (bool(sqrt_penalty.any()) and rank < len(lengths))
    null = _without_noise(Vt[rank : len(Vt) if square else rank].T, noise)
    return Whitening(V / values, (V * values).T, null, lengths, 4 * noise, doubtful)


def _gram_times(directions: Array, B: Matrix) -> Array:
    return np.asarray(B.T @ (B @ directions))


def _gram_along(design: Design, directions: Array) -> Array:
    return _sum_weighted(design, lambda B: (Z := B @ directions).T @ Z, directions.shape[1])


def _sum_weighted(design: Design, function: Callable[[Matrix], Array], width: int) -> Array:
    """`function` of each block of √weight·A, added up. It forms products `width` wide."""

    def of_part(part: Design) -> Array:
        pieces = part.blocks.narrowed(width)
        return part.blocks.sum(lambda rows: function(part.weighted_block(rows)), pieces=pieces)

    return design.over_parts(of_part)


def _without_noise(null: Array, noise: float) -> Array:
    """Noise in a column that takes no part in a dependency would be blown up by its unit."""
    return np.where((null * null).sum(axis=1, keepdims=True) < min(noise, 1e-8) ** 2, 0.0, null)


def _embed(used: Array, directions: Array, lengths: Array) -> Array:
    """Directions in the used columns at unit length, as directions in all columns of A."""
    if len(used) == len(lengths):
        return np.asarray(directions / lengths[:, None])
    full = np.zeros((len(used), directions.shape[1]))
    full[used] = directions / lengths[:, None]
    return full
