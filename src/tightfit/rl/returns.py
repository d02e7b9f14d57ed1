"""The mean return of some episodes, with its interval."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightfit.core.types import Array
from tightfit.proof.certificate import Certificate
from tightfit.proof.estimate import accuracy_estimate, mean_estimate
from tightfit.rl.agents.episodes import Record


def return_estimate(record: Record, count: int, kind: str, note: str) -> Certificate:
    """The mean return of the last `count` episodes."""
    returns = record.returns[-count:]
    plain, interval = _mean(returns)
    discounted, discounted_interval = _mean(record.discounted[-count:])
    truncated = int((~record.terminated[-count:]).sum())
    extent = f" (95% interval {interval[0]:.4g} to {interval[1]:.4g})" if interval else ""
    episodes = f"{'the last ' * (kind == 'training')}{count:,} {kind} episode{'s' * (count != 1)}"
    if truncated:
        note += f" {truncated:,} of the episodes were truncated."
    if count > 1 and returns.min() == returns.max():
        note += (
            " All earned the same, so the interval has no width. Other outcomes may still have a "
            f"chance of up to {100 * (1 - 0.05 ** (1 / count)):.2g}%."
        )
    details = {
        "metric": "mean return",
        "source": kind,
        "episodes": count,
        "truncated": truncated,
        "interval": interval,
        "discounted_return": discounted.value,
        "discounted_interval": discounted_interval,
        "claim": f"the mean return over {episodes} is {plain.value:.4g}{extent}.",
    }
    return replace(plain, details=details | ({"note": note.strip()} if note else {}))


def _mean(returns: Array) -> tuple[Certificate, Any]:
    """Student's interval is too short where wins or losses are rare, so it takes in Wilson's."""
    weight, least, most = np.ones(len(returns)), float(returns.min()), float(returns.max())
    mean = mean_estimate(returns, weight, "mean return", "given")
    interval = mean.details.get("interval")
    if interval and least < most and np.isin(returns, (least, most)).all():
        shares = accuracy_estimate(returns == most, weight, "given").details["interval"]
        low, high = (least + share * (most - least) for share in shares)
        interval = min(low, interval[0]), max(high, interval[1])
    return mean, interval
