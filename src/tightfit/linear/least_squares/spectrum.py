"""One decomposition that answers for every penalty.

With B = √s·X centred = UΣVᵀ and z = Uᵀ√s·y, the ridge fit at α leaves the residuals

    e(α) = e(0) + U·diag(α / (σ² + α))·z

Leaving out row i turns its residual eᵢ into eᵢ / (1 − hᵢ), with the leverage hᵢ = sᵢ·aᵢᵀH⁻¹aᵢ.
The penalty acts in the units of X, so columns cannot be rescaled. Where their sizes differ widely,
Jacobi's method is used, which finds small singular values as precisely as large ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from tightfit.core.data import TrainingData
from tightfit.core.memory import require_memory
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.base import unpenalised_problem
from tightfit.linear.least_squares.solver import solve_ridge
from tightfit.linear.least_squares.steps import row_gram, shifted_columns
from tightfit.numerics.design import Design
from tightfit.numerics.row_blocks import dense
from tightfit.numerics.row_source import MemoryRows
from tightfit.numerics.whitening import factorise, norm, sharpen
from tightfit.proof.compensated import affine
from tightfit.proof.rounding import EPS, TINY

# The eigenvalues of a product FFᵀ are good to nine digits while they span less than this.
_WIDEST_RANGE = 1e7
# If A·directions is further than this from orthonormal, U is stored and made so.
_WANTED_ERROR, _LARGEST_ERROR = 1e-11, 1e-10
# A direction whose σ² is below this share of the penalty has no effect to speak of.
_NEGLIGIBLE = 1e-6
_FEW_COLUMNS = 100
# Nearer to 1 than this, a leverage is not subtracted from 1.
_NEARLY_ALONE = 1e-4
# A row is really left out if a generous estimate of its error passes this share of y's spread.
_LARGEST_NOISE = 1e-5


@dataclass(frozen=True)
class Spectrum:
    """σ² in `squares`, and U/√s: `directions` itself if `is_stored`, else A·`directions`.

    `precision` estimates how far U is from orthonormal. Each σ² may be off by `neglected`.
    """

    design: Design
    squares: Array
    directions: Array
    is_stored: bool
    precision: float
    neglected: float = 0.0

    def serves(self, alpha: float) -> bool:
        """Whether this penalty drowns what was neglected."""
        return self.neglected <= _NEGLIGIBLE * alpha

    @property
    def interpolates(self) -> bool:
        """Whether the fit without a penalty passes through every row, whatever y is."""
        return bool(len(self.squares) + self.design.intercept >= self.design.n_rows)

    def vectors(self, rows: slice) -> Array:
        """These rows of U/√s."""
        if self.is_stored:
            return self.directions[rows]
        return np.asarray(self.design.block(rows) @ self.directions)

    def times(self, z: Array) -> Array:
        """U·z/√s."""
        return (
            self.directions @ z if self.is_stored else self.design.quick_times(self.directions @ z)
        )

    @cached_property
    def projection(self) -> tuple[Array, Array]:
        """z and the unweighted e(0), with a column for each target."""
        design, weight = self.design, self.design.weight[:, None]
        rest = design.y.reshape(design.n_rows, -1)
        z = np.zeros((len(self.squares), rest.shape[1]))
        # Where the first round cancels many digits, a second takes out what rounding left.
        for _ in range(2):
            if design.intercept:
                # About the heaviest row, so that a constant leaves exactly nothing.
                rest = rest - rest[design.weight.argmax()]
                rest -= design.weight @ rest / design.total_weight
            u = weight * rest if self.is_stored else design.quick_transposed_times(weight * rest)
            part = self.directions.T @ u
            z, rest = z + part, rest - self.times(part)
            left = design.weight @ rest**2
            if self.precision < 1e-12 and (left > 1e-4 * (z * z).sum(axis=0)).all():
                break
        return z, np.zeros_like(rest) if self.interpolates else rest


def decompose(design: Design, remedy: str, least_alpha: float = 0.0) -> Spectrum:
    """The spectrum, through the shorter side of X. `remedy` is offered if memory is lacking."""
    side = min(design.n_rows, design.width)
    require_memory(64.0 * side**2, f"Decomposing {design.n_rows:,} × {design.n_features:,}", remedy)
    if design.n_rows < design.width:
        return _by_rows(design, least_alpha)
    if (found := _by_gram(design)) and found.serves(least_alpha):
        return found
    nothing = np.zeros(design.width)
    white = sharpen(factorise(design, nothing), design, nothing)
    R, T, d = white.factor, white.basis, design.n_features
    if design.intercept:
        R, T = _without(R[:, d], R), _without(R[:, d], T.T).T
    F = R[:, :d] * design.scale
    squares, rotation = _eigen(F @ F.T) or _jacobi(F)
    if white.precision < _LARGEST_ERROR:
        return Spectrum(design, squares, T @ rotation, False, white.precision)
    require_memory(24.0 * design.n_rows * side, "Decomposing nearly dependent columns", remedy)
    # Errors in the weakest directions, which any penalty silences, must not leak into the others.
    order, sqrt_weight = np.argsort(-squares), np.sqrt(design.weight)[:, None]
    ones = np.ones((design.n_rows, int(design.intercept)))
    U = np.linalg.qr(sqrt_weight * np.hstack([ones, design.times(T @ rotation[:, order])]))[0]
    return Spectrum(design, squares[order], U[:, ones.shape[1] :] / sqrt_weight, True, EPS * side)


def _by_gram(design: Design) -> Spectrum | None:
    """From BᵀB itself, if each eigenvalue is either good to many digits or lost in rounding."""
    varying, gram = design.varies[: design.n_features].nonzero()[0], design.gram
    means, scale = design.means[varying] * design.intercept, design.scale[varying, None]
    centred = gram.take(varying, 0).take(varying, 1) - design.total_weight * means[:, None] * means
    products = centred * scale * scale.T
    if not (len(varying) and 1e-200 < products.trace() < 1e200):
        return None
    values, vectors, failed = linalg.lapack.dsyevd(products, lower=True, overwrite_a=True)
    # Centring may have cancelled, so the rounding is that of the largest square before it.
    noise = EPS * max(values[-1], (gram.diagonal()[varying] * scale[:, 0] ** 2).max())
    lost = int(values.searchsorted(level := (len(values) + 4) * noise))
    # For many columns Jacobi's method is slow, and worth avoiding where a penalty hides the error.
    allowed = _WANTED_ERROR if len(values) <= _FEW_COLUMNS else 1 / _WIDEST_RANGE
    if failed or lost == len(values) or not noise < allowed * values[lost]:
        return None
    directions = np.zeros((design.width, len(values) - lost))
    directions[varying] = kept = vectors[:, lost:] * scale / np.sqrt(values[lost:])
    directions[design.n_features :] = -means @ kept
    precision = noise / values[lost]
    neglected = level if lost else noise * (precision >= _WANTED_ERROR)
    return Spectrum(design, values[lost:], directions, False, precision, neglected)


def _by_rows(design: Design, least_alpha: float) -> Spectrum:
    """For wide data: from BBᵀ, or from a triangle of Bᵀ if that product loses digits."""
    sqrt_weight = np.sqrt(design.weight)

    def centred(values: Array) -> Array:
        return _without(sqrt_weight, values) if design.intercept else values

    products = row_gram(design)
    # Centring may cancel, so the rounding is that of the squares before it.
    noise = 4 * EPS * norm(products)
    found = _eigen(centred(centred(products).T), noise, _NEGLIGIBLE * least_alpha)
    squares, U = found or _jacobi(_row_triangle(design, centred))
    if design.intercept:
        U = _reflect(sqrt_weight, np.vstack([np.zeros(U.shape[1]), U]))
    neglected = noise if found and len(squares) and not _is_sharp(squares, noise) else 0.0
    return Spectrum(design, squares, U / sqrt_weight[:, None], True, EPS * design.n_rows, neglected)


def _row_triangle(design: Design, centred: Callable[[Array], Array]) -> Array:
    """F with FFᵀ = BBᵀ. Sorting and pivoting keep each column's error relative to itself."""
    block, sqrt_weight = shifted_columns(design), np.sqrt(design.weight)[:, None]
    F = centred(np.zeros((design.n_rows, 0)))
    for columns in spans(design.n_features, max(1024, 2 * len(F))):
        both = np.hstack([F, centred(sqrt_weight * dense(block(columns)))])
        largest_first = np.argsort(-np.abs(both).max(axis=0, initial=0.0))
        R, order = linalg.qr(both[:, largest_first].T, mode="r", pivoting=True)
        F = R[: len(F), np.argsort(order)].T
    return F


def _eigen(
    products: Array, noise: float = 0.0, harmless: float = -1.0
) -> tuple[Array, Array] | None:
    """The eigenvalues and vectors of FFᵀ, if its `noise` is harmless or has lost none of them."""
    if not len(products):
        return np.zeros(0), products
    if not math.isfinite(products.sum()):
        return None
    values, vectors, failed = linalg.lapack.dsyevd(products, lower=True)
    if failed or not (noise <= harmless or _is_sharp(values, noise)):
        return None
    return np.maximum(values, noise), vectors


def _is_sharp(values: Array, noise: float) -> bool:
    return bool(max(values[-1], noise / (64 * EPS)) < _WIDEST_RANGE * values[0])


def _jacobi(F: Array) -> tuple[Array, Array]:
    """The same from F, which has no more rows than columns, and columns of any sizes."""
    # In LAPACK's letters: pivot on rows and columns (F), and no left vectors of Fᵀ (N).
    values, _, vectors, work, _, failed = linalg.lapack.dgejsv(F.T, joba=2, jobu=3, jobp=0)
    squares = (values * (work[0] / work[1])) ** 2
    if failed or not np.isfinite(squares).all():
        raise ValueError("The values of X are too large to square in float64. Use a larger unit.")
    return squares, vectors


def _without(direction: Array, values: Array) -> Array:
    """Each column's coordinates in an orthonormal basis of the complement of `direction`."""
    return _reflect(direction, values)[1:]


def _reflect(direction: Array, values: Array) -> Array:
    """Householder's reflection, which swaps `direction` with the first axis."""
    v = direction / norm(direction)
    v[0] += math.copysign(1.0, v[0])
    return np.asarray(values - v[:, None] * (v @ values / abs(v[0])))


def leave_one_out_errors(spectrum: Spectrum, alphas: Array, progress: Progress) -> Array:
    """y less its prediction from the other rows, of shape (rows, targets, alphas)."""
    design, (z, rest) = spectrum.design, spectrum.projection
    shrinkage = alphas / (spectrum.squares[:, None] + alphas)
    shrunk = (z[:, :, None] * shrinkage[:, None, :]).reshape(len(z), z.shape[1] * len(alphas))
    # Rows run along the last axis for now, where NumPy's loops are long.
    errors = np.empty((rest.shape[1], len(alphas), design.n_rows))
    # The leverage without a penalty, then what each alpha takes from it.
    shares = np.ones((len(z), 1 + len(alphas)))
    leverages = np.empty((1 + len(alphas), design.n_rows))
    shares[:, 1:] = shrinkage

    def fill(rows: slice) -> None:
        U = spectrum.vectors(rows)
        errors[:, :, rows] = (shrunk.T @ U.T).reshape(*errors.shape[:2], len(U))
        leverages[:, rows] = shares.T @ np.square(U, out=None if spectrum.is_stored else U).T

    design.blocks.map(fill, design.blocks.narrowed(len(z)))
    leverages *= design.weight
    slack = 1 - leverages[0] - design.intercept * design.weight / design.total_weight
    slack, rest = (0 * slack, rest) if spectrum.interpolates else _refined(spectrum, slack, rest)
    remainder = slack + leverages[1:]
    errors += rest.T[:, None, :]
    errors /= remainder
    errors = errors.transpose(2, 0, 1)
    if not remainder.min() < _NEARLY_ALONE:
        return errors
    unsure = _lost_to_rounding(spectrum, shrinkage, slack, remainder.T)
    for row in np.flatnonzero(unsure.any(axis=1)).tolist():
        progress.update(f"fitting without row {row}")
        errors[row][:, unsure[row]] = _by_refitting(spectrum, row, alphas[unsure[row]])
    return errors


def _lost_to_rounding(
    spectrum: Spectrum, shrinkage: Array, slack: Array, remainder: Array
) -> Array:
    """For each row and alpha, whether 1 − h is so small that rounding in e would show."""
    (z, rest), weight = spectrum.projection, spectrum.design.weight
    unexplained = weight @ rest**2
    variation = np.fmax(unexplained + (z**2).sum(axis=0), TINY)
    shrunk = np.sqrt((shrinkage.T**2 @ z**2 / variation).max(axis=1))
    size = shrunk + (slack > 0)[:, None] * np.sqrt((unexplained / variation).max())
    noise = spectrum.precision * size * np.sqrt(weight.sum() / weight)[:, None]
    return np.asarray((remainder < _NEARLY_ALONE) & ~(noise < _LARGEST_NOISE * remainder))


def _by_refitting(spectrum: Spectrum, row: int, alphas: Array) -> Array:
    """One row's errors, with a column for each alpha."""
    design, errors = spectrum.design, []
    weight = design.weight * (np.arange(design.n_rows) != row)
    others = MemoryRows(TrainingData(design.X, design.y, weight, weight), design.blocks.workers)
    problem = unpenalised_problem(others, design.intercept)
    for alpha in alphas:
        fit = solve_ridge(problem.but(l2=problem.l2 + alpha), 1e-12, Progress())
        high, low = affine(design.X[row : row + 1], *fit.model)
        errors.append(design.y[row] - high[0] - low[0])
    return np.column_stack(errors)


def _refined(spectrum: Spectrum, slack: Array, rest: Array) -> tuple[Array, Array]:
    """1 − Pᵢᵢ and e(0), P being the hat matrix without a penalty, for rows where both cancel.

    Such a row is an outlier, or the only one of its category. P² = P and Pe = 0 give both figures
    from the other rows: Pᵢᵢ(1 − Pᵢᵢ) = ΣPᵢⱼ² and Pᵢᵢeᵢ = −ΣPᵢⱼeⱼ, over j ≠ i.
    """
    design, alone = spectrum.design, np.flatnonzero(slack < _NEARLY_ALONE)
    if not len(alone):
        return slack, rest
    weight, precise = design.weight, rest.copy()
    for part in spans(len(alone), 2**23 // design.n_rows):
        rows = alone[part]
        U = np.vstack([spectrum.vectors(slice(row, row + 1)) for row in rows.tolist()])
        hat = spectrum.times(U.T) + design.intercept / design.total_weight
        hat[rows, np.arange(len(rows))] = 0.0
        leverage = 1 - slack[rows]
        slack[rows] = weight[rows] * (weight @ hat**2) / leverage
        precise[rows] = -hat.T @ (weight[:, None] * rest) / leverage[:, None]
    exact = slack < (32 * spectrum.precision) ** 2
    slack[exact], precise[exact] = 0.0, 0.0
    return slack, precise
