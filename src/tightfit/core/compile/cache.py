"""The disk cache of compiled kernels. It never serves stale code, nor mixes two writers' code."""

import contextlib
import hashlib
import inspect
import pickle
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile

from tightfit.core.progress import announce_compiling


class _FirstChoice:
    """Locates `NUMBA_CACHE_DIR`, or else the module's `__pycache__`, be it writable or not."""

    @staticmethod
    def from_function(function: Any, path: str) -> Any:
        given, in_tree = CompileResultCacheImpl._locator_classes[:2]
        locator = given if numba.config.CACHE_DIR else in_tree
        return locator(function, path) if Path(path).exists() else None


class _AlsoReadOnly(CompileResultCacheImpl):
    """Numba gives up where it can write to no folder, although one may hold compiled code."""

    _locator_classes = (*CompileResultCacheImpl._locator_classes, _FirstChoice)


class SourceKeyedCache(FunctionCache):
    """Numba's cache watches only a kernel's own file; this one also watches what it calls.

    It writes to the first folder that it can, and also reads what another user left in a read-only
    install.
    """

    _impl_class = _AlsoReadOnly

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = self._impl.filename_base
        self._cache_file = _FilePerSignature(self._cache_path, name, None)
        if first := _FirstChoice.from_function(function, function.__code__.co_filename):
            self._cache_file.other_folder = first.get_cache_path()

    def _index_key(self, sig: Any, codegen: Any) -> tuple[str, str]:
        """What the code is for, and a digest of all that it was made from."""
        sources = {
            _OWN_DIGEST,
            f"numba {numba.__version__}, numpy {np.__version__}",
            f"bounds checked: {numba.config.BOUNDSCHECK}",
            # A named tuple's type does not show the order of its fields.
            repr([getattr(argument, "fields", None) for argument in sig]),
            *_sources_of(self._py_func, set()),
        }
        return _digest(repr((sig, codegen.magic_tuple()))), _digest("\n".join(sorted(sources)))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk costs the next process a compilation; it should not cost this one its fit.
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


class _FilePerSignature(IndexDataCacheFile):
    """Keeps code and key in one file, which is replaced in one step.

    Numba numbers its files in a separate index. Two processes that compile at once, as in a
    parallel search, can take the same number, and one signature then gets the other's code.
    """

    other_folder = ""

    def save(self, key: tuple[str, str], data: Any) -> None:
        with self._open_for_write(self._path(key)) as file:
            file.write(key[1].encode() + self._dump(data))

    def load(self, key: tuple[str, str]) -> Any:
        sources, own = key[1].encode(), Path(self._path(key))
        for folder in (own.parent, Path(self.other_folder or own.parent)):
            with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
                content = (folder / own.name).read_bytes()
                if content.startswith(sources):
                    return pickle.loads(content[len(sources) :])
        return None

    def _path(self, key: tuple[str, str]) -> str:
        return str(self._data_path(self._data_name(int(key[0][:15], 16))))


def _sources_of(function: Any, seen: set[Any]) -> set[str]:
    """Digests of the files, and values of the constants, that compile into `function`."""
    seen.add(function)
    sources = {file_digest(function.__code__.co_filename), repr(function.__defaults__)}
    for name, value in _globals_used(function):
        callee = getattr(value, "__wrapped__", value)
        if inspect.isfunction(callee):
            if callee not in seen and _is_ours(callee.__module__, function):
                sources |= _sources_of(callee, seen)
        elif isinstance(value, np.ndarray):
            sources.add(f"{function.__module__}.{name}={value.dtype}{value.tolist()}")
        elif isinstance(value, int | float | str | tuple | np.generic):
            sources.add(f"{function.__module__}.{name}={value!r}")
        elif isinstance(value, type) and hasattr(value, "_fields"):
            sources.add(f"{function.__module__}.{name}={value._fields}")
    return sources


def _globals_used(function: Any) -> Iterator[tuple[str, Any]]:
    """The globals that `function` may read, also those that it reaches as `module.name`."""
    names = set(_names_in(function.__code__))
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        if not inspect.ismodule(value):
            yield name, value
        elif _is_ours(value.__name__, function):
            yield from ((f"{name}.{key}", vars(value)[key]) for key in names & vars(value).keys())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_ours(module: str, function: Any) -> bool:
    return module.partition(".")[0] in ("tightfit", function.__module__.partition(".")[0])


@cache
def file_digest(path: str) -> str:
    """First asked for on import, so that a file edited since cannot lend its name to old code."""
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        # Defined at a prompt. Numba caches nothing that has no file.
        return path


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


# The decorator's flags shape every kernel's code.
_OWN_DIGEST = file_digest(__file__) + file_digest(str(Path(__file__).with_name("decorator.py")))
