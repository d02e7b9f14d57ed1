"""What can be learnt from the trees that never saw a row: caveats, shuffles and intervals."""

import math

import numpy as np

from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense
from tightfit.proof.estimate import effective_rows
from tightfit.trees.cart.base import Rows
from tightfit.trees.forest.bootstrap import Bags
from tightfit.trees.predictor import Votes

_COPIES_TO_MENTION = 0.01


def caveats(bags: Bags, rows: Rows, votes: Votes, member: str) -> dict[str, str]:
    """A certificate's note on the rows that every member drew, and on those with a copy."""
    sentences, keys = [], np.sort(bags.keys[bags.weight > 0])
    if unjudged := np.count_nonzero(rows.weight[votes.voters == 0]):
        sentences.append(
            f"It leaves out {unjudged:,} of {np.count_nonzero(rows.weight):,} rows, which every "
            f"{member} drew. That happens with few {member}s, and to rows or classes of great "
            "weight."
        )
    repeats = np.pad(keys[1:] == keys[:-1], 1)
    if (share := np.mean(repeats[1:] | repeats[:-1])) >= _COPIES_TO_MENTION:
        sentences.append(
            f"{share:.0%} of the rows have an exact copy: unless by chance, that flatters it."
        )
    return {"note": " ".join(sentences)} if sentences else {}


class Shuffled:
    """X with one column shuffled among the rows with a weight, read some rows at a time."""

    def __init__(self, X: Matrix, column: int, weight: Array, seed: int) -> None:
        self.shape, self._X, self._column = X.shape, X, column
        self._values = dense(X[:, [column]]).ravel()
        present = weight > 0
        self._values[present] = np.random.default_rng(seed).permutation(self._values[present])

    def __getitem__(self, rows: slice | Array) -> Array:
        block = np.array(dense(self._X[rows]))
        block[:, self._column] = self._values[rows]
        return block


def calibrate(y: Array, mean: Array, spread: Array, weight: Array) -> dict[str, Array]:
    """Out-of-bag errors in units of the trees' spread, sorted, with their running weight.

    The floor under the spread keeps a row on which all trees agree from claiming certainty.
    """
    error, share = np.abs(y - mean), weight / weight.sum()
    floor = share @ error / 4
    scaled = np.divide(error, spread + floor, out=np.zeros_like(error), where=error > 0)
    order = scaled.argsort(axis=0)
    return {
        "floor": floor,
        "errors": np.take_along_axis(scaled, order, axis=0),
        "ranks": np.cumsum(share[order], axis=0) * effective_rows(weight),
    }


def half_widths(calibration: dict[str, Array], spread: Array, level: float) -> Array:
    """The conformal rule: of n errors take that of rank ⌈(n + 1)·level⌉."""
    errors, ranks = calibration["errors"], calibration["ranks"]
    reached = ranks >= (ranks[-1] + 1) * level * (1 - 1e-9)
    if not reached[-1].all():
        raise ValueError(
            f"An interval at level {level:g} needs {math.ceil(level / (1 - level) * (1 - 1e-9)):,} "
            f"out-of-bag rows, and this forest has {ranks[-1, 0]:,.0f}."
        )
    multiple = errors[reached.argmax(axis=0), np.arange(errors.shape[1])]
    return np.asarray(multiple * (spread + calibration["floor"]))


def check_calibration(stored: object, n_targets: int) -> None:
    """Raise ValueError unless a loaded calibration has errors for each target."""
    arrays = stored if isinstance(stored, dict) else {}
    n_rows = max(1, np.size(arrays.get("errors", ())) // n_targets)
    shapes = {"floor": (n_targets,), "errors": (n_rows, n_targets), "ranks": (n_rows, n_targets)}
    for name, shape in shapes.items():
        array = arrays.get(name)
        if not isinstance(array, np.ndarray) or (array.shape, array.dtype) != (shape, float):
            raise ValueError(f"the {name} of oob_calibration_ do not fit the targets")
