"""The log-loss's Hessian in a chosen few entries of θ."""

from itertools import pairwise

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array, Matrix
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.log_loss import variances
from tightfit.numerics.row_blocks import dense, scale_rows

_BLOCK_ENTRIES = 2**22
# Sparse columns with more than this share of their entries multiply faster as dense tiles.
_FILLED = 0.05


def entries_of(chosen: Array) -> tuple[Array, Array]:
    """The rows and outputs of θ where `chosen` is true, one output after another."""
    outputs, columns = np.nonzero(chosen.T)
    return columns, outputs


def entry_hessian(problem: LogisticProblem, p: Array, entries: tuple[Array, Array]) -> Array:
    """∇² Σ cᵢ·loss at the probabilities p, in the order of `entries_of`."""
    design, (columns, outputs) = problem.design, entries
    used, positions = np.unique(columns, return_inverse=True)
    root_cost = np.sqrt(problem.cost)[:, None]
    own = root_cost * np.sqrt(variances(p)[:, -problem.n_outputs :])
    edges = np.searchsorted(outputs, np.arange(problem.n_outputs + 1))
    groups = [slice(start, stop) for start, stop in pairwise(edges)]

    def hessian_of(A: Matrix, rows: slice) -> Array:
        parts = [A[:, positions[group]] for group in groups]
        H = np.zeros((len(columns), len(columns)))
        if len(groups) > 1:
            shared = root_cost[rows] * p[rows]
            scaled = [scale_rows(part, shared[:, k]) for k, part in enumerate(parts)]
            M = sparse.hstack(scaled, format="csr") if sparse.issparse(A) else np.hstack(scaled)
            H -= dense(M.T @ M)
        for k, (group, part) in enumerate(zip(groups, parts, strict=True)):
            M = scale_rows(part, own[rows, k])
            H[group, group] = dense(M.T @ M)
        return H

    def block_hessian(rows: slice) -> Array:
        A = design.block(rows)[:, used]
        if design.is_sparse and A.nnz < _FILLED * A.shape[0] * A.shape[1]:
            return hessian_of(A, rows)
        H = np.zeros((len(columns), len(columns)))
        for part in spans(A.shape[0], _BLOCK_ENTRIES // len(columns)):
            H += hessian_of(dense(A[part]), slice(rows.start + part.start, rows.start + part.stop))
        return H

    return design.blocks.sum(block_hessian)
