# %% [markdown]
# # 1. Least squares and maximum likelihood
#
# How heavy is a penguin with flippers of a given length? We draw the straight line whose squared
# errors are smallest. This lesson derives that line, shows why squares are the natural choice,
# and then shows why a line that fits a little worse can predict better.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy import optimize, stats
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from tightfit import Lasso, LinearRegression, Ridge, bias_variance, plot

np.set_printoptions(precision=3, suppress=True)
penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
flipper, mass = penguins[["flipper_length_mm"]], penguins["body_mass_g"]

line = LinearRegression().fit(flipper, mass)
plot.regression(line, flipper, mass).set_title("The least-squares line")
plt.show()

# %% [markdown]
# The band is where we expect 95% of new penguins to fall.
#
# ## The normal equations
#
# Put the $n$ rows into a matrix $X$, with a column of ones for the intercept, and the targets into
# a vector $y$. The weights $w$ predict $Xw$, and the sum of their squared errors is
#
# $$
# S(w) = \lVert y - Xw \rVert^2 = y^\top y - 2 w^\top X^\top y + w^\top X^\top X w
# $$
#
# Its *gradient*, the vector of its slopes in each weight, is $2 X^\top X w - 2 X^\top y$. Setting
# that to zero gives the *normal equations*:
#
# $$
# X^\top X \hat w = X^\top y
# $$
#
# They say that the residual $r = y - X \hat w$ has $X^\top r = 0$. It is perpendicular, or normal,
# to every column. That also proves that $\hat w$ is a minimum, because any step $d$ away from it
# gives
#
# $$
# S(\hat w + d) = \lVert r - Xd \rVert^2 = \lVert r \rVert^2 - 2 d^\top X^\top r +
# \lVert Xd \rVert^2 = S(\hat w) + \lVert Xd \rVert^2
# $$

# %%
X, y = np.c_[np.ones(len(mass)), flipper], mass.to_numpy()
w = np.linalg.solve(X.T @ X, X.T @ y)
print("normal equations:", w)
print("LinearRegression:", np.r_[line.intercept_, line.coef_])
assert np.allclose(w, np.r_[line.intercept_, line.coef_])

# %% [markdown]
# ## Why squares? Maximum likelihood
#
# Suppose that $y_i = x_i^\top w + \varepsilon_i$, where the errors are independent and normal with
# the variance $\sigma^2$. The *likelihood* is the density of the data that we saw, which is a
# product of $n$ normal densities. Its logarithm is
#
# $$
# \ell(w, \sigma^2) = \sum_i \log \frac{e^{-(y_i - x_i^\top w)^2 / 2 \sigma^2}}
# {\sqrt{2 \pi \sigma^2}} = -\frac{n}{2} \log (2 \pi \sigma^2) - \frac{S(w)}{2 \sigma^2}
# $$
#
# The weights appear only in $S(w)$, so the likeliest weights are those of least squares. The
# derivative in $\sigma^2$ is $-n / (2 \sigma^2) + S / (2 \sigma^4)$, which is zero at
# $\hat \sigma^2 = S(\hat w) / n$. A general optimiser, which knows none of this, should agree.


# %%
def negative_log_likelihood(p):
    return -stats.norm.logpdf(y, X @ p[:2], abs(p[2])).sum()


found = optimize.minimize(negative_log_likelihood, [-4000, 40, 500], method="Nelder-Mead").x
derived = np.r_[w, np.sqrt(np.mean((y - X @ w) ** 2))]
print("intercept, slope and σ by search: ", found.round(1))
print("intercept, slope and σ by formula:", derived.round(1))
assert np.allclose(found, derived, rtol=1e-4)

# %% [markdown]
# ## Ridge and lasso
#
# With many columns and few rows, least squares fits the noise. *Ridge regression* charges for
# large weights: it minimises $S(w) + \alpha \lVert w \rVert^2$. The penalty adds $2 \alpha w$ to
# the gradient, so
#
# $$
# \hat w = (X^\top X + \alpha I)^{-1} X^\top y
# $$
#
# The *lasso* minimises $S(w) / (2n) + \alpha \sum_j \lvert w_j \rvert$. The slope of the first term
# in $w_j$ is $-x_j^\top r / n$, for column $x_j$ and residual $r$. The slope of the penalty is
# $\alpha$ to the right of zero and $-\alpha$ to the left. At a minimum the two must cancel, or else
# the weight must sit in the corner at zero:
#
# $$
# \frac{x_j^\top r}{n} = \alpha \operatorname{sign}(w_j) \text{ if } w_j \ne 0, \qquad
# \frac{\lvert x_j^\top r \rvert}{n} \le \alpha \text{ if } w_j = 0
# $$
#
# So a column that says little about the residual gets a weight of exactly zero. We try both on ten
# measurements of 442 patients with diabetes. Centring the data, which means subtracting each mean,
# takes the place of the intercept.

# %%
diabetes = load_diabetes()
X, y = scale(diabetes.data), diabetes.target - diabetes.target.mean()
assert np.allclose(Ridge(100).fit(X, y).coef_, np.linalg.solve(X.T @ X + 100 * np.eye(10), X.T @ y))

w = Lasso(5, tol=1e-12).fit(X, y).coef_
slopes = X.T @ (y - X @ w) / len(y)
print("lasso weights at α = 5:", w.round(1))
print("xᵀr/n:                 ", slopes.round(1))
assert np.allclose(slopes[w != 0], 5 * np.sign(w[w != 0]), atol=1e-3)
assert abs(slopes[w == 0]).max() <= 5

table = pl.DataFrame(X, schema=diabetes.feature_names)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.regularization_path(Ridge(100), table, y, ax=left).set_title("Ridge shrinks")
plot.regularization_path(Lasso(5), table, y, np.geomspace(0.01, 100), right)
right.set_title("The lasso selects")
plt.show()

# %% [markdown]
# ## Bias and variance
#
# Why should shrinking help? A prediction $p$ depends on the noise in the training rows, so it is
# random, with some mean $\bar p$. A new observation is $y = f + \varepsilon$, where $f$ is the
# truth and $\varepsilon$ is fresh noise, which played no part in the fit. Split the error into
# three parts:
#
# $$
# p - y = (\bar p - f) + (p - \bar p) - \varepsilon
# $$
#
# The first is a constant. The other two are independent and have mean zero, so all cross terms
# vanish when we square and take the mean, which is written $E$:
#
# $$
# E (p - y)^2 = \underbrace{(\bar p - f)^2}_{\text{squared bias}} +
# \underbrace{E (p - \bar p)^2}_{\text{variance}} + \underbrace{\sigma^2}_{\text{noise}}
# $$
#
# At the training rows, ridge predicts $p = Hy$ with $H = X (X^\top X + \alpha I)^{-1} X^\top$. So
# $\bar p = Hf$ and $p - \bar p = H (y - f)$, which is $H$ times the training noise. Averaged over
# the rows, the squared bias is $\lVert Hf - f \rVert^2 / n$ and the variance is
# $\sigma^2 \sum_{ij} H_{ij}^2 / n$.
#
# Nobody knows $f$ for real data. We let the fit to all 442 patients stand in for it, keep only 40
# of them, and have `bias_variance` refit the model many times with fresh noise.

# %%
full = LinearRegression().fit(X, y)
few, f, noise = X[:40], full.predict(X[:40]), full.noise_variance_
alphas = [0.01, 0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 1000.0]
settings = {"truth": f, "noise_variance": noise, "param_name": "alpha", "param_range": alphas}
sweep = bias_variance(Ridge(fit_intercept=False), few, y[:40], random_state=0, **settings)

print("  alpha  squared bias (formula)  variance (formula)")
for k, alpha in enumerate(alphas):
    H = few @ np.linalg.solve(few.T @ few + alpha * np.eye(10), few.T)
    bias, variance = np.mean((H @ f - f) ** 2), noise * np.sum(H**2) / 40
    measured = sweep.bias_squared[k], sweep.variance[k]
    print(f"{alpha:7g} {measured[0]:13.0f} {bias:9.0f} {measured[1]:9.0f} {variance:9.0f}")
    assert abs(measured[0] - bias) < 4 * sweep.stderr["bias_squared"][k]
    assert abs(measured[1] - variance) < 4 * sweep.stderr["variance"][k]
assert 0 < np.argmin(sweep.error) < len(alphas) - 1

plot.bias_variance(sweep).set_title("A little bias removes a lot of variance")
plt.show()

# %% [markdown]
# The measurements agree with the formulas to within their sampling error. As $\alpha$ grows, the
# variance falls and the bias rises, so the error is least somewhere in between. In practice
# `RidgeCV` and `LassoCV` look for that place by *cross-validation*, which scores each $\alpha$ on
# rows that were left out of the fit.
#
# ## Exercises
#
# 1. Replace the normal errors by Laplace errors, whose density is proportional to
#    $e^{-\lvert \varepsilon \rvert / b}$. What does maximum likelihood minimise now?
# 2. Show that every lasso weight is zero once $\alpha \ge \max_j \lvert x_j^\top y \rvert / n$.
#    Compute that number, and find it in the picture.
# 3. Keep 200 patients in place of 40. How much does ridge gain now, and why?
#
# The guide has more on [linear regression](../../docs/guide/linear-regression.md).
