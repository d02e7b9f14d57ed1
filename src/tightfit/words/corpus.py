"""A corpus as integers. It is encoded once, and kept in a temporary file if it is large."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count, repeat
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np

from tightfit.core.compile import jit
from tightfit.core.progress import Progress
from tightfit.core.threads import spans
from tightfit.core.types import Array
from tightfit.words.draws import mix
from tightfit.words.reading import BREAK

# What stands in the place of a word's row in the vocabulary.
END, UNKNOWN = -1, -2

_MEMORY_BYTES = 64_000_000
_CODE_BYTES = 4
_SCAN_WORDS = 1 << 20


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

    def survey(self) -> tuple[str, int]:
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
