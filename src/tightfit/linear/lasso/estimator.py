"""The elastic net and the lasso: for one penalty, along a path of them, or cross-validated."""

import math
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from tightfit.core.docstrings import described_like
from tightfit.core.parameters import NON_NEGATIVE, check_number, choice, number, refuse
from tightfit.core.progress import Progress
from tightfit.core.types import Array, Data, Matrix
from tightfit.linear.lasso.solver import LassoSolver
from tightfit.linear.least_squares.base import LeastSquaresModel
from tightfit.linear.least_squares.problem.check import LeastSquaresProblem
from tightfit.linear.least_squares.ridge import Ridge
from tightfit.linear.least_squares.solver import ITERATION_LIMIT, LeastSquaresFit
from tightfit.linear.least_squares.steps import centred_squares
from tightfit.numerics.row_source import RowSource

_LIGHT, RATIO = 0.01, number(at_least=0, at_most=1)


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
        "l1_ratio": RATIO,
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
            return alpha, float(RATIO.check("l1_ratio", ratio))
        return alpha, RATIO.check("l1_ratio_", getattr(self, "l1_ratio_", math.nan))

    def _factors(self) -> Array:
        if self.penalty_factor is None:
            return np.ones(self.n_features_in_)
        factors = non_negative_list("penalty_factor", self.penalty_factor)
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
        gaps, counts = absolute_gaps(fit), np.maximum(fit.iterations, start is None).tolist()
        self.dual_gap_: Any = gaps if len(gaps) > 1 else float(gaps[0])
        self.n_iter_ = counts if len(counts) > 1 else counts[0]
        self._end_fit(rows, whole, fit)

    def _check_state(self) -> None:
        super()._check_state()
        check_number("alpha_", getattr(self, "alpha_", None), at_least=0)


@described_like(Ridge)
@dataclass(eq=False, repr=False)
class ElasticNet(MultiOutputMixin, ElasticNetModel):
    """Minimises ‖y − Xw − b‖²/2n + αρ‖w‖₁ + α(1 − ρ)‖w‖²/2, and proves it.

    Parameters
    ----------
    alpha : float or "scale", default=1.0
        The penalty's strength α. Zero gives least squares. "scale" takes a light penalty in the
        data's own units: the L1 term is at most 1% of what would zero every coefficient, and the L2
        term at most 1% of the median column's variance.
    l1_ratio : float, default=0.5
        The L1 term's share ρ, from 0 (ridge) to 1 (lasso).
    max_iter : int, default=100_000
        The limit on iterations for each target.
    warm_start : bool, default=False
        Whether to start from the last fit's coefficients.
    penalty_factor : array of shape (n_features,), optional
        A factor for each column's penalty. Zero leaves a column unpenalised.
    precompute : bool, "auto" or array, optional
        Accepted as in scikit-learn, with no effect.
    selection : "cyclic" or "random", default="cyclic"
        Accepted as in scikit-learn, with no effect.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    alpha_ : float
        The α that was used.
    sparse_coef_ : sparse array of shape (n_targets, n_features)
        The coefficients in sparse form.
    dual_gap_ : float or ndarray of shape (n_targets,)
        The absolute duality gap.
    n_iter_ : int or list of int
        The iterations that each target took.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import ElasticNet
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ElasticNet(alpha=0.001).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.status
    (0.51, 'certified')
    """

    alpha: float | str = 1.0
    _: KW_ONLY
    l1_ratio: float = 0.5
    warm_start: bool = False

    # scikit-learn would otherwise offer to route `check_input` as metadata.
    __metadata_request__fit = {"check_input": UNUSED}  # noqa: RUF012

    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fit each target on its own, and certify.

        Parameters
        ----------
        check_input : bool, default=True
            Accepted as in scikit-learn, with no effect. The input is always checked.
        """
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


@described_like(ElasticNet)
@dataclass(eq=False, repr=False)
class Lasso(ElasticNet):
    """Minimises ‖y − Xw − b‖²/2n + α‖w‖₁, and proves it. The penalty sets coefficients to zero.

    Parameters
    ----------
    alpha : float or "scale", default=1.0
        The penalty's strength α. Zero gives least squares. "scale" takes 1% of the least α that
        would zero every coefficient.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tightfit import Lasso
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = Lasso(alpha=1.0).fit(X, y)
    >>> model.coef_.nonzero()[0].tolist()
    [2, 3, 8]
    """

    l1_ratio: float = field(default=1.0, init=False)


def non_negative_list(name: str, given: Any) -> Array:
    """`given` as an array, if it is a list of finite numbers of at least zero."""
    values = np.asarray(given)
    is_list = values.ndim == 1 and len(values) and values.dtype.kind in "biuf"
    if not (is_list and (np.isfinite(values) & (values >= 0)).all()):
        refuse(name, "a list of finite numbers of at least 0", given)
    return values.astype(np.float64)


def absolute_gaps(fit: LeastSquaresFit) -> Array:
    return np.array([max(part.primal - part.dual, 0.0) for part in fit.bounds])
