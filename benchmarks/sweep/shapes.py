"""The sweep's data. The last fifth of the rows is the test set."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks import datasets
from benchmarks.race import Split
from benchmarks.sweep.models import Model
from benchmarks.words import paragraphs
from tightfit.storage.atomic import atomic_write

_HIDDEN_WORD = "to"


def split(model: Model, shape: str, classes: bool, scale: float = 1.0) -> Split:
    """This shape's rows for the model, with classes or with numbers to predict."""
    X, y = _rows(shape, classes)
    count = round(scale * min(len(y), model.most_rows.get(shape, len(y))))
    X, y = X[:count], y[:count] if classes else y[:count].astype(float)
    if model.values == "codes":
        X = (X > 0).astype(np.int64)
    elif model.values == "positive" and not sparse.issparse(X):
        X = X - X.min(axis=0)
    cut = count - count // 5
    return Split(X[:cut].copy(), y[:cut].copy(), X[cut:].copy(), y[cut:].copy())


def _rows(shape: str, classes: bool) -> tuple[Any, Any]:
    if shape == "classes":
        return make_blobs(1500, 20, centers=100, cluster_std=4.0, random_state=0)
    if shape == "wide":
        # A row is a pixel, a column an image, and the target one more image.
        pixels = np.random.default_rng(0).permutation(784)[:500]
        images = datasets._fashion()[0][:10_001, pixels].T / 255
        y = images[:, -1]
        return images[:, :-1], (y > np.median(y)).astype(np.int64) if classes else y
    if shape in ("sparse", "hashed"):
        X, y = _paragraphs()
        if shape == "sparse":
            return X, y
        X, places = X[:2500], np.random.default_rng(0).permutation(2**20).astype(np.int32)
        X = sparse.csr_matrix((X.data, places[X.indices], X.indptr), (2500, 2**20))
        return X.sorted_indices(), y[:2500]
    if shape == "tall":
        X, y = datasets.flights() if classes else datasets.diamonds()
        return X[:250_000], y[:250_000]
    X, y = datasets.spam() if classes else datasets.diamonds()
    count = 600 if shape == "small" else 5000
    return (datasets.standardised(X) if classes else X)[:count], y[:count]


def _paragraphs() -> tuple[Any, Any]:
    """Tf-idf of the dictionary's paragraphs. The class is whether a hidden word occurs."""
    path = datasets.cache_folder() / "paragraphs.npz"
    if not path.exists():
        texts = paragraphs()[:25_000]
        y = np.array([_HIDDEN_WORD in text.split() for text in texts], float)
        X = TfidfVectorizer(stop_words=[_HIDDEN_WORD]).fit_transform(texts)
        with atomic_write(path) as file:
            sparse.save_npz(file, sparse.hstack([X, y[:, None]], "csr"), compressed=False)
    table = sparse.csr_matrix(sparse.load_npz(path))
    return table[:, :-1].sorted_indices(), table[:, -1].toarray().ravel().astype(np.int64)
