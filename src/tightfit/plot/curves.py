"""Losses and errors as curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn import model_selection
from sklearn.base import is_classifier

from tightfit.core.types import Array, Data
from tightfit.plot import canvas

# What a model records while it learns: the attribute, and the words for the two axes.
_RECORDS = (
    ("returns_", "episode", "return"),
    ("loss_curve_", "epoch", "training loss"),
    ("train_score_", "round", "training score"),
)
_POINTS_BEFORE_SMOOTHING = 200


def losses(ax: Axes | None = None) -> Axes:
    """The 0-1 loss, and the hinge, log and exponential losses that bound it from above."""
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
    """
    bias = "bias²" if result.loss == "squared" else "bias"
    titles = {"error": "error", "bias_squared": bias, "noise": "noise"}
    if result.noise is None:
        titles = {"error": "error", "bias_plus_noise": f"{bias} + noise"}
    titles["net_variance"] = "variance" if result.loss == "squared" else "net variance"
    terms = [(title, getattr(result, name), result.stderr[name]) for name, title in titles.items()]
    ax = canvas.axes(ax)
    ax.set_ylabel(f"estimated {result.loss} loss")
    if result.param_range is None:
        names, heights, errors = zip(*terms, strict=True)
        ax.bar(names, heights, yerr=errors, color=canvas.colours(len(terms)))
        return ax
    places = np.arange(len(result.param_range))
    for title, values, error in terms:
        _band(ax, places, values, error, title)
    ax.set_xticks(places, [f"{v:.3g}" if isinstance(v, float) else v for v in result.param_range])
    for label in ax.get_xticklabels():
        label.set_parse_math(False)
    canvas.write(ax.xaxis.label, result.param_name)
    ax.legend()
    return ax


def learning_curve(
    model: Any, X: Data = None, y: Data = None, ax: Axes | None = None, **options: Any
) -> Axes:
    """How a model gains from more rows; or without X, how a fitted one gained from training.

    With X and y, copies are cross-validated on growing shares of the rows, and the bands are the
    spread between folds. `options` go to scikit-learn's `learning_curve`.
    """
    if X is None:
        return _record(model, ax)
    folds = model_selection.StratifiedKFold if is_classifier(model) else model_selection.KFold
    options = {"cv": folds(shuffle=True, random_state=0), "shuffle": True, **options}
    sizes, *scores = model_selection.learning_curve(model, X, y, **{"random_state": 0, **options})
    ax = canvas.axes(ax)
    for by_fold, title in zip(scores, ("training rows", "held-out rows"), strict=False):
        _band(ax, sizes, by_fold.mean(axis=1), by_fold.std(axis=1), title)
    scoring = options.get("scoring") or ("accuracy" if is_classifier(model) else "R²")
    ax.set(xlabel="rows fitted to", ylabel=scoring if isinstance(scoring, str) else "score")
    ax.legend()
    return ax


def _record(model: Any, ax: Axes | None) -> Axes:
    found = [record for record in _RECORDS if len(getattr(model, record[0], ()))]
    if not found:
        raise ValueError(f"This {type(model).__name__} has no record of training. Give X and y.")
    attribute, step, figure = found[0]
    values = np.asarray(getattr(model, attribute), dtype=float)
    ax, steps = canvas.axes(ax), np.arange(1, len(values) + 1)
    if len(values) <= _POINTS_BEFORE_SMOOTHING:
        ax.plot(steps, values)
    else:
        window = len(values) // 20
        sums = np.concatenate([[0], np.cumsum(values)])
        means = (sums[window:] - sums[:-window]) / window
        ax.plot(steps, values, color="0.8", linewidth=0.5)
        ax.plot(steps[window - 1 :], means, label=f"mean of the last {window}")
        ax.legend()
    ax.set(xlabel=step, ylabel=figure)
    return ax


def _band(ax: Axes, x: Array, middle: Array, reach: Array, title: str) -> None:
    (line,) = ax.plot(x, middle, "o-", label=title)
    ax.fill_between(x, middle - reach, middle + reach, color=line.get_color(), alpha=0.2, lw=0)
