"""A race: the same work done by tightfit and by its peers, in one run on the same cores."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from benchmarks.datasets import Dataset, MissingSourceError
from benchmarks.limits import Work
from benchmarks.report import Options, Row, say
from tightfit.core.progress import on_compiling
from tightfit.core.types import Array

_RUNS = 3
# A run this long is not repeated: the machine's noise is small beside it.
_SLOW_SECONDS = 10.0
_WARM_UP_SCALE = 0.03


@dataclass(frozen=True)
class Split:
    X: Array
    y: Array
    X_test: Array
    y_test: Array


@dataclass(frozen=True)
class Quality:
    """A test score (more is better), its standard error, and the certificate's status if any."""

    score: float
    error: float = 0.0
    status: str | None = None


@dataclass(frozen=True)
class Attempt:
    """The call that is timed, and the judge of what it returns, which is not."""

    run: Callable[[], Any]
    judge: Callable[[Any], Quality]


@dataclass(frozen=True)
class Finish:
    seconds: float
    quality: Quality
    result: Any

    def __str__(self) -> str:
        status = f", {self.quality.status}" if self.quality.status else ""
        return f"{self.seconds:.3g} s ({self.quality.score:.4f}{status})"


# Sets an attempt up on the race's data.
Entrant = Callable[[Any], Attempt]


@dataclass(frozen=True)
class Race:
    """`data` takes the fraction of the rows to use. `target` is the peer's time over ours.

    `least_work` takes the data and our result. With it, our share of the machine's limit is shown.
    """

    name: str
    work: str
    data: Callable[[float], Any]
    ours: Entrant
    peers: Mapping[str, Entrant]
    target: float
    least_work: Callable[[Any, Any], Work] | None = None

    def run(self, options: Options) -> Row:
        """Time every entrant, and hold ours against the fastest peer."""
        small, data = self.data(min(_WARM_UP_SCALE, options.scale)), self.data(options.scale)
        finishes, absent = {}, []
        for name, entrant in {
            "tightfit": self.ours,
            **(self.peers if options.peers else {}),
        }.items():
            try:
                entrant(small).run()
            except MissingSourceError as error:
                say(f"{self.name}: {error}")
                absent.append(name)
                continue
            finishes[name] = best_run(entrant(data))
            say(f"{self.name}: {name} {finishes[name]}")
        ours = finishes.pop("tightfit")
        row = self._row(ours, finishes, absent)
        if self.least_work:
            row.cells["tightfit"] += f"; {self.least_work(data, ours.result).share(ours.seconds)}"
        return row

    def _row(self, ours: Finish, peers: dict[str, Finish], absent: list[str]) -> Row:
        ranked = sorted(peers.items(), key=lambda item: item[1].seconds)
        listed = [f"{name} {finish}" for name, finish in ranked]
        listed += [f"{name} not installed" for name in absent]
        ratio, faults = "", []
        if ours.quality.status in ("refuted", "undecided"):
            faults.append("not certified")
        if ranked:
            fastest = ranked[0][1]
            # Rounded down, so that a near miss is never shown as the target.
            ratio = f"{math.floor(100 * fastest.seconds / ours.seconds) / 100:.2f}×"
            if fastest.seconds < self.target * ours.seconds:
                faults.append("too slow")
            if not ours.quality.score >= fastest.quality.score - 2 * fastest.quality.error:
                faults.append("lower score")
        cells = {
            "race": self.name,
            "work": self.work,
            "tightfit": str(ours),
            "peers, fastest first": "; ".join(listed),
            "ratio": ratio,
            "target": f"{self.target:g}×",
        }
        return Row(cells, faults, complete=len(peers) == len(self.peers))


def best_run(attempt: Attempt) -> Finish:
    """The fastest of up to three runs. A first run that has to compile is not one of them."""
    times: list[float] = []
    compiled = []
    with on_compiling(lambda: compiled.append(True)):
        seconds, result = _timed(attempt.run)
    if not compiled:
        times.append(seconds)
    while len(times) < _RUNS and min(times, default=0) < _SLOW_SECONDS:
        seconds, result = _timed(attempt.run)
        times.append(seconds)
    return Finish(min(times), attempt.judge(result), result)


def _timed(run: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def first_and_last(dataset: Callable[[], Dataset], train: int, test: int) -> Callable[..., Split]:
    """A race's data: the first `train` rows to fit on and the last `test` rows to score on."""

    def split(scale: float) -> Split:
        X, y = dataset()
        if train + test > len(y):
            raise ValueError(f"{train} and {test} rows overlap in a data set of {len(y)}")
        head, tail = slice(math.ceil(train * scale)), slice(-math.ceil(test * scale), None)
        # Copies, so that the rest of the data set is freed.
        return Split(X[head].copy(), y[head], X[tail].copy(), y[tail])

    return split


def fitting(make_model: Callable[[], Any]) -> Entrant:
    """An entrant whose `fit` is timed."""
    return lambda data: Attempt(
        run=lambda: make_model().fit(data.X, data.y),
        judge=lambda model: quality_of(model, model.predict(data.X_test), data.y_test),
    )


def predicting(make_model: Callable[[], Any]) -> Entrant:
    """An entrant whose `predict` on the test rows is timed."""

    def set_up(data: Split) -> Attempt:
        model = make_model().fit(data.X, data.y)
        return Attempt(
            run=lambda: model.predict(data.X_test),
            judge=lambda predicted: quality_of(model, predicted, data.y_test),
        )

    return set_up


def quality_of(model: Any, predicted: Array, y: Array) -> Quality:
    """Accuracy or R², each a mean over rows."""
    per_row = predicted == y if is_classifier(model) else 1 - (predicted - y) ** 2 / y.var()
    status = model.certificate_.status if hasattr(model, "certificate_") else None
    return Quality(float(per_row.mean()), float(per_row.std() / np.sqrt(len(y))), status)
