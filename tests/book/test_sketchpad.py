"""Chapter 8's stored sketchpad, on a bare page from disk. test_site.py tries it in the book."""

import re
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import jax.numpy as jnp
import nbformat
import numpy as np
import pytest

import nngp
from nngp.book import sketchpad
from nngp.book._sketchpad import PANELS, R, X, Z, _networks

CHAPTER = Path(__file__).parents[2] / "notebooks" / "08_any_periodic_activation.ipynb"
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
# A wave with a mean, corners and no symmetry, so a few quick strokes draw it.
KNOTS, HEIGHTS = np.array([Z[0], -2, -0.5, 0.4, Z[-1]]), np.array([-0.6, 1.3, -1.1, 0.9, -0.6])


def known(z):
    return jnp.interp(z, KNOTS, HEIGHTS, period=2 * np.pi)


@pytest.fixture(scope="module")
def stored():
    cells = nbformat.read(CHAPTER, as_version=4).cells
    (cell,) = (cell for cell in cells if cell.id == "sketchpad")
    return cell.outputs[0].data["text/html"]


@pytest.fixture
def visit(browser, stored, tmp_path):
    """The test fails on any script error, or any request but that for the page."""
    path, pages, seen = tmp_path / "page.html", [], []
    head = (
        '<!doctype html><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    )
    path.write_text(f'{head}{stored}<div style="height:200vh"></div>', encoding="utf-8")

    def open_page(**options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", seen.append)
        page.on("request", lambda request: seen.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert seen == [path.as_uri()] * len(pages)


def curves(page):
    """What is on the screen, in the units of each panel's axes."""
    found = []
    for panel in PANELS:
        low, high = panel.y_limits
        for path in page.get_by_role("img", name=panel.title).locator("path.curve").all():
            ys = np.array(re.findall(r"[ML]\S+ (-?[\d.]+)", path.get_attribute("d")), float)
            found.append(high - ys / 1000 * (high - low))
    return found


def on_screen(page, z, heights):
    box = page.get_by_role("img", name=PANELS[0].title).evaluate("e => e.getBoundingClientRect()")
    xs = box["x"] + box["width"] * (z - Z[0]) / (Z[-1] - Z[0])
    return list(zip(xs, box["y"] + box["height"] * (1.5 - heights) / 3, strict=True))


def drag(page, places):
    page.mouse.move(*places[0])
    page.mouse.down()
    for place in places[1:]:
        page.mouse.move(*place)
    page.mouse.up()


def swipe(page, places):
    session = page.context.new_cdp_session(page)
    for i, (x, y) in enumerate(places):
        kind = "touchMove" if i else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def agrees_with_the_package(page, wave, tol):
    activation = nngp.PeriodicActivation(wave, tolerance=1e-3)
    kernel = nngp.PeriodicNetwork(activation, nngp.Normal()).kernel(R, [0.0])[:, 0]
    orders, powers = activation.harmonics(13)
    shares = np.bincount(orders, powers, minlength=13)[:13] / kernel.max()
    _, bars, rbf, shown, *_ = curves(page)
    # Square roots, so that the weak harmonics count too. The bars stop at 1e-5.
    np.testing.assert_allclose(10 ** (bars[1:-1] / 2), np.sqrt(shares.clip(1e-5)), atol=tol)
    np.testing.assert_allclose(shown, kernel / kernel.max(), atol=tol)
    np.testing.assert_allclose(rbf, np.exp(-(R**2) / 2), atol=1e-4)


@pytest.mark.parametrize(("options", "draw", "way"), [({}, drag, 1), (PHONE, swipe, -1)])
def test_a_drawn_wave_has_the_packages_harmonics_and_kernel(visit, options, draw, way):
    page = visit(**options)
    draw(page, on_screen(page, KNOTS, HEIGHTS)[::way])
    page.mouse.move(*on_screen(page, KNOTS, -HEIGHTS)[2])  # No button is down, so no ink.
    # A corner moves by up to half a step of z, which is 0.012, and the steepest slope is 2.2.
    np.testing.assert_allclose(curves(page)[0], known(Z), atol=0.03)
    agrees_with_the_package(page, known, 0.01)
    assert page.evaluate("[scrollY, document.documentElement.scrollWidth - innerWidth]") == [0, 0]


def test_the_draws_are_networks_with_the_drawn_wave(visit):
    page = visit()
    drag(page, on_screen(page, KNOTS, HEIGHTS))
    for key, width in [("Home", 1), ("ArrowRight", 3), ("End", 300)]:
        page.get_by_role("slider").press(key)
        heights, *_, first, second = curves(page)
        for shown, units in zip([first, second], _networks(), strict=True):
            w, b, v = units[:width].T
            path = np.interp(np.outer(X, w) + b, Z, heights, period=2 * np.pi) @ v
            np.testing.assert_allclose(
                shown, path / np.sqrt(width * np.mean(heights**2)), atol=1e-3
            )


def test_a_keyboard_reaches_every_preset(visit):
    page = visit()
    for label, wave in {
        "clipped": lambda z: jnp.maximum(jnp.sin(z + 1), -0.3),
        "sine": jnp.sin,
        "square": lambda z: jnp.sign(jnp.sin(z)),
        "sawtooth": lambda z: (z / jnp.pi + 1) % 2 - 1,
        "flat": None,
    }.items():
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert page.evaluate("document.activeElement.value") == label
        if wave:
            agrees_with_the_package(page, wave, 0.002)
    heights, _, _, *rest = curves(page)
    assert all(len(curve) > 100 and abs(curve).max() < 1e-4 for curve in [heights, *rest])


def test_a_stroke_that_leaves_the_pad_stays_on_its_edge(visit):
    page = visit()
    drag(page, on_screen(page, np.array([0, 0, 4]), np.array([0, -3, -3])))
    heights = curves(page)[0]
    assert len(heights) == len(Z) and (heights[Z > 0.02] == -1.5).all() and heights[0] > -1


def test_without_scripts_there_is_a_picture_of_the_same_curves(visit):
    image = visit(java_script_enabled=False).get_by_role("img")
    assert image.get_attribute("alt") and image.bounding_box()["height"] > 300
    svg = ElementTree.fromstring(b64decode(image.get_attribute("src").partition(",")[2]))
    still = []
    for panel, axes in zip(PANELS, svg.findall(".//{*}svg"), strict=True):
        low, high = panel.y_limits
        for path in axes:
            d = path.get("d")
            ys = re.findall(r"V([-\d.]+)h", d) or d.split()[1::2]
            still.append(high - np.array(ys, float) / float(axes.get("height")) * (high - low))
    for a, b in zip(still, curves(visit()), strict=True):
        np.testing.assert_allclose(a.clip(-3), b.clip(-3), atol=0.03)


@pytest.mark.parametrize("waves", [{}, {"a": lambda z: z}, {"a": lambda z: 1}, {"a": np.log}])
def test_a_wave_that_cannot_be_shown_is_refused(waves):
    with np.errstate(invalid="ignore"), pytest.raises(ValueError, match="-1.5 to 1.5"):
        sketchpad(waves, alt="")
