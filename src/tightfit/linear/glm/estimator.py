"""What estimators on this engine share: fitting and verifying, from any source of rows."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from tightfit.core import parameters
from tightfit.core.data import read_training_data
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Data
from tightfit.linear.base import LinearModel
from tightfit.linear.glm.problem.check import CheckedModel, GLMProblem
from tightfit.linear.glm.problem.objective import Model
from tightfit.linear.glm.solver import MAX_ITER, examine, solve_glm
from tightfit.numerics.newton import History
from tightfit.numerics.row_source import MemoryRows, RowSource
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.certificate import Certificate
from tightfit.proof.subject import describe

# scikit-learn's names for solvers of any generalised linear model. All run Newton's method here.
SOLVERS = ("auto", "lbfgs", "newton-cg", "newton-cholesky", "newton-cd", "newton-cd-gram")


class GeneralisedLinearModel(LinearModel):
    """A subclass defines `_problem`, `_objective_words`, and `_keep` to store what was found."""

    tol: float
    max_iter: int | None
    warm_start: bool
    verbose: bool | int
    _parameter_rules: ClassVar = {"tol": parameters.POSITIVE, "max_iter": parameters.MAX_ITER}

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify."""
        data = read_training_data(self, X, y, sample_weight, reset=True)
        with thread_pool(self.n_jobs) as workers:
            self._fit_rows(MemoryRows(data, workers))
        return self

    def _problem(self, rows: RowSource) -> GLMProblem:
        raise NotImplementedError

    def _objective_words(self) -> str:
        raise NotImplementedError

    def _keep(self, problem: GLMProblem, found: CheckedModel, history: History) -> None:
        raise NotImplementedError

    def _solver(self, rows: RowSource) -> Callable[..., CheckedModel]:
        return solve_glm

    def _not_covered(self) -> list[str]:
        return []

    def _fit_rows(self, rows: RowSource) -> None:
        solve, problem = self._solver(rows), self._problem(rows)
        max_iter = parameters.check_max_iter(self.max_iter, MAX_ITER)
        progress = Progress(type(self).__name__, self.verbose)
        history = History(progress)
        found = solve(problem, self.tol, max_iter, history, self._start(problem))
        self._keep(problem, found, history)
        certificate = self._described(found, rows)
        progress.say(certificate)
        # Newton's method needs the default limit only where more steps would not help either.
        exhausted = history.iterations >= max_iter and (max_iter < MAX_ITER or solve != solve_glm)
        self._record(certificate, self._advice(problem, found, exhausted))

    def _start(self, problem: GLMProblem) -> Model | None:
        shape = np.shape(getattr(self, "coef_", 0))
        fits = (1, *shape)[-2:] == (problem.n_outputs, self.n_features_in_)
        return self._parameters(problem.n_outputs) if self.warm_start and fits else None

    def _advice(self, problem: GLMProblem, found: CheckedModel, exhausted: bool) -> str:
        if "separation" in found.certificate.details:
            return "The size of the coefficients means nothing; use a penalty."
        if exhausted:
            return "It ran out of iterations: raise max_iter."
        if not (problem.penalised or problem.can_factorise):
            return f"Without a penalty, at most {WIDEST_DIRECT:,} unknowns can be certified."
        return (
            "Some rows are fitted almost perfectly, columns are nearly dependent, or weights or "
            "offsets are too large for float64 to hold the optimum: raise the penalty, drop such "
            "columns, or centre and scale the data."
        )

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        data = read_training_data(self, X, y, sample_weight, reset=False)
        with thread_pool(self.n_jobs) as workers:
            return self._certify_rows(MemoryRows(data, workers), tol)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        return self._examine(rows, tol or self.tol)[0]

    def _examine(self, rows: RowSource, tol: float) -> tuple[Certificate, Model]:
        """The certificate, and the best model that the checker was shown."""
        problem = self._problem(rows)
        found, best = examine(problem, self._parameters(problem.n_outputs), tol)
        return self._described(found, rows), best

    def _described(self, found: CheckedModel, rows: RowSource) -> Certificate:
        return describe(
            found.certificate,
            self._objective_words(),
            rows,
            no_better_than_constant=found.no_better_than_constant,
            not_covered=self._not_covered(),
        )


def penalty_words(strength: str, l1_ratio: float) -> str:
    """A penalty's name in a certificate, such as "L2 penalty with C=1"."""
    names = {0.0: "L2 penalty", 1.0: "L1 penalty"}
    return f"{names.get(l1_ratio, f'elastic net of l1_ratio={l1_ratio:g}')} with {strength}"
