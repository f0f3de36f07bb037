"""`nngp.book`: a check must be able to fail, and print figures must follow probml-utils."""

import json
import re
import sys
from base64 import b64decode
from html import unescape
from unittest.mock import Mock
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp
from IPython.core.events import EventManager, available_events

from nngp.book import Line, Panel, check, latexify, savefig, show, slider

t = sp.symbols("t", real=True)
draws = np.random.default_rng(0).normal(size=10_000)
TRUE_AND_FALSE = [
    (check.symbolic, (sp.sin(2 * t), 2 * sp.sin(t) * sp.cos(t)), (sp.sin(t), -sp.sin(t))),
    (check.symbolic, (t, t + 0, 2 * t - t), (t, t + 1, t)),
    (check.symbolic, (sp.eye(2) * t, sp.diag(t, t)), (sp.eye(2), sp.ones(2))),
    (check.numeric, ([1, 2], [1, 2 + 1e-12]), ([1, 2], [1, 2 + 1e-6])),
    (check.numeric, (1j, 1j, 1j), (1j, 1j, -1j)),
    (check.at_most, ([0, 1], 1, 2), ([0, 1.001], 1, 2)),
    (check.monte_carlo, (draws**2, 1), (draws**2, 1.2)),
]


@pytest.mark.parametrize(("method", "true", "false"), TRUE_AND_FALSE)
def test_a_check_prints_when_true_and_raises_when_false(method, true, false, capsys):
    method("4.1", *true)
    assert capsys.readouterr().out.startswith("✓ (4.1) holds")
    with pytest.raises(AssertionError, match=r"^\(4\.1\) fails: .* off by"):
        method("4.1", *false)
    assert not capsys.readouterr().out


def test_a_failure_says_what_differed_and_by_how_much():
    with pytest.raises(AssertionError) as error:
        check.numeric("4.1", [1, 2, 3], [1, 2, 3], [1.1, 2.5, 3])
    assert str(error.value) == (
        "(4.1) fails: in link 2, at entry [1], the left is 2 and the right is 2.5,"
        " off by 0.5 where 1e-09 is allowed"
    )


@pytest.mark.parametrize(
    ("method", "sides"),
    [
        (check.numeric, (np.nan, np.nan)),
        (check.at_most, ([0, 1], [1, np.inf])),
        (check.monte_carlo, ([1.0], 1)),
        (check.refuted, (np.nan, 1)),
        (check.symbolic, (sp.atan(sp.S(1) / 2) + sp.atan(sp.S(1) / 3), sp.pi / 4)),  # It is true.
    ],
)
def test_a_check_that_cannot_decide_says_so(method, sides, capsys):
    with pytest.raises(check.Undecided, match=r"^\(4\.1\) cannot be decided"):
        method("4.1", *sides)
    assert not capsys.readouterr().out


def test_a_pitfall_must_really_fail(capsys):
    check.refuted("one is two", 1, 2)
    assert capsys.readouterr().out == '✗ "one is two" is false: off by 1\n'
    with pytest.raises(AssertionError):
        check.refuted("one is one", 1, 1)


def test_sides_do_not_broadcast():
    with pytest.raises(ValueError, match="shapes"):
        check.numeric("4.1", np.zeros(3), np.zeros((3, 1)))


@pytest.fixture
def printing(monkeypatch, tmp_path):
    """A figure in an empty folder, with none of the variables set and no probml-utils."""
    for name in ["LATEXIFY", "FIG_DIR", "DUAL_SAVE"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setitem(sys.modules, "probml_utils", None)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    with plt.rc_context():
        plt.plot([0, 1])
        yield monkeypatch
    plt.close("all")


def test_silent_when_the_variables_are_unset(printing, tmp_path, capsys):
    before = list(plt.rcParams["figure.figsize"])
    latexify(fig_height=2)
    savefig("nngp2")
    assert plt.rcParams["figure.figsize"] == before
    assert not list(tmp_path.iterdir()) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ([], ["nngp2.pdf"]),
        (["LATEXIFY"], ["nngp2_latexified.pdf"]),
        (["DUAL_SAVE"], ["nngp2.pdf", "nngp2.png"]),
    ],
)
def test_saves_without_probml_utils(printing, tmp_path, variables, files):
    for name in ["FIG_DIR", *variables]:
        printing.setenv(name, "figures")
    savefig("nngp2")
    assert sorted(path.name for path in (tmp_path / "figures").iterdir()) == files


def test_latexify_sizes_the_figure(printing):
    printing.setenv("LATEXIFY", "1")
    latexify(width_scale_factor=2)
    assert plt.rcParams["figure.figsize"] == [3, 1.5]


def test_hands_over_to_probml_utils(printing, tmp_path, capsys):
    (tmp_path / "probml_utils.py").write_text(
        "calls = []\n"
        "def latexify(**k): calls.append(k['fig_height'])\n"
        "def savefig(name, **k): calls.append(name); print('saving image to', name)"
    )
    printing.syspath_prepend(tmp_path)
    del sys.modules["probml_utils"]
    printing.setenv("LATEXIFY", "1")
    printing.setenv("FIG_DIR", "figures")
    latexify(fig_height=2)
    savefig("nngp3")
    assert sys.modules["probml_utils"].calls == [2, "nngp3"]
    assert not capsys.readouterr().out and not (tmp_path / "figures").exists()
    assert "amssymb" in plt.rcParams["text.latex.preamble"]


@pytest.mark.parametrize("edited", [False, True])
def test_a_line_added_after_show_changes_the_picture(printing, edited):
    shell, display, axes = Mock(), Mock(), plt.gca()
    shell.events = EventManager(shell, available_events)
    printing.setattr("nngp.book._figures.get_ipython", lambda: shell)
    printing.setattr("nngp.book._figures.display", display)
    show("A line.")
    if edited:
        axes.set_xlim(0, 5)
    shell.events.trigger("post_execute")
    pictures = display.call_args_list + display.return_value.update.call_args_list
    assert len(pictures) == len({call.args[0].data for call in pictures}) == 1 + edited
    assert not plt.get_fignums() and not shell.events.callbacks["post_execute"]


def test_a_slider_leaves_a_picture_of_its_starting_frame(monkeypatch):
    shown = []
    monkeypatch.setattr("nngp.book._slider.display", shown.append)
    x = np.array([0.0, 1.0])
    panels = [Panel("a < b", "x", x, (0, 4), [Line("a & b")])]
    slider({"a": [1, 2], "b": [0, 1]}, panels, lambda a, b: [[a * x + b]], alt="", start=[2, 0])
    svg = ElementTree.fromstring(b64decode(re.search('base64,([^"]*)', shown[0].data)[1]))
    axes = svg.find(".//{*}svg")
    width, height = float(axes.get("width")), float(axes.get("height"))
    assert axes[0].get("d") == f"M0.0 {height} {width} {height / 2}"
    assert all(words in "".join(svg.itertext()) for words in ["a < b", "a & b", "a: 2, b: 0"])


def test_a_slider_stores_its_frames_and_keeps_text_as_text(monkeypatch):
    shown = []
    monkeypatch.setattr("nngp.book._slider.display", shown.append)
    x, title = np.array([0.0, 1.0]), '</div><b class="x">a < b'
    panels = [Panel(title, "x", x, (0, 2), [Line(), Line()])]
    slider({"slope": [1, 2]}, panels, lambda slope: [[slope * x, x]], alt=title)
    figure = json.loads(unescape(re.search('data-figure="([^"]*)"', shown[0].data)[1]))
    assert figure["curves"] == [[0, 500], [0, 1000]]
    assert figure["frames"] == [[[0, 0]], [[1, 0]]]
    assert figure["panels"][0]["title"] == title and "<b " not in shown[0].data
