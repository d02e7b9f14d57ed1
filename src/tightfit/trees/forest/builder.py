"""Collecting a forest's trees as they are grown."""

import threading

import numpy as np

from tightfit.core.types import Array
from tightfit.trees.cart.structure import FittedTrees
from tightfit.trees.nodes import BY_CATEGORY

# Room is made for this many times the nodes that the trees so far lead one to expect.
_HEADROOM = 1.25


class ForestBuilder:
    """Takes numbered parts from any thread, and stores them in the order of their numbers.

    Joining the trees at the end would hold the forest twice, and leave the other threads idle.
    """

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._start, self._next = n_trees, [0], 0
        self._waiting: dict[int, FittedTrees] = {}
        self._arrays: dict[str, Array] = {}
        self._subsets: list[Array] = []
        self._lock = threading.Lock()

    def add(self, number: int, part: FittedTrees) -> None:
        """Store the part now, or as soon as those before it have come."""
        with self._lock:
            self._waiting[number] = part
            while self._next in self._waiting:
                self._append(self._waiting.pop(self._next))
                self._next += 1

    def result(self) -> FittedTrees:
        """All the trees."""
        state = {name: array[: self._start[-1]] for name, array in self._arrays.items()}
        whole = {"start": np.array(self._start, np.int64), "subsets": np.concatenate(self._subsets)}
        return FittedTrees.from_state(state | whole)

    def _append(self, part: FittedTrees) -> None:
        state, first = part.to_state(), self._start[-1]
        self._start += (first + state.pop("start")[1:]).tolist()
        subsets, stop = state.pop("subsets"), self._start[-1]
        for name, array in state.items():
            stored = self._arrays.get(name, array[:0])
            if len(stored) < stop:
                size = int(_HEADROOM * stop * self._n_trees / (len(self._start) - 1))
                self._arrays[name] = np.empty((size, *array.shape[1:]), array.dtype)
                self._arrays[name][:first] = stored[:first]
            self._arrays[name][first:stop] = array
        if len(subsets):
            by_category = first + np.flatnonzero(part.trees.rule & BY_CATEGORY)
            self._arrays["threshold"][by_category] += sum(map(len, self._subsets))
        self._subsets.append(subsets)
