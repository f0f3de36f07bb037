"""The book's promise, held against the stored notebooks. nbval then vouches for their outputs."""

import re
import sys
from pathlib import Path

import nbformat
import pytest

CHAPTERS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
DISPLAY = re.compile(r"\$\$(.*?)\$\$", re.DOTALL)
TAG = re.compile(r"\\tag\{(\d+\.\d+)\}")
CHECK = re.compile(r"^✓ \((\d+\.\d+)\) holds", re.MULTILINE)


class Chapter:
    def __init__(self, path):
        self.number = int(path.name[:2])
        self.cells = nbformat.read(path, as_version=4).cells
        self.code = [cell for cell in self.cells if cell.cell_type == "code"]
        self.prose = "\n\n".join(c.source for c in self.cells if c.cell_type == "markdown")
        self.outputs = [output for cell in self.code for output in cell.outputs]
        self.tags = TAG.findall(self.prose)


@pytest.fixture(params=CHAPTERS, ids=lambda path: path.stem)
def chapter(request):
    return Chapter(request.param)


def test_the_front_page_and_every_chapter_are_found():
    assert [Chapter(path).number for path in CHAPTERS] == list(range(13))


def test_runs_from_top_to_bottom_without_complaint(chapter):
    assert [cell.execution_count for cell in chapter.code] == list(range(1, len(chapter.code) + 1))
    assert not [o for o in chapter.outputs if o.output_type == "error" or o.get("name") == "stderr"]
    assert not [cell for cell in chapter.code if "execution" in cell.metadata]


def test_no_cell_is_exempt_from_nbval(chapter):
    for cell in chapter.code:
        assert not re.search(
            "nbval|pytest_validate|raises-exc", f"{cell.source}{cell.metadata}", re.I
        )


def test_every_equation_has_a_check_that_the_reader_can_see(chapter):
    shown = [c for c in chapter.code if "hide-input" not in c.metadata.get("tags", [])]
    printed = "".join(output.get("text", "") for cell in shown for output in cell.outputs)
    assert set(CHECK.findall(printed)) == set(chapter.tags)
    assert not [cell for cell in chapter.code if "✓ (" in cell.source]


def test_equations_are_numbered_in_order(chapter):
    assert chapter.tags == [f"{chapter.number}.{i + 1}" for i in range(len(chapter.tags))]


def test_display_maths_is_a_numbered_claim_or_a_named_definition(chapter):
    displays = DISPLAY.findall(chapter.prose)
    assert not [maths for maths in displays if not TAG.search(maths) and r"\text{(" not in maths]


def test_equations_that_are_cited_exist(chapter):
    known = {tag for path in CHAPTERS for tag in Chapter(path).tags}
    words = re.sub(r"\$[^$]*\$", "", DISPLAY.sub("", chapter.prose))
    assert set(re.findall(r"\(([1-9]\d?\.[1-9]\d?)\)", words)) <= known


def test_every_figure_has_a_numbered_caption(chapter):
    drawn = [
        after.source
        for cell, after in zip(chapter.cells, chapter.cells[1:], strict=False)
        for output in cell.get("outputs", [])
        if {"image/png", "text/html"} & set(output.get("data", {}))
    ]
    assert drawn
    for i, caption in enumerate(drawn):
        assert caption.startswith(f"**Figure {chapter.number}.{i + 1}.**")


def test_says_what_to_do_when_the_package_is_missing(chapter, monkeypatch):
    monkeypatch.setitem(sys.modules, "nngp", None)
    with pytest.raises(ModuleNotFoundError, match="pip install -r requirements.txt"):
        exec(chapter.code[0].source, {})
