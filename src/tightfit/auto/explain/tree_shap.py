"""TreeSHAP: the exact Shapley values of trees, where an absent player follows the training rows.

A player is a set of features. On the way to a leaf of value v, let zⱼ be the share of the rows that
pass player j's splits, and oⱼ be 1 if this row passes them. The leaf gives j

    v (oⱼ − zⱼ) ∫₀¹ ∏ₖ≠ⱼ fₖ(t) dt,    fₖ(t) = zₖ (1 − t) + oₖ t,

since Shapley's weights are beta integrals. The integrand is a polynomial, so a Gauss–Legendre rule
is exact. For each of its points, one pass down the tree forms the products and one pass up sums
them over the leaves. Both passes work on a block of rows at a time.
"""

from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.threads import spans, thread_pool
from tightfit.core.types import Array
from tightfit.trees.categories import in_subset
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees

_BLOCK = 64
_NODES_PER_CALL = 200_000


class _Edges(NamedTuple):
    """For the edge into each node: its `player`, and that player's z up to here in `share`.

    `earlier` is the node below the same player's previous edge, or else the root.
    """

    parent: Array
    player: Array
    earlier: Array
    share: Array


def tree_shap(
    trees: Trees, cover: Array, value: Array, X: Array, players: Array, n_jobs: int | None
) -> tuple[Array, float]:
    """Each row's contribution from each player to the sum of the trees, and that sum's mean.

    `cover` and `value` have a number for each node, and `players` one for each column of X.
    """
    parent, player, earlier = np.zeros((3, len(cover)), np.int64)
    edges = _Edges(parent, player, earlier, np.ones(len(cover)))
    value, reach = np.array(value, float), np.ones(len(cover))
    depths = _trace(trees, np.array(cover, float), np.array(players, np.int64), edges, reach)
    rules = {}
    for count in np.unique((depths + 1) // 2).tolist():
        points, weights = np.polynomial.legendre.leggauss(max(count, 1))
        rules[count] = np.array([(points + 1) / 2, weights / 2])
    found, largest = np.empty((len(X), players.max() + 1)), np.diff(trees.start).max()
    groups = spans(trees.n_trees, _NODES_PER_CALL // largest)

    def explain(rows: slice) -> None:
        block = np.array(X[rows].T, float, order="C")
        sums = np.zeros((found.shape[1], block.shape[1]))
        scratch = np.empty((2, largest, block.shape[1]))
        for group in groups:
            workers.checkpoint()
            rule = rules[(depths[group].max() + 1) // 2]
            _add_trees(trees, group.start, group.stop, edges, value, block, rule, scratch, sums)
        found[rows] = sums.T

    with thread_pool(n_jobs, 10.0 * len(X) * len(cover)) as workers:
        workers.map(explain, spans(len(X), _BLOCK))
    return found, float((reach * value)[trees.left == 0].sum())


@jit
def _trace(trees: Trees, cover: Array, players: Array, edges: _Edges, reach: Array) -> Array:
    """Fill `edges`, and each node's share of the rows. Count each tree's most players on a path."""
    depths, depth = np.zeros(len(trees.start) - 1, np.int64), np.zeros(len(cover), np.int64)
    for t in range(len(depths)):
        root = trees.start[t]
        for node in range(root, trees.start[t + 1]):
            if trees.left[node] == 0:
                continue
            left, player, earlier = root + trees.left[node], players[trees.feature[node]], node
            while earlier != root and edges.player[earlier] != player:
                earlier = edges.parent[earlier]
            for child in range(left, left + 2):
                part = (cover[child] + 1e-20) / (cover[left] + cover[left + 1] + 2e-20)
                edges.parent[child], edges.player[child] = node, player
                edges.earlier[child], edges.share[child] = earlier, edges.share[earlier] * part
                reach[child], depth[child] = reach[node] * part, depth[node] + (earlier == root)
            depths[t] = max(depths[t], depth[left])
    return depths


@jit(allocates=False)
def _add_trees(
    trees: Trees,
    first: int,
    stop: int,
    edges: _Edges,
    value: Array,
    X: Array,
    rule: Array,
    scratch: Array,
    sums: Array,
) -> None:
    """X and `sums` have a column for each row. `passes` is o, for the edge into each node."""
    passes, products = scratch[0], scratch[1]
    for t in range(first, stop):
        root, size = trees.start[t], trees.start[t + 1] - trees.start[t]
        for i in range(X.shape[1]):
            passes[0, i] = products[0, i] = 1.0
        for node in range(size):
            left = np.int64(trees.left[root + node])
            if left:
                before = passes[edges.earlier[root + left] - root]
                _split(trees, root + node, X, before, passes[left], passes[left + 1])
        for q in range(rule.shape[1]):
            _multiply_down(edges, root, size, rule[0, q], passes, products)
            for node in range(size - 1, 0, -1):
                own, left = products[node], np.int64(trees.left[root + node])
                if left:
                    one, other = products[left], products[left + 1]
                    for i in range(len(own)):
                        own[i] = one[i] + other[i]
                else:
                    scale = rule[1, q] * value[root + node]
                    for i in range(len(own)):
                        own[i] *= scale
                _credit(edges, root, node, rule[0, q], passes, own, sums)


@jit(internal=True, allocates=False)
def _split(trees: Trees, node: int, X: Array, before: Array, left: Array, right: Array) -> None:
    values, threshold, rule = X[trees.feature[node]], trees.threshold[node], trees.rule[node]
    for i in range(len(values)):
        goes_left = values[i] <= threshold
        if np.isnan(values[i]):
            goes_left = rule & MISSING_LEFT > 0
        elif rule & BY_CATEGORY:
            code = np.uint64(np.int64(values[i]))
            goes_left = in_subset(trees.subsets, np.uint64(threshold), rule, code)
        left[i] = before[i] if goes_left else 0.0
        right[i] = before[i] - left[i]


@jit(internal=True, allocates=False)
def _multiply_down(
    edges: _Edges, root: int, size: int, t: float, passes: Array, products: Array
) -> None:
    """Each edge puts its player's new f in place of the earlier one."""
    for node in range(1, size):
        earlier = edges.earlier[root + node]
        z, z_before = edges.share[root + node] * (1 - t), edges.share[earlier] * (1 - t)
        still, newly_not, long_not = (z + t) / (z_before + t), z / (z_before + t), z / z_before
        now, before = passes[node], passes[earlier - root]
        own, above = products[node], products[edges.parent[root + node] - root]
        for i in range(len(own)):
            failed = newly_not if before[i] else long_not
            own[i] = above[i] * (still if now[i] else failed)


@jit(internal=True, allocates=False)
def _credit(
    edges: _Edges, root: int, node: int, t: float, passes: Array, below: Array, sums: Array
) -> None:
    """Add (o − z) / f less the earlier edge's, so that each leaf counts a player's last edge."""
    earlier = edges.earlier[root + node]
    z, z_before = edges.share[root + node], edges.share[earlier]
    counted = (1 - z_before) / (z_before * (1 - t) + t)
    still, newly_not = (1 - z) / (z * (1 - t) + t) - counted, -1 / (1 - t) - counted
    now, before, total = passes[node], passes[earlier - root], sums[edges.player[root + node]]
    for i in range(len(total)):
        total[i] += below[i] * (now[i] * still + (before[i] - now[i]) * newly_not)
