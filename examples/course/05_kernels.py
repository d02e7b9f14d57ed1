# %% [markdown]
# # 5. Kernels, Mercer and the representer theorem
#
# A linear model can draw curves if we give it more features, such as squares and products of the
# columns. The *kernel trick* gets the same model without ever computing those features, even when
# there are infinitely many. This lesson shows why it works, and for which functions.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from scipy.special import factorial
from sklearn.preprocessing import scale

from tightfit import (
    SVC,
    KernelRidge,
    PolynomialKernel,
    RBFKernel,
    Ridge,
    SigmoidKernel,
    check_mercer,
    plot,
)

np.set_printoptions(precision=3, suppress=True)
penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
X = scale(penguins[["bill_length_mm", "bill_depth_mm"]].to_numpy())

# %% [markdown]
# ## A kernel is an inner product of features
#
# Take two rows $a$ and $b$ with two columns each, and multiply out
#
# $$
# (1 + a^\top b)^2 = 1 + 2 a_1 b_1 + 2 a_2 b_2 + a_1^2 b_1^2 + 2 a_1 a_2 b_1 b_2 + a_2^2 b_2^2
# $$
#
# The right side is $\phi(a)^\top \phi(b)$, for the six features
# $\phi(x) = (1, \sqrt{2} x_1, \sqrt{2} x_2, x_1^2, \sqrt{2} x_1 x_2, x_2^2)$. A function
# $k(a, b)$ that is such an inner product is called a *kernel*. The left side is much cheaper. With
# 100 columns and the power 5, it stands for about 100 million features.
#
# The Gaussian kernel, also called the radial basis function (RBF), has infinitely many features.
# For one column, the exponential series gives
#
# $$
# e^{-(a - b)^2 / 2} = e^{-a^2 / 2} e^{-b^2 / 2} e^{ab} = \sum_{m=0}^{\infty}
# \frac{a^m e^{-a^2 / 2}}{\sqrt{m!}} \cdot \frac{b^m e^{-b^2 / 2}}{\sqrt{m!}}
# $$

# %%
x1, x2 = X.T
root = np.sqrt(2)
features = np.c_[np.ones(len(X)), root * x1, root * x2, x1**2, root * x1 * x2, x2**2]
quadratic = PolynomialKernel(degree=2, gamma=1, coef0=1)
assert np.allclose(features @ features.T, quadratic(X))

column = X[:, :1]
for count in (5, 10, 20, 40):
    m = np.arange(count)
    series = column**m * np.exp(-(column**2) / 2) / np.sqrt(factorial(m))
    error = abs(series @ series.T - RBFKernel(gamma=0.5)(column)).max()
    print(f"{count:2} features of the RBF kernel: largest error {error:.0e}")
assert error < 1e-12

# %% [markdown]
# ## Which functions are kernels? Mercer's condition
#
# The *Gram matrix* of some rows has the entries $K_{ij} = k(x_i, x_j)$. If $k$ is a kernel, then
# $K$ is symmetric, and for any vector $v$
#
# $$
# v^\top K v = \sum_{ij} v_i v_j \phi(x_i)^\top \phi(x_j) =
# \left\lVert \sum_i v_i \phi(x_i) \right\rVert^2 \ge 0
# $$
#
# So $K$ is *positive semidefinite*: none of its eigenvalues is negative. The converse holds too.
# Write a symmetric $K$ as $U \Lambda U^\top$, with its eigenvectors in $U$ and its eigenvalues on
# the diagonal of $\Lambda$. If no eigenvalue is negative we can take square roots, and the rows of
# $U \Lambda^{1/2}$ are features whose inner products are $K$. *Mercer's theorem* extends this from
# a finite set of rows to a continuous function on a closed, bounded region, with eigenfunctions in
# place of eigenvectors.
#
# One vector with $v^\top K v < 0$ therefore proves that a function is no kernel. `check_mercer`
# looks for one, and finds it for the popular "sigmoid kernel" $\tanh(a^\top b)$. A pass proves
# less: "certified" speaks only of the rows that were tested.

# %%
K = RBFKernel(gamma=0.5)(X)
eigenvalues, U = np.linalg.eigh(K)
built = U * np.sqrt(eigenvalues.clip(0))
assert np.allclose(built @ built.T, K)
print("RBF:    ", check_mercer(RBFKernel(gamma=0.5), X).status)

verdict = check_mercer(SigmoidKernel(), X)
v = verdict.details["witness"]
quotient = v @ np.tanh(X @ X.T) @ v / (v @ v)
print(f"sigmoid: {verdict.status}, by a unit vector with vᵀKv = {quotient:.2f}")
assert quotient < 0

_, ax = plt.subplots(layout="constrained")
for name, kernel in [("quadratic", quadratic), ("RBF", RBFKernel(0.5)), ("tanh", SigmoidKernel())]:
    ax.plot(np.arange(1, len(X) + 1), np.linalg.eigvalsh(kernel(X))[::-1], ".-", label=name)
ax.set_yscale("symlog", linthresh=0.01)
ax.set(xlabel="rank of the eigenvalue", ylabel="eigenvalue", title="Only tanh goes below zero")
ax.legend()
plt.show()

# %% [markdown]
# ## The representer theorem
#
# How can we fit infinitely many weights? Take any loss that depends on $w$ only through the
# predictions at the training rows, and add a ridge penalty with $\alpha > 0$:
#
# $$
# \min_w \; \sum_i \operatorname{loss}(y_i, w^\top \phi(x_i)) + \alpha \lVert w \rVert^2
# $$
#
# Split $w$ into a combination of the training rows' features and a rest $u$ that is perpendicular
# to all of them. The rest changes no prediction, because $u^\top \phi(x_i) = 0$. But by Pythagoras
# it adds $\alpha \lVert u \rVert^2$ to the penalty. So at the minimum $u = 0$, and
#
# $$
# w = \sum_i a_i \phi(x_i), \qquad f(x) = w^\top \phi(x) = \sum_i a_i k(x_i, x)
# $$
#
# This is the *representer theorem*. Only $n$ numbers $a_i$ are unknown, one for each training row.
# The predictions are $Ka$ and the penalty is $\alpha a^\top K a$. For the squared loss, the
# gradient of $\lVert y - Ka \rVert^2 + \alpha a^\top K a$ is $2K ((K + \alpha I) a - y)$. It is
# zero at
#
# $$
# a = (K + \alpha I)^{-1} y
# $$
#
# This is *kernel ridge regression*. To test the theorem, we fit ordinary ridge regression to the 40
# explicit features of only 15 penguins. Its weights could point anywhere in 40 dimensions.

# %%
y, rows = X[:, 1], np.arange(15) * 22
w = Ridge(alpha=0.1, fit_intercept=False).fit(series[rows], y[rows]).coef_
a = np.linalg.solve(RBFKernel(gamma=0.5)(column[rows]) + 0.1 * np.eye(15), y[rows])
print("ridge's first weights:", w[:5])
print("those of Σ aᵢφ(xᵢ):   ", (a @ series[rows])[:5])
assert np.allclose(w, a @ series[rows])

model = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(column[rows], y[rows])
assert np.allclose(model.predict(column), series @ w)

# %% [markdown]
# With the RBF kernel $e^{-\gamma \lVert a - b \rVert^2}$, the fitted function is a sum of bumps,
# one on each training row. A large $\gamma$ makes them narrow, which lowers the bias and raises the
# variance.

# %%
flipper = scale(penguins[["flipper_length_mm"]].to_numpy())
grid = np.linspace(-2.2, 2.2, 400)[:, None]
_, ax = plt.subplots(layout="constrained")
ax.plot(flipper, y, ".", color="0.7")
for gamma in (0.02, 1, 100):
    model = KernelRidge(alpha=0.3, kernel="rbf", gamma=gamma).fit(flipper, y)
    ax.plot(grid, model.predict(grid), label=f"γ = {gamma}")
ax.set(xlabel="flipper length, standardised", ylabel="bill depth, standardised")
ax.set_title("Kernel ridge regression: too stiff, about right, too loose")
ax.legend()
plt.show()

# %% [markdown]
# ## Kernels in the SVM
#
# The hinge loss of [lesson 4](04_svm_duals.py) also fits the theorem, and there $a_i$ is zero for
# every row beyond the margin. A prediction then needs only the kernel between the new row and the
# support vectors. Here we separate the Chinstrap penguins from the other two species.

# %%
species = np.where(penguins["species"] == "Chinstrap", "Chinstrap", "other")
_, panels = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, kernel in zip(panels, ["linear", "rbf"], strict=True):
    svm = SVC(kernel=kernel, gamma=0.5, C=5).fit(X, species)
    plot.decision_boundary(svm, X, species, ax)
    ax.set(xlabel="bill length, standardised", ylabel="bill depth, standardised")
    ax.set_title(f"{kernel}: {len(svm.support_)} support vectors")
panels[0].get_legend().remove()
plt.show()

by_hand = RBFKernel(0.5)(X, svm.support_vectors_) @ svm.dual_coef_[0] + svm.intercept_
print("Σ aᵢk(xᵢ, x) + b: ", by_hand[:4])
print("decision_function:", svm.decision_function(X[:4]))
assert np.allclose(by_hand, svm.decision_function(X))

# %% [markdown]
# ## Exercises
#
# 1. Show that the sum and the product of two kernels are kernels, by writing down their features.
#    Then try `RBFKernel() * PolynomialKernel()` in `check_mercer`.
# 2. Is the distance $\lVert a - b \rVert$ a kernel? Two rows are enough to decide.
# 3. Why does the quadratic kernel have exactly six eigenvalues above zero in the first picture?
#
# The guide has more on [kernels](../../docs/guide/kernels.md).
