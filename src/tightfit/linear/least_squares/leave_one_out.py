"""Ridge regression's exact leave-one-out errors, for every penalty at once.

Leaving out row i turns its residual eᵢ into eᵢ / (1 − hᵢ), with the leverage hᵢ = sᵢ·aᵢᵀH⁻¹aᵢ.
"""

from dataclasses import replace

import numpy as np

from tightfit.core.data import TrainingData
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.linear.least_squares.base import unpenalised_problem
from tightfit.linear.least_squares.solver import ITERATION_LIMIT, solve_ridge
from tightfit.linear.least_squares.spectrum import Spectrum
from tightfit.numerics.row_source import MemoryRows
from tightfit.proof.compensated import affine
from tightfit.proof.rounding import TINY

# Nearer to 1 than this, a leverage is not subtracted from 1.
_NEARLY_ALONE = 1e-4
# A row is really left out if a generous estimate of its error passes this share of y's spread.
_LARGEST_ERROR = 1e-5


def leave_one_out_errors(spectrum: Spectrum, alphas: Array, progress: Progress) -> Array:
    """y less its prediction from the other rows, of shape (rows, targets, alphas)."""
    design, (z, rest) = spectrum.design, spectrum.projection
    shrinkage = alphas / (spectrum.squares[:, None] + alphas)
    shrunk = (z[:, :, None] * shrinkage[:, None, :]).reshape(len(z), z.shape[1] * len(alphas))
    errors = np.empty((*rest.shape, len(alphas)))
    slack, added = np.empty(design.n_rows), np.empty((design.n_rows, len(alphas)))

    def fill(rows: slice) -> None:
        U = spectrum.vectors(rows)
        errors[rows] = (U @ shrunk).reshape(errors[rows].shape)
        U = design.weight[rows, None] * U**2
        added[rows] = U @ shrinkage
        slack[rows] = 1 - U.sum(axis=1)

    design.blocks.map(fill, design.blocks.narrowed(len(z)))
    slack -= design.intercept * design.weight / design.total_weight
    slack, rest = (0 * slack, rest) if spectrum.interpolates else _refined(spectrum, slack, rest)
    remainder = slack[:, None] + added
    errors += rest[:, :, None]
    errors /= remainder[:, None, :]
    unsure = _lost_to_rounding(spectrum, shrinkage, slack, remainder)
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
    return np.asarray((remainder < _NEARLY_ALONE) & ~(noise < _LARGEST_ERROR * remainder))


def _by_refitting(spectrum: Spectrum, row: int, alphas: Array) -> Array:
    """One row's errors, with a column for each alpha."""
    design, errors = spectrum.design, []
    weight = design.weight * (np.arange(design.n_rows) != row)
    others = MemoryRows(TrainingData(design.X, design.y, weight, weight), design.blocks.workers)
    problem = unpenalised_problem(others, design.intercept)
    for alpha in alphas:
        fit = solve_ridge(
            replace(problem, l2=problem.l2 + alpha), 1e-12, ITERATION_LIMIT, Progress()
        )
        high, low = affine(design.X[row : row + 1], *fit.model)
        errors.append(design.y[row] - high[0] - low[0])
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
        U = np.vstack([spectrum.vectors(slice(row, row + 1)) for row in rows.tolist()])
        hat = spectrum.times(U.T) + design.intercept / design.total_weight
        hat[rows, np.arange(len(rows))] = 0.0
        leverage = 1 - slack[rows]
        slack[rows] = weight[rows] * (weight @ hat**2) / leverage
        precise[rows] = -hat.T @ (weight[:, None] * rest) / leverage[:, None]
    exact = slack < (32 * spectrum.precision) ** 2
    slack[exact], precise[exact] = 0.0, 0.0
    return slack, precise
