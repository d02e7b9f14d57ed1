"""Format 1 of the trees, forests, boosted models and bagged ensembles."""

from typing import Any

from tightfit.core.fingerprint import fingerprint
from tightfit.trees.nodes import BY_CATEGORY

_SUBSET_WORDS = 4


def _flatten_subsets(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """Every set of categories was a row of 256 bits, which a node named by its number."""
    if state:
        nodes = state["nodes_"]
        nodes["subsets"], nodes["threshold"] = nodes["subsets"].ravel(), nodes["threshold"].copy()
        nodes["threshold"][nodes["rule"] & BY_CATEGORY > 0] *= _SUBSET_WORDS


def _boosting(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """Its validation rows were drawn by another rule, so `verify` cannot find them again."""
    _flatten_subsets(parameters, state)
    if state:
        state["holdout_"] = None


def _bagging(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    if state:
        state["fingerprint_"] = fingerprint(state["bags_"]["keys"], state["bags_"]["weight"])


FROM_FORMAT_1 = {
    "DecisionTreeClassifier": _flatten_subsets,
    "DecisionTreeRegressor": _flatten_subsets,
    "RandomForestClassifier": _flatten_subsets,
    "RandomForestRegressor": _flatten_subsets,
    "HistGradientBoostingClassifier": _boosting,
    "HistGradientBoostingRegressor": _boosting,
    "BaggingClassifier": _bagging,
    "BaggingRegressor": _bagging,
}
