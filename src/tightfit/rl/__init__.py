"""Markov decision processes: planning with error bounds, and tabular agents."""

from typing import TYPE_CHECKING, Any

from tightfit.core import names as _names

if TYPE_CHECKING:
    from tightfit.rl.agents.estimator import SARSA as SARSA
    from tightfit.rl.agents.estimator import ExpectedSARSA as ExpectedSARSA
    from tightfit.rl.agents.estimator import MonteCarloControl as MonteCarloControl
    from tightfit.rl.agents.estimator import MonteCarloPrediction as MonteCarloPrediction
    from tightfit.rl.agents.estimator import QLearning as QLearning
    from tightfit.rl.agents.estimator import TDPrediction as TDPrediction
    from tightfit.rl.agents.observations import Bins as Bins
    from tightfit.rl.agents.schedules import ExponentialDecay as ExponentialDecay
    from tightfit.rl.agents.schedules import LinearDecay as LinearDecay
    from tightfit.rl.builders import gambler as gambler
    from tightfit.rl.builders import gridworld as gridworld
    from tightfit.rl.builders import random_walk as random_walk
    from tightfit.rl.mdp import MDP as MDP
    from tightfit.rl.planning import Solution as Solution
    from tightfit.rl.planning import certify as certify
    from tightfit.rl.planning import evaluate_policy as evaluate_policy
    from tightfit.rl.planning import policy_iteration as policy_iteration
    from tightfit.rl.planning import solve as solve
    from tightfit.rl.planning import value_iteration as value_iteration
    from tightfit.rl.problem.policy import DivergenceError as DivergenceError

# Names load lazily, so that planning does not wait for what only agents need.
_MODULES = {
    "Bins": "agents.observations",
    "DivergenceError": "problem.policy",
    "ExpectedSARSA": "agents.estimator",
    "ExponentialDecay": "agents.schedules",
    "LinearDecay": "agents.schedules",
    "MDP": "mdp",
    "MonteCarloControl": "agents.estimator",
    "MonteCarloPrediction": "agents.estimator",
    "QLearning": "agents.estimator",
    "SARSA": "agents.estimator",
    "Solution": "planning",
    "TDPrediction": "agents.estimator",
    "certify": "planning",
    "evaluate_policy": "planning",
    "gambler": "builders",
    "gridworld": "builders",
    "policy_iteration": "planning",
    "random_walk": "builders",
    "solve": "planning",
    "value_iteration": "planning",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    return _names.resolve_in(__name__, _MODULES, name)


def __dir__() -> list[str]:
    return __all__
