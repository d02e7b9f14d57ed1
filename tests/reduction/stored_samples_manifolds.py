import tightfit
from tests.storage.sample_data import X

ROWS = (X + 0.1).tolist()

SAMPLES = {
    "isomap": lambda: (tightfit.Isomap().fit(X), ROWS),
    "isomap-landmarks": lambda: (tightfit.Isomap(n_landmarks=8).fit(X), ROWS),
    "lle": lambda: (tightfit.LocallyLinearEmbedding(n_neighbors=8).fit(X), ROWS),
    "eigenmaps": lambda: (tightfit.SpectralEmbedding(n_neighbors=8).fit(X), ROWS),
    "eigenmaps-rbf": lambda: (tightfit.SpectralEmbedding(affinity="rbf").fit(X), ROWS),
    "lpp": lambda: (tightfit.LocalityPreservingProjection(weight="heat").fit(X), ROWS),
}
