"""The table of public names. Lazy imports read it, and model files may name nothing else."""

from importlib import import_module
from typing import Any

# Areas that keep their names under their own module.
NAMESPACES = ("duality", "plot")

PUBLIC_NAMES = {
    "BayesianRidge": "linear.bayesian_ridge",
    "BernoulliNB": "bayes.discrete_nb",
    "BernoulliPosterior": "bayes.conjugate_discrete",
    "CategoricalNB": "bayes.categorical_nb",
    "CategoricalPosterior": "bayes.conjugate_discrete",
    "Certificate": "core.certificate",
    "ClassicalMDS": "reduction.mds",
    "DecisionTreeClassifier": "trees.decision_tree",
    "DecisionTreeRegressor": "trees.decision_tree",
    "ElasticNet": "linear.lasso",
    "GaussianMeanPosterior": "bayes.conjugate_gaussian",
    "GaussianNB": "bayes.gaussian_nb",
    "GaussianPosterior": "bayes.conjugate_gaussian",
    "HNSWIndex": "neighbors.hnsw",
    "HistGradientBoostingClassifier": "trees.boosting_classifier",
    "HistGradientBoostingRegressor": "trees.boosting_regressor",
    "KNeighborsClassifier": "neighbors.knn",
    "KNeighborsRegressor": "neighbors.knn",
    "KNeighborsTransformer": "neighbors.nearest_neighbors",
    "KernelPCA": "reduction.kernel_pca",
    "KernelRidge": "kernel.kernel_ridge",
    "KernelRidgeCV": "kernel.kernel_ridge_cv",
    "LaplacianKernel": "numerics.kernels",
    "Lasso": "linear.lasso",
    "LassoCV": "linear.lasso_paths",
    "LinearDiscriminantAnalysis": "bayes.lda",
    "LinearKernel": "numerics.kernels",
    "LinearRegression": "linear.least_squares",
    "LinearSVC": "kernel.linear_svc",
    "LogisticRegression": "linear.logistic",
    "MLPClassifier": "neural.mlp_classifier",
    "MLPRegressor": "neural.mlp_regressor",
    "MMC": "neighbors.mmc",
    "MultinomialNB": "bayes.discrete_nb",
    "NearestNeighbors": "neighbors.nearest_neighbors",
    "NotCertifiedWarning": "core.estimator",
    "NotSeparableError": "kernel.hard_margin",
    "PCA": "reduction.pca",
    "Perceptron": "linear.perceptron",
    "PolynomialKernel": "numerics.kernels",
    "ProductKernel": "numerics.kernels",
    "QuadraticDiscriminantAnalysis": "bayes.qda",
    "RBFKernel": "numerics.kernels",
    "RandomForestClassifier": "trees.forest",
    "RandomForestRegressor": "trees.forest",
    "Ridge": "linear.ridge",
    "RidgeCV": "linear.ridge_cv",
    "RobustPCA": "reduction.robust_pca",
    "SVC": "kernel.svc",
    "SVR": "kernel.svr",
    "ScaledKernel": "numerics.kernels",
    "SigmoidKernel": "numerics.kernels",
    "SumKernel": "numerics.kernels",
    "TableEncoder": "tables.encoder",
    "bayes_decision": "bayes.decision",
    "bias_variance": "diagnostics.decomposition",
    "check_mercer": "kernel.mercer",
    "export_text": "trees.decision_tree",
    "lasso_path": "linear.lasso_paths",
    "load": "storage.model_file",
    "read_table": "tables.reader",
    "save": "storage.model_file",
    "verify": "diagnostics.verification",
}


def resolve(name: str) -> Any:
    """Import and return the public object called `name`."""
    return getattr(import_module(f"tightfit.{PUBLIC_NAMES[name]}"), name)
