# %% [markdown]
# # 11. Bagging, forests, AdaBoost and GBDT
#
# One decision tree is easy to read, but it is a poor predictor. Many trees together are among the
# best there are for tables. Bagging and forests average deep trees, to lower their variance.
# Boosting adds up shallow trees, to lower their bias.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn.datasets import load_breast_cancer, load_diabetes

from tightfit import (
    AdaBoostClassifier,
    BaggingRegressor,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingRegressor,
    RandomForestRegressor,
    ensemble_variance,
    plot,
)

penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
X, y = penguins[:, 2:6], penguins["species"].to_numpy()

# %% [markdown]
# ## One tree
#
# If a group has the class shares $p_c$, two of its rows drawn at random, with replacement, differ
# in class with the chance $1 - \sum_c p_c^2$. That is its *Gini impurity*. A tree tries every
# column and threshold, takes the split that leaves the least impurity on average over the rows, and
# repeats that on each side. A group that is not split again is a *leaf*.


# %%
def impurity_after(goes_left):
    sides = [np.unique(y[side], return_counts=True)[1] for side in (goes_left, ~goes_left)]
    return sum(counts.sum() - np.sum(counts**2) / counts.sum() for counts in sides) / len(y)


tree = DecisionTreeClassifier(max_depth=2).fit(X, y)
columns = X.to_numpy().T
least = min(impurity_after(each <= cut) for each in columns for cut in np.unique(each)[:-1])
chosen = impurity_after(columns[tree.tree_.feature[0]] <= tree.tree_.threshold[0])
print(f"impurity after the tree's first split {chosen:.4f}; after the best of all {least:.4f}")
assert np.isclose(chosen, least)
plot.tree(tree).set_title("A tree for the species of a penguin")
plt.show()

# %% [markdown]
# ## Bagging and random forests
#
# *Bagging* fits each of $N$ trees to its own *bootstrap sample*: $n$ rows drawn with replacement. A
# given row is missed with the chance $(1 - 1/n)^n \approx 1/e$, so each tree leaves about 37% of
# the rows *out of bag*, and can be tested on them for free.
#
# Let one tree's prediction have the variance $\sigma^2$. Any two trees share their training set, so
# they have some correlation $\rho$. The variance of their sum has $N$ terms of $\sigma^2$ and
# $N (N - 1)$ terms of $\rho \sigma^2$. Dividing by $N^2$, the variance of their mean is
#
# $$
# \frac{N \sigma^2 + N (N - 1) \rho \sigma^2}{N^2} = \rho \sigma^2 + \frac{(1 - \rho) \sigma^2}{N}
# $$
#
# More trees remove only the second term. To lower the first, a *random forest* lets each split see
# only a few random columns, which makes the trees less alike. We measure $\sigma^2$ and $\rho$ from
# ensembles of ten trees, and see whether the formula predicts other sizes. Resampling the diabetes
# patients stands in for fresh training sets.

# %%
X, y = load_diabetes(return_X_y=True)
X, y, X_test, y_test = X[:300], y[:300], X[300:], y[300:]
samples = RandomForestRegressor(50, random_state=0).fit(X, y).estimators_samples_
missed = np.mean([1 - len(set(rows)) / 300 for rows in samples])
print(f"out of bag: {missed:.3f}; 1/e = {1 / np.e:.3f}")
assert abs(missed - 1 / np.e) < 0.01

_, ax = plt.subplots(layout="constrained")
sizes, resamples, rho = [1, 3, 10, 40], np.random.default_rng(0).integers(300, size=(40, 300)), {}
models = {"bagging": BaggingRegressor(), "forest": RandomForestRegressor(10, max_features=2)}
for name, model in models.items():
    split = ensemble_variance(model, X, y, X_test=X_test, n_rounds=40, random_state=0)
    measured, rho[name] = [], split.correlation
    for size in sizes:
        fits = [
            model.set_params(n_estimators=size, random_state=seed).fit(X[r], y[r]).predict(X_test)
            for seed, r in enumerate(resamples)
        ]
        measured.append(np.var(fits, axis=0, ddof=1).mean())
    print(f"{name}: ρ = {rho[name]:.2f}, formula", split.variance_at(sizes).round(), end=", ")
    print("measured", np.round(measured))
    assert np.allclose(measured, split.variance_at(sizes), rtol=0.2)
    (line,) = ax.semilogx(range(1, 101), split.variance_at(range(1, 101)), label=f"{name}: formula")
    ax.plot(sizes, measured, "o", color=line.get_color(), label=f"{name}: measured")
assert rho["forest"] < rho["bagging"]
ax.set(xlabel="trees", ylabel="variance of a prediction", title="Correlation sets the floor")
ax.set_ylim(0)
ax.legend()
plt.show()

# %% [markdown]
# ## GBDT: gradient descent with trees
#
# *Gradient-boosted decision trees* build a score $F$ one small tree at a time. Treat the scores
# $F(x_i)$ of the training rows as the unknowns. Gradient descent would move each against the slope
# $g_i$ of its loss. That says nothing about new rows, so we fit a tree $h$ to the $-g_i$, and step
# along the tree with a small learning rate $\eta$:
#
# $$
# F \leftarrow F + \eta h, \qquad h(x_i) \approx -g_i
# $$
#
# For the loss $(y - F)^2 / 2$, the target $-g_i$ is simply the residual $r_i = y_i - F(x_i)$. Each
# leaf of $h$ predicts the mean of its residuals, so $r^\top h = \lVert h \rVert^2$. For $\eta$
# between 0 and 2, the training error therefore cannot rise:
#
# $$
# \lVert r - \eta h \rVert^2 = \lVert r \rVert^2 - \eta (2 - \eta) \lVert h \rVert^2
# $$
#
# Other losses change only $g_i$. If a leaf's slopes sum to $G$ and its curvatures to $H$, moving it
# by $v$ changes the loss by about $Gv + H v^2 / 2$. `HistGradientBoostingClassifier` therefore
# takes Newton's step, $v = -G / H$.

# %%
F = np.full(len(y), y.mean())
for _ in range(50):
    r = y - F
    h = DecisionTreeRegressor(max_depth=2).fit(X, r).predict(X)
    F += 0.1 * h
    assert np.isclose(np.sum((y - F) ** 2), r @ r - 0.1 * (2 - 0.1) * h @ h)

boosted = GradientBoostingRegressor(n_estimators=400, learning_rate=0.1, max_depth=2).fit(X, y)
stages = np.array(list(boosted.staged_predict(X)))
print("after 50 rounds, by hand:   ", F[:4].round(2))
print("GradientBoostingRegressor:  ", stages[49, :4].round(2))
assert np.allclose(F, stages[49])
gbdt_errors = {"training rows": np.mean((stages - y) ** 2, axis=1)}
gbdt_errors["held-out rows"] = [np.mean((p - y_test) ** 2) for p in boosted.staged_predict(X_test)]

# %% [markdown]
# ## AdaBoost
#
# AdaBoost is boosting for labels $y = \pm 1$ with the loss $e^{-yF}$. Each round adds a small tree
# $h = \pm 1$ with a vote $\alpha$. Give each row a weight $w_i$ in proportion to its loss so far,
# such that the weights add up to 1. Let $\varepsilon$ be the share of that weight on which $h$ is
# wrong. The round multiplies the total loss by
#
# $$
# Z = \sum_i w_i e^{-\alpha y_i h(x_i)} = (1 - \varepsilon) e^{-\alpha} + \varepsilon e^{\alpha}
# $$
#
# Setting the derivative to zero gives the best vote, and the factor that it achieves:
#
# $$
# \alpha = \frac{1}{2} \log \frac{1 - \varepsilon}{\varepsilon}, \qquad
# Z = 2 \sqrt{\varepsilon (1 - \varepsilon)}
# $$
#
# At that vote the two terms of $Z$ are equal, so the rows that $h$ got wrong now carry exactly half
# of the weight. A misclassified row has a loss of at least 1, and the mean loss starts at 1. So the
# training error is at most $\prod_t Z_t$. It falls exponentially as long as each tree beats a coin
# by some fixed amount. The library's `vote` is $2 \alpha$, which gives the same predictions.
#
# The table follows one hard tumour. It gains weight after each mistake, and loses some otherwise.
# The column `error` is that round's $\varepsilon$.

# %%
X, y = load_breast_cancer(return_X_y=True)
ada = AdaBoostClassifier(n_estimators=60, random_state=0).fit(X, y)
table = ada.row_weights(X, y)
print(table.filter(pl.col("round") <= 4, row=40))

weight, wrong = (table[name].to_numpy().reshape(60, -1) for name in ("weight", "wrong"))
epsilon = np.sum(weight * wrong, axis=1)
assert np.allclose(ada.estimator_weights_, np.log((1 - epsilon) / epsilon))
assert np.allclose(np.sum(weight[1:] * wrong[:-1], axis=1), 0.5)
bound = np.cumprod(2 * np.sqrt(epsilon * (1 - epsilon)))
error = np.array([np.mean(stage != y) for stage in ada.staged_predict(X)])
print(f"after 10 rounds: error {error[9]:.3f}, bound {bound[9]:.3f}")
assert (error <= bound).all()
assert np.isclose(ada.certificate_.value, bound[-1])

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for name, errors in gbdt_errors.items():
    left.plot(range(1, 401), errors, label=name)
left.set(xlabel="round", ylabel="mean squared error", title="GBDT must be stopped in time")
right.plot(range(1, 61), error, label="training error")
right.plot(range(1, 61), bound, "--", label="the product of the Z")
right.set(xlabel="round", ylabel="share of the rows", title="AdaBoost stays under its bound")
left.legend()
right.legend()
plt.show()

# %% [markdown]
# Both theorems speak only of the training rows. On the noisy diabetes data, the held-out error soon
# turns upwards again, which is why boosting is stopped early. More trees never harm a forest in
# this way.
#
# ## Exercises
#
# 1. Flip 5% of the cancer labels, and look in `row_weights` for the heaviest rows of round 60.
# 2. Find $-g_i$ for the loss $\lvert y - F \rvert$. Why does it resist wild targets?
# 3. Lower `max_features` to one column. The variance falls further, but what happens to the bias?
#
# The guide has more on [forests](../../docs/guide/trees-and-forests.md) and on
# [boosting](../../docs/guide/boosting.md).
