"""The table of public names. Lazy imports read it, and model files may name nothing else."""

from importlib import import_module
from typing import Any

# Areas that keep their names under their own module.
NAMESPACES = ("duality",)

PUBLIC_NAMES = {
    "BayesianRidge": "linear.bayesian_ridge",
    "BernoulliPosterior": "bayes.conjugate_discrete",
    "CategoricalPosterior": "bayes.conjugate_discrete",
    "Certificate": "core.certificate",
    "ElasticNet": "linear.lasso",
    "GaussianMeanPosterior": "bayes.conjugate_gaussian",
    "GaussianPosterior": "bayes.conjugate_gaussian",
    "LaplacianKernel": "numerics.kernels",
    "Lasso": "linear.lasso",
    "LassoCV": "linear.lasso_paths",
    "LinearKernel": "numerics.kernels",
    "LinearRegression": "linear.least_squares",
    "LinearSVC": "kernel.linear_svc",
    "LogisticRegression": "linear.logistic",
    "NotCertifiedWarning": "core.estimator",
    "NotSeparableError": "kernel.hard_margin",
    "Perceptron": "linear.perceptron",
    "PolynomialKernel": "numerics.kernels",
    "ProductKernel": "numerics.kernels",
    "RBFKernel": "numerics.kernels",
    "Ridge": "linear.ridge",
    "RidgeCV": "linear.ridge_cv",
    "SVC": "kernel.svc",
    "SVR": "kernel.svr",
    "ScaledKernel": "numerics.kernels",
    "SigmoidKernel": "numerics.kernels",
    "SumKernel": "numerics.kernels",
    "TableEncoder": "tables.encoder",
    "check_mercer": "kernel.mercer",
    "lasso_path": "linear.lasso_paths",
    "load": "storage.model_file",
    "read_table": "tables.reader",
    "save": "storage.model_file",
    "verify": "diagnostics.verification",
}


def resolve(name: str) -> Any:
    """Import and return the public object called `name`."""
    return getattr(import_module(f"tightfit.{PUBLIC_NAMES[name]}"), name)
