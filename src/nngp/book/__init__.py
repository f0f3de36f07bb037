"""What the chapters share: checks, a figure style, and figures that the reader can move."""

from nngp.book import check
from nngp.book._figures import COLOURS, SHADES, latexify, savefig, show, use_style
from nngp.book._sketchpad import sketchpad
from nngp.book._slider import Line, Panel, slider
from nngp.book._typeset.bindings import Between, Law, Simulated, Whole

__all__ = [
    "COLOURS",
    "SHADES",
    "Between",
    "Law",
    "Line",
    "Panel",
    "Simulated",
    "Whole",
    "check",
    "latexify",
    "savefig",
    "show",
    "sketchpad",
    "slider",
    "use_style",
]
