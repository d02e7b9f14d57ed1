"""SVC's probabilities: a sigmoid for each pair of classes, and their coupling."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelSettings
from tightfit.kernel.svm.problem.check import HeldKernel, check_machines
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.batch import train_all
from tightfit.numerics.kernels.gram import kernel_dot

_FOLDS = 5
_LEAST_PROBABILITY = 1e-7
_LEAST_SLOPE = 1e-3
_MOST_STEPS = 100


def sigmoids(X: Matrix, hinges: Hinges, weight: Array, settings: KernelSettings) -> Array:
    """Platt's scaling: each machine's a > 0 and b, for which expit(a·f + b) fits rows held out."""
    machine = np.repeat(np.arange(hinges.n_machines), np.diff(hinges.stretches))
    f, total = _held_out_values(X, hinges, machine, settings), partial(np.bincount, machine)
    # Platt's targets stop short of certainty, by less for a class with more distinct rows.
    side = 2 * machine + (hinges.sign > 0)
    target = 0.5 + hinges.sign * (0.5 - 1 / (np.bincount(side)[side] + 2))
    share = weight / total(weight)[machine]
    best, step = np.zeros((2, 2, hinges.n_machines))
    least = np.full(hinges.n_machines, np.inf)
    # Newton's method on the log loss. A step that raises it is halved.
    for _ in range(_MOST_STEPS):
        trial = best + step
        z = trial[0, machine] * f + trial[1, machine]
        loss, p = total(share * (np.logaddexp(0, z) - target * z)), expit(z)
        pull, curvature = share * (target - p), share * (p * (1 - p) + 1e-12)
        centre = total(curvature * f) / total(curvature)
        moved = f - centre[machine]
        slope = total(pull * moved) / total(curvature * (moved**2 + 1e-12))
        newton = np.array([slope, total(pull) / total(curvature) - slope * centre])
        best, step = np.where(loss <= least, [trial, newton], [best, step / 2])
        least = np.minimum(least, loss)
        if np.abs(step).max() < 1e-7:
            break
    # Folds of a few rows can get the direction wrong. Only the classes' shares are known then.
    gentle = _LEAST_SLOPE / np.sqrt(1 + total(share * f * f))
    return np.where(best[0] > gentle, best, [gentle, logit(total(share * target))])


def _held_out_values(X: Matrix, hinges: Hinges, machine: Array, settings: KernelSettings) -> Array:
    rough, kernel = replace(settings, tol=max(settings.tol, 1e-3)), settings.kernel
    # A hinge is a whole row, with its weight and its copies, so none is split between folds.
    # Hinges come by class and then in an order as good as random, so these folds are stratified.
    fold = (np.arange(len(hinges)) - hinges.stretches[machine]) % _FOLDS
    values = np.zeros(len(hinges))
    for held_out in (fold == k for k in np.unique(fold)):
        fits, coef = train_all(X, hinges.take(~held_out), rough), np.zeros(len(hinges))
        coef[~held_out] = fits.coef
        if fits.weights is None and hinges.n_machines == 1:
            basis, rows = kernel._embed(X[hinges.row[coef != 0]]), X[hinges.row[held_out]]
            values[held_out] = kernel_dot(rows, basis, coef[coef != 0], settings.workers)
        else:
            given = HeldKernel(kernel, X) if fits.weights is None else fits.weights
            values[held_out] = check_machines(X, hinges, coef, fits.intercepts, given)[1][held_out]
        values[held_out] += fits.intercepts[machine[held_out]]
    return values


def probabilities(logits: Array, n_classes: int) -> Array:
    """Class probabilities from each pair's log-odds."""
    if n_classes == 2:
        return np.column_stack([expit(-logits[:, 0]), expit(logits[:, 0])])
    return _couple(expit(logits).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), n_classes)


def _couple(pairwise: Array, n_classes: int) -> Array:
    """The p that minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² with Σp = 1: Wu, Lin and Weng's second method."""
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((len(pairwise), n_classes, n_classes))
    r[:, first, second], r[:, second, first] = pairwise, 1 - pairwise
    Q = -r * r.transpose(0, 2, 1)
    Q[:, range(n_classes), range(n_classes)] = (r * r).sum(axis=1)
    # Adding 11ᵀ changes nothing where Σp = 1, and makes Q invertible.
    p = np.linalg.solve(Q + 1, np.ones((len(Q), n_classes, 1)))[..., 0].clip(min=1e-300)
    return np.asarray(p / p.sum(axis=1, keepdims=True))


def promote(p: Array, winners: Array) -> Array:
    """The nearest probabilities in which each row's winner leads: it pools with those above it."""
    rows = np.arange(len(p))
    others = p.copy()
    others[rows, winners] = -np.inf
    ranked = np.column_stack([p[rows, winners], -np.sort(-others, axis=1)[:, :-1]])
    level = (ranked.cumsum(axis=1) / np.arange(1, p.shape[1] + 1)).max(axis=1)
    pooled = np.minimum(p, level[:, None])
    pooled[rows, winners] = level * (1 + 1e-6)
    return np.asarray(pooled / pooled.sum(axis=1, keepdims=True))
