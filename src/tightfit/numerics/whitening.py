"""A basis in which H = Aᵀ·diag(weight)·A + diag(sqrt_penalty²) is the identity, and the rank of H.

The Gram matrix is factorised where its rounding provably does not matter, after setting aside any
columns that the rows show to be dependent. Elsewhere the rows go through QR, which does not square
the condition number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense, scale_rows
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


@dataclass(frozen=True)
class Whitening:
    """TᵀHT = I to within `error`, for T = `basis`, and H = RᵀR for R = `factor`.

    `lengths` is √diag(H). `null` spans the directions that H maps to zero, as far as rounding can
    tell; it is orthonormal once multiplied by `lengths`, and is left empty for very wide data.
    """

    basis: Array
    factor: Array
    null: Array
    lengths: Array
    error: float
    doubtful: bool = False
    from_gram: bool = False

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @property
    def condition(self) -> float:
        """A bound on how far the basis stretches a vector, once columns have unit length."""
        return float(np.linalg.norm(self.basis * self.lengths[:, None]))

    @property
    def precision(self) -> float:
        """An estimate of how far TᵀHT really is from I. `error` is a bound, and far larger."""
        return EPS * max(self.condition, 1.0) ** (2 if self.from_gram else 1)

    @property
    def dependent(self) -> Array:
        """Whether each column takes part in a dependency."""
        if self.null.size:
            return np.asarray(self.null.any(axis=1))
        # The diagonal of the projection on the row space, which needs no basis of the rest.
        seen = np.einsum("jk,kj->j", self.basis, self.factor)
        return np.asarray((seen < 1 - 1e-9) & (self.rank < self.basis.any(axis=1).sum()))

    def solve(self, g: Array) -> Array:
        """H⁻¹g, with no part along a flat direction."""
        return np.asarray(self.basis @ (self.basis.T @ g))

    def least_norm(self, theta: Array, to_coef: Array) -> Array:
        """The θ with the same scores that has the least ‖to_coef·θ‖."""
        if not self.null.size:
            return theta
        moves = self.null * to_coef[:, None]
        sizes = np.abs(moves).max(axis=0)
        # Rows of very different size need Householder QR with the largest first.
        order = np.argsort(-np.abs(moves / sizes).max(axis=1))
        target = (theta * to_coef[:, None])[order]
        amounts = linalg.lstsq(
            (moves / sizes)[order], target, cond=0, lapack_driver="gelsy", check_finite=False
        )[0]
        return np.asarray(theta - self.null @ (amounts / sizes[:, None]))


def rounding_level(width: int) -> float:
    """The singular value, of columns of unit length, that QR cannot tell from zero."""
    return 8 * EPS * float(np.sqrt(width))


def can_whiten(design: Design, penalised: bool) -> bool:
    """Whether the factorisation is worth its cost. Without a penalty nothing can replace it."""
    return design.width <= WIDEST_DIRECT or not (penalised or design.is_sparse)


def whiten(design: Design, sqrt_penalty: Array, *, truncate: bool = True) -> Whitening:
    """Factorise H. Without `truncate`, even directions at the rounding level are kept."""
    used, penalised = design.varies, bool(sqrt_penalty.any())
    square = design.n_rows >= design.width or penalised or design.width <= WIDEST_DIRECT
    require_memory(
        48.0 * design.width * (design.width if square else design.n_rows),
        f"Factorising {design.n_features:,} columns",
        "With a penalty, wide data is solved by iteration and needs no factorisation.",
    )
    if not used.any():
        nothing = np.zeros((design.width, 0))
        return Whitening(nothing, nothing.T, nothing, np.ones(design.width), 0.0)
    white = _by_cholesky(design, sqrt_penalty[used]) if square and truncate else None
    white = white or _by_qr(design, sqrt_penalty[used], square, truncate)
    # So far it speaks of the columns that are not all zero, at unit length.
    lengths = np.ones(design.width)
    lengths[used] = white.lengths
    basis, null = (_embed(used, part, white.lengths) for part in (white.basis, white.null))
    factor = _embed(used, white.factor.T, 1 / white.lengths).T
    white = replace(white, basis=basis, factor=factor, null=null, lengths=lengths)
    if white.rank < min(used.sum(), design.n_rows) and not white.doubtful:
        return replace(white, doubtful=not _is_dependent(design, white))
    return white


def sharpen(white: Whitening, design: Design, sqrt_penalty: Array) -> Whitening:
    """As accurate as QR would have made it: whiten the whitened rows once more, if need be."""
    if not white.from_gram or white.precision < _WANTED_PRECISION:
        return white
    penalty = sqrt_penalty[:, None] * white.basis
    factors = inverse_cholesky(_gram_along(design, white.basis) + penalty.T @ penalty)
    if factors is None:
        return white
    R, T = factors
    return replace(white, basis=white.basis @ T, factor=R @ white.factor, from_gram=False)


def inverse_cholesky(matrix: Array) -> tuple[Array, Array] | None:
    """Upper-triangular R with RᵀR = `matrix`, and R⁻¹. None unless it is positive definite."""
    factorise, invert = linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    R, failed = factorise(matrix)
    if failed or not np.isfinite(R).all():
        return None
    return R, invert(R)[0]


def triangle(design: Design, columns: Array, centre: Array | float = 0.0) -> Array:
    """R in the QR factorisation of √weight·(A[:, columns] − centre)."""
    size = max(4096, min(4 * design.width, 2**24 // design.width))

    def of_part(part: Design) -> Array:
        def of_block(rows: slice) -> Array:
            A = part.sparse_block(rows) if part.is_sparse else part.block(rows)
            return _triangle_of((dense(A[:, columns]) - centre) * np.sqrt(part.weight[rows, None]))

        return part.blocks.sum(of_block, _triangle_of, spans(part.n_rows, size))

    return design.over_parts(of_part, _triangle_of)


def _triangle_of(*blocks: Array) -> Array:
    """R in the QR factorisation of the blocks, one below the other."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _is_dependent(design: Design, white: Whitening) -> bool:
    """Whether the flat directions are flat on every row, as far as their own error allows.

    That error grows with the condition number. The part of it that uneven weights may have caused
    does not count, or they could pass off real differences as rounding.
    """
    if _flat_on_every_row(design, white, 1.0):
        return True

    def extremes(part: Design) -> Array:
        return np.array([part.weight.max(), -part.weight.min()])

    heaviest, minus_lightest = design.over_parts(extremes, lambda a, b: np.maximum(a, b))
    condition = white.condition * float(np.sqrt(-minus_lightest / heaviest))
    return condition > 1 and _flat_on_every_row(design, white, condition)


def _flat_on_every_row(design: Design, white: Whitening, condition: float) -> bool:
    """Whether each raw row keeps the dependencies, measured against that row's own size.

    One huge or heavily weighted row makes any columns look dependent. Random mixtures of the flat
    directions stand for all of them.
    """
    rng = np.random.default_rng(0)
    flat = white.null @ rng.normal(size=(white.null.shape[1], 2))
    if not white.null.size:
        flat = rng.normal(size=(design.width, 2)) * (design.varies / white.lengths)[:, None]
        flat -= white.basis @ (white.factor @ flat)
    # A score may be off by the directions' error, times the row's terms in dependent columns.
    d, error = design.n_features, min(8 * rounding_level(len(flat)) * condition, 1e-7)
    errors = np.outer(
        white.dependent / white.lengths, error * np.linalg.norm(flat.T * white.lengths, axis=1)
    )
    v, errors = flat[:d] / design.scale[:, None], errors[:d] / design.scale[:, None]

    def limits(X: Matrix) -> Array:
        """The least constant that all rows' scores could equal, and minus the greatest."""
        scores, slack = X @ v, abs(X) @ errors
        # A row near zero may hold the rounding of larger values that it was computed from.
        slack += np.median(slack, axis=0)
        return np.asarray(np.max([scores - slack, -scores - slack], axis=1))

    found = design.over_parts(
        lambda part: np.max(part.blocks.map(lambda rows: limits(part.X[rows])), axis=0), np.maximum
    )
    return bool(((found.sum(axis=0) if design.intercept else found) <= 0).all())


def _by_cholesky(design: Design, sqrt_penalty: Array) -> Whitening | None:
    gram = design.gram[np.ix_(design.varies, design.varies)]
    lengths = np.hypot(np.sqrt(np.diag(gram)), sqrt_penalty)
    gram /= np.outer(lengths, lengths)
    np.fill_diagonal(gram, 1.0)
    if found := _safe_cholesky(design, gram):
        R, T, error = found
        return Whitening(T, R, T[:, :0], lengths, error, from_gram=True)
    if sqrt_penalty.any() or design.n_rows < len(gram) or not np.isfinite(gram).all():
        return None
    return _without_dependent_columns(design, gram, lengths)


def _safe_cholesky(design: Design, gram: Array) -> tuple[Array, Array, float] | None:
    """R, R⁻¹ and a bound on their error, if that is small. `gram` has a unit diagonal."""
    if (factors := inverse_cholesky(gram)) is None:
        return None
    R, T = factors
    # Forming and factorising moves each entry by one sum's error, so the matrix by len(R) times
    # that in norm. T multiplies it on both sides.
    error = sum_error(design.depth + len(R) + 8) * len(R) * float(np.sum(T * T))
    return (R, T, error) if error <= _LARGEST_GRAM_ERROR else None


def _without_dependent_columns(design: Design, gram: Array, lengths: Array) -> Whitening | None:
    """For exact dependencies among otherwise sound columns, as one-hot codes have.

    Pivoting only proposes the flat directions. They count if the rows, times an orthonormal basis
    of them, are below the rounding level: then as many singular values are.
    """
    _, pivots, rank, _ = linalg.lapack.dpstrf(gram, tol=_SUSPECT)
    kept, rest = pivots[:rank] - 1, pivots[rank:] - 1
    found = _safe_cholesky(design, gram[np.ix_(kept, kept)]) if len(rest) else None
    if found is None:
        return None
    R, T = np.zeros((rank, len(gram))), np.zeros((len(gram), rank))
    R[:, kept], T[kept], error = found
    null = np.eye(len(gram))[:, rest] - T @ (T.T @ gram[:, rest])
    # One refinement from the rows wins back the digits that the Gram matrix lost.
    flat = _embed(design.varies, null, lengths)
    image = _sum_weighted(design, lambda B: B.T @ (B @ flat), len(rest))[design.varies]
    null -= T @ (T.T @ (image / lengths[:, None]))
    R[:, rest] = -R @ null
    null, level = np.linalg.qr(null)[0], rounding_level(len(gram))
    if not np.linalg.norm(_gram_along(design, _embed(design.varies, null, lengths)), 2) <= level**2:
        return None
    noise = level * float(np.linalg.norm(T))
    T -= null @ (null.T @ T)
    return Whitening(T, R, _without_noise(null, noise), lengths, error + 4 * noise, from_gram=True)


def _by_qr(design: Design, sqrt_penalty: Array, square: bool, truncate: bool) -> Whitening:
    R = triangle(design, np.flatnonzero(design.varies))
    lengths = np.hypot(np.linalg.norm(R, axis=0), sqrt_penalty)
    if sqrt_penalty.any():
        R = np.vstack([R, np.diag(sqrt_penalty)])
    _, values, Vt = linalg.svd(R / lengths, full_matrices=square and len(R) < len(lengths))
    level = rounding_level(len(lengths))
    rank = int(np.count_nonzero(values > level * truncate))
    values, V, noise = values[:rank], Vt[:rank].T, float(level / values[rank - 1])
    # A penalty leaves no direction flat, so one that looks flat was lost to rounding.
    doubtful = noise > 1 / _DOUBT or (bool(sqrt_penalty.any()) and rank < len(lengths))
    null = _without_noise(Vt[rank : len(Vt) if square else rank].T, noise)
    return Whitening(V / values, (V * values).T, null, lengths, 4 * noise, doubtful)


def _gram_along(design: Design, directions: Array) -> Array:
    return _sum_weighted(design, lambda B: (Z := B @ directions).T @ Z, directions.shape[1])


def _sum_weighted(design: Design, function: Callable[[Matrix], Array], width: int) -> Array:
    """`function` of each block of √weight·A, added up. It forms products `width` wide."""

    def of_part(part: Design) -> Array:
        def of_block(rows: slice) -> Array:
            return function(scale_rows(part.block(rows), np.sqrt(part.weight[rows])))

        return part.blocks.sum(of_block, pieces=part.blocks.narrowed(width))

    return design.over_parts(of_part)


def _without_noise(null: Array, noise: float) -> Array:
    """Noise in a column that takes no part in a dependency would be blown up by its unit."""
    return np.where(np.linalg.norm(null, axis=1, keepdims=True) < min(noise, 1e-8), 0.0, null)


def _embed(used: Array, directions: Array, lengths: Array) -> Array:
    """Directions in the used columns at unit length, as directions in all columns of A."""
    full = np.zeros((len(used), directions.shape[1]))
    full[used] = directions / lengths[:, None]
    return full
