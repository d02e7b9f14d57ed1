"""Naive Bayes from each class's merged sums."""

from typing import Any

from sklearn.base import clone

from tightfit.bayes.naive.estimator import NaiveBayes
from tightfit.core.threads import Workers
from tightfit.core.types import Array
from tightfit.distributed.rows import Rows
from tightfit.distributed.survey import encoded, find_labels
from tightfit.proof.certificate import Certificate
from tightfit.proof.residual import residual_certificate


def fit(model: NaiveBayes[Any], rows: Rows) -> None:
    classes = find_labels(rows).values
    model._adopt(classes, _class_sums(model, rows, classes))


def verify(model: NaiveBayes[Any], rows: Rows, tol: float | None) -> Certificate:
    return residual_certificate(model._residuals(_class_sums(model, rows, model.classes_)), tol)


def _class_sums(model: NaiveBayes[Any], rows: Rows, classes: Array) -> Any:
    blank = clone(model)
    return encoded(rows, classes).sum(
        lambda block: blank._sum(block.X, block.y, block.weight, len(classes), Workers()),
        blank._merged,
    )
