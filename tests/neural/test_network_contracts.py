import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import tightfit
from tests.neural.stored_samples import SAMPLES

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
        tightfit.VariationalAutoencoder(**_TINY),
        tightfit.VQVAE(**_TINY),
    ],
    expected_failed_checks=lambda _: _SHUFFLED,
    xfail_strict=False,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def models():
    return {name: sample() for name, sample in SAMPLES.items()}


@pytest.mark.parametrize("name", SAMPLES)
def test_layers_that_do_not_fit_together_are_refused(name, models, tmp_path, monkeypatch):
    model = models[name][0]
    monkeypatch.setattr(model, "coefs_", [model.coefs_[0][1:], *model.coefs_[1:]])
    with pytest.raises(ValueError, match="layers have the shapes"):
        tightfit.save(model, tmp_path / name)
