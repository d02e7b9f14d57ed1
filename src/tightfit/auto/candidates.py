"""The models that are compared, simplest first, and the settings that each is tried with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal, TypeAlias

from tightfit.auto.metrics import CLASSIFICATION, REGRESSION
from tightfit.core.names import resolve
from tightfit.tables.wording import look_up

Params: TypeAlias = Mapping[str, Any]

# From this turn on, a candidate waits until the earlier ones have tried all their settings.
LATE = 5


@dataclass(frozen=True)
class Relative:
    """A setting that is `factor` times the target's spread, or over the number of features.

    A learning rate is relative to "rows": past a few thousand it grows, to keep the rounds few.
    """

    factor: float
    to: Literal["target", "features", "rows"]

    def value(self, X: Any, y: Any) -> float:
        if self.to == "rows":
            trees = 1 if y.dtype.kind == "f" else max(1, int(y.max()))
            exact = min(0.2, self.factor * max(1, trees * len(y) / 5000) ** 0.4)
        else:
            exact = self.factor * y.std() if self.to == "target" else self.factor / X.shape[1]
        return float(f"{exact:.2g}")


@dataclass(frozen=True)
class Candidate:
    """A public estimator, which is its `name` unless an `estimator` is given, and its task.

    `columns` is the `TableEncoder` output, or the blend's view, that it takes. It is tried with
    `settings`, and then with each change in `search`; a winner that can add `probabilities` does
    so in its last fit.

    It runs unasked, in the order of `turn`, if it is `usual` and the table has at most `max_rows`.
    One that `follows` another's style runs only if that has earned some weight in the blend so far,
    or if the table has at most `cheap_rows`.

    One that is `only_blended` cannot be saved alone. One that is `boosted` stops early on each
    fold's held-out rows, and a blend keeps the folds' models. Where the target is skewed, one with
    `log` learns its logarithm; one that `needs_log` runs nowhere else.
    """

    name: str
    task: str
    max_rows: int | None = None
    usual: bool = True
    columns: str = "full"
    settings: Params = field(default_factory=dict)
    search: tuple[Params, ...] = ()
    probabilities: bool = False
    estimator: str = ""
    turn: int = 0
    follows: str = ""
    cheap_rows: int = 0
    only_blended: bool = False
    boosted: bool = False
    log: bool = False
    needs_log: bool = False

    def build(self, changes: Params, seed: int, X: Any, y: Any) -> Any:
        """A new, unfitted model for these rows."""
        settings = {
            name: value.value(X, y) if isinstance(value, Relative) else value
            for name, value in {**self.settings, **changes}.items()
        }
        model = resolve(self.estimator or self.name)(**settings)
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        return model


def each(**values: Sequence[Any]) -> tuple[Params, ...]:
    """Every combination of these values."""
    return tuple(dict(zip(values, chosen, strict=True)) for chosen in product(*values.values()))


def _tries(**values: Sequence[Any]) -> dict[str, Any]:
    """The fields of a candidate that starts with the first of these values."""
    first, *others = each(**values)
    return {"settings": first, "search": tuple(others)}


def _for_both_tasks(stem: str, **fields: Any) -> list[Candidate]:
    tasks = {"Classifier": CLASSIFICATION, "Regressor": REGRESSION}
    return [Candidate(stem + ending, task, **fields) for ending, task in tasks.items()]


def _styled(style: str, candidates: list[Candidate]) -> list[Candidate]:
    """Candidates for blends alone, which have their style after their class's name."""
    return [
        replace(one, name=f"{one.name} ({style})", estimator=one.name, only_blended=True)
        for one in candidates
    ]


def _boosting(style: str, rate: float, settings: Params, **fields: Any) -> list[Candidate]:
    shared = {"learning_rate": Relative(rate, "rows"), "max_iter": 4000, "early_stopping": True}
    shared |= {"n_iter_no_change": round(1.3 / rate), "l2_regularization": 1.0, "subsample": 0.8}
    fields = {"columns": "means", "log": True, "settings": {**shared, **settings}, **fields}
    return _styled(style, _for_both_tasks("HistGradientBoosting", boosted=True, **fields))


def _trees(leaves: int, rows: int, columns: float, splitter: str = "random") -> Params:
    names = ("max_leaf_nodes", "min_samples_leaf", "max_features", "splitter")
    return dict(zip(names, (leaves, rows, columns, splitter), strict=True))


def _kernel(style: str, kernel: Params, **fields: Any) -> list[Candidate]:
    """For classes it learns their indicators."""
    fields["settings"] = {**_KERNEL_RIDGE, **kernel, "alpha": 0.1, "tol": 1e-4}
    fields |= {"columns": "relevance", "log": True, "search": each(alpha=(0.01, 1.0))}
    tasks = CLASSIFICATION, REGRESSION
    return _styled(style, [Candidate("KernelRidge", task, 12_000, **fields) for task in tasks])


def _when_named(name: str, task: str = CLASSIFICATION, **fields: Any) -> Candidate:
    return Candidate(name, task, usual=False, **fields)


_DENSE = "scaled"
_LASSO = _tries(alpha=("scale", Relative(0.05, "target"), Relative(0.001, "target")))
_RIDGE_ALPHAS = tuple(10.0**power for power in range(-3, 6))

_SPLINES: dict[str, Any] = {"columns": "splines", "turn": 3}
_LOGIT = _SPLINES | _tries(C=(0.1, 0.01, 1.0, 0.001))
_RIDGE = _SPLINES | _tries(alpha=(10.0, 100.0, 1.0, 1e3, 0.03))
_LOG_ONLY: Params = {"only_blended": True, "log": True, "needs_log": True}

_RBF: Params = {"max_rows": 20_000, "turn": 12, "follows": "random", "cheap_rows": 2000}
_WIDE_KERNEL = (Relative(0.1, "features"),)
_KERNEL_RIDGE = {"kernel": "rbf", "fit_intercept": True}
_LAPLACIAN = {"kernel": "laplacian", "gamma": 1.0}
_RIDGE_SEARCH = each(alpha=(0.1, 0.001)) + each(alpha=(0.01,), gamma=_WIDE_KERNEL)
_SVC_SEARCH = each(C=(10.0, 0.1)) + each(C=(10.0,), gamma=_WIDE_KERNEL)
_SVR_SEARCH = each(C=(Relative(10.0, "target"),), epsilon=(Relative(0.03, "target"),))
_NEIGHBOURS = each(n_neighbors=(5, 15, 45), weights=("distance",))

_NAMED_TREES: Params = {"usual": False, "columns": "raw"}
_TREE = {**_NAMED_TREES, "settings": {"min_samples_leaf": 5}, "search": each(max_depth=(3, 6))}
_FOREST_SEARCH = each(max_features=(0.33,), min_samples_leaf=(3,))
_EXTRA_TREES: Params = {"columns": "means", "max_rows": 50_000, "turn": 8, "follows": "random"}
_EXTRA_SETTINGS = {"n_estimators": 100, "max_features": 0.6, "min_samples_leaf": 2}
_BOOSTING_SEARCH = each(max_leaf_nodes=(4,), min_samples_leaf=(5,))
_BOOSTING_SEARCH += each(max_iter=(500,), early_stopping=(True,), l2_regularization=(1.0,))

_NETWORK = {"alpha": 1.0, "learning_rate_init": 0.005}
_NETWORK_SEARCH = each(alpha=(10.0, 0.01))
_NETWORK_SEARCH += each(hidden_layer_sizes=((128, 64),), early_stopping=(True,))

CANDIDATES = (
    Candidate("LogisticRegression", CLASSIFICATION, search=each(C=(0.1, 0.01, 30.0))),
    Candidate("Ridge", REGRESSION, search=each(alpha=(30.0, 1000.0, 0.01))),
    _when_named("LinearRegression", REGRESSION),
    Candidate("Lasso", REGRESSION, **_LASSO, turn=4),
    _when_named("ElasticNet", REGRESSION, **_LASSO),
    _when_named("LassoCV", REGRESSION, settings={"alphas": 30}),
    _when_named("RidgeCV", REGRESSION, columns=_DENSE, settings={"alphas": _RIDGE_ALPHAS}),
    _when_named("BayesianRidge", REGRESSION, columns=_DENSE),
    Candidate("AdditiveClassifier", CLASSIFICATION, estimator="LogisticRegression", **_LOGIT),
    Candidate("AdditiveRegressor", REGRESSION, estimator="Ridge", **_RIDGE),
    Candidate("AdditiveRegressor (log)", REGRESSION, estimator="Ridge", **_RIDGE, **_LOG_ONLY),
    _when_named("LinearDiscriminantAnalysis", columns=_DENSE, search=each(ridge=(10.0,))),
    _when_named("GaussianNB", columns=_DENSE, search=each(var_smoothing=(0.1,))),
    _when_named("BernoulliNB"),
    _when_named("MultinomialNB", columns="counts"),
    _when_named("CategoricalNB", columns="codes"),
    _when_named("Perceptron"),
    _when_named("LinearSVC", search=each(C=(0.01,))),
    *_for_both_tasks("DecisionTree", **_TREE),
    _when_named("QuadraticDiscriminantAnalysis", columns=_DENSE, **_tries(reg_param=(0.01, 0.3))),
    Candidate("SVC", CLASSIFICATION, search=_SVC_SEARCH, probabilities=True, **_RBF),
    Candidate("KernelRidge", REGRESSION, settings=_KERNEL_RIDGE, search=_RIDGE_SEARCH, **_RBF),
    _when_named("KernelRidgeCV", REGRESSION, settings=_KERNEL_RIDGE),
    _when_named("SVR", REGRESSION, settings={"C": "scale", "epsilon": "scale"}, search=_SVR_SEARCH),
    _when_named("KNeighborsClassifier", search=_NEIGHBOURS[1:]),
    _when_named("KNeighborsRegressor", REGRESSION, search=_NEIGHBOURS),
    _when_named("RandomForestClassifier", columns="raw", search=each(min_samples_leaf=(5,))),
    _when_named("RandomForestRegressor", REGRESSION, columns="raw", search=_FOREST_SEARCH),
    *_for_both_tasks("HistGradientBoosting", **_NAMED_TREES, search=_BOOSTING_SEARCH),
    *_boosting("shallow", 0.03, _trees(8, 5, 0.3, "best"), turn=1),
    *_boosting("random", 0.04, {**_trees(24, 3, 0.5), "subsample": 1.0}, turn=2, log=False),
    *_boosting("pairs", 0.03, _trees(12, 5, 0.3, "best"), turn=5, columns="pairs"),
    *_boosting("stacked", 0.03, _trees(12, 5, 0.4), turn=5, columns="stacked", max_rows=200_000),
    *_boosting("small", 0.04, _trees(4, 5, 0.3), turn=6, follows="shallow"),
    *_boosting("deep", 0.03, _trees(40, 3, 0.3, "best"), turn=7, follows="random", log=False),
    *_boosting("deep random", 0.03, _trees(64, 2, 1.0), turn=10, follows="random"),
    *_styled("means", _for_both_tasks("ExtraTrees", settings=_EXTRA_SETTINGS, **_EXTRA_TREES)),
    *_kernel("Laplacian", _LAPLACIAN, turn=9, follows="random", cheap_rows=2000),
    *_kernel("Gaussian", {"gamma": "scale"}, turn=11, follows="Laplacian"),
    *_for_both_tasks("Bagging", **_NAMED_TREES, settings={"n_estimators": 50}),
    _when_named("AdaBoostClassifier", columns="raw", search=each(n_estimators=(300,))),
    *_for_both_tasks("MLP", usual=False, columns=_DENSE, settings=_NETWORK, search=_NETWORK_SEARCH),
)


def nameable() -> dict[str, Candidate]:
    """The candidates that can be saved alone."""
    return {candidate.name: candidate for candidate in CANDIDATES if not candidate.only_blended}


def named(names: Sequence[str]) -> list[Candidate]:
    """The candidates that `--model` names, simplest first."""
    wanted = [look_up(name, nameable(), "model") for name in names]
    return [candidate for candidate in CANDIDATES if candidate in wanted]


def defaults(task: str, n_rows: int) -> tuple[list[Candidate], list[str]]:
    """The candidates for a table of this size, and a note on each that is skipped."""
    usual = [candidate for candidate in CANDIDATES if candidate.task == task and candidate.usual]
    slow = [candidate for candidate in usual if n_rows > (candidate.max_rows or n_rows)]
    notes = [
        f"Skipped {candidate.name}, which is slow past {candidate.max_rows:,} rows. "
        f"--model {candidate.name} runs it all the same."
        for candidate in slow
        if not candidate.only_blended
    ]
    return [candidate for candidate in usual if candidate not in slow], notes
