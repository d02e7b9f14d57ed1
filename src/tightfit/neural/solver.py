"""The training loop that all networks share."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

from tightfit.core.estimator import warn
from tightfit.core.progress import Progress
from tightfit.core.types import Array
from tightfit.neural.backpropagation import Backpropagation
from tightfit.neural.problem import Supervised, matrices
from tightfit.neural.training import Epoch, FitState, Pass, Rates, Task, TrainingSettings

_LBFGS_ROWS = 4096
# Standardised data rarely holds more.
_LARGE_VALUE = 1e3
# Adam's bias correction has long been 1 by then, and the count stays within 32 bits.
_MOST_STEPS = 2**30


def train(
    state: FitState, task: Task, settings: TrainingSettings, max_iter: int, progress: Progress
) -> None:
    """Advance `state` by `max_iter` epochs, or until it stops improving."""
    if settings.rule != state.rule:
        zeros = [np.zeros(array.shape, np.float32) for array in state.weights]
        state.averages = [zeros] * {"adam": 2, "lbfgs": 0}.get(settings.rule, 1)
        state.rule, state.steps = settings.rule, 0
    last = len(state.losses) + max_iter
    steps = _steps(state, task, _LBFGS_ROWS if settings.rule == "lbfgs" else settings.batch_size)
    with steps.threads():
        if settings.rule != "lbfgs":
            while not state.stopped and len(state.losses) < last:
                _record(state, _epoch(state, task, steps, settings, progress), task, settings)
        elif not state.stopped:
            _lbfgs(state, task, steps, settings, max_iter, progress)


def _steps(state: FitState, task: Task, batch_size: int) -> Any:
    if isinstance(task.objective, Supervised):
        return Backpropagation(task.objective, task.rows, state.weights, batch_size)
    # JAX is loaded here, so that all but fitting an autoencoder works without it.
    from tightfit.neural.autoencoders.steps import AutomaticSteps

    return AutomaticSteps(task.objective, task.rows, batch_size)


def _epoch(
    state: FitState, task: Task, steps: Any, settings: TrainingSettings, progress: Progress
) -> Epoch:
    # Each epoch has its own stream, so it does not matter where a fit was paused.
    rng, rows = np.random.default_rng([state.seed, 1 + len(state.losses)]), task.rows
    weights = state.weights if task.before_epoch is None else task.before_epoch(rng, state.weights)
    order = rng.permutation(rows.count) if settings.shuffle else np.arange(rows.count)
    noise = None if task.noise is None else partial(task.noise, rng)
    report = partial(_report, state, progress)
    todo = Pass(weights, state.averages, state.steps, order, noise, report)

    batch_rows, n_terms = min(settings.batch_size, rows.count), len(task.strengths)
    decay, strengths = settings.alpha / (batch_rows * rows.mean_weight), np.array(task.strengths)
    rates = Rates(
        state.rate(settings), decay, settings.beta_1, settings.beta_2, settings.epsilon, strengths
    )
    state.weights, state.averages, totals = steps.descend(settings.rule, rates, todo)
    state.steps = min(state.steps - (-rows.count // batch_rows), _MOST_STEPS)
    means = totals * (batch_rows / rows.count)
    terms, size, squared_norms = means[:n_terms], means[n_terms], means[n_terms + 1 :]
    with np.errstate(invalid="ignore"):
        return Epoch(float(terms @ strengths + decay * size / 2), terms, np.sqrt(squared_norms))


def _lbfgs(
    state: FitState,
    task: Task,
    steps: Backpropagation,
    settings: TrainingSettings,
    max_iter: int,
    progress: Progress,
) -> None:
    """Each iteration counts as an epoch. `tol` bounds the gradient, as in scikit-learn."""
    decay = settings.alpha / (task.rows.count * task.rows.mean_weight)
    latest: list[Epoch] = []
    watching = settings if settings.early_stopping else replace(settings, patience=np.inf)

    def evaluate(flat: Array) -> tuple[float, Array]:
        misfit, gradient = steps.loss_and_gradient(flat, partial(_report, state, progress))
        loss, slopes = misfit, matrices(steps.unpack(gradient))
        norms = np.array([np.linalg.norm(part) for part in slopes])
        for W, slope in zip(matrices(steps.unpack(flat)), slopes, strict=True):
            loss += decay * np.vdot(W, W) / 2
            slope += decay * W
        latest[:] = [Epoch(float(loss), np.array([misfit]), norms)]
        return loss, gradient

    def accept(flat: Array) -> None:
        state.weights = steps.unpack(flat.copy())
        _record(state, latest[0], task, watching)
        if state.stopped:
            raise StopIteration

    start = np.concatenate(state.weights, axis=None, dtype=np.float64)
    options = {"maxiter": max_iter, "maxfun": settings.max_fun, "gtol": settings.tol}
    with np.errstate(over="ignore", invalid="ignore"):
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
