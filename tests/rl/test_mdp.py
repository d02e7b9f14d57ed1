import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.rl.oracles import CLIFF, linear_program
from tightfit import load, rl, save

P, R = np.full((3, 2, 3), 1 / 3), np.arange(6.0).reshape(3, 2)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def test_dense_sparse_and_per_transition_forms_agree():
    each = np.arange(18.0).reshape(3, 2, 3)
    flat_P, flat_R = sparse.coo_matrix(P.reshape(6, 3)), sparse.csc_array(each.reshape(6, 3))
    for form in ((P, each), (flat_P, flat_R), (P.astype("f"), each.mean(axis=2).tolist())):
        mdp = rl.MDP(*form, 0.9)
        assert_allclose(mdp.R, each.mean(axis=2))
        assert_allclose(mdp.P.toarray(), P.reshape(6, 3), rtol=1e-15)


def test_ignored_rows_may_hold_anything_and_inputs_are_unchanged():
    given = sparse.csr_array(changed(changed(P, 2, 0), (0, 1), np.nan).reshape(6, 3))
    before, available = given.toarray(), changed(np.ones((3, 2), bool), (0, 1), False)
    mdp = rl.MDP(given, changed(R, (0, 1), -np.inf), 1, terminal={2}, available=available)
    assert_allclose(rl.solve(mdp).values, [3, 6, 0])
    assert_array_equal(given.toarray(), before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"P": changed(P, (2, 1, 0), 0.2)}, "state 2, action 1 sum to 0.8666"),
        ({"P": changed(P, (1, 0), [2, -1, 0])}, "state 1, action 0 the probability -1"),
        ({"P": changed(P, (1, 0, 0), np.nan)}, "state 1, action 0 the probability nan"),
        ({"P": P.transpose(1, 0, 2)}, r"\(states, actions, states\)"),
        ({"R": R.T}, "R must have the shape"),
        ({"R": changed(R, (1, 1), np.inf)}, "state 1, action 1 is inf"),
        ({"discount": 1.1}, "discount must be"),
        ({"terminal": [3]}, "terminal must"),
        ({"available": np.eye(3, 2)}, "State 2 has no available action"),
        ({"start": [0.5, 0.4, 0]}, "start must"),
        ({"grid": ["ab"]}, "grid must"),
    ],
)
def test_bad_models(change, message):
    with pytest.raises(ValueError, match=message):
        rl.MDP(**{"P": P, "R": R, "discount": 0.9} | change)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ([0, 1], "A policy is 5 actions"),
        ([0, 1, 3, 1, 0], "action 3 in state 2"),
        ([0, 2, 1, 1, 0], "state 1, action 2, which is not available"),
        (np.full((5, 3), 0.3), "state 1 must be at least 0 and sum to 1"),
    ],
)
def test_bad_policies(policy, message):
    with pytest.raises(ValueError, match=message):
        rl.evaluate_policy(rl.gambler(4), policy)


@pytest.mark.parametrize(
    ("text", "message"), [("", "empty"), ("..\n.", "Row 1"), (".x", "'x'"), (".CG", "one cell 'S'")]
)
def test_bad_maps(text, message):
    with pytest.raises(ValueError, match=message):
        rl.gridworld(text)


def test_a_model_cannot_be_changed():
    mdp = pickle.loads(pickle.dumps(rl.random_walk()))
    with pytest.raises(ValueError, match="read-only"):
        mdp.P.data[0] = 2
    with pytest.raises(AttributeError):
        mdp.discount = 2


@pytest.mark.parametrize(
    "mdp", [rl.MDP(P.astype("f"), R, 0.9), rl.random_walk(), rl.gridworld(CLIFF, slip=0.1)], ids=str
)
def test_saving(mdp, tmp_path):
    save(mdp, tmp_path / "mdp")
    loaded = load(tmp_path / "mdp")
    assert_array_equal(rl.solve(loaded).q, rl.solve(mdp).q)
    assert_array_equal(loaded._transition_rewards, mdp._transition_rewards)
    assert (loaded.grid, loaded.start.tolist()) == (mdp.grid, mdp.start.tolist())


@pytest.mark.parametrize(
    ("name", "optimum"), [("FrozenLake-v1", 14 / 17), ("CliffWalking-v1", -13), ("Taxi-v4", 7.93)]
)
def test_toy_text_models_at_discount_one(name, optimum):
    mdp = rl.MDP.from_gymnasium(gym.make(name), 1)
    assert mdp.start @ rl.solve(mdp).values == pytest.approx(optimum)


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "CliffWalkingSlippery-v1"])
def test_slippery_models_at_discount_one(name):
    mdp = rl.MDP.from_gymnasium(gym.make(name), 1)
    assert_allclose(rl.solve(mdp).values, linear_program(mdp), atol=1e-6)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (gym.make("Blackjack-v1"), "no table"),
        (gym.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), abs), "TransformReward"),
    ],
)
def test_environments_whose_table_is_not_their_model(env, message):
    with pytest.raises(ValueError, match=message):
        rl.MDP.from_gymnasium(env, 0.9)


def test_as_env():
    check_env(rl.gridworld(CLIFF, slip=0.1).as_env(), skip_render_check=True)
    env = rl.gridworld(CLIFF).as_env(max_steps=2)
    assert env.reset()[0] == 36
    assert env.step(1)[:4] == (36, -100, False, False)
    assert env.step(0)[:4] == (24, -1, False, True)
    assert rl.MDP.from_gymnasium(env, 0.5).max_steps == 2
    env = rl.gambler(4).as_env()
    assert env.reset()[1]["action_mask"][0] == 0
    with pytest.raises(ValueError, match="Action 0 is not available"):
        env.step(0)


@pytest.mark.parametrize("name", ["P", "R"])
def test_a_sparse_table_that_points_outside_itself_is_refused(name):
    tables = {"P": sparse.csr_array(np.eye(2)), "R": sparse.csr_array(np.eye(2))}
    tables[name].indices[-1] = 10**9
    with pytest.raises(ValueError, match=f"{name} has indices out of range"):
        rl.MDP(**tables, discount=0.5)


@pytest.mark.parametrize("flags", [[0, 0, 1], np.array([0.0, 0.0, 1.0])])
def test_zeros_and_ones_for_every_state_are_flags(flags):
    mdp = rl.MDP(np.eye(3)[[1, 2, 2]], np.ones((3, 1)), 1, terminal=flags)
    assert mdp.terminal.tolist() == [False, False, True]
