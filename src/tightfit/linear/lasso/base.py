"""What the lasso's estimators and its path share: reading data, penalties, fitting, verifying."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from tightfit.core.data import check_training_data
from tightfit.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_max_iter,
    check_number,
    check_tol,
    refuse,
)
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import LinearModel, present_rows
from tightfit.linear.lasso.columns import Columns
from tightfit.linear.lasso.problem import LassoProblem, Model, Penalty
from tightfit.linear.lasso.solver import MAX_ITER, LassoSolver
from tightfit.numerics.design import Design
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate


@contextmanager
def quiet_pool(n_jobs: int | None) -> Iterator[Workers]:
    """Workers for one call. Overflow is left to show in the certificate."""
    with thread_pool(n_jobs) as workers, np.errstate(all="ignore"):
        yield workers


def prepare(
    X: Matrix, y: Array, weight: Array, workers: Workers, *, intercept: bool, positive: bool
) -> list[LassoProblem]:
    """One problem for each target, on the rows that count."""
    X, y, weight = present_rows(X, y, weight / weight.max())
    design = Design(X, weight / weight.sum(), workers, intercept=intercept)
    targets = np.ascontiguousarray(y.reshape(len(y), -1).T)
    return [LassoProblem(design, target, positive) for target in targets]


def check_factors(penalty_factor: Any, n_features: int) -> Array:
    """One finite, non-negative factor for each column."""
    if penalty_factor is None:
        return np.ones(n_features)
    factors = _non_negative("penalty_factor", penalty_factor)
    if len(factors) != n_features:
        raise ValueError(
            f"penalty_factor has {len(factors)} values, but X has {n_features} columns."
        )
    return factors


def alpha_grid(alphas: Any, eps: Any, solver: LassoSolver, factors: Array) -> Array:
    """The given alphas, largest first, or that many from the least that selects nothing."""
    eps = check_number("eps", eps, above=0)
    if not isinstance(alphas, Integral):
        return np.sort(_non_negative("alphas", alphas))[::-1].copy()
    count = check_integer("alphas", alphas, at_least=1)
    largest = solver.largest_useful_l1(factors)
    if not 0 < largest < np.inf:
        return np.full(count, np.finfo(np.float64).resolution)
    return np.geomspace(largest, largest * eps, count)


def advice(out_of_iterations: bool) -> str:
    """Why a fit may have ended without a proof, and what to do."""
    if out_of_iterations:
        return "It ran out of iterations: raise max_iter."
    return (
        "Columns are nearly dependent, or values or offsets are too large for float64 to hold the "
        "optimum: raise alpha, drop such columns, or centre and scale the data."
    )


def _non_negative(name: str, given: Any) -> Array:
    allowed = "a list of finite numbers of at least 0"
    try:
        values = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        refuse(name, allowed, given)
    if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values >= 0)).all():
        refuse(name, allowed, given)
    return values


class SparseRegressor(RegressorMixin, LinearModel):
    """A linear regressor with an elastic-net penalty, however its strength was chosen."""

    fit_intercept: bool
    positive: bool
    penalty_factor: Any
    copy_X: bool
    selection: str
    max_iter: int | None
    tol: float

    def predict(self, X: Data) -> Array:
        """Xw + b, with a column for each target if there are several."""
        return self._scores(X)

    @property
    def sparse_coef_(self) -> Matrix:
        """`coef_` as a sparse array, with a row for each target."""
        return sparse.csr_array(np.atleast_2d(self.coef_))

    def _strengths(self) -> tuple[float, float]:
        """The fitted model's weights on ‖w‖₁ and on ‖w‖²/2."""
        raise NotImplementedError

    def _penalty(self) -> Penalty:
        factors = check_factors(self.penalty_factor, self.n_features_in_)
        return Penalty(*(strength * factors for strength in self._strengths()))

    def _limits(self) -> tuple[float, int]:
        check_flag("copy_X", self.copy_X)
        check_choice("selection", self.selection, ("cyclic", "random"))
        return check_tol(self.tol), check_max_iter(self.max_iter, MAX_ITER)

    def _read(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool
    ) -> tuple[Matrix, Array, Array]:
        several = self.__sklearn_tags__().target_tags.multi_output
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, multi_output=several, y_numeric=True
        )
        return X, check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), weight

    def _problems(self, X: Matrix, y: Array, weight: Array, workers: Workers) -> list[LassoProblem]:
        intercept = check_flag("fit_intercept", self.fit_intercept)
        positive = check_flag("positive", self.positive)
        return prepare(X, y, weight, workers, intercept=intercept, positive=positive)

    def _solve(
        self,
        problems: list[LassoProblem],
        columns: Columns,
        start: Array | None,
        progress: Progress,
    ) -> None:
        """Fit each target, store the results and certify them."""
        (tol, max_iter), penalty, solutions = self._limits(), self._penalty(), []
        for target, problem in enumerate(problems):
            solver = LassoSolver(problem, columns, max_iter, progress)
            if start is not None:
                solver.start_from(start[target])
            solutions.append(solver.solve(penalty, tol))
        counts, bounds = (
            [max(one.iterations, 1) for one in solutions],
            [one.bounds for one in solutions],
        )
        self._keep([one.model for one in solutions], bounds)
        self.n_iter_ = counts[0] if len(counts) == 1 else counts
        certificate = gap_certificate(bounds, tol, problems[-1].details)
        progress.say(certificate)
        self._record(certificate, advice(max(counts) >= max_iter))

    def _keep(self, models: list[Model], bounds: list[Bounds]) -> None:
        """Store each target's model and its gap."""
        coef, intercept = map(np.array, zip(*models, strict=True))
        gaps = np.array([max(one.primal - one.dual, 0.0) for one in bounds])
        single = len(models) == 1
        self.coef_ = coef[0] if single else coef
        self.intercept_ = float(intercept[0]) if single or not self.fit_intercept else intercept
        self.dual_gap_ = float(gaps[0]) if single else gaps

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        tol = check_tol(self.tol) if tol is None else tol
        parts, columns = [], None
        with quiet_pool(self.n_jobs) as workers:
            problems = self._problems(*self._read(X, y, sample_weight, reset=False), workers)
            penalty = self._penalty()
            for problem, *parameters in zip(
                problems, *self._parameters(len(problems)), strict=True
            ):
                model = Model(parameters[0], float(parameters[1]))
                bounds = problem.check(model, penalty, tol)
                if bounds.status(tol) != "certified":
                    columns = columns or Columns(problem.design)
                    solver = LassoSolver(problem, columns, MAX_ITER, Progress())
                    solver.start_from(model.coef)
                    for finer in (100, 10_000):
                        hint = solver.solve(penalty, tol / finer).hint
                        bounds = problem.check(model, penalty, tol, hint)
                        if bounds.status(tol) != "undecided":
                            break
                parts.append(bounds)
        return gap_certificate(parts, tol, problems[-1].details)

    def _check_state(self) -> None:
        width, counts = getattr(self, "n_features_in_", -1), getattr(self, "n_iter_", None)
        targets = (len(counts),) if isinstance(counts, list) else ()
        self._require_array("coef_", (*targets, width))
        if not isinstance(getattr(self, "intercept_", None), float):
            self._require_array("intercept_", targets or (1,))
        check_number("alpha_", getattr(self, "alpha_", None), at_least=0)
