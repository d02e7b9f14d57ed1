import gymnasium as gym
import pytest
from numpy.testing import assert_allclose

from tightfit import plot, rl


def test_colours_are_values_and_arrows_are_the_policy(ax):
    mdp = rl.gridworld("S#G\n...")
    assert plot.gridworld(mdp, rl.solve(mdp), ax=ax) is ax
    ax.figure.draw_without_rendering()
    assert_allclose(ax.images[0].get_array().compressed(), [-4, -3, -2, -1])
    (arrows,) = ax.collections
    assert list(zip(arrows.U, arrows.V, strict=True)) == [(0, 1), (1, 0), (1, 0), (0, -1)]
    assert {"S", "G", "-4"} <= {label.get_text() for label in ax.texts}


def test_an_agent_on_gymnasiums_lake_whose_actions_are_in_another_order(ax):
    mdp = rl.MDP.from_gymnasium(gym.make("FrozenLake-v1", desc=["SFG"], is_slippery=False), 0.9)
    plot.gridworld(mdp, rl.QLearning(random_state=0).fit(mdp, 200), ax=ax)
    assert_allclose(ax.images[0].get_array().compressed(), [0.9, 1], atol=1e-3)
    assert ax.collections[0].U.tolist() == [1, 1]


def test_what_cannot_be_drawn(ax):
    walk = rl.random_walk()
    with pytest.raises(ValueError, match="no map"):
        plot.gridworld(walk, rl.solve(walk), ax=ax)
    with pytest.raises(ValueError, match="7 states"):
        plot.gridworld(rl.gridworld(".G"), rl.solve(walk), ax=ax)
    with pytest.raises(TypeError, match="fitted agent"):
        plot.gridworld(rl.gridworld(".G"), rl.QLearning(), ax=ax)


def test_the_cliff_the_goal_and_a_wall_differ(ax):
    mdp = rl.gridworld(".#..\n....\nSCCG")
    cells = plot.gridworld(mdp, rl.solve(mdp), ax=ax).images[1].get_array()
    assert len({tuple(cells[place]) for place in [(0, 1), (2, 1), (2, 3)]}) == 3
    assert cells[0, 0, 3] == 0


def test_agents_on_the_same_axes_have_their_own_labels(ax):
    mdp = rl.gridworld("S.G")
    for kind, label in [(rl.SARSA, None), (rl.SARSA, None), (rl.QLearning, "$\\bad{$")]:
        plot.learning_curve(kind(random_state=0).fit(mdp, 300), ax=ax, label=label)
    ax.figure.draw_without_rendering()
    names = [text.get_text().partition(",")[0] for text in ax.get_legend().get_texts()]
    assert names == ["SARSA", "SARSA 2", "$\\bad{$"]
