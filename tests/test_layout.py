"""The rules of docs/architecture.md that import-linter cannot state."""

import ast
from collections import Counter, defaultdict
from pathlib import Path

import tightfit

SOURCES = sorted(Path(tightfit.__file__).parent.rglob("*.py"))


def test_no_folder_has_more_than_fifteen_files():
    counts = Counter(path.parent for path in SOURCES)
    assert {folder: count for folder, count in counts.items() if count > 15} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in SOURCES:
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                homes[node.name.lstrip("_")].append(path)
    # `duality.Solution` and `rl.Solution` are public, each in its namespace.
    homes["Solution"].pop()
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
