import copy
import math
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from tightfit import LogisticRegression, Word2Vec, load, save, verify
from tightfit.core.deadline import OutOfTimeError, time_limit
from tightfit.words import corpus, solver


def keeps_topics_apart(model):
    nearest = {word: model.most_similar(word, topn=7) for word in model.words_}
    return all(other[0] == word[0] for word, found in nearest.items() for other, _ in found)


@pytest.mark.parametrize("sg", [0, 1])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_it_learns_planted_topics(small, sentences, monkeypatch, sg, n_jobs):
    monkeypatch.setattr(solver, "_PASSAGE_WORDS", 500)
    model = small(sg=sg, n_jobs=n_jobs, epochs=25, sample=0.01).fit(sentences)
    assert keeps_topics_apart(model)
    assert model.loss_curve_[-1] < model.loss_curve_[0] < 6 * math.log(2)
    # The last steps are tiny, so the solver's loss and the checker's are of the same vectors.
    assert model.loss_curve_[-1] == pytest.approx(model.certificate_.value, rel=0.02)


def test_one_thread_repeats_itself(small, sentences, model):
    np.testing.assert_array_equal(clone(model).fit(sentences).vectors_, model.vectors_)
    assert not np.allclose(small(sg=1, random_state=1).fit(sentences).vectors_, model.vectors_)


@pytest.mark.parametrize(
    "form",
    [
        iter,
        lambda rows: ["\ufeff" + " ".join(row) + "\r\n" for row in rows],
        lambda rows: [" ".join(row) for row in rows],
        lambda rows: [np.array(row) for row in rows],
        lambda rows: pd.Series(map(" ".join, rows)),
        pl.Series,
    ],
)
def test_sentences_in_any_container(form, sentences, model):
    other = clone(model)
    features = other.fit_transform(form(sentences))
    assert other.words_ == model.words_
    assert {type(word) for word in other.words_} == {str}
    np.testing.assert_array_equal(features, model.transform(sentences))


@pytest.mark.parametrize(
    ("encoding", "named", "space", "newline", "ending"),
    [
        ("utf-8", "utf-8", " ", "\n", "\n"),
        ("utf-8-sig", "utf-8", " \t", "\r\n", ""),
        ("utf-16", "utf-16", "\u3000", "\r", " "),
    ],
)
def test_a_streamed_file_trains_as_its_sentences_do(
    sentences, model, tmp_path, monkeypatch, encoding, named, space, newline, ending
):
    monkeypatch.setattr(corpus, "_BLOCK_CHARACTERS", 101)
    monkeypatch.setattr(corpus, "_MEMORY_BYTES", 100)
    path = tmp_path / "text"
    path.write_bytes((newline.join(map(space.join, sentences)) + ending).encode(encoding))
    other = clone(model).set_params(encoding=named).fit(path)
    np.testing.assert_array_equal(other.vectors_, model.vectors_)
    np.testing.assert_allclose(other.transform(str(path)), model.transform(sentences), atol=1e-7)


@pytest.mark.parametrize("length", [10_000, 45_000])
def test_the_tail_of_a_long_sentence_is_trained(small, length):
    model = small().fit([["a", "b"] * (length // 2) + ["c"] * 10 + ["x", "y"] * 45])
    # An untrained vector's entries are within 1 / vector_size.
    assert np.abs(model[["x", "y"]]).max(axis=1).min() > 2 / 20


def test_cutting_into_passages_loses_no_window(small, sentences, monkeypatch):
    counted, train = [], solver.train_passage

    def counting(*arguments):
        counted.append(train(*arguments))
        return counted[-1]

    monkeypatch.setattr(solver, "train_passage", counting)
    monkeypatch.setattr(solver, "_PASSAGE_WORDS", 7)
    small(sg=1, window=1, epochs=1, alpha=0.3).fit(sentences[:50])
    assert sum(n for _, n in counted) == sum(2 * (len(row) - 1) for row in sentences[:50])


def test_vocabulary_subsampling_and_noise_are_gensims(small):
    models = pytest.importorskip("gensim.models")
    rows = [[f"w{rank}" for rank in row] for row in np.random.default_rng(0).zipf(1.5, (300, 9))]
    model = small(min_count=3, sample=0.01, ns_exponent=0.5).fit(rows)
    peer = models.Word2Vec(min_count=3, sample=0.01, ns_exponent=0.5)
    peer.build_vocab(rows)
    order = [peer.wv.key_to_index[word] for word in model.words_]
    assert len(order) == len(peer.wv)
    assert model.counts_.tolist() == [n for _, n in Counter(np.ravel(rows)).most_common(len(order))]
    objective = model._objective()
    keep, ladder = peer.wv.expandos["sample_int"][order] / 2**32, np.r_[0, peer.cum_table]
    np.testing.assert_allclose(objective.keep, keep, rtol=1e-6)
    np.testing.assert_allclose(objective.noise, np.diff(ladder)[order] / ladder[-1], rtol=1e-5)
    assert small(max_final_vocab=4).fit(rows).words_ == model.words_[:4]


def test_defaults_are_gensims():
    models = pytest.importorskip("gensim.models")
    peer, ours = vars(models.Word2Vec()), Word2Vec().get_params()
    shared = peer.keys() & ours.keys()
    assert len(shared) == 11
    assert {name: ours[name] for name in shared} == {name: peer[name] for name in shared}


@pytest.mark.parametrize("sg", [0, 1])
def test_the_certificate_estimates_the_exact_expected_loss(small, sentences, sg):
    model = small(sg=sg, window=2).fit(sentences)
    noise = model.counts_**0.75 / (model.counts_**0.75).sum()
    hidden, centres = [], []
    for row in sentences:
        vectors = model[row].astype(float)
        for centre, reach in ((i, reach) for i in range(len(row)) for reach in (1, 2)):
            near = vectors[[i for i in range(len(row)) if 0 < abs(i - centre) <= reach]]
            hidden += list(near) if sg else [near.mean(axis=0)]
            centres += [model.words_.index(row[centre])] * (len(near) if sg else 1)
    scores, is_centre = np.array(hidden) @ model.output_vectors_.T, np.eye(32, dtype=bool)[centres]
    terms = np.where(is_centre, np.logaddexp(0, -scores), 5 * noise * np.logaddexp(0, scores))
    low, high = model.certificate_.details["interval"]
    assert low < terms.sum(axis=1).mean() < high < low + 0.06


def test_the_certificate_is_an_estimate_and_knows_its_text(model, sentences):
    certificate = model.certificate_
    assert (certificate.kind, certificate.status, certificate.ok) == ("estimate", "estimate", False)
    assert "nothing is proven" in str(certificate)
    assert verify(model, sentences) == certificate
    assert verify(model, sentences[::-1]).details["source"] == "in-sample"
    joined = [sentences[0] + sentences[1], *sentences[2:]]
    for other in (sentences[1:], joined, [row[::-1] for row in sentences]):
        assert verify(model, other).details["source"] == "given"
    assert verify(model, ["a0 語1 unknown ж2"] * 50).value > certificate.value + 1
    assert verify(model, ["a0 a1 unknown a2"]).details["coverage"] == 0.75
    for nothing in ([], ["unknown words"], ["a0"]):
        assert "no loss was measured" in str(verify(model, nothing))
    with pytest.raises(ValueError, match="sample_weight"):
        verify(model, sentences, sample_weight=np.ones(len(sentences)))


def test_verify_sees_edited_vectors(model, sentences):
    edited = copy.deepcopy(model)
    edited.vectors_ *= -1
    assert verify(edited, sentences).value > 2 * model.certificate_.value


def test_verify_sees_edited_words(model, sentences):
    edited = copy.deepcopy(model)
    edited.words_.reverse()
    assert verify(edited, sentences).value > model.certificate_.value + 1


def test_the_loss_of_guessing_is_that_of_zero_vectors(model, sentences):
    edited = copy.deepcopy(model)
    edited.vectors_ *= 0
    assert verify(edited, sentences).value == pytest.approx(
        model.certificate_.details["chance_loss"]
    )


def test_the_rate_is_held_and_then_falls():
    schedule = solver.RateSchedule(epochs=10, alpha=0.5, min_alpha=0.1, seed=0)
    assert [schedule.rate(done) for done in (0, 8, 9, 10)] == pytest.approx([0.5, 0.5, 0.3, 0.1])


@pytest.mark.parametrize(
    ("X", "error", "cause"),
    [
        ([], ValueError, "no words"),
        ([[], " "], ValueError, "no words"),
        (["a b"], ValueError, "min_count=2 times; the most is 1"),
        (["a", "b", "a", "b"], ValueError, "No sentence has two words"),
        (["a b", None], TypeError, "Sentence 1"),
        ([["a", math.nan]], TypeError, "Sentence 0"),
        ([[1, 2]], TypeError, "list of strings"),
        (pd.DataFrame({"a b": ["c d"]}), TypeError, "Pass the column"),
        (np.array([["a b"], ["a b"]]), TypeError, "Pass the column"),
        ([{"id": "1", "text": "a b"}] * 2, TypeError, "Sentence 0"),
        ([{"a", "b"}] * 2, TypeError, "Sentence 0"),
        pytest.param("a b\n" * 999, FileNotFoundError, "put text in a list", id="text"),
        (None, TypeError, "X must be"),
        ("not a path", FileNotFoundError, "not a path"),
    ],
)
def test_bad_text_is_refused_and_the_old_fit_stays(model, X, error, cause):
    other = copy.deepcopy(model).set_params(min_count=2)
    with pytest.raises(error, match=cause):
        other.fit(X)
    assert other.words_ == model.words_
    assert other.most_similar("a0") == model.most_similar("a0")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("vector_size", 0), ("window", 10**9), ("negative", 0), ("sg", 2), ("min_count", 1.5)],
        *[("sample", 1), ("epochs", 0), ("alpha", math.nan), ("min_alpha", 1), ("n_jobs", 0)],
        *[("max_final_vocab", 0), ("ns_exponent", math.inf)],
    ],
)
def test_bad_parameters_are_named(small, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        small(**{name: value}).fit(["a b"])


@pytest.mark.parametrize("alpha", [5, 1e30, 1e300])
def test_divergence_stops_the_fit(small, sentences, alpha):
    with pytest.raises(ValueError, match="Lower alpha"):
        small(sg=1, alpha=alpha).fit(sentences)


@pytest.mark.parametrize("sample", [1e-12, 1e-3, 0])
def test_vectors_that_are_still_random_are_warned_of(small, sample):
    with pytest.warns(UserWarning, match="learned nothing"):
        small(sample=sample).fit(["the cat sat on the mat", "the dog sat on the log"])


def test_text_that_is_not_split_into_words_is_warned_of(small):
    lines = [f"这是第{number}个句子。" for number in range(5000)] + ["第 一 章"] * 300
    with pytest.warns(UserWarning, match="Only 15.3% of the text"):
        small(min_count=5).fit(lines)


def test_the_deadline_is_met_and_progress_is_shown(small, sentences, capsys):
    with time_limit(0.05), pytest.raises(OutOfTimeError):
        small(epochs=10**9).fit(sentences)
    small(verbose=True).fit(sentences)
    assert "epoch 2 of 2: loss" in capsys.readouterr().err


def test_transform_is_the_mean_of_known_words(model):
    found = model.transform([["a0", "unknown", "a0", "é1"], [], "unknown", "ж3"])
    expected = [model[["a0", "a0", "é1"]].mean(axis=0), np.zeros(20), np.zeros(20), model["ж3"]]
    np.testing.assert_allclose(found, expected, atol=1e-7)
    assert model.transform([]).shape == (0, 20)
    framed = copy.deepcopy(model).set_output(transform="pandas").transform(["a0"])
    assert framed.columns[-1] == "word2vec19"


def test_it_serves_in_a_pipeline_that_is_saved(small, sentences, tmp_path):
    topics = [row[0][0] for row in sentences]
    pipeline = make_pipeline(small(sg=1), LogisticRegression()).fit(sentences[:900], topics[:900])
    save(pipeline, tmp_path / "model")
    for restored in (load(tmp_path / "model"), pickle.loads(pickle.dumps(pipeline))):
        assert restored.score(sentences[900:], topics[900:]) == 1
        assert verify(restored[0], sentences[:900]) == pipeline[0].certificate_


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("words_", ["a"] * 32),
        ("words_", list(range(32))),
        ("vectors_", np.full((32, 20), np.nan)),
        ("output_vectors_", np.zeros((31, 20))),
        ("counts_", np.zeros(32, int)),
    ],
)
def test_a_state_that_does_not_fit_together_is_refused(model, tmp_path, name, value):
    edited = copy.deepcopy(model)
    setattr(edited, name, value)
    with pytest.raises(ValueError, match=name):
        save(edited, tmp_path / "model")


def test_queries_name_what_is_wrong(model):
    assert "a0" in model
    assert "b0" not in model
    assert ["a0"] not in model
    model["a0"][:] = 0
    assert model["a0"].any()
    with pytest.raises(KeyError, match="'b0' is not in the vocabulary"):
        model.similarity("a0", "b0")
    with pytest.raises(TypeError, match="must be a string"):
        model[0]
    for terms, cause in [
        ((), "at least one"),
        (("a0", "a0"), "zero"),
        ((np.ones(3),), "20 finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.most_similar(*terms)
    with pytest.raises(NotFittedError):
        Word2Vec()["a0"]
    assert len(model.most_similar("a0", topn=100)) == 31
    assert model.most_similar(model.words_) == []
