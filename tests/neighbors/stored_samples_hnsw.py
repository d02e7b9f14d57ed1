import tightfit
from tests.storage.sample_data import X


def _index():
    index = tightfit.HNSWIndex(3, M=2, random_state=0).add(X).add(X[:2]).remove([5, 6])
    index.tune(X + 0.05, k=1)
    return index, X.tolist()


SAMPLES = {"hnsw": _index}
