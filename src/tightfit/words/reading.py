"""A user's sentences, or a text file, as a stream of blocks of words."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

from tightfit.core.parameters import refuse
from tightfit.core.types import Data

# Follows each sentence's last word. A sentence may run on over several blocks.
BREAK = object()

_BLOCK_WORDS = 1 << 16
_BLOCK_CHARACTERS = 1 << 19
_BYTE_ORDER_MARK = "\ufeff"
_WANTED = "lists of words, strings of words with spaces between them, or the path of a text file"


def word_blocks(X: Data, encoding: str) -> Iterator[list[Any]]:
    """The words of X in order, with `BREAK` after each sentence. X is read once."""
    # Path.exists would raise on a long text, and take "" for the current folder.
    if isinstance(X, str) and not os.path.exists(X):  # noqa: PTH110
        raise FileNotFoundError(
            f"There is no file {X!r:.80}. A single string is a path; put text in a list."
        )
    if isinstance(X, str | os.PathLike):
        if not isinstance(encoding, str):
            refuse("encoding", "the name of a text encoding", encoding)
        return _from_file(Path(X), encoding)
    # These would be read as their column names, keys or byte values, or as a word for each text.
    is_table = hasattr(X, "columns") or getattr(X, "shape", ())[1:] == (1,)
    if is_table or isinstance(X, Mapping | bytes) or not isinstance(X, Iterable):
        advice = " Pass the column that holds the text, with one dimension." if is_table else ""
        raise TypeError(f"X must be {_WANTED}; got a {type(X).__name__}.{advice}")
    return _from_sentences(X)


def _from_sentences(sentences: Iterable[Any]) -> Iterator[list[Any]]:
    block: list[Any] = []
    for number, sentence in enumerate(sentences):
        try:
            words = _words(sentence)
        except TypeError:
            raise TypeError(
                f"Sentence {number} is not a string or a list of strings: {sentence!r:.80}"
            ) from None
        block += words
        block.append(BREAK)
        if len(block) >= _BLOCK_WORDS:
            yield block
            block = []
    if block:
        yield block


def _words(sentence: Any) -> list[str]:
    if isinstance(sentence, str):
        return sentence.replace(_BYTE_ORDER_MARK, "").split()
    # A record would give its keys, and a set has no neighbours.
    if not isinstance(sentence, list) and isinstance(sentence, Mapping | Set):
        raise TypeError
    words = list(sentence)
    # The quickest way to learn that every item is a string.
    "".join(words)
    return words


def _from_file(path: Path, encoding: str) -> Iterator[list[Any]]:
    """Reads by size and not by line, since a whole corpus may be one line."""
    cut_word, line_is_open = "", False
    for text in _decoded(path, encoding):
        *lines, rest = (cut_word + text).split("\n")
        block: list[Any] = []
        for line in lines:
            block += line.split()
            block.append(BREAK)
        block += rest.split()
        line_is_open = bool(rest)
        cut_word = block.pop() if rest and not rest[-1].isspace() else ""
        if len(cut_word) > _BLOCK_CHARACTERS:
            raise ValueError(
                f"{str(path)!r} has more than {_BLOCK_CHARACTERS:,} characters in a row with no "
                "space. Put spaces between its words."
            )
        if block:
            yield block
    if line_is_open:
        yield [*cut_word.split(), BREAK]


def _decoded(path: Path, encoding: str) -> Iterator[str]:
    advice = "Name its encoding, such as cp1252, gbk or utf-16, or unpack it if it is compressed."
    try:
        with path.open(encoding=encoding) as file:
            while text := file.read(_BLOCK_CHARACTERS):
                if "\0" in text:
                    raise UnicodeError
                # Files that were joined have byte-order marks in the middle too.
                yield text.replace(_BYTE_ORDER_MARK, "")
    except LookupError:
        refuse("encoding", "the name of a text encoding", encoding)
    except UnicodeError:
        raise ValueError(f"{str(path)!r} is not {encoding} text. {advice}") from None
