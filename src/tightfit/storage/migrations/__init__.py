"""Models of older file formats, brought up to today's as they are loaded.

A family whose stored state changed has a module here. Its `FROM_FORMAT_1` maps a class's name to
a function that edits the parameters and the state in place, keeping objective and predictions.
"""

import copy
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def migrate_format_1(model_class: type, parameters: dict[str, Any], state: dict[str, Any]) -> None:
    """Edit what a format-1 file says of one model. `state` is empty if it was not fitted."""
    module = f"{__name__}.{model_class.__module__.split('.')[1]}"
    migrations = import_module(module).FROM_FORMAT_1 if find_spec(module) else {}
    if model_class.__name__ in migrations:
        migrations[model_class.__name__](parameters, state)
    names = [n for n in getattr(model_class, "_prediction_parameters", ()) if n in parameters]
    if state and names:
        state["_parameters_at_fit"] = {name: copy.deepcopy(parameters[name]) for name in names}
