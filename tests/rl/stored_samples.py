import gymnasium as gym

from tightfit import rl


def _grid():
    return rl.gridworld("S.C\n..G", 0.9, slip=0.1)


def _sample(name, **settings):
    return getattr(rl, name)(random_state=0, **settings).fit(_grid(), episodes=10), [0, 1, 3, 4]


def _binned():
    agent = rl.SARSA(bins=rl.Bins([3, 2]), random_state=0)
    return agent.fit(gym.make("MountainCar-v0"), 2, max_steps=5), [[-0.5, 0.01], [9.0, -1.0]]


SAMPLES = {
    "rl_mdp": lambda: (_grid(), [[1, 2, 0, 1, 1, 0]]),
    "rl_q_learning": lambda: _sample("QLearning", epsilon=rl.LinearDecay(1, 0.1)),
    "rl_sarsa": _binned,
    "rl_expected_sarsa": lambda: _sample("ExpectedSARSA", epsilon=rl.ExponentialDecay(1, 0.1)),
    "rl_monte_carlo_control": lambda: _sample("MonteCarloControl"),
    "rl_monte_carlo_prediction": lambda: _sample("MonteCarloPrediction"),
    "rl_td_prediction": lambda: _sample("TDPrediction", trace_decay=0.5),
}
