"""MkDocs hooks. They run every example, and add the course, the reference and the code's notes."""

import html
import os
import re
import sys
from functools import cache
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

# MkDocs loads this file by its path, and restores `sys.path` afterwards.
sys.path.insert(0, str(Path(__file__).parents[1]))

from manual.lessons import run_lesson
from manual.names import PUBLIC
from manual.pages import run_page
from manual.reference import page_of, reference_page
from manual.running import ROOT

DOCS = ROOT / "docs"
LESSONS = {path: f"course/{path.stem}.md" for path in sorted(ROOT.glob("examples/course/*.py"))}
NOTES = {
    path: f"internals/{path.parent.name}.md"
    for path in sorted(ROOT.glob("src/tightfit/*/README.md"))
}
# The files outside docs/ that the site shows, and where.
ADDRESSES = {
    **LESSONS,
    **NOTES,
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "examples" / "README.md": "examples.md",
}
SOURCES = {address: path for path, address in ADDRESSES.items()}
_FENCED_OR_HEADING = r"^```.*?^```|^#[^\n]*"
_LINK = re.compile(rf"{_FENCED_OR_HEADING}|(?<=\]\()(?P<file>[\w./-]+)(?=[#)])", re.M | re.S)
_NAME = re.compile(rf"{_FENCED_OR_HEADING}|\[[^\]]*\]\(|`(?P<name>[^`\n]+)`", re.M | re.S)
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_config(config: MkDocsConfig) -> None:
    """Fill the sections that mkdocs.yml leaves for the pages made here."""
    made = {
        "Course": list(LESSONS.values()),
        "Every name": [page_of(name) for name in sorted(PUBLIC, key=lambda name: "." in name)],
        "How it works": list(NOTES.values()),
    }

    def fill(entries: list) -> None:
        for entry in entries:
            for title, inner in entry.items() if isinstance(entry, dict) else ():
                if isinstance(inner, list):
                    fill(inner)
                    inner += made.get(title, [])

    fill(config.nav)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    contents: dict[str, str | bytes] = {page_of(name): reference_page(name) for name in PUBLIC}
    for path, address in ADDRESSES.items():
        contents[address] = path.read_text(encoding="utf-8")
        if path in LESSONS:
            contents[address], pictures = _run(path, contents[address])
            contents |= {f"course/{name}": png for name, png in pictures.items()}
    for address, content in contents.items():
        files.append(File.generated(config, address, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    address = page.file.src_uri
    source = SOURCES.get(address, DOCS / address)
    if source.suffix == ".md" and source.exists():
        markdown, _pictures = _run(source, markdown)

    def relative(target: str | Path) -> str:
        return Path(os.path.relpath(DOCS / target, (DOCS / address).parent)).as_posix()

    def moved(link: re.Match[str]) -> str:
        if not link["file"] or (source in LESSONS and link["file"].endswith(".png")):
            return link[0]
        target = (source.parent / link["file"]).resolve()
        return relative(ADDRESSES.get(target, target))

    def linked(span: re.Match[str]) -> str:
        is_public = span["name"] in PUBLIC
        return f"[{span[0]}]({relative(page_of(span['name']))})" if is_public else span[0]

    return _NAME.sub(linked, _LINK.sub(moved, markdown))


def on_page_content(content: str, **_: object) -> str:
    """Browsers typeset MathML themselves, so the site needs no script from elsewhere."""

    def typeset(formula: re.Match[str]) -> str:
        display = "block" if formula[1] == "div" else "inline"
        mathml = convert(html.unescape(formula[2]).strip(), display=display)
        # Of a norm's two bars, only the one with no exponent would grow to the formula's height.
        return mathml.replace("<mo>&#x02016;", '<mo stretchy="false">&#x02016;')

    return _FORMULA.sub(typeset, content)


@cache
def _run(path: Path, text: str) -> tuple[str, dict]:
    """`mkdocs serve` runs a file's examples again only if its `text` has changed."""
    return run_lesson(path) if path in LESSONS else run_page(path)
