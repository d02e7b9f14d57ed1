"""Conformal intervals whose width varies with the row.

1. The size of an error is modelled as a product of factors: one for the prediction, and one for
   each of the few columns that show more. Each held-out row gets its size from the other folds.
2. The rows fall into bands by their prediction. In each band, errors above and below the
   prediction are divided by that size, and by how far that side reaches.
3. A new row's interval has the conformal quantile of those scores in its band. So coverage holds in
   each band, and the interval always holds the prediction.

The state is a dict of arrays, in the model's record under "intervals".
"""

import math
from typing import Any, TypeAlias

import numpy as np

from tightfit.core.types import Array
from tightfit.tables.encoder import TableEncoder
from tightfit.tables.features.forms import CodedTable

Factor: TypeAlias = dict[str, Any]

_PREDICTION = -1
_MOST_FACTORS, _MOST_BINS, _ROWS_PER_BIN = 6, 24, 40
_MOST_ROWS, _MOST_CELLS = 30_000, 1_000_000
# About the variance of an error's size, over the square of its mean.
_NOISE = 0.8
_FOLDS = 3
_ROWS_PER_BAND = 200
_MOST_SCORES = 999
_FEWEST_ROWS_FOR_A_SIGN = 20


def calibrate(table: CodedTable, y: Array, predicted: Array) -> dict[str, Any]:
    """From rows that were held out when they were `predicted`."""
    errors, order = y - predicted, np.random.default_rng(0).permutation(len(y))
    unit = float(np.abs(errors).mean()) or 1e-16 * float(np.abs(y).max())
    # Where most errors are zero, a size must still be above it.
    sizes, learnt = np.abs(errors) / unit + 0.01, order[:_MOST_ROWS]
    pieces = _select_pieces(table[learnt], predicted[learnt], sizes[learnt])

    binned = {piece: _bins(table, predicted, piece) for piece in pieces}
    scaled = errors / unit
    for own in np.array_split(order, _FOLDS):
        factors = _fit_factors(binned, sizes, np.delete(np.arange(len(y)), own))
        scaled[own] /= _size(factors, table.matrix[own], predicted[own])
    edges = _band_edges(predicted)
    band = np.searchsorted(edges, predicted)
    reach = np.array([_reach(scaled[band == k]) for k in range(len(edges) + 1)])
    scores = np.maximum(-scaled / reach[band, 0], scaled / reach[band, 1])
    signed = len(y) >= _FEWEST_ROWS_FOR_A_SIGN
    return {
        "factors": _fit_factors(binned, sizes, order),
        "edges": edges,
        "reach": unit * reach,
        "scores": [_thinned(scores[band == k]) for k in range(len(reach))],
        "all_scores": _thinned(scores),
        "floor": 0.0 if signed and y.min() >= 0 else -math.inf,
        "ceiling": 0.0 if signed and y.max() <= 0 else math.inf,
    }


def bounds(
    encoder: TableEncoder, table: CodedTable, predicted: Array, level: float
) -> tuple[Array, Array]:
    """They are infinite where too few rows were seen for this level."""
    state = (encoder.record_ or {}).get("intervals")
    if state is None:
        # A file of format 1 holds only the sizes of the errors.
        width = _conformal((encoder.target_ or {})["errors"], level)
        return predicted - width, predicted + width
    widths = np.array([_conformal(scores, level) for scores in state["scores"]])
    widths[np.isinf(widths)] = _conformal(state["all_scores"], level)
    band = np.searchsorted(state["edges"], predicted)
    below, above = (widths[:, None] * state["reach"])[band].T
    size = _size(state["factors"], table.matrix, predicted)
    limits = state["floor"], state["ceiling"]
    return np.clip(predicted - size * below, *limits), np.clip(predicted + size * above, *limits)


def _conformal(scores: Any, level: float) -> float:
    """A new score is as likely to fall into any of the gaps between these rising ones."""
    rank = math.ceil(round(level * (len(scores) + 1), 9))
    return float(scores[max(rank, 1) - 1]) if rank <= len(scores) else math.inf


def _thinned(scores: Array) -> Array:
    if len(scores) <= _MOST_SCORES:
        return np.sort(scores)
    shares = np.arange(1, _MOST_SCORES + 1) / (_MOST_SCORES + 1)
    return np.asarray(np.quantile(scores, shares, method="higher"))


def _band_edges(predicted: Array) -> Array:
    """Tenths or fifths where the rows allow. Ties may leave a band too small, and it is merged."""
    count = next((n for n in (10, 5, 2) if len(predicted) >= n * _ROWS_PER_BAND), 1)
    edges, below = list[float](), 0
    for edge in np.quantile(predicted, np.arange(1, count) / count):
        reached = int((predicted <= edge).sum())
        if min(reached - below, len(predicted) - reached) >= _ROWS_PER_BAND // 2:
            edges, below = [*edges, edge], reached
    return np.array(edges, float)


def _reach(scaled: Array) -> Array:
    """How far a band's errors reach below and above zero. Few rows cannot tell the sides apart."""
    if len(scaled) < _ROWS_PER_BAND // 2 or not scaled.any():
        return np.ones(2)
    sides = np.quantile(scaled, [0.05, 0.95]) * [-1, 1]
    return np.asarray(np.maximum(sides, 0.1 * max(sides.max(), np.abs(scaled).mean())))


def _values(piece: int, matrix: Array, predicted: Array) -> Array:
    return predicted if piece == _PREDICTION else matrix[:, piece]


def _bins(table: CodedTable, predicted: Array, piece: int) -> tuple[Array, Array | None]:
    """Each row's bin, of which 0 has the gaps; and for a number the other bins' centres."""
    values = _values(piece, table.matrix, predicted)
    gaps = np.isnan(values)
    if piece != _PREDICTION and table.coder.pieces[piece]["kind"] != "number":
        return np.fmax(values + 1, 0).astype(int), None
    present = values[~gaps] if not gaps.all() else np.zeros(1)
    count = max(1, min(_MOST_BINS, int(math.sqrt(len(present) / 8)), len(present) // _ROWS_PER_BIN))
    centres = np.unique(np.quantile(present, (np.arange(count) + 0.5) / count, method="lower"))
    nearest = np.searchsorted(centres[1:] / 2 + centres[:-1] / 2, values)
    return np.where(gaps, 0, 1 + nearest), centres


def _select_pieces(table: CodedTable, predicted: Array, sizes: Array) -> list[int]:
    """The prediction, and then one at a time the pieces that explain the sizes beyond chance."""
    n_pieces, rows = table.shape[1], slice(max(1000, _MOST_CELLS // table.shape[1]))
    table, predicted, left = table[rows], predicted[rows], sizes[rows]
    bins = {j: _bins(table, predicted, j)[0] for j in (_PREDICTION, *range(n_pieces))}
    chosen = [_PREDICTION]
    while len(chosen) <= min(_MOST_FACTORS - 1, n_pieces):
        last = bins.pop(chosen[-1])
        left = left / _mean_by_bin(last, left, 0)[last]
        roots = np.sqrt(left)
        scores = {j: _z_score(own, roots - roots.mean()) for j, own in bins.items()}
        best = max(scores, key=scores.__getitem__)
        if scores[best] < 2 + math.sqrt(2 * math.log(1 + n_pieces)):
            break
        chosen.append(best)
    return chosen


def _z_score(bins: Array, centred: Array) -> float:
    """The χ² of the bins' means, as a standard score by Wilson and Hilferty's cube root."""
    counts, variance = np.bincount(bins), float(np.mean(centred**2))
    if (freedom := int((counts > 0).sum()) - 1) < 1 or variance < 1e-12:
        return 0.0
    between = float((np.bincount(bins, centred) ** 2 / np.maximum(counts, 1)).sum()) / variance
    spread = 2 / (9 * freedom)
    return float(((between / freedom) ** (1 / 3) - 1 + spread) / math.sqrt(spread))


def _mean_by_bin(bins: Array, ratios: Array, n_bins: int) -> Array:
    """Each mean is drawn towards that of all rows, by how much of their spread is noise."""
    counts, overall = np.bincount(bins, minlength=n_bins), ratios.mean()
    means = np.bincount(bins, ratios / overall, n_bins) / np.maximum(counts, 1) + (counts == 0)
    between = (counts @ np.log(means) ** 2 - _NOISE * ((counts > 0).sum() - 1)) / len(bins)
    trust = counts * max(between, 0.0)
    return np.asarray(overall * means ** (trust / (trust + _NOISE)))


def _fit_factors(binned: dict[int, Any], sizes: Array, rows: Array) -> list[Factor]:
    """By backfitting: each factor in turn is the mean of what the others leave, in each bin."""
    parts, factors = np.ones((len(binned), len(rows))), {}
    for _ in range(3):
        for k, (piece, (bins, centres)) in enumerate(binned.items()):
            parts[k], n_bins = 1.0, 0 if centres is None else len(centres) + 1
            means = _mean_by_bin(bins[rows], sizes[rows] / parts.prod(axis=0), n_bins)
            parts[k] = means[bins[rows]]
            factors[k] = {"piece": piece, "centres": centres, "means": means}
    return list(factors.values())


def _size(factors: list[Factor], matrix: Array, predicted: Array) -> Array:
    size = np.ones(len(predicted))
    for factor in factors:
        values, means = _values(factor["piece"], matrix, predicted), factor["means"]
        if factor["centres"] is None:
            size *= np.append(means, 1.0)[np.fmax(values + 1, 0).clip(max=len(means)).astype(int)]
        else:
            smooth = np.interp(values, factor["centres"], means[1:])
            size *= np.where(np.isnan(values), means[0], smooth)
    return size
