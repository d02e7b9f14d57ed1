import tightfit
from tests.storage.sample_data import X

SAMPLES = {
    "pca": lambda: (tightfit.PCA(2, whiten=True).fit(X), X.tolist()),
    "pca-in-parts": lambda: (tightfit.PCA().partial_fit(X[:9]).partial_fit(X[9:]), X.tolist()),
    "truncated-svd": lambda: (tightfit.TruncatedSVD().fit(X), X.tolist()),
    "kernel-pca": lambda: (
        tightfit.KernelPCA(2, kernel="rbf", fit_inverse_transform=True).fit(X),
        X.tolist(),
    ),
    "classical-mds": lambda: (tightfit.ClassicalMDS(metric="cityblock").fit(X), X.tolist()),
    "robust-pca": lambda: (tightfit.RobustPCA(0.3).fit(X), X.tolist()),
}
