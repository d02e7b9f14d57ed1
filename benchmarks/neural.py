"""The MLP beside scikit-learn's, and the quality that the networks reach on Fashion-MNIST."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import tightfit
from benchmarks import datasets
from benchmarks.budget import Budget, Measurement, broken
from benchmarks.race import Attempt, Race, Split, first_and_last, fitting

_SETTINGS = {"hidden_layer_sizes": (256,), "batch_size": 128, "random_state": 0}
_EPOCHS = 8

_fashion = first_and_last(lambda: datasets.fashion(np.float32), 60_000, 10_000)


def _scikit_learn(data: Split) -> Attempt:
    attempt = fitting(lambda: neural_network.MLPClassifier(max_iter=5, **_SETTINGS))(data)

    def run() -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return attempt.run()

    return Attempt(run, attempt.judge)


def _accuracy(data: Split) -> Measurement:
    model = tightfit.MLPClassifier(dropout=0.2, early_stopping=True, max_iter=15, **_SETTINGS)
    score = model.fit(data.X, data.y).score(data.X_test, data.y_test)
    return f"test accuracy {score:.4f}", broken({"too low": score < 0.88})


def _test_error(model: Any, data: Split) -> float:
    restored = model.inverse_transform(model.transform(data.X_test))
    return float(((restored - data.X_test) ** 2).mean())


def _against_pca(data: Split) -> Measurement:
    ours = _test_error(tightfit.Autoencoder(8, max_iter=_EPOCHS, random_state=0).fit(data.X), data)
    linear = _test_error(tightfit.PCA(8).fit(data.X), data)
    measured = f"test error {ours:.4f}, {1 - ours / linear:.0%} below PCA's {linear:.4f}"
    return measured, broken({"too high": not ours <= 0.8 * linear})


def _codes_in_use(data: Split) -> Measurement:
    model = tightfit.VQVAE(8, 256, max_iter=_EPOCHS, random_state=0).fit(data.X)
    found = tightfit.verify(model, data.X_test)
    used, perplexity = found.details["codes_used"], found.details["perplexity"]
    measured = f"the test rows use {used}, perplexity {perplexity:.0f}, error {found.value:.4f}"
    return measured, broken({"too few": used < 0.8 * 256})


def _budget(name: str, work: str, limit: str, measure: Callable[[Split], Measurement]) -> Budget:
    return Budget(name, f"60,000 rows, {work}", limit, lambda scale: measure(_fashion(scale)))


BENCHMARKS = [
    Race(
        "mlp-fashion",
        "60,000 rows, 256 units, batch 128, 5 epochs",
        _fashion,
        fitting(lambda: tightfit.MLPClassifier(max_iter=5, **_SETTINGS)),
        {"scikit-learn": _scikit_learn},
        1.2,
    ),
    _budget("mlp-accuracy", "256 units, dropout 0.2, 15 epochs", "at least 0.88", _accuracy),
    _budget("autoencoder-error", f"8 dimensions, {_EPOCHS} epochs", "20% below PCA", _against_pca),
    _budget("vqvae-codes", f"256 codes, {_EPOCHS} epochs", "80% in use", _codes_in_use),
]
