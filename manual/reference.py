"""The reference: a page for each public name, which mkdocstrings fills from its docstring."""

import inspect
from typing import Any

import griffe

from manual.names import PUBLIC


def page_of(name: str) -> str:
    return f"api/{name}.md"


def reference_page(name: str) -> str:
    return f"---\ntitle: {name}\n---\n\n::: tightfit.{name}\n    options:\n      heading: {name}\n"


class AsImported(griffe.Extension):
    """Shows each class as `help` does. Its docstring is completed when the class is made."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        item = PUBLIC.get(cls.name)
        if item and cls.docstring and item.__module__ == cls.module.path:
            cls.docstring.value = inspect.getdoc(item)
