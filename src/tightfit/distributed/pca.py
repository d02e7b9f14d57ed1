"""PCA from a merged tall-skinny QR, in one pass."""

from tightfit.distributed.rows import DaskRows, require_narrow
from tightfit.proof.certificate import Certificate
from tightfit.reduction.pca.estimator import PCA


def fit(model: PCA, rows: DaskRows) -> None:
    require_narrow(model.n_features_in_)
    model._fit_rows(rows)


def verify(model: PCA, rows: DaskRows, tol: float | None) -> Certificate:
    require_narrow(model.n_features_in_)
    return model._certify_rows(rows, tol)
