# %% [markdown]
# # 8. Neighbours, metric learning and HNSW
#
# To classify a new row, find the $k$ training rows nearest to it and let them vote. This lesson
# asks three questions about that simple rule. How good is it? What should "near" mean? And how do
# we find the nearest rows without looking at all of them?

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, load_wine
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tightfit import MMC, HNSWIndex, KNeighborsClassifier, plot

rng = np.random.default_rng(0)
penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
adelies = penguins.filter(species="Adelie")
bills, sex = adelies[["bill_length_mm", "bill_depth_mm"]], adelies["sex"].to_numpy()

_, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, k in zip(panels, [1, 25], strict=True):
    plot.decision_boundary(KNeighborsClassifier(k).fit(bills, sex), bills, sex, ax)
    ax.set_title(f"The sex of Adélie penguins, k = {k}")
panels[0].get_legend().remove()
plt.show()

# %% [markdown]
# ## With enough rows, one neighbour is at most twice as bad as the best
#
# With $k = 1$ the boundary follows every stray row. Even so, it cannot be very bad. Let $p(x)$ be
# the true chance of the first class at $x$. The best possible rule picks the likelier class, and
# errs with the chance $r(x) = \min(p, 1 - p)$. The mean of that is the *Bayes error* $R^\ast$.
#
# With enough rows, the nearest one lies practically at $x$. Its label and the true label are then
# two independent tosses of the same coin, and they differ with the chance
#
# $$
# p (1 - p) + (1 - p) p = 2 r (1 - r)
# $$
#
# Averaging over $x$ gives $R_1$, the error of one neighbour in the limit of endless rows. Since
# $E r^2 \ge (E r)^2$, we get the theorem of Cover and Hart:
#
# $$
# R^\ast \le R_1 = 2 E r - 2 E r^2 \le 2 R^\ast (1 - R^\ast)
# $$
#
# To test it we must know $p(x)$. So we fit a normal distribution to each sex, and draw as many
# penguins from those as we like.

# %%
groups = [bills.to_numpy()[sex == name] for name in ("female", "male")]
truth = [stats.multivariate_normal(own.mean(axis=0), np.cov(own.T), seed=rng) for own in groups]
train, test = (np.vstack([each.rvs(10_000) for each in truth]) for _ in range(2))
labels = np.repeat([0, 1], 10_000)

p = truth[0].pdf(test) / (truth[0].pdf(test) + truth[1].pdf(test))
r = np.minimum(p, 1 - p)
bayes, limit = r.mean(), np.mean(2 * r * (1 - r))
answers = {k: KNeighborsClassifier(k).fit(train, labels).predict(test) for k in (1, 101)}
error = {k: np.where(answer == 0, 1 - p, p).mean() for k, answer in answers.items()}
print(f"Bayes error {bayes:.3f}; with 101 neighbours {error[101]:.3f}")
print(f"one neighbour {error[1]:.3f}; predicted {limit:.3f}; bound {2 * bayes * (1 - bayes):.3f}")
assert abs(error[1] - limit) < 0.01
assert error[1] < 2 * bayes * (1 - bayes)
assert error[101] < bayes + 0.01

# %% [markdown]
# More neighbours average the coin's noise away. They approach the Bayes error itself, as long as
# they remain a tiny share of the rows. The catch is "enough rows". A small cube that holds 1% of a
# unit cube in $d$ dimensions has sides of $0.01^{1/d}$, which is 0.1 for two columns but 0.91 for
# fifty. In many dimensions no row is really near. This is the *curse of dimensionality*, and it
# makes the choice of distance matter.
#
# ## Learning the distance
#
# Map each row to $Lx$. Two rows that differ by $z$ are then at the distance
# $d(z) = \sqrt{z^\top M z}$, where $M = L^\top L$ is positive semidefinite. *Metric learning*
# chooses $M$ from the labels. `MMC` pulls the pairs of one class together, and keeps the pairs of
# different classes apart:
#
# $$
# \min_M \sum_{\text{same}} d(z)^2 \quad \text{subject to} \quad
# \sum_{\text{different}} d(z) \ge 1
# $$
#
# Let $S$ be the sum of $z z^\top$ over the same-class pairs. The objective is then
# $\operatorname{tr}(MS)$, where the *trace* $\operatorname{tr}$ adds up the diagonal. It is linear
# in $M$, and each $d(z)$ is concave in $M$, so the problem is convex.
#
# We can also bound its minimum. Give each different-class pair any weight $t > 0$, and let
# $H = \sum z z^\top / t$. Let $\lambda$ be the largest eigenvalue of $S^{-1} H$, so that
# $v^\top H v \le \lambda v^\top S v$ for all $v$. Adding that up over the rows $v$ of $L$ gives
# $\operatorname{tr}(MH) \le \lambda \operatorname{tr}(MS)$. By the Cauchy–Schwarz inequality, with
# sums over the different-class pairs, every feasible $M$ has
#
# $$
# 1 \le \left( \sum d \right)^2 \le \sum t \cdot \sum \frac{d^2}{t} =
# \sum t \cdot \operatorname{tr}(MH) \le \lambda \sum t \cdot \operatorname{tr}(MS)
# $$
#
# So no metric gets below $1 / (\lambda \sum t)$. With the learnt distances as weights, the bound
# should meet the learnt objective. We try it on 13 chemical measurements of 178 wines.

# %%
X, y = load_wine(return_X_y=True)
mmc = MMC().fit(X, y)
i, j = np.triu_indices(len(X), 1)
same, different = (X[i] - X[j])[y[i] == y[j]], (X[i] - X[j])[y[i] != y[j]]
t = np.linalg.norm(different @ mmc.components_.T, axis=1)
S, H = same.T @ same, (different.T / t) @ different
reached = np.trace(mmc.metric_ @ S)
bound = 1 / (np.linalg.eigvals(np.linalg.solve(S, H)).real.max() * t.sum())
print(f"constraint {t.sum():.6f}, objective {reached:.5e}, lower bound {bound:.5e}")
assert np.isclose(t.sum(), 1)
assert abs(reached / bound - 1) < 1e-5

accuracy = {}
for name, steps in [("raw", []), ("standardised", [StandardScaler()]), ("learnt", [MMC()])]:
    accuracy[name] = cross_val_score(make_pipeline(*steps, KNeighborsClassifier()), X, y).mean()
    print(f"{name} distance: {accuracy[name]:.1%} of held-out wines are right")
assert accuracy["learnt"] > accuracy["raw"] + 0.2

_, panels = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
for ax, name, L in zip(panels, ["Raw", "Learnt"], [np.eye(13), mmc.components_], strict=True):
    near, far = (np.linalg.norm(z @ L.T, axis=1) for z in (same, different))
    for d, label in [(near, "same grape"), (far, "different grapes")]:
        ax.hist(d / far.mean(), np.linspace(0, 3, 46), alpha=0.6, label=label)
    ax.set(xlabel="distance, over its mean for different grapes", ylabel="pairs of wines")
    ax.set_title(f"{name} distances")
    ax.legend()
plt.show()

# %% [markdown]
# One column, proline, has values in the hundreds and decides the raw distance almost alone. The
# learnt metric undoes that. But here plain standardising predicts a little better still. A metric
# can be provably best for its own objective and not be best for predictions, so always compare on
# held-out rows.
#
# ## Searching a graph: HNSW
#
# An exact search of $n$ rows computes $n$ distances. A faster way is to link each row to a few near
# ones, start anywhere, and always move to the linked row that is nearest to the *query*, the new
# row whose neighbours we want. Such a greedy walk has two faults, and the *hierarchical navigable
# small world* (HNSW) mends both.
#
# First, short links make long walks. So HNSW stacks several graphs. Each row is promoted to the
# next layer with the chance $1 / m$, which leaves $n / m^l$ rows in layer $l$, and about
# $\log n / \log m$ layers. The walk crosses the sparse top layer in a few long steps, then drops a
# layer and goes on. Each layer takes about the same work, so the cost grows roughly as $\log n$.
#
# Second, the walk can stop at a row that is only nearer than its own links. So the search keeps the
# best `ef` rows so far, and goes on until it has tried the links of all of them. Nothing guarantees
# the result, so we measure the *recall*: the share of the true nearest rows that were found.

# %%
images = load_digits().data + rng.uniform(0, 1e-3, (1797, 64))  # The noise breaks ties.
stored, queries = images[:1400], images[1400:]
nearest = cdist(queries, stored).argmin(axis=1)

_, ax = plt.subplots(layout="constrained")
widths = [1, 2, 4, 8, 16, 32, 64, 128]
for m in (3, 16):
    index = HNSWIndex(64, M=m, random_state=0)
    index.add(stored)
    recall = [np.mean(index.search(queries, 1, ef=ef)[1][:, 0] == nearest) for ef in widths]
    print(f"m = {m:2}: recall", np.round(recall, 2))
    assert recall[0] < 0.95 < recall[-1]
    assert np.isclose(index.certify(queries, 1, ef=4).value, recall[2])
    ax.plot(widths, recall, "o-", label=f"m = {m}, which also sets the number of links")
ax.set(xscale="log", xlabel="ef, the rows kept during a search", ylabel="recall")
ax.set_xticks(widths, widths)
ax.set_title("Finding the nearest handwritten digit")
ax.legend()
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Add twenty columns of noise to the simulated penguins. What happens to the error of one
#    neighbour, and which step of the proof fails?
# 2. Suppose that MMC's constraint summed $d^2$ in place of $d$. Show that a matrix of rank one is
#    then optimal, which puts all rows on a line.
# 3. Replace the digits by normal noise in 64 dimensions. Which `ef` gives a recall of 0.99?
#    `HNSWIndex.tune` can tell you.
#
# The guide has more on [neighbours](../../docs/guide/neighbors.md).
