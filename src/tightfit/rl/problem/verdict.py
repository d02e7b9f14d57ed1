"""From bounds on the optimum and on a policy's values to a certificate."""

from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate, Status
from tightfit.proof.rounding import EPS, PAIRWISE_ERROR, sum_error
from tightfit.rl.problem.bellman import Interval
from tightfit.rl.problem.policy import may_not_end
from tightfit.rl.problem.process import DecisionProcess

_SUBJECTS = {"value_error": "the values", "policy_loss": "the policy's returns"}
_FAULTS = {
    "value_error": "the value is off the optimal one",
    "policy_loss": "the policy falls short of the best",
}


def in_every_state(
    mdp: DecisionProcess,
    best: Interval,
    tol: float,
    values: Array | None,
    policy: Array | None,
    earned: Interval,
) -> Certificate:
    """Whether the values, and what the policy has `earned`, are within `tol` in every state."""
    errors = {}
    if values is not None:
        errors["value_error"] = _distance(Interval(values, values), best)
    if policy is not None:
        errors["policy_loss"] = _distance(earned, best)
    at_least = np.max([error.low for error in errors.values()], axis=0)
    details: dict[str, Any] = {name: float(error.high.max()) for name, error in errors.items()}
    value = max(details.values())
    status = _status(at_least.max(), value, tol)
    subject = " and ".join(_SUBJECTS[name] for name in errors)
    if status == "refuted":
        culprit = max(errors, key=lambda name: errors[name].low.max())
        details["state"] = int(at_least.argmax())
        claim = f"in state {details['state']}, {_FAULTS[culprit]} by at least {at_least.max():.4g}"
    elif np.isfinite(value):
        claim = f"in every state, {subject} are within {value:.2g} of optimal"
        claim = claim if value <= tol else f"all that is proven is that, {claim}"
    else:
        claim = "no bound on the distance from the optimum was found"
    details["claim"] = f"{claim} (tolerance {tol:.2g})."
    if policy is not None and mdp.discount == 1:
        status = _require_ending(may_not_end(mdp, policy), status, details)
    reached, bound = _from_start(mdp, earned).low, _from_start(mdp, best).high
    return _gap(mdp, status, value=value, tol=tol, primal=reached, dual=bound, details=details)


def from_start(
    mdp: DecisionProcess, best: Interval, tol: float, policy: Array, earned: Interval
) -> Certificate:
    """How much expected return the policy loses, from where episodes start."""
    reached, optimum = _from_start(mdp, earned), _from_start(mdp, best)
    at_least, loss = map(float, _distance(reached, optimum))
    status, size = _status(at_least, loss, tol), float(abs(optimum.low))
    share = loss / size if tol < size < np.inf else None
    if reached.high == -np.inf:
        claim = "the policy's expected return is minus infinity"
    elif status == "refuted" and loss > 1.001 * at_least:
        claim = (
            f"from the start, another policy's expected return is at least {at_least:.3g} higher"
        )
    elif not np.isfinite(loss):
        claim = "no bound on the policy's loss was found"
    else:
        claim = (
            f"the policy's expected return from the start is {reached.low:.6g} and no policy's is "
            f"above {optimum.high:.6g}, a loss of {'' if status == 'refuted' else 'at most '}"
            f"{loss:.3g}" + (f" or {share:.2%}" if share and status == "refuted" else "")
        )
    details = {
        "policy_loss": loss,
        "relative_loss": share,
        "worst_state_loss": float(_distance(earned, best).high.max()),
        "claim": f"{claim} (tolerance {tol:.2g}).",
    }
    if mdp.discount == 1:
        status = _require_ending(may_not_end(mdp, policy) & (mdp.start > 0), status, details)
    primal, dual = reached.low, optimum.high
    return _gap(mdp, status, value=loss, tol=tol, primal=primal, dual=dual, details=details)


def of_predictions(mdp: DecisionProcess, values: Array, true: Interval, tol: float) -> Certificate:
    """How far estimates of a policy's values are from the true ones."""
    error = _distance(Interval(values, values), true)
    value, state = float(error.high.max()), int(error.high.argmax())
    details = {
        "state": state,
        "rms_error": float(np.sqrt(np.sum(error.high**2) / max(1, (~mdp.terminal).sum()))),
        "claim": f"the values are off the policy's true ones by up to {value:.3g}, in state "
        f"{state} (tolerance {tol:.2g}).",
    }
    status = _status(error.low.max(), value, tol)
    primal, dual = mdp.start @ values, _from_start(mdp, true).high
    return _gap(mdp, status, value=value, tol=tol, primal=primal, dual=dual, details=details)


def _distance(first: Interval, second: Interval) -> Interval:
    """The least and the greatest distance between two numbers so bounded. NaN proves nothing."""
    with np.errstate(invalid="ignore"):
        least = np.maximum(second.low - first.high, first.low - second.high)
        most = np.maximum(second.high - first.low, first.high - second.low)
    # Each is one subtraction, which is off by at most EPS/2 of its result.
    return Interval(np.fmax(least, 0) * (1 - EPS), np.fmin(most, np.inf) * (1 + EPS))


def _from_start(mdp: DecisionProcess, bounds: Interval) -> Interval:
    weights = mdp.start[mdp.start > 0]
    low, high = (weights * side[mdp.start > 0] for side in bounds)
    rounding = min(sum_error(len(weights)), PAIRWISE_ERROR)
    with np.errstate(invalid="ignore"):
        below, above = (rounding * abs(side[np.isfinite(side)]).sum() for side in (low, high))
        return Interval(low.sum() - below, high.sum() + above)


def _status(at_least: float, at_most: float, tol: float) -> Status:
    if at_most <= tol:
        return "certified"
    return "refuted" if at_least > tol else "undecided"


def _require_ending(endless: Array, status: Status, details: dict[str, Any]) -> Status:
    details["ends"] = not endless.any()
    if details["ends"]:
        return status
    details["note"] = f"From state {endless.argmax()} the policy may never end."
    return "undecided" if status == "certified" else status


def _gap(mdp: DecisionProcess, status: Status, **figures: Any) -> Certificate:
    return Certificate(kind="gap", status=status, **figures)._with(note=f"Problem: {mdp!r}.")
