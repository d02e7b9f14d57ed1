"""Signs that no plane separates two classes, by which a fit gives up early. They prove nothing."""

import numpy as np
from scipy import linalg

from tightfit.core.fingerprint import row_keys
from tightfit.core.types import Array, Matrix
from tightfit.numerics.row_blocks import dense

# Up to this many columns, Newton's method costs less than the passes that it saves.
WIDEST_SOLVED = 1000
_FEWEST_ROWS, _ROWS_PER_COLUMN = 500, 4
# On separable rows each of Newton's steps removes about a third of the squared hinge loss.
_LEAST_FALL, _MOST_STEPS = 0.08, 30
_LENGTHS = np.array([[2.0], [1.0], [0.5], [0.1], [0.01]])


def has_conflicting_copies(X: Matrix, y: Array) -> bool:
    """Whether two equal rows have different classes."""
    keys = row_keys(X)
    order = keys.argsort()
    return bool(((np.diff(keys[order]) == 0) & (np.diff(y[order]) != 0)).any())


def seems_to_overlap(X: Matrix, positive: Array, wrong: Array, bias: bool) -> bool:
    """Whether Newton's method stalls above zero on the squared hinge loss of a sample of the rows.

    The loss has a minimum of zero exactly if they are separable, and neither units nor correlated
    columns slow that method. The sample has rows from all over, and some of those that are `wrong`.
    """
    count, suspects = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * X.shape[1]), np.flatnonzero(wrong)
    if len(wrong) > 2 * count:
        spread = np.arange(0, len(wrong), len(wrong) // count)
        rows = np.union1d(spread, suspects[:: 1 + len(suspects) // count])
        X, positive = X[rows], positive[rows]
    Z: Array = np.ones((len(positive), X.shape[1] + bias))
    columns = Z[:, : X.shape[1]]
    columns[:] = dense(X)
    if bias:
        # Offsets go. The shortest row is no outlier, as the mean might be.
        columns -= columns[np.argmin(np.einsum("ij,ij->i", columns, columns))].copy()
    Z /= np.maximum(np.abs(Z).sum(axis=0) / len(Z), 1e-300)
    # A row's length has no bearing on its side, and long rows would hold the steps back.
    Z *= (np.where(positive, 1.0, -1.0) / np.sqrt(np.einsum("ij,ij->i", Z, Z) + 1e-300))[:, None]
    slack, loss = np.ones(len(Z)), float(len(Z))
    for _ in range(_MOST_STEPS):
        active = slack > 0
        rows = Z[active]
        H, pull = rows.T @ rows, slack[active] @ rows
        diagonal: Array = H.ravel()[:: len(H) + 1]
        diagonal += 1e-13 * diagonal + 1e-300
        _, step, failed = linalg.lapack.dposv(H.T, pull, overwrite_a=True)
        if failed or not pull @ step > _LEAST_FALL * loss:
            return not failed and bool(pull @ step >= 0)
        tried = slack - _LENGTHS * (Z @ step)
        losses = np.square(np.maximum(tried, 0.0)).sum(axis=1)
        slack, loss = tried[best := losses.argmin()], losses[best]
        if slack.max() < 1:
            break
    return False
