"""Probabilities from decision values, which never contradict the predicted class."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit

from tightfit.core.types import Array, Matrix
from tightfit.kernel.data import KernelSettings
from tightfit.kernel.svm.one_vs_one import class_pairs
from tightfit.kernel.svm.problem.checker import Machine
from tightfit.kernel.svm.problem.hinges import Hinges
from tightfit.kernel.svm.solver.training import train
from tightfit.numerics.kernels.gram import kernel_dot
from tightfit.numerics.row_blocks import row_products

_FOLDS = 5
_LEAST_PROBABILITY = 1e-7


def sigmoid_slope(X: Matrix, hinges: Hinges, weight: Array, settings: KernelSettings) -> float:
    """The a > 0 for which 1/(1 + exp(−a·f)) best predicts rows that f was not fitted on.

    This is Platt's scaling without its offset, which would move ½ away from the boundary.
    """
    rough = replace(settings, tol=max(settings.tol, 1e-3))
    # A hinge is a whole row, with its weight and its copies, so none is split between folds.
    # Hinges come by class and then in an order as good as random, so these folds are stratified.
    fold = np.arange(len(hinges)) % _FOLDS
    margins = np.zeros(len(hinges))
    for held_out in (fold == k for k in np.unique(fold)):
        machine = train(X, hinges.take(~held_out), rough).machine
        decisions = _decisions(machine, X, hinges.row[held_out], settings)
        margins[held_out] = hinges.sign[held_out] * decisions
    # Platt's targets stop short of certainty, by less for a class with more distinct rows.
    positive = hinges.sign > 0
    doubt = 1 / (np.where(positive, positive.sum(), (~positive).sum()) + 2)

    def log_loss(log_slope: float) -> float:
        logit = np.exp(log_slope) * margins
        return float(weight @ (np.logaddexp(0, -logit) + doubt * logit))

    return float(np.exp(minimize_scalar(log_loss, bounds=(-7, 14), method="bounded").x))


def _decisions(machine: Machine, X: Matrix, rows: Array, settings: KernelSettings) -> Array:
    if machine.weights is not None:
        return row_products(X[rows], machine.weights) + machine.intercept
    basis = settings.kernel._embed(X[machine.matches])
    return kernel_dot(X[rows], basis, machine.coef, settings.workers) + machine.intercept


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
    first, second = np.array(class_pairs(n_classes)).T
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
