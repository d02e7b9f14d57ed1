from sklearn.pipeline import make_pipeline

import tightfit
from tests.storage.sample_data import CODES, LABELS, X

ROWS = (X + 0.1).tolist()


def on_a_graph():
    steps = tightfit.KNeighborsTransformer(), tightfit.KNeighborsRegressor(metric="precomputed")
    return make_pipeline(*steps).fit(X, X[:, 0]), ROWS


SAMPLES = {
    "nearest_neighbors": lambda: (tightfit.NearestNeighbors(metric="cosine").fit(X), ROWS),
    "knn_classifier": lambda: (
        tightfit.KNeighborsClassifier(algorithm="hnsw").fit(X, LABELS),
        ROWS,
    ),
    "knn_regressor": lambda: (
        tightfit.KNeighborsRegressor(weights="distance", metric="mahalanobis").fit(X, X[:, 0]),
        ROWS,
    ),
    "knn_transformer": on_a_graph,
    "mmc": lambda: (tightfit.MMC().fit(X, CODES), ROWS),
}
