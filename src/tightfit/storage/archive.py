"""The container of a model file: a zip of JSON and arrays, with a version and checksums."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from tightfit import __version__
from tightfit.core.memory import machine_memory
from tightfit.core.types import Array

FORMAT_VERSION = 2
# Booleans, integers, floats, text, bytes, dates and durations: no objects, so no pickle.
ARRAY_KINDS = "biufUSMm"

_FORMAT = "tightfit model"
_MANIFEST = "manifest.json"
_MODEL = "model.json"
# Where a zip has its first member's name.
_NAME_OFFSET = 30
_MAX_JSON_BYTES = 128_000_000
# Members are written uncompressed. A file that was zipped again may grow this much, no more.
_MAX_EXPANSION = 20
_EXPANSION_ALLOWANCE = 16_000_000
_LAST_CODE_POINT = 0x10FFFF


class RefusedFileError(ValueError):
    """A file is refused for a reason other than damage. The message continues the file's name."""


def write_archive(file: IO[bytes], tree: Any, arrays: Mapping[str, Array]) -> None:
    """Write `tree`, which is plain JSON, and the arrays that it names."""
    description = json.dumps(tree, allow_nan=False).encode()
    if len(description) > _MAX_JSON_BYTES:
        raise ValueError(
            f"The model's text and plain values take {len(description) / 1e6:,.0f} MB, and a "
            f"model file holds at most {_MAX_JSON_BYTES / 1e6:.0f} MB of them."
        )
    checksums = {_MODEL: hashlib.sha256(description).hexdigest()}
    with ZipFile(file, "w") as archive:
        archive.writestr(_entry(_MODEL), description)
        for name, array in arrays.items():
            with archive.open(_entry(name), "w", force_zip64=True) as member:
                writer = _HashingWriter(member)
                npy.write_array(writer, array, version=(1, 0), allow_pickle=False)
            checksums[name] = writer.hash.hexdigest()
        manifest = {
            "format": _FORMAT,
            "version": FORMAT_VERSION,
            "written_by": __version__,
            "sha256": checksums,
        }
        archive.writestr(_entry(_MANIFEST), json.dumps(manifest, indent=1))


def read_archive(file: IO[bytes]) -> tuple[Any, dict[str, Array], int]:
    """The tree, the arrays and the format version, once sizes and checksums have passed."""
    file_size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if not b"PK".startswith(file.read(2)):
        raise RefusedFileError("is not a tightfit model file")
    with ZipFile(file) as archive:
        _check_sizes(archive, file_size)
        manifest = _read_manifest(archive)
        checksums = manifest["sha256"]
        _check_members(archive, checksums)
        arrays = {name: _read_array(archive, name) for name in checksums if name != _MODEL}
        return _read_json(archive, _MODEL), arrays, manifest["version"]


def is_archive(path: Path) -> bool:
    """Whether a file begins as a model file does, whole or not. A workbook is a zip too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_NAME_OFFSET + len(_MANIFEST))
    names = _MODEL.encode(), _MANIFEST.encode(), b"arrays/"
    return start.startswith(b"PK") and start[_NAME_OFFSET:].startswith(names)


def _entry(name: str) -> ZipInfo:
    """An entry with a fixed date, so that the same model gives the same bytes."""
    entry = ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


class _HashingWriter:
    def __init__(self, member: IO[bytes]) -> None:
        self.hash = hashlib.sha256()
        self._member = member

    def write(self, data: bytes) -> int:
        self.hash.update(data)
        return self._member.write(data)


def _check_sizes(archive: ZipFile, file_size: int) -> None:
    """Bound the unpacked size by the zip's directory, past whose figures nothing is read."""
    # zipfile unpacks bzip2 and LZMA without a bound, whatever the directory says.
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in archive.infolist()):
        raise ValueError("it is compressed by a method that model files do not use")
    unpacked = sum(entry.file_size for entry in archive.infolist())
    if unpacked > _MAX_EXPANSION * file_size + _EXPANSION_ALLOWANCE:
        raise RefusedFileError(
            f"is oversized: its {file_size:,} bytes would unpack to {unpacked:,}, more than "
            f"{_MAX_EXPANSION} times as many"
        )
    if unpacked > machine_memory():
        raise RefusedFileError(
            f"is oversized: it needs {unpacked / 1e9:,.1f} GB, and this machine has "
            f"{machine_memory() / 1e9:,.1f} GB"
        )


def _read_manifest(archive: ZipFile) -> dict[str, Any]:
    manifest = _read_json(archive, _MANIFEST) if _MANIFEST in archive.namelist() else None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise RefusedFileError(f"is not a tightfit model file, or has lost its {_MANIFEST}")
    version = manifest["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its format version is {version!r:.40}")
    if version > FORMAT_VERSION:
        raise RefusedFileError(
            f"was written by a newer tightfit: its format version is {version}, and tightfit "
            f"{__version__} reads up to {FORMAT_VERSION}. Upgrade tightfit to open it"
        )
    return manifest


def _check_members(archive: ZipFile, checksums: Mapping[str, str]) -> None:
    if sorted(archive.namelist()) != sorted([_MANIFEST, *checksums]) or _MODEL not in checksums:
        raise ValueError("its members are not those that its manifest lists")
    for name, checksum in checksums.items():
        with archive.open(name) as member:
            found = hashlib.file_digest(member, "sha256")  # type: ignore[call-overload]
        if found.hexdigest() != checksum:
            raise ValueError(f"{name!r} does not match its checksum")


def _read_json(archive: ZipFile, name: str) -> Any:
    size = archive.getinfo(name).file_size
    if size > _MAX_JSON_BYTES:
        raise RefusedFileError(
            f"is oversized: {name} has {size:,} bytes, and the limit is {_MAX_JSON_BYTES:,}"
        )
    with archive.open(name) as member:
        try:
            # Without a size, zipfile would unpack all that there is before cutting it short.
            return json.loads(member.read(size))
        except RecursionError:
            raise RefusedFileError(f"is oversized: {name} is nested too deeply") from None


def _read_array(archive: ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        if npy.read_magic(member) != (1, 0):
            raise ValueError(f"{name!r} is not in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in ARRAY_KINDS or dtype.itemsize == 0:
            raise ValueError(f"{name!r} holds values of type {dtype.str}, which is not allowed")
        # NumPy allocates what the header asks for before it reads.
        held = archive.getinfo(name).file_size - member.tell()
        if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != held:
            raise ValueError(f"{name!r} claims the shape {shape}, but holds {held:,} bytes")
        member.seek(0)
        array: Array = npy.read_array(member, allow_pickle=False)
    array = array.astype(dtype.newbyteorder("="), copy=False)
    if dtype.kind == "U" and array.ravel().view(np.uint32).max(initial=0) > _LAST_CODE_POINT:
        raise ValueError(f"{name!r} holds text that is not Unicode")
    return array
