"""Running a script of the course, to make a page of its cells, output and pictures."""

import re
from pathlib import Path

from manual.pages import code_and_output
from manual.running import readers_folder, run_python

_CELL = re.compile(r"^# %%(?P<kind>[^\n]*)\n(?P<body>.*?)(?=^# %%|\Z)", re.MULTILINE | re.DOTALL)


def run_lesson(path: Path) -> tuple[str, dict[str, bytes]]:
    """The lesson as Markdown, and its pictures by their file names."""
    text = path.read_text(encoding="utf-8")
    names, parts, pictures = {"__name__": "__main__", "__file__": str(path)}, [], {}
    with readers_folder():
        for cell in _CELL.finditer(text):
            if "[markdown]" in cell["kind"]:
                parts.append(re.sub(r"^# ?", "", cell["body"], flags=re.MULTILINE).strip() + "\n")
                continue
            line = text.count("\n", 0, cell.start("body"))
            printed, drawn = run_python(cell["body"], path, line, names)
            parts.append(code_and_output(cell["body"].strip() + "\n", printed))
            for picture in drawn:
                name = f"{path.stem}-{len(pictures) + 1}.png"
                pictures[name] = picture.png
                title = re.sub(r"[][$\\]", "", picture.title)
                parts.append(f"![{title}]({name})\n")
    return "\n".join(parts), pictures
