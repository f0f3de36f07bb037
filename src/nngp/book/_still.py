"""A slider's first frame as SVG, for where scripts do not run.

nbval compares this text exactly, and Matplotlib's would change with its version.
"""

import math
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

WIDTH, HEIGHT, TOP, ROW = 324, 160, 22, 17  # Of a panel, its axes, its title, and a line of text.
STYLES = {
    "solid": 'stroke-width="2"',
    "thin": 'stroke-width="1.2"',
    "dashed": 'stroke-width="2" stroke-dasharray="6 4"',
    "dots": 'stroke-width="7" stroke-linecap="round"',
    "bars": 'stroke-width="0" fill="currentColor" fill-opacity="0.55"',
}
MARKS = {"dashed": "╍", "bars": "■", "dots": "●"}


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def _ticks(low: float, high: float) -> Iterator[tuple[str, float]]:
    """Round numbers, each with its share of the axis."""
    unit = 10 ** math.floor(math.log10(abs(high - low) / 6))
    step = next(m * unit for m in (1, 2, 5, 10, 20) if abs(high - low) <= 6 * m * unit)
    for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1):
        yield f"{i * step:g}".replace("-", "−"), (i * step - low) / (high - low)


def _outline(curve: Sequence, style: str, width: int) -> str:
    places, heights = curve if isinstance(curve[0], Sequence) else (None, curve)
    step = width / max(len(heights) - 1, 1)
    xs = [p * width / 1000 for p in places] if places else [i * step for i in range(len(heights))]
    ys = [HEIGHT * (1000 - height) / 1000 for height in heights]
    if style == "bars":
        return f"M{-step / 2:.1f} {HEIGHT}{''.join(f'V{y:.1f}h{step:.3f}' for y in ys)}V{HEIGHT}z"
    points = [f"{x:.1f} {y:.1f}" for x, y in zip(xs, ys, strict=True)]
    return "".join(f"M{p}h0.01" for p in points) if style == "dots" else "M" + " ".join(points)


def _panel(panel: dict[str, Any], curves: list[Sequence]) -> Iterator[str]:
    left, width = ((WIDTH - HEIGHT) // 2, HEIGHT) if panel["square"] else (38, WIDTH - 50)
    middle, bottom = left + width / 2, TOP + HEIGHT
    yield _text(middle, 15, panel["title"]) + _text(middle, bottom + 30, panel["x_label"])
    if not panel["square"]:
        for label, share in _ticks(*panel["x"]):
            x = left + share * width
            yield f'<path d="M{x:.0f} {TOP}v{HEIGHT}" stroke="#ddd"/>{_text(x, bottom + 14, label)}'
        for label, share in _ticks(*panel["y_limits"]):
            y = bottom - share * HEIGHT
            yield f'<path d="M{left} {y:.0f}h{width}" stroke="#ddd"/>'
            yield _text(left - 5, y + 4, label, 'text-anchor="end"')
    yield f'<svg x="{left}" y="{TOP}" width="{width}" height="{HEIGHT}" fill="none">'
    for (_, colour, style), curve in zip(panel["lines"], curves, strict=True):
        ink = f'color="{escape(colour)}" stroke="currentColor" {STYLES.get(style, "")}'
        yield f'<path d="{_outline(curve, style, width)}" {ink}/>'
    yield "</svg>"
    for i, (label, colour, style) in enumerate(line for line in panel["lines"] if line[0]):
        entry = f"{MARKS.get(style, '━')} {label}"
        yield _text(middle, bottom + 48 + ROW * i, entry, f'fill="{escape(colour)}"')


def still(figure: dict[str, Any]) -> str:
    """The picture of what slider.js is given, on white, with its settings underneath."""
    panels, index, settings = figure["panels"], 0, []
    for control in figure["controls"]:
        index = index * len(control["values"]) + control["start"]
        settings.append(f"{control['label']}: {control['values'][control['start']]}")
    labels = max(sum(bool(label) for label, *_ in panel["lines"]) for panel in panels)
    width, height = WIDTH * len(panels), TOP + HEIGHT + 64 + ROW * labels
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for i, (panel, drawn) in enumerate(zip(panels, figure["frames"][index], strict=True)):
        curves = [figure["curves"][number] for number in drawn]
        parts += [f'<g transform="translate({WIDTH * i})">', *_panel(panel, curves), "</g>"]
    parts.append(
        _text(width / 2, height - 10, f"{', '.join(settings)}. Run the cell for a slider.")
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" '
        f'text-anchor="middle" stroke-linejoin="round">{"".join(parts)}</svg>'
    )
