"""Docstrings that take the entries they lack from others, so that each entry is written once."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sklearn.base import ClassifierMixin

T = TypeVar("T")

_USUAL = {
    "classes_": "ndarray of shape (n_classes,)\n    The class labels, in sorted order.",
    "certificate_": "Certificate\n    What is proven or estimated about this fit.",
    "n_features_in_": "int\n    The number of columns that the fit saw.",
    "feature_names_in_": (
        "ndarray of shape (n_features_in_,)\n    Their names, if X was a table with named columns."
    ),
}
# Its names, and then its type and description.
_ENTRY = re.compile(r"^([\w*][\w*, ]*?)((?: :.*)?(?:\n+ .*)+)", re.MULTILINE)


class InheritingDocstring:
    """A class's `__doc__`, with the arguments and attributes that its bases describe.

    It is put together when it is read, since a dataclass has no signature until it is complete.
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def __get__(self, _instance: object, owner: type) -> str:
        return _completed(owner, self.text, [])


def described_like(*others: Any) -> Callable[[T], T]:
    """Take each undescribed argument from the first of `others` that has it.

    A class with no Attributes section takes that of the first.
    """

    def decorate(item: Any) -> Any:
        if text := _own_text(item):
            item.__doc__ = _completed(item, text, [other.__doc__ for other in others])
        return item

    return decorate


def _completed(item: Any, text: str, others: list[str]) -> str:
    introduction, own = _sections(text)
    is_class = inspect.isclass(item)
    bases = [base for base in getattr(item, "__mro__", ())[1:] if "tightfit" in base.__module__]
    sources = [own, *(_sections(each)[1] for each in [*others, *map(_own_text, bases)])]
    parameters = _merged(sources, "Parameters", inspect.signature(item).parameters)
    sections = {"Parameters": "", "Attributes": ""} | own | {"Parameters": parameters}
    if is_class:
        # A class with an example is a model of its own, whose attributes a subclass may lack.
        shared = [each for each in sources[1 + len(others) :] if "Examples" not in each]
        nearest = next((each for each in sources if "Attributes" in each), {})
        names = ("classes_",) * issubclass(item, ClassifierMixin)
        names += getattr(item, "_usual_attributes", ())
        usual = {"Attributes": "\n".join(f"{name} : {_USUAL[name]}" for name in names)}
        sections["Attributes"] = _merged([nearest, *shared, usual], "Attributes")
    parts = [f"{name}\n{'-' * len(name)}\n{body}" for name, body in sections.items() if body]
    return "\n\n".join([introduction, *parts])


def _merged(sources: list[dict[str, str]], heading: str, only: Iterable[str] | None = None) -> str:
    """One section from several. The first entry for a name counts."""
    seen: set[str] = set()
    entries = []
    for source in sources:
        for listed, rest in _ENTRY.findall(source.get(heading, "")):
            names = [name for name in listed.split(", ") if name not in seen]
            if only is not None and source is not sources[0]:
                names = [name for name in names if name in only]
            if names:
                seen.update(names)
                entries.append(", ".join(names) + rest)
    return "\n".join(entries)


def _own_text(item: Any) -> str:
    """The docstring as it is written. `python -OO` leaves none, and a dataclass may make one."""
    text = vars(item).get("__doc__") if inspect.isclass(item) else item.__doc__
    text = text.text if isinstance(text, InheritingDocstring) else text
    return text if isinstance(text, str) else ""


def _sections(text: str) -> tuple[str, dict[str, str]]:
    introduction, *rest = re.split(r"\n\n(\w[\w ]*)\n-+\n", inspect.cleandoc(text))
    return introduction, dict(zip(rest[::2], rest[1::2], strict=True))
