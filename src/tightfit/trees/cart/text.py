"""A decision tree as indented rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tightfit.core.parameters import NONE, integer
from tightfit.core.types import Array
from tightfit.trees.categories import codes_against_missing
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees

_OPTIONAL_COUNT = integer(at_least=0) | NONE


def export_text(
    decision_tree: Any,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_depth: int | None = 10,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """A fitted tree as indented rules.

    Parameters
    ----------
    feature_names, class_names : list of str, optional
        By default the names and labels seen in `fit`.
    max_depth : int or None, default 10
        Deeper branches are summarised in one line.
    decimals : int, optional
        Round to this many places. By default thresholds keep 15 digits, and values 6.
    show_weights : bool
        Give each leaf's weight of every class.
    """
    if not hasattr(decision_tree, "export_text"):
        raise TypeError(
            f"export_text takes one of tightfit's decision trees, such as a forest's "
            f"estimators_[0]; got {type(decision_tree).__module__}.{type(decision_tree).__name__}."
        )
    model, grown = decision_tree, decision_tree._fitted_trees()
    trees, max_depth = grown.trees, _OPTIONAL_COUNT.check("max_depth", max_depth)
    places = None if _OPTIONAL_COUNT.check("decimals", decimals) is None else f".{decimals}f"
    numbered = [f"feature_{j}" for j in range(model.n_features_in_)]
    names = _names("feature_names", feature_names, getattr(model, "feature_names_in_", numbered))
    classes = _names("class_names", class_names, getattr(model, "classes_", []))
    lines: list[str] = []
    pending = [(0, 0, "")]
    while pending:
        node, depth, condition = pending.pop()
        if condition:
            lines.append("|   " * (depth - 1) + "|--- " + condition)
        left, indent = int(trees.left[node]), "|   " * depth + "|--- "
        if left and (max_depth is None or depth <= max_depth):
            j = trees.feature[node]
            yes, no = _conditions(trees, node, names[j], model.categories_[j], places or ".15g")
            pending += [(left + 1, depth + 1, no), (left, depth + 1, yes)]
        elif left:
            lines.append(f"{indent}truncated branch of {grown.count[node]:,.0f} rows")
        elif classes:
            weights = _listed(trees.value[node] * grown.weight[node], places or ".6g")
            shown = f"weights: {weights} " if show_weights else ""
            lines.append(f"{indent}{shown}class: {classes[trees.value[node].argmax()]}")
        else:
            lines.append(f"{indent}value: {_listed(trees.value[node], places or '.6g')}")
    return "\n".join(lines) + "\n"


def _conditions(trees: Trees, node: int, name: str, categories: Any, style: str) -> tuple[str, str]:
    threshold, missing_left = trees.threshold[node], bool(trees.rule[node] & MISSING_LEFT)
    if trees.rule[node] & BY_CATEGORY:
        codes = codes_against_missing(trees, node, len(categories))
        # Unseen categories go with the missing values, so the other side is the one to list.
        named = ", ".join(repr(categories[code]) for code in codes)
        inside, outside = f"{name} in {{{named}}}", f"{name} not in {{{named}}}"
        return (outside, inside) if missing_left else (inside, outside)
    if threshold == np.inf:
        return f"{name} is not missing", f"{name} is missing"
    yes, no = f"{name} <= {threshold:{style}}", f"{name} >  {threshold:{style}}"
    return (f"{yes} or missing", no) if missing_left else (yes, f"{no} or missing")


def _listed(values: Array, style: str) -> str:
    return "[" + ", ".join(f"{value:{style}}" for value in values) + "]"


def _names(argument: str, given: Sequence[str] | None, default: Sequence[Any]) -> list[str]:
    """Names as text, with control characters written out so that they cannot act on a terminal."""
    if given is not None and len(given) != len(default):
        raise ValueError(f"{argument} must have {len(default)} entries; got {len(given)}.")
    texts = [str(name) for name in (default if given is None else given)]
    return [text if text.isprintable() else repr(text) for text in texts]
