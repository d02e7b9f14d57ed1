"""Where an MDP can go, whatever the probabilities. No rounding enters here."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tightfit.core.compile import jit
from tightfit.core.types import Array, Matrix
from tightfit.rl.problem.process import entry_rows


def mixture(P: Matrix, weights: Array) -> Matrix:
    """The matrix from state to state, with each action's row weighted."""
    rows = np.flatnonzero(weights).astype(np.int32)
    entries = weights.ravel()[rows].astype(np.float64), (rows // weights.shape[1], rows)
    return sparse.csr_array(entries, shape=P.shape[::-1]) @ P


def steps_to(targets: Array, links: Matrix) -> Array:
    """The fewest steps from each state to one of `targets`; infinite where there is no way."""
    if not targets.any():
        return np.full(len(targets), np.inf)
    sources = np.flatnonzero(targets)
    return np.asarray(csgraph.dijkstra(links.T, indices=sources, min_only=True, unweighted=True))


def can_reach(targets: Array, links: Matrix) -> Array:
    """Whether there is a way from each state to one of `targets`."""
    return np.asarray(np.isfinite(steps_to(targets, links)))


def changes(P: Matrix, marks: Array) -> Array:
    """Whether each state and action can lead to a state with another mark."""
    rows = entry_rows(P)
    differs = marks[rows // (P.shape[0] // len(marks))] != marks[P.indices]
    return np.bincount(rows, differs, P.shape[0]).reshape(len(marks), -1) > 0


def end_components(P: Matrix, allowed: Array) -> tuple[Array, Array]:
    """The `allowed` actions that can be repeated for ever, and a label for each state.

    With those actions, states of one label can all reach each other, and never leave.
    """
    n_actions, rows = allowed.shape[1], entry_rows(P)
    sources = rows // n_actions
    moves = changes(P, np.arange(len(allowed)))
    inside, incoming = allowed.copy(), P.tocsc()
    while True:
        exits = (inside & moves).sum(axis=1)
        _drop_one_way_actions(incoming.indptr, incoming.indices, inside, exits)
        _, labels = csgraph.connected_components(mixture(P, inside), connection="strong")
        leaving = rows[inside.ravel()[rows] & (labels[sources] != labels[P.indices])]
        if len(leaving) == 0:
            return inside, labels
        inside.ravel()[leaving] = False


@jit
def _drop_one_way_actions(indptr: Array, rows: Array, inside: Array, exits: Array) -> None:
    """No way leads back from a state without exits. This spares a long chain a round per state."""
    queue, size = np.empty(len(exits), np.int64), 0
    for state in range(len(exits)):
        if exits[state] == 0:
            queue[size] = state
            size += 1
    while size:
        size -= 1
        state = queue[size]
        for entry in range(indptr[state], indptr[state + 1]):
            source, action = rows[entry] // inside.shape[1], rows[entry] % inside.shape[1]
            if source != state and inside[source, action]:
                inside[source, action] = False
                exits[source] -= 1
                if exits[source] == 0:
                    queue[size] = source
                    size += 1
