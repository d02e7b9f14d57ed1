# %% [markdown]
# # 6. The perceptron, activations and networks
#
# The perceptron is a single artificial neuron that learns from its mistakes. We prove that it stops
# making them, if a straight line can separate the classes. Where no line can, we stack neurons into
# a network, and derive how to train it.

# %%
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import approx_fprime
from scipy.special import expit, log_softmax, softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.model_selection import train_test_split

from tightfit import SVC, MLPClassifier, Perceptron, plot

np.set_printoptions(precision=3, suppress=True)
iris = load_iris()
X, y = iris.data[:100, :2] - iris.data[:100, :2].mean(axis=0), 2 * iris.target[:100] - 1

# %% [markdown]
# ## The perceptron's rule
#
# The labels are $y = \pm 1$, here for two species of iris. Append a 1 to each row $x$, so that the
# last weight is the intercept, and predict the sign of $w^\top x$. Start from $w = 0$ and go
# through the rows. Whenever $y \, w^\top x \le 0$, the row is a mistake, and we set
#
# $$
# w \leftarrow w + y x
# $$
#
# The number $y \, w^\top x$ is called the row's *margin*, and is positive if the row is on the
# correct side. The update raises it by $\lVert x \rVert^2$. It may spoil other rows, so it is not
# obvious that this ever ends. In the table, an *epoch* is one pass through the rows.

# %%
perceptron = Perceptron(record_updates=True, rescale=False, random_state=0).fit(X, y)
updates = perceptron.updates_
print(updates.head(5))
print(f"{len(updates)} updates in all. Accuracy: {perceptron.score(X, y):.0%}")

# %% [markdown]
# ## Novikoff's theorem
#
# Suppose that no row is longer than $R$, and that some unit vector $u$ separates the classes with
# $y \, u^\top x \ge \gamma > 0$ for every row. Watch two numbers as the mistakes go by. First,
# each update moves $w$ along $u$:
#
# $$
# u^\top (w + yx) \ge u^\top w + \gamma
# $$
#
# Second, $w$ grows slowly, because a mistake has $y \, w^\top x \le 0$:
#
# $$
# \lVert w + yx \rVert^2 = \lVert w \rVert^2 + 2 y \, w^\top x + \lVert x \rVert^2 \le
# \lVert w \rVert^2 + R^2
# $$
#
# After $k$ mistakes, then, $k \gamma \le u^\top w \le \lVert w \rVert \le \sqrt{k} R$. The left
# side outgrows the right, so there can be at most $(R / \gamma)^2$ mistakes. For $u$ we take the
# line of a support vector machine.

# %%
rows, svm = np.c_[X, np.ones(len(X))], SVC(kernel="linear", C=np.inf).fit(X, y)
u = np.r_[svm.coef_[0], svm.intercept_]
u /= np.linalg.norm(u)
gamma, R = (y * (rows @ u)).min(), np.linalg.norm(rows, axis=1).max()

W, k = updates[["coef_x0", "coef_x1", "intercept"]].to_numpy(), np.arange(1, len(updates) + 1)
assert np.allclose(W, np.cumsum((y[:, None] * rows)[updates["row"]], axis=0))
assert (k * gamma <= W @ u).all()
assert (np.linalg.norm(W, axis=1) <= np.sqrt(k) * R).all()
print(f"R = {R:.2f} and γ = {gamma:.3f} allow {(R / gamma) ** 2:.0f} mistakes; it made {k[-1]}.")

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.scatter(*X.T, c=np.where(y > 0, "C1", "C0"), s=15)
ends = np.array([-1.5, 1.8])
for step, style in [(2, ":"), (5, "--"), (k[-1], "-")]:
    a, b, c = W[step - 1]
    left.plot(ends, -(a * ends + c) / b, style, color="black", label=f"after update {step}")
left.set(xlabel="sepal length, centred (cm)", ylabel="sepal width, centred (cm)", ylim=(-1.3, 1.9))
left.set_title("The line settles")
left.legend(loc="upper left")
right.plot(k, np.sqrt(k) * R, "--", label="√k·R")
right.plot(k, np.linalg.norm(W, axis=1), ".-", label="‖w‖")
right.plot(k, W @ u, ".-", label="uᵀw")
right.plot(k, k * gamma, "--", label="k·γ")
right.set(xlabel="mistakes k", ylabel="length", title="Novikoff's inequalities")
right.legend()
plt.show()

# %% [markdown]
# ## Why networks need activations
#
# No line separates "exclusive or", which is 1 at $(0, 1)$ and $(1, 0)$ and 0 at $(0, 0)$ and
# $(1, 1)$. Both pairs have the same midpoint, and it would have to lie on both sides. A second
# linear layer is no help, as $(x W_1) W_2 = x (W_1 W_2)$ is linear again. So between the layers we
# apply a nonlinear *activation* $f$ to each entry. With $\operatorname{ReLU}(z) = \max(0, z)$, two
# hidden neurons are enough:
#
# $$
# \operatorname{xor}(x) = \operatorname{ReLU}(x_1 + x_2) - 2 \operatorname{ReLU}(x_1 + x_2 - 1)
# $$

# %%
corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
xor = np.maximum(0, corners @ np.ones((2, 2)) + [0, -1]) @ [1, -2]
print("exclusive or:", xor)
assert xor.tolist() == [0, 1, 1, 0]

z = np.linspace(-4, 4, 401)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
for name, values in [("sigmoid", expit(z)), ("tanh", np.tanh(z)), ("ReLU", np.maximum(0, z))]:
    left.plot(z, values, label=name)
    right.plot(z, np.gradient(values, z))
left.set(xlabel="z", ylabel="f(z)", ylim=(-1.2, 2), title="Three activations")
right.set(xlabel="z", ylabel="f′(z)", title="Their slopes")
left.legend()
plt.show()

# %% [markdown]
# ## Backpropagation
#
# Write a row as $h_0$. Layer $l$ computes $z_l = h_{l-1} W_l + b_l$ and $h_l = f(z_l)$. Its
# intercepts $b_l$ are called *biases*. The last layer instead turns its scores into the *softmax*
# probabilities $p_c = e^{z_c} / \sum_j e^{z_j}$, and the loss is
# $-\log p_y = \log \sum_j e^{z_j} - z_y$ for the true class $y$.
#
# Let $\delta_l$ be the gradient of the loss in $z_l$. For the last layer, differentiating gives
# $\delta = p - e_y$, where $e_y$ is 1 at the true class and 0 elsewhere. An earlier $z_{l-1}$
# reaches the loss only through $z_l$. So the chain rule carries $\delta$ backwards, and gives each
# layer's gradient on the way:
#
# $$
# \delta_{l-1} = (\delta_l W_l^\top) \odot f'(z_{l-1}), \qquad
# \frac{\partial \text{loss}}{\partial W_l} = h_{l-1}^\top \delta_l
# $$
#
# Here $\odot$ multiplies entry by entry. One pass backwards yields every derivative, where finite
# differences need one pass forwards for each weight. We compare the two on handwritten digits,
# leaving out the biases for brevity.

# %%
images, digits = load_digits(return_X_y=True)
train, test, y_train, y_test = train_test_split(images / 16, digits, random_state=0)
batch, truth, rng = train[:50], np.eye(10)[y_train[:50]], np.random.default_rng(0)
SIGMOID = expit, lambda h: h * (1 - h)  # f, and its slope in terms of h = f(z)
RELU = lambda z: np.maximum(0, z), lambda h: h > 0


def backpropagate(weights, f, slope):
    h = [batch]
    for W in weights[:-1]:
        h.append(f(h[-1] @ W))
    scores, gradients = h[-1] @ weights[-1], []
    delta = softmax(scores, axis=1) - truth
    for W, before in zip(weights[::-1], h[::-1], strict=True):
        gradients.insert(0, before.T @ delta)
        delta = (delta @ W.T) * slope(before)
    return -np.sum(truth * log_softmax(scores, axis=1)), gradients


def random_weights(*sizes):
    return [rng.normal(0, np.sqrt(2 / m), (m, n)) for m, n in pairwise(sizes)]


first, *rest = random_weights(64, 8, 8, 10)
derived = backpropagate([first, *rest], *SIGMOID)[1][0].ravel()
measured = approx_fprime(
    first.ravel(), lambda w: backpropagate([w.reshape(64, 8), *rest], *SIGMOID)[0], 1e-6
)
print("backpropagation:   ", derived[16:21])
print("finite differences:", measured[16:21])
assert np.allclose(derived, measured, atol=1e-4)

# %% [markdown]
# ## Vanishing gradients
#
# Each step backwards multiplies by the weights and by $f'$. The sigmoid's slope is at most $1/4$,
# so with weights of the usual size the gradient shrinks from layer to layer. The first layers of a
# deep network then hardly learn. A ReLU has the slope 1 wherever its input is positive. That is the
# main reason why it is the default activation.

# %%
deep = random_weights(64, *[64] * 9, 10)
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
shares = {}
for name, activation in [("sigmoid", SIGMOID), ("ReLU", RELU)]:
    norms = [np.linalg.norm(each) for each in backpropagate(deep, *activation)[1]]
    shares[name] = norms[0] / norms[-1]
    print(f"{name}: the first layer's gradient is {shares[name]:.1g} of the last layer's")
    left.semilogy(range(1, 11), norms, "o-", label=name)
assert shares["sigmoid"] < 1e-3 < 0.1 < shares["ReLU"]
left.set(xlabel="layer", ylabel="size of the gradient", title="Ten layers, before training")
left.legend()

network = MLPClassifier((64,), random_state=0).fit(train, y_train)
print(f"MLPClassifier reads {network.score(test, y_test):.1%} of the held-out digits correctly.")
assert network.score(test, y_test) > 0.95
plot.learning_curve(network, ax=right).set(yscale="log", title="One hidden layer, in training")
plt.show()

# %% [markdown]
# A network's loss is not convex, so no theorem says that training found the best weights. Its
# certificate is only an estimate, and held-out rows are the real test.
#
# ## Exercises
#
# 1. Multiply the perceptron's step by 0.1. Show that it makes exactly the same mistakes.
# 2. Leave the iris measurements uncentred. What happens to $R$, $\gamma$ and the number of updates?
# 3. Add the biases to `backpropagate`, and train a network with it by gradient descent.
#
# The guide has more on [networks](../../docs/guide/networks.md).
