"""Choosing links: for new nodes, for lists that overflow, and around removed nodes."""

from tightfit.core.compile import jit
from tightfit.core.compile.expansion import expanded
from tightfit.core.types import Array
from tightfit.neighbors.hnsw.simd import as_bool, as_int
from tightfit.neighbors.hnsw.space import Space, score
from tightfit.neighbors.hnsw.walk import (
    WINDOW,
    Layers,
    Pool,
    Walker,
    codes_too_coarse,
    explore,
    merge_batch,
    new_stamp,
)

# Places that the heuristic leaves open go to candidates that are hidden by less than this factor.
# Were they chosen at once, short links would take the places of those that lead out of a cluster.
_SLACK = 1.1


@jit(fast=True, internal=True, allocates=False)
def _select(space: Space, pool: Pool, size: int, limit: int, slack: float) -> int:
    """The heuristic: take the pool's nodes in order, except those that an earlier choice hides.

    A choice hides the candidates that are nearer to it than to the node whose links these are.
    Nodes marked `expanded` cannot be hidden, and have a place set aside. The choices end up at the
    front of the pool, and their number is returned.
    """
    reserved = 0
    for i in range(size):
        reserved += pool.expanded[i]
    # The open candidates stand between `chosen` and `end`, and have met `applied` of the choices.
    chosen = end = applied = waiting = 0
    while chosen < limit and (chosen < end or waiting < size):
        if chosen == end:
            for i in range(waiting, waiting + WINDOW if waiting + WINDOW < size else size):
                pool.scores[end], pool.nodes[end] = pool.scores[i], pool.nodes[i]
                pool.expanded[end] = pool.expanded[i]
                end += 1
            applied, waiting = 0, waiting + WINDOW
        if applied == chosen:
            reserved -= pool.expanded[chosen]
            chosen += 1
        node, applied = as_int(pool.nodes[applied]), applied + 1
        full = chosen + reserved >= limit
        if not full:
            score(space, node, space, pool.nodes[chosen:end], pool.batch_scores, as_bool(True))
        kept = chosen
        for i in range(chosen, end):
            value, marked = pool.scores[i], pool.expanded[i]
            if marked or not (full or slack * pool.batch_scores[i - chosen] < value):
                pool.scores[kept], pool.nodes[kept] = value, pool.nodes[i]
                pool.expanded[kept] = marked
                kept += 1
        end = kept
    return chosen


@expanded
def _refill(space: Space, pool: Pool, size: int, links: Array, wanted: int) -> None:
    """Keep those of `links` that are in the pool, and choose others up to `wanted` in all."""
    for i in range(size):
        pool.expanded[i] = 0
        for j in range(len(links)):
            pool.expanded[i] |= links[j] == pool.nodes[i]
    count = _select(space, pool, size, wanted if wanted < len(links) else len(links), _SLACK)
    for j in range(len(links)):
        links[j] = pool.nodes[j] if j < count else -1


@expanded
def _choose(space: Space, pool: Pool, size: int, node: int, links: Array) -> None:
    """Fill `links` from the pool: strictly by the heuristic, and then with slack."""
    count = as_int(0)
    for i in range(size):
        pool.batch_scores[WINDOW + count] = pool.scores[count] = pool.scores[i]
        pool.expanded[count] = 0
        pool.batch[count] = pool.nodes[count] = pool.nodes[i]
        count += pool.nodes[i] != node
    chosen = _select(space, pool, count, len(links), 1.0)
    for j in range(len(links)):
        links[j] = pool.nodes[j] if j < chosen else -1
    if chosen < len(links):
        for i in range(count):
            pool.nodes[i], pool.scores[i] = pool.batch[i], pool.batch_scores[WINDOW + i]
        _refill(space, pool, count, links, len(links))


@jit(fast=True, allocates=False)
def plan_links(
    walk: Walker, entry: int, jobs: Array, plans: Array, first: int, stride: int
) -> None:
    """Choose the neighbours of every `stride`-th job, a (node, layer), and change no link.

    The graph does not hold the batch yet, so each node also looks at the jobs before its own.
    """
    space, layers, pool, ef, most_ties = walk
    for job in range(first, len(jobs), stride):
        node, layer = jobs[job, 0], jobs[job, 1]
        size, use_codes = as_int(0), as_bool(True)
        new_stamp(pool)
        while entry >= 0 and layers.levels[entry] >= layer:
            size = explore(space, node, walk, entry, layer, use_codes)
            if not (use_codes and codes_too_coarse(space, node, walk, size, as_int(1))):
                break
            use_codes = as_bool(False)
        count = as_int(0)
        for earlier in range(job):
            if jobs[earlier, 1] == layer and pool.visits[jobs[earlier, 0]] != pool.stamp[0]:
                pool.batch[count] = jobs[earlier, 0]
                count += 1
        score(space, node, space, pool.batch[:count], pool.batch_scores, use_codes)
        size = merge_batch(pool, count, size, ef, most_ties)[0]
        _choose(space, pool, size, node, plans[job])
        if layer == 0:
            layers.anchors[node] = plans[job, 0]


@expanded
def _connect(space: Space, layers: Layers, pool: Pool, node: int, other: int, layer: int) -> None:
    """Link `node` to `other`. A list that overflows is chosen afresh."""
    links = layers.links[layers.starts[layer] + node // layers.runs[layer]]
    limit = len(links)
    for j in range(limit):
        if links[j] < 0 or links[j] == other:
            links[j] = other
            return
        pool.batch[j] = links[j]
    pool.batch[limit] = other
    score(space, node, space, pool.batch[: limit + 1], pool.batch_scores, as_bool(True))
    size = merge_batch(pool, limit + 1, as_int(0), limit + 1, limit + 1)[0]
    spare = limit // 2 if layer == 0 else 0
    for i in range(size - 1, -1, -1):
        pool.expanded[i] = spare > 0 and layers.anchors[pool.nodes[i]] == node
        spare -= pool.expanded[i]
    count = _select(space, pool, size, limit, 1.0)
    for j in range(limit):
        links[j] = pool.nodes[j] if j < count else -1


@jit(fast=True, allocates=False)
def make_links(walk: Walker, jobs: Array, plans: Array, share: int, shares: int) -> None:
    """Make the planned links, both ways, in the lists of the nodes that fall to this share."""
    for job in range(len(jobs)):
        for i in range(plans.shape[1]):
            node, other = jobs[job, 0], as_int(plans[job, i])
            if other < 0:
                break
            for _ in range(2):
                if node % shares == share:
                    _connect(walk.space, walk.layers, walk.pool, node, other, jobs[job, 1])
                node, other = other, node


@jit(fast=True, allocates=False)
def bypass(walk: Walker, gone: Array, nodes: Array, layer: int, queue: Array) -> None:
    """Replace the links of `nodes` to those that are `gone` by links to what lies behind them.

    It reads the lists of gone nodes, and writes only those of `nodes`.
    """
    space, layers, pool, ef, _ = walk
    start, run, limit = layers.starts[layer], layers.runs[layer], layers.links.shape[1]
    for job in range(len(nodes)):
        node, stamp = nodes[job], new_stamp(pool)
        own = layers.links[start + node // run]
        pool.visits[node], queue[0] = stamp, node
        head, tail, lost, kept, size = 0, 1, 0, as_int(0), as_int(0)
        # Breadth first: all the lost links, then further while candidates are few.
        while head < tail and (head <= lost or size < limit):
            links, count = layers.links[start + queue[head] // run], as_int(0)
            for j in range(limit):
                other = links[j]
                if other < 0:
                    break
                if pool.visits[other] != stamp and not gone[other]:
                    pool.batch[count] = other
                    count += 1
                elif pool.visits[other] != stamp and tail < len(queue):
                    queue[tail] = other
                    tail += 1
                pool.visits[other] = stamp
            score(space, node, space, pool.batch[:count], pool.batch_scores, as_bool(True))
            size = merge_batch(pool, count, size, ef, ef)[0]
            if head == 0:
                lost, kept = tail - 1, count
            head += 1
        _refill(space, pool, size, own, kept + 2 * lost)
