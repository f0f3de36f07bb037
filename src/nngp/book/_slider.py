"""Figures that the reader can move. Every frame is computed here; the page only redraws."""

import itertools
import json
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from IPython.display import HTML, display
from numpy.typing import ArrayLike

from nngp.book._figures import COLOURS
from nngp.book._still import still


class Line(NamedTuple):
    """How one curve is drawn.

    :param label: its entry in the legend, if it has one.
    :param colour: any CSS colour.
    :param style: "solid", "dashed", "thin", "bars" or "dots".
    """

    label: str = ""
    colour: str = COLOURS["exact"]
    style: str = "solid"


class Panel(NamedTuple):
    """One set of axes.

    :param title: the text above it.
    :param x_label: the text below it.
    :param x: the evenly spaced points at which its curves are given.
    :param y_limits: the bottom and the top of the axes.
    :param lines: how each of its curves is drawn.
    :param square: draw it square and without axes, as a diagram.
    """

    title: str
    x_label: str
    x: ArrayLike
    y_limits: tuple[float, float]
    lines: Sequence[Line]
    square: bool = False


def _thousandths(values: ArrayLike, low: float, high: float) -> tuple[int, ...]:
    """Whole thousandths of an axis, which are the same on any processor."""
    shares = 1000 * (np.asarray(values) - low) / (high - low)
    # Rounding twice keeps an exact half from falling either way.
    return tuple(shares.clip(-1000, 2000).round(3).round().astype(int).tolist())


def _curve(panel: Panel, curve: ArrayLike) -> tuple:
    values, x = np.asarray(curve, float), np.asarray(panel.x, float)
    is_pair = values.ndim == 2 and len(values) == 2
    if not ((is_pair or values.shape == x.shape) and np.isfinite(values).all()):
        raise ValueError(f'Each curve of "{panel.title}" needs one finite value for each x.')
    if is_pair:
        return _thousandths(values[0], x[0], x[-1]), _thousandths(values[1], *panel.y_limits)
    return _thousandths(values, *panel.y_limits)


def _axes(panel: Panel) -> dict[str, Any]:
    x = np.asarray(panel.x, float)
    if not np.allclose(x, np.linspace(x[0], x[-1], len(x))):
        raise ValueError(f'The x of "{panel.title}" must be evenly spaced.')
    # Black would vanish on a dark page, so it follows the colour of the text.
    ink = {COLOURS["exact"]: "currentColor"}
    return panel._asdict() | {
        "x": x[[0, -1]].round(6).tolist(),
        "lines": [(label, ink.get(colour, colour), style) for label, colour, style in panel.lines],
    }


def _html(figure: dict[str, Any], alt: str) -> str:
    """The script replaces the picture. A viewer that strips scripts strips <svg>, but not <img>."""
    data = escape(json.dumps(figure, separators=(",", ":")))
    source = f"data:image/svg+xml;base64,{b64encode(still(figure).encode()).decode()}"
    picture = f'<img alt="{escape(alt)}" src="{source}">'
    script = files(__package__).joinpath("slider.js").read_text(encoding="utf-8")
    return f'<div class="nngp-slider" data-figure="{data}">{picture}</div><script>{script}</script>'


def slider(
    controls: Mapping[str, Sequence],
    panels: Sequence[Panel],
    frame: Callable[..., Sequence[Sequence[ArrayLike]]],
    *,
    alt: str,
    start: Sequence | None = None,
) -> None:
    """Display panels of curves, with one slider for each control.

    :param controls: each slider's label, and the values that it steps through.
    :param panels: the sets of axes. Up to three fit on a phone together with the sliders.
    :param frame: takes one value for each control, and returns each panel's list of curves.
        A curve is its heights at the panel's x, or a pair (xs, ys) of its own.
    :param alt: describes the figure to those who cannot see it.
    :param start: the values shown first, and where scripts do not run. The default is each
        control's first.
    """
    curves: dict[tuple, int] = {}  # A curve that several frames share is stored once.
    frames = [
        [
            [
                curves.setdefault(_curve(panel, curve), len(curves))
                for _, curve in zip(panel.lines, drawn, strict=True)
            ]
            for panel, drawn in zip(panels, frame(*setting), strict=True)
        ]
        for setting in itertools.product(*controls.values())
    ]
    firsts = start or [values[0] for values in controls.values()]
    figure = {
        "controls": [
            {"label": label, "values": list(map(str, values)), "start": list(values).index(first)}
            for (label, values), first in zip(controls.items(), firsts, strict=True)
        ],
        "panels": list(map(_axes, panels)),
        "frames": frames,
        "curves": list(curves),
    }
    display(HTML(_html(figure, alt)))
