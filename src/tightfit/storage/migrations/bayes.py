"""The Bayes classifiers and conjugate posteriors of format 1."""

from copy import deepcopy
from typing import Any


def _no_variance_floor(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    parameters["var_floor"] = 0.0


def _shrinkage_by_counts(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    if parameters.get("shrinkage") == "auto":
        parameters["shrinkage"] = "auto_counts"


def _keep_prior(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    if state:
        state["_parameters_"] = deepcopy(parameters)


FROM_FORMAT_1 = {
    "GaussianNB": _no_variance_floor,
    "LinearDiscriminantAnalysis": _shrinkage_by_counts,
    "QuadraticDiscriminantAnalysis": _shrinkage_by_counts,
    "BernoulliPosterior": _keep_prior,
    "CategoricalPosterior": _keep_prior,
    "GaussianMeanPosterior": _keep_prior,
    "GaussianPosterior": _keep_prior,
}
