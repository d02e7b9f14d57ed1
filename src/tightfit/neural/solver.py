"""The training loop that all networks share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from tightfit.core.estimator import warn
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.neural.autoencoders.optimiser import AutoencoderOptimiser
from tightfit.neural.backpropagation import Optimiser, PerceptronOptimiser
from tightfit.neural.problem import Supervised, matrices
from tightfit.neural.training import Epoch, FitState, Task, TrainingSettings

# Standardised data rarely holds more.
_LARGE_VALUE = 1e3


def train(
    state: FitState, task: Task, settings: TrainingSettings, max_iter: int, progress: Progress
) -> None:
    """Advance `state` by `max_iter` epochs, or until it stops improving."""
    if settings.rule != state.rule:
        zeros = [np.zeros(array.shape, np.float32) for array in state.weights]
        state.averages = [zeros] * {"adam": 2, "lbfgs": 0}.get(settings.rule, 1)
        state.rule, state.steps = settings.rule, 0
    last = len(state.losses) + max_iter
    kind = PerceptronOptimiser if isinstance(task.objective, Supervised) else AutoencoderOptimiser
    optimiser, report = kind(task, state.weights, settings), partial(_report, state, progress)
    # A loss that overflows is reported by `_record`.
    with optimiser.threads(), np.errstate(all="ignore"):
        if settings.rule != "lbfgs":
            while not state.stopped and len(state.losses) < last:
                _record(state, optimiser.epoch(state, report), task, settings)
        elif not state.stopped:
            _lbfgs(state, optimiser, max_iter, report)


def _lbfgs(
    state: FitState, optimiser: Optimiser, max_iter: int, report: Callable[[], None]
) -> None:
    """Each iteration counts as an epoch. `tol` bounds the gradient, as in scikit-learn."""
    task, settings = optimiser.task, optimiser.settings
    decay = settings.alpha / (task.rows.count * task.rows.mean_weight)
    latest: list[Epoch] = []
    watching = settings if settings.early_stopping else replace(settings, patience=np.inf)

    def evaluate(flat: Array) -> tuple[float, Array]:
        misfit, gradient = optimiser.loss_and_gradient(flat, report)
        loss, slopes = misfit, matrices(optimiser.unpack(gradient))
        norms = np.array([np.linalg.norm(part) for part in slopes])
        for W, slope in zip(matrices(optimiser.unpack(flat)), slopes, strict=True):
            loss += decay * np.vdot(W, W) / 2
            slope += decay * W
        latest[:] = [Epoch(float(loss), np.array([misfit]), norms)]
        return loss, gradient

    def accept(flat: Array) -> None:
        state.weights = optimiser.unpack(flat.copy())
        _record(state, latest[0], task, watching)
        if state.stopped:
            raise StopIteration

    start = np.concatenate(state.weights, axis=None, dtype=np.float64)
    options = {"maxiter": max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
    result = optimize.minimize(
        evaluate, start, jac=True, method="L-BFGS-B", callback=accept, options=options
    )
    if not result.nit:
        evaluate(start)
        _record(state, latest[0], task, watching)
    # Status 1 is a limit on iterations or evaluations.
    state.stopped = result.status != 1
    if not state.stopped and result.nit < max_iter:
        warn(f"L-BFGS used all of max_fun={settings.max_fun} evaluations.", ConvergenceWarning)


def _report(state: FitState, progress: Progress) -> None:
    latest = f", loss {state.losses[-1]:.5g}" if len(state.losses) else ""
    progress.update(f"epoch {len(state.losses) + 1}{latest}")


def _record(state: FitState, epoch: Epoch, task: Task, settings: TrainingSettings) -> None:
    """Add the epoch to `state`, or say when the loss was lost, and why."""
    if np.isfinite(epoch.loss) and all(np.isfinite(array).all() for array in state.weights):
        state.record(epoch, task, settings)
        return
    when = f"The loss became NaN or infinite in epoch {len(state.losses) + 1}"
    if state.best_weights and settings.rule != "lbfgs":
        warn(f"{when}, so the best one is kept. Lower learning_rate_init.", ConvergenceWarning)
        state.abandon(epoch)
        return
    if len(state.losses):
        when += f", after {state.losses[-1]:.3g} in the one before"
    if (largest := task.rows.largest()) > _LARGE_VALUE:
        raise ValueError(f"{when}: the data has values as large as {largest:.3g}. Standardise it.")
    raise ValueError(
        f"{when}: the steps were too long, and the weights grew until they overflowed. "
        f"Lower learning_rate_init (now {settings.rate:g})."
    )
