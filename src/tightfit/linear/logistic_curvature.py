"""The log-loss's Hessian in a chosen few entries of θ."""

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.logistic_problem import LogisticProblem
from tightfit.numerics.log_loss import variances
from tightfit.numerics.row_blocks import dense, scale_rows

_BLOCK_ENTRIES = 2**22


def entries_of(chosen: Array) -> tuple[Array, Array]:
    """The rows and outputs of θ where `chosen` is true, one output after another."""
    outputs, columns = np.nonzero(chosen.T)
    return columns, outputs


def entry_hessian(problem: LogisticProblem, p: Array, entries: tuple[Array, Array]) -> Array:
    """∇² Σ cᵢ·loss at the probabilities p, in the order of `entries_of`."""
    design, (columns, outputs) = problem.design, entries
    root_cost = np.sqrt(problem.cost)[:, None]
    own = root_cost * np.sqrt(variances(p)[:, -problem.n_outputs :])
    edges = np.searchsorted(outputs, np.arange(problem.n_outputs + 1))
    groups = [slice(start, stop) for start, stop in zip(edges[:-1], edges[1:], strict=True)]

    def block_hessian(rows: slice) -> Array:
        A = design.block(rows)
        parts = [A[:, columns[group]] for group in groups]
        H = np.zeros((len(columns), len(columns)))
        if len(groups) > 1:
            shared = root_cost[rows] * p[rows]
            scaled = [scale_rows(part, shared[:, k]) for k, part in enumerate(parts)]
            M = sparse.hstack(scaled, format="csr") if design.is_sparse else np.hstack(scaled)
            H -= dense(M.T @ M)
        for k, (group, part) in enumerate(zip(groups, parts, strict=True)):
            M = scale_rows(part, own[rows, k])
            H[group, group] = dense(M.T @ M)
        return H

    size = min(4096, _BLOCK_ENTRIES // max(design.width, len(columns)))
    pieces = None if design.is_sparse else spans(design.n_rows, size)
    return design.blocks.sum(block_hessian, pieces=pieces)
