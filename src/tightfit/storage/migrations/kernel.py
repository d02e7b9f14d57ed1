"""Support vector machines and kernel ridge."""

import math
from typing import Any


def _linear_svc(parameters: dict[str, Any], _state: dict[str, Any]) -> None:
    """In format 1 the intercept had no penalty, whatever `intercept_scaling` said."""
    parameters["intercept_scaling"] = math.inf


FROM_FORMAT_1 = {"LinearSVC": _linear_svc}
