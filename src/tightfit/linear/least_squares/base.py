"""What LinearRegression, Ridge and RidgeCV share: reading, solving and certifying, by target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

from tightfit.core.data import check_training_data
from tightfit.core.parameters import check_flag, check_tol
from tightfit.core.progress import Progress
from tightfit.core.threads import Workers, thread_pool
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.base import LinearModel, present_rows
from tightfit.linear.least_squares.problem import RidgeProblem
from tightfit.linear.least_squares.solver import solve_ridge
from tightfit.linear.summary import column_names
from tightfit.numerics.design import Design
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import Bounds, gap_certificate

MAX_ITER = 20_000

# Makes the problem of a design, some columns of y, their alpha, and `positive`.
Pose = Callable[[Design, Array, float, bool], RidgeProblem]


@dataclass(frozen=True)
class Fit:
    """What a fit leaves beside the coefficients. `problem` and `method` are the last alpha's."""

    certificate: Certificate
    objectives: Array
    iterations: Array
    method: str
    problem: RidgeProblem


class LeastSquaresModel(MultiOutputMixin, RegressorMixin, LinearModel):
    """A model that minimises ‖y − Xw − b‖² + α‖w‖² for each target."""

    fit_intercept: bool
    tol: float

    def predict(self, X: Data) -> Array:
        """Xw + b, with a column for each target if there are several."""
        return self._scores(X)

    def _fit_design(self, design: Design, y: Array, pose: Pose = RidgeProblem) -> Self:
        """The fit, once the data has been read."""
        raise NotImplementedError

    def _alphas(self, n_targets: int) -> Array:
        """Each target's penalty."""
        raise NotImplementedError

    def _is_positive(self) -> bool:
        return False

    def _read(
        self, X: Data, y: Data, sample_weight: Data, workers: Workers, *, reset: bool
    ) -> tuple[Design, Array]:
        X, y, weight = self._check_data(X, y, sample_weight, reset=reset)
        return regression_design(X, y, weight, workers, self.fit_intercept)

    def _check_data(
        self, X: Data, y: Data, sample_weight: Data, *, reset: bool
    ) -> tuple[Matrix, Array, Array]:
        X, y, weight = check_training_data(
            self, X, y, sample_weight, reset=reset, multi_output=True, y_numeric=True
        )
        return X, check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"), weight

    def _solve(
        self,
        design: Design,
        y: Array,
        tol: float,
        max_iter: int,
        progress: Progress,
        pose: Pose = RidgeProblem,
    ) -> Fit:
        """Set `coef_` and `intercept_`."""
        n_targets = y.size // len(y)
        coef, intercept = np.empty((n_targets, design.n_features)), np.empty(n_targets)
        iterations = np.empty(n_targets, dtype=np.int32)
        verdict = _Verdict(column_names(self) if hasattr(self, "feature_names_in_") else None)
        for targets, problem in self._problems(design, y, pose):
            solution = solve_ridge(problem, tol, max_iter, progress)
            coef[targets], intercept[targets] = solution.model
            iterations[targets] = solution.iterations
            verdict.add(targets, solution.bounds, problem)
        self.coef_ = coef[0] if n_targets == 1 else coef
        self.intercept_ = float(intercept[0]) if y.ndim == 1 else intercept
        if not design.intercept:
            self.intercept_ = 0.0
        certificate = verdict.certificate(tol)
        progress.say(certificate)
        objectives = np.array([part.primal for part in verdict.parts()])
        return Fit(certificate, objectives, iterations, solution.method, problem)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        with thread_pool(self.n_jobs) as workers:
            return self._certify_design(*self._read(X, y, sample_weight, workers, reset=False), tol)

    def _certify_design(
        self, design: Design, y: Array, tol: float | None, pose: Pose = RidgeProblem
    ) -> Certificate:
        tol = check_tol(self.tol) if tol is None else tol
        verdict = _Verdict(column_names(self) if hasattr(self, "feature_names_in_") else None)
        coef, intercept = self._parameters(y.size // len(y))
        for targets, problem in self._problems(design, y, pose):
            model = coef[targets], intercept[targets]
            verdict.add(targets, decide(problem, model, tol), problem)
        return verdict.certificate(tol)

    def _problems(
        self, design: Design, y: Array, pose: Pose = RidgeProblem
    ) -> Iterator[tuple[Array, RidgeProblem]]:
        """One problem for each distinct alpha, with the positions of its targets."""
        Y = y.reshape(len(y), -1)
        alphas, positive = self._alphas(Y.shape[1]), self._is_positive()
        for alpha in np.unique(alphas):
            targets = np.flatnonzero(alphas == alpha)
            with np.errstate(all="ignore"):
                problem = pose(design, Y[:, targets], float(alpha), positive)
            yield targets, problem

    def _advice(self, design: Design) -> str:
        unpenalised = not self._alphas(len(np.atleast_2d(self.coef_))).all()
        if design.is_sparse and design.width > WIDEST_DIRECT and unpenalised:
            return (
                "Sparse data this wide can be certified only with a penalty: use Ridge with alpha "
                "above 0."
            )
        return (
            "Columns are nearly dependent, or values or offsets are too large for float64 to hold "
            "the optimum: drop such columns and any rows of fill values, centre and scale the "
            "data, or use Ridge with a larger alpha."
        )

    def _check_coefficients(self) -> int:
        """The number of targets, if the loaded `coef_` and `intercept_` fit together."""
        width = getattr(self, "n_features_in_", -1)
        several = np.ndim(getattr(self, "coef_", 0)) == 2
        coef = self._require_array("coef_", (None, width) if several else (width,))
        n_targets = len(coef) if several else 1
        if not isinstance(getattr(self, "intercept_", None), float):
            self._require_array("intercept_", (n_targets,))
        return n_targets


def regression_design(
    X: Matrix, y: Array, weight: Array, workers: Workers, fit_intercept: bool
) -> tuple[Design, Array]:
    """The design and the targets of the rows that count, if float64 can hold their squares."""
    X, y, weight = present_rows(X, y, weight)
    with np.errstate(all="ignore"):
        squares = weight @ y**2
    check_squares(squares, y.any(axis=0))
    return Design(X, weight, workers, intercept=check_flag("fit_intercept", fit_intercept)), y


def check_squares(squares: Array, nonzero: Any) -> None:
    """Raise ValueError unless float64 can hold the squares of each target that is not all zero."""
    if (nonzero & ~((squares > 1e-280) & (squares < 1e300))).any():
        raise ValueError(
            "The weighted sum of y's squares must lie between 1e-280 and 1e300, for float64 to "
            "hold the objective. Use another unit for y, or rescale sample_weight."
        )


def decide(problem: RidgeProblem, model: tuple[Array, Array], tol: float) -> list[Bounds]:
    """The checker's bounds; with the solver's point as a hint, where they do not certify."""
    bounds = problem.check(model, tol)
    if all(part.status(tol) == "certified" for part in bounds):
        return bounds
    return problem.check(model, tol, solve_ridge(problem, tol / 100, MAX_ITER, Progress()).model)


class _Verdict:
    """Collects the targets' bounds, which arrive grouped by alpha."""

    def __init__(self, names: list[str] | None) -> None:
        self._names = names
        self._bounds: dict[int, Bounds] = {}
        self._details: dict[str, Any] = {}

    def add(self, targets: Array, bounds: list[Bounds], problem: RidgeProblem) -> None:
        self._bounds.update(zip(targets.tolist(), bounds, strict=True))
        self._details.update(problem.details(self._names))

    def parts(self) -> list[Bounds]:
        return [self._bounds[target] for target in sorted(self._bounds)]

    def certificate(self, tol: float) -> Certificate:
        return gap_certificate(self.parts(), tol, self._details)
