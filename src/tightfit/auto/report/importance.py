"""Permutation importance: how much the score suffers when one column is shuffled."""

import time
from collections.abc import Iterator
from statistics import fmean, pstdev

import numpy as np
import polars as pl

from tightfit.auto import scoring
from tightfit.auto.dataset import Dataset
from tightfit.auto.metrics import Metric
from tightfit.auto.report.errors import Unseen
from tightfit.core.types import Data
from tightfit.tables import features
from tightfit.tables.encoder import TableEncoder

_ROWS = 2000
_ROUNDS = 5
# No further round is begun after the first of these, and none goes on past the second.
_SECONDS_FOR_ROUNDS, _MOST_SECONDS = 10.0, 60.0


def importances(
    data: Dataset, unseen: Unseen, metric: Metric, seed: int
) -> list[tuple[str, float, float]]:
    """Each used column, as time allows, with the mean loss of score and its spread, worst first."""
    random, start = np.random.default_rng(seed), time.monotonic()
    pipelines = [pipeline for pipeline, _ in unseen]
    samples = [random.permutation(rows)[: _ROWS // len(pipelines)] for _, rows in unseen]
    rows, reading = np.concatenate(samples), data.reading
    y, ends = data.y[rows], np.cumsum([len(own) for own in samples])[:-1]
    if not scoring.is_defined(metric, y):
        return []

    def gain(inputs: Data) -> float:
        pairs = zip(pipelines, inputs, strict=True)
        answers = [scoring.predictions(pipeline[-1], X, metric) for pipeline, X in pairs]
        return float(metric.gain(scoring.score(metric, [y], [np.concatenate(answers)]).value))

    def encoded(parts: list[Data]) -> list[Data]:
        return [
            pipe[0]._encode(reading.rows(own)) for pipe, own in zip(pipelines, parts, strict=True)
        ]

    intact = encoded(samples)
    whole, losses = gain(intact), dict[str, list[float]]()
    for round_number in range(_ROUNDS):
        if round_number and time.monotonic() > start + _SECONDS_FOR_ROUNDS:
            break
        shuffled = encoded(np.split(random.permutation(rows), ends))
        swaps = map(_column_by_column, (pipe[0] for pipe in pipelines), intact, shuffled)
        for name, *inputs in zip(reading.values, *swaps, strict=True):
            losses.setdefault(name, []).append(whole - gain(inputs))
            if time.monotonic() > start + _MOST_SECONDS:
                break
    found = [(name, fmean(own), pstdev(own)) for name, own in losses.items()]
    return sorted(found, key=lambda column: -column[1])


def _column_by_column(encoder: TableEncoder, intact: Data, shuffled: Data) -> Iterator[Data]:
    """The intact features with one column's taken from `shuffled`. Each lasts until the next."""
    X, end = intact if isinstance(intact, pl.DataFrame) else intact.copy(), 0
    for column in encoder._used():
        own = slice(end, end := end + len(features.names(column, encoder._output_)))
        if isinstance(X, pl.DataFrame):
            yield X.with_columns(shuffled[:, own])
        else:
            X[:, own] = shuffled[:, own]
            yield X
            X[:, own] = intact[:, own]
