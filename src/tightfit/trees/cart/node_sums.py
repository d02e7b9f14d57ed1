"""Gathering a node's rows for the split search, and working out its value and impurity."""

import math
from typing import NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
from tightfit.core.types import Array
from tightfit.trees.cart.histogram import COUNT, FIRST_SUM, WEIGHT, NodeRows


class Sample(NamedTuple):
    """The rows that one tree learns from.

    `count` says how many rows each stands for in the limits on size; if empty, one.
    """

    weight: Array
    count: Array  # type: ignore[assignment]


@jit(internal=True, allocates=False)
def gather_counts(sample: Sample, rows: Array, node: NodeRows, counting: bool) -> float:
    """How many rows the node stands for."""
    total = float(len(rows))
    if len(sample.count):
        total = 0.0
        for i in range(len(rows)):
            node.count[i] = sample.count[rows[i]]
            total += node.count[i]
    elif counting:
        for i in range(len(rows)):
            node.count[i] = 1
    node.total[COUNT] = total
    return total


@jit(internal=True, allocates=False)
def gather_labels(
    sample: Sample, label: Array, rows: Array, node: NodeRows, value: Array, logarithmic: bool
) -> tuple[int, float]:
    """The number of classes present, and the impurity. `value` gets the classes' shares."""
    for i in range(len(rows)):
        node.weight[i] = node.amount[0, i] = sample.weight[rows[i]]
        node.slot[i] = FIRST_SUM + label[rows[i]]
    _sum_by_class(node.weight[: len(rows)], node.slot, value)
    whole, present, impurity = 0.0, 0, 0.0
    for k in range(len(value)):
        whole += value[k]
    for k in range(len(value)):
        node.total[FIRST_SUM + present], node.slot_of_class[k] = value[k], FIRST_SUM + present
        present += value[k] > 0
        value[k] /= whole
        if not logarithmic:
            impurity += value[k] * (1 - value[k])
        elif value[k] > 0:
            impurity -= value[k] * math.log(value[k])
    node.total[WEIGHT] = whole
    if 1 < present < len(value):
        # Absent classes get no slot, which keeps deep nodes cheap when there are many.
        for i in range(len(rows)):
            node.slot[i] = node.slot_of_class[node.slot[i] - np.uint64(FIRST_SUM)]
    return present, impurity


@jit(internal=True, allocates=False)
def _sum_by_class(weight: Array, slot: Array, totals: Array) -> None:
    if len(totals) == 2:
        first = second = 0.0
        for i in range(len(weight)):
            part = weight[i] * (slot[i] - FIRST_SUM)
            first, second = first + (weight[i] - part), second + part
        totals[0], totals[1] = first, second
        return
    for k in range(len(totals)):
        totals[k] = 0
    for i in range(len(weight)):
        totals[slot[i] - np.uint64(FIRST_SUM)] += weight[i]


@jit(internal=True, allocates=False)
def gather_targets(
    sample: Sample, targets: Array, rows: Array, node: NodeRows, value: Array, logarithmic: bool
) -> tuple[int, float]:
    """The number of targets, and their summed impurity. `value` gets their means."""
    impurity = 0.0
    for t in range(len(value)):
        target, amount = targets[t], node.amount[t]
        # Sums are taken about one of the node's own values, so that an offset costs no digits.
        origin = target[rows[0]]
        whole = moved = squares = 0.0
        for i in range(len(rows)):
            weight, deviation = sample.weight[rows[i]], target[rows[i]] - origin
            node.weight[i], amount[i] = weight, weight * deviation
            whole += weight
            moved += weight * deviation
            squares += weight * deviation * deviation
        value[t] = origin + moved / whole
        node.total[WEIGHT], node.total[FIRST_SUM + t] = whole, moved
        if logarithmic:
            impurity += _gather_poisson(target, rows, node, t, value[t]) / whole
        else:
            impurity += max(squares / whole - (moved / whole) ** 2, 0.0)
    return len(value), impurity


@jit(internal=True, allocates=False)
def _gather_poisson(target: Array, rows: Array, node: NodeRows, t: int, mean: float) -> float:
    """Half the deviance. Its sums are taken about zero."""
    compile_small()
    total = deviance = 0.0
    for i in range(len(rows)):
        node.amount[t, i] = node.weight[i] * target[rows[i]]
        total += node.amount[t, i]
        if target[rows[i]] > 0:
            deviance += node.amount[t, i] * math.log(target[rows[i]] / mean)
    node.total[FIRST_SUM + t] = total
    return max(deviance, 0.0)
