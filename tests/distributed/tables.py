"""Raw tables, cut into blocks as awkwardly as real ones are."""

import dask.array as da
import numpy as np

# Uneven, with an empty block, a single row, and more blocks than one merge takes.
CUTS = (70, 0, 1, 129, 40, 0, 60, 30, 50, 20)
N = sum(CUTS)


def raw_table(seed=0):
    """Columns with units and offsets, a target, and labels sorted so that blocks lack classes."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(N, 5))
    signal = Z @ [1.0, -2.0, 0.5, 0.0, 1.0] + rng.normal(size=N)
    Z, signal = Z[np.argsort(signal)], np.sort(signal)
    labels = np.array(["low", "middle", "high"])[np.digitize(signal, [-1.0, 1.5])]
    return Z * [1, 1e3, 1e-2, 1, 1] + [0, 0, 0, 1e6, 5], 100 + signal, labels


def cut(values, cuts=CUTS):
    return None if values is None else da.from_array(values, chunks=(cuts, *values.shape[1:]))


def weights(seed=1):
    """Whole numbers, with a block in which all are zero."""
    weight = np.random.default_rng(seed).integers(0, 4, N).astype(float)
    weight[200:240] = 0
    return weight
