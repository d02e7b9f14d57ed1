"""A problem to first order at one point, in floating point, and its four KKT residuals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from tightfit.core.types import Array, Matrix
from tightfit.proof.certificate import Certificate, Status

_STATUS: dict[str, Status] = {
    "global minimum": "certified",
    "local minimum": "certified",
    "not a minimum": "refuted",
    "infeasible": "refuted",
    "unbounded": "refuted",
    "inconclusive": "undecided",
}
RESIDUALS = ("stationarity", "primal_feasibility", "dual_feasibility", "complementary_slackness")


class BoundRows(NamedTuple):
    """Finite bounds as constraints G·x ≤ h: the lower ones, then the upper ones."""

    G: Matrix
    h: Array
    below: Array
    above: Array

    @classmethod
    def of(cls, bounds: Any, n: int) -> "BoundRows":
        """From SciPy's `Bounds`, one (lower, upper) pair, or a pair each. None is no bound."""
        if isinstance(bounds, optimize.Bounds):
            bounds = np.column_stack(np.broadcast_arrays(bounds.lb, bounds.ub))
        pairs = np.array((None, None) if bounds is None else bounds, dtype=np.float64)
        if pairs.shape not in ((2,), (1, 2), (n, 2)):
            raise ValueError(f"bounds must be one (lower, upper) pair or {n}; got {pairs.shape}.")
        lower, upper = np.broadcast_to(pairs, (n, 2)).T
        if (lower == np.inf).any() or (upper == -np.inf).any():
            raise ValueError("A lower bound of inf, or an upper one of -inf, leaves no point.")
        below, above = np.flatnonzero(np.isfinite(lower)), np.flatnonzero(np.isfinite(upper))
        identity = sparse.eye_array(n, format="csr")
        G = sparse.vstack([-identity[below], identity[above]], format="csr")
        return cls(G, np.concatenate([-lower[below], upper[above]]), below, above)

    def report(self, multipliers: Array, active: Array) -> dict[str, Any]:
        """The constraints' multipliers and active set, and the bounds' multipliers by variable."""
        own, at_lower, at_upper = np.split(
            multipliers, len(multipliers) - np.array([len(self.h), len(self.above)])
        )
        n = self.G.shape[1]
        return {
            "multipliers": own,
            "active": np.flatnonzero(active[: len(own)]),
            "lower_multipliers": np.bincount(self.below, at_lower, n).astype(float),
            "upper_multipliers": np.bincount(self.above, at_upper, n).astype(float),
        }


@dataclass(frozen=True)
class Linearised:
    """∇f, and the constraints' values c (≤ 0, or = 0 where `equality`) and CSR Jacobian, at x.

    `size` is the size of the terms in each constraint, which its violation is measured against.
    """

    x: Array
    gradient: Array
    values: Array
    jacobian: Matrix
    equality: Array
    size: Array

    @cached_property
    def length(self) -> float:
        """A length typical of x."""
        return float(np.abs(self.x).max()) or 1.0

    @cached_property
    def row_norms(self) -> Array:
        """The length of each constraint's gradient, or 1 where that is zero."""
        norms = np.sqrt((self.jacobian * self.jacobian).sum(axis=1))
        return np.where(norms > 0, norms, 1.0)

    def violations(self, values: Array) -> Array:
        """How far constraints with these values are broken."""
        return np.where(self.equality, np.abs(values), values.clip(min=0))

    @cached_property
    def infeasibility(self) -> Array:
        """Each constraint's violation, relative to its size."""
        return np.asarray(self.violations(self.values) / np.where(self.size > 0, self.size, 1.0))

    def active(self, tol: float) -> Array:
        """The constraints that hold with equality, to a relative `tol`."""
        return np.asarray(self.equality | (self.values >= -tol * self.size))

    def residuals(self, multipliers: Array, gradient_size: float) -> dict[str, float]:
        """The four KKT residuals, each relative to the terms that it is made of."""
        balance = self.jacobian.T @ multipliers
        scale = max(gradient_size, float(np.abs(balance).max())) or 1.0
        weighted = multipliers * self.row_norms / scale
        figures = (
            np.abs(self.gradient + balance).max() / scale,
            self.infeasibility.max(initial=0.0),
            (-weighted[~self.equality]).max(initial=0.0) + 0.0,
            np.abs(multipliers * self.values).max(initial=0.0) / scale / self.length,
        )
        return dict(zip(RESIDUALS, map(float, figures), strict=True))

    def qualification(self, active: Array) -> str:
        """The strongest of LICQ and MFCQ that the active gradients meet, numerically."""
        rows = self.jacobian[active].toarray()
        # A gradient that all but vanishes must not be scaled up to unit length.
        rows /= np.maximum(self.row_norms, 1e-4 * self.size / self.length)[active, None]
        equal = self.equality[active]
        if not len(rows) or np.linalg.matrix_rank(rows, tol=1e-6) == len(rows):
            return "LICQ"
        if equal.any() and np.linalg.matrix_rank(rows[equal], tol=1e-6) < equal.sum():
            return "fails"
        inward = optimize.linprog(
            np.zeros(len(self.x)),
            rows[~equal], -np.ones((~equal).sum()), rows[equal], np.zeros(equal.sum()),
            bounds=(-1e6, 1e6),
        )  # fmt: skip
        return "MFCQ" if inward.success else "fails"


def kkt_certificate(
    name: str, claim: str, details: dict[str, Any], tol: float, value: float | None = None
) -> Certificate:
    """A certificate whose value is by default the worst KKT residual."""
    return Certificate(
        kind="residual",
        status=_STATUS[name],
        value=max(details[key] for key in RESIDUALS) if value is None else value,
        tol=tol,
        details={**details, "verdict": name, "claim": claim},
    )


def infeasible(details: dict[str, Any], tol: float) -> Certificate:
    """The certificate of a point that breaks a constraint by more than `tol`."""
    claim = f"the point breaks a constraint by {details['primal_feasibility']:.2g} of its size."
    return kkt_certificate("infeasible", claim, details, tol)


def variable_sizes(x: Array) -> Array:
    """What an error in each variable is measured against.

    One that should be 0 has no size of its own, so a share of the largest is added. That passes 1
    only to cover rounding: beside 10⁹, an error of 0.9 is still an error.
    """
    largest = float(np.abs(x).max()) or 1.0
    return np.asarray(np.abs(x) + min(1e-3 * largest, max(1.0, 1e-8 * largest)))


def check_vector(name: str, values: Any, length: int | None = None) -> Array:
    """A finite float64 vector."""
    vector = np.atleast_1d(np.asarray(values, dtype=np.float64))
    if vector.ndim != 1 or length not in (None, len(vector)) or not (len(vector) or length == 0):
        wanted = "a vector" if length is None else f"a vector of length {length}"
        raise ValueError(f"{name} must be {wanted}; got shape {vector.shape}.")
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} holds NaN or an infinity.")
    return vector
