# %% [markdown]
# # 9. PCA, LDA, LPP, MDS, manifolds and robust PCA
#
# To reduce many columns to a few, we must say what is worth keeping: variance, classes, distances
# or neighbours. Nearly every answer leads to an eigenvector problem, by one argument that we meet
# first in principal component analysis (PCA).

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits, load_wine, make_swiss_roll
from sklearn.preprocessing import scale

from tightfit import (
    PCA,
    ClassicalMDS,
    Isomap,
    LinearDiscriminantAnalysis,
    LocalityPreservingProjection,
    LocallyLinearEmbedding,
    RobustPCA,
    SpectralEmbedding,
    plot,
)

np.set_printoptions(precision=3, suppress=True)
wine = load_wine()
X, y, n = scale(wine.data), wine.target, len(wine.data)

# %% [markdown]
# ## PCA keeps variance
#
# The rows of $X$ are centred, and their covariance is $C = X^\top X / (n - 1)$. Along a unit vector
# $a$ they have the variance $a^\top C a$. To maximise that subject to $a^\top a = 1$, set the
# gradient of the Lagrangian $a^\top C a - \lambda (a^\top a - 1)$ to zero:
#
# $$
# C a = \lambda a
# $$
#
# So $a$ is an eigenvector, and its variance is $a^\top C a = \lambda$. The first *principal
# component* has the largest eigenvalue, the second the next, and so on. By Pythagoras, a row's
# squared length is that of its projection plus its squared error. Keeping the most variance
# therefore also gives the least error, and the total squared error is $n - 1$ times the sum of the
# eigenvalues left out.

# %%
eigenvalues, vectors = (part[..., ::-1] for part in eigh(np.cov(X.T)))
pca = PCA(2).fit(X)
assert np.allclose(abs(pca.components_ @ vectors[:, :2]), np.eye(2))
error = np.sum((X - pca.inverse_transform(pca.transform(X))) ** 2) / (n - 1)
print(f"error with 2 components {error:.4f}; the other 11 eigenvalues {eigenvalues[2:].sum():.4f}")
assert np.isclose(error, eigenvalues[2:].sum())

pair = X[:, 5:7]
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
plot.principal_axes(PCA().fit(pair), pair, left)
left.set(xlabel="total phenols", ylabel="flavanoids", title="The axes of two columns")
plot.scree(PCA().fit(X), right).set_title("All 13 measurements of the wines")
plt.show()

# %% [markdown]
# ## LDA keeps classes, and LPP keeps neighbours
#
# The same steps maximise any *Rayleigh quotient* $a^\top A a / a^\top B a$, where $A$ and $B$ are
# symmetric and the denominator is positive. Its value ignores the length of $a$, so we may fix
# $a^\top B a = 1$. The Lagrangian then gives
#
# $$
# A a = \lambda B a
# $$
#
# The quotient then equals $\lambda$, so we take the largest. Fisher's *linear discriminant
# analysis* (LDA) wants the class means $\mu_c$ far apart, compared with the spread inside the
# classes. So $A$ is the scatter between classes, and $B$ that within. With $n_c$ rows in class $c$,
# and $\mu$ for the mean of all rows,
#
# $$
# S_B = \sum_c n_c (\mu_c - \mu) (\mu_c - \mu)^\top, \qquad
# S_W = \sum_c \sum_{i \in c} (x_i - \mu_c) (x_i - \mu_c)^\top
# $$
#
# *Locality preserving projection* (LPP) needs no labels. Let $W_{ij}$ be 1 if rows $i$ and $j$ are
# neighbours, and let the diagonal matrix $D$ count each row's neighbours. Coordinates $z$ keep
# neighbours close if this is small:
#
# $$
# \frac{1}{2} \sum_{ij} W_{ij} (z_i - z_j)^2 = \sum_i D_{ii} z_i^2 - \sum_{ij} W_{ij} z_i z_j =
# z^\top D z - z^\top W z
# $$
#
# Fix the scale by $z^\top D z = 1$. To make the sum small, we must then make $z^\top W z$ large.
# For a linear map $z = Xa$, that is a Rayleigh quotient with $A = X^\top W X$ and $B = X^\top D X$.


# %%
def check_quotient(name, a, A, B):
    reached, best = (a @ A @ a) / (a @ B @ a), eigh(A, B, eigvals_only=True)[-1]
    print(f"{name}: quotient {reached:.4f}, largest eigenvalue {best:.4f}")
    assert np.isclose(reached, best)


lda = LinearDiscriminantAnalysis().fit(X, y)
within, between = lda.scatter_matrices(X, y)
assert np.allclose(within + between, X.T @ X)
check_quotient("LDA", lda.scalings_[:, 0], between, within)

lpp, distances = LocalityPreservingProjection(n_neighbors=10).fit(X), cdist(X, X)
near = (distances > 0) & (distances <= np.sort(distances, axis=1)[:, [10]])
W = near | near.T
check_quotient("LPP", lpp.components_[0], X.T @ W @ X, X.T @ np.diag(W.sum(axis=1)) @ X)

_, panels = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for ax, name, model in zip(panels, ["PCA", "LDA", "LPP"], [pca, lda, lpp], strict=True):
    plot.embedding(model.transform(X), np.char.add("grape ", y.astype(str)), ax).set_title(name)
    ax.get_legend().set_visible(ax is panels[-1])
plt.show()

# %% [markdown]
# ## MDS keeps distances
#
# Suppose that we have only the squared distances
# $\Delta_{ij} = \lVert x_i \rVert^2 - 2 x_i^\top x_j + \lVert x_j \rVert^2$. The first term is
# constant along each row of $\Delta$, and the last down each column. So centring both, with
# $J = I - \mathbf{1} \mathbf{1}^\top / n$, leaves only the inner products of the centred rows:
#
# $$
# G = -\frac{1}{2} J \Delta J = X X^\top
# $$
#
# Classical *multidimensional scaling* (MDS) writes $G = U \Lambda U^\top$, and takes the leading
# columns of $U \Lambda^{1/2}$ as coordinates. For straight-line distances that is PCA again.

# %%
J = np.eye(n) - 1 / n
assert np.allclose(-J @ distances**2 @ J / 2, X @ X.T)
placed = ClassicalMDS(metric="precomputed").fit_transform(distances)
print("the first wine, up to signs: MDS", abs(placed[0]), "and PCA", abs(pca.transform(X)[0]))
assert np.allclose(abs(placed), abs(pca.transform(X)))

# %% [markdown]
# ## Manifolds
#
# Rows may lie on a curved surface, a *manifold*, which no linear map can flatten. But a small patch
# of it is nearly flat, so we can trust the distances between neighbours.
#
# - *Isomap* measures the shortest paths through the graph of neighbours, and applies MDS to them.
# - *Laplacian eigenmaps* minimise LPP's sum over all $z$, and not only over $z = Xa$.
# - *Locally linear embedding* (LLE) writes each row as a weighted mean of its neighbours. With
#   those weights in $W$, it minimises $\lVert z - Wz \rVert^2$ for $\lVert z \rVert = 1$.
#
# In the last two, a constant $z$ is a useless best answer, so they take the next eigenvectors. We
# test them on an artificial rolled-up sheet, because there we know each row's true position.

# %%
roll, along = make_swiss_roll(1000, random_state=0)
models = {"PCA": PCA(2), "Isomap": Isomap(n_neighbors=8)}
models["Eigenmaps"] = SpectralEmbedding(n_neighbors=10)
models["LLE"] = LocallyLinearEmbedding(n_neighbors=12)
_, panels = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
for ax, (name, model) in zip(panels, models.items(), strict=True):
    flat = model.fit_transform(roll)
    agreement = abs(spearmanr(flat[:, 0], along).statistic)
    print(f"{name:9}  rank correlation with the true position: {agreement:.3f}")
    assert agreement < 0.5 if name == "PCA" else agreement > 0.99
    ax.scatter(*flat.T, c=along, s=5)
    ax.set(title=name, xlabel="component 1", ylabel="component 2", xticks=[], yticks=[])
plt.show()

# %% [markdown]
# The colour is the true position along the sheet. All three graph methods put it in order, and PCA
# does not. The sheet is so long that the eigenmaps spend their second coordinate on its length too.
#
# ## Robust PCA
#
# PCA squares its errors, so a few wild entries can pull it anywhere. We would rather split $X$ into
# a matrix $L$ of low rank, which a few components describe exactly, and a few errors of any size.
# Counting the rank and the errors is intractable, so we do as the lasso does and sum sizes instead.
# The *singular values* of $L$ are the square roots of the eigenvalues of $L^\top L$, and the rank
# counts those that are not zero. With $\lVert L \rVert_\ast$ for their sum, the problem is convex:
#
# $$
# \min_L \; \lVert L \rVert_\ast + \lambda \sum_{ij} \lvert X_{ij} - L_{ij} \rvert
# $$
#
# Take any $Y$ with no singular value above 1 and no entry outside $[-\lambda, \lambda]$. Then the
# first term is at least $\sum Y_{ij} L_{ij}$, and the second at least
# $\sum Y_{ij} (X_{ij} - L_{ij})$. So $\sum Y_{ij} X_{ij}$ is a lower bound for every $L$, and a $Y$
# that meets the objective proves it optimal. We spoil 5% of the pixels in some handwritten zeros,
# and compare with PCA at whichever number of components, up to ten, restores them best.

# %%
digits = load_digits()
clean = digits.data[digits.target == 0]
spoilt = clean + 60 * (np.random.default_rng(0).random(clean.shape) < 0.05)
lam = 1.5 / np.sqrt(len(clean))
robust = RobustPCA(alpha=lam).fit(spoilt)
L, Y = robust.low_rank_, robust.multipliers_.clip(-lam, lam)
Y /= max(1, np.linalg.norm(Y, 2))
objective, bound = np.linalg.norm(L, "nuc") + lam * abs(spoilt - L).sum(), np.sum(Y * spoilt)
print(f"objective {objective:.1f}, lower bound {bound:.1f}")
assert bound <= objective <= 1.001 * bound

fits = [PCA(k).fit(spoilt) for k in range(1, 11)]
restored = [each.inverse_transform(each.transform(spoilt)) for each in fits]
best = min(restored, key=lambda images: np.std(images - clean))
shown = {"spoilt": spoilt, "best PCA": best, "robust PCA": L, "original": clean}
errors = {name: np.sqrt(np.mean((images - clean) ** 2)) for name, images in shown.items()}
assert errors["robust PCA"] < errors["best PCA"] / 2
_, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
tiles = [[np.pad(image.reshape(8, 8), 1) for image in each[:9]] for each in shown.values()]
ax.imshow(np.block(tiles), "Greys", vmin=0, vmax=20)
ax.set_yticks([4.5, 14.5, 24.5, 34.5], [f"{name}\nerror {e:.1f}" for name, e in errors.items()])
ax.set(xticks=[], title="Robust PCA sets the wild pixels aside")
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Run PCA on the wines without `scale`. Which column does the first component follow, and why?
#    Does LDA's picture change?
# 2. Show that $S_B$ has a rank of at most 2 for three classes. What does that mean for LDA?
# 3. Give Isomap 30 neighbours. Why does the roll no longer open?
#
# The guide has more on [dimension reduction](../../docs/guide/dimension-reduction.md).
