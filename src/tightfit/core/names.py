"""The table of public names. Lazy imports read it, and model files may name nothing else."""

from importlib import import_module
from typing import Any

PUBLIC_NAMES = {
    "BernoulliPosterior": "bayes.conjugate_discrete",
    "CategoricalPosterior": "bayes.conjugate_discrete",
    "Certificate": "core.certificate",
    "GaussianMeanPosterior": "bayes.conjugate_gaussian",
    "GaussianPosterior": "bayes.conjugate_gaussian",
    "LogisticRegression": "linear.logistic",
    "NotCertifiedWarning": "core.estimator",
    "NotSeparableError": "kernel.hard_margin",
    "Perceptron": "linear.perceptron",
    "Ridge": "linear.ridge",
    "SVC": "kernel.svc",
    "TableEncoder": "tables.encoder",
    "load": "storage.model_file",
    "read_table": "tables.reader",
    "save": "storage.model_file",
    "verify": "diagnostics.verification",
}


def resolve(name: str) -> Any:
    """Import and return the public object called `name`."""
    return getattr(import_module(f"tightfit.{PUBLIC_NAMES[name]}"), name)
