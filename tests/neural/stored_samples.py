import tightfit
from tests.storage.sample_data import LABELS, X


def _sample(name, y=None, **settings):
    model = getattr(tightfit, name)(hidden_layer_sizes=(3,), max_iter=2, random_state=0, **settings)
    return model.fit(X, y), X.tolist()


SAMPLES = {
    "mlp_classifier": lambda: _sample("MLPClassifier", LABELS, early_stopping=True),
    "mlp_regressor": lambda: _sample("MLPRegressor", X[:, :2]),
    "autoencoder": lambda: _sample("Autoencoder"),
    "variational_autoencoder": lambda: _sample("VariationalAutoencoder"),
    "vqvae": lambda: _sample("VQVAE", n_codes=4),
}
