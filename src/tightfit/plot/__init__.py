"""Pictures of models and problems. Each function draws on `ax`, or a new figure, and returns it."""

from tightfit.plot.curves import (
    bias_variance,
    convergence,
    learning_curve,
    losses,
    regularization_path,
)
from tightfit.plot.gridworld import gridworld
from tightfit.plot.kkt_point import kkt
from tightfit.plot.scatter import decision_boundary, embedding

__all__ = [
    "bias_variance",
    "convergence",
    "decision_boundary",
    "embedding",
    "gridworld",
    "kkt",
    "learning_curve",
    "losses",
    "regularization_path",
]
