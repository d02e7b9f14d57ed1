"""What both conversions read from a model, and how they refuse one."""

from typing import Any, NoReturn

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from tightfit.core.types import Array
from tightfit.numerics.kernels.formulas import (
    LinearKernel,
    PolynomialKernel,
    RBFKernel,
    SigmoidKernel,
)

_KERNELS = {
    LinearKernel: "linear",
    PolynomialKernel: "poly",
    RBFKernel: "rbf",
    SigmoidKernel: "sigmoid",
}
_REMEDIES = {
    "Blend": "Fit with --single for the best single model, or with --model NAME",
    "Threshold": "It is a rule on the probabilities of its estimator_, which you can convert",
    "TableEncoder": "Convert the model after it, model[-1], and give that model[:-1].transform(X)",
}


class NotConvertibleError(TypeError, ValueError):
    """The other form cannot express this model."""


def cannot(model: Any, reason: str = "") -> NoReturn:
    """Refuse this model by name."""
    name = type(model).__name__
    remedy = next((text for key, text in _REMEDIES.items() if name.startswith(key)), None)
    reason = reason or remedy or "Linear models, SVMs, Bayes, PCA, trees, forests and boosting can"
    raise NotConvertibleError(f"This {name} cannot be converted. {reason}.")


def unwrapped(model: Any) -> Any:
    """The fitted model itself, if `model` is a search for it."""
    check_is_fitted(model)
    model = getattr(model, "best_estimator_", getattr(model, "pipeline_", model))
    if getattr(model, "init_estimator_", None) is not None:
        cannot(model, "Its scores start from those of its init. Fit it with init=None")
    return model


def steps_of(model: Any) -> list[Any]:
    """The models that rows pass through, in order."""
    if isinstance(model, Pipeline):
        kept = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [inner for step in kept for inner in steps_of(step)]
    return [model] if (inner := unwrapped(model)) is model else steps_of(inner)


def kernel_parameters(model: Any) -> dict[str, Any]:
    """A support vector machine's kernel, under scikit-learn's names."""
    formula = model._formula()
    if type(formula) not in _KERNELS:
        cannot(model, "Only the linear, polynomial, RBF and sigmoid kernels can")
    return {"kernel": _KERNELS[type(formula)], **formula.get_params()}


def used_variances(model: Any) -> tuple[Array, Array]:
    """`GaussianNB`'s means and variances. A constant column gets a variance that ignores it."""
    used = model.var_.any(axis=0)
    return np.where(used, model.theta_, 0.0), np.where(used, model.var_, 1e200)
