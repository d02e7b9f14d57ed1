"""Pictures of models and problems. Each function draws on `ax`, or a new figure, and returns it."""

from tightfit.plot.boundary import decision_boundary
from tightfit.plot.curves import bias_variance, learning_curve, losses
from tightfit.plot.gridworld import gridworld
from tightfit.plot.kkt_point import kkt
from tightfit.plot.refits import convergence, regularization_path
from tightfit.plot.scatter import embedding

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
