"""`tightfit rl`."""

import json
import re
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tightfit.app import console
from tightfit.app.console import option
from tightfit.core.names import require_extra
from tightfit.core.progress import printable

_STATES_SHOWN = 600
_STATES_PER_LINE = 25
_ASCII_ARROWS = str.maketrans("↑→↓←", "^>v<")

AgentName = Literal["QLearning", "SARSA", "ExpectedSARSA", "MonteCarloControl"]
_RATE = option("RATE", "A constant. By default it falls with time.", min=0, max=1)
_PER_DIMENSION = option(
    "N[,N...]",
    "One number, or one for each dimension.",
    rich_help_panel="Continuous observations: how many bins, and between which limits",
)


def rl(
    environment: Annotated[str, typer.Argument(help="A name in Gymnasium, such as FrozenLake-v1.")],
    agent: Annotated[AgentName, typer.Option(help="The update rule.")] = "QLearning",
    episodes: int = option("N", "How long to train.", 10_000, min=1),
    discount: float = option("SHARE", "What a reward is worth a step later.", 0.99, min=0, max=1),
    learning_rate: float | None = _RATE,
    epsilon: float | None = _RATE,
    max_steps: int | None = option("N", "Truncate episodes here.", min=1),
    setting: list[str] | None = option("NAME=VALUE", "For the environment, as is_slippery=false."),
    seed: int = option("N", "Seeds the episodes.", 0, min=0),
    out: Path | None = option("FILE", "Save the agent."),
    as_json: console.AsJson = False,
    bins: str | None = _PER_DIMENSION,
    low: str | None = _PER_DIMENSION,
    high: str | None = _PER_DIMENSION,
) -> None:
    """Train an agent in a Gymnasium environment, and say how good its policy is.

    Where the environment's model is known, that is the exact loss against the optimal policy.
    Elsewhere it is an estimate from fresh episodes.
    """
    from tightfit import rl as library
    from tightfit import save, verify
    from tightfit.rl.agents.observations import NeedsBinsError

    console.check_outputs(out=out)
    if bins is None and (low or high):
        raise ValueError("--low and --high are the limits of the bins, so they need --bins.")
    cut = _numbers("--bins", bins, int), _numbers("--low", low), _numbers("--high", high)
    learner = getattr(library, agent)(
        discount,
        learning_rate=learning_rate,
        epsilon=epsilon,
        bins=None if bins is None else library.Bins(*cut),
        random_state=seed,
        verbose=True,
    )
    with _make(environment, setting or []) as env:
        try:
            mdp = library.MDP.from_gymnasium(env, discount)
        except ValueError:
            mdp = None
        try:
            learner.fit(mdp or env, episodes, max_steps=max_steps)
        except NeedsBinsError as error:
            raise ValueError(f"{error.args[0]} Give --bins, with --low and --high.") from None
        learner.verbose = False
        fresh = learner.evaluate(mdp or env, max_steps=max_steps, random_state=seed)
    if out is not None:
        save(learner, out)
    certificate = fresh if mdp is None else verify(learner, mdp)
    actions = (learner.policy_ + learner.first_action_).tolist()
    if as_json:
        record = {"environment": environment, "agent": agent, "episodes": episodes}
        checks = {"certificate": certificate.to_dict(), "fresh_episodes": fresh.to_dict()}
        console.show_json(record | {"policy": actions} | checks)
        return
    console.show(f"{agent} on {environment}, {episodes:,} episodes at discount {discount:g}.", "")
    console.show(*_policy_lines(actions, mdp), "", *([] if mdp is None else [certificate]), fresh)


def _make(name: str, settings: list[str]) -> Any:
    arguments = dict(map(_setting, settings))
    require_extra("rl", "tightfit rl")
    import gymnasium

    try:
        with warnings.catch_warnings(record=True) as caught:
            env = gymnasium.make(name, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError, KeyError) as error:
        raise ValueError(f"Cannot make the environment {name!r}: {error}") from None
    for warning in caught:
        # Gymnasium writes its warnings in colour.
        warnings.warn(re.sub(r"\x1b\[\d+m|WARN: ", "", str(warning.message)), stacklevel=1)
    return env


def _setting(item: str) -> tuple[str, Any]:
    name, sign, value = item.partition("=")
    if not sign:
        raise ValueError(f"--setting takes NAME=VALUE; got {item!r}.")
    try:
        # As text, Python's False would count as true.
        return name, json.loads({"True": "true", "False": "false"}.get(value, value))
    except json.JSONDecodeError:
        return name, value


def _numbers(name: str, text: str | None, kind: type = float) -> list[Any] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise ValueError(f"{name} takes {what} with commas between; got {text!r}.") from None


def _policy_lines(actions: list[int], mdp: Any) -> list[str]:
    if mdp is not None and mdp.grid is not None:
        cells, width = "".join(mdp.grid), len(mdp.grid[0])
        arrows = mdp.arrows.translate({} if printable(mdp.arrows) == mdp.arrows else _ASCII_ARROWS)
        # Gymnasium's cliff is not terminal, but nobody ever stands on it.
        states = zip(cells, mdp.terminal, actions, strict=True)
        marks = [cell if ends or cell == "C" else arrows[action] for cell, ends, action in states]
        return [" ".join(marks[first : first + width]) for first in range(0, len(marks), width)]
    lines, shown = ["state  actions, from that state on"], actions[:_STATES_SHOWN]
    for first in range(0, len(shown), _STATES_PER_LINE):
        lines.append(f"{first:>5}  {' '.join(map(str, shown[first : first + _STATES_PER_LINE]))}")
    if len(actions) > len(shown):
        lines.append(f"... and {len(actions) - len(shown):,} more states, which --json lists.")
    return lines
