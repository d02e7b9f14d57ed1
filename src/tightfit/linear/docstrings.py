"""Arguments and attributes that several linear models share, described once."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def described_like(*others: Any) -> Callable[[T], T]:
    """Complete a docstring: the first of `others` that describes an argument lends its words.

    One with no Attributes section takes the first's, and only the first's.
    """

    def completed(item: Any) -> Any:
        # `python -OO` leaves no docstrings.
        if item.__doc__:
            introduction, own = _sections(item)
            entries = {}
            for source in (*reversed(others), item):
                listed = _sections(source)[1].get("Parameters", "")
                for names, rest in re.findall(
                    r"^(\w[\w, ]*?)( :.*(?:\n .*)+)", listed, re.MULTILINE
                ):
                    entries |= {name: name + rest for name in names.split(", ")}
            sections, arguments = {"Parameters": ""}, inspect.signature(item).parameters
            if inspect.isclass(item):
                sections["Attributes"] = _sections(others[0])[1]["Attributes"]
            sections |= own
            sections["Parameters"] = "\n".join(map(entries.__getitem__, arguments))
            parts = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in sections.items())
            item.__doc__ = "\n\n".join([introduction, *parts])
        return item

    return completed


def _sections(item: Any) -> tuple[str, dict[str, str]]:
    introduction, *rest = re.split(r"\n\n(\w+)\n-+\n", inspect.cleandoc(item.__doc__))
    return introduction, dict(zip(rest[::2], rest[1::2], strict=True))
