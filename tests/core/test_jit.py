import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from tightfit.core.compile import cache, jit
from tightfit.core.progress import on_compiling

SOURCES = {
    "__init__": "",
    "constants": """
import numpy as np
PLAIN = 1
SCALAR = np.int32(1)
TABLE = np.array([1])
EMITTED = 1
DEFAULT = 1
""",
    "deep": """
from tightfit.core.compile import jit
@jit
def deep():
    return 1
""",
    "dotted": """
from tightfit.core.compile import jit
@jit
def dotted():
    return 1
""",
    "low": """
from toy.constants import EMITTED
from tightfit.core.compile import intrinsic, numba_types
@intrinsic
def low(_context):
    def emit(context, _builder, _signature, _arguments):
        return context.get_constant(numba_types.int64, EMITTED * 1)
    return numba_types.int64(), emit
""",
    "helper": """
from toy.constants import DEFAULT
from toy.deep import deep
from tightfit.core.compile import jit
@jit
def helper(extra=DEFAULT):
    return deep() + extra
""",
    "inner": """
from tightfit.core.compile import jit
from tightfit.core.compile.intrinsics import compile_small
@jit(internal=True, allocates=False)
def strict(x):
    compile_small()
    if x < 0:
        raise ValueError("negative")
    return (1e16 + x) - 1e16
@jit(fast=True, internal=True, allocates=False)
def fast(x):
    return 2 * strict(x)
""",
    "outer": """
from toy.inner import fast
from tightfit.core.compile import jit
@jit(fast=True)
def outer(x):
    return fast(x) + 1
""",
    "top": """
from toy import dotted
from toy.constants import PLAIN, SCALAR, TABLE
from toy.helper import helper
from toy.low import low
from tightfit.core.compile import jit
@jit
def top(x):
    return x + helper() + dotted.dotted() + low() + PLAIN + SCALAR + TABLE[0]
""",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A package whose kernel `top(0)` adds up seven ones, each of which comes another way."""
    folder = tmp_path / "toy"
    folder.mkdir()
    for name, source in SOURCES.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield folder
    forget_toy()


def forget_toy():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    cache.file_digest.cache_clear()


def fresh(module="top"):
    """A kernel as a new process would import it."""
    forget_toy()
    return getattr(importlib.import_module(f"toy.{module}"), module)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def count_compilations(call):
    announced = []
    with on_compiling(lambda: announced.append(1)):
        call()
    return len(announced)


def test_an_edit_to_anything_that_compiles_into_a_kernel_recompiles_it(toy):
    edits = [
        ("deep", "return 1", "return 2"),
        ("dotted", "return 1", "return 2"),
        ("low", "EMITTED * 1", "EMITTED + 1"),
        ("constants", "EMITTED = 1", "EMITTED = 2"),
        ("constants", "PLAIN = 1", "PLAIN = 2"),
        ("constants", "int32(1)", "int32(2)"),
        ("constants", "[1]", "[2]"),
        ("constants", "DEFAULT = 1", "DEFAULT = 2"),
    ]
    assert fresh()(0) == 7
    for total, (module, old, new) in enumerate(edits, start=8):
        edit(toy / f"{module}.py", old, new)
        assert fresh()(0) == total, new
    edit(toy / "constants.py", "PLAIN", "UNUSED = 0\nPLAIN")
    assert count_compilations(lambda: fresh()(0)) == 0


def test_code_imported_before_an_edit_is_not_cached_as_the_new_code(toy):
    old = fresh("deep")
    edit(toy / "deep.py", "return 1", "return 2")
    assert old() == 1
    assert fresh("deep")() == 2


def test_a_second_process_compiles_nothing(toy):
    assert count_compilations(lambda: fresh()(0)) > 0
    program = """
from numba.core import event
from toy.top import top
with event.install_recorder("numba:compile") as recorder:
    print(top(0), len(recorder.buffer))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=toy.parent, env={**os.environ, "NUMBA_CACHE_DIR": ""}
    )
    assert output.split() == [b"7", b"0"]


def test_a_new_kernel_links_to_subroutines_that_another_process_cached(toy):
    outer = fresh("outer")
    assert (outer(1.0), outer(2.0)) == (1, 5)
    with pytest.raises(ValueError, match="negative"):
        outer(-1.0)
    edit(toy / "outer.py", "+ 1", "+ 2")
    program = """
from toy.outer import fast, outer
print(outer(1.0), outer(2.0), len(fast.stats.cache_hits))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=toy.parent, env={**os.environ, "NUMBA_CACHE_DIR": ""}
    )
    assert output.split() == [b"2.0", b"6.0", b"1"]


def test_processes_that_compile_at_once_do_not_mix_their_code(toy):
    cache = toy / "__pycache__"
    fresh()(0)
    first = shutil.move(cache, toy / "first")
    fresh()(0.5)
    # Each began with an empty folder, and the first one's code is the last to be written.
    shutil.copytree(first, cache, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.nbi"))
    top = fresh()
    assert count_compilations(lambda: (top(0), top(0.5))) == 0
    assert (top(0), top(0.5)) == (7, 7.5)


def test_a_cut_cache_file_is_compiled_again(toy):
    fresh("deep")()
    (path,) = toy.glob("__pycache__/*.nbc")
    path.write_bytes(path.read_bytes()[:300])
    assert fresh("deep")() == 1
    assert count_compilations(fresh("deep")) == 0


def test_kernels_run_where_no_cache_folder_can_be_made(toy, monkeypatch):
    # Files in the folders' places stop root too, which permissions would not.
    blocked = toy / "__pycache__"
    blocked.touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    monkeypatch.setenv("HOME", str(blocked))
    assert fresh("deep")() == 1
    assert not list(toy.parent.rglob("*.nbc"))


@pytest.mark.parametrize("has_home", [True, False])
def test_code_in_a_read_only_install_is_used(toy, monkeypatch, tmp_path, has_home):
    assert fresh("deep")() == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    make_file = caching.tempfile.TemporaryFile

    # Permissions would not stop root.
    def refusing(dir):
        if not (has_home and "home" in Path(dir).parts):
            raise PermissionError(dir)
        return make_file(dir=dir)

    monkeypatch.setattr(caching.tempfile, "TemporaryFile", refusing)
    assert count_compilations(fresh("deep")) == 0


def test_a_full_disk_does_not_stop_a_kernel(toy, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full)
    assert fresh("deep")() == 1


@jit
def rounding_error(a, b):
    return (a + b) - a - b


@jit(fast=True)
def hurried(a, b):
    return rounding_error(a, b), np.isnan(b), a / b


def test_a_strict_kernel_stays_strict_inside_a_fast_one():
    assert hurried(1e16, 1.0)[0] == rounding_error(1e16, 1.0) == -1.0


def test_fast_kernels_keep_nan_and_infinity():
    assert hurried(1.0, np.nan)[1]
    assert hurried(1.0, 0.0)[2] == np.inf


def test_kernels_release_the_gil_and_start_no_threads_of_their_own():
    assert hurried.targetoptions["nogil"]
    for path in Path(cache.__file__).parents[2].rglob("*.py"):
        assert "parallel=True" not in path.read_text(encoding="utf-8")
