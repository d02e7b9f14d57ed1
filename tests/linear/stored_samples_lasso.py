import tightfit
from tests.storage.sample_data import X

SAMPLES = {
    "elastic-net": lambda: (tightfit.ElasticNet("scale").fit(X, X[:, :2] ** 2), X.tolist()),
    "lasso": lambda: (tightfit.Lasso(0.01, positive=True).fit(X, X[:, 0] ** 3), X.tolist()),
    "lasso-cv": lambda: (tightfit.LassoCV(alphas=5, cv=2).fit(X, X[:, 0] ** 3), X.tolist()),
    "elastic-net-cv": lambda: (
        tightfit.ElasticNetCV(l1_ratio=[0.5, 1], alphas=3, cv=2).fit(X, X[:, 0] ** 3),
        X.tolist(),
    ),
}
