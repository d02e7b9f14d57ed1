from scipy import sparse

import tightfit
from tests.storage.sample_data import CODES, LABELS, X

COMBINED = (
    2 * tightfit.RBFKernel(0.3) * tightfit.PolynomialKernel(2)
    + tightfit.LinearKernel()
    + tightfit.LaplacianKernel(0.1)
)

SAMPLES = {
    "linear-svc": lambda: (tightfit.LinearSVC().fit(X, LABELS), X.tolist()),
    "linear-svc-l1": lambda: (tightfit.LinearSVC(penalty="l1").fit(X, LABELS), X.tolist()),
    "linear-svr": lambda: (tightfit.LinearSVR(epsilon=0.1).fit(X, CODES), X.tolist()),
    "svr": lambda: (tightfit.SVR(kernel=COMBINED).fit(X, CODES), X.tolist()),
    "svr-sigmoid": lambda: (
        tightfit.SVR(kernel=tightfit.SigmoidKernel(0.1)).fit(X, CODES),
        X.tolist(),
    ),
    "svc": lambda: (tightfit.SVC(probability=True, random_state=0).fit(X, LABELS), X.tolist()),
    "svc-sparse": lambda: (
        tightfit.SVC(kernel="linear").fit(sparse.csr_array(X.clip(0)), CODES > 0),
        X.clip(0).tolist(),
    ),
}
