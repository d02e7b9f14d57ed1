# %% [markdown]
# # 2. Logistic regression and gradient descent
#
# Is a tumour malignant? A straight line cannot give the probability, because it does not stay
# between 0 and 1. Logistic regression bends it until it does. No formula gives the best weights,
# so we walk downhill to them, and prove how fast we get there.

# %%
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from tightfit import LogisticRegression

np.set_printoptions(precision=4, suppress=True)
cancer = load_breast_cancer()
radius, y = cancer.data[:, :1], 1 - cancer.target  # 1 is malignant

# %% [markdown]
# ## The model
#
# Let the logarithm of the odds be linear in the row $x$, and solve for the probability $p$:
#
# $$
# \log \frac{p}{1 - p} = x^\top w \quad \Longleftrightarrow \quad
# p = \sigma(x^\top w), \qquad \sigma(z) = \frac{1}{1 + e^{-z}}
# $$
#
# The function $\sigma$ is the *sigmoid*, which SciPy calls `expit`.

# %%
model = LogisticRegression().fit(radius, y)
grid = np.linspace(6, 29, 200)[:, None]
_, ax = plt.subplots(layout="constrained")
ax.plot(radius, y, "|", color="0.3", label="tumours")
ax.plot(grid, model.predict_proba(grid)[:, 1], label="fitted probability")
ax.set(xlabel="mean radius of the cell nuclei", ylabel="malignant", title="A sigmoid fit")
ax.legend(loc="center right")
plt.show()

# %% [markdown]
# ## The loss and its gradient
#
# A label $y_i$ of 0 or 1 has the probability $p_i^{y_i} (1 - p_i)^{1 - y_i}$. With
# $z_i = x_i^\top w$, minus its logarithm simplifies to $\log(1 + e^{z_i}) - y_i z_i$. We add these
# up, with a ridge penalty as in [lesson 1](01_least_squares.py):
#
# $$
# f(w) = \sum_i \left( \log(1 + e^{z_i}) - y_i z_i \right) + \frac{1}{2} \lVert w \rVert^2
# $$
#
# The derivative of $\log(1 + e^z)$ is $\sigma(z)$, and the derivative of that is
# $\sigma(z) (1 - \sigma(z))$. By the chain rule, the gradient and the *Hessian*, which is the
# matrix of second derivatives, are
#
# $$
# \nabla f = X^\top (p - y) + w, \qquad
# \nabla^2 f = X^\top \operatorname{diag}(p_i (1 - p_i)) X + I
# $$
#
# Always check a gradient against *finite differences*, which nudge each weight and measure the
# change. We use two columns for now, a constant and the standardised radius, so that we can draw
# $f$.


# %%
def loss(w, X):
    return np.sum(np.logaddexp(0, X @ w) - y * (X @ w)) + w @ w / 2


def gradient(w, X):
    return X.T @ (expit(X @ w) - y) + w


def hessian(w, X):
    p = expit(X @ w)
    return (X.T * p * (1 - p)) @ X + np.eye(len(w))


X, start = np.c_[np.ones(len(y)), scale(radius)], np.array([1.0, 0.0])
differences = approx_fprime(start, loss, 1e-7, X)
print("formula:           ", gradient(start, X).round(3))
print("finite differences:", differences.round(3))
assert np.allclose(gradient(start, X), differences, atol=1e-3)

# %% [markdown]
# ## Gradient descent
#
# Since $0 < p (1 - p) \le 1/4$, the curvature in every direction lies between 1 and
# $L = \lambda_{\max}(X^\top X) / 4 + 1$. Here $\lambda_{\max}$ is the largest eigenvalue. So $f$ is
# *convex*, or shaped like a bowl, and it has one minimum $f^\ast$. By Taylor's theorem, two
# parabolas hold it from below and from above. With $g = \nabla f(w)$,
#
# $$
# f(w) + g^\top d + \frac{1}{2} \lVert d \rVert^2 \le f(w + d) \le
# f(w) + g^\top d + \frac{L}{2} \lVert d \rVert^2
# $$
#
# The upper parabola is lowest at $d = -g / L$. *Gradient descent* takes that step, and so gains at
# least $\lVert g \rVert^2 / (2L)$. The lower parabola is lowest at $d = -g$, so nothing is more
# than $\lVert g \rVert^2 / 2$ below $f(w)$. Each step therefore gains at least the share $1 / L$ of
# what is left:
#
# $$
# f(w_k) - f^\ast \le \left( 1 - \frac{1}{L} \right)^k (f(w_0) - f^\ast)
# $$
#
# *Newton's method* uses the parabola with the true curvature at $w$, and steps by
# $d = -(\nabla^2 f)^{-1} g$. Each step costs more, and far from the minimum it can overshoot. Near
# the minimum, each step about doubles the number of correct digits.


# %%
def descend(X, w, steps, newton=False):
    L, path = np.linalg.eigvalsh(X.T @ X).max() / 4 + 1, [w]
    for _ in range(steps):
        g = gradient(w, X)
        w = w - (np.linalg.solve(hessian(w, X), g) if newton else g / L)
        path.append(w)
    return np.array(path), L


across, up = np.meshgrid(np.linspace(-2.5, 1.5, 50), np.linspace(-0.5, 5, 50))
heights = np.apply_along_axis(loss, 2, np.dstack([across, up]), X)
_, ax = plt.subplots(layout="constrained")
ax.contour(across, up, heights, np.geomspace(174, 700, 14), colors="0.75", linewidths=0.8)
ax.plot(*descend(X, start, 40)[0].T, ".-", label="gradient descent, 40 steps")
ax.plot(*descend(X, start, 6, newton=True)[0].T, "o-", label="Newton's method, 6 steps")
ax.set(xlabel="intercept", ylabel="weight of the radius", title="Two ways down the loss")
ax.legend()
plt.show()

# %% [markdown]
# Now take all 30 measurements. Many of them are strongly correlated, which makes $f$ a long, narrow
# valley with a large $L$. At every step we check the gain, the lower bound and the rate. We take
# $f^\ast$ from `LogisticRegression`, which minimises the same function.

# %%
X = np.c_[np.ones(len(y)), scale(cancer.data)]
model = LogisticRegression(fit_intercept=False, tol=1e-12).fit(X, y)
best = loss(model.coef_[0], X)

path, L = descend(X, np.zeros(31), 10_000)
excess = np.array([loss(w, X) for w in path]) - best
squares = np.array([np.sum(gradient(w, X) ** 2) for w in path])
promised = excess[0] * (1 - 1 / L) ** np.arange(len(path))
assert (excess[:-1] - excess[1:] >= squares[:-1] / (2 * L)).all()
assert (excess <= squares / 2).all()
assert (excess <= promised).all()
print(f"L = {L:.0f}. After 10,000 steps f - f* = {excess[-1]:.1e}; promised {promised[-1]:.1e}.")

newton, _ = descend(X, np.zeros(31), 9, newton=True)
newton_excess = np.array([loss(w, X) for w in newton]) - best
print("Newton, steps 6 to 9:", *(f"{each:.0e}" for each in newton_excess[6:]))
assert np.allclose(newton[-1], model.coef_[0], atol=1e-4)

_, ax = plt.subplots(layout="constrained")
steps = np.arange(1, len(path))
ax.loglog(steps, excess[1:], label="gradient descent")
ax.loglog(steps, promised[1:], "--", color="C0", label="its guarantee")
ax.loglog(steps[:8], newton_excess[1:9], "o-", color="C1", label="Newton's method")
ax.set(xlabel="steps", ylabel="f(w) − f*", title="Curvature is worth knowing")
ax.legend()
plt.show()

# %% [markdown]
# ## Knowing when to stop
#
# The lower parabola gave us more than a rate. It says that
# $f^\ast \ge f(w) - \lVert g \rVert^2 / 2$, and we can compute that bound without knowing the
# minimum. The distance between a loss and such a bound is a *duality gap*. `LogisticRegression`
# stops when its own duality gap is tiny, and keeps it as its certificate.
# [Lesson 3](03_lagrange_multipliers.py) shows where these bounds come from in general.

# %%
for k in (100, 1000, 10_000):
    value = best + excess[k]
    print(f"after {k:6,} steps: {value - squares[k] / 2:8.4f} <= f* <= {value:.4f}")
proof = model.certificate_
print(f"LogisticRegression: {proof.dual:8.4f} <= f* <= {proof.primal:.4f}, {proof.status}")
assert proof.ok
assert np.isclose(proof.primal, best)

# %% [markdown]
# ## Exercises
#
# 1. Take steps of $2 / L$, $10 / L$ and $100 / L$. When does the loss first go up? The guarantee is
#    for the worst curvature anywhere, so compare $L$ with the Hessian at the minimum.
# 2. Leave out `scale`. What is $L$ now, and how many steps does the guarantee ask for?
# 3. Estimate the gradient from 32 random rows at each step, which is *stochastic* gradient descent.
#    Why must the steps now shrink as you go?
#
# The guide has more on [logistic regression](../../docs/guide/logistic-regression.md).
