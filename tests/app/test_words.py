import gzip
from pathlib import Path

import numpy as np
import pytest

from tightfit import Word2Vec, load, load_word2vec_format

TEXT = "the cat drinks milk\nthe dog drinks café \x1b[2J\n" * 20


@pytest.fixture(autouse=True)
def corpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").write_text(TEXT, encoding="utf-8")


@pytest.mark.parametrize(
    ("out", "read"),
    [
        ("v.txt", load_word2vec_format),
        ("v.bin", lambda path: load_word2vec_format(path, binary=True)),
        ("v.tightfit", load),
        ("v.bin --format text", load_word2vec_format),
    ],
)
def test_it_writes_the_vectors_that_python_gives(cli, out, read):
    options = "--skip-gram --vector-size 8 --window 2 --sample 0 --epochs 3 --seed 4 --threads 1"
    result = cli(*f"words corpus --out {out} {options} --similar cat --similar cow".split())
    model = Word2Vec(sg=1, vector_size=8, window=2, sample=0, epochs=3, random_state=4, n_jobs=1)
    assert result.code == 0
    np.testing.assert_array_equal(read(out.split()[0]).vectors_, model.fit("corpus").vectors_)
    assert "Wrote 7 vectors of size 8" in result.out
    assert "nothing is proven" in result.out
    assert f"cat: {model.most_similar('cat')[0][0]}".replace("\x1b", r"\x1b") in result.out
    assert "\x1b" not in result.out
    assert "epoch 3 of 3" in result.err
    assert "'cow' is not in the vocabulary" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent --out old", "absent"),
        ("corpus", "--out"),
        ("corpus --out corpus", "is an input"),
        ("corpus --out absent/v", "Cannot write"),
        ("corpus --out old --min-count 99", "Lower min_count"),
        ("corpus --out old --window 0", "window must be"),
        ("corpus --out old --encoding runes", "runes"),
        ("legacy --out old", "not utf-8 text"),
        ("wide --out old", "not utf-8 text"),
        ("packed --out old", "unpack"),
        ("unbroken --out old", "with no space"),
    ],
)
def test_bad_input_names_its_cause_and_harms_no_file(cli, arguments, cause):
    Path("old").write_text("old")
    Path("legacy").write_bytes(TEXT.encode("cp1252"))
    Path("wide").write_bytes("a b".encode("utf-16-le"))
    Path("packed").write_bytes(gzip.compress(TEXT.encode()))
    Path("unbroken").write_text("a" * 600_000)
    result = cli("words", *arguments.split())
    assert result.code == 2
    assert cause in result.err.splitlines()[-1]
    assert Path("old").read_text() == "old"
    assert Path("corpus").read_text(encoding="utf-8") == TEXT
