"""Seeded problems, and their solutions by methods that share no code with ours."""

import numpy as np
from scipy import optimize

from tightfit import rl

CLIFF = ["." * 12] * 3 + ["S" + "C" * 10 + "G"]


def random_mdp(seed, discount, n_states=12, n_actions=3):
    """Sparse rows, missing actions and ties. At discount 1 every loop costs, or is free."""
    rng = np.random.default_rng(seed)
    P = rng.random((n_states, n_actions, n_states)) * (rng.random((n_states, n_actions, 1)) < 0.5)
    P *= rng.random(P.shape) < 0.2
    P[*np.indices(P.shape[:2]), rng.integers(n_states, size=P.shape[:2])] += 1
    R = rng.normal(size=P.shape[:2]).round(seed % 3)
    available = rng.random(R.shape) < 0.8
    available[:, 0] = True
    terminal = [0] if discount == 1 or seed % 2 else []
    if discount == 1:
        P[:, 0, 0] += 0.1
        R[:, 0], R[:, 1:] = 3 + abs(R[:, 0]), -abs(R[:, 1:])
    P /= P.sum(axis=2, keepdims=True)
    return rl.MDP(P, R, discount, terminal=terminal, available=available)


def linear_program(mdp):
    """The least v with v ≥ r + γPv for every available action."""
    rows = mdp.available.ravel()
    A = mdp.discount * mdp.P.toarray() - np.eye(mdp.n_states).repeat(mdp.n_actions, axis=0)
    bounds = [(0, 0) if end else (None, None) for end in mdp.terminal]
    result = optimize.linprog(np.ones(mdp.n_states), A[rows], -mdp.R.ravel()[rows], bounds=bounds)
    assert result.success
    return result.x


def policy_values(mdp, actions):
    states, live = np.arange(mdp.n_states), ~mdp.terminal
    chain = mdp.P.toarray()[states * mdp.n_actions + actions] * live[:, None]
    return np.linalg.solve(np.eye(mdp.n_states) - mdp.discount * chain, mdp.R[states, actions])
