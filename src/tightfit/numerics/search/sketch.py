"""Float32 sketches of rows, whose products give a proven lower bound on each pair's key.

With s a row's sketch and f its floor, `unit² · key(q, x) ≥ f_q + f_x − 2 s_q·s_x` holds even as
float32 computes it. A sketch is the centred row, or its projection on a few orthonormal
directions, which cannot lengthen a difference. The floor is ‖s‖², less all that rounding can add.
"""

import math

import numpy as np
from scipy import linalg

from tightfit.core.compile import jit
from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array
from tightfit.numerics.search.keys import COSINE, INNER_PRODUCT, Points, dot

_EPS32 = float(np.finfo(np.float32).eps)
# Squared lengths outside this range could overflow or underflow in float32.
_TINY, _HUGE = 1e-30, 1e30
_SAMPLE, _PROBES = 1024, 64
_MOST_DIRECTIONS = 192
# What one exact distance costs, in pairs of a full-width matrix product.
_EXACT_COST = 10


class Sketcher:
    """The centre, unit and directions, chosen from the rows and applied to queries too."""

    def __init__(self, rows: Points, power: float) -> None:
        self._bounded = power in (2, COSINE, INNER_PRODUCT)
        self._has_lengths = power != INNER_PRODUCT
        picks = _spread(len(rows.values), 31 if rows.values.shape[1] < 1024 else 7)
        sample = rows.values[picks] * rows.factors[picks, None]
        centre = np.sort(sample, axis=0)[len(sample) // 2]
        self._centre = centre * (power != INNER_PRODUCT)
        sizes = np.sort(np.abs(sample - self._centre).max(axis=1))
        exponent = math.frexp(sizes[-(np.count_nonzero(sizes) + 1) // 2])[1]
        self.unit = 2.0 ** -min(max(exponent, -500), 500)
        self._basis: Array | None = None

    def learn_directions(self, rows: Points, k: int) -> None:
        """Project from now on, if a trial on a sample shows that to be cheaper."""
        picks = _spread(len(rows.values), _SAMPLE)
        sample = np.empty((len(picks), rows.values.shape[1]), np.float32)
        _centre_rows(*rows, picks, self._centre, self.unit, sample, np.empty(len(picks)))
        sample = sample[np.abs(sample).max(axis=1) < 1e4]
        if len(sample) < 4 * _PROBES:
            return
        sample -= sample.mean(axis=0)
        width = sample.shape[1]
        basis = _leading_directions(sample, min(width // 4, _MOST_DIRECTIONS))
        rank = min(math.ceil(k * len(sample) / len(rows.values)), len(sample) - 1)
        reach = np.partition(_probe_distances(sample), rank, axis=1)[:, rank, None]
        projected, costs = sample @ basis, {width: 0.8 * width}
        for count in {basis.shape[1] * sixths // 6 for sixths in (1, 2, 3, 4, 6)}:
            passing = np.mean(_probe_distances(projected[:, :count]) <= reach)
            costs[count] = count + passing * _EXACT_COST * width
        count = min(costs, key=costs.__getitem__)
        if count < width:
            # Made orthonormal in float64, as the bound relies on it.
            exact = linalg.qr(basis[:, :count].astype(np.float64), mode="economic")[0]
            self._basis = exact.astype(np.float32)

    def sketch(self, points: Points, workers: Workers) -> tuple[Array, Array]:
        """Sketches and floors. A metric with no such bound gets floors that rule nothing out."""
        n, width = points.values.shape
        kept = width if self._basis is None else self._basis.shape[1]
        # As shares of ‖q‖² + ‖x‖²: the float32 product is off by at most kept·ε/2, and rounding
        # the rows, floors, limit and bound costs a few ε. A projection adds to each coordinate up
        # to width·ε/2 of the row's length, which moves a squared distance by 2√kept·width·ε.
        slack = (kept + 32) * _EPS32
        if self._basis is not None:
            slack += 2.5 * math.sqrt(kept) * (width + 4) * _EPS32
        values = np.empty((n, kept), np.float32) if self._bounded else np.zeros((n, 1), np.float32)
        floors, rows = np.full(n, -np.inf, np.float32), np.arange(n)

        def fill(part: slice) -> None:
            picks, basis = rows[part], self._basis
            own = lengths = np.empty(len(picks))
            block = values[part] if basis is None else np.empty((len(picks), width), np.float32)
            _centre_rows(*points, picks, self._centre, self.unit, block, lengths)
            if basis is not None:
                values[part] = block @ basis
                own = np.einsum("ij,ij->i", values[part], values[part], dtype=np.float64)
            _fill_floors(own, self._has_lengths, lengths, slack, floors[part])

        if self._bounded:
            workers.map(fill, spans(n, max(2**19 // width, 32)))
        return values, floors


def _spread(n: int, count: int) -> Array:
    return np.arange(count := min(n, count)) * (n - 1) // max(count - 1, 1)


def _leading_directions(sample: Array, count: int) -> Array:
    """Roughly the principal directions: those of one step of subspace iteration, in order."""
    start = sample.T @ (sample @ sample[_spread(len(sample), count)].T)
    basis = linalg.qr(start, mode="economic", check_finite=False)[0]
    projected = sample @ basis
    return np.asarray(basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1])


def _probe_distances(sample: Array) -> Array:
    probes = _spread(len(sample), _PROBES)
    lengths = np.einsum("ij,ij->i", sample, sample)
    return np.asarray(lengths[probes, None] + lengths - 2 * sample[probes] @ sample.T)


@jit(allocates=False)
def _centre_rows(
    values: Array,
    factors: Array,
    picks: Array,
    centre: Array,
    unit: float,
    out: Array,
    lengths: Array,
) -> None:
    """With their squared lengths. A row that is too long for float32 is left zero."""
    for at in range(len(picks)):
        i = picks[at]
        factor = factors[i]
        for c in range(values.shape[1]):
            out[at, c] = (values[i, c] * factor - centre[c]) * unit
        lengths[at] = dot(out, at, out, at)
        if not lengths[at] < _HUGE:
            for c in range(values.shape[1]):
                out[at, c] = 0


@jit(allocates=False)
def _fill_floors(own: Array, has_lengths: bool, lengths: Array, slack: float, out: Array) -> None:
    for i in range(len(out)):
        if lengths[i] < _HUGE and slack < 0.1:
            out[i] = own[i] * has_lengths - slack * lengths[i] - _TINY
