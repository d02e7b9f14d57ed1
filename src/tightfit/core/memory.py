"""Refusing, before it starts, work that cannot fit in memory."""

from functools import cache
from pathlib import Path

import psutil

# Where versions 2 and 1 of Linux's control groups state a container's limit.
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


@cache
def machine_memory() -> int:
    """Bytes that this process could use at most: the machine's, or its container's."""
    total = int(psutil.virtual_memory().total)
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.is_file()]
    return min([total, *(int(limit) for limit in limits if limit.isdecimal())])


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raise MemoryError, with the figure and the option that scales, unless `needed` bytes fit."""
    if needed > machine_memory():
        raise MemoryError(
            f"{what} needs {needed / 1e9:,.1f} GB, and this machine has "
            f"{machine_memory() / 1e9:,.1f} GB. {remedy}"
        )
