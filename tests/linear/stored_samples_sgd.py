import tightfit
from tests.storage.sample_data import CODES, X

SAMPLES = {
    "sgd-classifier": lambda: (
        tightfit.SGDClassifier("log_loss", average=True, random_state=0).fit(X, CODES),
        X.tolist(),
    ),
    "sgd-regressor": lambda: (tightfit.SGDRegressor(random_state=0).fit(X, X[:, 0]), X.tolist()),
}
