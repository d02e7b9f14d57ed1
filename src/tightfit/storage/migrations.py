"""Models of older file formats, brought up to today's as they are loaded.

Each migration edits a model's parameters and state in place, and keeps its objective and its
predictions. The state is empty for a model that was not fitted.
"""

import math
from copy import deepcopy
from typing import Any

from tightfit.core.fingerprint import fingerprint
from tightfit.core.names import load_module

Fields = dict[str, Any]

# In format 1's trees: the flag of a split on categories, and the 64-bit words of its set.
_BY_CATEGORY, _SUBSET_WORDS = 2, 4


def migrate_format_1(model_class: type, parameters: Fields, state: Fields) -> None:
    """Edit what a format-1 file says of one model."""
    kind = model_class.__name__
    _keep_objective(kind, parameters)
    if not state:
        return
    if kind in _STATE_MIGRATIONS:
        _STATE_MIGRATIONS[kind](parameters, state)
    if "feature_names_in_" in state:
        # If the frame came from `read_table`, 5% was 5 in it.
        state["_percent_points_"] = True
    names = [n for n in getattr(model_class, "_prediction_parameters", ()) if n in parameters]
    if names:
        state["_parameters_at_fit"] = {name: deepcopy(parameters[name]) for name in names}


def _keep_objective(kind: str, parameters: Fields) -> None:
    """Where a default has changed, set the value that means what it did in format 1."""
    if kind == "GaussianNB":
        parameters["var_floor"] = 0.0
    elif kind == "LinearSVC":
        # The intercept had no penalty, whatever `intercept_scaling` said.
        parameters["intercept_scaling"] = math.inf
    elif kind.endswith("DiscriminantAnalysis") and parameters.get("shrinkage") == "auto":
        parameters["shrinkage"] = "auto_counts"


def _keep_prior(parameters: Fields, state: Fields) -> None:
    state["_parameters_"] = deepcopy(parameters)


def _logistic_regression(parameters: Fields, state: Fields) -> None:
    """The standard errors took weights as counts, and the file does not say if there were any."""
    record = state.get("_likelihood_")
    if isinstance(record, dict):
        record.update(robust_stderr=record.get("stderr"), weights_vary=None, mean_weight=1.0)


def _linear_regression(parameters: Fields, state: Fields) -> None:
    """The standard errors took weights as counts. Only their sum shows that there were any."""
    n, total = state["_n_rows_"], state["_total_weight_"]
    state["_wald_"] = state["_squares_"] * math.nan
    state["_stderr_source_"] = "unrecorded" if total == n else "missing"
    if total != n and "_basis_" in state:
        df = n - state["_basis_"].shape[1]
        noise = state["_squares_"] / (df or math.nan) * (n / total)
        state["noise_variance_"] = noise if state["coef_"].ndim == 2 else float(noise[0])
        for name in ("coef_stderr_", "intercept_stderr_"):
            state[name] = state[name] * math.nan


def _keep_earlier_rows_first(parameters: Fields, state: Fields) -> None:
    """Of rows tied at the k-th distance the earliest voted, and so they do until the next fit."""
    state["shares_ties_"] = False


def _rename_setup(parameters: Fields, state: Fields) -> None:
    if training := state.get("training_"):
        training["setup"] = training.pop("occasion").replace("Settings(", "TrainingSettings(")


def _table_encoder(parameters: Fields, state: Fields) -> None:
    parameters["target"] = (state.get("target_") or {}).get("name")
    state["_output_"] = parameters.get("output", "scaled")
    hints = load_module("tightfit.tables.reading").Hints()
    state["_markers_"] = hints.with_markers(parameters.get("missing")).missing
    for record in filter(None, [*state["columns_"], state.get("target_")]):
        if "decimal" in record:
            record["percent_points"] = True
        elif record.get("parts") and -25_568 <= record["parts"][0]["center"] < -25_400:
            # A workbook's durations of over a day were moments from the end of 1899 on.
            record["from_day_zero"] = True


def _flatten_subsets(parameters: Fields, state: Fields) -> None:
    """Every set of categories was a row of 256 bits, which a node named by its number."""
    nodes = state["nodes_"]
    nodes["subsets"], nodes["threshold"] = nodes["subsets"].ravel(), nodes["threshold"].copy()
    nodes["threshold"][nodes["rule"] & _BY_CATEGORY > 0] *= _SUBSET_WORDS


def _boosting(parameters: Fields, state: Fields) -> None:
    """Its validation rows were drawn by another rule, so `verify` cannot find them again."""
    _flatten_subsets(parameters, state)
    state["holdout_"] = None


def _member_columns(parameters: Fields, state: Fields) -> None:
    state["_columns_"] = state.pop("estimators_features_")


def _bagging(parameters: Fields, state: Fields) -> None:
    _member_columns(parameters, state)
    state["fingerprint_"] = fingerprint(state["bags_"]["keys"], state["bags_"]["weight"])


_STATE_MIGRATIONS = {
    "AdaBoostClassifier": _member_columns,
    "BaggingClassifier": _bagging,
    "BaggingRegressor": _bagging,
    "BernoulliPosterior": _keep_prior,
    "CategoricalPosterior": _keep_prior,
    "DecisionTreeClassifier": _flatten_subsets,
    "DecisionTreeRegressor": _flatten_subsets,
    "GaussianMeanPosterior": _keep_prior,
    "GaussianPosterior": _keep_prior,
    "HistGradientBoostingClassifier": _boosting,
    "HistGradientBoostingRegressor": _boosting,
    "KNeighborsClassifier": _keep_earlier_rows_first,
    "KNeighborsRegressor": _keep_earlier_rows_first,
    "LinearRegression": _linear_regression,
    "LogisticRegression": _logistic_regression,
    "MLPClassifier": _rename_setup,
    "MLPRegressor": _rename_setup,
    "RandomForestClassifier": _flatten_subsets,
    "RandomForestRegressor": _flatten_subsets,
    "TableEncoder": _table_encoder,
}
