"""The equations of linear and quadratic discriminants, and how far parameters are from them.

With class means μₖ, priors πₖ, x̄ = Σπₖμₖ and the between-class covariance B:

    linear      Σ·wₖ = μₖ − x̄          wₖ·x̄ + bₖ = log πₖ − ½(μₖ − x̄)ᵀΣ⁻¹(μₖ − x̄)
    Fisher      B·aⱼ = λⱼ·Σ·aⱼ          AᵀΣA = I, with λⱼ the j-th largest eigenvalue
    quadratic   MₖᵀΣₖMₖ = I             for Mₖ = rotations / √scalings

Every misfit is taken where the covariance is the identity, so no unit or offset can hide it. Linear
scores are also compared for each pair of classes, so that a far class hides nothing of near ones.

Σ is never singular. In units of each column's own standard deviation, eigenvalues below a floor are
raised to it. A direction with no spread inside the classes is then the surest evidence, and not
lost. One in which the class means do not differ either says nothing, and is left out.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from tightfit.bayes.naive.problem import mean_misfit
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, row_pieces
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.numerics.whitening import inverse_cholesky
from tightfit.proof.compensated import affine
from tightfit.proof.residual import Residual, relative_misfit, worst
from tightfit.proof.rounding import EPS

# Class means this much closer along a direction than along the first do not define it.
_NO_SEPARATION = 1e-7
# What forming and factorising a covariance moves it by, as a fraction of its norm. By Weyl's
# inequality no eigenvalue moves by more, so the relative error is this times the condition number.
_ROUNDING = 8 * EPS
# A variance this far below the column's total is only the rounding of its values.
_NO_SPREAD = 1e-26
_CHOLESKY_ERROR = 1e-8


@dataclass(frozen=True)
class FlooredCovariance:
    """The floored covariance Σ = RᵀR, and a basis W with R·W = I, over the columns that vary.

    The first `rank` directions count. Of those, `floored` had their variance raised. `error` is
    the relative uncertainty that rounding leaves in any variance.
    """

    R: Array
    W: Array
    rank: int
    floored: int
    error: float

    @property
    def basis(self) -> Array:
        return self.W[:, : self.rank]


@dataclass(frozen=True)
class ClassSummary:
    """What the data says: each class's moments, and the metric of their pooled covariance.

    `centre` holds x̄, and `total` each column's variance over all rows, regularised as Σ is.
    `sum_error` is what the sums over the rows may have lost.
    """

    moments: list[Moments]
    priors: Array
    centre: Moments
    total: Array
    covariance: Array
    metric: FlooredCovariance
    sum_error: float


class LinearProblem:
    """`targets` are the centred class means, and `directions` Fisher's, both once whitened."""

    def __init__(self, data: ClassSummary) -> None:
        self.data, self.metric = data, data.metric
        self.targets = np.array([rows.beyond(data.centre) for rows in data.moments]) @ data.metric.W
        self.targets[:, self.metric.rank :] = 0.0
        self.at_centre = np.log(data.priors) - (self.targets**2).sum(axis=1) / 2
        # The singular values of this c-row matrix are the roots of all the nonzero λ.
        _, roots, Vt = linalg.svd(np.sqrt(data.priors)[:, None] * self.targets, full_matrices=False)
        self.n_directions = min(len(data.priors) - 1, len(data.total))
        kept = np.flatnonzero(roots > _NO_SEPARATION * roots.max(initial=1.0))[: self.n_directions]
        self.roots, self.directions = roots[kept], Vt[kept].T

    def per_score(self, per_class: Array) -> Array:
        """Two classes have a single score: the second's less the first's."""
        return per_class[1:] - per_class[:1] if len(per_class) == 2 else per_class

    def classifier(self, coef: Array, intercept: Array) -> dict[str, Residual]:
        """Misfits in log-odds: per standard deviation of x, and at x̄. Relative once above 1."""
        targets, wanted = self.per_score(self.targets), self.per_score(self.at_centre)
        slope_misfit = coef @ self.metric.R.T - targets
        lengths = np.maximum(np.linalg.norm(targets, axis=1), 1.0)
        slopes = relative_misfit(np.linalg.norm(slope_misfit, axis=1), lengths)
        finite = np.isfinite(wanted)
        high, low = affine(self.data.centre.mean[None], coef, np.where(finite, intercept, 0.0))
        reached = high[0] + (low[0] + coef @ self.data.centre.remainder)
        misfits = np.where(finite, reached - wanted, np.where(intercept == wanted, 0.0, np.inf))
        halves = (self.targets**2).sum(axis=1) / 2
        size = np.maximum(halves.sum() if len(halves) == 2 else halves, 1.0)
        # `predict` works in float64, where each product in a score is off by EPS/2 of its size.
        lost = relative_misfit(EPS * np.abs(coef) @ np.abs(self.data.centre.mean), size)
        return {
            "coefficients": Residual(slopes + self._on_constants(coef.T), self.metric.error),
            "intercepts": Residual(relative_misfit(misfits, size), self.metric.error + lost),
            "log_odds": self._between_pairs(coef, intercept, slope_misfit),
        }

    def _between_pairs(self, coef: Array, intercept: Array, misfit: Array) -> Residual:
        """The log-odds of k against j at μⱼ must be log(πₖ/πⱼ) − ½·distance², with the right slope.

        `misfit` holds each score's whitened misfit of slope.
        """
        if len(coef) == 1:
            coef, intercept, misfit = (
                np.concatenate([np.zeros_like(one), one]) for one in (coef, intercept, misfit)
            )
        possible = np.flatnonzero(self.data.priors)
        if len(possible) < 2:
            return Residual(0.0)
        coef, intercept, misfit = coef[possible], intercept[possible], misfit[possible]
        means = np.array([self.data.moments[k].mean for k in possible])
        remainders = np.array([self.data.moments[k].remainder for k in possible])
        distances = cdist(self.targets[possible], self.targets[possible])
        high, low = affine(means, coef, intercept)
        low = low + remainders @ coef.T - np.log(self.data.priors[possible])
        odds = (high - high.diagonal()[:, None]) + (low - low.diagonal()[:, None])
        size = np.maximum(distances**2 / 2, 1.0)
        values = relative_misfit(odds + distances**2 / 2, size)
        slopes = relative_misfit(cdist(misfit, misfit), np.maximum(distances, 1.0))
        lost = EPS * np.abs(means) @ np.abs(coef).T
        np.fill_diagonal(size, np.inf)
        error = relative_misfit(lost + lost.diagonal()[:, None], size)
        return Residual(max(values, slopes), self.metric.error + error)

    def projection(self, scalings: Array, xbar: Array) -> dict[str, Residual]:
        """Column j must be the j-th eigenvector. It may mix in others only as far as they tie."""
        found = len(self.roots)
        Z = self.metric.R @ scalings[:, :found]
        along = self.directions.T @ Z
        gaps = 1 - np.minimum.outer(self.roots, self.roots) / np.maximum.outer(
            self.roots, self.roots
        )
        misfit = np.linalg.norm(np.vstack([gaps * along, Z - self.directions @ along]), axis=0)
        surplus = relative_misfit(scalings[:, found:], 0.0) + self._on_constants(scalings)
        # The decomposition is exact for a matrix a few EPS·roots[0] away. By Wedin's theorem that
        # turns a direction by as much over its own root, once ties are discounted by `gaps`.
        error = self.metric.error + (8 * EPS * self.roots[0] / self.roots[-1] if found else 0.0)
        shift = mean_misfit(xbar, self.data.centre) @ scalings[:, :found]
        return {
            "directions": Residual(relative_misfit(misfit) + surplus, error),
            "orthogonality": Residual(relative_misfit(Z.T @ Z - np.eye(found)), error),
            "centre": Residual(relative_misfit(shift, np.maximum(self.roots, 1.0)), error),
        }

    def variance_ratios(self) -> Array:
        """Each direction's share of the separation. Spare directions have none."""
        squares = np.pad(self.roots**2, (0, self.n_directions - len(self.roots)))
        return np.asarray(squares / (squares.sum() or 1.0))

    def means(self, stated: Array) -> Residual:
        misfits = [mean_misfit(*pair) for pair in zip(stated, self.data.moments, strict=True)]
        misfit = relative_misfit(np.array(misfits), np.sqrt(self.data.total))
        return Residual(misfit, self.data.sum_error)

    def _on_constants(self, weights: Array) -> float:
        """A constant column says nothing, so it may have no weight."""
        return relative_misfit(weights[self.data.total == 0], 0.0)


@dataclass(frozen=True)
class QuadraticProblem:
    """Each class's own metric. Densities are compared over the directions that count in `data`."""

    data: ClassSummary
    covariances: list[Array]
    metrics: list[FlooredCovariance]

    def residuals(
        self, means: Array, rotations: list[Array], scalings: list[Array], workers: Workers
    ) -> dict[str, Residual]:
        rank = self.data.metric.rank
        if any(len(values) != rank for values in scalings):
            return {"rank": Residual(math.inf)}

        def check(k: int) -> tuple[float, float, float]:
            with np.errstate(all="ignore"):
                return self._check_class(k, means[k], rotations[k], scalings[k])

        centres, shapes, volumes = np.array(workers.map(check, range(len(means)))).T
        errors = [metric.error + self.data.metric.error for metric in self.metrics]
        return {
            "means": worst(map(Residual, centres, errors)),
            "covariances": worst(map(Residual, shapes, errors)),
            "determinants": Residual(relative_misfit(volumes - volumes[0]), max(errors)),
        }

    def _check_class(
        self, k: int, mean: Array, rotation: Array, scaling: Array
    ) -> tuple[float, float, float]:
        """The misfits of the mean and the covariance, and a figure that all classes must share."""
        pooled, M = self.data.metric, rotation / np.sqrt(scaling)
        Z, in_pooled = self.metrics[k].R @ M, pooled.R @ M
        shape = relative_misfit(Z.T @ Z - np.eye(pooled.rank))
        shape += relative_misfit(in_pooled[pooled.rank :], np.linalg.norm(in_pooled, axis=0))
        shape += relative_misfit(M[self.data.total == 0], 0.0)
        # Σ log(scalings) must be log det Σₖ, up to the units of the common basis.
        volume = np.log(scaling).sum() / 2 + np.linalg.slogdet(in_pooled[: pooled.rank])[1]
        return relative_misfit(mean_misfit(mean, self.data.moments[k]) @ M), shape, float(volume)


def floored_metric(
    covariance: Array, total: Array, tol: float, means: Array | None
) -> FlooredCovariance:
    """`total` is each column's variance over all classes; `tol` the least standard deviation.

    `means` has a row for each class: its mean less the overall one, times the root of its share.
    Without them no direction is left out.
    """
    used = total > 0
    variance = covariance.diagonal()[used]
    scale = np.sqrt(np.where(variance > _NO_SPREAD * total[used], variance, total[used]))
    C = covariance[np.ix_(used, used)] / scale / scale[:, None]
    R, W, flat, error = _factorise(C, tol)
    rank = len(C)
    if flat and means is not None:
        # Turn the flat directions so that those which tell classes apart come first.
        _, apart, turn = linalg.svd(means[:, used] / scale @ W[:, -flat:])
        R[-flat:], W[:, -flat:] = turn @ R[-flat:], W[:, -flat:] @ turn.T
        separating = int(np.count_nonzero(apart > 1))
        rank, flat = rank - flat + separating, separating
    full_R, full_W = np.zeros((len(C), len(used))), np.zeros((len(used), len(C)))
    full_R[:, used], full_W[used] = R * scale, W / scale[:, None]
    return FlooredCovariance(full_R, full_W, rank, flat, error)


def _factorise(C: Array, tol: float) -> tuple[Array, Array, int, float]:
    """R, its inverse, how many of the last directions were floored, and the error."""
    if not len(C):
        return C, C, 0, 0.0
    if (factors := inverse_cholesky(C)) is not None:
        # These bound 1/λ_min and λ_max.
        stretch, norm = float(np.sum(factors[1] ** 2)), float(np.linalg.norm(C))
        if stretch * tol**2 < 1 and _ROUNDING * norm * stretch < _CHOLESKY_ERROR:
            return *factors, 0, _ROUNDING * norm * stretch
    values, vectors = linalg.eigh(C, driver="evd")
    values, vectors = values[::-1], vectors[:, ::-1]
    noise = _ROUNDING * max(float(values[0]), 1.0)
    floor = max(tol**2, 4 * noise)
    roots = np.sqrt(np.maximum(values, floor))
    # Noise in an eigenvalue that is safely below the floor does not reach the result.
    least = values[values > floor - 4 * noise].min(initial=1.0)
    error = noise / max(float(least), floor) + noise / floor**0.5
    return (vectors * roots).T, vectors / roots, int(np.count_nonzero(values < floor)), error


def shrunk(covariance: Array, amount: float, target: Array | float) -> Array:
    """(1 − amount)·covariance + amount·diag(target)."""
    if not amount:
        return covariance
    result = (1 - amount) * covariance
    result[np.diag_indices(len(result))] += amount * target
    return result


def sampling_sums(
    data: TrainingData, rows: Array, moments: Moments, total: Array, workers: Workers
) -> Array:
    """What some rows of a class add to Σ s‖x‖⁴ and to Σ s².

    s is a row's share of the class's weight, and x is standardised by the class's `moments`.
    """
    inverse = _inverse_variances(moments, total)

    def sums(part: slice) -> Array:
        lengths = ((data.X[rows[part]] - moments.mean) - moments.remainder) ** 2 @ inverse
        shares = data.weight[rows[part]] / moments.weight
        return np.array([shares @ lengths**2, shares @ shares])

    return RowBlocks(data.X, workers).sum(sums, pieces=row_pieces(data.X, len(rows), full=False))


def _inverse_variances(moments: Moments, total: Array) -> Array:
    spread = moments.variance > _NO_SPREAD * total
    return np.where(spread, 1 / np.where(spread, moments.variance, 1.0), 0.0)


def ledoit_wolf(moments: Moments, fourth: float, n_rows: float, total: Array) -> Array:
    """A class's covariance, with its correlations shrunk by Ledoit and Wolf's rule.

    `fourth` is the mean of ‖x‖⁴, and `n_rows` the number of equal rows that would say as much.
    A column that is constant in the class is shrunk towards its `total` variance.
    """
    unit = np.sqrt(_inverse_variances(moments, total))
    spread, squares = unit > 0, float(np.sum((moments.covariance * unit * unit[:, None]) ** 2))
    level = float(spread.mean())
    noise, distance = (fourth - squares) / n_rows, squares - len(total) * level**2
    amount = min(max(noise / distance, 0.0), 1.0) if distance > 0 else 0.0
    return shrunk(moments.covariance, amount, level * np.where(spread, moments.variance, total))
