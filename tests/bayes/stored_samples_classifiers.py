import numpy as np

import tightfit
from tests.storage.sample_data import CODES, LABELS, X

COUNTS = np.abs(2 * X).round()

SAMPLES = {
    "gaussian_nb": lambda: (tightfit.GaussianNB().fit(X, LABELS), X.tolist()),
    "multinomial_nb": lambda: (tightfit.MultinomialNB().fit(COUNTS, CODES), COUNTS.tolist()),
    "bernoulli_nb": lambda: (tightfit.BernoulliNB().fit(X, CODES), X.tolist()),
    "categorical_nb": lambda: (tightfit.CategoricalNB().fit(COUNTS, CODES), (COUNTS + 1).tolist()),
    "lda": lambda: (tightfit.LinearDiscriminantAnalysis(ridge=0.5).fit(X, LABELS), X.tolist()),
    "qda": lambda: (tightfit.QuadraticDiscriminantAnalysis().fit(X, CODES), X.tolist()),
}
