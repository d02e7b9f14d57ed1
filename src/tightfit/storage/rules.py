"""What a model file may hold. Saving and loading apply the same rules."""

from collections.abc import Iterable
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.names import PUBLIC_NAMES, resolve
from tightfit.core.state import Storable
from tightfit.proof.certificate import Certificate
from tightfit.storage.scikit_learn import listed_name

MAX_DEPTH = 50

# The classes that a file may name besides those of `PUBLIC_NAMES`, each with its namespace.
NAMESPACE_CLASSES = (
    "rl.Bins",
    "rl.ExpectedSARSA",
    "rl.ExponentialDecay",
    "rl.LinearDecay",
    "rl.MDP",
    "rl.MonteCarloControl",
    "rl.MonteCarloPrediction",
    "rl.QLearning",
    "rl.SARSA",
    "rl.TDPrediction",
)

SCALAR_TYPES: dict[str, type[np.generic]] = {
    "bool": np.bool_,
    "str": np.str_,
    **{f"int{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
    **{f"float{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
}

# The types and functions that a transformer's parameter may be.
CONSTANTS: dict[str, Any] = {
    **{kind.__name__: kind for kind in (bool, float, int, object, str)},
    **{f"numpy.{name}": kind for name, kind in SCALAR_TYPES.items()},
    **{
        f"numpy.{name}": getattr(np, name)
        for name in ("abs", "exp", "expm1", "log", "log1p", "number", "sqrt", "square")
    },
}

BIT_GENERATORS: dict[str, Any] = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def storable_class(name: str) -> Any:
    """The public class called `name` if it can be stored, else None. No other is looked up."""
    if name in NAMESPACE_CLASSES:
        namespace, _, inner = name.partition(".")
        return getattr(import_module(f"tightfit.{namespace}"), inner)
    found = resolve(name) if name in PUBLIC_NAMES else None
    return found if isinstance(found, type) and issubclass(found, Storable) else None


def stored_name(model_class: type) -> str:
    """What a file calls this class."""
    package = model_class.__module__.removeprefix("tightfit.").partition(".")[0]
    qualified = f"{package}.{model_class.__name__}"
    return qualified if qualified in NAMESPACE_CLASSES else model_class.__name__


def is_model(value: Any) -> bool:
    """Whether `value` may stand alone in a file, or be a step of a Pipeline."""
    is_transformer = hasattr(value, "transform") and listed_name(value) is not None
    return is_transformer or isinstance(value, Storable | Pipeline)


def is_fitted(model: Any) -> bool:
    """Whether `model` is ready for use. An object with no `fit` always is."""
    if isinstance(model, Pipeline):
        return all(is_fitted(step) for _, step in model.steps)
    if not hasattr(model, "fit"):
        return True
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def check_state_names(model: Any, names: Iterable[str]) -> None:
    """Refuse attributes that would hide a method, a property or a parameter."""
    taken = {*dir(type(model)), *model.get_params(deep=False)}
    for name in names:
        if name in taken or name.startswith("__") or not name.isidentifier():
            raise ValueError(f"{type(model).__name__} cannot have an attribute called {name!r:.60}")


def check_state(model: Any) -> None:
    """Raise ValueError unless the model's attributes fit together."""
    if not is_fitted(model):
        raise ValueError(f"{type(model).__name__} has only part of a fitted state")
    certificate = getattr(model, "certificate_", None)
    if isinstance(model, CertifiedEstimator) and not isinstance(certificate, Certificate):
        raise ValueError("certificate_ is missing")
    width = getattr(model, "n_features_in_", 0)
    if not isinstance(width, int | np.integer) or width < 0:
        raise ValueError("n_features_in_ is not a count")
    if hasattr(model, "feature_names_in_"):
        model._require_array("feature_names_in_", (width,), "OU")
    if isinstance(model, CertifiedEstimator):
        model._check_fitted_rules()
    model._check_shapes()
    # A parameter object with no state need not define a check.
    if type(model)._check_state is not Storable._check_state or model._export_state():
        model._check_state()


def check_steps(steps: Any) -> None:
    """Refuse a Pipeline's steps unless each is a name with a model, or with a placeholder."""
    if not steps:
        raise ValueError("a Pipeline has no steps")
    for name, step in steps:
        skipped = step is None or (isinstance(step, str) and step == "passthrough")
        if not isinstance(name, str) or not (skipped or is_model(step)):
            raise ValueError(f"the Pipeline's step {name!r:.60} is not a model")
