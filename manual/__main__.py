"""Run the examples of the files named, and write their output and pictures into the manual.

`python -m manual docs/guide/bayes.md` rewrites that page in place. A script of the course gives a
page in `build/course`.
"""

import sys
from pathlib import Path

from manual.lessons import run_lesson
from manual.pages import run_page
from manual.running import ROOT

for path in [Path(name).resolve() for name in sys.argv[1:]]:
    if path.suffix == ".py":
        page = ROOT / "build" / "course" / f"{path.stem}.md"
        text, named = run_lesson(path)
        pictures = {page.with_name(name): png for name, png in named.items()}
    else:
        page, (text, pictures) = path, run_page(path)
    for file, content in {page: text.encode(), **pictures}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        print(file)
