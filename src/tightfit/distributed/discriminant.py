"""LDA and QDA, whose blocks must be dense and narrow enough to send a covariance each."""

from scipy import sparse

from tightfit.bayes.discriminant.estimator import Discriminant
from tightfit.distributed.blocks import Block
from tightfit.distributed.rows import DaskRows, require_narrow
from tightfit.proof.certificate import Certificate


def fit(model: Discriminant, rows: DaskRows) -> None:
    require_narrow(model.n_features_in_)
    model._fit_rows(rows.then(_dense_only).with_classes(model, reset=True))


def verify(model: Discriminant, rows: DaskRows, tol: float | None) -> Certificate:
    return model._certify_rows(rows.then(_dense_only).with_classes(model, reset=False), tol)


def _dense_only(block: Block) -> Block:
    if sparse.issparse(block.X):
        raise TypeError("Sparse blocks were passed, but a discriminant needs dense rows.")
    return block
