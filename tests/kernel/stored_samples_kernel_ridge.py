import numpy as np
from scipy import sparse

import tightfit
from tests.storage.sample_data import CODES, X

TWO = np.c_[CODES, X[:, 0] ** 2]

SAMPLES = {
    "kernel-ridge": lambda: (
        tightfit.KernelRidge(kernel="rbf", fit_intercept=True).fit(X, CODES),
        X.tolist(),
    ),
    "kernel-ridge-linear": lambda: (
        tightfit.KernelRidge([0.1, 2.0]).fit(sparse.csr_array(X.clip(0)), TWO),
        X.clip(0).tolist(),
    ),
    "kernel-ridge-cv": lambda: (
        tightfit.KernelRidgeCV(kernel="poly", alpha_per_target=True).fit(X, TWO),
        X.tolist(),
    ),
}
