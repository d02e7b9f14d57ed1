"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

from tests.write_api_reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINKED_FILE = re.compile(r"\]\(([\w./-]+)(?:#[^)]*)?\)")
LINKED_HEADING = re.compile(r"\]\(([\w./-]*)#([^)]*)\)")
LINK_TARGET = re.compile(r"\]\([^)]*\)")
ANY_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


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


def test_python_blocks_need_no_pandas():
    """The tests have it, and an install without extras does not."""
    blocks = [block for page in PAGES for block in PYTHON_BLOCK.findall(text_of(page))]
    assert [block for block in blocks if re.search("pandas|as_frame", block)] == []


def test_links_to_files_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in LINKED_FILE.findall(text_of(page))]
    assert [link for link in links if not link.exists()] == []


def anchors_of(page):
    """As GitHub makes them: lower case, no punctuation, and a hyphen for each space."""
    headings = HEADING.findall(LINK_TARGET.sub("", ANY_BLOCK.sub("", text_of(page))))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_to_headings_lead_somewhere():
    links = [
        (page.name, page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in LINKED_HEADING.findall(text_of(page))
    ]
    assert links
    assert [link for link in links if link[2] not in anchors_of(link[1])] == []


def test_the_api_reference_is_up_to_date():
    assert text_of(ROOT / "docs" / "api.md") == reference(), "run tests.write_api_reference"
