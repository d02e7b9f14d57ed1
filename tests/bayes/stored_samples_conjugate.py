import tightfit
from tests.storage.sample_data import CODES, LABELS, X

SAMPLES = {
    "gaussian_mean_posterior": lambda: (tightfit.GaussianMeanPosterior(2.0).fit(X[:, 0]), []),
    "gaussian_posterior": lambda: (tightfit.GaussianPosterior(prior_count=1).fit(X[:, 0]), []),
    "bernoulli_posterior": lambda: (tightfit.BernoulliPosterior().fit(CODES > 0), []),
    "categorical_posterior": lambda: (tightfit.CategoricalPosterior().fit(LABELS), []),
}
