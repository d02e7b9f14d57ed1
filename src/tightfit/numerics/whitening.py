"""A basis in which H = Aᵀ·diag(weight)·A + diag(root²) is the identity, and the rank of H.

The Gram matrix is factorised where its rounding provably does not matter, after setting aside any
columns that the rows show to be dependent. Elsewhere the rows go through QR, which does not square
the condition number.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense
from tightfit.proof.rounding import EPS

# The widest matrix that is factorised by choice: it takes about a second.
WIDEST_DIRECT = 5000
_LARGEST_GRAM_ERROR = 0.01
# Singular values within this factor of the rounding level are neither zero nor safely above it.
_DOUBT = 32
# A column is tested for dependence if the others leave less than this share of its square.
_SUSPECT = 1e-11
# What the error of a flat direction may leave in a row, as a share of its terms.
_ROW_MISFIT = 1e-7
# Standard errors and leverages are wanted to about this precision.
_SHARP = 1e-11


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


def whiten(design: Design, root: Array) -> Whitening:
    """Factorise H. Columns of A that are all zero are left out of the basis."""
    square = design.n_rows >= design.width or root.any() or design.width <= WIDEST_DIRECT
    require_memory(
        48.0 * design.width * (design.width if square else design.n_rows),
        f"Factorising {design.n_features:,} columns",
        "With a penalty, wide data is solved by iteration and needs no factorisation.",
    )
    if not design.varies.any():
        nothing = np.zeros((design.width, 0))
        return Whitening(nothing, nothing.T, nothing, np.ones(design.width), 0.0)
    white = (_by_cholesky(design, root) if square else None) or _by_qr(design, root, bool(square))
    if white.rank < min(design.varies.sum(), design.n_rows) and not white.doubtful:
        return replace(white, doubtful=not _flat_on_every_row(design, white))
    return white


def sharpen(white: Whitening, design: Design, root: Array) -> Whitening:
    """As accurate as QR would have made it: whiten the whitened rows once more, if need be."""
    if not white.from_gram or white.precision < _SHARP:
        return white
    penalty = root[:, None] * white.basis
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


def _flat_on_every_row(design: Design, white: Whitening) -> bool:
    """Whether each raw row keeps the dependencies, measured against that row's own size.

    One huge or heavily weighted row makes any columns look dependent. Random mixtures of the flat
    directions stand for all of them.
    """
    rng = np.random.default_rng(0)
    if white.null.size:
        flat = white.null @ rng.normal(size=(white.null.shape[1], 2))
    else:
        flat = rng.normal(size=(design.width, 2)) * (design.varies / white.lengths)[:, None]
        flat -= white.basis @ (white.factor @ flat)
    v = flat[: design.n_features] / design.scale[:, None]
    origin = np.zeros((2, 2))
    if design.intercept:
        # The smallest row gives the constant most precisely.
        origin = design.over_parts(partial(_smallest_row, v), _smaller_row)
    return design.over_parts(partial(_all_flat, v, origin), min)


def _scores_and_sizes(v: Array, design: Design) -> tuple[Array, Array]:
    scores = design.blocks.stack(lambda rows: design.X[rows] @ v)
    return scores, design.blocks.stack(lambda rows: abs(design.X[rows]) @ np.abs(v))


def _smallest_row(v: Array, design: Design) -> Array:
    scores, sizes = _scores_and_sizes(v, design)
    smallest = sizes.argmin(axis=0), [0, 1]
    return np.array([scores[smallest], sizes[smallest]])


def _smaller_row(first: Array, second: Array) -> Array:
    return np.where(first[1] <= second[1], first, second)


def _all_flat(v: Array, origin: Array, design: Design) -> bool:
    scores, sizes = _scores_and_sizes(v, design)
    return bool((np.abs(scores - origin[0]) <= _ROW_MISFIT * (sizes + origin[1])).all())


def _by_cholesky(design: Design, root: Array) -> Whitening | None:
    used = design.varies
    gram = design.gram[np.ix_(used, used)]
    lengths = np.hypot(np.sqrt(np.diag(gram)), root[used])
    gram /= np.outer(lengths, lengths)
    np.fill_diagonal(gram, 1.0)
    if found := _safe_cholesky(design, gram):
        R, T, error = found
        return replace(_in_all_columns(used, lengths, T, R, T[:, :0], error), from_gram=True)
    if root.any() or design.n_rows < len(gram) or not np.isfinite(gram).all():
        return None
    return _without_dependent_columns(design, gram, lengths)


def _safe_cholesky(design: Design, gram: Array) -> tuple[Array, Array, float] | None:
    """R, R⁻¹ and a bound on their error, if that is small. `gram` has a unit diagonal."""
    factors = inverse_cholesky(gram)
    if factors is None:
        return None
    R, T = factors
    error = (design.depth + len(R) + 8) * EPS * len(R) * float(np.sum(T * T))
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
    used, column = design.varies, lengths[:, None]
    R, T, null = (
        np.zeros((rank, len(gram))),
        np.zeros((len(gram), rank)),
        np.zeros_like(gram[rest].T),
    )
    R[:, kept], T[kept], error = found
    null[rest] = np.eye(len(rest))
    null -= T @ (T.T @ gram[:, rest])
    null -= T @ (T.T @ (_hessian_times(design, _spread(used, null / column))[used] / column))
    R[:, rest] = -R @ null
    null = np.linalg.qr(null)[0]
    level, stretch = rounding_level(len(gram)), float(np.linalg.norm(T))
    if not np.linalg.norm(_gram_along(design, _spread(used, null / column)), 2) <= level**2:
        return None
    T -= null @ (null.T @ T)
    _drop_noise(null, level * stretch)
    white = _in_all_columns(used, lengths, T, R, null, error + 4 * level * stretch)
    return replace(white, from_gram=True)


def _hessian_times(design: Design, directions: Array) -> Array:
    def block_product(part: Design, rows: slice) -> Array:
        A = part.block(rows)
        return np.asarray(A.T @ (part.weight[rows, None] * (A @ directions)))

    return design.over_parts(partial(_sum_blocks, block_product, directions.shape[1]))


def _gram_along(design: Design, directions: Array) -> Array:
    def block_gram(part: Design, rows: slice) -> Array:
        scores = (part.block(rows) @ directions) * np.sqrt(part.weight[rows, None])
        return np.asarray(scores.T @ scores)

    return design.over_parts(partial(_sum_blocks, block_gram, directions.shape[1]))


def _sum_blocks(function: Callable[[Design, slice], Array], width: int, part: Design) -> Array:
    return part.blocks.sum(partial(function, part), pieces=part.blocks.narrowed(width))


def _drop_noise(null: Array, noise: float) -> None:
    """Noise in a column that takes no part in a dependency would be blown up by its unit."""
    null[np.linalg.norm(null, axis=1) < min(noise, 1e-8)] = 0.0


def _by_qr(design: Design, root: Array, square: bool) -> Whitening:
    used = design.varies
    R = design.over_parts(_triangle, triangle_of)
    lengths = np.hypot(np.linalg.norm(R, axis=0), root[used])
    if root.any():
        R = np.vstack([R, np.diag(root[used])])
    _, values, Vt = linalg.svd(R / lengths, full_matrices=square and len(R) < len(lengths))
    level = rounding_level(len(lengths))
    rank = int(np.count_nonzero(values > level))
    values, V = values[:rank], Vt[:rank].T
    # A penalty leaves no direction flat, so one that looks flat was lost to rounding.
    doubtful = values[-1] < _DOUBT * level or (root.any() and rank < len(lengths))
    null = Vt[rank : len(Vt) if square else rank].T.copy()
    _drop_noise(null, level / values[-1])
    error = 4 * level / values[-1]
    return _in_all_columns(used, lengths, V / values, (V * values).T, null, error, bool(doubtful))


def triangle_of(*blocks: Array) -> Array:
    """R in the QR factorisation of the blocks, one below the other."""
    return np.asarray(np.linalg.qr(np.vstack(blocks), mode="r"))


def _triangle(design: Design) -> Array:
    """R of the weighted A = QR, merged from the triangles of its blocks."""

    def block_triangle(rows: slice) -> Array:
        A = dense(design.sparse_block(rows)) if design.is_sparse else design.block(rows)
        return triangle_of(A[:, design.varies] * np.sqrt(design.weight[rows, None]))

    pieces = spans(design.n_rows, max(4096, min(4 * design.width, 2**24 // design.width)))
    return design.blocks.sum(block_triangle, triangle_of, pieces)


def _spread(used: Array, values: Array) -> Array:
    full = np.zeros((len(used), values.shape[1]))
    full[used] = values
    return full


def _in_all_columns(
    used: Array,
    lengths: Array,
    T: Array,
    R: Array,
    null: Array,
    error: float,
    doubtful: bool = False,
) -> Whitening:
    all_lengths = np.ones(len(used))
    all_lengths[used] = lengths
    column = lengths[:, None]
    return Whitening(
        _spread(used, T / column),
        _spread(used, R.T * column).T,
        _spread(used, null / column),
        all_lengths,
        float(error),
        doubtful,
    )
