"""The multinomial log-loss and its derivatives, accurate where a probability is nearly 1."""

import numpy as np

from tightfit.core.types import Array


def log_loss(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Each row's loss, and its probabilities. `scores` has a column for every class."""
    rows, top = np.arange(len(scores)), scores.argmax(axis=1)
    below_top = scores - scores[rows, top][:, None]
    odds = np.exp(below_top)
    odds[rows, top] = 0.0
    rest = row_sums(odds)
    odds[rows, top] = 1.0
    return np.log1p(rest) - below_top[rows, codes], odds / (1 + rest)[:, None]


def misfit(probabilities: Array, codes: Array) -> Array:
    """The indicator of each row's class minus its probabilities: the loss's negative gradient."""
    rows, difference = np.arange(len(codes)), -probabilities
    difference[rows, codes] = 0.0
    difference[rows, codes] = -row_sums(difference)
    return difference


def relative_change(probabilities: Array, score_change: Array) -> Array:
    """The first-order change of each probability, as a share of itself."""
    return np.asarray(score_change - row_sums(probabilities * score_change)[:, None])


def score_covariance(probabilities: Array, contrasts: Array) -> Array:
    """Each row's Hessian Bᵀ(diag p − ppᵀ)B, for B = `contrasts`, as a sum with no cancelling."""
    if contrasts.shape == (2, 1):
        spread = (contrasts[1, 0] - contrasts[0, 0]) ** 2
        return np.asarray(spread * probabilities[:, 0] * probabilities[:, 1])[:, None, None]
    deviations = contrasts - (probabilities @ contrasts)[:, None, :]
    return np.asarray((deviations * probabilities[:, :, None]).transpose(0, 2, 1) @ deviations)


def row_sums(values: Array) -> Array:
    """Sums along short rows, which a product does many times faster than `sum`."""
    return np.asarray(values @ np.ones(values.shape[1], dtype=values.dtype))


def variances(probabilities: Array) -> Array:
    """p(1 − p), with 1 − p summed from the other classes where p is nearly 1."""
    top = probabilities > 0.75
    rest = row_sums(np.where(top, 0.0, probabilities))
    return np.asarray(probabilities * np.where(top, rest[:, None], 1 - probabilities))
