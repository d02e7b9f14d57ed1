# %% [markdown]
# # 4. The SVM and its Lagrange, Wolfe and Fenchel duals
#
# Many lines can separate two classes. The *support vector machine* (SVM) takes the one with the
# widest empty strip around it. We derive its dual in three ways, and all three give the same
# multipliers. The lesson builds on [lesson 3](03_lagrange_multipliers.py).

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from sklearn.preprocessing import scale

from tightfit import SVC, duality, plot

np.set_printoptions(precision=4, suppress=True)
penguins = pl.read_csv(Path(__file__).parents[1] / "penguins.csv", null_values="NA").drop_nulls()
penguins = penguins.filter(pl.col("species") != "Gentoo")
rows = scale(penguins[["bill_length_mm", "bill_depth_mm"]].to_numpy())
species = penguins["species"].to_numpy()
labels = np.where(species == "Chinstrap", 1, -1)

# %% [markdown]
# ## The widest margin
#
# The labels are $y_i = \pm 1$, and we predict the sign of $f(x) = w^\top x + b$. If a line
# separates the classes, scale $w$ and $b$ so that the nearest rows have $y_i f(x_i) = 1$. A step of
# length $s$ along $w$ changes $f$ by $s \lVert w \rVert$, so the strip between $f = -1$ and $f = 1$
# is $2 / \lVert w \rVert$ wide. This strip is the *margin*, and to widen it we must shorten $w$.
#
# Real classes overlap, so each row may intrude by a *slack* $\xi_i$, at the price $C$:
#
# $$
# \min_{w, b, \xi} \; \frac{1}{2} \lVert w \rVert^2 + C \sum_i \xi_i \quad \text{subject to} \quad
# y_i (w^\top x_i + b) \ge 1 - \xi_i, \quad \xi_i \ge 0
# $$

# %%
_, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, C in zip(panels, [0.1, 10], strict=True):
    model = SVC(kernel="linear", C=C).fit(rows, species)
    plot.decision_boundary(model, rows, species, ax)
    ax.set(xlabel="bill length, standardised", ylabel="bill depth, standardised")
    ax.set_title(f"C = {C}: the strip is {2 / np.linalg.norm(model.coef_):.2f} wide")
panels[0].get_legend().remove()
plt.show()

# %% [markdown]
# ## The Lagrange dual
#
# Give each row's two constraints the multipliers $\alpha_i \ge 0$ and $\mu_i \ge 0$. With its terms
# collected, the Lagrangian is
#
# $$
# L = \frac{1}{2} \lVert w \rVert^2 - w^\top \sum_i \alpha_i y_i x_i - b \sum_i \alpha_i y_i +
# \sum_i (C - \alpha_i - \mu_i) \xi_i + \sum_i \alpha_i
# $$
#
# This is linear in $b$ and in each $\xi_i$, so its minimum is $-\infty$ unless their coefficients
# vanish. That asks for $\sum \alpha_i y_i = 0$ and $\alpha_i = C - \mu_i \le C$. In $w$ it is a
# parabola, which is lowest at $w = \sum \alpha_i y_i x_i$. Putting that back in leaves
#
# $$
# \max_\alpha \; \sum_i \alpha_i - \frac{1}{2} \sum_i \sum_j \alpha_i \alpha_j y_i y_j x_i^\top x_j
# \quad \text{subject to} \quad \sum_i \alpha_i y_i = 0, \quad 0 \le \alpha_i \le C
# $$
#
# `duality.VectorProblem` takes the same steps by itself, for any number of rows and columns.

# %%
svm = duality.VectorProblem(
    "||w||^2/2 + C sum(xi)",
    ["y*(X w + b) >= 1 - xi", "xi >= 0"],
    variables="w[d], b, xi[n]",
    data="X[n, d], y[n], C",
    multipliers="α, μ",
)
print(svm.steps())

# %% [markdown]
# ## The Wolfe dual
#
# Minimising $L$ in closed form is not always possible. But $L$ is convex, so any point where its
# gradient is zero minimises it. Wolfe's dual keeps the original variables, and asks for that:
#
# $$
# \max_{w, b, \xi, \alpha, \mu} L \quad \text{subject to} \quad \nabla_{w, b, \xi} L = 0, \quad
# \alpha \ge 0, \quad \mu \ge 0
# $$
#
# Here the equations are again $w = \sum \alpha_i y_i x_i$, $\sum \alpha_i y_i = 0$ and
# $\alpha_i + \mu_i = C$. So it is the same problem, before $w$ has been eliminated.
#
# ## The Fenchel dual
#
# The best slack is the *hinge loss*, $\xi_i = \max(0, 1 - y_i f(x_i))$. So the SVM is a loss plus a
# penalty, with no constraints. Fenchel's idea is to write each convex function as the highest of
# the lines below it. The *conjugate* $g^\ast(u) = \max_z (uz - g(z))$ says how far down the line of
# slope $u$ must go, and then $g(z) = \max_u (uz - g^\ast(u))$. The hinge $g(z) = C \max(0, 1 - z)$
# has the slopes from $-C$ to 0. For those $g^\ast(u) = u$, and for all others it is infinite. With
# $\alpha = -u$, that gives
#
# $$
# C \max(0, 1 - z) = \max_{0 \le \alpha \le C} \alpha (1 - z)
# $$
#
# Put this in for each row, and exchange the minimum with the maximum, as convexity allows:
#
# $$
# \max_{0 \le \alpha_i \le C} \; \min_{w, b} \; \frac{1}{2} \lVert w \rVert^2 +
# \sum_i \alpha_i (1 - y_i (w^\top x_i + b))
# $$
#
# The inner minimum is the one that we found above. This route shows what a multiplier is: minus the
# slope of its row's loss. It also works for any other convex loss, given the conjugate.
#
# We now solve all three duals for six penguins with $C = 1$, and compare them with `SVC`. The
# library writes the conjugate as `f*(y)`, so its `y` is our slope $u$.

# %%
print("the hinge's conjugate:", duality.conjugate("max(0, 1 - x)"))

few = [0, 19, 73, 146, 150, 160]
X, y = rows[few].round(1), labels[few]
primal = svm.at(X=X, y=y, C=1)
duals = {
    "Lagrange": (svm.dual_problem().at(X=X, y=y, C=1), "α", 1),
    "Wolfe": (primal.wolfe_dual(), "λ", 1),
    "Fenchel": (duality.fenchel_dual("l2", "hinge", X, y, C=1, intercept=True).dual, "u", y),
}
model = SVC(kernel="linear", C=1, tol=1e-10).fit(X, y)
table, minimum = model.margin_table(X, y), model.certificate_.primal
assert np.isclose(primal.solve().value, minimum)
print(f"SVC       minimum {minimum:.4f}  α =", table["multiplier"].to_numpy())
for name, (problem, letter, sign) in duals.items():  # Fenchel's unknowns are u = α·y.
    solution = problem.solve()
    alpha = sign * np.array([solution.x[f"{letter}{i + 1}"] for i in range(6)]) + 0.0
    print(f"{name:8}  maximum {solution.value:.4f}  α =", alpha)
    assert np.isclose(solution.value, minimum)
    assert np.allclose(alpha, table["multiplier"], atol=1e-6)

# %% [markdown]
# ## Support vectors
#
# Complementary slackness says that $\alpha_i (1 - \xi_i - y_i f(x_i)) = 0$ and
# $(C - \alpha_i) \xi_i = 0$. So a row beyond the margin has $\alpha_i = 0$, and a row that intrudes
# has $\alpha_i = C$. Only a row exactly on the margin can lie in between. The rows with
# $\alpha_i > 0$ are the *support vectors*. They alone make up $w$, so deleting all the others
# should change nothing. We check that on all the penguins, along with strong duality.

# %%
model = SVC(kernel="linear", C=1, tol=1e-10).fit(rows, labels)
alpha = model.margin_table(rows, labels)["multiplier"].to_numpy()
w, margin = (alpha * labels) @ rows, labels * model.decision_function(rows)
assert np.allclose(w, model.coef_[0])
assert np.isclose(alpha @ labels, 0)
assert np.allclose(alpha[margin > 1.001], 0)
assert np.allclose(alpha[margin < 0.999], 1)

primal_value, dual_value = w @ w / 2 + np.maximum(0, 1 - margin).sum(), alpha.sum() - w @ w / 2
print(f"primal {primal_value:.6f}, dual {dual_value:.6f}")
assert np.isclose(primal_value, dual_value)

kept = alpha > 0
again = SVC(kernel="linear", C=1, tol=1e-10).fit(rows[kept], labels[kept])
print(f"w from all {len(rows)} rows: {w}; from the {kept.sum()} support vectors: {again.coef_[0]}")
assert np.allclose(again.coef_[0], w, atol=1e-4)

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
left.axvline(1, color="0.7", linestyle="--")
left.plot(margin, alpha, "o", alpha=0.5)
left.set(xlabel="y·f(x)", ylabel="multiplier α", title="Complementary slackness")
plot.losses(right).set_title("The hinge is flat beyond the margin")
plt.show()

# %% [markdown]
# The dual sees the rows only through their inner products $x_i^\top x_j$.
# [Lesson 5](05_kernels.py) uses that to bend the boundary.
#
# ## Exercises
#
# 1. Drop the slacks, which gives the *hard margin*. Derive its dual, and check it with
#    `duality.VectorProblem`. What happens to the dual's maximum if the classes overlap?
# 2. Find the conjugate of the squared hinge, $\max(0, 1 - z)^2$. Is $\alpha$ still bounded?
# 3. Show that leaving out one row at a time makes at most as many errors as there are support
#    vectors.
#
# The guide has more on [support vector machines](../../docs/guide/support-vector-machines.md).
