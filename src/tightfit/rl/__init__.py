"""Markov decision processes: planning with error bounds, and tabular agents."""

from typing import TYPE_CHECKING, Any

from tightfit.core import names as _names

if TYPE_CHECKING:
    from tightfit.rl.builders import gambler as gambler
    from tightfit.rl.builders import gridworld as gridworld
    from tightfit.rl.builders import random_walk as random_walk
    from tightfit.rl.control import SARSA as SARSA
    from tightfit.rl.control import ExpectedSARSA as ExpectedSARSA
    from tightfit.rl.control import MonteCarloControl as MonteCarloControl
    from tightfit.rl.control import QLearning as QLearning
    from tightfit.rl.mdp import MDP as MDP
    from tightfit.rl.observations import Bins as Bins
    from tightfit.rl.planning import Solution as Solution
    from tightfit.rl.planning import certify as certify
    from tightfit.rl.planning import evaluate_policy as evaluate_policy
    from tightfit.rl.planning import policy_iteration as policy_iteration
    from tightfit.rl.planning import solve as solve
    from tightfit.rl.planning import value_iteration as value_iteration
    from tightfit.rl.policy_problem import DivergenceError as DivergenceError
    from tightfit.rl.prediction import MonteCarloPrediction as MonteCarloPrediction
    from tightfit.rl.prediction import TDPrediction as TDPrediction
    from tightfit.rl.schedules import ExponentialDecay as ExponentialDecay
    from tightfit.rl.schedules import LinearDecay as LinearDecay

# Names load lazily, so that planning does not wait for what only agents need.
_MODULES = {
    "Bins": "observations",
    "DivergenceError": "policy_problem",
    "ExpectedSARSA": "control",
    "ExponentialDecay": "schedules",
    "LinearDecay": "schedules",
    "MDP": "mdp",
    "MonteCarloControl": "control",
    "MonteCarloPrediction": "prediction",
    "QLearning": "control",
    "SARSA": "control",
    "Solution": "planning",
    "TDPrediction": "prediction",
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
