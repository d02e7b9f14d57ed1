"""Format 1's encoder read `output` and `missing` from its parameters, which can be set anew."""

from typing import Any

from tightfit.tables.reading import Hints


def _keep_fitted_parameters(parameters: dict[str, Any], state: dict[str, Any]) -> None:
    if state:
        state["_output_"] = parameters.get("output", "scaled")
        state["_markers_"] = Hints().with_markers(parameters.get("missing")).missing


FROM_FORMAT_1 = {"TableEncoder": _keep_fitted_parameters}
