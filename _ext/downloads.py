"""Makes each downloadable notebook install the package, and links to it from its page.

The first cell carries the wheel itself, so it needs no URL and matches the chapter exactly.
"""

import base64
import os
import tempfile
import textwrap
from html import escape
from pathlib import Path
from urllib.parse import quote

import nbformat
from hatchling.builders.wheel import WheelBuilder

BRANCH = "gh-pages"  # Where the workflow publishes the built site.
INSTALL = """\
# @title Run this first: it installs the nngp package that this chapter was built with
import base64, pathlib, subprocess, sys, tempfile

wheel = pathlib.Path(tempfile.mkdtemp(), "{name}")
wheel.write_bytes(base64.b64decode('''
{data}
'''))
# First the package alone, over any other copy, then whatever it needs that is missing.
for arguments in (["--force-reinstall", "--no-deps", str(wheel)], [f"{{wheel}}[book]"]):
    command = [sys.executable, "-m", "pip", "install", "--quiet", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)"""


def install_cell(project):
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(next(WheelBuilder(project).build(directory=folder, versions=["standard"])))
        data = "\n".join(textwrap.wrap(base64.b64encode(wheel.read_bytes()).decode(), 4000))
    folded = {"cellView": "form", "jupyter": {"source_hidden": True}}
    source = INSTALL.format(name=wheel.name, data=data)
    return nbformat.v4.new_code_cell(source, id="install", metadata=folded)


def write_notebooks(app, error):
    if error or app.builder.name != "html":
        return
    cell = install_cell(str(app.srcdir))
    for name in app.env.found_docs:
        if name.startswith("notebooks/"):
            notebook = nbformat.read(app.env.doc2path(name), as_version=4)
            notebook.cells.insert(0, cell)
            nbformat.write(notebook, Path(app.outdir, "_sources", f"{name}.ipynb"))


def add_buttons(app, pagename, templatename, context, doctree):
    if not pagename.startswith("notebooks/"):
        return
    path = f"_sources/{pagename}.ipynb"
    buttons = f'<a href="../{path}" download>Download the notebook</a>'
    if app.config.github_repository:
        repository = quote(app.config.github_repository)
        url = f"https://colab.research.google.com/github/{repository}/blob/{BRANCH}/{path}"
        buttons += f'<a href="{escape(url)}">Open in Colab</a>'
    bar = f'</h1><p class="notebook-buttons">{buttons}</p>'
    context["body"] = context["body"].replace("</h1>", bar, 1)


def setup(app):
    app.add_config_value("github_repository", os.environ.get("GITHUB_REPOSITORY", ""), "html")
    app.connect("html-page-context", add_buttons)
    app.connect("build-finished", write_notebooks)
    return {"parallel_read_safe": True}
