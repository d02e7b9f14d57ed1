"""Partial dependence as scikit-learn finds it for boosting: on the scale of the scores.

scikit-learn picks that method by the model's base class. Any other model gets mean probabilities
instead, so that a changed import would change the plot's scale. It has no public hook for this.
"""

from typing import Any

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.trees.categories import in_subset
from tightfit.trees.inputs import encode
from tightfit.trees.nodes import BY_CATEGORY, MISSING_LEFT, Trees, make_trees


def count_as(peer: Any, kind: type) -> None:
    """Make `kind` a virtual subclass of the base that `peer` shares with its twin."""
    peer.__bases__[-1].register(kind)


def partial_dependence(model: Any, grid: Array, features: Array) -> Array:
    """For each output, the trees' sum at each point of the grid, with no constant.

    At a split on any other column, both sides count as their shares of the training rows did.
    """
    cover = getattr(model, "node_weights_", getattr(model, "node_counts_", None))
    if cover is None:
        raise ValueError("This model's file has no node_counts_. Pass method='brute', or refit.")
    if getattr(model, "init_estimator_", None) is not None:
        raise ValueError("The trees alone leave out the effect of init. Pass method='brute'.")
    features = np.ravel(features)
    place = np.full(model.n_features_in_, -1)
    place[features] = np.arange(len(features))
    points = np.array(encode(grid, [model.categories_[j] for j in features]), float, order="C")
    trees, found = make_trees(**model.nodes_), np.zeros((len(model.baseline_), len(grid)))
    _add_dependence(trees, np.array(cover, float), place, points, np.empty(len(cover)), found)
    return found


@jit(allocates=False)
def _add_dependence(
    trees: Trees, cover: Array, place: Array, points: Array, share: Array, found: Array
) -> None:
    for i in range(len(points)):
        for t in range(len(trees.start) - 1):
            root = trees.start[t]
            share[root] = 1.0
            for node in range(root, trees.start[t + 1]):
                if trees.left[node] == 0:
                    found[t % len(found), i] += share[node] * trees.value[node, 0]
                    continue
                left, rule = root + trees.left[node], trees.rule[node]
                k = place[trees.feature[node]]
                x, threshold = points[i, k], trees.threshold[node]
                if k < 0:
                    goes_left = cover[left] / cover[node]
                elif np.isnan(x):
                    goes_left = rule & MISSING_LEFT > 0
                elif rule & BY_CATEGORY:
                    goes_left = in_subset(trees.subsets, np.uint64(threshold), rule, np.uint64(x))
                else:
                    goes_left = x <= threshold
                share[left] = share[node] * goes_left
                share[left + 1] = share[node] * (1 - goes_left)
