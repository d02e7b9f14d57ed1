"""A kernel matrix times some vectors, from half of its tiles."""

import numpy as np

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.features import Features

_TILE = 384
_MOST_PIECES = 8


def symmetric_dot(points: Features, coef: Array, workers: Workers) -> Array:
    """k(points, points) @ coef in float64. Each tile below the diagonal also serves its mirror."""
    blocks = [(rows, points.take(rows)) for rows in spans(len(points), _TILE)]
    corner = points.take(slice(1))
    coef = np.ascontiguousarray(coef, corner.gram(corner).dtype)

    def part(first: int) -> Array:
        out = np.zeros(coef.shape)
        for i in range(first, len(blocks), _MOST_PIECES):
            rows, a = blocks[i]
            for columns, b in blocks[: i + 1]:
                workers.checkpoint()
                tile = a.gram(b)
                out[rows] += tile @ coef[columns]
                if columns != rows:
                    out[columns] += tile.T @ coef[rows]
        return out

    return np.asarray(sum(workers.map(part, range(min(len(blocks), _MOST_PIECES)))))
