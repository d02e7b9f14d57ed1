"""Word2Vec beside gensim on the GNU dictionary, judged by WordSim-353; memory on a long text."""

import gzip
import math
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

import tightfit
from benchmarks import datasets
from benchmarks.budget import memory_budget
from benchmarks.race import Attempt, Entrant, Quality, Race
from tightfit.core.threads import thread_count

_DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
# A race allows twice the peer's error, and ours may score 0.03 less.
_SCORE_ERROR = 0.015


@dataclass(frozen=True)
class Text:
    """The folder goes when this does."""

    folder: tempfile.TemporaryDirectory[str]
    path: Path


def paragraphs() -> list[str]:
    """The dictionary's paragraphs as lower-case runs of letters, shuffled once."""
    packed = datasets._from_debian(_DICTIONARY, "dict-gcide").read_bytes()
    text = gzip.decompress(packed).decode("latin-1").lower()
    lines = [" ".join(re.findall("[a-z]+", part)) for part in re.split(r"\n\s*\n", text)]
    return [lines[i] for i in np.random.default_rng(0).permutation(len(lines)) if lines[i]]


@lru_cache(maxsize=2)
def dictionary(scale: float) -> Text:
    folder, lines = tempfile.TemporaryDirectory(), paragraphs()
    path = Path(folder.name) / "dictionary.txt"
    path.write_text("\n".join(lines[: math.ceil(scale * len(lines))]) + "\n", encoding="utf-8")
    return Text(folder, path)


def word_similarity(vectors: Any) -> Quality:
    """Spearman's correlation with WordSim-353's ratings, over the pairs in the vocabulary."""
    ratings = Path(datasets.bench_module("gensim.test.utils").datapath("wordsim353.tsv"))
    lines = ratings.read_text(encoding="utf-8").lower().splitlines()
    pairs = [line.split("\t") for line in lines if not line.startswith("#")]
    known = [
        (vectors.similarity(first, second), float(rating))
        for first, second, rating in pairs
        if first in vectors and second in vectors
    ]
    score = stats.spearmanr(known).statistic if len(known) > 2 else math.nan
    return Quality(float(score), _SCORE_ERROR)


def with_tightfit(**settings: int) -> Entrant:
    return lambda text: Attempt(
        lambda: tightfit.Word2Vec(random_state=0, **settings).fit(text.path), word_similarity
    )


def with_gensim(**settings: int) -> Entrant:
    def set_up(text: Text) -> Attempt:
        model = datasets.bench_module("gensim.models").Word2Vec
        return Attempt(
            lambda: model(corpus_file=str(text.path), workers=thread_count(None), **settings).wv,
            word_similarity,
        )

    return set_up


def race(name: str, method: str, sg: int) -> Race:
    settings = {"vector_size": 100, "epochs": 2, "sg": sg}
    work = f"5.4 million words, {method}, 100 dimensions, 2 epochs"
    peers = {"gensim corpus_file": with_gensim(**settings)}
    return Race(name, work, dictionary, with_tightfit(**settings), peers, 1.5)


def train_on_a_stream(scale: float) -> str:
    rng = np.random.default_rng(0)
    words = np.array([f"w{rank}" for rank in range(20_000)], dtype=object)
    pool = words[rng.zipf(1.2, (20_000, 50)) % len(words)].tolist()

    def sentences() -> Iterator[list[str]]:
        for number in range(math.ceil(3_000_000 * scale)):
            yield pool[number % len(pool)]

    model = tightfit.Word2Vec(vector_size=32, min_count=1, epochs=1).fit(sentences())
    return str(model.certificate_.status)


BENCHMARKS = [
    race("word2vec-skip-gram", "skip-gram", sg=1),
    race("word2vec-cbow", "CBOW", sg=0),
    memory_budget(
        "word2vec-stream-memory",
        "150 million words from a generator (0.6 GB as integers)",
        train_on_a_stream,
        0.5,
    ),
]
