"""The rows that every family's `stored_samples.py` fits its models on."""

import numpy as np

_rng = np.random.default_rng(0)
X = _rng.normal(size=(24, 3)).round(2)
CODES = (X[:, 0] + _rng.normal(size=24) / 2).argsort().argsort() // 8
LABELS = np.array(["low", "mid", "high"])[CODES]
TABLE = {
    "size": [None, *X[1:, 0].tolist()],
    "colour": _rng.choice(["red", "grün", "青"], 24).tolist(),
}
