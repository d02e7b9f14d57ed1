# %% [markdown]
# # 12. MDPs, Monte Carlo, TD, SARSA and Q-learning
#
# An agent acts, the world answers with a reward and a new situation, and the agent acts again. If
# we know the world's rules, we can compute the best behaviour. If we do not, we can learn it from
# experience. Both rest on one equation.

# %%
import matplotlib.pyplot as plt
import numpy as np

from tightfit import plot, rl, verify

np.set_printoptions(precision=3, suppress=True)

# %% [markdown]
# ## Markov decision processes
#
# In a *Markov decision process* (MDP), action $a$ in state $s$ earns $r(s, a)$ on average, and
# leads to state $s'$ with the chance $P(s' \mid s, a)$. A *policy* chooses the actions. At time $t$
# the agent is in the state $S_t$, acts, and receives the reward $R_{t+1}$. Its *return* adds up the
# rewards to come, each multiplied by a *discount* $\gamma \le 1$ for every step of waiting:
#
# $$
# G_t = R_{t+1} + \gamma R_{t+2} + \gamma^2 R_{t+3} + \dots = R_{t+1} + \gamma G_{t+1}
# $$
#
# A state's *value* is the expected return from it. The best policy takes the best first action and
# then goes on optimally. So the optimal values solve *Bellman's equation* $v = Tv$, where
#
# $$
# (Tv)(s) = \max_a \left( r(s, a) + \gamma \sum_{s'} P(s' \mid s, a) \, v(s') \right)
# $$
#
# *Value iteration* starts from zero and applies $T$ again and again. Each such pass over the states
# is a *sweep*. In this corridor $\gamma = 1$, and each step costs 1 until the goal, state 4. Each
# sweep carries the news of the goal one cell further.

# %%
sweeps = rl.value_iteration_sweeps(rl.gridworld("S...G"), sweeps=5)
print(sweeps.pivot("state", index="sweep", values="value"))

# %% [markdown]
# ## Why value iteration converges
#
# Suppose that $u$ and $v$ differ by at most $c$ in every state. Their averages over $s'$ then
# differ by at most $c$ too, so the brackets differ by at most $\gamma c$ for every action, and so
# do their maxima. With $\lVert \cdot \rVert$ for the largest entry in size,
#
# $$
# \lVert Tu - Tv \rVert \le \gamma \lVert u - v \rVert
# $$
#
# Take $u = v^\ast$, the solution, which $T$ leaves alone. Each sweep then multiplies the error by
# $\gamma$ or less, so the error goes to zero if $\gamma < 1$. We check that on a frozen lake, where
# a step slips to each side one time in ten, a hole ends the walk, and the goal pays 1. The exact
# values come from *policy iteration*, which solves for a policy's values, switches to the best
# actions under them, and repeats.

# %%
rows = ["S...", ".H.H", "...H", "H..G"]
lake = rl.gridworld(rows, discount=0.9, step_reward=0, rewards={"G": 1}, slip=0.1)
best, P = rl.policy_iteration(lake), lake.P.toarray().reshape(16, 4, 16)
assert np.allclose((lake.R + 0.9 * P @ best.values).max(axis=1), best.values)

history = [np.zeros(16)]
for _ in range(30):
    history.append((lake.R + 0.9 * P @ history[-1]).max(axis=1))
assert np.allclose(np.ravel(history[1:]), rl.value_iteration_sweeps(lake, 30)["value"])
errors = abs(history - best.values).max(axis=1)
print(f"The worst sweep multiplied the error by {max(errors[1:] / errors[:-1]):.3f}; γ = 0.9.")
assert (errors[1:] <= 0.9 * errors[:-1]).all()

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.gridworld(lake, best, left).set_title("Optimal values and actions")
right.semilogy(errors, ".-", label="value iteration")
right.semilogy(errors[0] * 0.9 ** np.arange(31), "--", label="the guarantee")
right.set(xlabel="sweep", ylabel="largest error", title="The error shrinks geometrically")
right.legend()
plt.show()

# %% [markdown]
# ## Learning values: Monte Carlo and TD
#
# Now hide $P$ and $r$, and follow a fixed policy. One run, from the start until the task ends, is
# an *episode*. We keep an estimate $V$ of each state's value under that policy. A value is a mean,
# and a running mean moves a share $\alpha$ of the way to each new sample. *Monte Carlo* waits until
# the episode ends, and uses the return after a state's first visit as that sample:
#
# $$
# V(S_t) \leftarrow V(S_t) + \alpha (G_t - V(S_t))
# $$
#
# *Temporal-difference* learning (TD) does not wait. In $G_t = R_{t+1} + \gamma G_{t+1}$, it
# replaces the unknown rest by its current estimate:
#
# $$
# V(S_t) \leftarrow V(S_t) + \alpha \delta_t, \qquad
# \delta_t = R_{t+1} + \gamma V(S_{t+1}) - V(S_t)
# $$
#
# The two are closely related. Adding and subtracting $\gamma V(S_{t+1})$ shows that
# $G_t - V(S_t) = \delta_t + \gamma (G_{t+1} - V(S_{t+1}))$. Hold $V$ fixed during the episode, and
# let it be 0 once the episode is over. Repeating that step to the end then gives
#
# $$
# G_t - V(S_t) = \delta_t + \gamma \delta_{t+1} + \gamma^2 \delta_{t+2} + \dots
# $$
#
# So TD keeps only the first term. That is biased while $V$ is wrong, but it is much less noisy. We
# compare them on a random walk over five states, which pays 1 for leaving on the right. The true
# values are $1/6, \dots, 5/6$.

# %%
walk, true = rl.random_walk(5), np.arange(1, 6) / 6
assert np.allclose(rl.evaluate_policy(walk, [0] * 7)[1:6], true)

_, ax = plt.subplots(layout="constrained")
lengths, final = [1, 5, 10, 20, 40, 70, 100], {}
for name, kind, style in [("MC", rl.MonteCarloPrediction, "--"), ("TD", rl.TDPrediction, "-")]:
    for rate, colour in [(0.02, "C0"), (0.05, "C1"), (0.1, "C2")]:
        agents = [kind(learning_rate=rate, initial_value=0.5, random_state=s) for s in range(30)]
        values = [[each.fit(walk, episodes=n).values_[1:6] for each in agents] for n in lengths]
        curve = np.sqrt(np.mean((values - true) ** 2, axis=(1, 2)))
        final[name] = min(final.get(name, 1), curve[-1])
        ax.plot(lengths, curve, style, color=colour, label=f"{name}, α = {rate}")
print(f"least error after 100 episodes: Monte Carlo {final['MC']:.3f}, TD {final['TD']:.3f}")
assert final["TD"] < final["MC"] < 0.1
ax.set(xlabel="episodes", ylabel="root mean square error", title="Monte Carlo (MC) against TD")
ax.legend(ncols=2)
plt.show()

# %% [markdown]
# ## Learning to act: SARSA and Q-learning
#
# To choose actions without $P$, we learn a value $Q(s, a)$ for each action. The agent usually takes
# the action with the highest $Q$. With the chance $\varepsilon$ it explores, and takes any. After a
# step from $S$ by $A$ to $S'$, it moves $Q(S, A)$ towards one of two targets:
#
# $$
# \text{SARSA: } R + \gamma Q(S', A'), \qquad \text{Q-learning: } R + \gamma \max_a Q(S', a)
# $$
#
# Learning comes to rest where $Q$ equals the mean of its target. For Q-learning that is Bellman's
# equation, whichever way the agent behaves, so it is called *off-policy*. For $\gamma < 1$ it
# converges to the optimal values if every action keeps being tried in every state, and the steps
# $\alpha$ shrink slowly enough, as $1 / n$ does after $n$ tries. SARSA's target has the action $A'$
# that the agent really takes next. It is *on-policy*: it learns the values of its own behaviour,
# with the exploring included.
#
# So let both explore the lake entirely at random. Q-learning should still find the optimal values,
# and SARSA those of the random policy.

# %%
aimless = rl.evaluate_policy(lake, np.full((16, 4), 0.25))
settings = {"epsilon": 1, "learning_rate": rl.ExponentialDecay(0.1, 0.001), "random_state": 0}
off_policy = rl.QLearning(**settings).fit(lake, 300_000).q_.max(axis=1)
on_policy = rl.SARSA(**settings).fit(lake, 300_000).q_.mean(axis=1)
states = [0, 9, 10, 14]
print("optimal:", best.values[states], " Q-learning:", off_policy[states])
print("random: ", aimless[states], " SARSA:     ", on_policy[states])
assert abs(off_policy - best.values).max() < 0.04
assert abs(on_policy - aimless).max() < 0.04

# %% [markdown]
# The difference matters beside a cliff. Each step costs 1, and a fall costs 100 and leads back to
# the start. Q-learning finds the shortest path, along the edge, and falls off it whenever it
# explores downwards. SARSA allows for its own random steps and keeps its distance. It therefore
# earns more while it learns, although its path is longer.

# %%
cliff = rl.gridworld(["." * 12] * 3 + ["S" + "C" * 10 + "G"])
_, panels = plt.subplots(3, 1, figsize=(7, 8), height_ratios=[2, 2, 3], layout="constrained")
earned, path = {}, {}
for ax, kind in zip(panels, [rl.QLearning, rl.SARSA], strict=False):
    agent = kind(learning_rate=0.1, epsilon=0.1, random_state=0).fit(cliff, 2000)
    earned[kind], path[kind] = agent.returns_[1000:].mean(), -verify(agent, cliff).primal
    print(f"{kind.__name__:9}  path of {path[kind]:.0f} steps, mean return {earned[kind]:.0f}")
    plot.gridworld(cliff, agent, ax).set_title(kind.__name__)
    plot.learning_curve(agent, ax=panels[2]).set(ylim=(-120, 0), title="While exploring")
assert round(path[rl.QLearning]) == 13 < path[rl.SARSA]
assert earned[rl.SARSA] > earned[rl.QLearning]
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. Show that $\lVert v - v^\ast \rVert \le \lVert Tv - v \rVert / (1 - \gamma)$. This lets value
#    iteration prove its accuracy without knowing $v^\ast$.
# 2. Give `rl.TDPrediction` a `trace_decay` $\lambda$, which weighs $\delta_{t+k}$ by a further
#    $\lambda^k$. Which value between TD (0) and Monte Carlo (1) is best on a walk of 19 states?
# 3. Let SARSA's exploration fade with `epsilon=rl.LinearDecay(0.1, 0)`. Does it move to the edge?
#
# The guide has more on [reinforcement learning](../../docs/guide/reinforcement-learning.md).
