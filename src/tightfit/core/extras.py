"""Optional dependencies. A missing one gives an error with the command that installs it."""

from importlib.util import find_spec

_PACKAGES = {
    "distributed": ("dask", "distributed"),
    "neural": ("jax", "optax"),
    "onnx": ("onnx",),
    "rl": ("gymnasium",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise ModuleNotFoundError unless `extra` is installed. Nothing is imported.

    `purpose` is the subject of the message, such as "Fitting MLPClassifier".
    """
    for package in _PACKAGES[extra]:
        if find_spec(package) is None:
            raise ModuleNotFoundError(
                f"{purpose} needs {package}, which is not installed. "
                f'Run: pip install "tightfit[{extra}]"',
                name=package,
            )
