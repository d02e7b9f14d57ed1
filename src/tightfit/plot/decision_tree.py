"""A decision tree, as boxes and branches."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from tightfit.core.parameters import NONE, integer
from tightfit.plot import canvas
from tightfit.trees.cart.estimator import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    names_as_text,
    split_conditions,
)

_WIDEST = 64
_LINE_LENGTH, _LINES_OF_A_QUESTION = 18, 4
# In points, and then in units of the font's size.
_FONT_SIZE = 9
_CHARACTER_WIDTH, _LINE_HEIGHT, _BRANCH_HEIGHT = 0.62, 1.25, 4


def tree(
    model: Any,
    ax: Axes | None = None,
    *,
    max_depth: int | None = 3,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
) -> Axes:
    """A fitted decision tree. Each box has a question, its training rows and their prediction.

    The colour is the predicted class, and is stronger where its share of the weight is larger. In a
    regression tree it is stronger for a higher prediction. A missing value takes the branch that
    says so, or else the one with more rows. Thresholds are rounded; `export_text` has them in full.

    Parameters
    ----------
    model : DecisionTreeClassifier or DecisionTreeRegressor
        A fitted tree, which may be a member of an ensemble, such as `forest.estimators_[0]`.
    ax : Axes, optional
        Where to draw, with text that shrinks to fit. By default, on a figure of the tree's size.
    max_depth : int or None, default=3
        How many levels of questions to draw. A box with a dashed border stands for a deeper
        branch. The picture can be at most 64 boxes wide.
    feature_names : list of str, optional
        The columns' names. By default, those seen in `fit`.
    class_names : list of str, optional
        A name for each of `classes_`. By default, the labels themselves.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tightfit import DecisionTreeClassifier, plot
    >>> model = DecisionTreeClassifier(max_depth=2).fit(*load_iris(return_X_y=True))
    >>> plot.tree(model).figure.savefig("tree.png")
    """
    if not isinstance(model, DecisionTreeClassifier | DecisionTreeRegressor):
        raise TypeError(
            "plot.tree takes one of tightfit's decision trees, such as a forest's estimators_[0]; "
            f"got {type(model).__module__}.{type(model).__name__}."
        )
    nodes, max_depth = model.tree_, (integer(at_least=0) | NONE).check("max_depth", max_depth)
    columns = names_as_text("feature_names", feature_names, canvas.input_names(model))
    places = _layout(nodes, max_depth)
    answers, colours = _answers(model, list(places), class_names)
    boxes, branches = {}, []
    for node, answer in zip(places, answers, strict=True):
        count = int(nodes.n_node_samples[node])
        question: list[str] = []
        if (left := nodes.children_left[node]) in places:
            question, labels = _question(model, nodes, node, columns)
            branches += [(node, left + side, labels[side]) for side in (0, 1)]
        boxes[node] = [*question, f"{count:,} row{'s' * (count != 1)}", *_wrapped(answer, 3)]

    across, down = np.max(list(places.values()), axis=0) + 1
    longest = max(len(line) for lines in boxes.values() for line in lines)
    height = down * (_LINE_HEIGHT * max(map(len, boxes.values())) + _BRANCH_HEIGHT)
    needed = np.array([across * _CHARACTER_WIDTH * (longest + 3), height]) * _FONT_SIZE / 72
    if ax is None:
        ax, size = canvas.axes(None, tuple(needed + 0.4)), _FONT_SIZE
    else:
        size = _FONT_SIZE * min(1, *(ax.bbox.size / (ax.figure.dpi * needed)))
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": size, "in_layout": False}
    for parent, child, label in branches:
        ends = np.array([places[parent], places[child]])
        ax.plot(*ends.T, color="0.5", linewidth=size / _FONT_SIZE)
        x, y = ends.mean(axis=0)
        ax.text(x, y, label, bbox={"fc": "white", "ec": "none", "pad": 1}, **style)
    for (node, lines), colour in zip(boxes.items(), colours, strict=True):
        cut = nodes.children_left[node] > 0 and nodes.children_left[node] not in places
        box = {"boxstyle": "round", "fc": colour, "ec": "0.3", "ls": "--" if cut else "-"}
        canvas.keep_as_text(ax.text(*places[node], "\n".join(lines), bbox=box, **style))
    ax.set(xlim=(-0.5, across - 0.5), ylim=(down - 0.5, -0.5))
    ax.set_axis_off()
    return ax


def _layout(nodes: Any, max_depth: int | None) -> dict[int, tuple[float, int]]:
    """(across, depth) of each node shown: the ends side by side, and a parent above the middle."""
    places: dict[int, tuple[float, int]] = {}
    pending, parents = [(0, 0)], []
    while pending:
        node, depth = pending.pop()
        if (left := int(nodes.children_left[node])) > 0 and depth != max_depth:
            parents.append((node, left, depth))
            pending += [(left + 1, depth + 1), (left, depth + 1)]
        else:
            places[node] = len(places), depth
        if len(parents) >= _WIDEST:
            raise ValueError(f"The picture would be over {_WIDEST} boxes wide. Lower max_depth.")
    for node, left, depth in reversed(parents):
        places[node] = (places[left][0] + places[left + 1][0]) / 2, depth
    return places


def _question(model: Any, nodes: Any, node: int, columns: list[str]) -> tuple[list[str], list[str]]:
    """The lines of a node's question, and the labels of its left and right branch."""
    j, left = nodes.feature[node], nodes.children_left[node]
    # Five digits, and all of those before the point, so that a date or a large count stays whole.
    digits = max(5, len(f"{abs(nodes.threshold[node]):.0f}") + 1)
    style = f".{min(digits, 15)}g"
    conditions = split_conditions(model._trees(), node, "", model.categories_[j], style)
    # A question with "not" in it would have a double negative on one branch.
    side = int(conditions[0].startswith((" not in", " is not")))
    labels, missing = ["yes", "no"][:: 1 - 2 * side], int(not nodes.missing_go_to_left[node])
    counts = nodes.n_node_samples[left : left + 2]
    if counts[missing] <= counts[1 - missing] and nodes.threshold[node] != np.inf:
        labels[missing] += ", or missing"
    asked = conditions[side].removesuffix(" or missing").replace(" <=", "≤", 1).strip()
    lines = [*_wrapped(columns[j], 3), *_wrapped(asked, _LINES_OF_A_QUESTION)]
    return [" ".join(lines)] if len(" ".join(lines)) <= _LINE_LENGTH else lines, labels


def _answers(model: Any, shown: list[int], class_names: Any) -> tuple[list[str], Any]:
    """What each of these nodes predicts, in words and as a colour."""
    values = model._trees().value[shown]
    predicted = model._predictions(values).reshape(len(shown), -1)
    hues, strength = np.array([to_rgb("C0")]), np.full(len(shown), 0.2)
    if isinstance(model, DecisionTreeRegressor):
        words = [", ".join(f"{value:.5g}" for value in row) for row in predicted]
        strength = (predicted[:, 0] - predicted[:, 0].min()) / (np.ptp(predicted[:, 0]) or 1)
    elif model.n_outputs_ > 1:
        words = [", ".join(map(canvas.plain, row)) for row in predicted]
    else:
        classes = names_as_text("class_names", class_names, model.classes_)
        best, share = values.argmax(axis=1), values.max(axis=1)
        words = [
            f"{canvas.plain(classes[k])} ({part:.0%})" for k, part in zip(best, share, strict=True)
        ]
        hues = np.array(canvas.colours(len(classes)))[best, :3]
        strength = (share * len(classes) - 1) / max(len(classes) - 1, 1)
    return [f"→ {each}" for each in words], 1 - 0.6 * strength.clip(0, 1)[:, None] * (1 - hues)


def _wrapped(text: str, most_lines: int) -> list[str]:
    return textwrap.wrap(text, _LINE_LENGTH, max_lines=most_lines, placeholder="…")
