"""The fitted attributes that all estimators have, described once for all their docstrings."""

import inspect
import re
from collections.abc import Iterable

_ENTRIES = {
    "classes_": "ndarray of shape (n_classes,)\n    The class labels, in sorted order.",
    "certificate_": "Certificate\n    What is proved or estimated about this fit. Print it.",
    "n_features_in_": "int\n    The number of columns that the fit saw.",
    "feature_names_in_": (
        "ndarray of shape (n_features_in_,)\n    Their names, if X was a table with named columns."
    ),
}
# From the heading to the next one, or to the end.
_SECTION = re.compile(r"^Attributes\n-+\n.*?(?=\n\n\w[\w ]*\n-+\n|\Z)", re.MULTILINE | re.DOTALL)


def with_attributes(docstring: str, names: Iterable[str]) -> str:
    """Add to the Attributes section, if there is one, those of `names` that it does not list."""

    def completed(section: re.Match[str]) -> str:
        listed = re.findall(r"\w+", "\n".join(re.findall(r"^\w[^:\n]*", section[0], re.MULTILINE)))
        missing = [f"{name} : {_ENTRIES[name]}" for name in names if name not in listed]
        return "\n".join([section[0], *missing])

    return _SECTION.sub(completed, inspect.cleandoc(docstring))
