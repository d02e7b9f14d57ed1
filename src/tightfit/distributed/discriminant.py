"""LDA and QDA from each class's merged moments."""

import operator
from collections.abc import Iterator

from scipy import sparse

from tightfit.bayes.discriminant.estimator import Discriminant, Sample
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.design import require_narrow
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import Labels, find_labels
from tightfit.numerics.moments import Moments
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate


def fit(model: Discriminant, rows: Rows) -> None:
    require_narrow(model.n_features_in_, model)
    labels = find_labels(rows)
    classes = labels.classes()
    model._fit_sample(_ScatteredSample(rows, labels, classes, model.n_features_in_), classes)


def verify(model: Discriminant, rows: Rows, tol: float | None) -> Certificate:
    sample = _ScatteredSample(rows, find_labels(rows), model.classes_, model.n_features_in_)
    return model._certify_sample(sample, tol)


class _ScatteredSample(Sample):
    def __init__(self, rows: Rows, labels: Labels, classes: Array, width: int) -> None:
        self._rows, self._classes = rows, classes
        self.counts, self.width = labels.weights_of(classes), width
        self._moments: tuple[Moments, ...] = ()

    def moments(self, workers: Workers, *, full: bool) -> Iterator[Moments]:
        classes = self._classes
        self._moments = self._moments or self._rows.sum(
            lambda block: tuple(_sample(block, classes).moments(Workers(), full=True)),
            merge_each(*[operator.add] * len(classes)),
        )
        return (rows if full else rows.diagonal() for rows in self._moments)

    def fourth_moments(self, moments: list[Moments], total: Array, workers: Workers) -> Array:
        classes = self._classes
        return self._rows.sum(
            lambda block: _sample(block, classes).fourth_moments(moments, total, Workers())
        )


def _sample(block: Block, classes: Array) -> Sample:
    if sparse.issparse(block.X):
        raise TypeError("Sparse blocks were passed, but a discriminant needs dense rows.")
    return Sample(block.X, block.y, block.weight, classes)
