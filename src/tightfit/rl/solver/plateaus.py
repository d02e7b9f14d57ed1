"""Discount 1: merging neighbours of almost equal value, for the solver's search for a ceiling.

On such a plateau a policy can linger for 1e20 steps at no loss, and no bonus on each step is small
enough for that. Once the plateau is one state, steps within it need no bonus. Merging only adds
free moves, so no value falls.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from tightfit.core.types import Array
from tightfit.rl.mdp import MDP
from tightfit.rl.problem.graph import changes
from tightfit.rl.problem.inputs import entry_rows


class Merged(NamedTuple):
    """Each original state stands for its `root` in `mdp`. `leaves` marks what needs a bonus."""

    mdp: MDP
    root: Array
    leaves: Array


def plateaus(mdp: MDP, idle: Array, values: Array, step: float) -> Array:
    """A label for each state. `idle` actions join states, as do free ones across a small `step`."""
    rows, targets = entry_rows(mdp.P), mdp.P.indices
    sources = rows // mdp.n_actions
    free = (mdp.available & (mdp.R == 0)).ravel()[rows] & ~mdp.terminal[targets]
    joins = idle.ravel()[rows] | (free & (abs(values[sources] - values[targets]) < step))
    entries = np.ones(joins.sum()), (sources[joins], targets[joins])
    links = sparse.csr_array(entries, shape=(mdp.n_states, mdp.n_states))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])


def merge(mdp: MDP, idle: Array, labels: Array) -> Merged:
    """Every transition leads to its plateau's root, and `idle` actions stay put.

    Two more actions lead from the root down a binary tree, to the member that is to act.
    """
    (n, n_actions), rows = mdp.R.shape, entry_rows(mdp.P)
    sources = rows // n_actions
    leaves = mdp.available & ((mdp.R != 0) | changes(mdp.P, labels))
    root, children = _trees(labels, (leaves | idle).any(axis=1))

    targets = np.where(idle.ravel()[rows], sources, root[mdp.P.indices])
    descents = np.arange(n)[:, None] * (n_actions + 2) + n_actions + np.arange(2)
    places = np.r_[rows + 2 * sources, descents.ravel()], np.r_[targets, abs(children).ravel()]
    P = sparse.csr_array((np.r_[mdp.P.data, np.ones(2 * n)], places), (n * (n_actions + 2), n))
    available = np.column_stack([leaves | idle, children >= 0])
    R, leaves = (np.pad(table, ((0, 0), (0, 2))) for table in (mdp.R, leaves))
    return Merged(MDP(P, R, 1, terminal=mdp.terminal, available=available), root, leaves)


def _trees(labels: Array, acts: Array) -> tuple[Array, Array]:
    """Each state's root, and its two children or −1. A state that never acts leads to its root."""
    order = np.flatnonzero(acts)[np.argsort(labels[acts], kind="stable")]
    first, last = (np.searchsorted(labels[order], labels, side) for side in ("left", "right"))
    root, children = order[first], np.full((len(labels), 2), -1)
    places = (2 * np.arange(len(order)) - first[order])[:, None] + np.array([1, 2])
    children[order] = np.where(places < last[order, None], order.take(places, mode="clip"), -1)
    children[~acts, 0] = root[~acts]
    return root, children
