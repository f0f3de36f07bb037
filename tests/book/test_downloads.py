"""The notebooks that a reader downloads, or opens in Colab."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
CHAPTERS = [f"notebooks/{path.stem}" for path in sorted(ROOT.glob("notebooks/*.ipynb"))]
LINK = re.compile(r"\]\(([^()\s]*)\)")


def read(path):
    return nbformat.read(path, as_version=4)


def of_type(kind, cells):
    return [cell for cell in cells if cell.cell_type == kind]


def prose(cells):
    return "\n".join(cell.source for cell in of_type("markdown", cells))


@pytest.mark.parametrize("by", ["file", "http"])
def test_the_button_and_the_menu_save_the_file(site, reader, by):
    page = reader.open(f"{CHAPTERS[0]}.html", by=by)
    for steps in [["Download the notebook"], ["Download this page", ".ipynb"]]:
        with page.expect_download() as saving:
            if len(steps) > 1:
                page.get_by_label(steps[0]).click()
            page.get_by_text(steps[-1], exact=True).click()
        served = site / f"_sources/{CHAPTERS[0]}.ipynb"
        assert saving.value.suggested_filename == served.name
        assert saving.value.path().read_bytes() == served.read_bytes()


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_download_is_the_chapter_after_a_cell_that_installs_the_package(site, parsed, name):
    download, chapter = read(site / f"_sources/{name}.ipynb"), read(ROOT / f"{name}.ipynb").cells
    nbformat.validate(download)
    install, *cells = download.cells
    assert of_type("code", cells) == of_type("code", chapter)

    def words(cells):
        text = re.sub(r"</?(details|summary)>", " ", LINK.sub("", prose(cells)))
        return re.findall(r"[^\s#*.\[\]]+", re.sub(r"[\[\]]", "", text))

    assert words(cells) == words(chapter)
    assert all(link.startswith("https://") for link in LINK.findall(prose(cells)))
    assert re.search(r"nngp-[\d.]+-py3-none-any\.whl", install.source)
    compile(install.source, name, "exec")
    buttons = parsed(f"{name}.html").select("a[href*='colab.research']")
    assert len(buttons) == bool(os.environ.get("GITHUB_REPOSITORY"))


@pytest.mark.parametrize(
    ("pip", "uv", "starts"),
    [
        (True, "uv", ["python -m pip install"] * 2),
        (None, "uv", ["uv pip install --python python"] * 2),
        (None, None, ["python -m ensurepip", *["python -m pip install"] * 2]),
    ],
)
def test_the_install_cell_needs_no_pip(site, monkeypatch, tmp_path, pip, uv, starts):
    source = read(site / f"_sources/{CHAPTERS[0]}.ipynb").cells[0].source
    run = Mock(return_value=Mock(returncode=0))
    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.find_spec", lambda name: pip)
        patch.setattr("shutil.which", lambda name: uv)
        patch.setattr("subprocess.run", run)
        patch.setattr("sys.executable", "python")
        patch.setattr("tempfile.tempdir", str(tmp_path))
        exec(source, {})
    commands = [" ".join(call.args[0]) for call in run.call_args_list]
    assert [command.partition(" --quiet")[0] for command in commands] == starts


@pytest.mark.parametrize("name", CHAPTERS)
def test_the_folded_sections_hide_the_solutions_and_nothing_else(site, name):
    download, chapter = read(site / f"_sources/{name}.ipynb"), read(ROOT / f"{name}.ipynb").cells
    hidden, depth = [], None
    for cell in download.cells:
        level = len(re.match("#*", cell.source)[0]) if cell.cell_type == "markdown" else 0
        if level and depth and level <= depth:
            depth = None
        if depth:
            hidden.append(cell)
        in_colab = cell.metadata.get("id") in download.metadata.colab.collapsed_sections
        assert in_colab == cell.metadata.get("jp-MarkdownHeadingCollapsed", False)
        depth = level if in_colab else depth
    answers = re.findall(r"Solution</summary>(.*?)</details>", prose(chapter), re.DOTALL)
    assert len(download.metadata.colab.collapsed_sections) == len(answers)
    formulae = [
        re.findall(r"\$\$?([^$]+)\$\$?", text) for text in (prose(hidden), "".join(answers))
    ]
    assert formulae[0] == formulae[1]
    folded = [cell.id for cell in chapter if cell.metadata.get("collapsed")]
    assert [cell.id for cell in of_type("code", hidden)] == folded


def test_colab_buttons_and_links_take_the_repository_from_the_environment(tmp_path):
    """A book of one page is enough, and takes seconds."""
    name, source, output = CHAPTERS[0], tmp_path / "book", tmp_path / "html"
    shutil.copytree(ROOT / "src", source / "src")
    (source / "notebooks").mkdir()
    for path in ["pyproject.toml", "README.md", f"{name}.ipynb"]:
        shutil.copy(ROOT / path, source / path)
    settings = ["extensions=myst_nb,downloads", "nb_execution_mode=off", f"root_doc={name}"]
    options = [f"-D{setting}" for setting in [*settings, "exclude_patterns=README.md"]]
    variables = {"GITHUB_REPOSITORY": "Owner/name", "PYTHONPATH": str(ROOT / "_ext")}
    command = [sys.executable, "-m", "sphinx", "-Q", "-C", *options, source, output]
    subprocess.run(command, env=os.environ | variables, check=True)

    prefix = "https://colab.research.google.com/github/Owner/name/blob/colab/"
    (path,) = re.findall(f'href="{prefix}([^"]*)"', (output / f"{name}.html").read_text("utf-8"))
    cells = read(output / "_sources" / path).cells  # The workflow makes this folder the branch.
    assert cells[0].id == "install"
    written = LINK.findall(prose(read(ROOT / f"{name}.ipynb").cells))
    pages = [link.partition("#")[0] for link in written if not link.startswith(("https:", "#"))]
    assert pages
    for page in pages:
        target = (ROOT / "notebooks" / page).resolve().relative_to(ROOT.resolve())
        assert f"](https://owner.github.io/name/{target.with_suffix('.html')}" in prose(cells)
