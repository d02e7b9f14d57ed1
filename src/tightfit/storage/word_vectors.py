"""Exchanging word vectors with other programs, in the word2vec text and binary formats.

Both start with the line "count size". An entry is a word in UTF-8 and a space, then `size` decimal
numbers and a line break (text), or `size` little-endian float32 and maybe a line break (binary).
"""

import codecs
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tightfit.core.estimator import warn
from tightfit.core.memory import require_memory
from tightfit.core.parameters import COUNT, FLAG, refuse
from tightfit.core.types import Array
from tightfit.storage.atomic import atomic_write
from tightfit.words.estimator import Word2Vec

_FLOAT = np.dtype("<f4")
_HEADER = re.compile(rb"\s*0*([1-9]\d*)\s+0*([1-9]\d*)\s*")
_HEADER_BYTES = 64
_BLOCK_BYTES = 1 << 20
# Other programs' readers end a word at any of these.
_SEPARATOR = re.compile(r"[ \t\n\r\v\f]")


def save_word2vec_format(
    model: Word2Vec, path: str | os.PathLike[str], *, binary: bool = False
) -> None:
    """Write a model's words and vectors. A file at `path` stays whole until the new one is.

    The formats hold nothing else; `save` keeps the whole model.

    Parameters
    ----------
    model : Word2Vec
        The fitted model.
    path : str or path
        Where to write.
    binary : bool, default=False
        Whether to write the smaller binary format, and not text.
    """
    if not isinstance(model, Word2Vec):
        raise TypeError(f"Expected a Word2Vec and then a path; got a {type(model).__name__} first.")
    check_is_fitted(model)
    model._check_state()
    FLAG.check("binary", binary)
    for word in model.words_:
        if not word or _SEPARATOR.search(word):
            raise ValueError(
                f"The word2vec formats cannot hold the word {word!r:.60}, as it is empty or has "
                "white space. Join phrases with _ before fitting, or use tightfit.save."
            )
    vectors = model.vectors_.astype(_FLOAT, copy=False)
    # Nine digits give every float32 back exactly.
    layout = b" ".join([b"%.9g"] * vectors.shape[1])
    with atomic_write(path) as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(model.words_, vectors, strict=True):
            numbers = vector.tobytes() if binary else layout % tuple(vector.tolist())
            file.write(b"%s %s\n" % (word.encode(), numbers))


def load_word2vec_format(
    path: str | os.PathLike[str],
    *,
    binary: bool = False,
    limit: int | None = None,
    encoding: str = "utf-8",
) -> Word2Vec:
    """Read another program's word vectors into a `Word2Vec`, for queries and `transform`.

    Parameters
    ----------
    path : str or path
        The file, which must not be compressed.
    binary : bool, default=False
        Whether it is in the binary format, and not text.
    limit : int, optional
        How many words to read from its start. By default all are read.
    encoding : str, default="utf-8"
        The encoding of its words.
    """
    limit = None if limit is None else int(COUNT.check("limit", limit))
    try:
        codecs.lookup(encoding)
    except LookupError:
        refuse("encoding", "the name of a text encoding", encoding)
    with Path(path).open("rb") as file:
        try:
            words, vectors = _read_vectors(file, FLAG.check("binary", binary), limit, encoding)
        except _VectorFileError as error:
            raise ValueError(f"{str(path)!r} {error}.") from None
    rows: dict[str, int] = {}
    if repeated := [word for row, word in enumerate(words) if rows.setdefault(word, row) != row]:
        warn(
            f"The file has words more than once, such as {repeated[0]!r:.60}. Each keeps its first "
            f"vector; entries left out: {len(repeated):,}."
        )
        words, vectors = list(rows), vectors[list(rows.values())]
    return Word2Vec._from_vectors(words, vectors)


class _VectorFileError(ValueError):
    """The message continues the file's name."""


def _read_vectors(
    file: IO[bytes], binary: bool, limit: int | None, encoding: str
) -> tuple[list[str], Array]:
    """The first `limit` entries, or all."""
    header = _HEADER.fullmatch(file.readline(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8))
    if header is None:
        raise _VectorFileError(
            "does not start with the number of words and the size of a vector. Unpack it if it is "
            "compressed, add that line to a GloVe file, or use tightfit.load for a saved model"
        )
    count, size = map(int, header.groups())
    wanted = min(count, limit or count)
    require_memory(4.0 * wanted * size, f"Reading {wanted:,} vectors", "Read fewer with limit.")
    entries = (_binary_entries if binary else _text_entries)(file, size)
    words, values = [], bytearray()
    for word, vector in islice(entries, wanted):
        try:
            words.append(word.decode(encoding))
        except UnicodeDecodeError:
            raise _VectorFileError(
                f"has the word {word!r:.60}, which is not {encoding}. Name the file's encoding"
            ) from None
        values += vector
    if len(words) < wanted:
        raise _VectorFileError(f"is cut short: it has {len(words):,} of its {count:,} words")
    if wanted == count and next(entries, None) is not None:
        raise _VectorFileError(f"has more than the {count:,} words that its first line gives")
    vectors = np.frombuffer(values, _FLOAT).astype(np.float32, copy=False).reshape(wanted, size)
    for row in np.flatnonzero(~np.isfinite(vectors).all(axis=1))[:1]:
        raise _VectorFileError(f"has a vector that is not finite, for {words[row]!r:.60}")
    return words, vectors


def _text_entries(file: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    for number, line in enumerate(file, start=2):
        if line.isspace():
            continue
        if (entry := _parsed(line, size)) is None:
            advice = ". If the file is binary, pass binary=True" if number == 2 else ""
            raise _VectorFileError(
                f"does not have a word and {size} numbers on line {number}{advice}"
            )
        yield entry


def _parsed(line: bytes, size: int) -> tuple[bytes, bytes] | None:
    word, _, rest = line.partition(b" ")
    try:
        with np.errstate(over="ignore"):
            vector = np.array(list(map(float, rest.split())), _FLOAT)
    except ValueError:
        return None
    return (word, vector.tobytes()) if word and len(vector) == size else None


def _binary_entries(file: IO[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    length = size * _FLOAT.itemsize
    data, start = file.read(_BLOCK_BYTES), 0
    # The bytes of decimal numbers would pass for floats.
    first_line = data.partition(b"\n")[0]
    if len(first_line.partition(b" ")[2] + b"\n") >= length and _parsed(first_line, size):
        raise _VectorFileError("is in the text format. Pass binary=False")
    while True:
        space = data.find(b" ", start)
        if 0 <= space < len(data) - length:
            yield data[start:space].lstrip(b"\n"), data[space + 1 : space + 1 + length]
            start = space + 1 + length
        elif more := file.read(_BLOCK_BYTES):
            data, start = data[start:] + more, 0
        elif data[start:].strip():
            raise _VectorFileError("is cut short, or is not in the binary format")
        else:
            return
