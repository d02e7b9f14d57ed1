"""The word2vec files, and the queries on them, against gensim."""

import copy

import numpy as np
import pytest

from tightfit import load, load_word2vec_format, save, save_word2vec_format, verify
from tightfit.storage import word_vectors

ONE = np.float32(1).tobytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors"


@pytest.mark.parametrize("binary", [False, True])
def test_files_go_to_gensim_and_back_exactly(model, path, monkeypatch, binary):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    monkeypatch.setattr(word_vectors, "_BLOCK_BYTES", 37)
    model = copy.deepcopy(model)
    model.words_[:3] = ["1.5", "no\u00a0break", "😀"]
    # The extremes, and floats whose bytes are spaces and line breaks.
    model.vectors_[0, :4] = [3.4028235e38, 1e-45, -0.0, 1 + 2**-23]
    model.vectors_[1] = np.frombuffer(b"\n   \n\n\n\n" * 10, np.float32)
    save_word2vec_format(model, path, binary=binary)
    direct = load_word2vec_format(path, binary=binary)
    peer = KeyedVectors.load_word2vec_format(path, binary=binary)
    peer.save_word2vec_format(str(path), binary=binary)
    back = load_word2vec_format(path, binary=binary)
    assert direct.words_ == peer.index_to_key == back.words_ == model.words_
    for vectors in (direct.vectors_, peer.vectors, back.vectors_):
        assert vectors.tobytes() == model.vectors_.tobytes()
    assert load_word2vec_format(path, binary=binary, limit=3).words_ == model.words_[:3]


@pytest.mark.parametrize("name", ["euclidean_vectors.bin", "lee_fasttext.vec"])
def test_other_programs_files_answer_as_in_gensim(name):
    KeyedVectors = pytest.importorskip("gensim.models").KeyedVectors
    datapath = pytest.importorskip("gensim.test.utils").datapath
    binary = name.endswith(".bin")
    model = load_word2vec_format(datapath(name), binary=binary)
    peer = KeyedVectors.load_word2vec_format(datapath(name), binary=binary)
    np.testing.assert_array_equal(model.vectors_, peer.vectors, strict=True)
    a, b, c = model.words_[50:53]
    assert model.similarity(a, b) == pytest.approx(peer.similarity(a, b), abs=1e-6)
    for ours, theirs in [
        (model.most_similar(a), peer.most_similar(a)),
        (model.most_similar(model[a]), peer.most_similar(peer[a])),
        (model.analogy(a, b, c), peer.most_similar([b, c], [a])),
    ]:
        assert list(dict(ours)) == list(dict(theirs))
        assert dict(ours) == pytest.approx(dict(theirs), abs=1e-5)


def test_an_edited_text_file_reads_like_a_clean_one(path):
    path.write_bytes("\ufeff3 2\r\né 1  2 \r\nzero 0 0\r\né 3 4\r\n\r\n".encode())
    with pytest.warns(UserWarning, match="more than once, such as 'é'"):
        model = load_word2vec_format(path)
    assert model[["é", "zero"]].tolist() == [[1, 2], [0, 0]]
    assert model.most_similar("é") == [("zero", 0)]
    assert model.similarity("é", "zero") == 0


def test_vectors_from_a_file_claim_no_loss_and_can_be_saved(path):
    path.write_bytes(b"2 1\n\xe9 1\nb 3")
    save(load_word2vec_format(path, encoding="cp1252"), path)
    model = load(path)
    assert model.transform(["é b"]).tolist() == [[2]]
    assert "no loss was measured" in str(model.certificate_)
    with pytest.raises(ValueError, match="lacks the output vectors"):
        verify(model, ["é b"])


@pytest.mark.parametrize(
    ("content", "binary", "cause"),
    [
        (b"", False, "does not start"),
        (b"the 0.1 0.2\n", False, "does not start.*GloVe"),
        (b"0 5\n", False, "does not start"),
        (b"2 1\na 1\n", False, "has 1 of its 2"),
        (b"1 1\na 1\nb 2\n", False, "more than the 1"),
        (b"2 2\na 1 2\nb 1\n", False, "on line 3"),
        (b"1 1\na 1e99\n", False, "not finite"),
        (b"1 1\n\xe9 1\n", False, "not utf-8"),
        (b"1 1\na " + ONE, False, "binary=True"),
        (b"1 2\na 0.50 0.5\n", True, "binary=False"),
        (b"2 1\na 1.5\nb 2.5\n", True, "binary=False"),
        (b"2 1\na " + ONE + b"\nb " + ONE[:3], True, "cut short"),
        (b"1 1\na " + ONE + b"junk", True, "not in the binary format"),
    ],
)
def test_bad_files_are_refused(path, content, binary, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"vectors' .*{cause}"):
        load_word2vec_format(path, binary=binary)


def test_a_header_that_asks_too_much_is_refused(path):
    path.write_bytes(b"99999999999999 300\n")
    with pytest.raises(MemoryError, match="limit"):
        load_word2vec_format(path)


@pytest.mark.parametrize("word", ["New York", "", "line\n"])
def test_a_word_that_the_formats_cannot_hold_harms_no_file(small, path, word):
    path.write_text("old")
    with pytest.raises(ValueError, match="cannot hold the word"):
        save_word2vec_format(small().fit([["a", word]] * 200), path)
    assert path.read_text() == "old"
