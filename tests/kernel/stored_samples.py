from scipy import sparse

import tightfit
from tests.storage.sample_data import CODES, LABELS, X

SAMPLES = {
    "svc": lambda: (tightfit.SVC(probability=True, random_state=0).fit(X, LABELS), X.tolist()),
    "svc-sparse": lambda: (
        tightfit.SVC(kernel="linear").fit(sparse.csr_array(X.clip(0)), CODES > 0),
        X.clip(0).tolist(),
    ),
}
