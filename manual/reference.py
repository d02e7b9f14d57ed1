"""The reference: a page for each public name, which mkdocstrings fills from its docstring."""

import inspect
import re
from typing import Any

import griffe

from manual.names import PUBLIC, own_members

_ENTRY = re.compile(r"^(\S[^:\n]*)(?:: *(.*))?((?:\n(?: .*)?$)*)", re.MULTILINE)


def page_of(name: str) -> str:
    return f"api/{name}.md"


def reference_page(name: str) -> str:
    return f"---\ntitle: {name}\n---\n\n::: tightfit.{name}\n    options:\n      heading: {name}\n"


class AsImported(griffe.Extension):
    """Shows each public object as `help` does.

    Reading the source is not enough: signatures and docstrings are completed when a class is made.
    """

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for name, item in PUBLIC.items():
            pkg[name] = _described(name.rpartition(".")[2], item)


def _described(name: str, item: Any) -> griffe.Object:
    docstring = _docstring(inspect.getdoc(item) or "")
    if inspect.isroutine(item):
        return griffe.Function(name, parameters=_parameters(item), docstring=docstring)
    if not inspect.isclass(item):
        return griffe.Attribute(name, docstring=docstring)
    kind = griffe.Class(name, docstring=docstring)
    if not issubclass(item, BaseException):
        kind["__init__"] = griffe.Function("__init__", parameters=_parameters(item))
    for member in own_members(item):
        found = getattr(item, member, None)
        if inspect.isroutine(found) or (isinstance(found, property) and not member.endswith("_")):
            kind[member] = _described(member, found)
    return kind


def _parameters(item: Any) -> griffe.Parameters:
    kinds = {each.value: each for each in griffe.ParameterKind}
    return griffe.Parameters(
        *(
            griffe.Parameter(
                each.name,
                kind=kinds[each.kind.description],
                default=None if each.default is each.empty else repr(each.default),
            )
            for each in inspect.signature(item).parameters.values()
            if each.name != "self" and not each.name.startswith("_")
        )
    )


def _docstring(text: str) -> griffe.Docstring:
    """Entries are kept as written. Griffe would give all names of one entry the first's type."""
    docstring = griffe.Docstring(text, parser="numpy", parser_options={"warnings": False})
    for section in docstring.parsed:
        if section.kind.value in ("parameters", "attributes"):
            heading = section.kind.value.title()
            body = re.search(rf"{heading}\n-+\n(.*?)(?=\n\n\w[\w ]*\n-+\n|\Z)", text, re.DOTALL)
            section.value = [
                griffe.DocstringParameter(
                    names.strip(), annotation=kind or None, description=inspect.cleandoc(words)
                )
                for names, kind, words in _ENTRY.findall(body[1])
            ]
    return docstring
