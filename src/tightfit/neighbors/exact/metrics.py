"""From scikit-learn's `metric`, `p` and `metric_params` to the distance that is searched."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_non_negative

from tightfit.core.compile import jit
from tightfit.core.parameters import check_choice, check_number, refuse
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.neighbors.columns import require_columns
from tightfit.numerics.search.keys import POWERS

PRECOMPUTED = "precomputed"
HAVERSINE = "haversine"
WITH_NAN = "nan_euclidean"
# Metrics that no search knows, so that every pair is measured.
_SCANNED = (
    *("jaccard", "hamming", "canberra", "braycurtis", "correlation", "sqeuclidean", "seuclidean"),
    *("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule", WITH_NAN),
)
METRICS = (
    *("euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "mahalanobis", HAVERSINE),
    *_SCANNED,
    PRECOMPUTED,
)
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_OPTIONS = {"minkowski": ("p", "w"), "mahalanobis": ("V", "VI"), "seuclidean": ("V",)}
_NAMED_POWERS = {POWERS[name]: name for name in ("euclidean", "manhattan", "chebyshev")}
# An eigenvalue of a matrix with a unit diagonal is rounding below this.
_ROUNDING = 1e-12


def resolve_metric(metric: Any, p: Any, options: Any) -> tuple[Any, dict[str, Any]]:
    """The metric's usual name or its function, and its parameters."""
    if callable(metric):
        return metric, dict(options or {})
    name = check_choice("metric", metric, (*METRICS, *_ALIASES))
    name = _ALIASES.get(name, name)
    known = _OPTIONS.get(name, ())
    if options is not None and not (isinstance(options, dict) and options.keys() <= set(known)):
        allowed = f"None or a dict of {' or '.join(known)}" if known else "None"
        refuse("metric_params", f"{allowed} for metric={metric!r}", options)
    options = dict(options or {})
    if name == "seuclidean" and not options:
        raise ValueError("metric='seuclidean' needs the columns' variances, as metric_params V.")
    if name != "minkowski":
        return name, options
    power = check_number("p", options.get("p", p), above=0, allow_inf=True)
    if options.get("w") is not None:
        return name, {"p": power, "w": np.array(options["w"], np.float64)}
    return (_NAMED_POWERS[power], {}) if power in _NAMED_POWERS else (name, {"p": power})


def is_scanned(name: Any, options: dict[str, Any]) -> bool:
    """Whether a resolved metric has to measure every pair."""
    return callable(name) or name in _SCANNED or "w" in options


def takes_sparse(name: Any) -> bool:
    """Whether the metric can measure sparse rows."""
    return bool(name == "jaccard" or name not in (*_SCANNED, "mahalanobis", HAVERSINE))


def check_support(X: Matrix, name: Any, options: dict[str, Any], on_graph: bool) -> None:
    """Refuse fitted rows that the metric, or the HNSW graph, cannot search."""
    if sparse.issparse(X) and (on_graph or not takes_sparse(name) or "w" in options):
        setting = "algorithm='hnsw'" if on_graph else f"metric={name!r}"
        raise ValueError(f"{setting} takes no sparse rows. Make them dense, or reduce them.")
    if name == HAVERSINE and X.shape[1] != 2:
        raise ValueError(f"Haversine needs 2 columns, latitude and longitude; got {X.shape[1]}.")
    if on_graph and name not in (known := ("euclidean", "cosine", "mahalanobis")):
        refuse("metric", f"one of {known} with algorithm='hnsw'", name)
    if name == PRECOMPUTED:
        check_non_negative(X, "distances")
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed distances must be square; got shape {X.shape}.")


def tie_range(distances: Array, name: Any) -> tuple[Array, Array]:
    """The distances that count as equal to these. Most metrics round even for whole numbers."""
    if name in ("euclidean", "manhattan", "chebyshev", PRECOMPUTED):
        return distances, distances
    slack = 1e-9 * abs(distances) + (1e-30 if name == "cosine" else 1e-15 * (name == HAVERSINE))
    return distances - slack, distances + slack


def power_of(name: Any, options: dict[str, Any]) -> float:
    """The search's number for a resolved metric. Mahalanobis is Euclidean after whitening."""
    if name == "minkowski":
        return check_number("p", options.get("p"), above=0, allow_inf=True)
    return 2.0 if callable(name) else POWERS.get(name, 2.0)


def whitening(X: Array, options: dict[str, Any], columns: Any) -> Array:
    """L with LLᵀ = VI: given, or the inverse of V, or of the covariance of X.

    Directions in which a covariance has no spread are left out.
    """
    if len(options) > 1:
        raise ValueError("metric_params has both V and VI. Give one of them.")
    if not options:
        return _own_whitening(X)
    name, given = next(iter(options.items()))
    require_columns(given, columns, name)
    matrix = check_array(given, dtype=np.float64, input_name=name)
    if matrix.shape != (X.shape[1],) * 2:
        raise ValueError(f"{name} has shape {matrix.shape}, but X has {X.shape[1]} columns.")
    # A unit diagonal keeps the columns' units out of the eigenvalues.
    scales = np.sqrt(np.abs(matrix.diagonal()))
    scales[scales == 0] = 1
    matrix = matrix / scales / scales[:, None]
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    if values[0] < -1e-6 * values[-1] or not np.allclose(matrix, matrix.T, atol=1e-5):
        raise ValueError(f"{name} must be symmetric and positive semidefinite.")
    if name == "VI":
        return np.ascontiguousarray(vectors * np.sqrt(values.clip(0)) * scales[:, None])
    roots = np.sqrt(np.where(values > _ROUNDING * values[-1], values, np.inf))
    return np.ascontiguousarray(vectors / roots / scales[:, None])


def whiten(X: Array, centre: Array, factor: Array, workers: Workers) -> Array:
    """(X − centre) @ factor. Unlike BLAS, it rounds a row the same way in any batch."""
    out = np.zeros(X.shape)
    factor = np.array(factor, np.float64, order="C")

    def fill(part: slice) -> None:
        _multiply(np.subtract(X[part], centre, dtype=np.float64, order="C"), factor, out[part])

    workers.map(fill, spans(len(X), 2**24 // factor.size))
    return out


def on_sphere(angles: Array) -> Array:
    """The points of length 1 that have these latitudes and longitudes."""
    north, east = np.array(angles.T, np.float64, order="C")
    across = np.cos(north)
    return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])


def middle_row(X: Array) -> Array:
    """A centre for the rows that an outlier does not move."""
    return np.asarray(np.median(X[:: len(X) // 256 + 1], axis=0), np.float64)


def _own_whitening(X: Array) -> Array:
    """From a QR factor of the rows. In their covariance, one far row would hide all the others."""
    (n, width), centre = X.shape, middle_row(X)
    parts = spans(n, max(4096, 4 * width))
    shift = sum((X[part] - centre).sum(axis=0) for part in parts) / n
    factor: Any = np.zeros((width, width))
    for part in parts:
        factor = np.linalg.qr(np.vstack([factor, X[part] - centre - shift]), mode="r")
    factor /= np.sqrt(max(n - 1, 1))
    scales = np.hypot.reduce(factor, axis=0)
    offsets = np.divide(np.abs(centre), scales, out=np.zeros(width), where=scales > 0)
    scales[scales == 0] = 1
    _, roots, axes = np.linalg.svd(factor / scales)
    # What rounding the values of X leaves along each axis.
    noise = np.minimum(4 * np.finfo(X.dtype).eps * (np.abs(axes) @ (1 + offsets)), 1e-4)
    roots[roots <= np.maximum(noise, _ROUNDING / 10 * roots[0])] = np.inf
    return np.ascontiguousarray(axes.T / roots / scales[:, None])


@jit
def _multiply(block: Array, factor: Array, out: Array) -> None:
    for i in range(len(block)):
        for c in range(len(factor)):
            value = block[i, c]
            for j in range(factor.shape[1]):
                out[i, j] += value * factor[c, j]
