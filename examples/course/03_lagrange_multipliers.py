# %% [markdown]
# # 3. Lagrange multipliers and KKT
#
# Without constraints, the gradient is zero at a minimum. With constraints it need not be, because
# the way downhill may be blocked. This lesson finds the conditions that take the gradient's place.
# They also give lower bounds on the minimum, which are the proofs behind tightfit's certificates.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from tightfit import Ridge, duality, plot

np.set_printoptions(precision=4, suppress=True)

# %% [markdown]
# ## One equation: Lagrange's condition
#
# Minimise $f(x)$ along the curve $h(x) = 0$, and suppose that $\nabla h$ is not zero on it. A very
# small step $d$ stays on the curve if $\nabla h^\top d = 0$, and it changes $f$ by
# $\nabla f^\top d$. At a minimum no such step may lower $f$, in either direction. So $\nabla f$ is
# perpendicular to the curve, just as $\nabla h$ is, and one is a multiple of the other:
#
# $$
# \nabla f + \nu \nabla h = 0
# $$
#
# The number $\nu$ is the *Lagrange multiplier*. As an example, minimise $x^2 + 2 y^2$ on the line
# $x + y = 3$. The condition reads $2x + \nu = 0$ and $4y + \nu = 0$, so $x = 2y$. The line then
# gives $x = 2$ and $y = 1$, with $\nu = -4$.

# %%
on_a_line = duality.Problem("x^2 + 2 y^2", ["x + y == 3"])
found = on_a_line.solve()
print(found.x, "with the multiplier", found.multipliers[0])
assert np.allclose([found.x["x"], found.x["y"], *found.multipliers], [2, 1, -4])

# %% [markdown]
# ## Inequalities: the KKT conditions
#
# An inequality $g(x) \le 0$ leaves two cases. If $g < 0$ at the minimum, the constraint plays no
# part, and its multiplier $\lambda$ is zero. If $g = 0$, it is *active*, and acts like an equation.
# But it can block only one way: downhill must lead outside, where $g$ grows. So
# $-\nabla f = \lambda \nabla g$ with $\lambda \ge 0$. For several constraints, form the
# *Lagrangian*
#
# $$
# L(x, \lambda) = f(x) + \sum_i \lambda_i g_i(x)
# $$
#
# Both cases are then covered by the conditions of Karush, Kuhn and Tucker (KKT):
#
# $$
# \nabla_x L = 0, \qquad g_i(x) \le 0, \qquad \lambda_i \ge 0, \qquad \lambda_i g_i(x) = 0
# $$
#
# They are called *stationarity*, *primal feasibility*, *dual feasibility* and *complementary
# slackness*. For smooth functions, they hold at every minimum where the active constraints'
# gradients are independent. A point that meets all the constraints is called *feasible*. In the
# pictures, the contour through the minimum touches the feasible set, and the constraints' arrows
# add up to $-\nabla f$.

# %%
corner = duality.Problem("(x - 2)^2 + (y - 1)^2", ["x^2 <= y", "x + y <= 2", "x >= 0"])
found = corner.solve()
x, y, lam = found.x["x"], found.x["y"], np.array(found.multipliers)
g, slopes = np.array([x**2 - y, x + y - 2, -x]), np.array([[2 * x, -1], [1, 1], [-1, 0]])
print("minimum", found.x, " g =", g, " λ =", lam)
assert np.allclose([2 * (x - 2), 2 * (y - 1)] + lam @ slopes, 0)
assert g.max() <= 1e-9
assert lam.min() >= 0
assert np.allclose(lam * g, 0)

plot.kkt(on_a_line).set_title("One equation")
plot.kkt(corner).set_title("Two active inequalities")
plt.show()

# %% [markdown]
# Complementary slackness tells us how to solve by hand: try each case. To minimise $x^2$ subject to
# $x \ge b$, take $L = x^2 + \lambda (b - x)$, so that stationarity says $\lambda = 2x$. Either
# $\lambda = 0$ and $x = 0$, which is feasible if $b \le 0$. Or $x = b$ and $\lambda = 2b$, which is
# allowed if $b \ge 0$. The library goes through the same cases.

# %%
wall = duality.Problem("x^2", ["x >= b"], parameters=["b"])
print(wall.cases())
for b in (-1, 0.5, 3):
    assert np.isclose(wall.solve({"b": b}).multipliers[0], max(0, 2 * b))

# %% [markdown]
# ## The dual function is a lower bound
#
# Fix any $\lambda \ge 0$, and minimise $L$ with no constraints at all. The result is the *dual
# function* $q(\lambda)$. At a feasible $x$, every term $\lambda_i g_i(x)$ is zero or negative, so
#
# $$
# q(\lambda) = \min_z L(z, \lambda) \le L(x, \lambda) \le f(x)
# $$
#
# This is *weak duality*. The difference $f(x) - q(\lambda)$ is the *duality gap*, and it proves
# that $x$ is at most that far above the minimum. The *dual problem* is to find the best bound, by
# maximising $q$.
#
# Now let $f$ and the $g_i$ be convex, and let $x$ and $\lambda$ meet the KKT conditions. Then $L$
# is convex, so stationarity means that $x$ minimises it, and the first inequality is an equation.
# Complementary slackness makes the second one an equation too. The duality gap is zero, which is
# called *strong duality*. So in a convex problem, a KKT point is a global minimum. The converse
# needs *Slater's condition*: some feasible point must meet all the nonlinear inequalities strictly.
# Every minimum of a convex problem is then a KKT point.
#
# In the example of $x^2$ with $x \ge b$, $L$ is least at $x = \lambda / 2$, which gives
# $q(\lambda) = b \lambda - \lambda^2 / 4$. For $b = 3$ it peaks at $\lambda = 6$, with the value 9.

# %%
q = wall.dual_function()
print(q)
bounds = [float(q([lam], {"b": 3})) for lam in range(13)]
print("q(0), q(1), ..., q(12):", *bounds)
assert max(bounds) == bounds[6] == wall.solve({"b": 3}).value

plot.kkt(wall, parameters={"b": 3}).set_title("The Lagrangian is least at the solution")
plot.dual_function(wall, {"b": 3}).set_title("The best lower bound meets the minimum")
plt.show()

# %% [markdown]
# Without convexity, both conclusions can fail. Minimising $-x^2$ for $-1 \le x \le 1$ has a KKT
# point at $x = 0$, which is the maximum. And a duality gap can remain. Minimise $x$ subject to
# $x^2 \ge 1$ and $x \ge 0$, which gives 1. The Lagrangian $x + \lambda_1 (1 - x^2) - \lambda_2 x$
# falls without limit unless $\lambda_1 = 0$ and $\lambda_2 = 1$, so the best bound is 0.

# %%
verdict = duality.Problem("-x^2", ["-1 <= x <= 1"]).check({"x": 0}).details["verdict"]
gap = duality.Problem("x", ["x^2 >= 1", "x >= 0"]).duality_gap()
print(f"x = 0 is {verdict}. In the second problem, primal {gap.primal:g} and dual {gap.dual:g}.")
assert verdict == "not a minimum"
assert (gap.primal, gap.dual) == (1, 0)

# %% [markdown]
# ## A multiplier is a price
#
# Relax a constraint to $g(x) \le t$, and call the minimum $p(t)$. Suppose that the point $x(t)$
# that reaches it moves smoothly with $t$. While the constraint is active, $g(x(t)) = t$, and
# differentiating that gives $\nabla g^\top x'(t) = 1$. So by stationarity,
#
# $$
# p'(t) = \nabla f^\top x'(t) = -\lambda \nabla g^\top x'(t) = -\lambda
# $$
#
# So $\lambda$ is what one more unit of the budget $t$ is worth. That explains the penalties of
# [lesson 1](01_least_squares.py). Least squares with the budget $\lVert w \rVert^2 \le t$ has the
# Lagrangian $\lVert y - Xw \rVert^2 + \lambda \lVert w \rVert^2 - \lambda t$. This is ridge
# regression, and its $\alpha$ is the multiplier. We check both claims by predicting the progress of
# diabetes from body mass index and blood pressure.

# %%
data = load_diabetes()
X, y = scale(data.data[:, 2:4]), scale(data.target)
((a, c), (_, d)), (e, f) = X.T @ X, X.T @ y
squares = f"{a} u^2 + {2 * c} u v + {d} v^2 - {2 * e} u - {2 * f} v + {y @ y}"
budget = duality.Problem(squares, ["u^2 + v^2 <= t"], parameters=["t"])

found = budget.solve({"t": 0.1})
w, (price,) = np.array([found.x["u"], found.x["v"]]), found.multipliers
ridge = Ridge(alpha=price).fit(X, y)
print("weights under the budget:", w, " ridge at α = λ:", ridge.coef_)
assert np.allclose(w, ridge.coef_)

slope = (budget.solve({"t": 0.1001}).value - budget.solve({"t": 0.0999}).value) / 0.0002
print(f"λ = {price:.2f}, and the minimum changes at the rate {slope:.2f}")
assert np.isclose(slope, -price)

# %% [markdown]
# ## Exercises
#
# 1. Solve the lasso for one weight: minimise $(x - a)^2 / 2 + t \lvert x \rvert$ by cases. Compare
#    with `duality.Problem("(x - a)^2/2 + t*|x|", parameters=["a", "t"]).cases()`.
# 2. Minimise $x$ subject to $x^2 \le 0$. Show that no multiplier exists. Which assumption fails?
# 3. Give the regression a budget of $t = 1$. What is the multiplier, and why?
#
# The guide has more on [solving your own problem](../../docs/guide/optimisation.md).
