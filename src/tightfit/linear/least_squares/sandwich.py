"""The variance of weighted least squares, estimated from the residuals (the sandwich, HC3).

It is the M of `InverseHessian`, which under equal weights or counts is simply σ²I.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import linalg

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.problem.check import Model, residuals_of
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import Whitening, inverse_cholesky, norm
from tightfit.proof.rounding import TINY

# Above so many multiply-adds the sandwich is formed in float32, if that leaves it five digits.
_LARGE, _BEST_CONDITION = 1e9, 1e3


def sandwiches(
    design: Design, white: Whitening, model: Model, pooled: Array
) -> Iterator[tuple[Array, float]]:
    """For each target, a root of M, and Wald's statistic for all coefficients being zero.

    A row of leverage 1 shows nothing of its noise, and gets the standard deviation `pooled`.
    """
    T, d = white.basis, design.n_features
    unit = math.sqrt(design.total_weight / design.n_rows)
    errors = design.score_sizes(*model, precise=False)[0] * unit
    rough = design.n_rows * T.size > _LARGE and white.condition < _BEST_CONDITION
    rounded = (T * unit).astype(np.float32 if rough else np.float64)
    plain = (errors < design.plain_tolerance * pooled).all()

    def part_sum(targets: slice, part: Design) -> Array:
        own = model[0][targets], model[1][targets]
        residuals = residuals_of(np.arange(len(pooled))[targets], own, part, not plain)

        def block_sum(rows: slice) -> Array:
            roots = np.sqrt(part.weight[rows])
            if part.is_sparse:
                Z = (A := part.weighted_block(rows)) @ T
            else:
                Z = _triangular_product(
                    part.dense_block(rows, roots / unit, rounded.dtype), rounded
                )
            rest = 1 - np.einsum("ij,ij->i", Z, Z).astype(np.float64)
            if Z.dtype != T.dtype and len(lone := np.flatnonzero(rest < 0.5)):
                exact = part.dense_block(rows.start + lone, roots[lone]) @ T
                rest[lone] = 1 - np.einsum("ij,ij->i", exact, exact)
            left_out = np.where(rest > 1e-8, residuals[rows].T / rest, pooled[targets, None])
            sizes = (roots * left_out)[..., None]
            if part.is_sparse:
                return np.array([A.T @ (size * (size * Z)) for size in sizes])
            largest = np.maximum(np.abs(sizes).max(axis=1, keepdims=True), TINY)
            scaled = (size * Z for size in (sizes / largest).astype(Z.dtype))
            return np.asarray(np.array([M.T @ M for M in scaled]) * largest * largest)

        total = part.blocks.sum(block_sum, pieces=part.blocks.narrowed(len(T)))
        return T.T @ total if part.is_sparse else total

    # The fitted values in whitened coordinates, up to a constant, which the test leaves free.
    fitted = model[0] * design.scale @ white.factor[:, :d].T
    for targets in spans(len(pooled), 2**20 // len(T) ** 2):
        matrices = design.over_parts(partial(part_sum, targets))
        for M, z in zip(matrices, fitted[targets], strict=True):
            if (factors := inverse_cholesky(M)) and norm(factors[0]) * norm(factors[1]) < 1e6:
                root, inverse_root = factors[0].T, factors[1]
            else:
                values, vectors = linalg.eigh(M)
                sizes = np.sqrt(np.maximum(values, 0.0))
                root, inverse_root = vectors * sizes, vectors / sizes
            z, ones = z @ inverse_root, white.factor[:, -1] @ inverse_root
            if design.intercept:
                z -= ones * (ones @ z) / (ones @ ones)
            yield root, float(z @ z)


def _triangular_product(A: Array, T: Array) -> Array:
    """A·T, in panels that skip the zeros below any triangle in T."""
    Z = np.empty((len(A), T.shape[1]), T.dtype)
    for panel in spans(T.shape[1], 128):
        depth = len(T) - int(T[::-1, panel].any(axis=1).argmax())
        np.matmul(A[:, :depth], T[:depth, panel], out=Z[:, panel])
    return Z
