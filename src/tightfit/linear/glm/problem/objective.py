"""The objective of a generalised linear model, and its derivatives.

    P(W, b) = Σ cᵢ·loss(Wxᵢ + b, yᵢ) + l1·‖W‖₁ + l2·‖W‖²/2

All work is in the design's coordinates θ, which have a column for each of the loss's outputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from tightfit.core.threads import Workers, spans
from tightfit.core.types import Array, Matrix
from tightfit.numerics.cholesky import damped_cholesky
from tightfit.numerics.design import Design
from tightfit.numerics.losses import Loss
from tightfit.numerics.row_blocks import dense, merge_each, scale_rows
from tightfit.numerics.row_source import RowSource, require_narrow
from tightfit.numerics.whitening import WIDEST_DIRECT, Whitening, is_wide, whiten
from tightfit.proof.rounding import column_sums, sum_error

# The coefficients, with a row for each output, and the intercepts.
Model = tuple[Array, Array]
# The evaluated loss of any part of the rows.
Losses = Callable[[Design], Loss]
# Some entries of θ: their rows, and their outputs in rising order.
Entries = tuple[Array, Array]

# In the gap's denominator no row's weight or curvature counts for more than this many typical ones.
_HEAVIEST = 100
# A typical y is the geometric mean of those above 0, but at least this share of their plain mean.
_LEAST_TYPICAL = 1e-6
_TILE_ENTRIES = 2**22
_MOST_SOLVER_ENTRIES = 2**24
# Sparse columns with more than this share of their entries multiply faster as dense tiles.
_FILLED = 0.05


@dataclass(frozen=True)
class GLMPenalty:
    """With `intercept_scaling`, b over that number is penalised like a coefficient.

    An `origin` within the columns' ranges puts the score there in b's place, under the L2 term.
    """

    l1: float = 0.0
    l2: float = 0.0
    intercept_scaling: float | None = None
    origin: Array | None = None


class LossSums(NamedTuple):
    """Weighted sums over the rows. e is how far rounding may have moved a row's scores."""

    loss: float
    capped_loss: float
    constant_loss: float
    mistakes: float
    first_order_error: float  # Σ|gradient|·e
    second_order_error: float  # Σ curvature·e²
    intercept_gradient: Array
    intercept_hessian: Array


@dataclass(frozen=True)
class EvaluatedModel:
    """A model, evaluated on the raw rows; if `precise`, in twice the working precision."""

    model: Model
    theta: Array
    objective: float
    losses: Losses
    sums: LossSums
    separates: bool
    precise: bool


class GLMObjective:
    """Each row costs its weight times `weight_factor`."""

    def __init__(
        self,
        rows: RowSource,
        loss: Loss,
        penalty: GLMPenalty,
        *,
        intercept: bool,
        weight_factor: float = 1.0,
    ) -> None:
        self.rows, self.loss, self.n_outputs = rows, loss, loss.n_outputs
        self._settings: dict[str, Any] = {"penalty": penalty, "intercept": intercept}
        self.weight_factor, self.has_l1 = weight_factor, penalty.l1 > 0
        self.penalised = self.has_l1 or penalty.l2 > 0
        share = self.penalised / (penalty.intercept_scaling or math.inf) if intercept else 0.0
        on_intercept = share if penalty.origin is None else 0.0
        self.free_intercept = intercept and not on_intercept
        self.design = design = rows.design(
            intercept=intercept, centre=not on_intercept, weight_factor=weight_factor
        )
        # The penalty is Σ threshold·|θ| + ‖sqrt_penalty·θ‖²/2 + ‖origin_rowᵀθ‖²/2.
        to_coef = design.extend(1 / design.scale, on_intercept)
        self.threshold, self.sqrt_penalty = penalty.l1 * to_coef, math.sqrt(penalty.l2) * to_coef
        self.origin, self.origin_row = np.empty(0), np.zeros(design.width)
        if penalty.origin is not None and share:
            self.origin = np.clip(penalty.origin, *design.extent[:2])
            inside = (self.origin - design.shift) / design.scale
            self.origin_row = math.sqrt(penalty.l2) * share * np.append(inside, 1.0)
        # Adding one vector to every class changes no probability, so steps stay orthogonal to that.
        self.contrasts = _contrasts(self.n_outputs)
        self.n_unknowns = design.width * self.contrasts.shape[1]
        self.can_factorise = self.n_unknowns <= WIDEST_DIRECT
        # Whether `hessian_solver` applies, and its factors are of moderate size.
        short, long = sorted((design.n_rows, design.width))
        fits = short * (short * self.n_outputs + long * is_wide(design)) <= _MOST_SOLVER_ENTRIES
        self.can_solve = penalty.l2 > 0 and not self.has_l1 and rows.in_one_place and fits
        if not rows.in_one_place:
            require_narrow(self.n_unknowns)
        self._summarise_targets()

    def _summarise_targets(self) -> None:
        """Set the mean of y or the classes' shares, the best constant, and its curvature."""
        loss, design = self.loss, self.design

        def of_part(part: Design) -> tuple[Array, float]:
            y, weight = part.y, part.weight
            logs = np.log(weight).sum() if part.weights_vary else len(y) * np.log(weight[0])
            return np.bincount(y, weight, loss.n_classes) if loss.n_classes else _logs(y), logs

        totals, logs = design.over_parts(of_part, merge_each(add, add))
        self.mean = totals / totals.sum() if loss.n_classes else self.rows.y_moments.mean
        self.constant, self._typical_weight = loss.constant(self.mean), np.exp(logs / design.n_rows)
        self.unit = self._typical_curvature = 1.0
        if not loss.n_classes:
            typical = np.exp(totals[0] / max(totals[1], 1))
            y = np.append(self.mean, np.maximum(typical, _LEAST_TYPICAL * self.mean))
            at = loss.at(y, loss.constant(y)[:, None])
            self.unit, self._typical_curvature = at.curvature[:, 0].tolist()

    def __getstate__(self) -> dict[str, Any]:
        """A Dask task that refers to the problem is sent it without the rows."""
        return {name: value for name, value in vars(self).items() if name != "rows"}

    @cached_property
    def whitening(self) -> Whitening:
        return whiten(self.design, self.sqrt_penalty / math.sqrt(self.unit))

    @cached_property
    def _row_space(self) -> tuple[Array, Array]:
        """Q and Z with A/sqrt_penalty = ZQᵀ in the features' columns. Z keeps the intercept's."""
        design, d = self.design, self.design.n_features
        A = dense(design.block(slice(0, design.n_rows)))
        Q, R = linalg.qr((A[:, :d] / self.sqrt_penalty[:d]).T, mode="economic", check_finite=False)
        return Q, np.hstack([R.T, A[:, d:]])

    def penalty(self, theta: Array) -> float:
        terms = self.sqrt_penalty[:, None] * theta
        total = (terms * terms).sum() / 2
        if self.origin.size:
            total += np.sum((self.origin_row @ theta) ** 2) / 2
        return float(total + (self.threshold @ np.abs(theta)).sum() if self.has_l1 else total)

    def penalty_gradient(self, theta: Array) -> Array:
        """That of the penalty's smooth part."""
        root, origin = self.sqrt_penalty[:, None], self.origin_row
        gradient: Array = root * (root * theta)
        return gradient + np.outer(origin, origin @ theta) if self.origin.size else gradient

    def origin_error(self, theta: Array) -> Array:
        """A bound on the rounding of origin_rowᵀθ."""
        return np.asarray(sum_error(len(theta) + 4) * np.abs(self.origin_row) @ np.abs(theta))

    def evaluate(self, model: Model, precise: bool = True) -> EvaluatedModel:
        """One pass."""
        design, theta = self.design, self.design.from_model(*model)
        error = design.score_sizes(*model, precise)[0].max()

        def losses_of(part: Design) -> Loss:
            if precise:
                return self.loss.at(part.y, *part.precise_scores(*model))
            return self.loss.at(part.y, part.plain_scores(model[0]) + model[1])

        losses = design.per_part(losses_of)

        def of_part(part: Design) -> tuple[Any, ...]:
            at = losses(part)
            separates = not self.penalised and at.least_margin() > 2 * error
            return *self._loss_sums(part, at, error), separates

        *found, separates = design.over_parts(
            of_part, merge_each(*[add] * len(LossSums._fields), min)
        )
        sums, allowed = LossSums(*found), design.intercept or not model[1].any()
        objective = sums.loss + self.penalty(theta) if allowed else math.inf
        return EvaluatedModel(model, theta, objective, losses, sums, separates, precise)

    def _loss_sums(self, part: Design, at: Loss, score_error: float) -> LossSums:
        cost, error = part.weight, score_error + at.score_rounding
        y, totals, mistakes, capped = part.y, cost, 0.0, at.value
        if at.n_classes:
            y, totals = np.arange(at.n_classes), np.bincount(y, cost, at.n_classes)
            mistakes = float(cost @ _is_mistaken(at))
        else:
            # Poisson's loss grows with y and μ, so a huge count acts like a huge weight.
            capped = capped / np.maximum(
                at.curvature[:, 0] / (_HEAVIEST * self._typical_curvature), 1.0
            )
        curvature = cost[:, None] * at.curvature
        H = np.zeros((1, 1))
        if self.n_outputs > 1:
            H = -(cost * at.probabilities.T) @ at.probabilities
        H.ravel("K")[:: len(H) + 1] = column_sums(curvature)
        at_constant = self.loss.at(y, self.constant[None].repeat(len(y), axis=0))
        gradient, is_one = cost[:, None] * at.gradient, not np.ndim(error)
        return LossSums(
            loss=(cost * at.value).sum(),
            capped_loss=np.minimum(cost, _HEAVIEST * self._typical_weight) @ capped,
            constant_loss=(totals * at_constant.value).sum(),
            mistakes=mistakes,
            first_order_error=(np.abs(gradient) * error).sum(),
            second_order_error=H.trace() * error**2 if is_one else np.vdot(curvature, error**2),
            intercept_gradient=column_sums(gradient),
            intercept_hessian=H,
        )

    def without_confident_rows(self, point: EvaluatedModel, level: float = 1e-10) -> Self | None:
        """The problem without the rows whose loss is below `level`; None if that is all or none.

        No loss is negative, so its optimum is a lower bound on this one's. A far outlier on the
        right side no longer sets its columns' centres and scales.
        """

        def uncertain(part: Any) -> Array:
            at = point.losses(self.design.like(part.X, part.y, part.weight, Workers()))
            return np.flatnonzero(at.value > level * self.unit)

        count = self.design.over_parts(lambda part: len(uncertain(part)))
        if not 0 < count < self.design.n_rows:
            return None
        rows = self.rows.then(lambda part: part.select(uncertain(part)))
        rest = type(self)(rows, self.loss, weight_factor=self.weight_factor, **self._settings)
        # The rest must have the same penalty, and a constant to start from.
        if not (np.array_equal(rest.origin, self.origin) and 0 < rest.unit < math.inf):
            return None
        # A direction that only confident rows hold may be one that separates them.
        same_rank = self.penalised or (
            self.can_factorise and rest.whitening.rank >= self.whitening.rank
        )
        return rest if same_rank else None

    def hessian(self, losses: Losses) -> Array:
        """∇²P in the whitened basis, with a block for each pair of contrasts."""
        basis = self.whitening.basis
        H = self.design.over_parts(lambda part: self.loss_hessian(basis, part, losses(part)))
        return H + self.penalty_hessian()

    def loss_hessian(self, basis: Array, part: Design, at: Loss) -> Array:
        """One part's share of `hessian`."""
        return whitened_gram(part, basis, self.contrasts, partial(at.hessians, self.contrasts))

    def penalty_hessian(self) -> Array:
        basis = self.whitening.basis
        held = self.sqrt_penalty > 0
        root = np.vstack([self.sqrt_penalty[held, None] * basis[held], self.origin_row @ basis])
        H: Array = root.T @ root
        return np.kron(np.eye(self.contrasts.shape[1]), H) if self.n_outputs > 1 else H

    def hessian_solver(self, weight: Array) -> Callable[[Array], Array]:
        """Solves roughly with Aᵀ·diag(weight)·A + diag(sqrt_penalty²), for an L2 penalty.

        Only the shorter side of A is factorised, since outside the span of the rows the penalty
        acts alone. Woodbury's identity does the same, but cancels where the penalty is light.
        """
        design, d, root = self.design, self.design.n_features, self.sqrt_penalty
        if is_wide(design):
            Q, Z = self._row_space
            B = Z * np.sqrt(weight)[:, None]
            H, ridge = B.T @ B, np.append(np.ones(Q.shape[1]), root[d:] ** 2)
        else:
            H, ridge = design.weighted_gram(weight), root**2
        H[np.diag_indices_from(H)] += ridge
        if (R := damped_cholesky(H)) is None:
            return np.zeros_like
        solve = partial(linalg.cho_solve, (R.T, True), check_finite=False)

        def in_row_space(g: Array) -> Array:
            along = (scaled := g[:d] / root[:d]) @ Q
            across, inner = scaled - Q @ along, solve(np.append(along, g[d:]))
            # Projecting twice keeps the rounding of `across` out of the scores.
            step = across + Q @ (inner[: len(along)] - across @ Q)
            return np.append(step / root[:d], inner[len(along) :])

        return in_row_space if is_wide(design) else solve

    def to_whitened(self, gradient: Array) -> Array:
        """A gradient in θ, in the Hessian's coordinates."""
        return np.asarray((self.whitening.basis.T @ gradient @ self.contrasts).T.ravel())

    def from_whitened(self, step: Array) -> Array:
        """A step in the Hessian's coordinates, as a change of θ."""
        parts = step.reshape(self.contrasts.shape[1], self.whitening.rank)
        return np.asarray(self.whitening.basis @ parts.T @ self.contrasts.T)

    def entry_hessian(self, losses: Losses, entries: Entries) -> Array:
        """∇² Σ cᵢ·loss in a few entries of θ."""
        return self.design.over_parts(lambda part: _entry_hessian(part, losses(part), entries))


def _contrasts(count: int) -> Array:
    """Helmert's, which are orthonormal."""
    return np.ones((1, 1)) if count == 1 else np.ascontiguousarray(linalg.helmert(count).T)


def _is_mistaken(at: Loss) -> Array:
    """Whether each row's own class fails to lead every other."""
    if at.n_outputs == 1:
        return np.asarray(~((2 * at.y - 1) * at.scores[:, 0] > 0))
    return np.asarray(np.count_nonzero(at.margins(at.y, at.scores) > 0, axis=1) < at.n_classes - 1)


def _logs(y: Array) -> Array:
    """The sum of the logarithms of the values above 0, and their number."""
    positive = y[y > 0]
    return np.array([np.log(positive).sum(), len(positive)])


def entries_of(chosen: Array) -> Entries:
    """The entries of θ where `chosen` is true."""
    outputs, columns = np.nonzero(chosen.T)
    return columns, outputs


def whitened_gram(
    part: Design, basis: Array, contrasts: Array, matrices: Callable[[slice], Array]
) -> Array:
    """Σ cᵢ·Sᵢ ⊗ zᵢzᵢᵀ, for the rows' symmetric `matrices` S and their whitened entries z."""
    m, r = contrasts.shape[1], basis.shape[1]

    def of_block(rows: slice) -> Array:
        Z, S = part.block_times(rows, basis), matrices(rows) * part.weight[rows, None, None]
        H = np.zeros((m * r, m * r))
        for a in range(m):
            weighted = (S[:, a, a:, None] * Z[:, None, :]).reshape(len(Z), (m - a) * r)
            H[a * r : (a + 1) * r, a * r :] = Z.T @ weighted
        return H

    pieces = spans(part.n_rows, min(4096, 2**21 // (m * max(r, m))))
    upper = np.triu(part.blocks.sum(of_block, pieces=pieces))
    return np.asarray(upper + np.triu(upper, 1).T)


def _entry_hessian(part: Design, at: Loss, entries: Entries) -> Array:
    (used, positions), size = np.unique(entries[0], return_inverse=True), len(entries[0])
    root_cost = np.sqrt(part.weight)[:, None]
    own = root_cost * np.sqrt(at.curvature)
    edges = np.searchsorted(entries[1], np.arange(at.n_outputs + 1))
    groups = [slice(start, stop) for start, stop in pairwise(edges)]

    def of_tile(A: Matrix, rows: slice) -> Array:
        columns, H = [A[:, positions[group]] for group in groups], np.zeros((size, size))
        if len(groups) > 1:
            scaled = list(map(scale_rows, columns, (root_cost[rows] * at.probabilities[rows]).T))
            M = sparse.hstack(scaled, format="csr") if sparse.issparse(A) else np.hstack(scaled)
            H -= dense(M.T @ M)
        for group, M in zip(groups, map(scale_rows, columns, own[rows].T), strict=True):
            H[group, group] = dense(M.T @ M)
        return H

    def of_block(rows: slice) -> Array:
        A, H = part.block(rows)[:, used], np.zeros((size, size))
        if part.is_sparse and A.nnz < _FILLED * A.shape[0] * A.shape[1]:
            return of_tile(A, rows)
        for tile in spans(A.shape[0], _TILE_ENTRIES // size):
            H += of_tile(dense(A[tile]), slice(rows.start + tile.start, rows.start + tile.stop))
        return H

    return part.blocks.sum(of_block)
