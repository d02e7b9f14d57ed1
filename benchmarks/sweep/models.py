"""Every estimator that scikit-learn also has, with the shapes that suit it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

SHAPES = ("small", "medium", "tall", "wide", "sparse", "hashed", "classes")

_DENSE = "small medium tall wide"
_ANY = f"{_DENSE} sparse hashed"
_NOT_TALL = "small medium wide sparse"
_FEW_FOR_TREES = {"sparse": 5000}
# scikit-learn's exact boosting would take minutes.
_FEW_FOR_BOOSTING = {"sparse": 5000, "tall": 62_500}
_FEW_ROUNDS = {shape: {"n_estimators": 5} for shape in ("wide", "hashed", "classes")}


@dataclass(frozen=True)
class Model:
    """`most_rows` cuts a shape down. `values` is "any", "positive" or "codes".

    `settings` are for a shape on which the defaults are impossible.
    """

    name: str
    shapes: str
    most_rows: Mapping[str, int] = field(default_factory=dict)
    values: str = "any"
    settings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)


MODELS = [
    Model("LinearRegression", f"{_DENSE} sparse"),
    Model("Ridge", _ANY),
    Model("RidgeCV", _DENSE),
    Model("BayesianRidge", _DENSE),
    Model("Lasso", _ANY),
    Model("ElasticNet", _ANY),
    Model("LassoCV", "small medium tall"),
    Model("ElasticNetCV", "small medium tall"),
    Model("RidgeClassifier", f"{_ANY} classes"),
    Model("LogisticRegressionCV", "small medium"),
    Model("SGDClassifier", f"{_ANY} classes"),
    Model("SGDRegressor", _ANY),
    Model("LogisticRegression", f"{_ANY} classes"),
    Model("Perceptron", f"{_ANY} classes"),
    Model("PoissonRegressor", f"{_DENSE} sparse"),
    Model("GammaRegressor", "small medium tall"),
    Model("TweedieRegressor", "small medium tall"),
    # Kernel machines
    Model("LinearSVC", f"{_ANY} classes"),
    Model("LinearSVR", _ANY),
    Model("SVC", f"{_NOT_TALL} hashed classes", {"sparse": 5000}),
    Model("SVR", _NOT_TALL, {"sparse": 5000}),
    Model("KernelRidge", _NOT_TALL, {"sparse": 5000}),
    # Bayes
    Model("GaussianNB", f"{_DENSE} classes"),
    Model("MultinomialNB", f"{_ANY} classes", values="positive"),
    Model("BernoulliNB", f"{_ANY} classes"),
    Model("CategoricalNB", "small medium tall classes", values="codes"),
    Model("LinearDiscriminantAnalysis", f"{_DENSE} classes"),
    Model("QuadraticDiscriminantAnalysis", "medium tall"),
    # Neighbours
    Model("KNeighborsClassifier", f"{_ANY} classes"),
    Model("KNeighborsRegressor", _NOT_TALL),
    # Reduction
    Model("PCA", f"{_DENSE} sparse", settings={"sparse": {"n_components": 10}}),
    Model("TruncatedSVD", _ANY),
    Model("KernelPCA", "small wide"),
    Model("ClassicalMDS", "small wide"),
    Model("Isomap", "small wide"),
    Model("LocallyLinearEmbedding", "small wide"),
    Model("SpectralEmbedding", "small wide"),
    # Networks
    Model("MLPClassifier", "small medium classes"),
    Model("MLPRegressor", "small medium"),
    # Trees and forests
    Model("DecisionTreeClassifier", f"{_ANY} classes", _FEW_FOR_TREES),
    Model("DecisionTreeRegressor", _ANY, _FEW_FOR_TREES),
    Model("RandomForestClassifier", f"{_ANY} classes", _FEW_FOR_TREES),
    Model("RandomForestRegressor", "small medium tall"),
    Model("ExtraTreesClassifier", f"{_ANY} classes", _FEW_FOR_TREES),
    Model("ExtraTreesRegressor", "small medium tall"),
    Model("BaggingClassifier", f"{_NOT_TALL} classes", _FEW_FOR_TREES),
    Model("BaggingRegressor", "small medium tall"),
    Model("AdaBoostClassifier", f"{_DENSE} sparse classes", _FEW_FOR_TREES),
    Model("AdaBoostRegressor", f"{_DENSE} sparse", _FEW_FOR_TREES),
    # Boosting
    Model("GradientBoostingClassifier", f"{_ANY} classes", _FEW_FOR_BOOSTING, settings=_FEW_ROUNDS),
    Model("GradientBoostingRegressor", _ANY, _FEW_FOR_BOOSTING, settings=_FEW_ROUNDS),
    Model("HistGradientBoostingClassifier", f"{_DENSE} classes"),
    Model("HistGradientBoostingRegressor", _DENSE),
]
