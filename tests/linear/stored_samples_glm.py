import numpy as np

import tightfit
from tests.storage.sample_data import CODES, X

SAMPLES = {
    "poisson": lambda: (tightfit.PoissonRegressor(alpha=0.1).fit(X, CODES), X.tolist()),
    "gamma": lambda: (tightfit.GammaRegressor(alpha=0).fit(X, CODES + 1), X.tolist()),
    "tweedie": lambda: (tightfit.TweedieRegressor(power=1.5).fit(X, CODES), X.tolist()),
    "logistic-weighted-summary": lambda: (
        tightfit.LogisticRegression(alpha=0).fit(X[:, 1:], CODES, np.arange(len(X))),
        X[:, 1:].tolist(),
    ),
}
