"""Approximate Shapley values of any model, from sampled orders of the columns.

A walk starts at a reference row and takes on the explained row's cells, one column at a time. Each
column is credited with the change in the output. Every order is also walked backwards, which makes
the credit exact for effects of up to two columns. Only a few reference rows start walks, so each
also gets its own contributions against all the others, and those are added. The result is exact for
an additive model, and a row's does not depend on the rows beside it.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy import sparse

from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.tables.features.forms import CodedTable

# A row of outputs for each row of a table.
Outputs: TypeAlias = Callable[[CodedTable], Array]

_REFERENCE_ROWS, _SORTED_ROWS = 64, 5000
_STEPS_PER_ROW, _FEWEST_STARTS, _MOST_STARTS = 200, 3, 12
_CELLS_PER_CALL, _STEPS_PER_CALL = 4_000_000, 40_000
_STEPS_BETWEEN_REFERENCES = 20_000


def reference_rows(table: CodedTable, outputs: Array) -> Array:
    """Made-up rows that are typical of these, from the lowest output to the highest.

    Each takes its cells from different rows with a like output, so a model file holds nobody's row.
    """
    random, players = np.random.default_rng(0), table.coder.places(table.coder.sources)
    order = np.argsort(outputs if outputs.ndim == 1 else outputs[:, 1] - outputs[:, 0])
    if outputs.ndim > 1 and outputs.shape[1] > 2:
        order = np.argsort(outputs.argmax(axis=1), kind="stable")
    width = max(len(order) // _REFERENCE_ROWS, min(len(order) // 2, 20))
    firsts = np.linspace(0, len(order) - width, _REFERENCE_ROWS).astype(int)
    donors = order[firsts[:, None] + random.integers(width, size=(len(firsts), players.max() + 1))]
    drawn = table.matrix[donors[:, players], np.arange(len(players))]
    return _balanced(drawn, table.matrix[_evenly(order, _SORTED_ROWS)], random)


def _balanced(drawn: Array, rows: Array, random: np.random.Generator) -> Array:
    """Each cell moves to its rank's quantile of `rows`, which takes the luck out of a column."""
    ranks = np.lexsort([random.random(drawn.shape), drawn], axis=0).argsort(axis=0)
    quantiles = _evenly(np.sort(rows, axis=0), len(drawn))
    return np.take_along_axis(quantiles, ranks * len(quantiles) // len(drawn), axis=0)


def without_words(like: CodedTable, matrix: Array) -> CodedTable:
    """These rows as a table of the same columns, in which free text has no known word."""
    terms = None if like.terms is None else sparse.csr_array((len(matrix), like.terms.shape[1]))
    return CodedTable(like.coder, matrix, terms)


def sampled_shapley(outputs: Outputs, table: CodedTable, reference: Array) -> tuple[Array, Array]:
    """Contributions, as rows × columns × outputs, and the reference rows' mean outputs."""
    sampler, random = _PermutationSampler(outputs, table), np.random.default_rng(0)
    n_players = sampler.n_players
    n_starts = min(max(_STEPS_PER_ROW // (2 * n_players), _FEWEST_STARTS), _MOST_STARTS)
    starts = without_words(table, _balanced(_evenly(reference, n_starts), reference, random))
    others = _evenly(reference, max(8, _STEPS_BETWEEN_REFERENCES // (2 * n_starts * n_players)))
    others = _balanced(others, reference, random)
    offset = sampler.contributions(starts, others, random).mean(axis=0)
    baseline = outputs(without_words(table, others)).mean(axis=0)
    return sampler.contributions(table, starts.matrix, random) + offset, baseline


def _evenly(rows: Array, count: int) -> Array:
    count = min(count, len(rows))
    return np.asarray(rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)])


class _PermutationSampler:
    def __init__(self, outputs: Outputs, table: CodedTable) -> None:
        coder, self._outputs = table.coder, outputs
        self._players = coder.places(coder.sources)
        self._term_players = self._players.repeat([len(p.get("terms", ())) for p in coder.pieces])
        self.n_players = len(coder.columns)

    def contributions(self, table: CodedTable, starts: Array, random: np.random.Generator) -> Array:
        """Each row's credits, averaged over a walk from each start and that walk's reverse."""
        ranks = np.array([random.permutation(self.n_players) for _ in starts])
        ranks, starts = np.vstack([ranks, self.n_players - 1 - ranks]), np.vstack([starts, starts])
        first = self._outputs(without_words(table, starts))
        steps = min(_STEPS_PER_CALL, _CELLS_PER_CALL // table.shape[1])
        blocks = spans(len(table), steps // (len(starts) * self.n_players))
        return np.concatenate([self._walk(table[b], starts, ranks, first, steps) for b in blocks])

    def _walk(
        self, table: CodedTable, starts: Array, ranks: Array, first: Array, most: int
    ) -> Array:
        # A step that changes no cell needs no prediction.
        own = table.matrix[:, None]
        differs = np.zeros((len(table), *ranks.shape), bool)
        row, walk, piece = np.nonzero((own != starts) & ~(np.isnan(own) & np.isnan(starts)))
        differs[row, walk, ranks[walk, self._players[piece]]] = True
        for player in np.unique(self._term_players):
            differs[:, np.arange(len(ranks)), ranks[:, player]] = True
        row, walk, step = np.nonzero(differs)
        reached = np.empty((len(row), first.shape[1]))
        for part in spans(len(row), most) if len(row) else ():
            taken = ranks[walk[part]] <= step[part, None]
            reached[part] = self._outputs(self._mixed(table[row[part]], starts[walk[part]], taken))
        before = np.roll(reached, 1, axis=0)
        begins = np.diff(row * len(ranks) + walk, prepend=-1) > 0
        before[begins] = first[walk[begins]]
        credit = np.zeros((len(table), self.n_players, first.shape[1]))
        np.add.at(credit, (row, np.argsort(ranks, axis=1)[walk, step]), reached - before)
        return credit / len(ranks)

    def _mixed(self, table: CodedTable, starts: Array, taken: Array) -> CodedTable:
        """The rows' cells in the columns that are `taken`, and the starts' in the others."""
        if (terms := table.terms) is not None:
            rows = np.repeat(np.arange(len(table)), np.diff(terms.indptr))
            terms.data *= taken[rows, self._term_players[terms.indices]]
        matrix = np.where(taken[:, self._players], table.matrix, starts)
        return CodedTable(table.coder, matrix, terms)
