"""SVC's probabilities, which never contradict its predicted class."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from tightfit.core.types import Array, Matrix
from tightfit.kernel.model import KernelSettings
from tightfit.kernel.svm.problem.check import HeldKernel, check_machines
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.batch import train_all
from tightfit.numerics.kernels.gram import kernel_dot

_FOLDS = 5
_LEAST_PROBABILITY = 1e-7


def sigmoid_slopes(X: Matrix, hinges: Hinges, weight: Array, settings: KernelSettings) -> Array:
    """For each machine, the a > 0 with which 1/(1 + exp(−a·f)) best predicts rows held out.

    This is Platt's scaling without its offset, which would move ½ away from the boundary.
    """
    machine = np.repeat(np.arange(hinges.n_machines), np.diff(hinges.stretches))
    margins = hinges.sign * _held_out_values(X, hinges, machine, settings)
    # Platt's targets stop short of certainty, by less for a class with more distinct rows.
    side = 2 * machine + (hinges.sign > 0)
    doubt = 1 / (np.bincount(side)[side] + 2)
    # The log loss is convex in a, so bisection on log a finds where its derivative is zero.
    log_slopes, pull = np.full(hinges.n_machines, 3.5), weight * margins
    for step in 10.5 / 2.0 ** np.arange(1, 23):
        terms = pull * (doubt - expit(-np.exp(log_slopes)[machine] * margins))
        log_slopes -= step * np.sign(np.bincount(machine, terms))
    return np.asarray(np.exp(log_slopes))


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


def probabilities(logits: Array, winners: Array, n_classes: int) -> Array:
    """Class probabilities from each pair's log-odds; `winners` get the largest."""
    if n_classes == 2:
        coupled = np.column_stack([expit(-logits[:, 0]), expit(logits[:, 0])])
    else:
        coupled = _couple(expit(logits).clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), n_classes)
    beaten = np.flatnonzero(coupled.argmax(axis=1) != winners)
    coupled[beaten] = _promote(coupled[beaten], winners[beaten])
    return coupled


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


def _promote(p: Array, winners: Array) -> Array:
    """The nearest probabilities in which each row's winner leads: it pools with those above it."""
    rows = np.arange(len(p))
    others = p.copy()
    others[rows, winners] = -np.inf
    ranked = np.column_stack([p[rows, winners], -np.sort(-others, axis=1)[:, :-1]])
    level = (ranked.cumsum(axis=1) / np.arange(1, p.shape[1] + 1)).max(axis=1)
    pooled = np.minimum(p, level[:, None])
    pooled[rows, winners] = level * (1 + 1e-6)
    return np.asarray(pooled / pooled.sum(axis=1, keepdims=True))
