"""LDA and QDA from each class's merged moments."""

import operator
from collections.abc import Iterator
from typing import Any

from scipy import sparse

from tightfit.bayes.base import SeenRows
from tightfit.bayes.discriminant.estimator import ClassRows, Discriminant
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.design import require_narrow
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import Labels, encoded, find_labels
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate


def fit(model: Discriminant, rows: Rows) -> None:
    require_narrow(model.n_features_in_, model)
    labels = find_labels(rows)
    classes = labels.classes()
    model._fit_sample(_ScatteredSample(rows, labels, classes), classes)


def verify(model: Discriminant, rows: Rows, tol: float | None) -> Certificate:
    sample = _ScatteredSample(rows, find_labels(rows), model.classes_)
    return model._certify_sample(sample, tol)


class _ScatteredSample(ClassRows):
    def __init__(self, rows: Rows, labels: Labels, classes: Array) -> None:
        self._rows, self._classes = encoded(rows, classes), classes
        self.counts = labels.weights_of(classes)

        def survey(block: Block) -> tuple[Any, ...]:
            sample = _sample(block, classes)
            seen = SeenRows(sample.rows.n_rows, sample.rows.fingerprint)
            return seen, *sample.moments(Workers(), full=True)

        merge = merge_each(*[operator.add] * (1 + len(classes)))
        self.rows, *self._moments = self._rows.sum(survey, merge)

    def moments(self, workers: Workers, *, full: bool) -> Iterator[Moments]:
        return (rows if full else rows.diagonal() for rows in self._moments)

    def sampling_sums(self, moments: list[Moments], total: Array, workers: Workers) -> Array:
        classes = self._classes
        return self._rows.sum(
            lambda block: _sample(block, classes).sampling_sums(moments, total, Workers())
        )


def _sample(block: Block, classes: Array) -> ClassRows:
    if sparse.issparse(block.X):
        raise TypeError("Sparse blocks were passed, but a discriminant needs dense rows.")
    return ClassRows(TrainingData(block.X, block.y, block.weight, block.weight, classes))
