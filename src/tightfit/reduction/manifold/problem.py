"""The checkers of the graph embeddings: shortest paths, smooth functions and linear projections."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.definiteness import LARGEST_CHECKED
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.symmetric import DenseSymmetric, SparseSymmetric, usual_error
from tightfit.numerics.search.exact import ExactSearch
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.proof.rounding import EPS, TINY

# Of the bound n·band² on the steps of a factorisation. Neighbour graphs need about a twentieth.
_AFFORDABLE_STEPS = 4e11
_SMALL, _DENSE_SHARE = 400, 0.1
# A node with a smaller entry in the known eigenvector is light: `stretch` magnifies its rounding.
LIGHT = 1e-4


def must_be_zero(values: Array) -> Residual:
    """The residual of components for which the data has no dimension left."""
    return Residual(relative_misfit(values, 0.0))


def path_residual(graph: Matrix, sources: Array, lengths: Array, workers: Workers) -> Residual:
    """A bound on the error of any length d(v, s) of a shortest path, as a share of that length.

    Bellman's equations say that d(s, s) = 0, and else d(v, s) = min over edges vu of w + d(u, s).
    If each holds to a share δ of its length, and every edge is longer than δ times the longest
    path, the minimising edges lead to s in fewer than n steps. So no length is off by over nδ.
    """
    n = graph.shape[0]
    column = np.full(n, -1)
    column[sources] = np.arange(len(sources))
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data

    def check(nodes: slice) -> tuple[float, float]:
        own, best = lengths[nodes], np.full((nodes.stop - nodes.start, len(sources)), np.inf)
        _best_steps(edges, column, lengths, nodes.start, best)
        misfit = _difference(best, own) if own.min() >= 0 else math.inf
        return misfit, float(own.max(initial=0, where=own < np.inf))

    misfit, longest = np.max(workers.map(check, spans(n, 2**17 // len(sources))), axis=0)
    slack = misfit + 2 * EPS
    if misfit < math.inf and graph.data.min(initial=np.inf) <= slack * longest:
        # Nodes that all but coincide could vouch for each other, so the paths are found again.
        misfit = max(
            _difference(csgraph.dijkstra(graph, indices=sources[piece]).T, lengths[:, piece])
            for piece in spans(len(sources), 64)
        )
        return Residual(misfit)
    return Residual(n * slack)


def _difference(right: Array, claimed: Array) -> float:
    wrong = right != claimed
    return relative_misfit(claimed[wrong] - right[wrong], right[wrong])


@jit
def _best_steps(edges: Any, column: Array, lengths: Array, first: int, out: Array) -> None:
    starts, ends, weights = edges
    for i in range(len(out)):
        node, best = first + i, out[i]
        for edge in range(starts[node], starts[node + 1]):
            weight, onward = weights[edge], lengths[ends[edge]]
            for s in range(len(best)):
                length = weight + onward[s]
                best[s] = length if length < best[s] else best[s]
        if column[node] >= 0:
            best[column[node]] = 0.0


@dataclass(frozen=True)
class Smoothness:
    """LLE and eigenmaps want the lowest eigenvectors of a positive semidefinite M, here held as −M.

    They come after the `trivial` one, of eigenvalue 0, which puts every node in the same place.
    `band` is the typical width of M's rows when the nodes are taken breadth first. A node lies at
    its entries of the eigenvectors times its `stretch`.
    """

    matrix: DenseSymmetric | SparseSymmetric
    trivial: Array
    stretch: Array
    band: float

    @classmethod
    def of(cls, M: Matrix, trivial: Array, stretch: Array) -> "Smoothness":
        n = M.shape[0]
        trivial = trivial / np.linalg.norm(trivial)
        matrix: DenseSymmetric | SparseSymmetric
        if n <= _SMALL or (n <= LARGEST_CHECKED and M.nnz > _DENSE_SHARE * n * n):
            matrix, band = DenseSymmetric(-M.toarray()), float(n)
        else:
            band = _band(sparse.csr_array(M))
            matrix = SparseSymmetric(-M, provable=n * band**2 <= _AFFORDABLE_STEPS)
        # vᵀMv is a sum of squares. That settles a tie at zero, which no factorisation can.
        matrix.top = 0.0
        return cls(matrix, trivial, stretch, band)

    def certify(
        self, values: Array, V: Array, hints: Array, tol: float | None, subject: str
    ) -> Certificate:
        """`values` rise. Columns beyond the graph's n − 1 dimensions have to be zero.

        `hints` are untrusted columns, in whose span the best eigenvector left out may lie.
        """
        k = min(len(values), self.matrix.order - 1)
        parts = {
            "spare_components": must_be_zero(np.append(V[:, k:], values[k:])),
            "outliers": self._light_residual(values[:k], V[:, :k]),
        }
        pairs = -np.append(0.0, values[:k]), np.column_stack([self.trivial, V[:, :k]])
        outside = hints - pairs[1] @ (pairs[1].T @ hints)
        far = np.flatnonzero(np.linalg.norm(outside, axis=0) > 0.1)
        hint = outside[:, far[0]] if len(far) else None
        return certify_eigenpairs(self.matrix, *pairs, tol, subject=subject, hint=hint, parts=parts)

    def walk(self, nodes: Array) -> Matrix:
        """These rows of −M, rescaled to act on places and not on the entries of eigenvectors."""
        rows = sparse.csr_array(self.matrix.A[nodes]) @ sparse.diags_array(self.trivial)
        return sparse.csr_array(sparse.diags_array(1 / self.trivial[nodes]) @ rows)

    def _light_residual(self, values: Array, V: Array) -> Residual:
        """A node of little weight hardly counts in a norm, so its equation is checked by itself."""
        light = np.flatnonzero(self.trivial < LIGHT)
        if not len(light):
            return Residual(0.0)
        # The weighted mean square of each column of places is 1.
        walk, places = self.walk(light), V / self.trivial[:, None]
        with np.errstate(all="ignore"):
            misfit = walk @ places + places[light] * values
            return Residual(relative_misfit(misfit, 1 + abs(walk) @ abs(places)))


def reconstruction(M: Matrix, share: float) -> Smoothness:
    """LLE's yᵀMy, for a part that has this share of the nodes."""
    return Smoothness.of(M, np.ones(M.shape[0]), np.full(M.shape[0], np.sqrt(share)))


def laplacian(W: Matrix, share: float) -> Smoothness:
    """Σ Wᵢⱼ‖yᵢ − yⱼ‖²/2 in terms of v = D^½y, for a part that has this share of the weight."""
    n = W.shape[0]
    if not W.nnz:
        return Smoothness.of(sparse.csr_array((n, n)), np.ones(n), np.ones(n))
    roots = np.sqrt(W.sum(axis=1))
    scale = sparse.diags_array(1 / roots)
    return Smoothness.of(sparse.eye_array(n) - scale @ W @ scale, roots, np.sqrt(share) / roots)


def _band(M: Matrix) -> float:
    place = np.argsort(csgraph.reverse_cuthill_mckee(M, symmetric_mode=True))
    widths = place - np.minimum.reduceat(place[M.indices], M.indptr[:-1])
    return float(np.sqrt(np.mean(np.square(widths, dtype=np.float64))))


def step_products(search: ExactSearch, queries: Array, neighbours: Array) -> Array:
    """The inner products of the steps from each query to its neighbours, with a trace of 1 or 0."""
    lengths = search.keys_to(queries, neighbours)
    grams = lengths[:, :, None] / 2 + lengths[:, None] / 2 - search.keys_among(neighbours) / 2
    return np.asarray(grams / np.maximum(lengths.sum(axis=1), TINY)[:, None, None])


def barycentric_weights(grams: Array, reg: float) -> Array:
    """The w that sum to 1 and minimise ‖x − Σwⱼxⱼ‖² + reg·Σ‖x − xⱼ‖²·‖w‖², for each query x."""
    k = grams.shape[1]
    weights = np.linalg.solve(grams + max(reg, usual_error(k)) * np.eye(k), np.ones(k))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def tangent_misses(grams: Array, dimensions: int) -> Array:
    """LTSA: rows that span what no affine function of a neighbourhood's tangent plane explains."""
    contrasts = linalg.helmert(grams.shape[1])
    vectors = np.linalg.eigh(contrasts @ grams @ contrasts.T)[1]
    return np.asarray(vectors[:, :, :-dimensions].mT @ contrasts)


def several_weights(grams: Array, dimensions: int, rank: int) -> Array:
    """Modified LLE: a row of nearly optimal weights for each weak direction, and else of zeros.

    They are the weak eigenvectors, reflected so that all have one sum, and completed to a sum of 1
    with the ordinary weights (Zhang and Wang). `rank` is the most directions that are not empty.
    """
    values, vectors = np.linalg.eigh(grams)
    tails = values.clip(min=0).cumsum(axis=1)
    ratios = tails[:, :-1] / np.maximum(tails[:, -1:] - tails[:, :-1], TINY)
    weak = ratios < np.median(ratios[:, -dimensions])
    weak[:, : max(grams.shape[1] - rank, 1)] = True
    rows = vectors.mT[:, :-1] * weak[:, :, None]
    sums = rows.sum(axis=2, keepdims=True)
    level = np.sqrt(np.square(sums).sum(axis=1) / weak.sum(axis=1, keepdims=True)) * weak
    normal = level[:, :, None] - sums
    size = np.linalg.norm(normal, axis=1, keepdims=True)
    normal /= np.where(size > 1e-12, size, np.inf)
    rest = (weak - level)[:, :, None] * barycentric_weights(grams, 1e-3)[:, None]
    return np.asarray(rows - 2 * normal * (normal.mT @ rows) + rest)


@dataclass(frozen=True)
class Locality:
    """Locality preserving projections: maximise aᵀXᵀWXa / aᵀ(XᵀDX + λI)a, for centred X.

    A `basis` T with Tᵀ(XᵀDX + λI)T = I turns this into the eigenproblem of the `matrix`
    C = (XT)ᵀW(XT), with a = Tv. T and its left `inverse` come from a QR factorisation of D^½X, so
    the data is never squared. `spreads` are the columns' largest deviations. T is narrower than
    `full_rank` if it leaves out directions whose spread may be only rounding.
    """

    matrix: DenseSymmetric
    basis: Array
    inverse: Array
    mean: Array
    spreads: Array
    full_rank: int

    @classmethod
    def of(cls, rows: Array, W: Matrix, ridge: float) -> "Locality":
        # Taking a row away first leaves a constant column exactly zero.
        X = np.subtract(rows, rows[0], dtype=np.float64)
        shift = X.mean(axis=0)
        X -= shift
        basis, inverse = _whitening(X, np.sqrt(W.sum(axis=1)), ridge, rows[0] + shift)
        scores = X @ basis
        C = scores.T @ (W @ scores)
        # The eigenvalues of C lie between −1 and 1, and its rounding is on that scale.
        matrix = DenseSymmetric(
            (C + C.T) / 2, usual_error(len(X)) * (scores**2).T.dot(W.sum(1)).sum()
        )
        spreads = abs(X).max(axis=0)
        full_rank = min(int(np.count_nonzero(spreads)), len(X) - 1)
        return cls(matrix, basis, inverse, rows[0] + shift, spreads, full_rank)

    def certify(self, values: Array, A: Array, mean: Array, tol: float | None) -> Certificate:
        """The rows of A are the directions. Those beyond the rank of the data have to be zero."""
        k = min(len(values), self.matrix.order)
        V = self.inverse @ A[:k].T
        units = np.where(self.spreads > 0, self.spreads, self.spreads.max() or 1.0)
        outside, sizes = (A[:k] - (self.basis @ V).T) * units, abs(A[:k] * units)
        misplaced = (abs(mean - self.mean) - np.spacing(abs(self.mean))).clip(min=0)
        parts = {
            "mean": Residual(relative_misfit(misplaced, units)),
            "span": Residual(relative_misfit(outside, sizes.max(axis=1, keepdims=True))),
            "spare_components": must_be_zero(np.append(A[k:], values[k:])),
        }
        subject = "the directions that keep neighbours closest"
        found = certify_eigenpairs(self.matrix, values[:k], V, tol, subject=subject, parts=parts)
        if not found.ok:
            return found
        rank, claim = self.matrix.order, found.details.get("claim", "no direction has any spread.")
        if rank < self.full_rank:
            claim = f"if the rows have rank {rank}, as they do to within rounding, then {claim}"
            found = found._with(assumes_dependence=True)
        return found._with(rank=rank, claim=claim)


def _whitening(X: Array, roots: Array, ridge: float, mean: Array) -> tuple[Array, Array]:
    """T and its left inverse. Directions in which the denominator is rounding are left out."""
    Z = X * roots[:, None]
    n, width = Z.shape
    span = None
    if width > n:
        # A part of a outside the rows' span adds to the penalty and to nothing else. Without a
        # penalty the columns are scaled first, so that their units do not matter.
        units = np.ones(width) if ridge else _sizes(Z)
        U, sizes, span = np.linalg.svd(Z / units, full_matrices=False)
        kept = sizes > usual_error(width) * sizes[0]
        Z, span = U[:, kept] * sizes[kept], span[kept]
    if not Z.size:
        return np.zeros((width, 0)), np.zeros((0, width))
    root = np.vstack([np.linalg.qr(Z, mode="r"), np.sqrt(ridge) * np.eye(Z.shape[1])])
    scales = _sizes(root)
    _, sizes, turn = np.linalg.svd(root / scales, full_matrices=False)
    kept = sizes > usual_error(n) * sizes[0]
    if span is None and not ridge:
        # Collinear columns with an offset differ by the rounding of that offset.
        steps = np.spacing(abs(mean)) * Z.any(axis=0) * np.linalg.norm(roots) / scales
        kept &= sizes > abs(turn) @ steps / 2
    turn, sizes = turn[kept], sizes[kept, None]
    basis, inverse = (turn / sizes / scales).T, turn * sizes * scales
    if span is None:
        return basis, inverse
    return (span / units).T @ basis, inverse @ (span * units)


def _sizes(Z: Array) -> Array:
    sizes = abs(Z).max(axis=0)
    return np.where(sizes > 0, sizes, 1.0)
