"""One style for every figure, and the probml-utils protocol for figures in print."""

import os
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from cycler import cycler
from IPython.core.getipython import get_ipython
from IPython.display import Image, display
from matplotlib.figure import Figure

#: One colour for each activation, each named kernel and three roles, for light and dark pages.
COLOURS = {
    "sin": "#1f77c4",
    "sincos": "#12a089",
    "triangle": "#e08a00",
    "periodic_relu": "#c2569e",
    "erf": "#7d62d1",
    "relu": "#d6452f",
    "step": "#96704a",
    "bump": "#7f9a1e",
    "matern12": "#4a5fb5",
    "matern32": "#2b93b6",
    "matern52": "#45b08c",
    "rbf": "#8fae2f",
    "exact": "#222222",
    "data": "#222222",
    "guide": "#8d939a",
}
#: For an ordered family of curves, such as widths or scales: light to dark.
SHADES = ["#a9c95b", "#45b08c", "#2b83a6", "#3c4f97", "#3b1b5e"]
_AMS = "\n" + r"\usepackage{amsmath,amssymb}"


def use_style() -> None:
    """Set Matplotlib to the book's style."""
    plt.rc("figure", figsize=(6.6, 3.0), facecolor="white", dpi=100)
    plt.rc("figure.constrained_layout", use=True)
    plt.rc("font", size=11)
    apart = cycler(color=[SHADES[i] for i in (3, 1, 4, 0, 2)])  # Neighbouring shades look alike.
    plt.rc("axes", titlesize=11, edgecolor="#555555", prop_cycle=apart)
    plt.rc("axes.spines", top=False, right=False)
    plt.rc("xtick", labelsize=10)
    plt.rc("ytick", labelsize=10)
    plt.rc("lines", linewidth=1.7)
    plt.rc("legend", frameon=False, fontsize=10, handlelength=1.6, columnspacing=1.2)


def _picture(figure: Figure, alt: str) -> Image:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=160, metadata={"Software": None})
    figure.stale = False
    # Colab's IPython 7 has no argument `alt`. Later ones put it in the same metadata.
    return Image(png.getvalue(), width=round(100 * figure.get_figwidth()), metadata={"alt": alt})


def show(alt: str) -> None:
    """Display the current figure and close it. What the cell then does to its axes is shown too.

    :param alt: describes the figure to those who cannot see it.
    """
    figure, shell = plt.gcf(), get_ipython()
    shown = display(_picture(figure, alt), display_id=True)
    plt.close(figure)
    if shell is None:
        return

    # A reader adds a line at the end of the cell, which is after this call.
    def redraw() -> None:
        shell.events.unregister("post_execute", redraw)
        if figure.stale:
            shown.update(_picture(figure, alt))

    shell.events.register("post_execute", redraw)


def latexify(
    width_scale_factor: float = 1,
    height_scale_factor: float = 1,
    fig_width: float | None = None,
    fig_height: float | None = None,
    font_size: float = 9,
) -> None:
    """If LATEXIFY is set, size figures for a printed page. probml-utils also sets them in LaTeX.

    :param width_scale_factor: divides the page's width of 6 inches.
    :param height_scale_factor: divides the default height of 1.5 inches.
    :param fig_width: the width in inches, in place of `width_scale_factor`.
    :param fig_height: the height in inches, in place of `height_scale_factor`.
    :param font_size: the size of all type, in points.
    """
    if "LATEXIFY" not in os.environ:
        return
    size = fig_width or 6 / width_scale_factor, fig_height or 1.5 / height_scale_factor
    if find_spec("probml_utils"):
        import_module("probml_utils").latexify(
            fig_width=size[0], fig_height=size[1], font_size=font_size
        )
        # Matplotlib's own maths knows \mathbb and \text, and bare LaTeX does not.
        if _AMS not in plt.rcParams["text.latex.preamble"]:
            plt.rcParams["text.latex.preamble"] += _AMS
        return
    plt.rc("figure", figsize=size)
    plt.rc("font", size=font_size, family="serif")
    plt.rc("axes", titlesize=font_size)
    plt.rc("xtick", labelsize=font_size)
    plt.rc("ytick", labelsize=font_size)
    plt.rc("legend", fontsize=font_size)


def savefig(name: str, **options: Any) -> None:
    """If FIG_DIR is set, save the current figure there as a PDF, and as a PNG if DUAL_SAVE is.

    :param name: the file's name, without a suffix.
    :param options: passed on to Matplotlib's `savefig`, or to probml-utils' if that is installed.
    """
    if "FIG_DIR" not in os.environ:
        return
    if find_spec("probml_utils"):
        # The book's figures lay themselves out, and tight_layout would undo that.
        options = {"tight_layout": False, **options}
        with redirect_stdout(StringIO()):  # It prints the path, which a notebook would store.
            import_module("probml_utils").savefig(name, **options)
        return
    folder = Path(os.environ["FIG_DIR"])
    folder.mkdir(parents=True, exist_ok=True)
    stem = name + "_latexified" * ("LATEXIFY" in os.environ)
    for suffix in ["pdf", "png"] if "DUAL_SAVE" in os.environ else ["pdf"]:
        plt.savefig(folder / f"{stem}.{suffix}", **options)
