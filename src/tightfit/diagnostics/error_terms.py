"""Splitting the loss of many refits' predictions into bias, variance and noise.

Squared loss, for a row with predictions p, true value f and target y = f + ε:

    E(p − y)² = (Ep − f)² + Var p + Var ε

0-1 loss, with the target's distribution q, the best label y*, the commonest prediction m and the
predictions' distribution π:

    1 − π·q = [q(y*) − q(m)] + [q(m) − π·q] + [1 − q(y*)]        bias + net variance + noise
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tightfit.core.types import Array

_RESAMPLES = 100

# Each term's value at every test row, when round r counts shares[r] of the whole.
Terms = Callable[[Array], dict[str, Array]]


@dataclass(frozen=True)
class Values:
    """What predicted values are measured from. `centre` misses the truth by a variance `doubt`."""

    centre: Array
    doubt: Array | float = 0.0
    noise: Array | None = None


@dataclass(frozen=True)
class Labels:
    """q, with a column for each of the sorted `classes`, and y* as a column where it is known."""

    classes: Array
    chances: Array
    best: Array | None = None


def squared_terms(predictions: Array, target: Values) -> Terms:
    """`predictions` has a row for each round."""
    rounds, middle = len(predictions), predictions.mean(axis=0)
    deviations = predictions - middle
    squares = deviations**2

    def terms(shares: Array) -> dict[str, Array]:
        mean = shares @ deviations
        variance = (shares @ squares - mean**2) * rounds / (rounds - 1)
        # A mean of finitely many rounds, or of repeats, adds its own variance to the square.
        bias = (middle - target.centre + mean) ** 2 - variance / rounds - target.doubt
        return _named(bias, target.noise, variance, variance)

    return terms


def zero_one_terms(predictions: Array, target: Labels) -> Terms:
    """`predictions` has a row for each round."""
    (rounds, n_rows), q = predictions.shape, target.chances
    rows = np.arange(n_rows)
    if not np.isin(predictions, target.classes).all():
        raise ValueError("The 0-1 loss needs predictions that are labels of y.")
    cells = np.searchsorted(target.classes, predictions) + rows * q.shape[1]
    ballots = sparse.csc_array(
        (np.ones(cells.size), cells.ravel(), np.arange(rounds + 1) * n_rows), (q.size, rounds)
    )
    noise = None if target.best is None else 1 - q[rows, target.best]

    def terms(shares: Array) -> dict[str, Array]:
        votes = (ballots @ shares).reshape(q.shape)
        votes /= votes.sum(axis=1, keepdims=True)  # or a unanimous vote could round above 1
        main = votes.argmax(axis=1)
        bias = 1 - q[rows, main] - (0.0 if noise is None else noise)
        return _named(bias, noise, 1 - votes[rows, main], q[rows, main] - (votes * q).sum(axis=1))

    return terms


def _named(bias: Array, noise: Array | None, variance: Array, net: Array) -> dict[str, Array]:
    """Where the noise is unknown, `bias` includes it."""
    both = bias if noise is None else bias + noise
    known = {} if noise is None else {"bias_squared": bias, "noise": noise}
    spread = {"variance": variance, "net_variance": net}
    return {"error": both + net, "bias_plus_noise": both, **known, **spread}


def average_terms(
    terms: Terms, rounds: int, rows_are_a_sample: bool, seed: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Each term's mean over the test rows, and its standard error."""
    even = np.full(rounds, 1 / rounds)
    draws = np.random.default_rng(seed).multinomial(rounds, even, _RESAMPLES) / rounds
    resampled = [[values.mean() for values in terms(shares).values()] for shares in draws]
    means, errors = {}, {}
    by_rounds = np.var(resampled, axis=0, ddof=1) * rounds / (rounds - 1)
    for (name, values), variance in zip(terms(even).items(), by_rounds, strict=True):
        if rows_are_a_sample and len(values) > 1:
            variance += values.var(ddof=1) / len(values)
        means[name], errors[name] = float(values.mean()), float(np.sqrt(variance))
    return means, errors
