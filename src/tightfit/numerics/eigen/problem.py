"""The check that (θ, V) are the k leading eigenpairs of a symmetric matrix A.

Any k eigenvectors have small residuals rⱼ = Avⱼ − θⱼvⱼ. They are the wanted ones only if λₖ₊₁
lies below a ceiling μ < θₖ, and then vⱼ is within an angle ‖rⱼ‖/(θⱼ − μ) of the wanted subspace
(Davis and Kahan). For the smallest eigenpairs, pass −A and −θ.

Each pair is judged on the scale of its own eigenvalue, so that a large one hides no fault in
the others. No scale is taken finer than rounding allows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from tightfit.core.compile import jit
from tightfit.core.types import Array
from tightfit.numerics.eigen.symmetric import (
    DenseSymmetric,
    Symmetric,
    column_norms,
    frobenius,
    usual_error,
)
from tightfit.proof.certificate import Certificate, worst_status
from tightfit.proof.residual import RESIDUAL_TOL, Residual, residual_certificate

_PROBE_STEPS, _SOLVED_OUTRIGHT = 30, 128
# The worst rounding of a sum of up to 10⁷ terms is within this factor of its `usual_error`.
_WORST_CASE = 1e3
_ASSUMPTION = ", assuming that rounding is of its usual size, which is estimated and not bounded"


class _Separation(NamedTuple):
    """What a ceiling on λₖ₊₁ shows. `misfit` is the worst residual as a share of its eigengap."""

    misfit: float
    eigengap: float
    angle: float
    tied: int
    # Whether the worst possible rounding could overturn the verdict.
    rests_on_rounding: bool


class _Eigenpairs:
    """The claimed eigenpairs, measured against the matrix."""

    def __init__(self, matrix: Symmetric, values: Array, V: Array, tol: float) -> None:
        self.matrix, self.values, self.V, self.tol = matrix, values, V, tol
        self.noise = matrix.noise(values, tol)
        self.scales = np.maximum(np.abs(values), self.noise / tol)
        self.last, diagonal = int(values.argmin()), slice(None, None, len(values) + 1)
        outer, self.inner = matrix.times_and_projected(V)
        self.skew = V.T @ V
        self.skew.flat[diagonal] -= 1
        self.inner.flat[diagonal] -= values
        outer = outer - V * values
        outer -= ((outer.T @ V) @ V.T).T
        self.outer = column_norms(outer)

    def equations(self) -> dict[str, Residual]:
        found = _misfits(self.values, self.scales, self.skew, self.inner, self.outer)
        rounded = self.matrix.error / self.matrix.size if self.matrix.size else 0.0
        return {
            "orthogonality": Residual(found[0]),
            "eigenvalues": Residual(found[1]),
            "eigenvectors": Residual(found[2], rounded),
            "sorting": Residual(found[3]),
        }

    def lows(self) -> Array:
        """Lower bounds on λ₁ … λₖ, by interlacing."""
        slack = frobenius(self.inner) + 2 * frobenius(self.skew) * np.abs(self.values)
        return np.asarray(self.values - slack)

    def excess(self, level: float) -> float:
        """How far an eigenvalue at `level` lies above the last one kept."""
        return _ratio(max(level - self.values[self.last], 0.0), self.scales[self.last])

    def separation(self, ceiling: float, left_out: float) -> _Separation:
        """`left_out` is the best eigenvalue found outside, with which a kept one may be tied."""
        own = self.values, self.scales, self.noise, self.inner, self.outer, self.tol
        caps = self.outer + column_norms(self.inner)
        found = _Separation(*_separation(*own, ceiling, left_out, caps, np.empty((2, len(caps)))))
        return found._replace(misfit=max(found.misfit, self.excess(ceiling)))

    def ceiling(self, left_out: float) -> float:
        """A proven bound on λₖ₊₁, as low as is needed if one can be found."""
        last, margin = self.values[self.last], self.tol * self.scales[self.last]
        levels = [last + margin / 2]
        if not (self.values - left_out <= self.tol * self.scales).any():
            needed = float(np.min(self.values - 2 * self.outer / self.tol))
            levels = sorted({(last + left_out) / 2, max(needed, (last + left_out) / 2), *levels})
        proofs = (self.matrix.prove_ceiling(self.V, at, abs(last - at) / 8) for at in levels)
        return next((ceiling for ceiling in proofs if ceiling < math.inf), math.inf)


@jit(allocates=False)
def _ratio(misfit: float, scale: float) -> float:
    """`relative_misfit` of two numbers."""
    ratio = abs(misfit) / scale
    return ratio if ratio == ratio else 0.0 if misfit == 0 else math.inf


@jit(allocates=False)
def _misfits(
    values: Array, scales: Array, skew: Array, inner: Array, outer: Array
) -> tuple[float, float, float, float]:
    """The worst fault in orthogonality, in VᵀAV, in the rest of a residual, and in the order."""
    skewed = inside = outside = unsorted = 0.0
    for i in range(len(values)):
        root = math.sqrt(scales[i])
        for j in range(len(values)):
            skewed = max(skewed, _ratio(skew[i, j], 1.0))
            inside = max(inside, _ratio(inner[i, j], root * math.sqrt(scales[j])))
        outside = max(outside, _ratio(outer[i], scales[i]))
        if i and not values[i] <= values[i - 1]:
            unsorted = max(unsorted, _ratio(values[i] - values[i - 1], scales[i]))
    return skewed, inside, outside, unsorted


@jit(allocates=False)
def _separation(
    values: Array,
    scales: Array,
    noise: Array,
    inner: Array,
    outer: Array,
    tol: float,
    ceiling: float,
    left_out: float,
    caps: Array,
    room: Array,
) -> tuple[float, float, float, int, bool]:
    """The fields of `_Separation`, from bounds on each residual's part outside the wanted subspace.

    `caps` bound the whole residuals. A pair passes on to the others only as much as it lies outside
    itself, so bounds give sines of angles, which give smaller bounds.
    """
    k, sines, bounds = len(values), room[0], room[1]
    for turn in range(4):
        for j in range(k):
            gap, bound = values[j] - ceiling, min(bounds[j], caps[j]) if turn else caps[j]
            sines[j], bounds[j] = bound / gap if gap > bound else 1.0, outer[j]
        for i in range(k):
            for j in range(k):
                bounds[j] += sines[i] * abs(inner[i, j])
    misfit, eigengap, angle, ties, rests = 0.0, math.inf, 0.0, 0, False
    for j in range(k):
        gap, tied = values[j] - ceiling, values[j] - left_out <= tol * scales[j]
        bounds[j] = min(bounds[j], caps[j])
        eigengap, ties = min(eigengap, max(gap, 0.0)), ties + tied
        angle = max(angle, bounds[j] / gap if gap > bounds[j] else 1.0)
        misfit = max(misfit, _ratio(bounds[j], scales[j] if tied else max(gap, noise[j] / tol)))
        gap = scales[j] if tied else gap
        # An eigenvalue of zero has no digits to lose.
        rests |= _WORST_CASE * noise[j] > tol * (min(gap, scales[j]) if values[j] else gap)
    return misfit, eigengap, angle, ties, rests


def strongest_outside(matrix: Symmetric, V: Array, hint: Array | None = None) -> float:
    """The largest uᵀAu that a short Lanczos run finds among unit vectors u orthogonal to V."""
    # Not the solvers' seed, whose vector has no part in the repeated eigenvectors they missed.
    rng = np.random.default_rng(1)
    twin, known, back = matrix.quicker_twin(V)
    basis = V
    for guess in (back(_lanczos_vector(twin, known, rng)[:, None])[:, 0], hint):
        if guess is not None and basis.shape[1] < matrix.order and np.isfinite(guess).all():
            basis = np.column_stack([basis, _unit_outside(basis, guess, rng)])
    return float(np.linalg.eigvalsh(matrix.projected(basis[:, V.shape[1] :]))[-1])


def _lanczos_vector(matrix: Symmetric, V: Array, rng: np.random.Generator) -> Array:
    k = V.shape[1]
    if isinstance(matrix, DenseSymmetric) and matrix.order <= _SOLVED_OUTRIGHT:
        # Quicker than the steps.
        lowered, last = matrix.A / (matrix.size or 1.0) - 3 * V @ V.T, matrix.order
        return np.asarray(lapack.dsyevr(lowered, range="I", il=last, iu=last)[1][:, 0])
    steps = int(min(_PROBE_STEPS, matrix.order - k, max(matrix.rank - k, 0) + 3))
    basis, T = np.empty((matrix.order, k + steps), order="F"), np.zeros((steps, steps))
    basis[:, :k], u = V, rng.normal(size=matrix.order)
    for step in range(steps):
        basis[:, k + step] = _unit_outside(basis[:, : k + step], u, rng)
        u, recent = matrix.times(basis[:, k + step, None])[:, 0], slice(max(step - 1, 0), step + 1)
        # In exact arithmetic this is all that there is to take away.
        T[step, recent] = u @ basis[:, k:][:, recent]
        u = u - basis[:, k:][:, recent] @ T[step, recent]
    return np.asarray(basis[:, k:] @ np.linalg.eigh(T)[1][:, -1])


def _unit_outside(basis: Array, u: Array, rng: np.random.Generator) -> Array:
    """u made orthogonal to the basis, or a random vector if nothing is left of it."""
    while True:
        before = frobenius(u)
        u = u - basis @ (basis.T @ u)
        after = frobenius(u)
        if not after > usual_error(len(u)) * before:
            u = rng.normal(size=len(u))
        elif after > 0.9 * before:
            return np.asarray(u / after)
        else:
            u = u / after


def certify_eigenpairs(
    matrix: Symmetric,
    values: Array,
    V: Array,
    tol: float | None = None,
    *,
    subject: str = "the leading eigenvectors",
    hint: Array | None = None,
    parts: Mapping[str, Residual] | None = None,
) -> Certificate:
    """The certificate of `values`, in falling order, and the columns of V.

    `subject` names them in the claim. `hint` is an untrusted guess at the next eigenvector.
    `parts` are the model's other equations.
    """
    tol = tol or RESIDUAL_TOL
    values, V = np.array(values, np.float64), np.asarray(V, np.float64)
    parts = dict(parts or {})
    if not len(values):
        return residual_certificate({"orthogonality": Residual(0.0), **parts}, tol)
    with np.errstate(all="ignore"):
        pairs = _Eigenpairs(matrix, values, V, tol)
        parts |= pairs.equations()
    found = residual_certificate(parts, tol)
    if not found.ok:
        return found
    ceiling = left_out = -math.inf
    if len(values) < matrix.order:
        ceiling = min(matrix.quick_ceiling(pairs.lows()), matrix.top)
    shown = pairs.separation(ceiling, left_out)
    if not shown.eigengap or shown.misfit > tol:
        left_out = strongest_outside(matrix, V, hint)
        if pairs.excess(left_out) > tol:
            return _beaten(found, pairs, left_out, subject)
        ceiling = min(ceiling, pairs.ceiling(left_out)) if matrix.provable else ceiling
        shown = pairs.separation(ceiling, left_out)
        if shown.misfit > tol and not matrix.provable:
            return _estimate(found, pairs, left_out, subject)
    return _verdict(found, pairs, shown, subject)


def _beaten(found: Certificate, pairs: _Eigenpairs, left_out: float, subject: str) -> Certificate:
    claim = (
        f"these are eigenvectors, but not {subject}: a direction that was left out has "
        f"{abs(left_out):.8g}, and one that was kept has {abs(pairs.values[pairs.last]):.8g}."
    )
    found = replace(found, status="refuted", value=pairs.excess(left_out))
    return found._with(left_out=left_out, claim=claim)


def _estimate(found: Certificate, pairs: _Eigenpairs, left_out: float, subject: str) -> Certificate:
    value = max(found.value, pairs.separation(left_out, left_out).misfit)
    claim = (
        f"these appear to be {subject}. Their residual is {value:.2g} of the eigengap that a "
        "short search found; proving that it missed nothing would cost too much at this size."
    )
    found = replace(found, kind="estimate", status="estimate", value=value)
    return found._with(left_out=left_out, claim=claim)


def _verdict(
    found: Certificate, pairs: _Eigenpairs, shown: _Separation, subject: str
) -> Certificate:
    value, tol, angle, tied = max(found.value, shown.misfit), pairs.tol, shown.angle, shown.tied
    details = {**found.details, "eigengap": shown.eigengap, "angle": angle, "tied": tied}
    if not value <= tol:
        claim = (
            f"the equations hold to {found.value:.2g}, but the eigengap is too narrow to prove "
            f"that these are {subject} ({value:.2g}, tolerance {tol:.2g})."
        )
        return replace(found, status="undecided", value=value, details=details | {"claim": claim})
    claim = f"these are {subject}, to within {value:.2g} (tolerance {tol:.2g})"
    if shown.rests_on_rounding or pairs.matrix.ceiling_is_estimated:
        details["assumes_usual_rounding"], claim = True, claim + _ASSUMPTION
    note = f"Rounding fixes the subspace only to an angle of {angle:.2g}." if angle > tol else ""
    hidden = np.abs(pairs.values) <= pairs.noise
    if hidden[pairs.last] and (tied or hidden.sum() > 1):
        note = (
            "Rounding puts the last eigenvalues in a tie at zero, whose directions are arbitrary."
        )
    elif tied:
        note = (
            f"The cut falls inside a tie: {tied} of them could be exchanged for others that "
            "are as good, within the tolerance or rounding."
        )
    details |= {"claim": f"{claim}."} | ({"note": note} if note else {})
    return replace(found, value=value, details=details)


def weakest(parts: Sequence[Certificate]) -> Certificate:
    """One certificate for separate eigenproblems, with all that any assumes or leaves open."""
    status = worst_status(part.status for part in parts)
    found = max((part for part in parts if part.status == status), key=lambda part: part.value)
    if not found.ok or len(parts) == 1:
        return found
    if any("assumes_usual_rounding" in part.details for part in parts):
        claim = found.details["claim"].removesuffix(".").removesuffix(_ASSUMPTION)
        found = found._with(assumes_usual_rounding=True, claim=f"{claim}{_ASSUMPTION}.")
    names = "eigengap", "angle", "tied"
    gaps, angles, ties = ([part.details[name] for part in parts] for name in names)
    note = f"The cut falls inside a tie in {np.count_nonzero(ties):,} of the {len(parts):,} parts."
    return found._with(note=note * any(ties), eigengap=min(gaps), angle=max(angles), tied=max(ties))
