"""The check that d(v, s) is the length of the shortest path from node v to source s.

Bellman's equations say that d(s, s) = 0, and else d(v, s) = min over edges vu of w + d(u, s).
If each holds to a share δ of its length, and every edge is longer than δ times the longest path,
the minimising edges lead to s in fewer than n steps. So no length is off by more than about nδ of
itself, however much longer others are.
"""

import math

import numpy as np
from scipy.sparse import csgraph

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.proof.residual import Residual, relative_misfit
from tightfit.proof.rounding import EPS


def path_residual(graph: Matrix, sources: Array, lengths: Array, workers: Workers) -> Residual:
    """A bound on the error of any length, as a share of that length."""
    n = graph.shape[0]
    column = np.full(n, -1)
    column[sources] = np.arange(len(sources))
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data

    def check(nodes: slice) -> tuple[float, float]:
        own, best = lengths[nodes], np.full((nodes.stop - nodes.start, len(sources)), np.inf)
        _best_steps(*edges, column, lengths, nodes.start, best)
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
def _best_steps(
    starts: Array,
    ends: Array,
    weights: Array,
    column: Array,
    lengths: Array,
    first: int,
    out: Array,
) -> None:
    for i in range(len(out)):
        node, best = first + i, out[i]
        for edge in range(starts[node], starts[node + 1]):
            weight, onward = weights[edge], lengths[ends[edge]]
            for s in range(len(best)):
                length = weight + onward[s]
                best[s] = length if length < best[s] else best[s]
        if column[node] >= 0:
            best[column[node]] = 0.0
