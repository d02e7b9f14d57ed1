"""Refusing, before it starts, work that cannot fit in memory."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def machine_memory() -> int:
    """Bytes that this process could use at most: the machine's, or its container's."""
    total = int(psutil.virtual_memory().total)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.is_file() else ""
    return min(total, int(limit)) if limit.isdecimal() else total


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raise MemoryError, with the figure and the option that scales, unless `needed` bytes fit."""
    if needed > machine_memory():
        raise MemoryError(
            f"{what} needs {needed / 1e9:,.1f} GB, and this machine has "
            f"{machine_memory() / 1e9:,.1f} GB. {remedy}"
        )
