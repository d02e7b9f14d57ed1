"""What a user waits for before any fitting: imports and compilation."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from sklearn.datasets import make_classification

import tightfit
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.process import Usage, in_fresh_process
from tightfit.core.names import resolve

# These take no matrix of numbers.
_OTHER_INPUTS = ("Posterior", "TableEncoder", "Word2Vec")
_MODELS = [
    name
    for name in tightfit.__all__
    if hasattr(getattr(tightfit, name), "fit")
    and not name.endswith(_OTHER_INPUTS)
    and not resolve(name).__module__.startswith("tightfit.auto")
]
_COMPILE_SECONDS = 10
_COMMAND_SECONDS = 60
_COMMAND = ("fit", "examples/penguins.csv", "--target", "species")


def _imports(_scale: float) -> Measurement:
    script = Path(sys.executable).with_name("tightfit")
    programs = {"import": ["-c", "import tightfit"], "help": [str(script), "--help"]}
    times, loaded = [], set()
    for label, arguments in programs.items():
        start = time.perf_counter()
        command = [sys.executable, "-X", "importtime", *arguments]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        times.append(f"{label} {time.perf_counter() - start:.2f} s")
        loaded |= {line.rpartition("|")[2].strip() for line in log.splitlines()}
    return ", ".join(times), [f"loads {name}" for name in ("numba", "sklearn") if name in loaded]


def _fit_and_predict(model_name: str) -> str:
    X, y = make_classification(3000, n_informative=6, n_classes=3, random_state=0)
    if model_name in ("CategoricalNB", "MultinomialNB"):
        X = abs(X).round()
    model = getattr(tightfit, model_name)().fit(X, y)
    for method in ("predict", "transform", "kneighbors"):
        if hasattr(model, method):
            getattr(model, method)(X)
    return str(model.certificate_.status)


def _run_command(*arguments: str) -> None:
    sys.argv = ["tightfit", *arguments]
    try:
        entry_points(group="console_scripts")["tightfit"].load()()
    except SystemExit as ending:
        if ending.code:
            raise


def _cold_and_warm(function: Callable[..., Any], *arguments: str) -> tuple[Usage, Usage, bool]:
    """A run with an empty compile cache, the next run, and whether that one compiled too."""
    with tempfile.TemporaryDirectory() as cache:

        def run() -> tuple[Usage, dict[Path, int]]:
            usage = in_fresh_process(function, *arguments, environment={"NUMBA_CACHE_DIR": cache})
            return usage, {path: path.stat().st_mtime_ns for path in Path(cache).rglob("*.nbc")}

        (cold, written), (warm, written_after) = run(), run()
    # The files also show what a process's own children compiled.
    return cold, warm, warm.compile_seconds > 0 or written != written_after


def _first_fit(model_name: str, _scale: float) -> Measurement:
    cold, warm, recompiled = _cold_and_warm(_fit_and_predict, model_name)
    faults = {"too slow": cold.compile_seconds >= _COMPILE_SECONDS, "compiles again": recompiled}
    measured = f"{cold.compile_seconds:.1f} s compiling, then {warm.compile_seconds:.1f} s"
    return measured, broken(faults)


def _first_command(_scale: float) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        out = str(Path(folder) / "model.tightfit")
        cold, warm, recompiled = _cold_and_warm(_run_command, *_COMMAND, "--out", out)
    faults = {
        "too slow": cold.seconds >= _COMMAND_SECONDS,
        "does not say why it waits": "compil" not in cold.stderr.lower(),
        "compiles again": recompiled,
    }
    return f"{cold.seconds:.1f} s in all, then {warm.seconds:.1f} s", broken(faults)


def _fit_from(package: Path) -> str:
    if Path(tightfit.__file__).parent != package:
        raise RuntimeError(f"{tightfit.__file__} was imported in place of the read-only copy")
    return _fit_and_predict("SVC")


def _read_only_install(_scale: float) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder) / "tightfit"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(tightfit.__file__).parent, package, ignore=ignore)
        # A file in the place of each cache folder stops root too, which permissions would not.
        for module in list(package.rglob("__init__.py")):
            module.with_name("__pycache__").touch()
        nowhere = dict.fromkeys(
            ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(package / "__pycache__")
        )
        usage = in_fresh_process(_fit_from, package, environment={**nowhere, "PYTHONPATH": folder})
    faults = {"not certified": usage.result != "certified"}
    return f"{usage.result}, {usage.seconds:.1f} s in all", broken(faults)


BENCHMARKS = [
    Budget(
        "startup-imports",
        "`import tightfit`, `tightfit --help`",
        "neither Numba nor scikit-learn is loaded",
        _imports,
    ),
    *(
        Budget(
            f"startup-{name.lower()}",
            f"`{name}`: fit and predict with an empty cache, then in a second process",
            f"{_COMPILE_SECONDS} s, then none",
            partial(_first_fit, name),
        )
        for name in _MODELS
    ),
    Budget(
        "startup-command",
        f"`tightfit {' '.join(_COMMAND)}` with an empty cache, then again",
        f"{_COMMAND_SECONDS} s, saying why; then no compiling",
        _first_command,
    ),
    Budget("startup-read-only", "`SVC` with no writable folder", "works", _read_only_install),
]
