"""Makes a chapter into a notebook that stands alone, in Colab or in any Jupyter.

Its first cell carries the wheel itself, so it needs no URL and matches the chapter exactly.
"""

import base64
import re
import tempfile
import textwrap
from pathlib import Path
from urllib.parse import urljoin

import nbformat
from hatchling.builders.wheel import WheelBuilder

INSTALL = """\
# @title Run this first: it installs the nngp package that this chapter was built with
import base64, importlib.metadata, importlib.util, os
import pathlib, shutil, subprocess, sys, tempfile

wheel = pathlib.Path(tempfile.mkdtemp(), "{name}")
wheel.write_bytes(base64.b64decode('''
{data}
'''))

# An environment that uv made has no pip.
installer = [sys.executable, "-m", "pip", "install"]
if not importlib.util.find_spec("pip"):
    if uv := shutil.which(os.environ.get("UV", "uv")):
        installer = [uv, "pip", "install", "--python", sys.executable]
    else:
        subprocess.run([sys.executable, "-m", "ensurepip"], capture_output=True)

def install(*arguments):
    done = subprocess.run([*installer, "--quiet", *arguments], capture_output=True, text=True)
    return done.stderr if done.returncode else ""

# Left free, pip would take the newest BlackJAX, and replace JAX and NumPy to suit it.
held = [
    f"{{package.name}}=={{package.version}}"
    for package in importlib.metadata.distributions()
    if package.name in ("jax", "jaxlib", "numpy")
]
# First the package alone, over any other copy, then whatever it needs that is missing.
error = install("--force-reinstall", "--no-deps", str(wheel))
if not error and (error := install(f"{{wheel}}[book]", *held)):
    print("Upgrading", *held, "if need be. Restart the kernel afterwards.")
    error = install(f"{{wheel}}[book]")
if error:
    raise RuntimeError(error)
importlib.invalidate_caches()"""
LINK = re.compile(r"\[([^\[\]]*)\]\(([\w./-]+)\.(?:ipynb|md)(#[\w-]+)?\)")
EXERCISE = re.compile(r"^\*\*(\d+\. [^*]+?)\.\*\* *", re.MULTILINE)
SOLUTION = re.compile(r"<details><summary>Solution</summary>(.*?)</details>", re.DOTALL)
SOLUTION_HEADING = "#### Solution"


def install_cell(project):
    with tempfile.TemporaryDirectory() as folder:
        wheel = Path(next(WheelBuilder(project).build(directory=folder, versions=["standard"])))
        data = "\n".join(textwrap.wrap(base64.b64encode(wheel.read_bytes()).decode(), 4000))
    folded = {"cellView": "form", "jupyter": {"source_hidden": True}}
    source = INSTALL.format(name=wheel.name, data=data)
    return nbformat.v4.new_code_cell(source, id="install", metadata=folded)


def relink(text, site):
    """The file has left its neighbours, so a link leads to the published book or is dropped."""

    def replace(link):
        words, path, fragment = link.groups("")
        return f"[{words}]({urljoin(site, f'notebooks/{path}.html')}{fragment})" if site else words

    return LINK.sub(replace, text)


def split_sections(cell, text):
    """Give each heading a cell, and each solution a heading that both Colab and JupyterLab fold.

    Colab has no documented way to fold one output, but a folded section hides them all.
    """
    text = EXERCISE.sub(r"### \1\n\n", text)  # A heading ends the solution before it.
    text = SOLUTION.sub(rf"{SOLUTION_HEADING}\1", text)
    parts = re.split(rf"^(?=##+ )|(?<=^{SOLUTION_HEADING})$", text, flags=re.MULTILINE)
    for i, part in enumerate(filter(None, map(str.strip, parts))):
        name = f"{cell.id}-{i}"
        metadata = {"id": name}  # Colab looks for a cell's id here.
        if part == SOLUTION_HEADING:
            metadata["jp-MarkdownHeadingCollapsed"] = True
        yield nbformat.v4.new_markdown_cell(part, id=name, metadata=metadata)


def stand_alone(path, install, site):
    notebook = nbformat.read(path, as_version=4)
    cells = [install]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cells += split_sections(cell, relink(cell.source, site))
        else:
            cells.append(cell)
    notebook.cells = cells
    solutions = [cell.id for cell in cells if cell.source == SOLUTION_HEADING]
    notebook.metadata["colab"] = {"collapsed_sections": solutions}
    return notebook
