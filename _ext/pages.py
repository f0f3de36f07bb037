"""Turns what reads well in Jupyter into what reads well as a page, and mends the theme."""

import re
from pathlib import Path

import nbformat
from docutils import nodes

TAG = re.compile(r"\\tag\{(\d+\.\d+)\}")
CHECK = re.compile(r"^✓ \((\d+\.\d+)\) (.*)$", re.MULTILINE)


def anchor(kind, number):
    return f"{kind}-{number.replace('.', '-')}"


def mark_up(app, doctree):
    for block in doctree.findall(nodes.math_block):
        if tag := TAG.search(block.astext()):
            # Sphinx would wrap several lines in `split`, where MathJax allows no tag.
            block["nowrap"] = True
            block[:] = [nodes.Text(rf"\[{block.astext()}\]")]
            block["ids"].append(anchor("equation", tag[1]))
    checked = set()
    for block in doctree.findall(nodes.literal_block):
        if "stream" in block["classes"]:
            numbers = {number for number, _ in CHECK.findall(block.astext())} - checked
            block["ids"] += [anchor("check", number) for number in sorted(numbers)]
            checked |= numbers
    for paragraph in doctree.findall(nodes.paragraph):
        lead = paragraph.next_node(nodes.strong)
        if lead and re.fullmatch(r"Figure [\d.]+", lead.astext()):
            paragraph["classes"].append("figure-caption")


def describe_figures(app, doctree):
    """`nngp.book.show` stores alt text with the output, where MyST-NB does not look for it."""
    path = Path(app.env.doc2path(app.env.docname))
    if path.suffix == ".ipynb":
        outputs = [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", [])]
        figures = [out for out in outputs if "image/png" in out.get("data", {})]
        for image, figure in zip(doctree.findall(nodes.image), figures, strict=True):
            image["alt"] = figure.metadata["image/png"]["alt"]


def drop_thebe(app, pagename, templatename, context, doctree):
    """The book runs no live kernel, and Thebe's script is declared twice on every page."""
    scripts = context.get("script_files", [])
    scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename}{s.attributes}".lower()]


def setup(app):
    app.connect("doctree-read", mark_up)
    app.connect("doctree-read", describe_figures)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True}
