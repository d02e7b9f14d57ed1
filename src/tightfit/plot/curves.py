"""Curves of losses and errors, and of models refitted with more rows, steps or penalty."""

import warnings
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn import model_selection
from sklearn.base import clone, is_classifier

from tightfit.core.estimator import NotCertifiedWarning
from tightfit.core.types import Array, Data
from tightfit.diagnostics.verification import last_step
from tightfit.plot import canvas

# What a model records while it learns: the attribute, and the words for the two axes.
_RECORDS = (
    ("returns_", "episode", "return"),
    ("loss_curve_", "epoch", "training loss"),
    ("train_score_", "round", "training score"),
)
_POINTS_BEFORE_SMOOTHING = 200
# Each limit on the iterations is about √2 times the last, up to a million.
_LIMITS = sorted({round(2 ** (half / 2)) for half in range(41)})


def losses(ax: Axes | None = None) -> Axes:
    """The 0-1 loss, and the hinge, log and exponential losses that bound it from above.

    Parameters
    ----------
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    ax, margin = canvas.axes(ax), np.linspace(-2, 3, 501)
    ax.plot([-2, 0, 0, 3], [1, 1, 0, 0], color="black", label="0-1")
    ax.plot(margin, np.maximum(0, 1 - margin), label="hinge (SVM)")
    ax.plot(margin, np.logaddexp(0, -margin) / np.log(2), label="log, base 2 (logistic)")
    ax.plot(margin, np.exp(-margin), label="exponential (AdaBoost)")
    ax.set(xlabel="margin y·f(x)", ylabel="loss", ylim=(-0.1, 4))
    ax.legend()
    return ax


def bias_variance(result: Any, ax: Axes | None = None) -> Axes:
    """What `tightfit.bias_variance` returned, with a standard error either way.

    A sweep gives curves along the parameter, and a single result gives bars.

    Parameters
    ----------
    result : object
        What `tightfit.bias_variance` returned.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    terms = [(title, getattr(result, n), result.stderr[n]) for n, title in result._titles().items()]
    ax = canvas.axes(ax)
    ax.set_ylabel(f"estimated {result.loss} loss")
    if result.param_range is None:
        names, heights, errors = zip(*terms, strict=True)
        ax.bar(names, heights, yerr=errors, color=canvas.colours(len(terms)))
        return ax
    places = np.arange(len(result.param_range))
    for title, values, error in terms:
        _band(ax, places, values, error, title)
    ax.set_xticks(places, [f"{v:.4g}" if isinstance(v, float) else v for v in result.param_range])
    for label in ax.get_xticklabels():
        canvas.keep_as_text(label)
    canvas.write(ax.xaxis.label, result.param_name)
    ax.legend()
    return ax


def learning_curve(
    model: Any,
    X: Data = None,
    y: Data = None,
    ax: Axes | None = None,
    *,
    label: str | None = None,
    **options: Any,
) -> Axes:
    """How a model gains from more rows; or without X, how a fitted one gained from training.

    With X and y, copies are cross-validated on growing shares of the rows, and the bands are the
    spread between folds. To compare models, draw them on the same `ax`.

    Parameters
    ----------
    model : estimator or agent
        Without X, a fitted network, boosted model or agent. Its losses, scores or returns are
        drawn, with a moving mean if there are more than 200.
    X, y : array or table, optional
        The rows and their targets.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    label : str, optional
        The model's name in the legend. By default its class, with a number if that is taken.
    **options
        Passed to scikit-learn's `learning_curve`, such as `cv`, `scoring` or `train_sizes`.
    """
    if X is None:
        return _record(model, ax, label)
    folds = model_selection.StratifiedKFold if is_classifier(model) else model_selection.KFold
    options = {"cv": folds(shuffle=True, random_state=0), "shuffle": True, **options}
    sizes, *scores = model_selection.learning_curve(model, X, y, **{"random_state": 0, **options})
    ax = canvas.axes(ax)
    name = _new_name(ax, model, label)
    for by_fold, rows in zip(scores, ("training rows", "held-out rows"), strict=False):
        _band(ax, sizes, by_fold.mean(axis=1), by_fold.std(axis=1), f"{name}, {rows}")
    scoring = options.get("scoring") or ("accuracy" if is_classifier(model) else "R²")
    ax.set(xlabel="rows fitted to", ylabel=scoring if isinstance(scoring, str) else "score")
    return _with_legend(ax)


def _record(model: Any, ax: Axes | None, label: str | None) -> Axes:
    found = [record for record in _RECORDS if len(getattr(model, record[0], ()))]
    if not found:
        raise ValueError(f"This {type(model).__name__} has no record of training. Give X and y.")
    attribute, step, figure = found[0]
    values = np.asarray(getattr(model, attribute), dtype=float)
    ax, steps = canvas.axes(ax), np.arange(1, len(values) + 1)
    name = _new_name(ax, model, label)
    if len(values) <= _POINTS_BEFORE_SMOOTHING:
        ax.plot(steps, values, label=name)
    else:
        window = len(values) // 20
        sums = np.concatenate([[0], np.cumsum(values)])
        means = (sums[window:] - sums[:-window]) / window
        (line,) = ax.plot(steps[window - 1 :], means, label=f"{name}, mean of the last {window}")
        ax.plot(steps, values, color=line.get_color(), alpha=0.15, linewidth=0.5, zorder=1)
    ax.set(xlabel=step, ylabel=figure)
    return _with_legend(ax)


def _new_name(ax: Axes, model: Any, label: str | None) -> str:
    if label is not None:
        return canvas.plain(label)
    name = type(last_step(model)[0]).__name__
    taken = {str(line.get_label()).partition(",")[0] for line in ax.lines}
    candidates = [name, *(f"{name} {n}" for n in range(2, len(taken) + 2))]
    return next(candidate for candidate in candidates if candidate not in taken)


def _with_legend(ax: Axes) -> Axes:
    for text in ax.legend().get_texts():
        canvas.keep_as_text(text)
    return ax


def convergence(model: Any, X: Data, y: Data = None, ax: Axes | None = None) -> Axes:
    """The objective falling and its proven lower bound rising, until the duality gap is closed.

    Copies of `model` are fitted with a growing `max_iter`, and each point is such a fit's
    certificate.

    Parameters
    ----------
    model : estimator or Pipeline
        A model with `max_iter` and a duality gap, such as `SVC` or `LogisticRegression`.
    X, y : array or table
        The rows and their targets.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    step, _ = last_step(model)
    if "max_iter" not in step.get_params():
        raise ValueError(f"{type(step).__name__} has no max_iter, so it has no steps to show.")
    certificates = []
    for limit in _LIMITS:
        with warnings.catch_warnings(action="ignore", category=NotCertifiedWarning):
            fitted, _ = last_step(_refitted(model, X, y, max_iter=limit))
        certificate = getattr(fitted, "certificate_", None)
        if certificate is None or certificate.kind != "gap":
            raise ValueError(f"This {type(step).__name__} has no duality gap to show.")
        certificates.append(certificate)
        stopped_by_itself = np.max(getattr(fitted, "n_iter_", limit)) < limit / 2
        if certificate.ok or stopped_by_itself:
            break
    limits = _LIMITS[: len(certificates)]
    primal, dual = np.array([(each.primal, each.dual) for each in certificates]).T
    ax = canvas.axes(ax)
    ax.plot(limits, primal, "o-", label="primal: the objective")
    ax.plot(limits, dual, "o-", label="dual: no model does better")
    ax.fill_between(limits, dual, primal, color="0.9")
    last = certificates[-1]
    ax.set(xscale="log" if limits[-1] > 20 else "linear", xlabel="max_iter", ylabel="objective")
    ax.set_title(f"{last.status.capitalize()}, at a relative duality gap of {last.value:.2g}")
    ax.legend()
    return ax


def regularization_path(
    model: Any, X: Data, y: Data, values: Data = None, ax: Axes | None = None
) -> Axes:
    """A linear model's coefficients against its `alpha` or `C`. The ten largest are named.

    Parameters
    ----------
    model : estimator or Pipeline
        A linear model of one target or two classes. A copy is fitted for each value.
    X, y : array or table
        The rows and their targets.
    values : array, optional
        The values to try. By default, from a thousandth of the model's own to a thousand times it.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    step, _ = last_step(model)
    settings = step.get_params()
    # LogisticRegression has both, and only one of them may be set.
    name = "C" if "C" in settings and settings.get("alpha", 1) == 1 else "alpha"
    if name not in settings:
        raise ValueError(f"{type(step).__name__} has neither alpha nor C to vary.")
    own = settings[name]
    marked = isinstance(own, int | float) and 0 < own < np.inf
    if values is None:
        values = (own if marked else 1.0) * np.geomspace(1e-3, 1e3, 49)
    values = np.sort(np.asarray(values, dtype=float))
    if not (values.size and values[0] > 0):
        raise ValueError("values must be above 0, as their axis is logarithmic.")
    rows = []
    for value in values:
        fitted = _refitted(model, X, y, **{name: value})
        coefficients = getattr(last_step(fitted)[0], "coef_", None)
        if coefficients is None or len(np.atleast_2d(coefficients)) > 1:
            raise ValueError("A path needs a linear model of one target, or of two classes.")
        rows.append(np.ravel(coefficients))

    ax, path, names = canvas.axes(ax), np.array(rows), canvas.input_names(fitted)
    order = np.argsort(-np.abs(path).max(axis=0), kind="stable")
    ax.plot(values, path[:, order[canvas.MOST_NAMED :]], color="0.8", linewidth=0.7)
    entries = [(ax.plot(values, path[:, j])[0], names[j]) for j in order[: canvas.MOST_NAMED]]
    if marked and values[0] <= own <= values[-1]:
        ax.axvline(own, color="black", linestyle="dotted", linewidth=1)
    ax.set(xscale="log", xlabel=name, ylabel="coefficient")
    canvas.legend(ax, entries)
    return ax


def _refitted(model: Any, X: Data, y: Data, **settings: Any) -> Any:
    """A fitted copy with these settings. In a pipeline they are the last step's."""
    copy = clone(model)
    last_step(copy)[0].set_params(**settings)
    return copy.fit(X, y)


def _band(ax: Axes, x: Array, middle: Array, spread: Array, title: str) -> None:
    (line,) = ax.plot(x, middle, "o-", label=title)
    ax.fill_between(x, middle - spread, middle + spread, color=line.get_color(), alpha=0.2, lw=0)
