"""Discount 1, where a backup proves nothing: that a policy ends, and a ceiling on every policy.

For any u, the first n rewards add up, in expectation, to u(s₀) − u(sₙ) plus the advantages of the
actions taken. Let every action either have a negative advantage or be idle: no reward, and u stays
the same. A run that takes the first kind for ever loses without limit. Any other comes to rest in
an end component of idle actions, of which a terminal state is one. So if u ≥ 0 on those, no policy
earns more than u.
"""

import numpy as np

from tightfit.core.types import Array
from tightfit.rl.mdp import MDP
from tightfit.rl.problem.bellman import advantages
from tightfit.rl.problem.graph import can_reach, changes, end_components, mixture


def is_ceiling(mdp: MDP, u: Array) -> bool:
    """Whether no policy, ending or not, earns more than `u` from any state."""
    if not np.isfinite(u).all():
        return False
    advantage, error = advantages(mdp, u)
    idle = mdp.available & (mdp.R == 0) & ~changes(mdp.P, u)
    if not (idle | (advantage + error < 0)).all():
        return False
    below_zero = idle & (u < 0)[:, None]
    return not (below_zero.any() and end_components(mdp.P, below_zero)[0].any())


def endings(mdp: MDP) -> Array:
    """Terminal states, and others after which no action ever brings a reward or a cost."""
    return ~can_reach(np.count_nonzero(mdp.R, axis=1) > 0, mixture(mdp.P, mdp.available))


def may_not_end(mdp: MDP, policy: Array) -> Array:
    """The states from which the policy has a chance of going on for ever."""
    chain = mixture(mdp.P, policy > 0)
    return can_reach(~can_reach(endings(mdp), chain), chain)
