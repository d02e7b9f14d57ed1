"""Every public object, by the name that the manual gives it, such as "SVC" or "rl.MDP"."""

from importlib import import_module

import tightfit

NAMESPACES = ("distributed", "duality", "plot", "rl")
PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("tightfit."): getattr(module, name)
    for module in (tightfit, *(import_module(f"tightfit.{each}") for each in NAMESPACES))
    for name in module.__all__
}
