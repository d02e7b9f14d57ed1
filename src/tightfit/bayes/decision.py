"""The action of least expected cost."""

import numpy as np
from sklearn.utils import check_array

from tightfit.core.types import Array, Data

# Wide enough for float32, and for probabilities that were printed to a few decimals.
_SUM_SLACK = 1e-3


def bayes_decision(probabilities: Data, costs: Data) -> Array | int:
    """For each row, the action a with the least risk Σₖ probabilities[k]·costs[k, a].

    Parameters
    ----------
    probabilities : array of shape (n_rows, n_classes) or (n_classes,)
        Posterior probabilities, as from `predict_proba`.
    costs : array of shape (n_classes, n_actions)
        `costs[k, a]` is the cost of action a when the true class is k, laid out like a confusion
        matrix. There may be more actions than classes. An infinite cost forbids an action
        wherever that class is possible.

    Returns
    -------
    array of shape (n_rows,), or int for a single row
        Columns of `costs`. A tie goes to the first.
    """
    single = np.ndim(probabilities) == 1
    rows = np.asarray(probabilities)[None] if single else probabilities
    P = check_array(rows, dtype=np.float64, input_name="probabilities")
    C = check_array(costs, dtype=np.float64, ensure_all_finite=False, input_name="costs")
    if len(C) != P.shape[1]:
        raise ValueError(
            f"costs needs a row for each of the {P.shape[1]} classes and a column for each "
            f"action; its shape is {C.shape}."
        )
    if not (-np.inf < C).all():
        raise ValueError("costs must not hold NaN or minus infinity.")
    faulty = (P.min(axis=1) < 0) | (np.abs(P.sum(axis=1) - 1) > _SUM_SLACK)
    if faulty.any():
        raise ValueError(
            f"probabilities must not be negative, and must add up to 1 in each row; row "
            f"{faulty.argmax()} is {P[faulty.argmax()]}."
        )
    forbidden = np.isinf(C)
    risk = np.where(P @ forbidden > 0, np.inf, P @ np.where(forbidden, 0.0, C))
    if (stuck := np.isinf(risk).all(axis=1)).any():
        raise ValueError(f"Infinite costs forbid every action for row {stuck.argmax()}.")
    actions: Array = risk.argmin(axis=1)
    return int(actions[0]) if single else actions
