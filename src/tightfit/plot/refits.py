"""Pictures that refit a model many times: along its iterations, and along its penalty."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import clone

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.types import Data
from tightfit.plot import canvas
from tightfit.proof.certificate import Certificate

# Each limit on the iterations is about √2 times the last, up to a million.
_LIMITS = sorted({round(2 ** (half / 2)) for half in range(41)})
_MOST_NAMED = 10


def convergence(model: Any, X: Data, y: Data = None, ax: Axes | None = None) -> Axes:
    """The objective falling and its proven lower bound rising, until the gap is closed.

    Copies of `model` are fitted with a growing `max_iter`, and each point is such a fit's
    certificate.
    """
    if "max_iter" not in model.get_params():
        raise ValueError(f"{type(model).__name__} has no max_iter, so it has no steps to show.")
    certificates = _certificates(model, X, y)
    limits = _LIMITS[: len(certificates)]
    primal, dual = np.array([(each.primal, each.dual) for each in certificates]).T
    ax = canvas.axes(ax)
    ax.plot(limits, primal, "o-", label="primal: the objective")
    ax.plot(limits, dual, "o-", label="dual: no model does better")
    ax.fill_between(limits, dual, primal, color="0.9")
    last = certificates[-1]
    ax.set(xscale="log" if limits[-1] > 20 else "linear", xlabel="max_iter", ylabel="objective")
    ax.set_title(f"{last.status.capitalize()}, at a relative gap of {last.value:.2g}")
    ax.legend()
    return ax


def _certificates(model: Any, X: Data, y: Data) -> list[Certificate]:
    certificates: list[Certificate] = []
    for limit in _LIMITS:
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            fitted = clone(model).set_params(max_iter=limit).fit(X, y)
        certificate = getattr(fitted, "certificate_", None)
        if certificate is None or certificate.kind != "gap":
            raise ValueError(f"This {type(model).__name__} has no duality gap to show.")
        certificates.append(certificate)
        stopped_by_itself = np.max(getattr(fitted, "n_iter_", limit)) < limit / 2
        if certificate.ok or stopped_by_itself:
            break
    return certificates


def regularization_path(
    model: Any, X: Data, y: Data, values: Data = None, ax: Axes | None = None
) -> Axes:
    """A linear model's coefficients against its `alpha` or `C`. The ten largest are named.

    By default, `values` run from a thousandth of the model's own to a thousand times it.
    """
    settings = model.get_params()
    name = next((name for name in ("alpha", "C") if name in settings), None)
    if name is None:
        raise ValueError(f"{type(model).__name__} has neither alpha nor C to vary.")
    own = settings[name]
    marked = isinstance(own, int | float) and 0 < own < np.inf
    if values is None:
        values = (own if marked else 1.0) * np.geomspace(1e-3, 1e3, 49)
    values = np.sort(np.asarray(values, dtype=float))
    if not (values.size and values[0] > 0):
        raise ValueError("values must be above 0, as their axis is logarithmic.")
    path = np.array([_coefficients(clone(model).set_params(**{name: v}), X, y) for v in values])

    ax, names = canvas.axes(ax), canvas.column_names(X, path.shape[1])
    order = np.argsort(-np.abs(path).max(axis=0), kind="stable")
    ax.plot(values, path[:, order[_MOST_NAMED:]], color="0.8", linewidth=0.7)
    entries = [(ax.plot(values, path[:, j])[0], names[j]) for j in order[:_MOST_NAMED]]
    if marked and values[0] <= own <= values[-1]:
        ax.axvline(own, color="black", linestyle="dotted", linewidth=1)
    ax.set(xscale="log", xlabel=name, ylabel="coefficient")
    canvas.legend(ax, entries)
    return ax


def _coefficients(model: Any, X: Data, y: Data) -> Any:
    coefficients = getattr(model.fit(X, y), "coef_", None)
    if coefficients is None or len(np.atleast_2d(coefficients)) > 1:
        raise ValueError("A path needs a linear model of one target, or of two classes.")
    return np.ravel(coefficients)
