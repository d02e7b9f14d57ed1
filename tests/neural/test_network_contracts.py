import subprocess
import sys

import numpy as np
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

import tightfit
from tests.neural.stored_samples import SAMPLES
from tests.storage.samples import outputs

_TINY = {"hidden_layer_sizes": (), "max_iter": 1, "random_state": 0}
_LINEAR = {"hidden_layer_sizes": (), "max_iter": 10, "learning_rate_init": 0.1}
_SHUFFLED = {
    f"check_sample_weight_equivalence_on_{form}_data": "repeated rows are shuffled differently"
    for form in ("dense", "sparse")
}


@parametrize_with_checks(
    [
        tightfit.MLPClassifier(**_LINEAR),
        tightfit.MLPRegressor(**_LINEAR),
        tightfit.Autoencoder(**_TINY),
    ],
    expected_failed_checks=lambda _: _SHUFFLED,
    xfail_strict=False,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["VariationalAutoencoder", "VQVAE"])
def test_the_checks_that_an_autoencoders_subclass_could_break(name):
    # Every new width of table compiles again, so those on input alone are left to Autoencoder.
    topics = ("_transformer_", "_methods_", "_pickle", "_params", "_attributes_")
    checks = estimator_checks_generator(getattr(tightfit, name)(**_TINY))
    chosen = [pair for pair in checks if any(topic in pair[1].func.__name__ for topic in topics)]
    assert len(chosen) > 10
    for estimator, check in chosen:
        check(estimator)


@pytest.fixture(scope="module")
def models():
    return {name: sample() for name, sample in SAMPLES.items()}


_WITHOUT_JAX = """
import sys
sys.modules["jax"] = sys.modules["optax"] = None
import numpy as np, tightfit
rows = np.load("rows.npy")
for name in sys.argv[1:]:
    model = tightfit.load(name)
    np.save(name, model.predict(rows) if hasattr(model, "predict") else model.transform(rows))
"""


def test_saved_networks_answer_without_jax(models, tmp_path):
    for name, (model, rows) in models.items():
        tightfit.save(model, tmp_path / name)
        np.save(tmp_path / "rows", rows)
    subprocess.run([sys.executable, "-c", _WITHOUT_JAX, *models], cwd=tmp_path, check=True)
    for name, (model, rows) in models.items():
        expected = next(iter(outputs(model, rows).values()))
        assert np.load(tmp_path / f"{name}.npy").tolist() == expected


@pytest.mark.parametrize("name", SAMPLES)
def test_layers_that_do_not_fit_together_are_refused(name, models, tmp_path, monkeypatch):
    model = models[name][0]
    monkeypatch.setattr(model, "coefs_", [model.coefs_[0][1:], *model.coefs_[1:]])
    with pytest.raises(ValueError, match="layers have the shapes"):
        tightfit.save(model, tmp_path / name)


def test_only_fitting_an_autoencoder_needs_jax(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert tightfit.MLPRegressor(**_TINY).fit(np.eye(3), [0, 1, 2]).n_iter_ == 1
    with pytest.raises(ImportError, match=r"tightfit\[neural\]"):
        tightfit.Autoencoder(**_TINY).fit(np.eye(3))
