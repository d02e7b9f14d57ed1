import numpy as np

import tightfit

LDA, QDA = tightfit.LinearDiscriminantAnalysis, tightfit.QuadraticDiscriminantAnalysis
NORMAL = [tightfit.GaussianNB, LDA, QDA]
DISCRETE = [tightfit.MultinomialNB, tightfit.BernoulliNB, tightfit.CategoricalNB]
NAIVE = [tightfit.GaussianNB, *DISCRETE]


def blobs(seed=0, n=150, d=4, classes=3):
    """Overlapping classes of unequal sizes and shapes, with correlated columns."""
    r = np.random.default_rng(seed)
    y = np.minimum(np.arange(n) % (classes + 1), classes - 1)
    noise = r.normal(size=(n, d)) * r.uniform(0.7, 1.5, (classes, d))[y]
    return (r.normal(size=(classes, d))[y] + noise) @ (np.eye(d) + 0.3), y


def rows_for(kind, seed=0, **shape):
    X, y = blobs(seed, **shape)
    return (np.maximum(X, 0).round() if kind in DISCRETE else X), y
