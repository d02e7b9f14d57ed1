"""Probabilistic PCA: the Gaussian that a fitted PCA stands for."""

import math

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import check_rows
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data
from tightfit.numerics.row_blocks import dense


class GaussianMixin:
    """Its variance is `explained_variance_` along each component and `noise_variance_` across."""

    mean_: Array
    components_: Array
    explained_variance_: Array
    noise_variance_: float

    def get_covariance(self) -> Array:
        """The covariance matrix of the model."""
        check_is_fitted(self)
        return self._matrix(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        return self._matrix(1 / self.explained_variance_, 1 / self._variance_across())

    def score_samples(self, X: Data) -> Array:
        """The log-likelihood of each row."""
        X = check_rows(self, X)
        along, across = self.explained_variance_, self._variance_across()
        k, d = self.components_.shape
        distances = np.empty(X.shape[0])
        for rows in spans(len(distances), max(2**19 // d, 64)):
            centred = dense(X[rows]) - self.mean_
            scores = centred @ self.components_.T
            distances[rows] = (scores**2 / along).sum(axis=1)
            if k < d:
                distances[rows] += np.square(centred - scores @ self.components_).sum(1) / across
        volume = np.log(along).sum() + ((d - k) * math.log(across) if k < d else 0.0)
        return np.asarray(-(distances + volume + d * math.log(2 * math.pi)) / 2)

    def score(self, X: Data, y: Data = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(self.score_samples(X).mean())

    def _matrix(self, along: Array, across: float) -> Array:
        V = self.components_
        return np.asarray((V.T * (along - across)) @ V + across * np.eye(V.shape[1]))

    def _variance_across(self) -> float:
        """∞ where the components leave no direction."""
        check_is_fitted(self)
        k, d = self.components_.shape
        across = self.noise_variance_ if k < d else math.inf
        if not (across > 0 and self.explained_variance_.all()):
            raise ValueError(
                "The model has no variance in some direction, so it has no density. "
                "Keep fewer components."
            )
        return across
