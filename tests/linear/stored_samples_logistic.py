import tightfit
from tests.storage.sample_data import CODES, X

SAMPLES = {
    "logistic-l1-sparsified": lambda: (
        tightfit.LogisticRegression(l1_ratio=1).fit(X, CODES).sparsify(),
        X.tolist(),
    ),
    "logistic-cv": lambda: (tightfit.LogisticRegressionCV(Cs=2, cv=2).fit(X, CODES), X.tolist()),
}
