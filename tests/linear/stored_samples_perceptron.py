import tightfit
from tests.storage.sample_data import X

SAMPLES = {
    "perceptron": lambda: (tightfit.Perceptron(rescale=True).fit(X, X[:, 0] > 0.2), X.tolist()),
}
