import numpy as np
import pytest

from tightfit import Word2Vec

TOPICS = [[f"{stem}{i}" for i in range(8)] for stem in ("a", "é", "語", "ж")]


@pytest.fixture(scope="session")
def sentences():
    """Each sentence keeps to one topic, and a word's first letter is its topic."""
    rng = np.random.default_rng(0)
    return [rng.choice(TOPICS[i % 4], rng.integers(2, 12)).tolist() for i in range(1200)]


@pytest.fixture(scope="session")
def small():
    def small(**changes):
        settings = {"vector_size": 20, "min_count": 1, "sample": 0, "epochs": 2}
        return Word2Vec(**settings | {"random_state": 0, "n_jobs": 1} | changes)

    return small


@pytest.fixture(scope="session")
def model(small, sentences):
    return small(sg=1).fit(sentences)
