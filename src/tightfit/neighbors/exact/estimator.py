"""`NearestNeighbors`, and what all neighbour models share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted, check_non_negative

from tightfit.core.data import TrainingData, check_rows, read_training_data
from tightfit.core.estimator import CertifiedEstimator, warn
from tightfit.core.parameters import COUNT, NONE, Rule, check_number, choice, refuse
from tightfit.core.sparse import canonical
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.neighbors.columns import require_stored_zeros
from tightfit.neighbors.exact import metrics, problem, searches
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.search.exact import ExactSearch
from tightfit.proof.certificate import Certificate
from tightfit.proof.rounding import EPS, Rounded
from tightfit.proof.subject import SeenRows, describe

MODES = choice("connectivity", "distance")
ALGORITHMS = choice("auto", "brute", "kd_tree", "ball_tree", "hnsw")
_HNSW_OPTIONS = ("M", "ef_construction", "ef", "random_state")


class _SearchCache(dict[str, Any]):
    """A shallow copy of a model shares it, while a pickle or a deep copy starts empty."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def rows_of(X: Data, metric: Any) -> Data:
    """X, or the rows of a fitted neighbour model or of one of scikit-learn's search trees."""
    if metric == metrics.PRECOMPUTED:
        require_stored_zeros(X)
    if isinstance(X, NeighborsBase):
        check_is_fitted(X)
        return X.rows_
    return np.asarray(X.data) if hasattr(type(X), "query_radius") else X


@dataclass(eq=False, repr=False)
class NeighborsBase(CertifiedEstimator):
    """Keeps a copy of the rows, and finds the nearest of them.

    Parameters
    ----------
    algorithm : str, default="auto"
        "hnsw" searches a graph, which may miss neighbours. "auto", "brute", "kd_tree" and
        "ball_tree" all give the same exact search.
    leaf_size : int, default=30
        Accepted as in scikit-learn, with no effect.
    metric : str or callable, default="minkowski"
        "minkowski", "euclidean", "manhattan", "chebyshev", "cosine", "mahalanobis", "haversine",
        "jaccard", "nan_euclidean" (for missing values), "precomputed", a function of two rows, or
        SciPy's "hamming", "canberra", "braycurtis", "correlation", "sqeuclidean", "seuclidean",
        "dice", "rogerstanimoto", "russellrao", "sokalsneath" or "yule".
    p : float, default=2
        The power of the Minkowski distance: 1 is Manhattan and 2 is Euclidean.
    metric_params : dict, optional
        For "mahalanobis", a covariance "V" or its inverse "VI"; by default that of the rows. For
        "minkowski", the columns' weights "w". For a function, its further arguments.
    hnsw_params : dict, optional
        The "M", "ef_construction", "ef" and "random_state" (0 by default) of the `HNSWIndex`.

    Attributes
    ----------
    rows_ : ndarray or sparse array of shape (n_samples_fit_, n_features)
        A copy of the fitted rows.
    n_samples_fit_ : int
        The number of fitted rows.
    effective_metric_, effective_metric_params_ : str or callable, and dict
        The distance that is searched, under its usual name, and its parameters.
    certificate_ : Certificate
        A spot check of sampled queries against a plain scan, or for "hnsw" an estimate of recall.
    """

    n_neighbors: int = 5
    _: KW_ONLY
    algorithm: str = "auto"
    leaf_size: int = 30
    metric: Any = "minkowski"
    p: float = 2
    metric_params: dict[str, Any] | None = None
    hnsw_params: dict[str, Any] | None = None
    n_jobs: int | None = None

    _parameter_rules: ClassVar = {
        "n_neighbors": COUNT | NONE,
        "algorithm": ALGORITHMS,
        "hnsw_params": Rule(
            f"None or a dict with keys among {_HNSW_OPTIONS}",
            lambda given: isinstance(given, dict | None) and {*(given or ())} <= {*_HNSW_OPTIONS},
        ),
    }
    _prediction_parameters: ClassVar[tuple[str, ...]] = ("metric_params",)

    def fit(self, X: Data, y: Data = None) -> Self:
        """Keep the rows of X, ready to be searched."""
        self._fit_rows(self._read(rows_of(X, self.metric), y, reset=True))
        return self

    def kneighbors(
        self, X: Data = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and indices of each row's neighbours, nearest first, ties to the lower index.

        With no X, the neighbours of the fitted rows; a row is then not its own neighbour.

        Parameters
        ----------
        n_neighbors : int, optional
            How many to find. By default, the model's own number.
        return_distance : bool, default=True
            If False, only the indices are returned.
        """
        distances, indices = self._nearest(self._queries(X), self._check_k(n_neighbors, X))
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Data = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a CSR matrix, with a column for each fitted row.

        Parameters
        ----------
        n_neighbors : int, optional
            How many to find. By default, the model's own number.
        mode : "connectivity" or "distance", default="connectivity"
            Whether the matrix holds ones or distances.
        """
        return self._graph(MODES.check("mode", mode), *self.kneighbors(X, n_neighbors))

    def _check_k(self, n_neighbors: int | None, X: Data) -> int:
        k = COUNT.check("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        if k + (X is None) > self.n_samples_fit_:
            raise ValueError(
                f"Expected n_neighbors {'<' if X is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.n_samples_fit_}."
            )
        return int(k)

    def _nearest(self, queries: Matrix | None, k: int) -> tuple[Array, Array]:
        distances, indices = self._search().nearest(queries, k + (queries is None), self.n_jobs)
        if queries is None:
            return searches.without_self(distances, indices, np.arange(len(indices)))
        return distances, indices

    def _graph(self, mode: str, distances: Array, indices: Array, starts: Any = None) -> Any:
        """A CSR array or matrix, as scikit-learn's `sparse_interface` asks. Zeros stay stored."""
        starts = np.arange(len(indices) + 1) * indices.shape[1] if starts is None else starts
        as_array = get_config().get("sparse_interface") == "sparray"
        values = distances.ravel() if mode == "distance" else np.ones(indices.size)
        # Several of SciPy's graph routines take only 32-bit indices.
        whole = np.int32 if max(indices.size, self.n_samples_fit_) < 2**31 else np.int64
        lists = values, indices.ravel().astype(whole), starts.astype(whole)
        kind = sparse.csr_array if as_array else sparse.csr_matrix
        return kind(lists, (len(starts) - 1, self.n_samples_fit_))

    def _fit_rows(self, data: TrainingData) -> None:
        for stale in ("_cache", "index_", "centre_", "whitening_"):
            self.__dict__.pop(stale, None)
        X = data.X
        name, options = metrics.resolve_metric(self.metric, self.p, self.metric_params)
        if self.metric == "minkowski" and self.p not in (
            None,
            (self.metric_params or {}).get("p", self.p),
        ):
            warn(f"The p in metric_params replaces p={self.p}.", SyntaxWarning)
        metrics.check_support(X, name, options, self.algorithm == "hnsw")
        # The search would not notice the caller's rows changing.
        self.rows_ = X.copy()
        self.n_samples_fit_ = X.shape[0]
        if name == "mahalanobis":
            self.centre_ = metrics.middle_row(X)
            self.whitening_ = metrics.whitening(X, options, vars(self).get("feature_names_in_"))
            with np.errstate(over="ignore"):
                options = {"VI": self.whitening_ @ self.whitening_.T}
        self.effective_metric_, self.effective_metric_params_ = name, options
        if self.algorithm == "hnsw":
            rows = self._embedded(self.rows_)
            self.index_ = searches.build_index(rows, self._power(), self.hnsw_params, self.n_jobs)
        found = self._described(self._spot_check(None), data.keys)
        self._record(found, "The search and the scan disagree; please report this.")

    def _queries(self, X: Data) -> Matrix | None:
        """Checked, and dense or sparse as the fitted rows are."""
        if X is None:
            check_is_fitted(self)
            return None
        if (metric := vars(self).get("effective_metric_")) == metrics.PRECOMPUTED:
            require_stored_zeros(X)
        finite = "allow-nan" if metric == metrics.WITH_NAN else True
        X = check_rows(self, X, accept_sparse=True, ensure_all_finite=finite)
        if metric == metrics.PRECOMPUTED:
            check_non_negative(X, "distances")
            return X
        return self._embedded(sparse.csr_array(X) if sparse.issparse(self.rows_) else dense(X))

    def _embedded(self, X: Matrix) -> Matrix:
        if self.effective_metric_ == metrics.HAVERSINE:
            return metrics.on_sphere(X)
        if self.effective_metric_ != "mahalanobis":
            return X
        with thread_pool(self.n_jobs, float(X.size) * X.shape[1]) as workers:
            return metrics.whiten(X, self.centre_, self.whitening_, workers)

    def _power(self) -> float:
        return metrics.power_of(self.effective_metric_, self.effective_metric_params_)

    def _measure(self) -> Callable[[Matrix, Matrix], Array]:
        return partial(
            problem.pair_distances, self.effective_metric_, self.effective_metric_params_
        )

    def _search(self) -> Any:
        """An `ExactSearch`, or one with its methods. It is built on first use, and not saved."""
        cache = self.__dict__.setdefault("_cache", _SearchCache())
        if (search := cache.get("search")) is None:
            rows = canonical(self._embedded(self.rows_))
            if self.effective_metric_ == metrics.PRECOMPUTED:
                search = searches.ScanSearch(rows)
            elif metrics.is_scanned(self.effective_metric_, self.effective_metric_params_):
                search = searches.ScanSearch(rows, self._measure())
            elif hasattr(self, "index_"):
                search = searches.GraphSearch(self.index_, rows, self._power())
            else:
                search = ExactSearch(rows, self._power())
        return cache.setdefault("search", search)

    def _read(self, X: Data, y: Data, *, reset: bool) -> TrainingData:
        """The rows, with their targets in the form in which the model keeps them."""
        return read_training_data(self, X, reset=reset, accept_sparse=True)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        if sample_weight is not None:
            raise ValueError(f"{type(self).__name__} takes no sample_weight.")
        data = self._read(X, y, reset=False)
        targets = [(vars(self)["targets_"], data.y)] if data.y.size else []
        if self.effective_metric_ == metrics.PRECOMPUTED:
            # Column j stands for row j, so here a row's position is part of it.
            targets.append((np.arange(self.rows_.shape[0]), np.arange(data.X.shape[0])))
        if unmatched := problem.unmatched_rows((self.rows_, data.X), *targets):
            claim = f"the model's rows and targets differ from these in {unmatched:,} places."
            found = problem.refutation(claim, tol)._with(unmatched_rows=unmatched)
        elif self.effective_metric_ == "mahalanobis" and not self._whitens_as_asked():
            claim = "centre_ and whitening_ do not give the Mahalanobis distance asked for."
            found = problem.refutation(claim, tol)
        else:
            found = self._spot_check(tol)
        return self._described(found, data.keys)

    def _described(self, found: Certificate, keys: Array) -> Certificate:
        power = f" with p={self._power():g}" if self.effective_metric_ == "minkowski" else ""
        name = getattr(self.effective_metric_, "__name__", self.effective_metric_)
        weighted = "weighted " * (name == "minkowski" and "w" in self.effective_metric_params_)
        objective = f"nearest rows by the {weighted}{name} distance{power}"
        rows = SeenRows.of_keys(keys)
        return describe(found, objective, rows, no_better_than_constant=self._is_constant())

    def _is_constant(self) -> bool:
        return False

    def _whitens_as_asked(self) -> bool:
        options = metrics.resolve_metric("mahalanobis", 2, self._as_fitted("metric_params"))[1]
        fresh = metrics.whitening(self.rows_, options, None)
        return np.array_equal(self.centre_, metrics.middle_row(self.rows_)) and (
            problem.same_whitening(self.rows_, self.centre_, self.whitening_, fresh)
        )

    def _spot_check(self, tol: float | None) -> Certificate:
        """Of a new search, which the model then uses: an older one may hold rows edited since."""
        vars(self).get("_cache", {}).clear()
        rows, search = canonical(self.rows_), self._search()
        # A sampled row finds itself first.
        k = min((self.n_neighbors or 1) + 1, rows.shape[0])
        if isinstance(search, searches.GraphSearch):
            return search.certify(k, self.n_jobs)
        if self.effective_metric_ == metrics.PRECOMPUTED:
            return problem.check_given(search.nearest, rows, searches.stored_counts(rows), k, tol)
        # A function in Python is slow, so it gets few queries.
        picks = problem.sampled_queries(rows, 4 * callable(self.effective_metric_))
        distances, indices = search.nearest(self._embedded(rows[picks]), k, self.n_jobs)
        on_sphere = self.effective_metric_ == metrics.HAVERSINE
        if on_sphere or not isinstance(search, ExactSearch):
            scanned = Rounded(self._measure()(rows[picks], rows), 16 * EPS * on_sphere)
            return problem.check_answers(distances, indices, scanned, tol)
        whitening = (self.centre_, self.whitening_) if hasattr(self, "whitening_") else None
        with thread_pool(self.n_jobs, 2.0 * len(picks) * rows.size) as workers:
            scanned = problem.scan(rows, picks, self._power(), whitening, workers)
        return problem.check_answers(distances, indices, scanned, tol)

    def _check_state(self) -> None:
        name = choice(*metrics.METRICS).check("effective_metric_", self.effective_metric_)
        width = self.n_features_in_
        rows = self._require_array("rows_", (self.n_samples_fit_, width), or_sparse=True)
        values = rows.data if sparse.issparse(rows) else rows
        faulty = np.isinf(values) if name == metrics.WITH_NAN else ~np.isfinite(values)
        if 0 in rows.shape or faulty.any():
            raise ValueError("rows_ is empty or not finite")
        if not isinstance(self.effective_metric_params_, dict):
            raise ValueError("effective_metric_params_ is not a dict")
        options, power = self.effective_metric_params_, self._power()
        metrics.check_support(rows, name, options, hasattr(self, "index_"))
        if metrics.is_scanned(name, options):
            # SciPy would take other options as its own, such as an array to write to.
            metrics.resolve_metric(name, 2, options)
        if name == "mahalanobis":
            self._require_array("centre_", (width,))
            self._require_array("whitening_", (width, width))
        if hasattr(self, "index_"):
            searches.check_index(self.index_, rows.shape, power)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        precomputed = self.metric == metrics.PRECOMPUTED
        tags.input_tags.pairwise = tags.input_tags.positive_only = precomputed
        tags.input_tags.allow_nan = self.metric == metrics.WITH_NAN
        tags.input_tags.sparse = self.algorithm != "hnsw" and metrics.takes_sparse(self.metric)
        return tags


@dataclass(eq=False, repr=False)
class NearestNeighbors(NeighborsBase):
    """Finds the fitted rows nearest to a query. Of two equally far, the earlier comes first.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds unless told otherwise.
    radius : float, default=1.0
        How far `radius_neighbors` looks unless told otherwise.

    Examples
    --------
    >>> from tightfit import NearestNeighbors
    >>> model = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [9, 9]])
    >>> distances, indices = model.kneighbors([[3, 0]])
    >>> distances.tolist(), indices.tolist()
    ([[3.0, 4.0]], [[0, 1]])
    """

    _: KW_ONLY
    radius: float = 1.0

    def radius_neighbors(
        self,
        X: Data = None,
        radius: float | Array | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """For each row, arrays of the distances and indices of all rows at most `radius` away.

        They are always exact. With no X, a fitted row is not its own neighbour.

        Parameters
        ----------
        radius : float or array, optional
            How far to look, for all rows or for each. By default, the model's own radius.
        return_distance : bool, default=True
            If False, only the indices are returned.
        sort_results : bool, default=False
            It has no effect, as the results are always sorted.
        """
        distances, indices, starts = self._within(X, radius)
        lists = [np.fromiter(np.split(part, starts[1:-1]), object) for part in (distances, indices)]
        return tuple(lists) if return_distance else lists[1]

    def radius_neighbors_graph(
        self,
        X: Data = None,
        radius: float | Array | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a CSR matrix, with a column for each fitted row.

        Parameters
        ----------
        radius : float or array, optional
            How far to look, for all rows or for each. By default, the model's own radius.
        mode : "connectivity" or "distance", default="connectivity"
            Whether the matrix holds ones or distances.
        sort_results : bool, default=False
            It has no effect, as the results are always sorted.
        """
        return self._graph(MODES.check("mode", mode), *self._within(X, radius))

    def _within(self, X: Data, radius: Any) -> tuple[Array, Array, Array]:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        count = self.n_samples_fit_ if queries is None else queries.shape[0]
        if not np.ndim(radius):
            radius = np.full(count, check_number("radius", radius, at_least=0, allow_inf=True))
        radii = np.array(radius, np.float64)
        if radii.shape != (count,) or not (radii >= 0).all():
            refuse("radius", f"a number at least 0, or one for each of the {count} rows", radius)
        pairs = searches.sorted_pairs(self._search(), queries, radii, self.n_jobs)
        asking, indices, distances = pairs
        kept = asking != indices if queries is None else slice(None)
        starts = np.searchsorted(asking[kept], np.arange(len(radii) + 1))
        return distances[kept], indices[kept], starts
