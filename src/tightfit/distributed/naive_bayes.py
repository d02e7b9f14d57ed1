"""Naive Bayes from each class's merged sums."""

import operator
from typing import Any

from sklearn.base import clone

from tightfit.bayes.base import SeenRows
from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.core.data import TrainingData
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import encoded, find_labels
from tightfit.numerics.row_blocks import merge_each
from tightfit.proof.certificate import Certificate


def fit(model: NaiveBayes[Any], rows: Rows) -> None:
    classes = find_labels(rows).values
    model._adopt(classes, *_class_sums(model, rows, classes))


def verify(model: NaiveBayes[Any], rows: Rows, tol: float | None) -> Certificate:
    return model._certify_sums(*_class_sums(model, rows, model.classes_), tol)


def _class_sums(model: NaiveBayes[Any], rows: Rows, classes: Array) -> tuple[Any, SeenRows]:
    fitted = {name: model._as_fitted(name) for name in model._prediction_parameters}
    blank = clone(model).set_params(**fitted)

    def sums(block: Block) -> tuple[Any, SeenRows]:
        data = TrainingData(block.X, block.y, block.weight, block.weight, classes)
        return blank._sum(data, Workers()), SeenRows(data.n_rows, data.fingerprint)

    return encoded(rows, classes).sum(sums, merge_each(blank._merged, operator.add))
