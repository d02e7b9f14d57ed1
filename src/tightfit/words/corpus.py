"""Sentences or a text file, read once and kept as integers, in a temporary file if large."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from itertools import count, repeat
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.compile.random import mix
from tightfit.core.parameters import refuse
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array, Data

# What stands in the place of a word's row in the vocabulary.
END, UNKNOWN = -1, -2

_MEMORY_BYTES = 64_000_000
_CODE_BYTES = 4
_SCAN_WORDS = 1 << 20
# Follows each sentence's last word. A sentence may run on over several blocks.
BREAK = object()
_BLOCK_WORDS = 1 << 16
_BLOCK_CHARACTERS = 1 << 19
_BYTE_ORDER_MARK = "\ufeff"
_WANTED = "lists of words, strings of words with spaces between them, or the path of a text file"


class Passage(NamedTuple):
    """Words and ENDs. Windows are centred on `words[start:stop]`, and may reach the others."""

    words: Array
    start: int
    stop: int


class Corpus:
    """Every word of a text, numbered by first appearance. Get one from `encoded`."""

    def __init__(self, file: IO[bytes], blocks: Iterable[list[Any]], progress: Progress) -> None:
        self._file, self._lock = file, threading.Lock()
        codes: dict[Any, int] = defaultdict(count(1).__next__, {BREAK: 0})
        counts = np.zeros(1, np.int64)
        self.length = 0
        for block in blocks:
            coded = np.fromiter(map(codes.__getitem__, block), np.int32, len(block))
            if len(codes) > len(counts):
                counts = np.pad(counts, (0, len(codes)))
            np.add.at(counts, coded, 1)
            file.write(coded.tobytes())
            self.length += len(block)
            progress.update(f"read {self.length - counts[0]:,} words")
        self.words: list[str] = list(codes)[1:]
        self.counts = counts[1 : len(codes)]
        self.use({})

    def use(self, vocabulary: Mapping[str, int]) -> None:
        """From now on give each word as its row in `vocabulary`."""
        rows = map(vocabulary.get, self.words, repeat(UNKNOWN))
        self._rows = np.array([END, *rows], np.int32)
        self.known = int(self.counts[self._rows[1:] >= 0].sum())

    def expected(self, keep: Array) -> float:
        """The mean number of words that subsampling leaves."""
        rows = self._rows[1:]
        return float(self.counts[rows >= 0] @ keep[rows[rows >= 0]])

    def passage(self, span: slice, margin: int, keep: Array, rng: np.random.Generator) -> Passage:
        """The known words in and around `span`, each kept with its probability in `keep`."""
        first = max(span.start - margin, 0)
        words = self._read(first, span.stop + margin)
        kept = rng.random(len(words), np.float32) < keep.take(words, mode="clip")
        places = np.flatnonzero((kept & (words >= 0)) | (words == END))
        start, stop = np.searchsorted(places, [span.start - first, span.stop - first])
        return Passage(words.take(places), int(start), int(stop))

    def fingerprint_and_longest(self) -> tuple[str, int]:
        """A name for the sentences' known words, in any order of the sentences; and the most
        known words in one sentence."""
        state = np.zeros(4, np.uint64)
        for span in spans(self.length, _SCAN_WORDS):
            _absorb(self._read(span.start, span.stop), state)
        return f"{int(state[0]):016x}", int(state[1])

    def _read(self, start: int, stop: int) -> Array:
        with self._lock:
            self._file.seek(start * _CODE_BYTES)
            data = self._file.read((min(stop, self.length) - start) * _CODE_BYTES)
        return self._rows.take(np.frombuffer(data, np.int32))


@contextmanager
def encoded(blocks: Iterable[list[Any]], progress: Progress) -> Iterator[Corpus]:
    """Read `blocks` to their end. The temporary file goes when the context ends."""
    with SpooledTemporaryFile(_MEMORY_BYTES, prefix="tightfit-") as file:
        yield Corpus(file, blocks, progress)


@jit
def _absorb(words: Array, state: Array) -> None:
    total, longest, key, length = state[0], state[1], state[2], state[3]
    for word in words:
        if word == END:
            total, longest = total + key, max(longest, length)
            key = length = np.uint64(0)
        elif word != UNKNOWN:
            key, length = mix(key + np.uint64(word + 1)), length + np.uint64(1)
    state[0], state[1], state[2], state[3] = total, longest, key, length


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
