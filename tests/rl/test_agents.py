import pickle

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.rl.oracles import CLIFF, linear_program, policy_values, random_mdp
from tightfit import load, rl, save, verify
from tightfit.core.deadline import OutOfTimeError, time_limit

CONTROL = [rl.QLearning, rl.SARSA, rl.ExpectedSARSA, rl.MonteCarloControl]
PREDICTION = [rl.MonteCarloPrediction, rl.TDPrediction]
both_paths = pytest.mark.parametrize("path", [lambda mdp: mdp, rl.MDP.as_env], ids=["mdp", "env"])


def test_on_the_cliff_q_learning_finds_the_edge_and_sarsa_earns_more():
    cliff, earned = rl.gridworld(CLIFF), {rl.QLearning: [], rl.SARSA: []}
    for seed in range(5):
        for kind, returns in earned.items():
            agent = kind(learning_rate=0.5, epsilon=0.1, random_state=seed).fit(cliff, 500)
            returns.append(agent.returns_[100:].mean())
            proof = verify(agent, cliff)
            assert proof.ok == (kind is rl.QLearning) == (proof.primal == pytest.approx(-13))
    assert min(earned[rl.SARSA]) > max(earned[rl.QLearning])


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4"])
def test_q_learning_comes_within_two_percent(name):
    mdp = rl.MDP.from_gymnasium(gym.make(name), 0.99)
    agent = rl.QLearning(random_state=0).fit(mdp, 10_000)
    assert verify(agent, mdp).details["relative_loss"] < 0.02


def test_monte_carlo_control_forgets_its_early_policies():
    taxi = rl.MDP.from_gymnasium(gym.make("Taxi-v4"), 0.99)
    agent = rl.MonteCarloControl(random_state=0).fit(taxi, 10_000)
    assert verify(agent, taxi).details["relative_loss"] < 0.2
    agent.fit(rl.random_walk(1), 50)
    assert agent.q_[1, 0] == pytest.approx(
        np.average(agent.returns_, weights=np.arange(1, 51) ** 3)
    )


def test_the_interval_allows_for_rare_wins():
    P = [[[0, 0.965, 0.035]], [[0, 1, 0]], [[0, 0, 1]]]
    lottery = rl.MDP(P, np.tile([0, 0, 1], (3, 1, 1)), 1, terminal=[1, 2])
    agent, covered = rl.QLearning().fit(lottery, 1), 0
    for seed in range(200):
        estimate = agent.evaluate(lottery, 100, random_state=seed)
        low, high = estimate.details["interval"]
        covered += low <= 0.035 <= high
        assert ("no width" in str(estimate)) == (estimate.value == 0)
    assert covered >= 186


def test_a_prediction_says_why_it_may_be_off():
    agent = rl.TDPrediction(0.5).fit(rl.random_walk(), episodes=1, max_steps=1)
    assert "discount 0.5" in (text := str(verify(agent, rl.random_walk())))
    assert "never visited 4 of" in text


def test_gymnasiums_own_cliff():
    env = gym.make("CliffWalking-v1")
    agent = rl.QLearning(1, learning_rate=0.5, epsilon=0.1, random_state=0).fit(env, episodes=400)
    assert verify(agent, rl.MDP.from_gymnasium(env, 1)).ok
    assert agent.evaluate(env, 3).details["interval"] == (-13, -13)


@both_paths
@pytest.mark.parametrize("kind", CONTROL + PREDICTION)
def test_a_truncated_episode_bootstraps_and_a_terminated_one_does_not(kind, path):
    loop = rl.MDP([[[1]]], [[1]], 0.9, max_steps=5)
    agent = kind(learning_rate=0.5).fit(path(loop), episodes=100)
    assert getattr(agent, "q_" if kind in CONTROL else "values_") == pytest.approx(10)
    assert (agent.lengths_ == 5).all()
    once = rl.MDP([[[0, 1]], [[0, 1]]], [[1], [1]], 0.9, terminal=[1])
    agent = kind(learning_rate=1, initial_value=7).fit(path(once), episodes=2)
    assert getattr(agent, "q_" if kind in CONTROL else "values_")[0] == 1


@both_paths
@pytest.mark.parametrize("kind", CONTROL)
def test_unavailable_actions_are_never_taken(kind, path):
    mdp = rl.gambler(10)
    agent = kind(random_state=0).fit(path(mdp), 50)
    assert not agent.visits_[~mdp.available].any()
    assert mdp.available[range(11), agent.policy_].all()


def test_ties_break_at_random():
    mdp = rl.MDP(np.full((60, 3, 60), 1 / 60), np.zeros((60, 3)), 0.9)
    agent = rl.QLearning(epsilon=0, random_state=0).fit(mdp, 1, max_steps=3000)
    assert_allclose(agent.visits_.sum(axis=0), 1000, rtol=0.1)
    assert set(agent.policy_) == {0, 1, 2}


@pytest.mark.parametrize("kind", PREDICTION)
def test_prediction_on_the_random_walk(kind):
    agent = kind(random_state=0).fit(rl.random_walk(), episodes=20_000)
    error = abs(agent.predict([1, 2, 3, 4, 5]) - np.arange(1, 6) / 6).max()
    assert verify(agent, rl.random_walk()).value == pytest.approx(error)
    assert verify(agent, rl.random_walk(), tol=0.02).ok


@pytest.mark.parametrize("discount", [0.9, 1])
def test_verify_gives_the_exact_loss_of_the_policy_as_it_now_is(discount):
    mdp = random_mdp(1, discount)
    agent = rl.QLearning(random_state=0).fit(mdp, 1)
    agent.policy_[:] = 0
    losses = linear_program(mdp) - policy_values(mdp, agent.policy_)
    proof = verify(agent, mdp)
    assert proof.status == "refuted"
    assert proof.value == pytest.approx(mdp.start @ losses, abs=1e-6)
    assert proof.details["worst_state_loss"] == pytest.approx(losses.max(), abs=1e-6)
    agent.policy_ = rl.solve(mdp).policy
    assert verify(agent, mdp).ok
    with pytest.raises(ValueError, match="knows 12 states"):
        verify(agent, rl.random_walk())


def test_a_policy_that_never_ends_is_refuted():
    mdp = rl.gridworld("S.G")
    agent = rl.QLearning().fit(mdp, 1)
    agent.policy_[:] = 3
    proof = verify(agent, mdp)
    assert (proof.status, proof.primal, proof.details["ends"]) == ("refuted", -np.inf, False)
    assert agent.evaluate(mdp, 2, max_steps=7).details["truncated"] == 2


@both_paths
def test_the_interval_covers_the_exact_return(path):
    mdp = rl.gridworld("S..\n.CG", 0.9, slip=0.1)
    agent = rl.QLearning(random_state=0).fit(mdp, 500)
    estimate = agent.evaluate(path(mdp), 500)
    low, high = estimate.details["discounted_interval"]
    assert estimate.status == "estimate"
    assert low < verify(agent, mdp).primal < high


def test_tuple_observations_and_a_policy_as_a_function():
    env = gym.make("Blackjack-v1")
    agent = rl.MonteCarloPrediction(1, random_state=0).fit(env, lambda seen: seen[0] < 20, 1500)
    assert agent.observation_shape_ == (32, 11, 2)
    assert agent.predict((20, 10, 0)) > 0 > agent.predict([(15, 10, 0)])[0]
    assert agent.predict(np.array([20, 10, 0])) == agent.values_.reshape(32, 11, 2)[20, 10, 0]
    for outside in ((32, 1, 0), (1.5, 1, 0), (1, 1), "a"):
        with pytest.raises(ValueError, match="observation"):
            agent.predict(outside)


class Signs(gym.Env):
    """One step, which pays for naming the side of a number: −1 or 0."""

    spaces = gym.spaces
    observation_space = spaces.Dict(x=spaces.Box(-np.inf, np.inf), n=spaces.Discrete(2, start=5))
    action_space = spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.normal(size=1)
        return {"x": self.x, "n": 6}, {}

    def step(self, action):
        return None, np.float32(action == -int(self.x[0] < 0)), np.True_, False, {}


def test_bins_and_spaces_that_do_not_start_at_zero(tmp_path):
    for bins, message in ((None, "continuous"), (rl.Bins(2), "finite"), (rl.Bins(0), "at least 1")):
        with pytest.raises(ValueError, match=message):
            rl.QLearning(bins=bins).fit(Signs())
    with pytest.raises(MemoryError, match="fewer bins"):
        rl.QLearning(bins=rl.Bins(10**15, -1, 1)).fit(Signs())
    save(rl.QLearning(bins=rl.Bins(4, -1, 1), random_state=0).fit(Signs(), 100), tmp_path / "a")
    agent = load(tmp_path / "a")
    assert agent.predict([{"x": x, "n": 6} for x in (-np.inf, -0.1, 0.1)]).tolist() == [-1, -1, 0]
    assert verify(agent, Signs()).value == 1
    with pytest.raises(ValueError, match="outside"):
        agent.predict({"x": np.nan, "n": 6})


def test_schedules():
    assert_allclose(rl.LinearDecay(1, 0, fraction=0.5).rates(5), [1, 0.5, 0, 0, 0])
    assert_allclose(rl.ExponentialDecay(1, 0.01).rates(3), [1, 0.1, 0.01])
    walk = rl.random_walk(1)
    agent = rl.TDPrediction(learning_rate=lambda episode: 1 / (episode + 1)).fit(walk, episodes=50)
    assert agent.values_[1] == pytest.approx(agent.returns_.mean())


@both_paths
def test_a_seed_gives_the_same_agent(path):
    env = path(rl.gridworld("S.\n.G", slip=0.2))
    agent = rl.SARSA(epsilon=rl.LinearDecay(1, 0), random_state=3).fit(env, 20)
    assert_array_equal(clone(agent).fit(env, 20).q_, pickle.loads(pickle.dumps(agent)).q_)
    assert (clone(agent).set_params(random_state=4).fit(env, 20).q_ != agent.q_).any()


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (rl.QLearning(epsilon=2), "epsilon must be"),
        (rl.QLearning(learning_rate=lambda episode: 1 - episode), r"learning_rate\(2\) must be"),
        (rl.QLearning(discount=-1), "discount must be"),
        (rl.QLearning(random_state="a"), "random_state must be"),
        (rl.TDPrediction(n_steps=2, trace_decay=0.5), "only one"),
        (rl.TDPrediction(learning_rate=1, trace_decay=1), "diverged"),
    ],
)
def test_a_bad_setting_leaves_the_agent_unfitted(agent, message):
    with pytest.raises(ValueError, match=message):
        agent.fit(rl.random_walk(19))
    with pytest.raises(NotFittedError):
        agent.predict(0)


def test_bad_environments():
    with pytest.raises(ValueError, match="must be Discrete"):
        rl.QLearning().fit(gym.make("Pendulum-v1"))
    with pytest.raises(TypeError, match="Expected an MDP"):
        rl.QLearning().fit("FrozenLake-v1")
    with pytest.raises(ValueError, match="sum to nan"):
        rl.QLearning().fit(
            gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda _: np.nan)
        )


@both_paths
def test_a_long_fit_meets_its_deadline(path):
    with time_limit(0), pytest.raises(OutOfTimeError):
        rl.QLearning().fit(path(rl.MDP([[[1]]], [[1]], 0.9)), 10**6)


def test_an_edited_agent_is_not_saved(tmp_path):
    agent = rl.QLearning().fit(rl.random_walk(), 1)
    agent.policy_[1] = 1
    with pytest.raises(ValueError, match="out of range"):
        save(agent, tmp_path / "agent")


def test_set_params_after_a_fit_changes_no_answer():
    env = gym.make("CartPole-v1")
    agent = rl.QLearning(bins=rl.Bins(3, -1, 1), random_state=0).fit(env, episodes=3)
    before = agent.predict([0.0] * 4), agent.evaluate(env, 3)
    agent.set_params(bins=rl.Bins(4, -2, 2), discount=0.1, epsilon=1.0)
    assert (agent.predict([0.0] * 4), agent.evaluate(env, 3)) == before


@pytest.mark.parametrize(("discount", "reward"), [(0.5, 1), (0.99, 1e-9)])
def test_a_distant_or_tiny_reward_lets_no_idle_agent_pass(discount, reward):
    corridor = rl.gridworld("S" + "." * 25 + "G", discount, step_reward=0, rewards={"G": reward})
    agent = rl.QLearning(random_state=0).fit(corridor, 1, max_steps=1)
    assert verify(agent, corridor).status == "refuted"
    assert verify(agent, corridor, tol=1e-6).ok
    agent.policy_[:] = 1
    assert verify(agent, corridor).ok


def test_an_agent_is_certified_where_the_best_return_is_nothing():
    lake = rl.gridworld(["S.", ".H"], 0.999, step_reward=0, rewards={"H": -1})
    assert verify(rl.QLearning(random_state=0).fit(lake, 50, max_steps=20), lake).ok


def test_the_unit_of_the_rewards_lets_no_prediction_pass():
    walk = rl.gridworld("S..G", 0.9, step_reward=-1e-9)
    assert verify(rl.TDPrediction(random_state=0).fit(walk, episodes=1), walk).status == "refuted"
