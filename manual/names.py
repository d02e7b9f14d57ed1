"""Every public object, by the name that the manual gives it, such as "SVC" or "rl.MDP"."""

import re
from importlib import import_module
from typing import Any

import tightfit

NAMESPACES = ("distributed", "duality", "plot", "rl")
PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("tightfit."): getattr(module, name)
    for module in (tightfit, *(import_module(f"tightfit.{each}") for each in NAMESPACES))
    for name in module.__all__
}


def own_members(kind: type) -> dict[str, Any]:
    """A class's public members, less those that it has from scikit-learn."""
    return {
        name: member
        for base in reversed(kind.__mro__)
        if base.__module__.startswith("tightfit")
        for name, member in vars(base).items()
        if not name.startswith("_") and not re.fullmatch(r"set_\w+_request", name)
    }
