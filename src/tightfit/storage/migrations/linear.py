"""The linear models of format 1."""

import math
from typing import Any


def _logistic_regression(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """The standard errors took weights as counts, and the file does not say if there were any."""
    record = state.get("_likelihood_")
    if isinstance(record, dict):
        record.update(robust_stderr=record.get("stderr"), weights_vary=None, mean_weight=1.0)


def _linear_regression(_parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """The standard errors took weights as counts. Only their sum shows that there were any."""
    if not state:
        return
    n, total = state["_n_rows_"], state["_total_weight_"]
    state["_wald_"] = state["_squares_"] * math.nan
    state["_stderr_source_"] = "unrecorded" if total == n else "missing"
    if total != n and "_basis_" in state:
        df = n - state["_basis_"].shape[1]
        noise = state["_squares_"] / (df or math.nan) * (n / total)
        state["noise_variance_"] = noise if state["coef_"].ndim == 2 else float(noise[0])
        for name in ("coef_stderr_", "intercept_stderr_"):
            state[name] = state[name] * math.nan


FROM_FORMAT_1 = {"LinearRegression": _linear_regression, "LogisticRegression": _logistic_regression}
