# %% [markdown]
# # 7. Bayesian learning
#
# Maximum likelihood gives one best guess. Bayesian learning gives a probability to every possible
# answer, and updates those probabilities as data arrive. We use it to estimate a share, to fit a
# line, to classify, and to decide.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from tightfit import (
    BayesianRidge,
    BernoulliPosterior,
    GaussianNB,
    LinearDiscriminantAnalysis,
    LogisticRegression,
    QuadraticDiscriminantAnalysis,
    Ridge,
    bayes_decision,
    plot,
)

np.set_printoptions(precision=3, suppress=True)
penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
penguins = penguins[np.random.default_rng(0).permutation(len(penguins))]

# %% [markdown]
# ## Prior, likelihood and posterior
#
# The joint probability of a parameter $\theta$ and data $D$ can be factored in two ways, as
# $p(\theta \mid D) p(D) = p(D \mid \theta) p(\theta)$. Dividing by $p(D)$ gives *Bayes' rule*. The
# *prior* $p(\theta)$ is what we believe before we see the data, and the *posterior*
# $p(\theta \mid D)$ is what we believe afterwards. The posterior is proportional to the likelihood
# times the prior:
#
# $$
# p(\theta \mid D) \propto p(D \mid \theta) \, p(\theta)
# $$
#
# Let $\theta$ be the share of penguins that are Gentoos. Meeting $k$ of them among $n$ has the
# likelihood $\theta^k (1 - \theta)^{n - k}$. Take a Beta$(a, b)$ prior, whose density is
# proportional to $\theta^{a - 1} (1 - \theta)^{b - 1}$. Then
#
# $$
# p(\theta \mid D) \propto \theta^{a + k - 1} (1 - \theta)^{b + n - k - 1}
# $$
#
# This is a Beta distribution again, so the prior is called *conjugate*, and learning is just
# counting. The posterior's peak is the *maximum a posteriori* (MAP) estimate. Its mean,
# $(a + k) / (a + b + n)$, is the chance that the next penguin is a Gentoo. We check the formula
# against Bayes' rule applied by brute force, on a grid of values of $\theta$.

# %%
gentoo = (penguins["species"] == "Gentoo").to_numpy().astype(int)
theta = np.linspace(0, 1, 2001)
_, ax = plt.subplots(layout="constrained")
ax.plot(theta, stats.beta.pdf(theta, 2, 2), "--", color="0.4", label="prior")
print("  n  likeliest    MAP   mean")
for n in (3, 30, 333):
    belief = BernoulliPosterior(prior_ones=2, prior_zeros=2).fit(gentoo[:n])
    product = stats.bernoulli.pmf(gentoo[:n, None], theta).prod(axis=0) * theta * (1 - theta)
    assert np.allclose(product / np.trapezoid(product, theta), belief.posterior().pdf(theta), 1e-4)
    print(f"{n:3} {belief.mle():10.3f} {belief.map():6.3f} {belief.posterior().mean():6.3f}")
    ax.plot(theta, belief.posterior().pdf(theta), label=f"after {n} penguins")
ax.set(xlabel="share of Gentoos, θ", ylabel="density", title="The data overrule the prior")
ax.legend()
plt.show()

# %% [markdown]
# ## Bayesian linear regression
#
# Let $y = Xw + \varepsilon$, with normal noise of variance $1 / \alpha$, and give each weight a
# normal prior of mean 0 and variance $1 / \lambda$. These are the letters of `BayesianRidge`, so
# this $\alpha$ is not the penalty of lesson 1. Up to a constant, minus the logarithm of the
# posterior is
#
# $$
# \frac{\alpha}{2} \lVert y - Xw \rVert^2 + \frac{\lambda}{2} \lVert w \rVert^2 =
# \frac{1}{2} w^\top (\lambda I + \alpha X^\top X) w - \alpha w^\top X^\top y + \text{constant}
# $$
#
# The left side is ridge regression with the penalty $\lambda / \alpha$. So a penalty is a prior,
# and ridge is a MAP estimate. The right side is quadratic in $w$, so the posterior is normal.
# Completing the square gives its covariance and its mean:
#
# $$
# \Sigma = (\lambda I + \alpha X^\top X)^{-1}, \qquad m = \alpha \Sigma X^\top y
# $$
#
# A new $y$ at the row $x$ has the variance $x^\top \Sigma x + 1 / \alpha$: our doubt about the
# weights, plus the noise. `BayesianRidge` chooses the $\alpha$ and $\lambda$ that make the data
# likeliest. We fit a cubic to ten penguins, and draw curves from the posterior.

# %%
flipper, mass = scale(penguins[["flipper_length_mm", "body_mass_g"]].to_numpy()).T
X, y = np.vander(flipper[:10], 4), mass[:10]
model = BayesianRidge(fit_intercept=False).fit(X, y)
Sigma = np.linalg.inv(model.lambda_ * np.eye(4) + model.alpha_ * X.T @ X)
m = model.alpha_ * Sigma @ X.T @ y
ridge = Ridge(model.lambda_ / model.alpha_, fit_intercept=False).fit(X, y)
print(f"formula:       {m}\nBayesianRidge: {model.coef_}\nRidge:         {ridge.coef_}")
assert np.allclose(m, model.coef_)
assert np.allclose(m, ridge.coef_)

grid = np.linspace(-2.3, 2.3, 200)
powers = np.vander(grid, 4)
mean, spread = model.predict(powers, return_std=True)
assert np.allclose(spread**2, np.sum(powers @ Sigma * powers, axis=1) + 1 / model.alpha_)

_, ax = plt.subplots(layout="constrained")
ax.plot(flipper[10:], mass[10:], ".", color="0.8", label="penguins not seen")
ax.fill_between(grid, mean - 1.96 * spread, mean + 1.96 * spread, alpha=0.15, label="95% interval")
draws = np.random.default_rng(0).multivariate_normal(m, Sigma, 12, method="cholesky")
ax.plot(grid, powers @ draws.T, color="C0", linewidth=0.6)
ax.plot(flipper[:10], y, "o", color="black", label="penguins seen")
ax.set(xlabel="flipper length, standardised", ylabel="body mass, standardised", ylim=(-4, 4))
ax.set_title("The curves agree only near the data")
ax.legend()
plt.show()
inside = abs(mass - np.interp(flipper, grid, mean)) < 1.96 * np.interp(flipper, grid, spread)
print(f"The band holds {inside[10:].mean():.0%} of the penguins not seen.")

# %% [markdown]
# The band misses more than 5% of the other penguins. These ten happen to lie close to one curve, so
# the noise was underestimated, and the band treats $\alpha$ as known.
#
# ## Bayes classifiers
#
# For a class $c$ and a row $x$, Bayes' rule reads $P(c \mid x) \propto \pi_c \, p(x \mid c)$, where
# $\pi_c$ is the class's share. If each class is normal, with the mean $\mu_c$ and the covariance
# $\Sigma_c$, then up to a term that is the same for every class,
#
# $$
# \log P(c \mid x) = \log \pi_c - \frac{1}{2} \log \det \Sigma_c -
# \frac{1}{2} (x - \mu_c)^\top \Sigma_c^{-1} (x - \mu_c)
# $$
#
# That is *quadratic discriminant analysis* (QDA). If all classes share one $\Sigma$, the term
# $x^\top \Sigma^{-1} x$ is the same for each and cancels. What is left is linear in $x$, and is
# *linear discriminant analysis* (LDA). *Naive Bayes* assumes instead that the columns are
# independent within a class, so that $p(x \mid c)$ is a product with one factor for each column.

# %%
bills, species = penguins[["bill_length_mm", "bill_depth_mm"]], penguins["species"].to_numpy()
X, joint = bills.to_numpy(), []
for name in np.unique(species):
    own = X[species == name]
    joint.append(len(own) / len(X) * stats.norm.pdf(X, own.mean(0), own.std(0)).prod(axis=1))
by_hand, naive = (joint / np.sum(joint, axis=0)).T, GaussianNB().fit(bills, species)
doubtful = by_hand.max(axis=1).argmin()
print("the most doubtful penguin, by Bayes' rule:", by_hand[doubtful])
print("and by GaussianNB:                        ", naive.predict_proba(bills)[doubtful])
assert np.allclose(by_hand, naive.predict_proba(bills), atol=1e-6)

_, panels = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True, layout="constrained")
models = {"Naive Bayes": naive, "LDA": LinearDiscriminantAnalysis()}
models["QDA"] = QuadraticDiscriminantAnalysis()
for ax, (name, model) in zip(panels, models.items(), strict=True):
    plot.decision_boundary(model.fit(bills, species), bills, species, ax).set_title(name)
    ax.get_legend().set_visible(ax is panels[-1])
    ax.label_outer()
plt.show()

# %% [markdown]
# ## From probabilities to decisions
#
# If action $a$ costs $C_{ca}$ when the class is $c$, its expected cost is
# $\sum_c P(c \mid x) \, C_{ca}$. Taking the cheapest action at every $x$ gives the least cost
# overall. Say that a false alarm costs 1 and a missed cancer 20. At a probability $p$ of cancer,
# raising the alarm costs $1 - p$ and staying silent costs $20 p$. So we should raise it as soon as
# $p > 1 / 21$, long before cancer is the likelier class.

# %%
X, benign = load_breast_cancer(return_X_y=True)
ill, costs = 1 - benign, np.array([[0, 1], [20, 0]])
chances = cross_val_predict(LogisticRegression(), X, ill, method="predict_proba")
likeliest, cheapest = chances.argmax(axis=1), bayes_decision(chances, costs)
assert np.array_equal(cheapest, chances[:, 1] > 1 / 21)
for name, action in [("likeliest class", likeliest), ("cheapest action", cheapest)]:
    missed, alarms = np.sum(action < ill), np.sum(action > ill)
    print(f"{name}: {missed:2} missed, {alarms:2} false alarms, cost {costs[ill, action].sum()}")
assert costs[ill, cheapest].sum() < costs[ill, likeliest].sum()

# %% [markdown]
# ## Exercises
#
# 1. Feed the penguins to `BernoulliPosterior.partial_fit` one at a time, in any order. Why is the
#    result always the same?
# 2. Which prior on the weights has the lasso as its MAP estimate?
# 3. Give `GaussianNB` five copies of each column. What happens to its probabilities, and why?
#
# The guide has more on [Bayesian models](../../docs/guide/bayes.md).
