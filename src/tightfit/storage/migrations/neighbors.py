"""Format 1's neighbour models."""

from typing import Any


def _keep_earlier_rows_first(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """Of rows tied at the k-th distance the earliest voted, and so they do until the next fit."""
    if state:
        state["shares_ties_"] = False


FROM_FORMAT_1 = {
    "KNeighborsClassifier": _keep_earlier_rows_first,
    "KNeighborsRegressor": _keep_earlier_rows_first,
}
