"""The elastic net and the lasso: for one penalty, along a path of them, or cross-validated."""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from tightfit.core.data import TrainingData, check_matrix
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import COUNT, NON_NEGATIVE, Rule, check_number, choice, number, refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.lasso.solver import LassoSolver
from tightfit.linear.least_squares.base import LeastSquaresModel, advice
from tightfit.linear.least_squares.gram_solver import suits_gram
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.linear.least_squares.solver import (
    ITERATION_LIMIT,
    LeastSquaresFit,
    centred_squares,
    quick_fits,
)
from tightfit.linear.search import CrossValidated, each_of, folds
from tightfit.numerics.row_blocks import row_products
from tightfit.numerics.row_source import RowSource

_LIGHT, _RATIO = 0.01, number(at_least=0, at_most=1)
# Fits of a path are checked together, as many as have this many scores or coefficients.
_ENTRIES_PER_CHECK = 2**20


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetModel(LeastSquaresModel):
    """A linear regressor with an elastic-net penalty, however its strength is chosen."""

    precompute: Any = False
    max_iter: int | None = ITERATION_LIMIT
    copy_X: bool = True
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"
    penalty_factor: Any = None

    _parameter_rules: ClassVar = {
        "alpha": NON_NEGATIVE | choice("scale"),
        "l1_ratio": _RATIO,
        "selection": choice("cyclic", "random"),
    }

    @property
    def sparse_coef_(self) -> Matrix:
        """`coef_` as a sparse array, with a row for each target."""
        return sparse.csr_array(np.atleast_2d(self.coef_))

    def _strength(self) -> tuple[float, float]:
        """α and ρ of the fitted model. The bounds hold for no negative penalty."""
        alpha, ratio = getattr(self, "alpha", "chosen"), getattr(self, "l1_ratio", 1.0)
        if isinstance(alpha, str):
            alpha = NON_NEGATIVE.check("alpha_", self.alpha_)
        if isinstance(ratio, Real):
            return alpha, float(_RATIO.check("l1_ratio", ratio))
        return alpha, _RATIO.check("l1_ratio_", getattr(self, "l1_ratio_", math.nan))

    def _factors(self) -> Array:
        if self.penalty_factor is None:
            return np.ones(self.n_features_in_)
        factors = _non_negative_list("penalty_factor", self.penalty_factor)
        if len(factors) != self.n_features_in_:
            refuse("penalty_factor", f"{self.n_features_in_} values, one for each column", factors)
        return factors

    def _unpenalised(self, rows: RowSource) -> LeastSquaresProblem:
        """The loss is half the mean square, so P is 2n times the objective."""
        return super()._unpenalised(rows).but(unit=0.5 / rows.total_weight)

    def _problems(self, problem: LeastSquaresProblem) -> list[LeastSquaresProblem]:
        alpha, ratio = self._strength()
        strengths = alpha * problem.design.total_weight * problem.columns.narrow(self._factors())
        if not math.isfinite(2 * strengths.max()):
            refuse("alpha", "small enough for float64 to hold it times the total weight", alpha)
        return [problem.but(l1=strengths * ratio, l2=strengths * (1 - ratio))]

    def _objective(self) -> str:
        alpha, ratio = self._strength()
        penalty = "L1 penalty with" if ratio == 1 else f"elastic net with l1_ratio={ratio:g} and"
        factors = " times penalty_factor" * (self.penalty_factor is not None)
        return f"half the mean squared error, {penalty} alpha={alpha:g}{factors}"

    def _largest_useful_alpha(self, problem: LeastSquaresProblem) -> float:
        """The least α at which the lasso keeps every penalised coefficient at zero."""
        solver = LassoSolver(problem, ITERATION_LIMIT, Progress(), None)
        factors = problem.columns.narrow(self._factors())
        return solver.largest_useful_l1(factors) / problem.design.total_weight

    def _fit_at_alpha(
        self, rows: RowSource, whole: LeastSquaresProblem, start: Array | None
    ) -> None:
        fit = self._solve(whole, rows.y_shape, start)
        gaps, counts = _absolute_gaps(fit), np.maximum(fit.iterations, 1).tolist()
        self.dual_gap_: Any = gaps if len(gaps) > 1 else float(gaps[0])
        self.n_iter_ = counts if len(counts) > 1 else counts[0]
        self._end_fit(rows, whole, fit)

    def _check_state(self) -> None:
        super()._check_state()
        check_number("alpha_", getattr(self, "alpha_", None), at_least=0)


@dataclass(eq=False, repr=False)
class ElasticNet(MultiOutputMixin, ElasticNetModel):
    """Minimises ‖y − Xw − b‖²/2n + αρ‖w‖₁ + α(1 − ρ)‖w‖²/2, and proves it.

    Parameters
    ----------
    alpha : float or "scale", default=1.0
        α. Zero gives least squares. "scale" takes a light penalty in the data's own units: the L1
        term is at most 1% of what would zero every coefficient, and the L2 term at most 1% of
        the median column's variance.
    l1_ratio : float, default=0.5
        ρ, from 0 (ridge) to 1 (lasso).
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    max_iter : int, default=100_000
        The limit on passes over a working set, and steps of the exact method, for each target.
    tol : float, default=1e-6
        The relative duality gap that the certificate has to reach.
    warm_start : bool, default=False
        Whether to start from the last fit's coefficients.
    positive : bool, default=False
        Whether to keep every coefficient at or above zero.
    penalty_factor : array of shape (n_features,), optional
        Multiplies both penalties, column by column. Zero leaves a column unpenalised.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, with no effect. X is never changed.
    n_jobs : int, optional
        Threads; by default every usable core.
    verbose : bool, default=False
        Whether to show progress on standard error.

    Attributes
    ----------
    coef_ : array of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or array of shape (n_targets,)
    alpha_ : float
        The α that was used.
    dual_gap_ : float or array of shape (n_targets,)
        The absolute duality gap.
    n_iter_ : int or list of int
    certificate_ : Certificate
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    warm_start: bool = False

    # scikit-learn would otherwise offer to route `check_input` as metadata.
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fit each target on its own, and certify. Input is checked whatever `check_input` is."""
        return self._fit(X, y, sample_weight)

    def _fit_rows(self, rows: RowSource) -> None:
        whole, start = self._unpenalised(rows), None
        if self.warm_start and hasattr(self, "coef_"):
            start = np.atleast_2d(np.asarray(self.coef_, dtype=np.float64))
            if start.shape != (shape := (len(whole.targets), self.n_features_in_)):
                raise ValueError(f"warm_start needs a coef_ of shape {shape}, not {start.shape}.")
        self.alpha_ = self._light_alpha(whole) if isinstance(self.alpha, str) else float(self.alpha)
        self._fit_at_alpha(rows, whole, start)

    def _light_alpha(self, whole: LeastSquaresProblem) -> float:
        design, ratio, limits = whole.design, self.l1_ratio, []
        factors = whole.columns.narrow(self._factors())
        if ratio > 0:
            each = (whole.but(targets=targets) for targets in whole.targets[:, None])
            limits = [self._largest_useful_alpha(problem) / ratio for problem in each]
        penalised = design.varies[: len(factors)] & (factors > 0)
        if ratio < 1 and penalised.any():
            variances = centred_squares(design) * design.scale**2 / design.total_weight
            limits.append(float(np.median((variances / factors)[penalised])) / (1 - ratio))
        return _LIGHT * min((limit for limit in limits if 0 < limit < np.inf), default=1.0)


@dataclass(eq=False, repr=False)
class Lasso(ElasticNet):
    """Minimises ‖y − Xw − b‖²/2n + α‖w‖₁, and proves it.

    This is `ElasticNet` with `l1_ratio=1`, and has its other parameters and its attributes.
    """

    l1_ratio: float = field(default=1.0, init=False)


def _non_negative_list(name: str, given: Any) -> Array:
    """`given` as an array, if it is a list of finite numbers of at least zero."""
    values = np.asarray(given)
    is_list = values.ndim == 1 and len(values) and values.dtype.kind in "biuf"
    if not (is_list and (np.isfinite(values) & (values >= 0)).all()):
        refuse(name, "a list of finite numbers of at least 0", given)
    return values.astype(np.float64)


def lasso_path(
    X: Data,
    y: Data,
    *,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: Any = None,
    precompute: Any = "auto",
    Xy: Data = None,
    copy_X: bool = True,
    coef_init: Data = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    sample_weight: Data = None,
    penalty_factor: Any = None,
    tol: float = 1e-6,
    max_iter: int | None = ITERATION_LIMIT,
    random_state: Any = None,
    selection: str = "cyclic",
    do_screening: bool = True,
    check_input: bool = True,
    n_jobs: int | None = None,
) -> tuple[Any, ...]:
    """Minimise ‖y − Xw‖²/2n + α‖w‖₁, with no intercept, for each α. Each fit is certified.

    Parameters
    ----------
    alphas : int or array, optional
        The penalties, or how many to take (by default `n_alphas`). They then fall geometrically
        from the least α that zeroes every coefficient to `eps` times that.
    coef_init : array of shape (n_features,), optional
        Where the first fit starts.
    return_n_iter : bool, default=False
        Whether to return the iteration counts too.
    positive, sample_weight, penalty_factor, tol, max_iter, n_jobs, verbose
        As for `Lasso`.
    precompute, Xy, copy_X, random_state, selection, do_screening, check_input
        Accepted as in scikit-learn, with no effect.

    Returns
    -------
    alphas : array of shape (n_alphas,), largest first
    coefs : array of shape (n_features, n_alphas)
    dual_gaps : array of shape (n_alphas,)
        Proven bounds on each objective's distance from its optimum. Where α is 0 or all but, they
        take columns that are dependent to within rounding for exactly so.
    n_iters : list of int, if asked for
    """
    model = Lasso(fit_intercept=False, positive=positive, penalty_factor=penalty_factor, tol=tol)
    model.set_params(max_iter=max_iter, selection=selection, n_jobs=n_jobs)._check_rules()
    with model._rows(X, y, sample_weight, reset=True) as rows:
        problem, d = model._unpenalised(rows), model.n_features_in_
        if len(problem.targets) > 1:
            raise ValueError(
                f"y has {len(problem.targets)} targets, for which scikit-learn's lasso_path solves "
                "the multi-task lasso. That is not implemented: call it once for each target."
            )
        if coef_init is not None:
            coef_init = check_matrix(coef_init, "coef_init", ensure_2d=False).ravel()
            if len(coef_init) != d:
                raise ValueError(f"coef_init has {len(coef_init)} values, but X has {d} columns.")
            coef_init = rows.columns.narrow(coef_init)
        path = _Path(model, problem, n_alphas if alphas is None else alphas, eps, np.ones(1))
        coefs, gaps, counts = np.zeros((d, path.alphas.size)), np.empty(path.alphas.size), []
        for k, fit in enumerate(path.follow(problem, Progress("lasso_path", verbose), coef_init)):
            coefs[:, k], gaps[k] = rows.columns.widen(fit.model[0][0]), _absolute_gaps(fit)[0]
            counts.append(int(fit.iterations[0]))
    path.warn("on the lasso path")
    results = path.alphas[0], coefs[None] if rows.y_shape else coefs, gaps
    return (*results, counts) if return_n_iter else results


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(CrossValidated, ElasticNetModel):
    """The elastic net, with α and ρ chosen by cross-validation. The final fit is certified.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
        The ρ to try. Zero needs a list of `alphas`.
    alphas : int or array, default=100
        The penalties to try, or how many. They then fall geometrically from the least α that
        zeroes every coefficient to `eps` times that.
    eps : float, default=1e-3
    cv : int, splitter or list of (train, test) indices, optional
        By default five folds of consecutive rows.
    fit_intercept, positive, penalty_factor, max_iter, tol, n_jobs, verbose
        As for `Lasso`.
    precompute, copy_X, random_state, selection
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The α and ρ with the least mean squared error over the folds.
    alphas_ : array of shape (n_alphas,), or with a row for each of several ρ
    mse_path_ : array of shape (n_alphas, n_folds), or one for each of several ρ
    coef_, intercept_, dual_gap_, n_iter_, certificate_
        Of the fit to all rows, as for `Lasso`.

    Examples
    --------
    >>> from tightfit import ElasticNetCV
    >>> X, y = [[0], [1], [2], [3]] * 3, [0, 1, 2, 3] * 3
    >>> ElasticNetCV(l1_ratio=[0.5, 1], cv=3).fit(X, y).l1_ratio_
    1.0
    """

    l1_ratio: Any = 0.5
    eps: float = 1e-3
    alphas: Any = 100
    cv: Any = None
    precompute: Any = "auto"

    _not_covered = ("the choice of alpha",)
    _parameter_rules: ClassVar = {"l1_ratio": Rule("a number or a list", lambda v: np.ndim(v) < 2)}

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Choose the penalty, fit all rows with it, and certify. `groups` goes to the splitter."""
        name, ratios = type(self).__name__, each_of("l1_ratio", self.l1_ratio, _RATIO)
        progress, errors = Progress(name, self.verbose), []
        with self._rows(X, y, sample_weight, reset=True) as rows:
            whole = self._unpenalised(rows)
            path = _Path(self, whole, self.alphas, self.eps, ratios)
            for fold, (train, test) in enumerate(folds(rows, self.cv, groups), 1):
                progress.say(f"fold {fold}")
                problem = self._unpenalised(train)
                each = (path.follow(problem, progress, row=row) for row in range(len(ratios)))
                errors.append([_mean_squared_errors(fits, test) for fits in each])
            mse = np.stack(errors, axis=-1)
            row, best = np.unravel_index(mse.mean(axis=-1).argmin(), path.alphas.shape)
            self.alpha_, self.l1_ratio_ = float(path.alphas[row, best]), float(ratios[row])
            self.mse_path_ = mse if len(ratios) > 1 else mse[0]
            differ = len(ratios) > 1 and isinstance(self.alphas, Integral)
            self.alphas_ = path.alphas if differ else path.alphas[0]
            self._fit_at_alpha(rows, whole, None)
        if self.certificate_.ok:
            path.warn(f"in {name}'s folds")
        return self

    def _check_state(self) -> None:
        super()._check_state()
        self._strength()


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(ElasticNetCV):
    """The lasso, with α chosen by cross-validation. The certificate is that of the final fit.

    This is `ElasticNetCV` with `l1_ratio=1`, and has its other parameters and its attributes.
    """

    l1_ratio: Any = field(default=1.0, init=False)


class _Path:
    """A row of alphas, largest first, for each ρ; and a count of the uncertified fits."""

    def __init__(
        self,
        model: ElasticNetModel,
        whole: LeastSquaresProblem,
        alphas: Any,
        eps: Any,
        ratios: Array,
    ) -> None:
        self._model, self._design, eps = model, whole.design, check_number("eps", eps, above=0)
        self._factors, self._total, self._most_iterations = (
            whole.columns.narrow(model._factors()),
            0,
            0,
        )
        self._gaps: list[float] = []
        self._ratios = ratios
        if not isinstance(alphas, Integral):
            self.alphas = np.tile(
                np.sort(_non_negative_list("alphas", alphas))[::-1], (len(ratios), 1)
            )
            return
        if not ratios.all():
            refuse(
                "alphas",
                "a list where l1_ratio is 0, as no alpha then zeroes a coefficient",
                alphas,
            )
        count = int(COUNT.check("alphas", alphas))
        self.alphas = np.full((len(ratios), count), np.finfo(np.float64).resolution)
        if 0 < (largest := model._largest_useful_alpha(whole)) < np.inf:
            self.alphas = np.geomspace(largest, largest * eps, count) / ratios[:, None]

    def follow(
        self,
        problem: LeastSquaresProblem,
        progress: Progress,
        start: Array | None = None,
        row: int = 0,
    ) -> Iterator[LeastSquaresFit]:
        model, design, solver = self._model, problem.design, None
        tol, limit = model.tol, model._iteration_limit()
        alphas, ratio = self.alphas[row], self._ratios[row]
        for run in spans(len(alphas), _ENTRIES_PER_CHECK // max(design.X.shape)):
            progress.update(f"alpha {alphas[run.start]:.3g}")
            strengths = np.outer(alphas[run] * design.total_weight, self._factors)
            l1, l2, fits = ratio * strengths, (1 - ratio) * strengths, []
            if solver is None and strengths.all() and suits_gram(problem):
                fits = [fit for fit in quick_fits(problem, l1, l2, tol, limit, start) if fit]
            if len(fits) < len(l1):
                solver = solver or LassoSolver(problem, limit, progress, start)
                fits = list(solver.path(l1, l2, tol))
                failed = [fit for fit in fits if not fit.is_certified(tol)]
                self._gaps += [fit.bounds[0].relative_gap(tol) for fit in failed]
                counts = [fit.iterations[0] for fit in failed]
                self._most_iterations = max([self._most_iterations, *counts])
            self._total, start = self._total + len(fits), fits[-1].model[0][0]
            yield from fits

    def warn(self, where: str) -> None:
        if self._gaps:
            warn(
                f"{len(self._gaps)} of {self._total} fits {where} are not certified. The worst "
                f"relative gap is {np.max(self._gaps):.2g} (tolerance {self._model.tol:.2g}). "
                + advice(self._design, self._most_iterations >= self._model._iteration_limit()),
                NotCertifiedWarning,
            )


def _absolute_gaps(fit: LeastSquaresFit) -> Array:
    return np.array([max(part.primal - part.dual, 0.0) for part in fit.bounds])


def _mean_squared_errors(fits: Iterator[LeastSquaresFit], test: TrainingData) -> Array:
    errors = []
    while run := list(islice(fits, max(1, _ENTRIES_PER_CHECK // max(test.X.shape)))):
        coef, intercept = map(np.concatenate, zip(*(fit.model for fit in run), strict=True))
        residuals = row_products(test.X, coef.T)
        residuals += intercept
        residuals -= test.y[:, None]
        errors.append(test.weight @ np.square(residuals, out=residuals))
    return np.asarray(np.concatenate(errors) / test.weight.sum())
