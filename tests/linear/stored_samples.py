import tightfit
from tests.storage.sample_data import CODES, X

SAMPLES = {
    "logistic": lambda: (
        tightfit.LogisticRegression(class_weight={0: 2.0}).fit(X, CODES),
        X.tolist(),
    ),
    "ridge": lambda: (tightfit.Ridge().fit(X, X[:, :2] ** 2), X.tolist()),
}
