"""The manual's links lead somewhere, and it lists every name. The site's build runs its code."""

import re
from pathlib import Path

import pytest

from manual.names import PUBLIC
from manual.pages import run_page

ROOT = Path(__file__).parents[1]
PATTERNS = ("*.md", "docs/**/*.md", "examples/*.md", "examples/course/*.py", "src/**/*.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINKED_FILE = re.compile(r"\]\(([\w./-]+)(?:#[^)]*)?\)")
LINKED_HEADING = re.compile(r"\]\(([\w./-]*)#([^)]*)\)")
LINK_TARGET = re.compile(r"\]\([^)]*\)")
ANY_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^#+ (.*)", re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def test_the_readmes_example_prints_a_certificate():
    assert "```text\nCertified" in run_page(ROOT / "README.md")[0]


def test_running_a_page_replaces_its_output_and_draws_its_picture(tmp_path):
    code = "```python\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nprint(6 * 7)\n```\n"
    rest = "\n```text\n{}\n```\n\n![a line](line.png)\n\n```console\n$ echo {}\n{}\n```\n"
    page = tmp_path / "page.md"
    page.write_text(code + rest.format("stale", "new", "stale"))
    text, pictures = run_page(page)
    assert text == code + rest.format(42, "new", "new")
    assert pictures[tmp_path / "line.png"].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nimport warnings\nwarnings.warn('unconverged')\n```\n", "unconverged"),
        ("```python\nimport matplotlib.pyplot as plt\nplt.figure()\n```\n", "draws 1 figures"),
        ("```console\n$ exit 3\n```\n", "has exit status 3"),
        ("```console\n$ exit 0\n[exit status 1]\n```\n", "has exit status 0"),
    ],
)
def test_an_example_that_goes_wrong_stops_the_build(text, error, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises((ValueError, UserWarning), match=error):
        run_page(tmp_path / "page.md")


def test_python_blocks_need_no_pandas():
    """The tests have it, and an install without extras does not."""
    blocks = [block for page in PAGES for block in PYTHON_BLOCK.findall(text_of(page))]
    assert [block for block in blocks if re.search("pandas|as_frame", block)] == []


def test_links_to_files_lead_somewhere():
    links = [(page, link) for page in PAGES for link in LINKED_FILE.findall(text_of(page))]
    assert [(page, link) for page, link in links if not (page.parent / link).exists()] == []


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


def test_the_reference_lists_every_public_name_and_no_other():
    table = text_of(ROOT / "docs" / "api.md").partition("\n## ")[0].partition("| Family |")[2]
    assert sorted(re.findall(r"`([\w.]+)`", table)) == sorted(PUBLIC)


def test_the_tutorials_and_the_guide_stay_short():
    patterns = ("tutorials/*.md", "guide/*.md", "certificates.md")
    pages = [page for pattern in patterns for page in (ROOT / "docs").glob(pattern)]
    assert sum(len(text_of(page).split()) for page in pages) <= 25_000
