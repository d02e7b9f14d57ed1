import subprocess
import sys
from pathlib import Path

import pytest

import tightfit
from manual.names import NAMESPACES
from tightfit.core.names import PUBLIC_NAMES

HEAVY = {"numba", "sklearn"}


def modules_loaded_by(program):
    listing = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {program}"
    output = subprocess.check_output([sys.executable, "-c", listing], encoding="utf-8")
    return set(output.splitlines()[-1].split())


def test_each_public_name_loads():
    assert [getattr(tightfit, name).__name__ for name in PUBLIC_NAMES] == list(PUBLIC_NAMES)


def test_nothing_else_is_offered():
    assert set(dir(tightfit)) == {*PUBLIC_NAMES, *NAMESPACES, "__version__"}
    with pytest.raises(AttributeError, match="no attribute 'SCV'"):
        _ = tightfit.SCV


def test_importing_the_package_loads_nothing_heavy():
    loaded = modules_loaded_by("import tightfit")
    assert "tightfit" in loaded
    assert not loaded & {*HEAVY, "numpy"}


def test_the_command_lines_help_loads_nothing_heavy():
    loaded = modules_loaded_by(
        "from tightfit.app.main import run; sys.argv[1:] = ['--help']; run()"
    )
    assert "typer" in loaded
    assert not loaded & HEAVY


def test_threads_may_each_be_first_to_touch_a_name():
    program = """
import threading, tightfit
from concurrent.futures import ThreadPoolExecutor
names = "SVC Ridge PCA GaussianNB RandomForestClassifier load verify KNeighborsClassifier".split()
together = threading.Barrier(len(names))
def touch(name):
    together.wait()
    return getattr(tightfit, name).__name__
assert list(ThreadPoolExecutor(len(names)).map(touch, names)) == names
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_no_module_hides_a_name_of_its_namespace(namespace):
    package = getattr(tightfit, namespace)
    assert not {path.stem for path in Path(package.__file__).parent.iterdir()} & {*package.__all__}
