"""The problem that a fitted model claims to solve, read from our models and from scikit-learn's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from tightfit.core.data import read_training_data
from tightfit.core.estimator import CertifiedEstimator
from tightfit.core.types import Array, Data, Matrix
from tightfit.diagnostics.twins import twin_of
from tightfit.diagnostics.verification import audited_kind, without_threshold
from tightfit.kernel.svm.linear_base import LinearSVM
from tightfit.kernel.svm.one_vs_one import class_pairs, unpack
from tightfit.numerics.kernels.formulas import LinearKernel, PolynomialKernel, RBFKernel
from tightfit.numerics.row_blocks import dense
from tightfit.optimum.balls import Ball
from tightfit.optimum.features import LinearRows
from tightfit.optimum.losses import BinaryLoss, CountLoss, DistanceLoss, RowLoss, SoftmaxLoss

_NO_PROOF = "There is no proof about the optimum of"


@dataclass(frozen=True)
class Terms:
    """`problem` in proof.json. docs/proof-format.md defines each field."""

    loss: str
    loss_factor: float = 1.0
    mean: bool = False
    epsilon: float = 0.0
    penalty: Any = 1.0
    l1_ratio: float = 0.0
    column_penalty: list[float] | None = None
    positive: bool = False
    intercept: str = "free"
    centre: list[float] | None = None
    intercept_scaling: float | None = None
    kernel: dict[str, Any] | None = None
    split: str = "targets"
    classes: list[Any] = field(default_factory=list)
    class_weight: list[float] = field(default_factory=list)
    columns: list[str] = field(default_factory=list)

    @property
    def level(self) -> float:
        """The value that a penalised intercept draws f(centre) towards."""
        return self.centre[-1] if self.centre else 0.0


@dataclass(frozen=True)
class Function:
    """A part's model: a row of `coef` for each output, over columns or `support` vectors."""

    coef: Array
    intercept: Array
    support: Array = field(default_factory=lambda: np.empty(0, int))


@dataclass(frozen=True)
class Subproblem:
    """Minimise Σ costᵢ·loss(aᵢ·θ + level) + Σ l1·|θ| + l2·θ²/2, with θ ≥ 0 where `positive`.

    θ has a column for each output. For a linear model its rows go with the columns of `rows`, and
    the last, if there is an intercept, is (f(centre) − level)/scaling.
    `cost`, `l1` and `l2` are columns, and are within five roundings of the exact ones. `used` names
    the statement's rows that count here.
    """

    terms: Terms
    used: Array
    X: Matrix
    loss: RowLoss
    cost: Array
    strength: float
    model: Function

    @property
    def free(self) -> bool:
        """Whether θ ends with an intercept that has no penalty."""
        return self.terms.intercept == "free"

    @cached_property
    def centre(self) -> Array:
        if self.free and not sparse.issparse(self.X):
            return np.asarray(self.cost[:, 0] / self.cost.sum() @ self.X)
        return np.array(self.terms.centre[:-1] if self.terms.centre else np.zeros(self.X.shape[1]))

    @property
    def scaling(self) -> float | None:
        return 1.0 if self.free else self.terms.intercept_scaling

    @cached_property
    def rows(self) -> LinearRows:
        return LinearRows.of(self.X, self.centre, self.scaling)

    def _each_coefficient(self, of_columns: Any, of_intercept: Any) -> Array:
        last = np.full(int(self.scaling is not None), of_intercept)
        return np.append(np.broadcast_to(of_columns, self.X.shape[1]), last)[:, None]

    @cached_property
    def _strengths(self) -> Array:
        return self.strength * self._each_coefficient(self.terms.column_penalty or 1, not self.free)

    @property
    def l1(self) -> Array:
        return self._strengths * self.terms.l1_ratio

    @property
    def l2(self) -> Array:
        return self._strengths * (1 - self.terms.l1_ratio)

    @property
    def positive(self) -> Array:
        return self._each_coefficient(self.terms.positive, False)

    def start(self) -> Array:
        """The model's own θ, or zero if that is better."""
        theta = self.model.coef.T
        if self.scaling is not None:
            value = self.centre @ theta + self.model.intercept - self.terms.level
            theta = np.vstack([theta, value / self.scaling])
        return min(np.zeros_like(theta), theta, key=self.objective)

    def objective(self, theta: Array) -> float:
        """At least the objective, leaving aside the signs that are required."""
        size = Ball(np.abs(theta))
        penalty = size * (Ball.rounded(self.l1, 5) + Ball.rounded(self.l2, 5) * size * 0.5)
        scores = self.rows.times(Ball(theta)) + self.terms.level
        losses = Ball.rounded(self.cost, 5) * self.loss.most(scores)
        return float((losses.reshape(-1).sum() + penalty.reshape(-1).sum()).high)


@dataclass(frozen=True)
class Statement:
    """The rows that count, the problem, and the model's answer to each of its parts.

    y has a column for each target, or one of positions in the classes. `reader` is a model that
    checks new rows as the given one does.
    """

    terms: Terms
    X: Matrix
    y: Array
    weight: Array
    functions: list[Function]
    vectors: Matrix
    reader: Any

    def parts(self) -> Iterator[Subproblem]:
        terms = self.terms
        factor = terms.loss_factor / (math.fsum(self.weight) if terms.mean else 1)
        strengths = np.resize(terms.penalty, len(self.functions))
        each = zip(self._split(), strengths, self.functions, strict=True)
        for (y, share), strength, model in each:
            used = np.flatnonzero(np.broadcast_to(share, len(y)))
            cost = (factor * self.weight * share)[used, None]
            if terms.loss == "hard_margin":
                # Σα = ‖w‖² at the optimum, so a cost above that leaves the margin hard.
                cost = np.full_like(cost, 8 * np.abs(self.reader.dual_coef_).sum())
            if not ((cost > 1e-100) & (cost < 1e100)).all() or 0 < strength < 1e-100:
                raise ValueError("C times a weight, and alpha, must be 0 or from 1e-100 to 1e100.")
            X = self.X if len(used) == len(y) else self.X[used]
            yield Subproblem(terms, used, X, _loss(terms, y[used]), cost, float(strength), model)

    def _split(self) -> Iterator[tuple[Array, Any]]:
        """Each part's targets, and the class weights of its rows."""
        split, count = self.terms.split, len(self.terms.classes)
        if split == "targets":
            yield from ((column[:, None], 1.0) for column in self.y.T)
            return
        labels = self.y[:, 0].astype(int)
        shares = np.array(self.terms.class_weight)[labels]
        if split == "multinomial":
            yield np.eye(count)[labels], shares
        elif split == "one-vs-one":
            for pair in class_pairs(count):
                yield np.where(self.y == pair[0], 1.0, -1.0), shares * np.isin(labels, pair)
        else:
            for k in [1] if split == "binary" else range(count):
                own = np.where(labels == k, shares, 1.0) if split == "one-vs-rest" else shares
                yield np.where(self.y == k, 1.0, -1.0), own


def _loss(terms: Terms, y: Array) -> RowLoss:
    smooth = {"logistic": BinaryLoss, "multinomial": SoftmaxLoss, "poisson": CountLoss}
    if terms.loss in smooth:
        return smooth[terms.loss](y)
    power, tube = 1 + terms.loss.startswith("squared"), np.full_like(y, terms.epsilon)
    if terms.loss in ("hinge", "squared_hinge", "hard_margin"):
        return DistanceLoss(y, np.where(y > 0, 0, -np.inf), np.where(y > 0, np.inf, 0), power)
    return DistanceLoss(y, -tube, tube, power)


def state_problem(model: Any, X: Data, y: Data, sample_weight: Data) -> Statement:
    """Raises TypeError for a class that is not covered, and ValueError for such settings."""
    kind, model = _as_ours(without_threshold(model), X)
    data = read_training_data(model, X, y, sample_weight, reset=False)
    terms, targets = _TERMS[kind](model), data.y.reshape(len(data.y), -1).astype(np.float64)
    kept = data.weight > 0
    if data.classes is not None:
        if len(np.unique(data.y[kept])) < np.count_nonzero(data.class_factors):
            raise ValueError(f"y lacks some of the model's classes, {data.classes.tolist()}.")
        factors = data.class_factors
        if kind == "RidgeClassifier" and not isinstance(model, CertifiedEstimator):
            # Its "balanced" counts rows, and not their weights.
            factors = read_training_data(model, X, y, reset=False).class_factors
        terms = replace(terms, classes=data.classes.tolist(), class_weight=[*map(float, factors)])
        if len(data.classes) == 2:
            loss = "logistic" if terms.loss == "multinomial" else terms.loss
            terms = replace(terms, split="binary", loss=loss)
        elif terms.split == "one-vs-rest":
            kept = data.sample_weight > 0  # a class of weight zero still counts against the others
    elif terms.loss == "poisson" and (least := targets[kept].min()) < 0:
        raise ValueError(f"Poisson regression needs every y at least 0; got {least:g}.")
    if terms.intercept == "penalised":
        terms = replace(terms, centre=_centre(model, terms, X, y, sample_weight).tolist())
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(data.X.shape[1])])
    terms = replace(terms, columns=list(map(str, names)))
    functions, vectors = _functions(model, terms)
    if terms.split == "targets" and len(functions) != targets.shape[1]:
        raise ValueError(f"y has {targets.shape[1]} targets, and the model has {len(functions)}.")
    if np.size(terms.penalty) not in (1, len(functions)):
        raise ValueError(f"alpha needs one value, or one for each of {len(functions)} targets.")
    rows, weight = as_float64(data.X[np.flatnonzero(kept)]), data.sample_weight[kept]
    return Statement(terms, rows, targets[kept], weight, functions, vectors, model)


def _centre(model: Any, terms: Terms, X: Data, y: Data, sample_weight: Data) -> Array:
    """The row at which f is penalised, and then the level that it is drawn towards."""
    if terms.l1_ratio or not isinstance(model, LinearSVM):
        return np.zeros(model.n_features_in_ + 1)
    data = model._prepare(X, y, sample_weight, reset=False)
    level = model._level(data) if hasattr(model, "_level") else 0.0
    return np.append(dense(data.points[[-1]]).astype(np.float64), level)


def as_float64(X: Matrix) -> Matrix:
    """As an array, dense or sparse, for which `*` multiplies entry by entry."""
    return sparse.csr_array(X, dtype=float) if sparse.issparse(X) else np.asarray(X, float)


def _as_ours(model: Any, X: Data) -> tuple[str, Any]:
    """The model's kind, and a model that holds its parameters under the names read here."""
    ours = isinstance(model, CertifiedEstimator)
    refusal = f"{_NO_PROOF} {type(model).__name__}"
    kind = type(model).__name__ if ours else audited_kind(model, _TERMS, refusal)
    if kind.startswith("Blend"):
        advice = "'tightfit fit --single', or single=True, keeps one model."
        raise TypeError(f"{refusal}, as it is several models. {advice}")
    # A subclass could have any objective.
    if ours and (kind not in _TERMS or not type(model).__module__.startswith("tightfit.")):
        raise TypeError(f"{refusal}. These are covered: {', '.join(_TERMS)}.")
    check_is_fitted(model)
    if ours:
        model._check_rules()
    elif kind not in ("RidgeClassifier", "LinearSVC", "LinearSVR"):
        model = twin_of(kind, model, X)
    return kind, model


def _functions(model: Any, terms: Terms) -> tuple[list[Function], Matrix]:
    """The parameters that `predict` uses, and the support vectors."""
    vectors = np.empty((0, len(terms.columns)))
    if terms.kernel is None:
        coefs = [(row, np.empty(0, int)) for row in np.atleast_2d(dense(model.coef_))]
    elif terms.loss == "squared":
        vectors, dual = model.X_fit_, model.dual_coef_.reshape(len(model.dual_coef_), -1)
        coefs = [(a[a != 0], np.flatnonzero(a)) for a in dual.T]
    elif terms.classes:
        vectors, pairs = model.support_vectors_, class_pairs(len(terms.classes))
        coefs = [unpack(model.dual_coef_, model.n_support_, *pair)[::-1] for pair in pairs]
    else:
        vectors = model.support_vectors_
        coefs = [(model.dual_coef_[0], np.arange(vectors.shape[0]))]
    intercepts = np.broadcast_to(np.ravel(model.intercept_).astype(np.float64), len(coefs))
    if not (np.isfinite(intercepts).all() and all(np.isfinite(a).all() for a, _ in coefs)):
        _refuse(model, "its parameters are not finite.")
    if terms.split == "multinomial":
        return [Function(np.array([a for a, _ in coefs], np.float64), intercepts)], vectors
    parts = [Function(np.array([a], float), intercepts[[k]], i) for k, (a, i) in enumerate(coefs)]
    return parts, as_float64(vectors)


def _refuse(model: Any, reason: str) -> NoReturn:
    raise ValueError(f"{_NO_PROOF} this {type(model).__name__}: {reason}")


def _intercept(model: Any, scaling: float | None = None) -> dict[str, Any]:
    if not model.fit_intercept:
        return {"intercept": "none"}
    if scaling is None or math.isinf(scaling):
        return {"intercept": "free"}
    return {"intercept": "penalised", "intercept_scaling": float(scaling)}


def _ridge(model: Any) -> Terms:
    alpha = np.ravel(getattr(model, getattr(model, "_alpha_name", "alpha"), 0.0)).astype(float)
    return Terms(
        "squared",
        penalty=(2 * alpha).tolist() if len(alpha) > 1 else 2 * alpha.item(),
        positive=bool(getattr(model, "positive", False)),
        split="indicators" if hasattr(model, "classes_") else "targets",
        **_intercept(model),
    )


def _elastic_net(model: Any) -> Terms:
    alpha, ratio = model._strength()
    factors = None if model.penalty_factor is None else model._factors().tolist()
    options = {"column_penalty": factors, "positive": bool(model.positive), **_intercept(model)}
    return Terms("squared", 0.5, True, penalty=float(alpha), l1_ratio=float(ratio), **options)


def _logistic(model: Any) -> Terms:
    C, ratio = model._strength()
    if math.isinf(C):
        return Terms("multinomial", penalty=0.0, split="multinomial", **_intercept(model))
    intercept = _intercept(model, model._intercept_scaling())
    return Terms("multinomial", C, l1_ratio=ratio, split="multinomial", **intercept)


def _poisson(model: Any) -> Terms:
    if model._family() != (1, True):
        _refuse(model, "only Poisson's deviance with the log link is covered.")
    options: Any = {"penalty": float(model.alpha), "l1_ratio": float(model.l1_ratio)}
    return Terms("poisson", mean=True, **options, **_intercept(model))


def _linear_svm(model: Any) -> Terms:
    if getattr(model, "multi_class", "ovr") != "ovr":
        _refuse(model, "only multi_class='ovr' is covered.")
    return Terms(
        model.loss,
        float(model.C),
        epsilon=float(getattr(model, "epsilon", 0)),
        l1_ratio=float(getattr(model, "penalty", "l2") == "l1"),
        split="one-vs-rest" if hasattr(model, "classes_") else "targets",
        **_intercept(model, model.intercept_scaling),
    )


def _kernel(model: Any) -> dict[str, Any] | None:
    kernel = model._formula()
    if type(kernel) is RBFKernel:
        return {"name": "rbf", "gamma": float(kernel.gamma)}
    if type(kernel) is PolynomialKernel and kernel.coef0 >= 0 and kernel.degree <= 100:
        stated = {"gamma": float(kernel.gamma), "coef0": float(kernel.coef0)}
        return {"name": "polynomial", **stated, "degree": int(kernel.degree)}
    if type(kernel) is not LinearKernel:
        _refuse(model, "only linear, RBF and polynomial kernels, with coef0 ≥ 0, are covered.")
    return None


def _svc(model: Any) -> Terms:
    loss, C = ("hard_margin", 1.0) if math.isinf(model.C) else ("hinge", float(model.C))
    return Terms(loss, C, kernel=_kernel(model), split="one-vs-one")


def _svr(model: Any) -> Terms:
    C, epsilon = model._cost_and_tube()
    return Terms("epsilon_insensitive", float(C), epsilon=float(epsilon), kernel=_kernel(model))


def _kernel_ridge(model: Any) -> Terms:
    terms = replace(_ridge(model), kernel=_kernel(model))
    if terms.kernel and not np.all(terms.penalty):
        _refuse(model, "with a kernel, alpha must be above 0.")
    return terms


# By name, since a class that another descends from need not share its objective.
_TERMS = {
    **dict.fromkeys(["LinearRegression", "Ridge", "RidgeCV", "RidgeClassifier"], _ridge),
    **dict.fromkeys(["Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"], _elastic_net),
    **dict.fromkeys(["LogisticRegression", "LogisticRegressionCV"], _logistic),
    **dict.fromkeys(["PoissonRegressor", "TweedieRegressor"], _poisson),
    **dict.fromkeys(["LinearSVC", "LinearSVR"], _linear_svm),
    "SVC": _svc,
    "SVR": _svr,
    **dict.fromkeys(["KernelRidge", "KernelRidgeCV"], _kernel_ridge),
}
