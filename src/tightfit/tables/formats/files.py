"""A file's bytes: unpacked if it is compressed, and as UTF-8 if it is text."""

import bz2
import codecs
import gzip
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

from tightfit.core.memory import require_memory
from tightfit.tables.wording import counted, first_few

_MEMORY_PER_BYTE = 10
_PIECE_BYTES = 2**22
_DAMAGED = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        # macOS adds files of its own.
        names = [n for n in archive.namelist() if not (n.endswith("/") or Path(n).name[0] == ".")]
        if len(names) != 1:
            raise ValueError(
                f"{str(path)!r} holds {counted(len(names), 'file')} ({first_few(names)}). "
                "Unpack it, and name the table."
            )
        return archive.open(names[0])


_UNPACKERS: Any = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def require_bytes(path: Path, size: int) -> None:
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {str(path)!r}", "Use a sample of its rows.")


def unpacked(path: Path) -> tuple[bytes, str]:
    """The file's content, and the ending of the name that the content has."""
    suffix = path.suffix.lower()
    if suffix not in _UNPACKERS:
        return path.read_bytes(), suffix
    pieces: list[bytes] = []
    try:
        with _UNPACKERS[suffix](path) as file:
            name = file.name if suffix == ".zip" else path.stem
            while piece := file.read(_PIECE_BYTES):
                require_bytes(path, len(pieces) * _PIECE_BYTES + len(piece))
                pieces.append(piece)
    except _DAMAGED as error:
        raise ValueError(f"{str(path)!r} cannot be unpacked: {error}") from None
    return b"".join(pieces), Path(name).suffix.lower()


def as_utf8(source: str, data: bytes, encoding: str, suffix: str) -> bytes:
    """Text in this encoding, without its byte-order mark."""
    if suffix in (".tightfit", ".tar", ".tgz"):
        raise ValueError(f"{source} is not a table. If it holds one, unpack it first.")
    try:
        name = codecs.lookup(encoding).name
        if name != "utf-8" or not data.isascii():
            data = data.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f"There is no text encoding called {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        reason = f"line {line} cannot be decoded"
    else:
        if b"\0" not in data[:4]:
            return data
        reason = "it starts with zero bytes"
    raise ValueError(
        f"{source} is not {name.upper()} text: {reason}. Name its encoding, such as "
        "--encoding cp1252, --encoding gbk or --encoding utf-16."
    )
