"""What the estimators with a squared loss share: reading, solving and certifying, by target."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from tightfit.core.data import read_training_data
from tightfit.core.parameters import FLAG, MAX_ITER, NON_NEGATIVE
from tightfit.core.progress import Progress
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.base import LinearModel, fit_work, is_vector_like
from tightfit.linear.inverse_hessian import dependent_columns
from tightfit.linear.lasso.solver import LassoSolver
from tightfit.linear.least_squares.gram_solver import suits_gram
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem, Model
from tightfit.linear.least_squares.solver import (
    ITERATION_LIMIT,
    LeastSquaresFit,
    quick_fits,
    solve_ridge,
)
from tightfit.linear.summary import feature_names
from tightfit.numerics.design import Design
from tightfit.numerics.row_source import GivenRows, RowSource
from tightfit.numerics.whitening import WIDEST_DIRECT
from tightfit.proof.certificate import Certificate
from tightfit.proof.gap import gap_certificate
from tightfit.proof.subject import describe

_MOST_NAMED = 8
_RANK = "The {} columns have rank {}. Constant or dependent, to within rounding: {}."
_RANK_IN_DOUBT = (
    "The rank is in doubt: columns are nearly dependent, or a few rows outweigh the rest."
)
_ASSUMPTION = "assuming that the dependence among {} is exact, which is shown only to rounding, {}"


@dataclass(eq=False, repr=False, kw_only=True)
class LeastSquaresModel(RegressorMixin, LinearModel):
    """A model that solves a `LeastSquaresProblem` for each target."""

    fit_intercept: bool = True
    tol: float = 1e-6
    n_jobs: int | None = None
    verbose: bool | int = False

    _parameter_rules: ClassVar = {
        "tol": NON_NEGATIVE,
        "max_iter": MAX_ITER,
        "copy_X": FLAG,
        "positive": FLAG,
    }
    # What a model also reports, and its certificate does not check.
    _not_covered: ClassVar[tuple[str, ...]] = ()
    _drops_empty_columns: ClassVar[bool] = True

    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Fit and certify. y has one value for each row, or a column for each target."""
        return self._fit(X, y, sample_weight)

    def predict(self, X: Data) -> Array:
        """Xw + b, with a column for each target if there are several."""
        return self._scores(X)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R², the share of y's variance that the predictions explain."""
        predicted = self.predict(X)
        # scikit-learn's checks of a plain vector cost as much as a small fit.
        if sample_weight is None and predicted.ndim == 1 and is_vector_like(y, predicted, "fiu"):
            values = np.asarray(y, np.float64)
            with np.errstate(all="ignore"):
                errors, spread = values - predicted, values - values.sum() / len(values)
                if math.isfinite(unexplained := (errors @ errors) / (spread @ spread)):
                    return float(1 - unexplained)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def _fit(self, X: Data, y: Data, sample_weight: Data) -> Self:
        with self._rows(X, y, sample_weight, reset=True) as rows:
            self._fit_rows(rows)
        return self

    def _problems(self, problem: LeastSquaresProblem) -> list[LeastSquaresProblem]:
        """The unpenalised problem of all targets, split into those that share a penalty."""
        return [problem]

    def _objective(self) -> str:
        return "squared error"

    def _fit_rows(self, rows: RowSource) -> None:
        raise NotImplementedError

    @contextmanager
    def _rows(self, X: Data, y: Data, sample_weight: Data, *, reset: bool) -> Iterator[GivenRows]:
        """The rows of one call, during which overflow is left to show in the certificate."""
        data = read_training_data(self, X, y, sample_weight, reset=reset)
        with thread_pool(self.n_jobs, fit_work(data)) as workers, np.errstate(all="ignore"):
            coef = None if reset else getattr(self, "coef_", None)
            yield GivenRows(data, workers, coef, self._drops_empty_columns)

    def _unpenalised(self, rows: RowSource) -> LeastSquaresProblem:
        return unpenalised_problem(rows, self.fit_intercept, getattr(self, "positive", False))

    def _solve(
        self, whole: LeastSquaresProblem, y_shape: tuple[int, ...], start: Array | None = None
    ) -> LeastSquaresFit:
        """Set `coef_` and `intercept_`, in scikit-learn's shapes."""
        limit, progress = self._iteration_limit(), Progress(type(self).__name__, self.verbose)
        start = None if start is None else whole.columns.narrow(start)
        tol = self._gap_tol
        fit = self._each_problem(whole, lambda one: minimise(one, tol, limit, progress, start))
        coef, intercept = whole.columns.widen(fit.model[0]), fit.model[1]
        self.coef_ = coef[0] if len(coef) == 1 else coef
        self.intercept_ = intercept if y_shape and self.fit_intercept else intercept[0]
        return fit

    def _end_fit(self, rows: RowSource, whole: LeastSquaresProblem, fit: LeastSquaresFit) -> None:
        certificate = self._certificate(rows, whole, fit, self._gap_tol)
        Progress(type(self).__name__, self.verbose).say(certificate)
        ran_out = not certificate.ok and fit.iterations.max() >= self._iteration_limit()
        self._record(certificate, advice(whole.design, ran_out))

    def _iteration_limit(self) -> int:
        given = getattr(self, "max_iter", None)
        return ITERATION_LIMIT if given in (None, -1) else int(given)

    def _certify(self, X: Data, y: Data, sample_weight: Data, tol: float | None) -> Certificate:
        with self._rows(X, y, sample_weight, reset=False) as rows:
            return self._certify_rows(rows, tol)

    def _certify_rows(self, rows: RowSource, tol: float | None) -> Certificate:
        whole, tol = self._unpenalised(rows), tol or self._gap_tol
        return self._certificate(rows, whole, self._judge(whole, tol), tol)

    def _judge(self, whole: LeastSquaresProblem, tol: float) -> LeastSquaresFit:
        """The bounds of this model, with the best model that the checker was shown."""
        coef, intercept = self._parameters(len(whole.targets))
        model = whole.columns.narrow(coef), intercept
        fit = self._each_problem(whole, lambda one: judge(one, model, tol))
        return replace(fit, model=(whole.columns.widen(fit.model[0]), fit.model[1]))

    def _each_problem(
        self, whole: LeastSquaresProblem, work: Callable[[LeastSquaresProblem], LeastSquaresFit]
    ) -> LeastSquaresFit:
        """The results of `work`, in the targets' order. Only ridge's solver takes several."""
        problems, split = [], self._problems(whole)
        if len(whole.targets) == 1:
            return work(split[0])
        for problem in split:
            groups = [problem.targets] if problem.is_ridge else problem.targets[:, None]
            problems += [problem.but(targets=targets) for targets in groups]
        fits = [work(problem) for problem in problems]
        order = np.argsort(np.concatenate([problem.targets for problem in problems]))
        parts = zip(*((*fit.model, fit.iterations, fit.bounds) for fit in fits), strict=True)
        coef, intercept, iterations, bounds = (np.concatenate(part)[order] for part in parts)
        return LeastSquaresFit((coef, intercept), list(bounds), fits[-1].method, iterations)

    def _certificate(
        self, rows: RowSource, whole: LeastSquaresProblem, fit: LeastSquaresFit, tol: float
    ) -> Certificate:
        certificate, d = gap_certificate(fit.bounds, tol), self.n_features_in_
        penalised = all(np.count_nonzero(one.l1 + one.l2) for one in self._problems(whole))
        if not penalised and whole.design.width <= WIDEST_DIRECT:
            rank, note = whole.whitening.rank - whole.design.intercept, ""
            if rank < d:
                dependent = dependent_columns(whole.design, whole.whitening)
                note = _RANK.format(d, rank, self._listed(dependent))
            certificate = certificate._with(rank=rank, note=note)
        if "rank_in_doubt" in whole.findings and certificate.status == "undecided":
            certificate = certificate._with(note=_RANK_IN_DOUBT)
        objective = self._objective() + (", coefficients >= 0" if whole.positive else "")
        return describe(
            self._with_assumption(certificate, whole),
            objective if self.fit_intercept else f"{objective}, no intercept",
            rows,
            no_better_than_constant=fit.is_no_better_than_constant,
            not_covered=self._not_covered,
        )

    def _with_assumption(self, found: Certificate, problem: LeastSquaresProblem) -> Certificate:
        """The certificate, whose claim names any dependence that its bound took for exact."""
        if "assumed" not in problem.findings:
            return found
        if found.status == "undecided":
            # An assumption that certifies nothing is not worth making, and 0 needs none.
            return replace(found, dual=0.0, value=1.0)
        assumed = problem.findings["assumed"]
        assumed = assumed if problem.columns.places is None else problem.columns.places[assumed]
        claim = _ASSUMPTION.format(self._listed(assumed), found._claim())
        # A refutation shows a better model, and rests on no bound.
        wording = {} if found.status == "refuted" else {"claim": claim}
        return found._with(assumes_dependence=True, **wording)

    def _listed(self, columns: Array) -> str:
        names = feature_names(self, columns[:_MOST_NAMED].tolist())
        rest = len(columns) - _MOST_NAMED
        shown = ", ".join(map(ascii, names))
        return shown + f" and {rest:,} more" * (rest > 0)

    def _check_state(self) -> None:
        targets = np.shape(getattr(self, "coef_", 0))[:-1][:1]
        self._require_array("coef_", (*targets, getattr(self, "n_features_in_", -1)))
        self._check_per_target("intercept_")

    def _check_per_target(self, *names: str) -> None:
        """Raise ValueError unless each is a float, or has an entry for each target."""
        for name in names:
            if not isinstance(getattr(self, name, None), float):
                self._require_array(name, (len(np.atleast_2d(self.coef_)),))


def unpenalised_problem(
    rows: RowSource, intercept: bool, positive: bool = False
) -> LeastSquaresProblem:
    """The problem of all targets, if float64 can hold the squares of those that are not zero."""
    design, y = rows.design(intercept=bool(intercept)), rows.y_moments
    each = zip(y.varies.tolist(), y.mean.tolist(), y.variance.tolist(), strict=True)
    if not all(
        1e-280 < y.weight * (variance + mean * mean) < 1e300
        for varies, mean, variance in each
        if varies or mean
    ):
        raise ValueError(
            "The weighted sum of y's squares must lie between 1e-280 and 1e300, for float64 to "
            "hold the objective. Use another unit for y, or rescale sample_weight."
        )
    zero = np.zeros(design.n_features)
    targets, positive = np.arange(len(y.mean)), bool(positive)
    return LeastSquaresProblem(design, y, targets, zero, zero, positive, columns=rows.columns)


def judge(problem: LeastSquaresProblem, model: Model, tol: float) -> LeastSquaresFit:
    """The bounds of the problem's rows of `model`, with the solver's hint if one was needed."""
    own = model[0][problem.targets], model[1][problem.targets]
    fit = LeastSquaresFit(own, problem.check(own, tol), "none", np.zeros(len(own[1])))
    if fit.is_certified(tol):
        return fit
    hint = minimise(problem, tol / 1000, ITERATION_LIMIT, Progress(), model[0])
    return replace(hint, bounds=problem.check(own, tol, hint.model, hint.correction))


def advice(design: Design, out_of_iterations: bool) -> str:
    """Why a fit may have ended without a proof, and what to do."""
    if out_of_iterations:
        return "It ran out of iterations: raise max_iter."
    if design.is_sparse and design.width > WIDEST_DIRECT:
        return "Sparse data this wide can be certified only with a penalty, such as Ridge's."
    return (
        "Columns are nearly dependent, or values or offsets are too large for float64 to hold the "
        "optimum: drop such columns and any rows of fill values, centre and scale the data, or use "
        "a larger penalty or tol."
    )


def minimise(
    problem: LeastSquaresProblem, tol: float, max_iter: int, progress: Progress, coef: Array | None
) -> LeastSquaresFit:
    """The solver that suits the problem, from `coef` if it can. Never worse than a constant."""
    start = None if coef is None else coef[problem.targets[0]]
    if problem.is_penalised and suits_gram(problem):
        progress.update("minimising the objective on the Gram matrix")
        # Without an L1 term, a start would only add its rounding to the result.
        first = start if np.count_nonzero(problem.l1) else None
        [found] = quick_fits(problem, problem.l1[None], problem.l2[None], tol, max_iter, first)
        if found and found.bounds[0].primal <= problem.unit * problem.variation[0] * (1 + 1e-12):
            return found
    if problem.is_ridge:
        fit = solve_ridge(problem, tol, progress, max_iter)
    else:
        fit = LassoSolver(problem, max_iter, progress, start).solve(tol)
    limits = zip(fit.bounds, problem.variation.tolist(), strict=True)
    if all(part.primal <= problem.unit * variation for part, variation in limits):
        return fit
    constant = problem.constant
    return fit.or_better(replace(fit, model=constant, bounds=problem.check(constant, tol)))
