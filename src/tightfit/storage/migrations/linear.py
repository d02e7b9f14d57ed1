"""The linear models of format 1."""

from typing import Any


def _logistic_regression(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """The standard errors took weights as counts, and the file does not say if there were any."""
    record = state.get("_likelihood_")
    if isinstance(record, dict):
        record.update(robust_stderr=record.get("stderr"), weights_vary=None, mean_weight=1.0)


FROM_FORMAT_1 = {"LogisticRegression": _logistic_regression}
