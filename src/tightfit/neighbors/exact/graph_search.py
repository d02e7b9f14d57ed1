"""`algorithm="hnsw"`: the neighbour models' use of an `HNSWIndex`."""

from functools import cached_property
from typing import Any

import numpy as np

from tightfit.core.parameters import check_integer, refuse
from tightfit.core.types import Array
from tightfit.neighbors.exact.answers import without_self
from tightfit.neighbors.exact.problem import sampled_queries
from tightfit.neighbors.hnsw.index import HNSWIndex
from tightfit.neighbors.hnsw.problem import ExactAnswers, recall_certificate
from tightfit.numerics.search.exact import ExactSearch
from tightfit.numerics.search.keys import COSINE
from tightfit.proof.certificate import Certificate

_METRICS = ("euclidean", "cosine", "mahalanobis")
_RECALL_QUERIES = 200
_OPTIONS = ("M", "ef_construction", "ef", "random_state")


def check_metric(name: str) -> None:
    """Refuse a metric that the graph does not have."""
    if name not in _METRICS:
        refuse("metric", f"one of {_METRICS} with algorithm='hnsw'", name)


def build(rows: Array, power: float, options: Any, n_jobs: int | None) -> HNSWIndex:
    """An index whose ids are the rows' positions."""
    if options is not None and not (isinstance(options, dict) and options.keys() <= set(_OPTIONS)):
        refuse("hnsw_params", f"None or a dict with keys among {_OPTIONS}", options)
    options = {"random_state": 0, **(options or {})}
    ef = options.pop("ef", None)
    index = HNSWIndex(rows.shape[1], _index_metric(power), n_jobs=n_jobs, **options)
    index.ef = index.ef if ef is None else check_integer("ef", ef, at_least=1)
    return index.add(rows)


def check_index(index: Any, n_rows: int, width: int, power: float) -> None:
    """Raise ValueError unless `index` is one for rows of this shape."""
    if not (
        isinstance(index, HNSWIndex)
        and (index.dim, index.metric) == (width, _index_metric(power))
        and np.array_equal(index._ids(), np.arange(n_rows))
    ):
        raise ValueError("index_ is not an index of rows_")


def _index_metric(power: float) -> str:
    return "cosine" if power == COSINE else "euclidean"


class GraphSearch:
    """Answers as `ExactSearch` does, from the graph. Radius queries stay exact."""

    def __init__(self, index: HNSWIndex, rows: Array, power: float) -> None:
        self._index, self._rows, self._power = index, rows, power

    @cached_property
    def exact(self) -> ExactSearch:
        return ExactSearch(self._rows, self._power)

    def ef(self, k: int) -> int:
        """Recall falls as k comes close to the number of candidates, so there are at least 2k."""
        return max(self._index.ef, 2 * k)

    def nearest(self, queries: Array | None, k: int, n_jobs: int | None) -> tuple[Array, Array]:
        self._index.n_jobs = n_jobs
        return self._index.search(self._rows if queries is None else queries, k, self.ef(k))

    def certify(self, k: int, n_jobs: int | None) -> Certificate:
        """Recall on sampled rows. A row finds itself too easily, so that find is left out."""
        n_rows, width = self._rows.shape
        check_index(self._index, n_rows, width, self._power)
        picks = sampled_queries(self._rows, _RECALL_QUERIES)
        queries = self._rows[picks]
        distances, found = self.nearest(queries, k, n_jobs)
        if k > 1:
            found = without_self(distances, found, picks)[1]
        truth = ExactAnswers(queries, self._rows, k, self._index.metric, n_jobs)
        note = "The queries are fitted rows."
        return recall_certificate(truth.recalls(found), found.shape[1], self.ef(k), note)

    def within(
        self, queries: Array | None, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        return self.exact.within(queries, radius, n_jobs)
