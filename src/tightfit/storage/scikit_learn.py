"""scikit-learn's splitters and transformers in a model file.

Only documented parameters and attributes are stored, so a file does not depend on scikit-learn's
version. A transformer that also has private state is fitted again, on a few made-up rows that give
the same state.
"""

import inspect
from collections.abc import Callable
from importlib import import_module
from itertools import chain, cycle, islice
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.preprocessing import FunctionTransformer

from tightfit.core.parameters import integer
from tightfit.core.types import Array

State = dict[str, Any]

_SPLITTERS = """GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut LeavePGroupsOut
    LeavePOut PredefinedSplit RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
    StratifiedGroupKFold StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"""
# Each class's fitted attributes, besides the number and the names of its columns.
_ATTRIBUTES = {
    **{f"model_selection.{name}": "" for name in _SPLITTERS.split()},
    "compose.ColumnTransformer": "transformers_ sparse_output_ output_indices_",
    "compose.make_column_selector": "",
    "feature_selection.VarianceThreshold": "variances_",
    "impute.SimpleImputer": "statistics_",
    "preprocessing.Binarizer": "",
    "preprocessing.FunctionTransformer": "",
    "preprocessing.MaxAbsScaler": "scale_ max_abs_ n_samples_seen_",
    "preprocessing.MinMaxScaler": "min_ scale_ data_min_ data_max_ data_range_ n_samples_seen_",
    "preprocessing.Normalizer": "",
    "preprocessing.OneHotEncoder": "categories_ infrequent_categories_",
    "preprocessing.OrdinalEncoder": "categories_ infrequent_categories_",
    "preprocessing.PolynomialFeatures": "",
    "preprocessing.QuantileTransformer": "n_quantiles_ quantiles_ references_",
    "preprocessing.RobustScaler": "center_ scale_",
    "preprocessing.StandardScaler": "mean_ scale_ var_ n_samples_seen_",
    "preprocessing.TargetEncoder": "categories_ encodings_ target_mean_ target_type_ classes_",
}
_BY_SHORT_NAME = {name.partition(".")[2]: name for name in _ATTRIBUTES}
_WIDTH = integer(at_least=0, at_most=1 << 24)


def listed_class(name: str) -> Any:
    """The class that a file calls `name`, if it is one of those listed, else None."""
    module, _, inner = name.partition(".")
    return getattr(import_module(f"sklearn.{module}"), inner) if name in _ATTRIBUTES else None


def listed_name(value: Any) -> str | None:
    """What a file calls the class of `value`, if that is listed."""
    name = _BY_SHORT_NAME.get(type(value).__name__, "")
    return name if type(value) is listed_class(name) else None


def take_apart(value: Any, name: str) -> tuple[State, State]:
    """The parameters that differ from their defaults, and the fitted attributes."""
    given = {**getattr(value, "cvargs", {}), **vars(value)}
    parameters = {
        key: given[key]
        for key, declared in inspect.signature(type(value)).parameters.items()
        if key in given and not _is_default(given[key], declared.default)
    }
    state = {key: getattr(value, key) for key in _names(name) if hasattr(value, key)}
    if getattr(value, "indicator_", None) is not None:
        state["indicated"] = value.indicator_.features_
    return parameters, state


def put_together(name: str, parameters: State, state: State) -> Any:
    """The object that `take_apart` described. Raises ValueError if the parts do not fit."""
    value = listed_class(name)(**parameters)
    if not state:
        return value
    width = _WIDTH.check("n_features_in_", state["n_features_in_"])
    if state.keys() - {*_names(name), "indicated"}:
        raise ValueError(f"{name} has an attribute that is not its own")
    for key in state.keys() - {"references_", "classes_", "target_mean_", "indicated"}:
        if isinstance(state[key], np.ndarray) and state[key].shape[-1:] != (width,):
            raise ValueError(f"the {key} of {name} does not have an entry for each column")
    if refit := _REFITS.get(type(value).__name__):
        with config_context(transform_output="default"):
            refit(value, state, width)
    skipped = ("indicated", "infrequent_categories_")
    vars(value).update({key: part for key, part in state.items() if key not in skipped})
    if getattr(value, "indicator_", None) is not None and "feature_names_in_" in state:
        value.indicator_.feature_names_in_ = state["feature_names_in_"]
    return value


def _names(name: str) -> list[str]:
    return ["n_features_in_", "feature_names_in_", *_ATTRIBUTES[name].split()]


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and value == default)


def _fit_with(transformer: Any, X: Array, y: Any = None, **overrides: Any) -> None:
    own = {name: getattr(transformer, name) for name in overrides}
    vars(transformer).update(overrides)
    transformer.fit(X, y)
    vars(transformer).update(own)


def _refit_encoder(encoder: Any, state: State, _width: int) -> None:
    categories = state["categories_"]
    X, least = _rows_of(categories, state.get("infrequent_categories_", [None] * len(categories)))
    overrides: State = {}
    if "infrequent_categories_" in state:
        overrides |= {"min_frequency": least, "max_categories": None}
    if "encodings_" in state:
        overrides["target_type"] = "continuous"
    _fit_with(encoder, X, np.arange(len(X)) / 2, **overrides)
    for name in state.keys() & {"categories_", "infrequent_categories_"}:
        if _as_text(getattr(encoder, name)) != _as_text(state[name]):
            raise ValueError(f"an encoder's {name} cannot be restored")


def _as_text(categories: list[Any]) -> list[list[str]]:
    """NaN does not equal itself, but its text does."""
    return [[] if known is None else list(map(str, known.tolist())) for known in categories]


def _rows_of(categories: list[Array], infrequent: list[Any]) -> tuple[Array, int]:
    """Rows with every category, and a count that only the frequent ones reach."""
    rare: list[list[Any]] = [[] if few is None else few.tolist() for few in infrequent]
    texts = map(set, _as_text(infrequent))
    often = [
        [one for one in known.tolist() if str(one) not in few]
        for known, few in zip(categories, texts, strict=True)
    ]
    pairs, least = list(zip(rare, often, strict=True)), 1
    while True:
        least *= 2
        length = max(len(few) + least * len(many) for few, many in pairs)
        _WIDTH.check("the size of an encoder", length)
        # A column with no frequent category has to fill the rows with its rare ones.
        if all(many or length <= (least - 1) * len(few) for few, many in pairs):
            break
    X = np.empty((length, len(pairs)), object)
    for j, (few, many) in enumerate(pairs):
        X[:, j] = list(islice(chain(few, cycle(many or few)), length))
    return X, least


def _refit_imputer(imputer: Any, state: State, _width: int) -> None:
    """On the statistics themselves, and a row with gaps where the indicator saw some."""
    X = np.array([state["statistics_"]] * 2)
    if len(state.get("indicated", ())):
        X[1, state["indicated"]] = imputer.missing_values
    _fit_with(imputer, X, strategy="most_frequent", keep_empty_features=True)


def _refit_columns(union: Any, state: State, width: int) -> None:
    """With placeholders for its transformers, which then take their places."""
    names = list(state.get("feature_names_in_", ()))
    placeholders = {}
    for name, step, columns in state["transformers_"]:
        outputs = state["output_indices_"][name]
        zeros = np.zeros((1, _WIDTH.check("the number of outputs", outputs.stop - outputs.start)))
        placeholder = step if step == "drop" else FunctionTransformer(lambda _, zeros=zeros: zeros)
        placeholders[name] = placeholder, _positions(columns, names)
    rest = placeholders.pop("remainder", ("drop",))[0]
    steps = [(name, *step) for name, step in placeholders.items()]
    zeros = np.zeros((1, width))
    _fit_with(union, zeros, transformers=steps, remainder=rest, n_jobs=None, verbose=False)


def _positions(columns: Any, names: list[str]) -> Any:
    def place(column: Any, past: int = 0) -> Any:
        return names.index(column) + past if isinstance(column, str) else column

    if isinstance(columns, slice):
        # A slice of names includes its end.
        return slice(place(columns.start), place(columns.stop, 1), columns.step)
    return place(columns) if np.isscalar(columns) else [place(column) for column in columns]


_REFITS: dict[str, Callable[[Any, State, int], Any]] = {
    "ColumnTransformer": _refit_columns,
    "OneHotEncoder": _refit_encoder,
    "OrdinalEncoder": _refit_encoder,
    "PolynomialFeatures": lambda features, _, width: features.fit(np.zeros((1, width))),
    "SimpleImputer": _refit_imputer,
    "TargetEncoder": _refit_encoder,
}
