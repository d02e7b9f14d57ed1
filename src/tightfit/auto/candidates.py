"""The models that `tightfit fit` compares: one row for each, simplest first."""

from collections.abc import Sequence

from tightfit.auto.candidate import CLASSIFICATION, REGRESSION, Candidate, Relative, each

_MARGINS = each(C=(10.0, 0.1)) + each(C=(10.0,), gamma=(Relative(0.1, "features"),))
_LASSO_ALPHAS = each(alpha=(Relative(0.05, "target"), Relative(0.001, "target")))

CANDIDATES = (
    Candidate("LogisticRegression", CLASSIFICATION, search=each(C=(0.03, 30.0))),
    Candidate("Ridge", REGRESSION, search=each(alpha=(30.0, 1000.0, 0.01))),
    Candidate("LinearRegression", REGRESSION),
    Candidate("Lasso", REGRESSION, settings={"alpha": "scale"}, search=_LASSO_ALPHAS),
    Candidate(
        "ElasticNet", REGRESSION, settings={"alpha": "scale"}, search=_LASSO_ALPHAS, usual=False
    ),
    Candidate("LassoCV", REGRESSION, settings={"alphas": 30}, usual=False),
    Candidate(
        "RidgeCV",
        REGRESSION,
        settings={"alphas": tuple(10.0**power for power in range(-3, 6))},
        usual=False,
    ),
    Candidate("BayesianRidge", REGRESSION, usual=False),
    Candidate("LinearDiscriminantAnalysis", CLASSIFICATION, search=each(ridge=(10.0,))),
    Candidate("GaussianNB", CLASSIFICATION, search=each(var_smoothing=(0.1,))),
    Candidate("BernoulliNB", CLASSIFICATION, usual=False),
    Candidate("MultinomialNB", CLASSIFICATION, columns="counts", usual=False),
    Candidate("CategoricalNB", CLASSIFICATION, columns="codes", usual=False),
    Candidate("Perceptron", CLASSIFICATION, usual=False),
    Candidate("LinearSVC", CLASSIFICATION, search=each(C=(0.01,)), usual=False),
    Candidate(
        "DecisionTreeClassifier",
        CLASSIFICATION,
        columns="raw",
        settings={"min_samples_leaf": 5},
        search=each(max_depth=(3, 6)),
    ),
    Candidate(
        "DecisionTreeRegressor",
        REGRESSION,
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
        "SVC", CLASSIFICATION, max_rows=20_000, search=_MARGINS, for_keeps={"probability": True}
    ),
    Candidate(
        "KernelRidge",
        REGRESSION,
        max_rows=20_000,
        settings={"kernel": "rbf", "fit_intercept": True},
        search=each(alpha=(0.1, 0.001)) + each(alpha=(0.01,), gamma=(Relative(0.1, "features"),)),
    ),
    Candidate(
        "KernelRidgeCV",
        REGRESSION,
        settings={"kernel": "rbf", "fit_intercept": True},
        usual=False,
    ),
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
    Candidate(
        "HistGradientBoostingClassifier",
        CLASSIFICATION,
        columns="raw",
        search=each(max_leaf_nodes=(4,), min_samples_leaf=(5,))
        + each(max_iter=(500,), early_stopping=(True,), l2_regularization=(1.0,)),
    ),
    Candidate(
        "HistGradientBoostingRegressor",
        REGRESSION,
        columns="raw",
        search=each(max_leaf_nodes=(4,), min_samples_leaf=(5,))
        + each(max_iter=(500,), early_stopping=(True,), l2_regularization=(1.0,)),
    ),
    Candidate(
        "BaggingClassifier",
        CLASSIFICATION,
        columns="raw",
        settings={"n_estimators": 50},
        usual=False,
    ),
    Candidate(
        "BaggingRegressor", REGRESSION, columns="raw", settings={"n_estimators": 50}, usual=False
    ),
    Candidate(
        "AdaBoostClassifier",
        CLASSIFICATION,
        columns="raw",
        search=each(n_estimators=(300,)),
        usual=False,
    ),
    Candidate(
        "MLPClassifier",
        CLASSIFICATION,
        settings={"alpha": 1.0, "learning_rate_init": 0.005},
        search=each(alpha=(10.0, 0.01))
        + each(hidden_layer_sizes=((128, 64),), early_stopping=(True,)),
        usual=False,
    ),
    Candidate(
        "MLPRegressor",
        REGRESSION,
        settings={"alpha": 1.0, "learning_rate_init": 0.005},
        search=each(alpha=(10.0, 0.01))
        + each(hidden_layer_sizes=((128, 64),), early_stopping=(True,)),
        usual=False,
    ),
)


def named(names: Sequence[str]) -> list[Candidate]:
    """The candidates that `--model` names, in the table's order."""
    known = {candidate.name.lower() for candidate in CANDIDATES}
    for name in names:
        if name.lower() not in known:
            choices = ", ".join(candidate.name for candidate in CANDIDATES)
            raise ValueError(f"There is no model called {name!r}. Choose from {choices}.")
    wanted = {name.lower() for name in names}
    return [candidate for candidate in CANDIDATES if candidate.name.lower() in wanted]


def defaults(task: str, n_rows: int) -> tuple[list[Candidate], list[str]]:
    """The candidates for a table of this size, and a note on each that is skipped."""
    chosen, notes = [], []
    for candidate in CANDIDATES:
        if candidate.task != task or not candidate.usual:
            continue
        if candidate.max_rows is None or n_rows <= candidate.max_rows:
            chosen.append(candidate)
        else:
            notes.append(
                f"Skipped {candidate.name}, which is slow past {candidate.max_rows:,} rows. "
                f"--model {candidate.name} runs it all the same."
            )
    return chosen, notes
