"""One library's times, memory and score on one case, in a process of its own."""

import ctypes
import math
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

import tightfit
from benchmarks.process import peak_bytes
from benchmarks.race import Quality, Split, quality_of
from benchmarks.sweep.models import MODELS, Model
from benchmarks.sweep.shapes import split
from tightfit.core.fingerprint import row_keys
from tightfit.core.progress import on_compiling

LIMIT_SECONDS = 60
# A call is repeated until it has had this long, unless it is slow.
_ENOUGH_SECONDS = 0.1
_SLOW_SECONDS = 1.0
_FAMILIES = (
    "decomposition discriminant_analysis ensemble kernel_ridge linear_model manifold naive_bayes "
    "neighbors neural_network svm tree"
)

_PEERS = {
    name: getattr(module, name)
    for module in map(import_module, (f"sklearn.{family}" for family in _FAMILIES.split()))
    for name in dir(module)
}
# Each case's process is forked from one that has imported both libraries and started Numba.
_OURS = {model.name: getattr(tightfit, model.name) for model in MODELS}
row_keys(np.ones((1, 1)))


@dataclass(frozen=True)
class Costs:
    """Seconds to fit, to predict the test rows and to predict one row; NaN if it cannot."""

    fit: float = math.inf
    batch: float = math.inf
    one_row: float = math.inf
    memory: float = math.nan
    quality: Quality = field(default=Quality(math.nan))
    error: str = ""


def measure(model: Model, shape: str, ours: bool, scale: float) -> Costs:
    """The costs of one case. They are infinite if it fails, or does not finish in time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, model, shape, ours, scale))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(LIMIT_SECONDS) else Costs(error="unfinished")
    except EOFError:
        return Costs(error="crashed")
    finally:
        process.join(0.5)
        process.kill()


def _serve(sender: Any, model: Model, shape: str, ours: bool, scale: float) -> None:
    warnings.simplefilter("ignore")
    make = (_OURS if ours else _PEERS)[model.name]
    data = split(model, shape, is_classifier(make()), scale)
    seeded = {"random_state": 0} if "random_state" in make().get_params() else {}
    # Only these do their own work on several cores when asked to.
    families = ("sklearn.ensemble", "sklearn.neighbors", "sklearn.manifold")
    parallel = make.__module__.startswith(families) and "n_jobs" in make().get_params()
    try:
        settings = [{"n_jobs": -1}, {"n_jobs": None}] if parallel else [{}]
        sender.send(
            _costs(partial(make, **seeded, **model.settings.get(shape, {})), settings, data)
        )
    except (ValueError, TypeError, MemoryError, np.linalg.LinAlgError) as error:
        sender.send(Costs(error=f"{type(error).__name__}: {error}"[:200]))


def _costs(make: Callable[..., Any], settings: list[dict[str, Any]], data: Split) -> Costs:
    def fit(setting: dict[str, Any]) -> Any:
        return make(**setting).fit(data.X, data.y)

    method = next((name for name in ("predict", "transform") if hasattr(make(), name)), None)
    if len(settings) > 1:
        # This starts joblib's processes, which takes seconds and happens once in a program.
        make(**settings[0]).fit(data.X[:50], data.y[:50])
    # The first run loads code, and may compile it, so it counts only if it is slow anyway.
    for warm in (False, True):
        compiled: list[bool] = []
        before = _reset_peak()
        with on_compiling(partial(compiled.append, True)):
            fitting, fitted = _timed(partial(fit, settings[0]))
            batch, output = _timed(lambda m=fitted: method and getattr(m, method)(data.X_test))
        memory = peak_bytes() - before
        if warm or (fitting + batch > 3 * _SLOW_SECONDS and not compiled):
            break
        fitted = output = None
    if fitting < _SLOW_SECONDS:
        fitting = min(fitting, *(_best(partial(fit, setting)) for setting in settings))
    quality = _quality(fitted, output, data)
    if method is None:
        return Costs(fitting, math.nan, math.nan, memory, quality)
    one_row, row = math.inf, data.X_test[:1]
    for setting in settings:
        answer = getattr(fitted.set_params(**setting), method)
        if batch < _SLOW_SECONDS:
            batch = min(batch, _best(partial(answer, data.X_test)))
        one_row = min(one_row, _best(partial(answer, row)))
    return Costs(fitting, batch, one_row, memory, quality)


def _quality(model: Any, output: Any, data: Split) -> Quality:
    if is_classifier(model) or is_regressor(model):
        return quality_of(model, output, data.y_test)
    status = model.certificate_.status if hasattr(model, "certificate_") else None
    kept = getattr(model, "explained_variance_ratio_", [math.nan])
    return Quality(float(np.sum(kept)), 1e-4, status)


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def _best(call: Callable[[], Any]) -> float:
    times = [_timed(call)[0], _timed(call)[0]]
    while sum(times) < _ENOUGH_SECONDS and len(times) < 200:
        times.append(_timed(call)[0])
    return min(times)


def _reset_peak() -> int:
    """The size from which the next peak is counted. Only Linux can forget an earlier peak."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes()
