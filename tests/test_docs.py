"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINKED_FILE = re.compile(r"\]\(([\w./-]+)(?:#[^)]*)?\)")


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(text_of(page))], ids=lambda p: p.name
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order and share their names, in a folder that has `examples/`."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = text_of(page), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), names)


def test_links_to_files_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in LINKED_FILE.findall(text_of(page))]
    assert [link for link in links if not link.exists()] == []
