"""Writing a file so that its path holds either the old content or all of the new."""

import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error.

    As with `open`, a symbolic link is followed, a read-only file is refused, an existing file
    keeps its permissions, and a new one gets those of the umask. An OSError names `path`.
    """
    given = Path(path)
    try:
        if given.exists() and not given.is_file():
            # Renaming would replace a pipe or a device such as /dev/null. A folder fails here.
            with given.open("wb") as device, io.BytesIO() as buffer:
                # Devices accept a seek and ignore it, which would corrupt a zip's offsets.
                yield buffer
                device.write(buffer.getvalue())
        else:
            with _replacing(given.resolve()) as file:
                yield file
    except OSError as error:
        # A full disk's error names no file, and the user has never heard of the temporary one.
        raise OSError(error.errno, error.strerror or str(error), str(given)) from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    temporary = target.with_name(f".tightfit-{secrets.token_hex(8)}.tmp")
    if target.exists():
        target.open("ab").close()
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        if temporary.exists():
            temporary.unlink()
