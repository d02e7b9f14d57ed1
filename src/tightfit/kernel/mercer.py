"""Mercer's condition, checked on a sample."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.utils import check_array

from tightfit.core.data import check_matrix
from tightfit.core.memory import require_memory
from tightfit.core.parameters import check_choice, check_tol
from tightfit.core.types import Array, Data
from tightfit.kernel.model import WHOLE_KERNELS, are_objects, call_kernel
from tightfit.numerics.definiteness import asymmetry, negative_direction, unit_diagonal
from tightfit.numerics.kernels.formulas import NAMED_KERNELS
from tightfit.proof.certificate import Certificate, Status
from tightfit.proof.rounding import EPS

_ONE_SAMPLE = "Passing on one sample does not prove the kernel valid everywhere."
_FLOATS = (np.float64, np.float32)


def check_mercer(kernel: Any, X: Data, *, tol: float = 1e-10) -> Certificate:
    """Whether the Gram matrix K of these points is symmetric and positive semidefinite.

    Parameters
    ----------
    kernel : kernel object, callable or str
        A callable takes two sets of rows and returns their kernel matrix. A name, such as "rbf",
        stands for that kernel with its defaults. With "precomputed", X is K.
    X : array-like
        The points.
    tol : float, default=1e-10
        The asymmetry, and the size of a negative eigenvalue, that are put down to rounding. Both
        are measured with K scaled to a unit diagonal.

    Returns
    -------
    Certificate
        Where it is refuted, `details["witness"]` is a v with vᵀKv < 0, or `details["asymmetric"]`
        is an (i, j) with K[i, j] ≠ K[j, i], or both. That disproves the kernel. Passing says
        nothing of other points. A float32 matrix whose rounding could explain its faults is
        undecided.

    Examples
    --------
    >>> from tightfit import check_mercer
    >>> check_mercer("rbf", [[0], [1], [2]]).status
    'certified'
    >>> check_mercer("precomputed", [[1, 2], [2, 1]]).status
    'refuted'
    """
    tol, given = check_tol(tol), _gram(kernel, X)
    K = given.astype(np.float64, copy=False)
    found = _judge(K, tol)
    if found.status != "refuted" or given.dtype == np.float64:
        return found
    if not _judge(K, max(tol, 4 * len(K) * float(np.finfo(np.float32).eps))).ok:
        return found
    claim = (
        f"the Gram matrix of these {len(K):,} points has faults, but float32 rounding could "
        "explain them. Compute it in float64."
    )
    return replace(found, status="undecided", details={**found.details, "claim": claim})


def _judge(K: Array, tol: float) -> Certificate:
    tol = max(tol, 8 * len(K) * EPS)
    scaled, scale = unit_diagonal(K)
    value, i, j = asymmetry(scaled)
    details: dict[str, Any] = {"asymmetry": value}
    faults = []
    if value > tol:
        details["asymmetric"] = (i, j)
        faults.append(
            f"not symmetric: K[{i}, {j}] = {K[i, j]:.6g}, but K[{j}, {i}] = {K[j, i]:.6g}"
        )
        scaled = (scaled + scaled.T) / 2

    status: Status = "refuted" if faults else "certified"
    direction = negative_direction(scaled, tol)
    if direction is not None:
        length = float(np.linalg.norm(direction * scale))
        witness = direction * scale / length
        form = float(witness @ K @ witness)
        value = max(value, -form * length**2 / float(direction @ direction))
        if form < -2 * len(K) * EPS * float(np.abs(witness) @ np.abs(K) @ np.abs(witness)):
            details.update(witness=witness, quadratic_form=form)
            faults.append(f"not positive semidefinite: the witness v has v.K.v = {form:.3g}")
            status = "refuted"
        elif not faults:
            status = "undecided"

    subject = f"the Gram matrix of these {len(K):,} points is"
    if faults:
        details["claim"] = f"{subject} {'; and '.join(faults)}. This is not a Mercer kernel."
    elif status == "undecided":
        details["claim"] = f"{subject} too close to singular to tell at this tolerance; raise tol."
    else:
        details["claim"] = f"{subject} symmetric and positive semidefinite, to within {tol:.2g}."
        details["note"] = _ONE_SAMPLE
    return Certificate(kind="residual", status=status, value=value, tol=tol, details=details)


def _gram(kernel: Any, X: Data) -> Array:
    dtype = _FLOATS if kernel == "precomputed" else np.float64
    X = np.fromiter(X, object, len(X)) if are_objects(X) else check_matrix(X, dtype=dtype)
    n = X.shape[0]
    require_memory(
        32.0 * n * n, f"Checking a Gram matrix of {n:,} points", "Pass a sample of them."
    )
    if not callable(kernel):
        name = check_choice("kernel", kernel, (*NAMED_KERNELS, *WHOLE_KERNELS, "precomputed"))
        if name == "precomputed":
            K: Array = check_array(X, dtype=_FLOATS)
            if K.shape[0] != K.shape[1]:
                raise ValueError(f"A precomputed Gram matrix must be square; got shape {K.shape}.")
            return K
        kernel = NAMED_KERNELS[name]() if name in NAMED_KERNELS else kernel_metrics()[name]
    return call_kernel(kernel, X, X, _FLOATS)
