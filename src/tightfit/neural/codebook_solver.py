"""Keeping a codebook in use between epochs.

A code that no row is near gets no gradient, and so would stay dead for ever.
"""

import numpy as np

from tightfit.core.deadline import check_deadline, current_deadline
from tightfit.core.types import Array
from tightfit.neural.problem.autoencoding import Quantised, nearest_codes
from tightfit.neural.problem.layers import in_blocks
from tightfit.neural.training.batches import TrainingRows

# With this many rows for each code, one that is in fair use is all but sure to be seen.
_ROWS_PER_CODE, _LEAST_ROWS = 32, 2048


def refreshed(
    objective: Quantised, weights: list[Array], rows: TrainingRows, rng: np.random.Generator
) -> list[Array]:
    """The same weights, with each code that a sample of rows does not use moved among them."""
    codebook = weights[-1]
    chosen = rng.permutation(rows.count)[: max(_LEAST_ROWS, _ROWS_PER_CODE * len(codebook))]

    def encode(part: slice) -> Array:
        return np.asarray(objective.encode(np, weights, rows.take(chosen[part])))

    with np.errstate(over="ignore", invalid="ignore"):
        Z = in_blocks(encode, len(chosen), rows.width)
        points = Z.reshape(-1, codebook.shape[1])
        weight = rows.weight[chosen].repeat(len(points) // len(chosen))
        return [*weights[:-1], revived(codebook, points, weight, rng)]


def revived(codebook: Array, points: Array, weight: Array, rng: np.random.Generator) -> Array:
    """Each dead code moves to a point, drawn in proportion to its squared distance from a code."""
    codes = in_blocks(
        lambda rows: nearest_codes(codebook, points[rows]), len(points), len(codebook)
    )
    codebook, codes = codebook.copy(), codes[:, 0]
    distances = ((points - codebook[codes]) ** 2).sum(axis=1)
    for dead in np.setdiff1d(np.arange(len(codebook)), codes):
        check_deadline(current_deadline())
        odds = weight * distances
        if not 0 < odds.sum() < np.inf:
            break
        codebook[dead] = points[rng.choice(len(points), p=odds / odds.sum())]
        distances = np.minimum(distances, ((points - codebook[dead]) ** 2).sum(axis=1))
    return codebook
