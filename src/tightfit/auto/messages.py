"""Text from users and from exceptions, made fit for one line of a terminal or a page."""

import re
from collections.abc import Mapping
from typing import TypeVar

T = TypeVar("T")

# Control characters, and the marks that reverse the direction of the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """`text` with whatever a terminal or a browser would obey spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(message: object) -> str:
    """A message with its line breaks closed up."""
    return re.sub(r"\s*\n\s*", " ", str(message)).strip()


def look_up(name: str, choices: Mapping[str, T], noun: str) -> T:
    """The choice of this name, in any letter case, with hyphens or underscores."""
    for key, choice in choices.items():
        if key.lower().replace("-", "_") == name.lower().replace("-", "_"):
            return choice
    raise ValueError(f"There is no {noun} called {name!r}. Choose from {', '.join(choices)}.")
