"""What loads on first use: the public names, and the packages of optional extras.

A package lists its names once, in the `__init__.pyi` that type checkers read too. Model files may
name nothing else.
"""

import ast
import os
import threading
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_EXTRAS = {
    "distributed": ("dask", "distributed"),
    "onnx": ("onnx",),
    "rl": ("gymnasium",),
}
# scikit-learn's and SciPy's modules import each other in circles. Threads that enter a circle at
# different places are shown each other's half-made modules, so first uses take turns.
_importing = threading.RLock()


def _forget_other_threads() -> None:
    global _importing
    _importing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def load_module(name: str) -> Any:
    """Import a module on its first use, from any thread."""
    with _importing:
        return import_module(name)


def require_extra(extra: str, purpose: str) -> None:
    """Raise ModuleNotFoundError unless `extra` is installed. Nothing is imported.

    `purpose` is the subject of the message, such as "tightfit.distributed".
    """
    for package in _EXTRAS[extra]:
        if find_spec(package) is None:
            raise ModuleNotFoundError(
                f"{purpose} needs {package}, which is not installed. "
                f'Run: pip install "tightfit[{extra}]"',
                name=package,
            )


def lazy_names(
    package: str, *others: str
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__all__`, `__getattr__` and `__dir__`. `others` are names that it defines."""
    homes = _homes(package)

    def look_up(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return load_module(f"{package}.{name}")
        return getattr(load_module(homes[name]), name)

    names = sorted(name for name, home in homes.items() if home != package)
    return names, look_up, lambda: [*homes, *others]


def resolve(name: str) -> Any:
    """Import and return the public object called `name`."""
    return getattr(load_module(PUBLIC_NAMES[name]), name)


def _homes(package: str) -> dict[str, str]:
    """The module that the package's stub imports each name from."""
    stub = Path(__file__).parents[2].joinpath(*package.split("."), "__init__.pyi")
    return {
        alias.name: str(statement.module)
        for statement in ast.parse(stub.read_bytes()).body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }


PUBLIC_NAMES = {name: home for name, home in _homes("tightfit").items() if home != "tightfit"}
