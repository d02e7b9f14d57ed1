import tightfit
from tests.storage.sample_data import CODES, X

_Y = X[:, 0] + X[:, 1] ** 2

SAMPLES = {
    "least_squares": lambda: (tightfit.LinearRegression().fit(X, _Y), X.tolist()),
    "ridge_cv": lambda: (tightfit.RidgeCV(store_cv_results=True).fit(X, _Y), X.tolist()),
    "bayesian_ridge": lambda: (tightfit.BayesianRidge().fit(X, _Y), X.tolist()),
    "ridge_classifier": lambda: (tightfit.RidgeClassifier().fit(X, CODES), X.tolist()),
}
