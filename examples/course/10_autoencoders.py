# %% [markdown]
# # 10. Autoencoders, VAE, VQ-VAE and word vectors
#
# A network can learn without labels, if we make it predict its own input through a narrow layer.
# What passes that layer is a short description of the row. This lesson learns such descriptions
# for handwritten digits and for words.

# %%
import re
from itertools import pairwise
from pydoc_data.topics import topics

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.datasets import load_digits

from tightfit import PCA, VQVAE, Autoencoder, VariationalAutoencoder, Word2Vec, plot

X, digits = load_digits(return_X_y=True)
train, test = X[:1500], X[1500:]
small = {"hidden_layer_sizes": (64,), "max_iter": 60, "random_state": 0}

# %% [markdown]
# ## A linear autoencoder is PCA
#
# An *encoder* $e$ maps a row to a few numbers, and a *decoder* $d$ maps them back. An *autoencoder*
# trains both to minimise
#
# $$
# \sum_i \lVert x_i - d(e(x_i)) \rVert^2
# $$
#
# If $d$ is linear and takes two numbers, everything that it returns lies in one plane. The nearest
# point of a plane is the projection onto it, and [lesson 9](09_dimension_reduction.py) showed that
# PCA's plane has the least error. So a linear autoencoder can do no better than PCA, and at its
# best it finds the same plane. With a hidden layer the plane can bend, and the error can be lower.

# %%
pca = PCA(2).fit(train)
linear = Autoencoder(2, hidden_layer_sizes=(), random_state=0).fit(train)
curved = Autoencoder(2, **small).fit(train)
errors = {}
for name, model in [("PCA", pca), ("linear", linear), ("hidden layer", curved)]:
    errors[name] = np.mean((train - model.inverse_transform(model.transform(train))) ** 2)
    held_out = np.mean((test - model.inverse_transform(model.transform(test))) ** 2)
    print(f"{name:12}  squared error {errors[name]:5.2f}, on held-out images {held_out:5.2f}")
plane = linear.inverse_transform(np.eye(2)) - linear.inverse_transform(np.zeros((1, 2)))
angle = np.degrees(subspace_angles(plane.T, pca.components_.T).max())
print(f"The linear autoencoder's plane is within {angle:.1f}° of PCA's.")
assert errors["hidden layer"] < errors["PCA"] <= errors["linear"] < 1.01 * errors["PCA"]
assert angle < 5

# %% [markdown]
# ## The variational autoencoder
#
# To make new digits we need a distribution. Draw a code $z$ from the standard normal $p(z)$, and
# let the decoder give each pixel's chance of ink, $p(x \mid z)$. Maximum likelihood asks for
# $p(x) = \int p(x \mid z) p(z) \, dz$, which is too costly to compute in general.
#
# So let the encoder guess where the code of $x$ lies, as a normal distribution $q(z)$. Bayes' rule
# says that $p(x) = p(x \mid z) p(z) / p(z \mid x)$ for every $z$. Take logarithms, add and subtract
# $\log q(z)$, and average over $q$:
#
# $$
# \log p(x) = E_q \log p(x \mid z) - \operatorname{KL}(q, p(z)) + \operatorname{KL}(q, p(z \mid x))
# $$
#
# Here $\operatorname{KL}(q, p) = E_q \log (q / p)$ is the *Kullback–Leibler divergence*. It
# measures how far two distributions differ, and is never negative. So the first two terms are a
# lower bound on $\log p(x)$, the *evidence lower bound* (ELBO). A *variational autoencoder* (VAE)
# maximises it. The first term rewards a good reconstruction. If $q$ has the mean $\mu$ and the
# standard deviation $\sigma$, we estimate that term at $z = \mu + \sigma \varepsilon$, with
# standard normal noise $\varepsilon$. This *reparameterisation* lets gradients reach $\mu$ and
# $\sigma$. The second term keeps the codes near the prior $p(z)$. Since
# $E_q z^2 = \mu^2 + \sigma^2$, each coordinate adds this to its divergence:
#
# $$
# E_q \left( \frac{z^2}{2} - \frac{(z - \mu)^2}{2 \sigma^2} - \log \sigma \right) =
# \frac{\mu^2 + \sigma^2 - 1}{2} - \log \sigma
# $$
#
# With only two numbers in the code, we can afford the integral on a grid, and check the bound on
# held-out images. Each pixel is first rounded to ink or no ink.

# %%
ink, new_ink = (train > 7) * 1.0, (test > 7) * 1.0
vae = VariationalAutoencoder(2, output="bernoulli", **small).fit(ink)
(mu, sigma), (misfit, kl) = vae.posterior(new_ink), vae.elbo_terms(new_ink)
assert np.allclose(kl, np.sum((mu**2 + sigma**2 - 1) / 2 - np.log(sigma), axis=1), atol=1e-4)

side, step = np.linspace(-5, 5, 151, retstep=True)
Z = np.dstack(np.meshgrid(side, side)).reshape(-1, 2)
chance = vae.inverse_transform(Z).clip(1e-12, 1 - 1e-12)
log_likelihood = new_ink @ np.log(chance).T + (1 - new_ink) @ np.log1p(-chance).T
log_p = logsumexp(log_likelihood + stats.norm.logpdf(Z).sum(axis=1), b=step**2, axis=1)
elbo = -(misfit + kl).mean()
print(f"mean ELBO {elbo:.2f}, mean log p(x) {log_p.mean():.2f}")
assert elbo < log_p.mean() < elbo + 2

_, (left, right) = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
plot.embedding(vae.transform(ink), digits[:1500], left)
left.set(xlabel="z₁", ylabel="z₂", title="The codes, learnt without these labels")
side = np.linspace(-2.1, 2.1, 7)
drawn = [vae.inverse_transform([[a, b] for a in side]).reshape(7, 8, 8) for b in side[::-1]]
tiles = [[np.pad(image, 1) for image in row] for row in drawn]
right.imshow(np.block(tiles), "Greys", extent=(-2.45, 2.45, -2.45, 2.45))
right.set(xlabel="z₁", ylabel="z₂", title="What the decoder draws")
plt.show()

# %% [markdown]
# ## VQ-VAE: codes that are whole numbers
#
# A *vector-quantised* VAE keeps a codebook of vectors, and replaces $e(x)$ by the nearest of them,
# $c$. An image then becomes that vector's number. Choosing the nearest has no useful gradient, so
# training passes the decoder's gradient straight on to the encoder, as if $c$ were $e(x)$. Two more
# terms make that nearly true. Write $\operatorname{sg}$, or "stop gradient", for a value that is
# held fixed when we differentiate. With a weight $\beta$, which the library calls `commitment`, the
# loss is
#
# $$
# \lVert x - d(c) \rVert^2 + \lVert \operatorname{sg}(e(x)) - c \rVert^2 +
# \beta \lVert e(x) - \operatorname{sg}(c) \rVert^2
# $$
#
# The middle term has the gradient $2 \sum (c - e(x))$ over the rows that chose $c$. That is zero
# when $c$ is their mean, just as in k-means clustering. The last term pulls the encoder's output
# towards $c$.

# %%
vq = VQVAE(4, n_codes=16, **small).fit(train)
encoded, codes = vq.transform(train), vq.encode(train)
assert np.array_equal(codes, cdist(encoded, vq.codebook_).argmin(axis=1))
means = np.array([encoded[codes == code].mean(axis=0) for code in codes])
offset = np.linalg.norm(means - vq.codebook_[codes]) / np.linalg.norm(encoded - encoded.mean(0))
print(f"The codes are off their rows' means by {offset:.1%} of the rows' spread.")
assert offset < 0.1

_, ax = plt.subplots(figsize=(10, 1.4), layout="constrained")
ax.imshow(np.hstack(vq.decode(np.arange(16)).reshape(16, 8, 8)), "Greys", extent=(-0.5, 15.5, 0, 1))
ax.set(xticks=range(16), yticks=[], xlabel="code", title="Four bits for an image")
plt.show()

# %% [markdown]
# ## Word vectors
#
# *Word2Vec* describes a word by the company that it keeps. Each word has a vector $v$, and a second
# vector $u$ for its role as a neighbour. For each pair of neighbours $(a, b)$ in a text, the
# *skip-gram* method draws $k$ fake neighbours at random. It then uses the score $s = v_a^\top u_b$
# in a logistic regression that tells real from fake.
#
# Say that the pair is real $n_{ab}$ times, out of $n$ pairs in all. It is faked about
# $k n_a n_b / n$ times, where $n_a$ and $n_b$ count the pairs that begin with $a$ and that end with
# $b$. With $\sigma$ now for the sigmoid of [lesson 2](02_logistic_regression.py), its part of the
# loss is
#
# $$
# \ell(s) = -n_{ab} \log \sigma(s) - \frac{k n_a n_b}{n} \log \sigma(-s)
# $$
#
# The derivative is zero where $n_{ab} \, \sigma(-s) = (k n_a n_b / n) \, \sigma(s)$. Since
# $\sigma(s) / \sigma(-s) = e^s$, the best score is
#
# $$
# v_a^\top u_b = \log \frac{n_{ab} \, n}{n_a n_b} - \log k
# $$
#
# The first term is the *pointwise mutual information* (PMI). With enough entries, the vectors can
# match that score for every pair that occurs. So they factorise a table of PMIs, roughly if they
# have few entries, and words with similar neighbours get similar vectors. Our text is Python's own
# help pages.

# %%
sentences = [re.findall("[a-z]+", part) for part in " ".join(topics.values()).lower().split(". ")]
plain = {"sg": 1, "window": 1, "negative": 5, "sample": 0, "ns_exponent": 1, "min_count": 1}
model = Word2Vec(vector_size=50, epochs=15, random_state=0, n_jobs=1, **plain).fit(sentences)

number = {word: i for i, word in enumerate(model.words_)}
pairs = np.array([(number[a], number[b]) for words in sentences for a, b in pairwise(words)])
pairs, together = np.unique(np.r_[pairs, pairs[:, ::-1]], axis=0, return_counts=True)
alone, (a, b) = np.bincount(pairs[:, 0], together, len(number)), pairs.T
predicted = np.log(together * together.sum() / (alone[a] * alone[b] * 5))[together >= 20]
learnt = np.sum(model.vectors_[a] * model.output_vectors_[b], axis=1)[together >= 20]
correlation, slope = np.corrcoef(predicted, learnt)[0, 1], np.polyfit(predicted, learnt, 1)[0]
print(f"{len(learnt)} frequent pairs: correlation {correlation:.2f}, slope {slope:.2f}")
assert correlation > 0.9
assert 0.8 < slope < 1.2

_, ax = plt.subplots(layout="constrained")
ax.plot(predicted, learnt, ".", markersize=3, label="a pair seen at least 20 times")
ax.axline((0, 0), slope=1, color="black", linewidth=1, label="the theorem")
ax.set(xlabel="PMI − log k, by counting", ylabel="learnt score", title="Word2Vec learns the PMI")
ax.legend()
plt.show()

# %% [markdown]
# Those settings matched the derivation. In practice it helps to drop rare words, to thin out very
# common ones, and to look further than the next word, as the defaults do. Even this small text then
# puts related words near each other.

# %%
model = Word2Vec(vector_size=50, min_count=10, sg=1, epochs=15, random_state=0, n_jobs=1)
model.fit(sentences)
for word in ("true", "integer", "left", "exception"):
    print(f"{word}:", *(near for near, _ in model.most_similar(word, topn=4)))

# %% [markdown]
# ## Exercises
#
# 1. Fit the VAE with `beta=10`, which weighs the KL term ten times. What happens to the codes?
# 2. Give the VQ-VAE `codes_per_row=2`. How many different images can it return now?
# 3. Use `vector_size=5`. Why does the cloud in the last picture get wider?
#
# The guide has more on [autoencoders](../../docs/guide/networks.md) and on
# [word vectors](../../docs/guide/word-vectors.md).
