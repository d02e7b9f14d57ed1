"""A basis in which H = Aᵀ·diag(weight)·A + diag(root²) is the identity, and the rank of H.

The Gram matrix is factorised where its rounding provably does not matter. Elsewhere the rows go
through QR, which does not square the condition number.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tightfit.core.memory import require_memory
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.numerics.design import EPS, Design
from tightfit.numerics.row_blocks import dense

# The widest matrix that is factorised by choice: it takes about a second.
WIDEST_DIRECT = 5000
_LARGEST_GRAM_ERROR = 0.01
# Singular values within this factor of the rounding level are neither zero nor safely above it.
_DOUBT = 32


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

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @property
    def condition(self) -> float:
        """A bound on how far the basis stretches a vector, once columns have unit length."""
        return float(np.linalg.norm(self.basis * self.lengths[:, None]))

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
    return (_by_cholesky(design, root) if square else None) or _by_qr(design, root, bool(square))


def inverse_cholesky(matrix: Array) -> tuple[Array, Array] | None:
    """Upper-triangular R with RᵀR = `matrix`, and R⁻¹. None unless it is positive definite."""
    factorise, invert = linalg.get_lapack_funcs(("potrf", "trtri"), (matrix,))
    R, failed = factorise(matrix)
    if failed or not np.isfinite(R).all():
        return None
    return R, invert(R)[0]


def _by_cholesky(design: Design, root: Array) -> Whitening | None:
    used = design.varies
    gram = design.gram[np.ix_(used, used)]
    lengths = np.hypot(np.sqrt(np.diag(gram)), root[used])
    gram /= np.outer(lengths, lengths)
    np.fill_diagonal(gram, 1.0)
    factors = inverse_cholesky(gram)
    if factors is None:
        return None
    R, T = factors
    error = (design.blocks.depth + len(R) + 8) * EPS * len(R) * float(np.sum(T * T))
    if not error <= _LARGEST_GRAM_ERROR:
        return None
    return _in_all_columns(used, lengths, T, R, T[:, :0], error)


def _by_qr(design: Design, root: Array, square: bool) -> Whitening:
    used = design.varies
    R = _triangle(design)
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
    # Noise in a column that takes no part in a dependency would be blown up by its unit.
    null[np.linalg.norm(null, axis=1) < min(level / values[-1], 1e-8)] = 0.0
    error = 4 * level / values[-1]
    return _in_all_columns(used, lengths, V / values, (V * values).T, null, error, bool(doubtful))


def _triangle(design: Design) -> Array:
    """R of the weighted A = QR, merged from the triangles of its blocks."""

    def triangle_of(rows: Array) -> Array:
        return np.asarray(np.linalg.qr(rows, mode="r"))

    def block_triangle(rows: slice) -> Array:
        A = dense(design.sparse_block(rows)) if design.is_sparse else design.block(rows)
        return triangle_of(A[:, design.varies] * np.sqrt(design.weight[rows, None]))

    pieces = spans(design.n_rows, max(4096, min(4 * design.width, 2**24 // design.width)))
    return design.blocks.sum(block_triangle, lambda a, b: triangle_of(np.vstack([a, b])), pieces)


def _in_all_columns(
    used: Array,
    lengths: Array,
    T: Array,
    R: Array,
    null: Array,
    error: float,
    doubtful: bool = False,
) -> Whitening:
    def spread(values: Array) -> Array:
        full = np.zeros((len(used), values.shape[1]))
        full[used] = values
        return full

    all_lengths = np.ones(len(used))
    all_lengths[used] = lengths
    column = lengths[:, None]
    return Whitening(
        spread(T / column),
        spread(R.T * column).T,
        spread(null / column),
        all_lengths,
        float(error),
        doubtful,
    )
