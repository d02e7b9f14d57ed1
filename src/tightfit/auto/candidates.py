"""The models that are compared, simplest first, and the settings that each is tried with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Literal, TypeAlias

from tightfit.auto.metrics import CLASSIFICATION, REGRESSION
from tightfit.core.names import resolve
from tightfit.tables.wording import look_up

Params: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Relative:
    """A setting that is `factor` times the target's spread, or over the number of features."""

    factor: float
    to: Literal["target", "features"]

    def value(self, X: Any, y: Any) -> float:
        exact = self.factor * y.std() if self.to == "target" else self.factor / X.shape[1]
        return float(f"{exact:.2g}")


@dataclass(frozen=True)
class Candidate:
    """A public estimator and its task.

    It runs unasked if it is `usual` and the table has at most `max_rows`. `columns` is the
    `TableEncoder` output that it takes. It is tried with `settings`, and then with each change
    in `search`; the winner also gets `refit_params`, which must not change its predictions.
    """

    name: str
    task: str
    max_rows: int | None = None
    usual: bool = True
    columns: str = "scaled"
    settings: Params = field(default_factory=dict)
    search: tuple[Params, ...] = ()
    refit_params: Params = field(default_factory=dict)

    def build(self, changes: Params, seed: int, X: Any, y: Any) -> Any:
        """A new, unfitted model for these rows."""
        settings = {
            name: value.value(X, y) if isinstance(value, Relative) else value
            for name, value in {**self.settings, **changes}.items()
        }
        model = resolve(self.name)(**settings)
        if "random_state" in model.get_params():
            model.set_params(random_state=seed)
        return model

    def changes(self, balance: bool) -> list[Params]:
        """Every change to try, none first. To `balance` is to try equal class weights too."""
        tried: list[Params] = [{}, *self.search]
        if balance and "class_weight" in resolve(self.name)().get_params():
            return [{**one, **more} for one in tried for more in ({}, {"class_weight": "balanced"})]
        return tried


def each(**values: Sequence[Any]) -> tuple[Params, ...]:
    """Every combination of these values."""
    return tuple(dict(zip(values, chosen, strict=True)) for chosen in product(*values.values()))


def _for_both_tasks(stem: str, **fields: Any) -> list[Candidate]:
    tasks = {"Classifier": CLASSIFICATION, "Regressor": REGRESSION}
    return [Candidate(stem + ending, task, **fields) for ending, task in tasks.items()]


_WIDE_KERNEL = (Relative(0.1, "features"),)
_LASSO: dict[str, Any] = {
    "settings": {"alpha": "scale"},
    "search": each(alpha=(Relative(0.05, "target"), Relative(0.001, "target"))),
}
_RIDGE_ALPHAS = tuple(10.0**power for power in range(-3, 6))
_KERNEL_RIDGE = {"kernel": "rbf", "fit_intercept": True}

CANDIDATES = (
    Candidate("LogisticRegression", CLASSIFICATION, search=each(C=(0.03, 30.0))),
    Candidate("Ridge", REGRESSION, search=each(alpha=(30.0, 1000.0, 0.01))),
    Candidate("LinearRegression", REGRESSION),
    Candidate("Lasso", REGRESSION, **_LASSO),
    Candidate("ElasticNet", REGRESSION, usual=False, **_LASSO),
    Candidate("LassoCV", REGRESSION, settings={"alphas": 30}, usual=False),
    Candidate("RidgeCV", REGRESSION, settings={"alphas": _RIDGE_ALPHAS}, usual=False),
    Candidate("BayesianRidge", REGRESSION, usual=False),
    Candidate("LinearDiscriminantAnalysis", CLASSIFICATION, search=each(ridge=(10.0,))),
    Candidate("GaussianNB", CLASSIFICATION, search=each(var_smoothing=(0.1,))),
    Candidate("BernoulliNB", CLASSIFICATION, usual=False),
    Candidate("MultinomialNB", CLASSIFICATION, columns="counts", usual=False),
    Candidate("CategoricalNB", CLASSIFICATION, columns="codes", usual=False),
    Candidate("Perceptron", CLASSIFICATION, usual=False),
    Candidate("LinearSVC", CLASSIFICATION, search=each(C=(0.01,)), usual=False),
    *_for_both_tasks(
        "DecisionTree",
        columns="raw",
        settings={"min_samples_leaf": 5},
        search=each(max_depth=(3, 6)),
    ),
    Candidate(
        "QuadraticDiscriminantAnalysis",
        CLASSIFICATION,
        settings={"reg_param": 0.01},
        search=each(reg_param=(0.3,)),
    ),
    Candidate(
        "SVC",
        CLASSIFICATION,
        max_rows=20_000,
        search=each(C=(10.0, 0.1)) + each(C=(10.0,), gamma=_WIDE_KERNEL),
        refit_params={"probability": True},
    ),
    Candidate(
        "KernelRidge",
        REGRESSION,
        max_rows=20_000,
        settings=_KERNEL_RIDGE,
        search=each(alpha=(0.1, 0.001)) + each(alpha=(0.01,), gamma=_WIDE_KERNEL),
    ),
    Candidate("KernelRidgeCV", REGRESSION, settings=_KERNEL_RIDGE, usual=False),
    Candidate(
        "SVR",
        REGRESSION,
        max_rows=20_000,
        settings={"C": "scale", "epsilon": "scale"},
        search=each(C=(Relative(10.0, "target"),), epsilon=(Relative(0.03, "target"),)),
    ),
    Candidate(
        "KNeighborsClassifier",
        CLASSIFICATION,
        max_rows=100_000,
        search=each(n_neighbors=(15, 45), weights=("distance",)),
    ),
    Candidate(
        "KNeighborsRegressor",
        REGRESSION,
        max_rows=100_000,
        search=each(n_neighbors=(5, 15, 45), weights=("distance",)),
    ),
    Candidate(
        "RandomForestClassifier",
        CLASSIFICATION,
        max_rows=500_000,
        columns="raw",
        search=each(min_samples_leaf=(5,)),
    ),
    Candidate(
        "RandomForestRegressor",
        REGRESSION,
        max_rows=500_000,
        columns="raw",
        search=each(max_features=(0.33,), min_samples_leaf=(3,)),
    ),
    *_for_both_tasks(
        "HistGradientBoosting",
        columns="raw",
        search=each(max_leaf_nodes=(4,), min_samples_leaf=(5,))
        + each(max_iter=(500,), early_stopping=(True,), l2_regularization=(1.0,)),
    ),
    *_for_both_tasks("Bagging", columns="raw", settings={"n_estimators": 50}, usual=False),
    Candidate(
        "AdaBoostClassifier",
        CLASSIFICATION,
        columns="raw",
        search=each(n_estimators=(300,)),
        usual=False,
    ),
    *_for_both_tasks(
        "MLP",
        settings={"alpha": 1.0, "learning_rate_init": 0.005},
        search=each(alpha=(10.0, 0.01))
        + each(hidden_layer_sizes=((128, 64),), early_stopping=(True,)),
        usual=False,
    ),
)


def named(names: Sequence[str]) -> list[Candidate]:
    """The candidates that `--model` names, simplest first."""
    known = {candidate.name: candidate for candidate in CANDIDATES}
    wanted = [look_up(name, known, "model") for name in names]
    return [candidate for candidate in CANDIDATES if candidate in wanted]


def defaults(task: str, n_rows: int) -> tuple[list[Candidate], list[str]]:
    """The candidates for a table of this size, and a note on each that is skipped."""
    usual = [candidate for candidate in CANDIDATES if candidate.task == task and candidate.usual]
    slow = [candidate for candidate in usual if n_rows > (candidate.max_rows or n_rows)]
    notes = [
        f"Skipped {candidate.name}, which is slow past {candidate.max_rows:,} rows. "
        f"--model {candidate.name} runs it all the same."
        for candidate in slow
    ]
    return [candidate for candidate in usual if candidate not in slow], notes
