"""Writes the index of results from the chapters' equations and their stored checks."""

import re
from pathlib import Path

import nbformat
from pages import CHECK, TAG, anchor

PAGE = "docs/results"


def entries(path):
    cells = nbformat.read(path, as_version=4).cells
    printed = "".join(out.get("text", "") for cell in cells for out in cell.get("outputs", []))
    verdicts = dict(reversed(CHECK.findall(printed)))
    prose = "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    page, section = f"../notebooks/{path.stem}.html", None
    if TAG.search(prose):
        yield "## " + re.search(r"^# (.*)", prose, re.MULTILINE)[1]
    for heading, maths in re.findall(r"^##+ ([^\n]*)|\$\$(.*?)\$\$", prose, re.M | re.S):
        section = heading or section
        if tag := TAG.search(maths):
            if section:
                yield f"**{section}**"
            number, section = tag[1], None
            yield "$$\n" + re.sub(r"^> ?", "", maths, flags=re.M).strip() + "\n$$"
            yield (
                f'<p class="result-links"><a href="{page}#{anchor("equation", number)}">'
                f'Derivation of ({number})</a> · <a href="{page}#{anchor("check", number)}">'
                f"Check</a>: {verdicts[number]}</p>"
            )


def append_index(app, docname, source):
    if docname == PAGE:
        for path in sorted(Path(app.srcdir, "notebooks").glob("*.ipynb")):
            app.env.note_dependency(str(path))
            source[0] += "\n\n" + "\n\n".join(entries(path))


def setup(app):
    app.connect("source-read", append_index)
    return {"parallel_read_safe": True}
