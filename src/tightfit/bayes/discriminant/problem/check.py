"""How far a discriminant's parameters are from its equations."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from tightfit.bayes.discriminant.problem.metric import NO_SPREAD, FlooredCovariance, Metric
from tightfit.bayes.naive.problem import mean_misfit
from tightfit.bayes.problem import ClassMoments
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.numerics.moments import Moments, row_pieces
from tightfit.numerics.row_blocks import RowBlocks
from tightfit.proof.compensated import affine
from tightfit.proof.residual import Residual, relative_misfit, worst
from tightfit.proof.rounding import EPS

# Class means this much closer along a direction than along the first do not define it.
_NO_SEPARATION = 1e-7


@dataclass(frozen=True)
class ClassSummary:
    """What the data says: each class's moments, and the metric of their pooled covariance.

    `centre` holds x̄, and `total` each column's variance over all rows, regularised as Σ is.
    `sum_error` is what the sums over the rows may have lost.
    """

    moments: ClassMoments
    priors: Array
    centre: Moments
    total: Array
    covariance: Array | None
    metric: Metric
    sum_error: float


class LinearProblem:
    """`targets` are the centred class means, and `directions` Fisher's, both once whitened."""

    def __init__(self, data: ClassSummary) -> None:
        self.data, self.metric = data, data.metric
        self.targets = data.metric.whiten(data.moments.beyond(data.centre))
        self.at_centre = np.log(data.priors) - (self.targets**2).sum(axis=1) / 2
        # The singular values of this c-row matrix are the roots of all the nonzero λ.
        _, roots, Vt = np.linalg.svd(
            np.sqrt(data.priors)[:, None] * self.targets, full_matrices=False
        )
        self.n_directions = min(len(data.priors) - 1, len(data.total))
        kept = np.flatnonzero(roots > _NO_SEPARATION * roots.max(initial=1.0))[: self.n_directions]
        self.roots, self.directions = roots[kept], Vt[kept].T

    def per_score(self, per_class: Array) -> Array:
        """Two classes have a single score: the second's less the first's."""
        return per_class[1:] - per_class[:1] if len(per_class) == 2 else per_class

    def classifier(self, coef: Array, intercept: Array) -> dict[str, Residual]:
        """Misfits in log-odds: per standard deviation of x, and at x̄. Relative once above 1."""
        targets, wanted = self.per_score(self.targets), self.per_score(self.at_centre)
        slope_misfit = self.metric.slopes(coef)
        slope_misfit[:, : targets.shape[1]] -= targets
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
        means, remainders = self.data.moments.mean[possible], self.data.moments.remainder[possible]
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
        Z, inside = self.metric.slopes(scalings[:, :found].T).T, len(self.directions)
        along = self.directions.T @ Z[:inside]
        gaps = 1 - np.minimum.outer(self.roots, self.roots) / np.maximum.outer(
            self.roots, self.roots
        )
        misfit = np.linalg.norm(
            np.vstack([gaps * along, Z[:inside] - self.directions @ along, Z[inside:]]), axis=0
        )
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
        squares = np.zeros(self.n_directions)
        squares[: len(self.roots)] = self.roots**2
        return np.asarray(squares / (squares.sum() or 1.0))

    def means(self, stated: Array) -> Residual:
        misfit = relative_misfit(mean_misfit(stated, self.data.moments), np.sqrt(self.data.total))
        return Residual(misfit, self.data.sum_error)

    def _on_constants(self, weights: Array) -> float:
        """A constant column says nothing, so it may have no weight."""
        return relative_misfit(weights[self.data.total == 0], 0.0)


@dataclass(frozen=True)
class QuadraticProblem:
    """Each class's own metric. Densities are compared over the directions that count in `data`."""

    data: ClassSummary
    covariances: list[Array]
    pooled: FlooredCovariance
    metrics: list[FlooredCovariance]

    def residuals(
        self, means: Array, rotations: list[Array], scalings: list[Array], workers: Workers
    ) -> dict[str, Residual]:
        rank = self.data.metric.rank
        if any(len(values) != rank for values in scalings):
            return {"rank": Residual(math.inf)}

        offsets = mean_misfit(means, self.data.moments)

        def check(k: int) -> tuple[float, float, float]:
            with np.errstate(all="ignore"):
                return self._check_class(k, offsets[k], rotations[k], scalings[k])

        centres, shapes, volumes = np.array(workers.map(check, range(len(means)))).T
        errors = [metric.error + self.data.metric.error for metric in self.metrics]
        return {
            "means": worst(map(Residual, centres, errors)),
            "covariances": worst(map(Residual, shapes, errors)),
            "determinants": Residual(relative_misfit(volumes - volumes[0]), max(errors)),
        }

    def _check_class(
        self, k: int, offset: Array, rotation: Array, scaling: Array
    ) -> tuple[float, float, float]:
        """The misfits of the mean and the covariance, and a figure that all classes must share."""
        pooled, M = self.pooled, rotation / np.sqrt(scaling)
        Z, in_pooled = self.metrics[k].R @ M, pooled.R @ M
        shape = relative_misfit(Z.T @ Z - np.eye(pooled.rank))
        shape += relative_misfit(in_pooled[pooled.rank :], np.linalg.norm(in_pooled, axis=0))
        shape += relative_misfit(M[self.data.total == 0], 0.0)
        # Σ log(scalings) must be log det Σₖ, up to the units of the common basis.
        volume = np.log(scaling).sum() / 2 + np.linalg.slogdet(in_pooled[: pooled.rank])[1]
        return relative_misfit(offset @ M), shape, float(volume)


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
    spread = moments.variance > NO_SPREAD * total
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
