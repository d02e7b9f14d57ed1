"""Locality preserving projections: maximise aᵀXᵀWXa / aᵀ(XᵀDX + λI)a, for centred X.

A basis T with Tᵀ(XᵀDX + λI)T = I turns this into the eigenproblem of C = (XT)ᵀW(XT), with
a = Tv. T comes from a QR factorisation of D^½X, so the data is never squared.
"""

from dataclasses import dataclass, replace

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.numerics.eigen.problem import certify_eigenpairs
from tightfit.numerics.eigen.symmetric import DenseSymmetric, rounding
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.reduction.base import must_be_zero


@dataclass(frozen=True)
class Locality:
    """C, with `basis` = T and its left inverse. `spreads` are the columns' largest deviations."""

    matrix: DenseSymmetric
    basis: Array
    inverse: Array
    mean: Array
    spreads: Array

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
        matrix = DenseSymmetric((C + C.T) / 2, rounding(len(X)) * (scores**2).T.dot(W.sum(1)).sum())
        return cls(matrix, basis, inverse, rows[0] + shift, abs(X).max(axis=0))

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
        details = {"rank": self.matrix.order, "claim": "no direction has any spread."}
        found = certify_eigenpairs(self.matrix, values[:k], V, tol, subject=subject, parts=parts)
        return found if k or not found.ok else replace(found, details={**found.details, **details})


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
        kept = sizes > rounding(width) * sizes[0]
        Z, span = U[:, kept] * sizes[kept], span[kept]
    if not Z.size:
        return np.zeros((width, 0)), np.zeros((0, width))
    root = np.vstack([np.linalg.qr(Z, mode="r"), np.sqrt(ridge) * np.eye(Z.shape[1])])
    scales = _sizes(root)
    _, sizes, turn = np.linalg.svd(root / scales, full_matrices=False)
    kept = sizes > rounding(n) * sizes[0]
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
