"""Logistic regression with a penalty that is chosen by cross-validation."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import check_scoring, log_loss, make_scorer

from tightfit.core.data import TrainingData, read_training_data
from tightfit.core.docstrings import described_like
from tightfit.core.estimator import NotCertifiedWarning, warn
from tightfit.core.parameters import COUNT, FLAG, check_max_iter, choice, number, refuse
from tightfit.core.threads import thread_pool
from tightfit.core.types import Array, Data
from tightfit.linear.glm.estimator import SOLVERS
from tightfit.linear.glm.newton import History
from tightfit.linear.glm.solver import MAX_ITER, solve_glm
from tightfit.linear.logistic.estimator import LogisticModel, LogisticRegression
from tightfit.linear.search import (
    SCORING,
    CrossValidated,
    declines_weights,
    each_of,
    folds,
    weighted,
)
from tightfit.numerics.row_source import GivenRows, MemoryRows

# A fit on a fold only has to rank the penalties.
_FOLD_TOL = 1e-4
_C, _RATIO = number(above=0, allow_inf=True), number(at_least=0, at_most=1)


def _brier_score(y: Array, p: Array, labels: Array, sample_weight: Any = None) -> float:
    """Before 1.7, scikit-learn's own takes only two classes, and no labels."""
    squares = (y - p) ** 2 if p.ndim == 1 else (((y[:, None] == labels) - p) ** 2).sum(axis=1)
    return float(np.average(squares, weights=sample_weight))


# These scores have to be told of the classes that a fold lacks.
_NEED_LABELS = {"neg_log_loss": log_loss, "neg_brier_score": _brier_score}


@described_like(LogisticRegression)
@dataclass(eq=False, repr=False, kw_only=True)
class LogisticRegressionCV(CrossValidated, LogisticModel):
    """`LogisticRegression` with the C and L1 ratio that score best on held-out folds.

    Parameters
    ----------
    Cs : int or list of float, default=10
        The values of C to try, or how many from 1e-4 to 1e4. The first wins a tie.
    l1_ratios : list of float, optional
        The L1 term's shares to try; by default 0.
    penalty : "l2", "l1" or "elasticnet", optional
        The older way to choose the penalty. "l2" and "l1" override `l1_ratios`.
    cv : int, splitter or iterable of splits, optional
        The folds. By default there are five, each with its share of every class.
    scoring : str or callable, optional
        A scikit-learn scorer, which `score` uses too. By default it is the accuracy.
    solver : str, default="lbfgs"
        Any of scikit-learn's names. All run Newton's method; "liblinear" penalises the intercept.
    max_iter : int, default=1000
        The limit on the steps of each fit.
    refit : bool, default=True
        Whether to fit all rows. If not, the folds' best models and penalties are averaged, and the
        certificate says how far that is from the optimum.
    random_state : int, optional
        Accepted as in scikit-learn, with no effect.
    use_legacy_attributes : bool, default=True
        Whether the search's attributes have an entry for each class, as before scikit-learn 1.10.

    Attributes
    ----------
    C_, l1_ratio_ : ndarray or float
        The chosen values.
    Cs_, l1_ratios_ : ndarray
        The values that were tried.
    scores_ : dict of ndarray, or ndarray
        The score for each fold, C and L1 ratio.
    coefs_paths_ : dict of ndarray, or ndarray
        The coefficients of each of those fits, followed by any intercept.
    n_iter_ : ndarray
        The steps of each of those fits.
    coef_ : ndarray of shape (n_classes, n_features)
        The coefficients of each class's score. Two classes share one row, which favours the second.
    intercept_ : ndarray of shape (n_classes,)
        The intercept of each row of `coef_`.

    Examples
    --------
    >>> from tightfit import LogisticRegressionCV
    >>> X, y = [[0], [1], [2], [3]] * 3, [0, 0, 1, 1] * 3
    >>> model = LogisticRegressionCV(Cs=[1, 10], cv=3).fit(X, y)
    >>> model.C_.tolist()
    [1.0]
    """

    Cs: Any = 10
    l1_ratios: Any = None
    fit_intercept: bool = True
    cv: Any = None
    dual: bool = False
    penalty: str = "deprecated"
    scoring: Any = None
    solver: str = "lbfgs"
    tol: float = 1e-6
    max_iter: int | None = MAX_ITER
    class_weight: Any = None
    n_jobs: int | None = None
    verbose: bool | int = 0
    refit: bool = True
    intercept_scaling: Any = 1.0
    random_state: Any = None
    use_legacy_attributes: bool = True

    # The final fit starts from the folds' models.
    warm_start, _prediction_parameters = True, ("scoring",)
    _parameter_rules: ClassVar = {
        "penalty": choice("deprecated", "l2", "l1", "elasticnet"),
        "solver": choice(*SOLVERS, "liblinear", "sag", "saga"),
        "scoring": SCORING,
        "intercept_scaling": LogisticRegression._parameter_rules["intercept_scaling"],
        **dict.fromkeys(["refit", "use_legacy_attributes"], FLAG),
    }

    def fit(self, X: Data, y: Data, sample_weight: Data = None, *, groups: Data = None) -> Self:
        """Choose the penalty, fit all rows with it, and certify.

        Parameters
        ----------
        groups : array of shape (n_rows,), optional
            Each row's group, for a splitter in `cv` such as `GroupKFold`.
        """
        data = read_training_data(self, X, y, sample_weight, reset=True)
        self.Cs_, ratios = self._candidates()
        with thread_pool(self.n_jobs, self._work(data)) as workers:
            rows = GivenRows(data, workers)
            self._solver(rows)
            found = [self._follow(*fold, ratios) for fold in folds(rows, self.cv, groups)]
            scores, paths, steps, proven = map(np.array, zip(*found, strict=True))
            # Of shape (folds or 1, ratios·Cs). A fold's undefined score says nothing.
            ranked = np.ma.masked_invalid(scores.reshape(len(scores), -1))
            ranked = ranked.mean(axis=0, keepdims=True) if self.refit else ranked
            if ranked.count(axis=1).min() == 0:
                raise ValueError("Every score is NaN, so no C can be chosen. Change scoring or cv.")
            ratio, C = np.unravel_index(ranked.argmax(axis=1), scores.shape[1:])
            self.C_: Any = float(self.Cs_[C].mean())
            self.l1_ratio_: Any = float(ratios[ratio].mean())
            self.classes_, mean = data.classes, paths[np.arange(len(paths)), ratio, C].mean(axis=0)
            self.coef_ = rows.columns.widen(mean[:, :-1].copy())
            self.intercept_ = mean[:, -1].copy()
            if self.refit:
                self._fit_rows(rows)
            else:
                self.certificate_ = self._certify_rows(rows, None)
        wide = np.concatenate([rows.columns.widen(paths[..., :-1]), paths[..., -1:]], axis=-1)
        self._keep_search(ratios, scores, wide if self.fit_intercept else wide[..., :-1], steps)
        self._seal()
        if self.certificate_.ok and not proven.all():
            count = f"{proven.size - proven.sum()} of {proven.size}"
            warn(f"{count} fits in the folds are not certified.", NotCertifiedWarning)
        return self

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """The score by `scoring`."""
        if (scoring := self._as_fitted("scoring")) is None:
            return super().score(X, y, sample_weight)
        if sample_weight is not None and declines_weights(scoring):
            refuse("sample_weight", "None, as the scorer's request declines it", sample_weight)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(check_scoring(self, scoring)(self, X, y, **options))

    def _candidates(self) -> tuple[Array, Array]:
        if self.penalty == "elasticnet" and self.l1_ratios is None:
            refuse("l1_ratios", "a list of numbers when penalty is 'elasticnet'", None)
        ratios = {"l1": [1.0], "l2": [0.0]}.get(self.penalty, self.l1_ratios)
        Cs = (
            np.logspace(-4, 4, COUNT.check("Cs", self.Cs))
            if isinstance(self.Cs, Integral)
            else self.Cs
        )
        ratios = [0.0] if ratios is None else ratios
        return each_of("Cs", Cs, _C), each_of("l1_ratios", ratios, _RATIO)

    def _follow(self, train: MemoryRows, test: TrainingData, ratios: Array) -> tuple[Array, ...]:
        """For each ratio and C: the score, the model, its steps and whether it is certified."""
        twin, found = LogisticRegression(n_jobs=1), []
        # Named scorers take class 1 for the positive one, and a fold may lack a class.
        twin.classes_ = train.classes if callable(self.scoring) else np.arange(len(train.classes))
        twin.n_features_in_, labels = test.X.shape[1], twin.classes_[test.y]
        scorer = check_scoring(twin, self.scoring)
        if isinstance(self.scoring, str) and self.scoring in _NEED_LABELS:
            options = {"response_method": "predict_proba", "greater_is_better": False}
            scorer = make_scorer(_NEED_LABELS[self.scoring], labels=twin.classes_, **options)
        limit, tol = check_max_iter(self.max_iter, MAX_ITER), max(self.tol, _FOLD_TOL)
        weights = weighted(test.sample_weight, self.scoring)
        for ratio in ratios:
            model = None
            for C in self.Cs_:
                self.C_, self.l1_ratio_ = C, ratio
                checked = solve_glm(self._problem(train), tol, limit, history := History(), model)
                twin.coef_, twin.intercept_ = model = checked.model
                twin.certificate_ = checked.certificate
                score = scorer(twin, test.X, labels, **weights)
                found.append((score, np.column_stack(model), history.iterations, checked.is_final))
        parts = map(np.array, zip(*found, strict=True))
        return tuple(part.reshape(len(ratios), len(self.Cs_), *part.shape[1:]) for part in parts)

    def _keep_search(self, ratios: Array, scores: Array, paths: Array, steps: Array) -> None:
        """In scikit-learn's shapes, of which the older put Cs before any ratios."""
        self.l1_ratios_ = ratios
        self.scores_: Any = scores
        self.coefs_paths_: Any = paths
        self.n_iter_ = steps.astype(np.int32)
        if self.use_legacy_attributes:
            tables = (scores, paths, self.n_iter_)
            listed = self.l1_ratios is not None and self.penalty not in ("l1", "l2")
            scores, paths, steps = (one.swapaxes(1, 2) if listed else one[:, 0] for one in tables)
            labels = self.classes_[-len(self.coef_) :].tolist()
            self.scores_, self.n_iter_ = dict.fromkeys(labels, scores), steps[None]
            self.coefs_paths_ = {label: paths[..., k, :] for k, label in enumerate(labels)}
            self.C_ = np.full(len(labels), self.C_)
            self.l1_ratio_ = np.full(len(labels), self.l1_ratio_)

    def _strength(self) -> tuple[float, float]:
        C = each_of("C_", getattr(self, "C_", None), _C)
        ratio = each_of("l1_ratio_", getattr(self, "l1_ratio_", None), _RATIO)
        return float(C[0]), float(ratio[0])

    def _not_covered(self) -> list[str]:
        return ["the choice of C"]

    def _check_state(self) -> None:
        super()._check_state()
        self._strength()
