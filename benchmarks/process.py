"""Running a function in a process of its own, to see what it compiles and how large it grows."""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numba.core import event

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Usage:
    """What a process returned and what it took. `seconds` includes starting Python."""

    result: Any
    compile_seconds: float
    peak_bytes: int
    seconds: float
    stderr: str


def in_fresh_process(
    function: Callable[..., Any], *arguments: Any, environment: Mapping[str, str] | None = None
) -> Usage:
    """Call a module-level function in a new interpreter, with these extra variables."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange"
        exchange.write_bytes(pickle.dumps((function, arguments)))
        start = time.perf_counter()
        child = subprocess.run(
            [sys.executable, "-m", __name__, exchange],
            cwd=ROOT,
            env={**os.environ, **(environment or {})},
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - start
        if child.returncode:
            raise ChildProcessError(f"Exit status {child.returncode}:\n{child.stderr}")
        result, compile_seconds, peak_bytes = pickle.loads(exchange.read_bytes())
    return Usage(result, compile_seconds, peak_bytes, seconds, child.stderr)


def _serve(exchange: Path) -> None:
    compile_times: list[float] = []
    with event.install_timer("numba:compile", compile_times.append):
        function, arguments = pickle.loads(exchange.read_bytes())
        result = function(*arguments)
    exchange.write_bytes(pickle.dumps((result, sum(compile_times), peak_bytes())))


def peak_bytes() -> int:
    """The largest that this process has been."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss would start from the parent's size.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
