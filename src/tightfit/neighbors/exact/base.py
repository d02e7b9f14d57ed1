"""What the neighbour models share: the fitted rows, the search over them and its certificate."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from tightfit.core.data import canonical
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.parameters import check_choice, check_integer
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.exact import graph_search, metrics
from tightfit.neighbors.exact import problem as search_problem
from tightfit.neighbors.exact.answers import as_graph, without_self
from tightfit.neighbors.exact.precomputed import PrecomputedSearch, stored_counts
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.search.exact import ExactSearch
from tightfit.numerics.search.keys import COSINE
from tightfit.proof.certificate import Certificate

_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree", "hnsw")


class Search(Protocol):
    """Queries of None are the fitted rows themselves."""

    def nearest(
        self, queries: Matrix | None, k: int, n_jobs: int | None
    ) -> tuple[Array, Array]: ...

    def within(
        self, queries: Matrix | None, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]: ...


class NeighborsBase(CertifiedEstimator):
    """Keeps a copy of the rows, and finds the nearest of them."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    hnsw_params: dict[str, Any] | None
    n_jobs: int | None

    def kneighbors(
        self, X: Data = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and indices of each row's neighbours, nearest first, ties to the lower index.

        With no X, the neighbours of the fitted rows; a row is then not its own neighbour.
        """
        check_is_fitted(self)
        k = check_integer(
            "n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors, at_least=1
        )
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}."
            )
        distances, indices = self._search().nearest(self._queries(X), k + (X is None), self.n_jobs)
        if X is None:
            distances, indices = without_self(distances, indices, np.arange(len(indices)))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Data = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """A CSR matrix with each row's neighbours: ones, or with mode="distance" distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, indices = self.kneighbors(X, n_neighbors)
        return self._graph(distances, indices, mode)

    def _graph(self, distances: Array, indices: Array, mode: str) -> Any:
        starts = np.arange(len(indices) + 1) * indices.shape[1]
        return as_graph(distances.ravel(), indices.ravel(), starts, self.n_samples_fit_, mode)

    def _validated(self, X: Data, y: Data = "no_validation", **options: Any) -> Any:
        fitting = options["reset"]
        precomputed = (self.metric if fitting else self.effective_metric_) == metrics.PRECOMPUTED
        options |= {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}
        checked = validate_data(self, X, y, order="C", **options)
        if precomputed:
            check_non_negative(checked[0] if isinstance(checked, tuple) else checked, "distances")
        return checked

    def _fit_rows(self, X: Matrix) -> None:
        """Keep a copy of checked rows, since the search would not notice them changing."""
        for stale in ("_searcher", "index_", "centre_", "whitening_"):
            self.__dict__.pop(stale, None)
        algorithm = check_choice("algorithm", self.algorithm, _ALGORITHMS)
        k = 1 if self.n_neighbors is None else self.n_neighbors
        check_integer("n_neighbors", k, at_least=1)
        name, options = metrics.resolve_metric(self.metric, self.p, self.metric_params)
        if name == metrics.PRECOMPUTED and X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed distances must be square; got shape {X.shape}.")
        self._check_sparse(X, name, algorithm == "hnsw")
        self.rows_, self.n_samples_fit_ = canonical(X.copy()), X.shape[0]
        if name == "mahalanobis":
            self.centre_, self.whitening_ = metrics.middle_row(X), metrics.whitening(X, options)
            with np.errstate(over="ignore"):
                options = {"VI": self.whitening_ @ self.whitening_.T}
        self.effective_metric_, self.effective_metric_params_ = name, options
        if algorithm == "hnsw":
            graph_search.check_metric(name)
            rows = self._embedded(self.rows_)
            self.index_ = graph_search.build(rows, self._power(), self.hnsw_params, self.n_jobs)
        self._record(self._recheck(None), "The search and the scan disagree; please report this.")

    @staticmethod
    def _check_sparse(X: Matrix, metric: str, on_graph: bool) -> None:
        if sparse.issparse(X) and (on_graph or metric == "mahalanobis"):
            setting = "algorithm='hnsw'" if on_graph else "metric='mahalanobis'"
            raise ValueError(f"{setting} takes no sparse rows. Make them dense, or reduce them.")

    def _queries(self, X: Data) -> Matrix | None:
        """Checked, and dense or sparse as the fitted rows are."""
        if X is None:
            return None
        X = canonical(self._validated(X, reset=False))
        if self.effective_metric_ != metrics.PRECOMPUTED:
            X = sparse.csr_array(X) if sparse.issparse(self.rows_) else dense(X)
        return self._embedded(X)

    def _embedded(self, X: Matrix) -> Matrix:
        if self.effective_metric_ != "mahalanobis":
            return X
        with thread_pool(self.n_jobs) as workers:
            return metrics.whiten(X, self.centre_, self.whitening_, workers)

    def _power(self) -> float:
        return metrics.power_of(self.effective_metric_, self.effective_metric_params_)

    def _search(self) -> Search:
        """Built on first use, and not saved."""
        if "_searcher" not in vars(self):
            self._searcher = self._new_search(self._embedded(self.rows_))
        return self._searcher

    def _new_search(self, rows: Matrix) -> Search:
        if self.effective_metric_ == metrics.PRECOMPUTED:
            return PrecomputedSearch(rows)
        if hasattr(self, "index_"):
            return graph_search.GraphSearch(self.index_, rows, self._power())
        return ExactSearch(canonical(rows), self._power())

    def _tables(self, X: Data, y: Data) -> tuple[list[Matrix], list[Matrix]]:
        """What the model holds, and the caller's data in the same form."""
        return [self.rows_], [canonical(self._validated(X, reset=False))]

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} takes no sample_weight.")
        if unmatched := search_problem.unmatched_rows(*self._tables(X, y)):
            return search_problem.other_rows_certificate(unmatched, tol)
        if self.effective_metric_ == "mahalanobis" and not self._whitens_as_asked():
            claim = "centre_ and whitening_ do not give the Mahalanobis distance asked for."
            return search_problem.refutation(claim, tol)
        # A search that was built before an edit of the model would still hold the old rows.
        self.__dict__.pop("_searcher", None)
        return self._recheck(tol)

    def _whitens_as_asked(self) -> bool:
        options = metrics.resolve_metric("mahalanobis", 2, self.metric_params)[1]
        fresh = metrics.whitening(self.rows_, options)
        return np.array_equal(self.centre_, metrics.middle_row(self.rows_)) and (
            search_problem.same_whitening(self.rows_, self.centre_, self.whitening_, fresh)
        )

    def _recheck(self, tol: float | None) -> Certificate:
        rows, search = self.rows_, self._search()
        # A sampled row finds itself first.
        k = min((self.n_neighbors or 1) + 1, rows.shape[0])
        if isinstance(search, graph_search.GraphSearch):
            return search.certify(k, self.n_jobs)
        picks = search_problem.sampled_queries(rows)
        if self.effective_metric_ == metrics.PRECOMPUTED:
            counts = stored_counts(rows[picks])
            if not counts.any():
                picks = np.flatnonzero(stored_counts(rows))[: len(picks)]
                counts = stored_counts(rows[picks])
            if not len(picks):
                raise ValueError("The precomputed graph holds no distances.")
            k = min(k, counts.max())
            picks = picks[counts >= k]
        answers = search.nearest(self._embedded(rows[picks]), k, self.n_jobs)
        every, rounding = self._scan(picks, answers[0])
        return search_problem.exact_certificate(every, *answers, rounding, tol)

    def _scan(self, picks: Array, found: Array) -> tuple[Array, Array | float]:
        """The checker's distances from these rows to all, and the absolute rounding in them."""
        rows = self.rows_
        rounding: Array | float = 0.0
        if self._power() == COSINE:
            # The distance is half a squared chord, whose ends are each rounded.
            chord = 1e-15 * np.sqrt(rows.shape[1])
            rounding = chord * (np.sqrt(2 * found.clip(0, 2)) + chord)
        if self.effective_metric_ == metrics.PRECOMPUTED:
            return search_problem.given_distances(rows[picks]), 0.0
        if self.effective_metric_ == "mahalanobis":
            sizes = np.abs(rows[picks] - self.centre_) @ np.abs(self.whitening_)
            rounding = 1e-15 * rows.shape[1] * np.linalg.norm(sizes, axis=1, keepdims=True)
            rows = (rows - self.centre_) @ self.whitening_
        with thread_pool(self.n_jobs) as workers:
            every = search_problem.scanned_distances(rows[picks], rows, self._power(), workers)
        return every, rounding

    def _check_state(self) -> None:
        name = check_choice("effective_metric_", self.effective_metric_, metrics.METRICS)
        n, width = self.n_samples_fit_, self.n_features_in_
        precomputed = name == metrics.PRECOMPUTED
        rows = self._require_array("rows_", (n, n if precomputed else width), or_sparse=True)
        self._check_sparse(rows, name, hasattr(self, "index_"))
        if 0 in rows.shape or not np.isfinite(rows.data if sparse.issparse(rows) else rows).all():
            raise ValueError("rows_ is empty or not finite")
        if not isinstance(self.effective_metric_params_, dict):
            raise ValueError("effective_metric_params_ is not a dict")
        self._power()
        if name == "mahalanobis":
            self._require_array("centre_", (width,))
            self._require_array("whitening_", (width, width))
        if hasattr(self, "index_"):
            graph_search.check_metric(name)
            graph_search.check_index(self.index_, n, width, self._power())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_searcher"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = self.metric == metrics.PRECOMPUTED
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.sparse = self.algorithm != "hnsw" and self.metric != "mahalanobis"
        return tags
