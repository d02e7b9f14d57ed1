"""The one reader of the data that users pass, and the one rule for weights, seeds and holdouts.

A weight counts as copies of a row in the objective only. Whatever judges a model holds out whole
rows, limits on size count rows, and standard errors ignore the weights' scale. Nothing depends on
whether the weights are whole numbers. A weight of zero, be it a row's or its class's, makes the
row absent.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

import numpy as np
import sklearn
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length, column_or_1d, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tightfit.core.fingerprint import fingerprint, row_keys
from tightfit.core.parameters import SEED, refuse
from tightfit.core.sparse import canonical, check_sparse
from tightfit.core.types import Array, Data, Matrix

Target = Literal["classes", "numbers", "raw", "none"]

_FLOATS = (np.float64, np.float32)
_PLAIN_TYPES = np.ndarray, sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.csc_matrix
_SEEDS = 2**31 - 1
_FEW_ENTRIES = 1 << 16
_BEFORE_1_9 = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9)


@dataclass(frozen=True)
class TrainingData:
    """Checked rows. X and y may be the caller's own arrays, so they must not be written to.

    y holds float64 targets or positions in `classes`, and has no columns if there is no target.
    `weight` is that of the objective: `sample_weight` times the factor of the row's class.
    """

    X: Matrix
    y: Array
    weight: Array
    sample_weight: Array
    classes: Any = None
    class_factors: Any = None
    n_jobs: int | None = 1

    @property
    def n_rows(self) -> int:
        """How many rows count."""
        return int(np.count_nonzero(self.weight))

    @cached_property
    def keys(self) -> Array:
        """A hash of each row with its target."""
        return row_keys(self.X, self.y if self.y.size else None, self.n_jobs)

    @property
    def fingerprint(self) -> str:
        """A name for the rows that count, whatever their order."""
        given = self.sample_weight
        return fingerprint(self.keys, given if given is self.weight else given * (self.weight > 0))

    def select(self, rows: Array) -> Self:
        """A copy of these rows."""
        columns = {name: getattr(self, name)[rows] for name in ("y", "weight", "sample_weight")}
        return replace(self, X=self.X[rows], **columns)

    def present(self) -> Self:
        """The rows that count. The others must not even affect a scaling."""
        return self if self.weight.all() else self.select(np.flatnonzero(self.weight))

    def held_out(self, fraction: float, seed: int) -> Array:
        """A mask of whole rows to validate on. Each class gives its share, but not its last row."""
        rows = np.random.default_rng([seed, 0, 1]).permutation(np.flatnonzero(self.weight))
        strata = np.zeros(len(self.y), np.intp) if self.classes is None else self.y
        rows = rows[np.argsort(strata[rows], kind="stable")]
        due = np.diff(np.floor(fraction * np.arange(len(rows) + 1) + 0.5)) > 0
        spare = np.diff(strata[rows], prepend=-1) == 0
        if spare.sum() < 2:
            raise ValueError(
                f"{len(rows)} rows are too few to validate on. Set early_stopping=False."
            )
        held = np.zeros(len(self.y), bool)
        # A score needs two rows.
        held[rows[due & spare] if (due & spare).sum() > 1 else rows[spare][[0, -1]]] = True
        return held


def read_training_data(
    model: Any,
    X: Data,
    y: Data = None,
    sample_weight: Data = None,
    *,
    reset: bool,
    target: Target | None = None,
    classes: Array | None = None,
    fewest_classes: int = 2,
    X_is_read: bool = False,
    **options: Any,
) -> TrainingData:
    """The rows for `fit` (`reset=True`), or for `verify` and a later `partial_fit`.

    The model's tags say whether X may be sparse or have gaps, what y is, and whether y may have
    several columns; `target` overrides what y is. `classes` are by default those found in y, or
    without `reset` the model's own. `X_is_read` is for a model that has checked X itself, as it
    takes categories or objects. `options` go to scikit-learn's `check_array`, for X.
    """
    tags = get_tags(model)
    if target is None:
        targets: dict[str, Target] = {"classifier": "classes", "regressor": "numbers"}
        target = targets.get(tags.estimator_type, "none")
    if reset:
        # How a format-1 model's table was read says nothing of a new one.
        vars(model).pop("_percent_points_", None)
    if not X_is_read:
        X = _validated(model, X, reset, options)
    n_rows, n_jobs = X.shape[0], getattr(model, "n_jobs", 1)
    if target == "none":
        weight = check_weights(sample_weight, n_rows)
        return TrainingData(X, np.empty((n_rows, 0)), weight, weight, n_jobs=n_jobs)
    y = _read_target(model, y, target, tags.target_tags.multi_output and target != "classes")
    if len(y) != n_rows:
        check_consistent_length(X, y)
    given = check_weights(sample_weight, n_rows)
    if target != "classes":
        return TrainingData(X, y, given, given, n_jobs=n_jobs)
    if classes is None and not reset:
        classes = model.classes_
    class_weight = getattr(model, "class_weight", None)
    codes, weight, classes, factors = _read_classes(y, given, class_weight, classes, fewest_classes)
    return TrainingData(X, codes, weight, given, classes, factors, n_jobs)


def check_rows(model: Any, X: Data, **options: Any) -> Matrix:
    """Rows for a fitted model, as float64 or float32, dense or CSR, under the fit's names."""
    if "certificate_" not in vars(model):
        check_is_fitted(model)
    return _validated(model, X, False, options)


def check_columns(model: Any, X: Data, *, reset: bool) -> None:
    """Note X's width and names, or refuse others than the fit's, where a model reads X itself."""
    named = _ColumnNames(X) if _BEFORE_1_9 and _is_polars(X) else X
    validate_data(model, named, reset=reset, skip_check_array=True)


def check_matrix(X: Data, name: str = "X", **options: Any) -> Matrix:
    """As `check_rows`, for an argument that belongs to no model."""
    check_sparse(X, name)
    options = {"dtype": _FLOATS, "accept_sparse": "csr", **options}
    return canonical(check_array(X, input_name=name, **options))


def check_weights(sample_weight: Data, n_rows: int) -> Array:
    """A fresh float64 array with one non-negative weight per row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weight = _plain_vector(sample_weight, np.float64)
    if weight is None:
        weight = check_array(
            sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    weight = np.array(weight)
    if weight.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weight.shape}, but there are {n_rows} rows.")
    if weight.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight are not allowed; row {weight.argmin()} has "
            f"{weight.min():g}."
        )
    if not weight.any():
        raise ValueError("Every sample_weight is zero, which leaves no rows.")
    return weight


def declared_classes(model: Any, classes: Data) -> Array:
    """The sorted classes of a `partial_fit`, which its first call names and no other changes."""
    earlier = getattr(model, "classes_", None)
    if classes is None and earlier is None:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    declared: Array = np.asarray(earlier) if classes is None else np.unique(classes)
    if earlier is not None and not np.array_equal(declared, earlier):
        raise ValueError(
            f"classes={declared.tolist()} is not the same as before, {earlier.tolist()}."
        )
    return declared


def encode_labels(y: Array, classes: Array, weight: Array) -> Array:
    """Each row's position in `classes`. An absent row may have any label, and then gets 0."""
    labels, inverse = np.unique(y, return_inverse=True)
    position = {label: code for code, label in enumerate(classes.tolist())}
    codes: Array = np.array([position.get(label, -1) for label in labels.tolist()])[inverse]
    unknown = np.flatnonzero((codes < 0) & (weight > 0))
    if len(unknown):
        raise ValueError(
            f"y has the label {y[unknown[:1]].tolist()[0]!r}, which the model was not fitted on; "
            f"its classes are {classes.tolist()}."
        )
    return np.maximum(codes, 0)


def class_multipliers(class_weight: Any, classes: Array, codes: Array, weight: Array) -> Array:
    """The factor that `class_weight` (None, "balanced" or a dict) gives each class."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weight, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.asarray(share / np.where(totals > 0, totals, share))
    if not isinstance(class_weight, dict):
        refuse("class_weight", "None, 'balanced' or a dict from labels to weights", class_weight)
    labels = classes.tolist()
    unnamed = [label for label in labels if label not in class_weight]
    # A fold may lack a class. But with another class left unnamed, a stray key is likely a typo.
    if unnamed and class_weight.keys() - set(labels):
        raise ValueError(f"The classes, {unnamed}, are not in class_weight={class_weight!r}.")
    factors = np.array([class_weight.get(label, 1) for label in labels], dtype=float)
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(f"class_weight must be finite and not negative; got {class_weight!r}.")
    return factors


def draw_seeds(random_state: Any, count: int) -> list[int]:
    """Seeds from any `random_state`. Asking for more leaves the first ones as they are.

    As in scikit-learn, None draws from NumPy's global generator, and a generator is advanced.
    """
    source = SEED.check("random_state", random_state)
    if isinstance(source, np.random.Generator):
        return list(source.integers(_SEEDS, size=count).tolist())
    if source is None:
        source = np.random
    elif not isinstance(source, np.random.RandomState):
        return list(_seeds_of(int(source), count))
    return list(source.randint(_SEEDS, size=count).tolist())


@lru_cache(maxsize=64)
def _seeds_of(seed: int, count: int) -> tuple[int, ...]:
    """Starting a generator takes as long as a small fit, and a search repeats one seed."""
    source = np.random.RandomState(seed if seed < 2**32 else np.random.MT19937(seed))
    return tuple(source.randint(_SEEDS, size=count).tolist())


def draw_seed(random_state: Any) -> int:
    """One seed, for `np.random.default_rng` or a compiled generator."""
    return draw_seeds(random_state, 1)[0]


def _validated(model: Any, X: Data, reset: bool, options: dict[str, Any]) -> Matrix:
    check_sparse(X)
    if (plain := _plain(model, X, reset, **options)) is not None:
        return plain
    tags = get_tags(model)
    finite = "allow-nan" if tags.input_tags.allow_nan else True
    options = {"dtype": _FLOATS, "ensure_all_finite": finite, **options}
    accepted = options.pop("accept_sparse", tags.input_tags.sparse) and "csr"
    if not _is_polars(X):
        return canonical(validate_data(model, X, reset=reset, accept_sparse=accepted, **options))
    check_columns(model, X, reset=reset)
    # Converting a whole frame uses Polars' threads, which hang in a forked child.
    if X.width and not any(kind.is_temporal() or kind.is_nested() for kind in X.dtypes):
        X = np.array([column.to_numpy() for column in X.get_columns()]).T
    return check_array(X, input_name="X", estimator=model, **options)


def _plain(
    model: Any,
    X: Data,
    reset: bool,
    dtype: Any = _FLOATS,
    accept_sparse: bool | None = None,
    ensure_all_finite: bool | str = True,
    **others: Any,
) -> Matrix | None:
    """X, if it is plainly in order. scikit-learn's checks cost more than a small fit.

    Anything doubtful is left to them, with None, so that every error and warning is theirs.
    """
    found, names = _type_and_names(X)
    wanted = dtype if isinstance(dtype, tuple | list) else (dtype,)
    if others or found is None or found.kind not in "fiub" or wanted[0] not in _FLOATS:
        return None
    if X.ndim != 2 or 0 in X.shape or not (reset or _has_fitted_columns(model, X, names)):
        return None
    dtype = found if found in wanted else wanted[0]
    if dtype != found and np.dtype(dtype).itemsize < found.itemsize:
        return None
    if sparse.issparse(X):
        if not (get_tags(model).input_tags.sparse if accept_sparse is None else accept_sparse):
            return None
        X = canonical(X.astype(dtype, copy=False))
        values = X.data
    else:
        X = values = X.astype(dtype, copy=False) if names is None else X.to_numpy(dtype)
    if ensure_all_finite and found.kind == "f" and not _is_finite(values):
        return None
    if reset:
        vars(model).pop("feature_names_in_", None)
        if names is not None:
            model.feature_names_in_ = np.array(names, object)
        model.n_features_in_ = X.shape[1]
    return X


def _plain_vector(values: Data, dtype: Any, several: bool = False) -> Array | None:
    """As `_plain`, for targets and weights. If `several`, they may have columns."""
    found = getattr(values, "dtype", None)
    if not isinstance(found, np.dtype) or found.kind not in "fiub" or sparse.issparse(values):
        return None
    vector = np.asarray(values, dtype, order="C")
    return (
        vector if 1 <= vector.ndim <= 1 + several and vector.size and _is_finite(vector) else None
    )


def _type_and_names(X: Data) -> tuple[Any, list[str] | None]:
    """Of an array, a CSR or CSC matrix, or a pandas frame of NumPy columns with distinct names."""
    if type(X) in _PLAIN_TYPES:
        return X.dtype, None
    if type(X).__name__ == "DataFrame" and type(X).__module__.startswith("pandas"):
        kinds, names = set(X.dtypes.tolist()), X.columns.tolist()
        numeric = all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds)
        if numeric and set(map(type, names)) == {str} and len(set(names)) == len(names):
            return np.result_type(*kinds), names
    return None, None


def _has_fitted_columns(model: Any, X: Data, names: list[str] | None) -> bool:
    fitted = getattr(model, "feature_names_in_", None)
    same_names = names == (None if fitted is None else list(fitted))
    return same_names and X.shape[1] == getattr(model, "n_features_in_", None)


def _is_finite(values: Array) -> bool:
    """It may say no for values whose sum overflows."""
    if values.size <= _FEW_ENTRIES:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    with np.errstate(all="ignore"):
        return math.isfinite(np.einsum(values, range(values.ndim), ()))


def _is_polars(X: Data) -> bool:
    return hasattr(type(X), "get_columns")


class _ColumnNames:
    """Before 1.9, scikit-learn reads a Polars frame's names by a protocol that Polars 2 lacks."""

    def __init__(self, frame: Any) -> None:
        self.shape, self.column_names = frame.shape, lambda: frame.columns

    def __dataframe__(self) -> Self:
        return self


def _read_target(model: Any, y: Data, target: Target, several: bool) -> Array:
    if y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    dtype = np.float64 if target == "numbers" else None
    if (plain := _plain_vector(y, dtype, several)) is not None:
        return plain
    y = y if several else column_or_1d(y, warn=True)
    checked: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y", estimator=model)
    return checked


def _distinct_labels(y: Array) -> tuple[Array, Array]:
    """The labels in order, and each row's position among them. They must be fit for classes."""
    if y.dtype.kind in "iub" and y.min() >= 0 and y.max() < len(y):
        small = y.astype(np.intp, copy=False)
        occurs = np.bincount(small) > 0
        labels, inverse = occurs.nonzero()[0].astype(y.dtype), (occurs.cumsum() - 1)[small]
    elif y.dtype.kind == "O" and set(map(type, words := y.tolist())) == {str}:
        position = {word: place for place, word in enumerate(sorted(set(words)))}
        labels = np.array(list(position), object)
        inverse = np.fromiter(map(position.__getitem__, words), np.intp, len(words))
    else:
        if y.dtype.kind not in "iuUf":
            check_classification_targets(y)
        labels = np.unique(y)
        inverse = np.searchsorted(labels, y)
    # It refuses fractions, and warns of more classes than half of the rows.
    fractions = y.dtype.kind == "f" and (float(np.abs(labels).max()) > 2**53 or (labels % 1).any())
    if fractions or 2 * len(labels) > len(y):
        check_classification_targets(y)
    return labels, inverse


def _read_classes(
    y: Array, given: Array, class_weight: Any, classes: Array | None, fewest: int
) -> tuple[Array, Array, Array, Array]:
    """Each row's class and weight, the classes, and their factors."""
    labels, inverse = _distinct_labels(y)
    if classes is None and class_weight is None and len(labels) >= fewest and given.all():
        return inverse, given, labels, np.ones(len(labels))
    # A batch may lack some of the model's classes, which `class_weight` is still free to name.
    known = dict.fromkeys([*labels.tolist(), *([] if classes is None else classes.tolist())])
    factors = class_multipliers(class_weight, np.array(list(known), object), inverse, given)
    weight = given if class_weight is None else given * factors[inverse]
    if not weight.any():
        raise ValueError("class_weight is zero for every class, which leaves no rows.")
    totals = np.bincount(inverse, weight)
    if classes is None:
        classes = labels[totals > 0]
        if len(classes) < fewest:
            rows = "y has" if weight.all() else "The rows with a weight above zero have"
            raise ValueError(
                f"{rows} only one class ({classes.tolist()[0]!r}); a classifier needs at least two."
            )
    codes = encode_labels(labels, classes, totals)[inverse]
    factor_of = dict(zip(known, factors, strict=True))
    class_factors = np.array([factor_of[label] for label in classes.tolist()])
    return codes, weight, classes, class_factors
