"""Ridge regression's exact leave-one-out errors, for every penalty at once.

Taking weight c from row i turns its residual eᵢ into eᵢ / (1 − c·hᵢ), where hᵢ = aᵢᵀH⁻¹aᵢ. A weight
is a count of copies, so c is one copy, or the whole row if it has less.
"""

import numpy as np

from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.base import present_rows
from tightfit.linear.least_squares.base import MAX_ITER
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.linear.least_squares.solver import solve_ridge
from tightfit.linear.least_squares.spectrum import Spectrum
from tightfit.numerics.design import Design
from tightfit.proof.compensated import affine

# Nearer to 1 than this, a leverage is not subtracted from 1.
_NEARLY_ALONE = 1e-4
# A row is really left out if a generous estimate of its error passes this share of y's spread.
_LARGEST_ERROR = 1e-5


def leave_one_out_errors(spectrum: Spectrum, alphas: Array, progress: Progress) -> Array:
    """y less its prediction from the other rows, of shape (rows, targets, alphas)."""
    design, (z, rest) = spectrum.design, spectrum.projection
    kept_back = alphas / (spectrum.squares[:, None] + alphas)
    shrunk = (z[:, :, None] * kept_back[:, None, :]).reshape(len(z), z.shape[1] * len(alphas))
    errors = np.empty((*rest.shape, len(alphas)))
    slack, added = np.empty(design.n_rows), np.empty((design.n_rows, len(alphas)))

    def fill(rows: slice) -> None:
        U = spectrum.vectors(rows)
        errors[rows] = (U @ shrunk).reshape(errors[rows].shape)
        U = design.weight[rows, None] * U**2
        added[rows] = U @ kept_back
        slack[rows] = 1 - U.sum(axis=1)

    design.blocks.map(fill, design.blocks.narrowed(len(z)))
    slack -= design.intercept * design.weight / design.total_weight
    slack, rest = (0 * slack, rest) if spectrum.interpolates else _refined(spectrum, slack, rest)
    share = 1 / np.maximum(design.weight, 1.0)[:, None]
    remainder = 1 - share + share * (slack[:, None] + added)
    errors += rest[:, :, None]
    errors /= remainder[:, None, :]
    unsure = _lost_to_rounding(spectrum, kept_back, slack, remainder)
    for row in np.flatnonzero(unsure.any(axis=1)).tolist():
        progress.update(f"fitting without row {row}")
        errors[row][:, unsure[row]] = _by_refitting(spectrum, row, alphas[unsure[row]])
    return errors


def _lost_to_rounding(
    spectrum: Spectrum, kept_back: Array, slack: Array, remainder: Array
) -> Array:
    """For each row and alpha, whether 1 − c·h is so small that rounding in e would show."""
    (z, rest), weight = spectrum.projection, spectrum.design.weight
    unexplained = weight @ rest**2
    variation = np.fmax(unexplained + (z**2).sum(axis=0), np.finfo(np.float64).tiny)
    shrunk = np.sqrt((kept_back.T**2 @ z**2 / variation).max(axis=1))
    size = shrunk + (slack > 0)[:, None] * np.sqrt((unexplained / variation).max())
    noise = spectrum.precision * size * np.sqrt(weight.sum() / weight)[:, None]
    return np.asarray((remainder < _NEARLY_ALONE) & ~(noise < _LARGEST_ERROR * remainder))


def _by_refitting(spectrum: Spectrum, row: int, alphas: Array) -> Array:
    """One row's errors, with a column for each alpha."""
    whole, weight = spectrum.design, spectrum.design.weight.copy()
    weight[row] = max(weight[row] - 1, 0.0)
    X, Y, weight = present_rows(whole.X, spectrum.Y, weight)
    design = Design(X, weight, whole.blocks.workers, intercept=whole.intercept)
    errors = []
    for alpha in alphas:
        model = solve_ridge(RidgeProblem(design, Y, alpha), 1e-12, MAX_ITER, Progress()).model
        high, low = affine(whole.X[row : row + 1], *model)
        errors.append(spectrum.Y[row] - high[0] - low[0])
    return np.column_stack(errors)


def _refined(spectrum: Spectrum, slack: Array, rest: Array) -> tuple[Array, Array]:
    """1 − Pᵢᵢ and e(0), P being the hat matrix without a penalty, for rows where both cancel.

    Such a row is an outlier, or the only one of its category. P² = P and Pe = 0 give both figures
    from the other rows: Pᵢᵢ(1 − Pᵢᵢ) = ΣPᵢⱼ² and Pᵢᵢeᵢ = −ΣPᵢⱼeⱼ, over j ≠ i.
    """
    design, alone = spectrum.design, np.flatnonzero(slack < _NEARLY_ALONE)
    weight, precise = design.weight, rest.copy()
    for part in spans(len(alone), 2**23 // design.n_rows) if len(alone) else ():
        rows = alone[part]
        hat = spectrum.times(spectrum.vectors_at(rows).T) + design.intercept / design.total_weight
        hat[rows, np.arange(len(rows))] = 0.0
        leverage = 1 - slack[rows]
        slack[rows] = weight[rows] * (weight @ hat**2) / leverage
        precise[rows] = -hat.T @ (weight[:, None] * rest) / leverage[:, None]
    exact = slack < (32 * spectrum.precision) ** 2
    slack[exact], precise[exact] = 0.0, 0.0
    return slack, precise
