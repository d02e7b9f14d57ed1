"""The table of public names. Lazy imports read it, and model files may name nothing else."""

import os
import threading
from importlib import import_module
from typing import Any

# Areas that keep their names under their own module.
NAMESPACES = ("distributed", "duality", "plot", "rl")

PUBLIC_NAMES = {
    "AdaBoostClassifier": "trees.ensembles.adaboost.estimator",
    "Autoencoder": "neural.autoencoders.estimator",
    "BaggingClassifier": "trees.ensembles.bagging",
    "BaggingRegressor": "trees.ensembles.bagging",
    "BayesianRidge": "linear.bayesian.estimator",
    "BernoulliNB": "bayes.naive.discrete",
    "BernoulliPosterior": "bayes.conjugate",
    "CategoricalNB": "bayes.naive.categorical",
    "CategoricalPosterior": "bayes.conjugate",
    "Certificate": "proof.certificate",
    "ClassicalMDS": "reduction.gram.mds",
    "DecisionTreeClassifier": "trees.cart.estimator",
    "DecisionTreeRegressor": "trees.cart.estimator",
    "ElasticNet": "linear.lasso.estimator",
    "GammaRegressor": "linear.glm.regressors",
    "GaussianMeanPosterior": "bayes.conjugate",
    "GaussianNB": "bayes.naive.estimator",
    "GaussianPosterior": "bayes.conjugate",
    "HNSWIndex": "neighbors.hnsw.index",
    "HistGradientBoostingClassifier": "trees.boosting.estimator",
    "HistGradientBoostingRegressor": "trees.boosting.estimator",
    "Isomap": "reduction.manifold.isomap",
    "KNeighborsClassifier": "neighbors.exact.knn",
    "KNeighborsRegressor": "neighbors.exact.knn",
    "KNeighborsTransformer": "neighbors.exact.estimator",
    "KernelPCA": "reduction.gram.kernel_pca",
    "KernelRidge": "kernel.ridge.estimator",
    "KernelRidgeCV": "kernel.ridge.cv",
    "LaplacianKernel": "numerics.kernels.formulas",
    "Lasso": "linear.lasso.estimator",
    "LassoCV": "linear.lasso.paths",
    "LinearDiscriminantAnalysis": "bayes.discriminant.estimator",
    "LinearKernel": "numerics.kernels.formulas",
    "LinearRegression": "linear.least_squares.linear_regression",
    "LinearSVC": "kernel.svm.linear_svc",
    "LocalityPreservingProjection": "reduction.manifold.lpp",
    "LocallyLinearEmbedding": "reduction.manifold.lle",
    "LogisticRegression": "linear.logistic.estimator",
    "MLPClassifier": "neural.mlp.estimator",
    "MLPRegressor": "neural.mlp.estimator",
    "MMC": "neighbors.mmc.estimator",
    "MultinomialNB": "bayes.naive.discrete",
    "NearestNeighbors": "neighbors.exact.estimator",
    "NotCertifiedWarning": "core.estimator",
    "NotSeparableError": "kernel.svm.hard_margin",
    "PCA": "reduction.pca.estimator",
    "Perceptron": "linear.perceptron.estimator",
    "PoissonRegressor": "linear.glm.regressors",
    "PolynomialKernel": "numerics.kernels.formulas",
    "ProductKernel": "numerics.kernels.formulas",
    "QuadraticDiscriminantAnalysis": "bayes.discriminant.estimator",
    "RBFKernel": "numerics.kernels.formulas",
    "RandomForestClassifier": "trees.forest.estimator",
    "RandomForestRegressor": "trees.forest.estimator",
    "Ridge": "linear.least_squares.ridge",
    "RidgeCV": "linear.least_squares.ridge_cv",
    "RobustPCA": "reduction.robust.estimator",
    "SVC": "kernel.svm.svc",
    "SVR": "kernel.svm.svr",
    "ScaledKernel": "numerics.kernels.formulas",
    "SigmoidKernel": "numerics.kernels.formulas",
    "SpectralEmbedding": "reduction.manifold.spectral",
    "SumKernel": "numerics.kernels.formulas",
    "TableEncoder": "tables.encoder",
    "TweedieRegressor": "linear.glm.regressors",
    "VQVAE": "neural.autoencoders.vqvae",
    "VariationalAutoencoder": "neural.autoencoders.variational",
    "Word2Vec": "words.estimator",
    "bayes_decision": "bayes.decision",
    "bias_variance": "diagnostics.decomposition",
    "check_mercer": "kernel.mercer",
    "ensemble_variance": "diagnostics.ensemble_variance",
    "export_text": "trees.cart.text",
    "lasso_path": "linear.lasso.paths",
    "load": "storage.model_file",
    "load_word2vec_format": "storage.word_vectors",
    "read_table": "tables.reader",
    "save": "storage.model_file",
    "save_word2vec_format": "storage.word_vectors",
    "verify": "diagnostics.verification",
}


# scikit-learn's and SciPy's modules import each other in circles. Threads that enter a circle at
# different places are shown each other's half-made modules, so first uses take turns.
_importing = threading.RLock()


def _forget_other_threads() -> None:
    global _importing
    _importing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def load_module(name: str) -> Any:
    """Import a module on its first use, from any thread."""
    with _importing:
        return import_module(name)


def resolve(name: str) -> Any:
    """Import and return the public object called `name`."""
    return getattr(load_module(f"tightfit.{PUBLIC_NAMES[name]}"), name)


def resolve_in(package: str, modules: dict[str, str], name: str) -> Any:
    """A lazy namespace's `__getattr__`. `modules` has the submodule of each of its names."""
    if name not in modules:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(load_module(f"{package}.{modules[name]}"), name)
