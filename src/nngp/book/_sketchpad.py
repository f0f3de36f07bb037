"""A figure in which the reader draws a wave. Here is its first picture; sketchpad.js goes on."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
from IPython.display import HTML, display
from numpy.typing import ArrayLike

from nngp.book._figures import COLOURS, SHADES
from nngp.book._slider import Line, Panel, _axes, _curve
from nngp.book._still import HEIGHT, TOP, WIDTH, _panel, _text, _ticks

Z = np.pi * (2 * np.arange(256) + 1 - 256) / 256  # Midpoints, so that none is on a jump at 0 or π.
ORDERS, R, X = np.arange(-1, 14), np.linspace(-3, 3, 121), np.linspace(-8, 8, 321)
WIDTHS = [1, 3, 10, 30, 300]
BLUE = Line(colour=COLOURS["sin"])
PANELS = [
    Panel("One period of the wave", "z", Z, (-1.5, 1.5), [BLUE]),
    Panel("Share of power (log₁₀)", "order m", ORDERS, (-4, 0), [BLUE._replace(style="bars")]),
    Panel("Kernel k(r) / k(0)", "r", R, (-0.05, 1.05), [Line(style="dashed"), BLUE]),
    Panel("Two networks", "x", X, (-3.5, 3.5), [Line(colour=c, style="thin") for c in SHADES[1:3]]),
]


def _networks() -> np.ndarray:
    """The w, b and v of each unit of two networks."""
    rng, shape = np.random.default_rng(0), (2, WIDTHS[-1])
    w, b, v = rng.normal(size=shape), rng.uniform(-np.pi, np.pi, shape), rng.normal(size=shape)
    return np.stack([w, b, v], axis=-1).round(3)


def _frame(heights: np.ndarray, networks: np.ndarray) -> list[list[np.ndarray]]:
    """Each panel's curves, as `frame` in sketchpad.js computes them."""
    mean_square = np.mean(heights**2) or 1.0
    shares = np.abs(np.fft.rfft(heights) / len(Z)) ** 2 / mean_square
    shares[1:-1] *= 2
    bars = np.log10(np.pad(shares[: ORDERS[-1]], 1).clip(1e-5))
    kernel = np.exp(-(np.outer(R, range(len(shares))) ** 2) / 2) @ shares  # (8.1)
    draws = [
        np.interp(np.outer(X, w) + b, Z, heights, period=2 * np.pi) @ v
        for w, b, v in networks.transpose(0, 2, 1)
    ]
    scale = np.sqrt(WIDTHS[-1] * mean_square)
    return [[heights], [bars], [np.exp(-(R**2) / 2), kernel], [draw / scale for draw in draws]]


def _still(frame: list[list[np.ndarray]]) -> str:
    """The four panels, two by two."""
    row = TOP + HEIGHT + 40
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for i, (panel, curves) in enumerate(zip(PANELS, frame, strict=True)):
        drawn = "".join(_panel(_axes(panel), [_curve(panel, curve) for curve in curves]))
        parts.append(f'<g transform="translate({WIDTH * (i % 2)} {row * (i // 2)})">{drawn}</g>')
    parts.append(_text(WIDTH, 2 * row + 10, "Run the cell to draw a wave of your own."))
    width, height = 2 * WIDTH, 2 * row + 20
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" '
        f'text-anchor="middle" stroke-linejoin="round">{"".join(parts)}</svg>'
    )


def _with_ticks(panel: Panel) -> dict[str, Any]:
    axes = _axes(panel)
    ticks = [[(label, round(at, 4)) for label, at in _ticks(*axes[k])] for k in ("x", "y_limits")]
    return axes | {"ticks": ticks}


def sketchpad(waves: Mapping[str, Callable[[np.ndarray], ArrayLike]], *, alt: str) -> None:
    """Display a wave to draw over, with its harmonics, its kernel and two networks that use it.

    The weights are standard normal, and the wave is scaled to a mean square of 1.

    :param waves: each button's label, and its wave: a function on (-π, π), with values between
        -1.5 and 1.5. The first is shown at the start, and where scripts do not run.
    :param alt: describes the figure to those who cannot see it.
    """
    heights = {label: np.asarray(wave(Z), float) for label, wave in waves.items()}
    if not heights or any(
        h.shape != Z.shape or not (abs(h) <= 1.5).all() for h in heights.values()
    ):
        raise ValueError("Give one or more waves, each with a value from -1.5 to 1.5 for every z.")
    networks = _networks()
    figure = {
        "panels": list(map(_with_ticks, PANELS)),
        "presets": [(label, _curve(PANELS[0], h)) for label, h in heights.items()],
        "widths": WIDTHS,
        "networks": networks.tolist(),
    }
    data = escape(json.dumps(figure, separators=(",", ":")))
    svg = _still(_frame(next(iter(heights.values())), networks))
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    picture = f'<img alt="{escape(alt)}" src="{source}">'
    script = files(__package__).joinpath("sketchpad.js").read_text(encoding="utf-8")
    # The site styles it as a slider. Since it has no data-figure, slider.js leaves it alone.
    root = f'<div class="nngp-slider" data-sketchpad="{data}">{picture}</div>'
    display(HTML(f"{root}<script>{script}</script>"))
