"""Pictures of principal components: where they point, and how much variance each has."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.utils.validation import check_is_fitted

from tightfit.core.types import Array, Data
from tightfit.diagnostics.decomposition import as_rows
from tightfit.diagnostics.verification import last_step
from tightfit.numerics.row_blocks import dense
from tightfit.plot import canvas


def principal_axes(model: Any, X: Data, ax: Axes | None = None) -> Axes:
    """The rows with PCA's axes, each as an arrow from the mean, two standard deviations long.

    With more than two columns it is a biplot. The rows are drawn on the first two components, and
    each arrow is a column's own axis as seen in that plane. The ten longest are drawn.

    Parameters
    ----------
    model : PCA or Pipeline
        A fitted `PCA`, or a pipeline that ends in one. The rows are shown as they reach it.
    X : array or table of shape (n_samples, n_features)
        The rows to show.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import PCA, plot
    >>> X = load_iris().data
    >>> plot.principal_axes(PCA().fit(X), X).figure.savefig("biplot.png")
    """
    shares = _shares(model)
    pca, rows = last_step(model, as_rows(X, getattr(model, "feature_names_in_", None)))
    scores, directions = np.asarray(pca.transform(rows)), pca.components_[:2]
    titles = [f"component {k + 1} ({share:.1%})" for k, share in enumerate(shares[:2])]
    names = canvas.input_names(model)
    if len(names) == 2:
        points, origin = np.asarray(dense(rows), float), getattr(pca, "mean_", np.zeros(2))
        arrows = 2 * np.sqrt(pca.explained_variance_)[:, None] * directions
        titles, names = names, titles
    elif len(directions) == 2:
        if getattr(pca, "whiten", False):
            directions = directions / np.sqrt(pca.explained_variance_[:2, None])
        points, origin, lengths = scores[:, :2], np.zeros(2), np.hypot(*directions)
        longest = np.argsort(-lengths, kind="stable")[: canvas.MOST_NAMED]
        arrows = directions.T[longest] * 2.5 * points[:, 0].std() / lengths.max()
        names = [names[j] for j in longest]
    else:
        raise ValueError("Axes are drawn for two columns, or for at least two components.")

    ax, entries = canvas.axes(ax), []
    canvas.dots(ax, points[:, 0], points[:, 1], color="0.7")
    for tip, name, colour in zip(origin + arrows, names, canvas.colours(len(names)), strict=True):
        entries.append((ax.plot(*np.c_[origin, tip], color=colour)[0], name))
        head = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (tip[0], tip[1]), (origin[0], origin[1]), arrowprops=head)
    ax.set_aspect("equal", adjustable="datalim")
    canvas.legend(ax, entries)
    canvas.write(ax.xaxis.label, titles[0])
    canvas.write(ax.yaxis.label, titles[1])
    return ax


def scree(model: Any, ax: Axes | None = None) -> Axes:
    """Each principal component's share of the variance, and the running total of the shares.

    Parameters
    ----------
    model : PCA, TruncatedSVD or Pipeline
        A fitted model, or a pipeline that ends in one.
    ax : Axes, optional
        Where to draw. By default, on a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from tightfit import PCA, plot
    >>> plot.scree(PCA(20).fit(load_digits().data)).figure.savefig("scree.png")
    """
    shares, ax = _shares(model), canvas.axes(ax)
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, label="each component")
    ax.plot(numbers, np.cumsum(shares), ".-", color="C1", label="running total")
    ax.set(xlabel="component", ylabel="share of the variance", ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return ax


def _shares(model: Any) -> Array:
    last, _ = last_step(model)
    check_is_fitted(last)
    if not hasattr(last, "components_") or not hasattr(last, "explained_variance_ratio_"):
        raise ValueError(f"{type(last).__name__} has no principal components. Use PCA.")
    return np.asarray(last.explained_variance_ratio_)
