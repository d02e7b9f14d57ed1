"""PCA from a merged tall-skinny QR, in one pass."""

from tightfit.core.threads import Workers
from tightfit.distributed.design import require_narrow
from tightfit.distributed.rows import Rows
from tightfit.numerics.eigen.scatter_root import ScatterRoot, scatter_root
from tightfit.proof.certificate import Certificate
from tightfit.reduction.pca.covariance import Spread
from tightfit.reduction.pca.estimator import PCA
from tightfit.reduction.pca.problem import certify_components


def fit(model: PCA, rows: Rows) -> None:
    model._fit_summary(_root(model, rows))


def verify(model: PCA, rows: Rows, tol: float | None) -> Certificate:
    return certify_components(Spread.of(_root(model, rows)), model._claimed(), tol)


def _root(model: PCA, rows: Rows) -> ScatterRoot:
    """QR at once: a covariance that proved too coarse would cost a second pass."""
    require_narrow(model.n_features_in_, model)
    return rows.sum(lambda block: scatter_root(block.X, Workers()))
