"""Running a Markdown page's examples, to put their output and pictures after them."""

import re
from pathlib import Path

from manual.running import readers_folder, run_command, run_python

_EXAMPLE = re.compile(
    r"^```console\n(?P<commands>.*?)^```\n"
    r"|^```python\n(?P<code>.*?)^```\n(?:\n```text\n.*?^```\n)?"
    r"(?P<image>\n!\[[^\]]*\]\((?P<picture>[^)]*)\))?",
    re.MULTILINE | re.DOTALL,
)


def run_page(path: Path) -> tuple[str, dict[Path, bytes]]:
    """The page's text with fresh output, and the pictures that it links to.

    Its blocks run in order, and share their names and their folder.
    """
    text, names, pictures = path.read_text(encoding="utf-8"), {"__name__": "__main__"}, {}

    def with_output(example: re.Match[str]) -> str:
        line = text.count("\n", 0, example.start()) + 1
        if example["commands"]:
            return f"```console\n{_transcript(example['commands'], f'{path}:{line}')}```\n"
        printed, drawn = run_python(example["code"], path, line, names)
        if len(drawn) != bool(example["picture"]):
            raise ValueError(f"{path}:{line} draws {len(drawn)} figures. Link one after its block.")
        if drawn:
            pictures[(path.parent / example["picture"]).resolve()] = drawn[0].png
        return code_and_output(example["code"], printed) + (example["image"] or "")

    with readers_folder():
        return _EXAMPLE.sub(with_output, text), pictures


def code_and_output(code: str, printed: str) -> str:
    return f"```python\n{code}```\n" + (f"\n```text\n{printed}```\n" if printed else "")


def _transcript(block: str, place: str) -> str:
    """A command may fail only where the page already shows its exit status."""
    parts = []
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, shown = re.split(r"(?<!\\)\n", entry, maxsplit=1)
        printed, status = run_command(command)
        ending = f"[exit status {status}]\n" if status else ""
        if not shown.endswith(ending) or ("[exit status" in shown and not status):
            raise ValueError(f"{place}: `{command}` has exit status {status}.\n{printed}")
        parts.append(f"$ {command}\n{printed}{ending}")
    return "".join(parts)
