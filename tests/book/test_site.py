"""The built book, in a real browser."""

import os
import re
import shutil
import subprocess
import sys
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
PAGES = re.findall(r"(?:root|file): (\S+)", (ROOT / "_toc.yml").read_text())
CHAPTERS = [name for name in PAGES if name.startswith("notebooks/")]
SLIDERS = [name for name in CHAPTERS if b"nngp-slider" in (ROOT / f"{name}.ipynb").read_bytes()]
SCREENS = {"desktop": {"width": 1400, "height": 900}, "phone": {"width": 375, "height": 700}}
FAULTS = r"""() => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  all("details").forEach((fold) => { fold.open = true; });
  const words = document.body.cloneNode(true);
  all("pre, code, script, style, mjx-container", words).forEach((node) => node.remove());
  const page = document.documentElement;
  const boxes = [page, ...all(".bd-article-container")];
  return [
    ...all("mjx-merror, mjx-assistive-mml mtext[mathcolor=red]").map((e) => e.textContent),
    ...(words.textContent.match(/.{0,20}(\$|\\[a-zA-Z(\[]).{0,20}/g) ?? []),
    ...all("img").filter((e) => !e.alt || /\.png$/.test(e.alt)).map((e) => `no alt: ${e.src}`),
    ...boxes.filter((e) => e.scrollWidth > e.clientWidth + 1).map(() => "scrolls sideways"),
  ];
}"""


def build(source, output, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "GITHUB_REPOSITORY"} | variables
    command = ["-c", "from jupyter_book.cli.main import main; main()", "build", source, "-q"]
    subprocess.run([sys.executable, *command, "--path-output", output], env=environment, check=True)
    return output / "_build" / "html"


@cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build(ROOT, tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        give_up = pytest.fail if os.environ.get("NNGP_REQUIRE_BROWSER") else pytest.skip
        give_up("There is no chromium on PATH, so the book was not tried in a browser.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def origin(site):
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/"
    server.shutdown()


@pytest.fixture
def visit(browser, origin):
    """Opens a page. The test fails on any script error, failed request or outside request."""
    faults, context = [], browser.new_context()
    context.on("weberror", lambda error: faults.append(str(error.error)))
    context.on("response", lambda r: r.ok or "favicon" in r.url or faults.append(r.url))
    context.route(
        lambda url: not url.startswith(origin),
        lambda route: (faults.append(route.request.url), route.abort()),
    )

    def open_page(address, screen="desktop", theme="light"):
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.set_viewport_size(SCREENS[screen])
        page.emulate_media(color_scheme=theme)
        page.goto(origin + address)
        page.evaluate("window.MathJax?.startup?.promise")
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("name", [*PAGES, "genindex", "search"])
def test_page_is_sound(visit, name, screen):
    assert visit(f"{name}.html", screen).evaluate(FAULTS) == []


def test_search_finds_dominated_convergence(visit):
    page = visit("search.html?q=dominated+convergence")
    link = page.wait_for_selector("ul.search a[href*='06_triangle_wave']")
    assert "triangle" in link.inner_text().lower()


def test_the_four_moving_figures_are_there():
    assert {name[10:12] for name in SLIDERS} >= {"01", "02", "04", "06"}


@pytest.mark.parametrize(("screen", "theme"), [("desktop", "light"), ("phone", "dark")])
@pytest.mark.parametrize("name", SLIDERS)
def test_each_slider_redraws_from_the_keyboard(visit, name, screen, theme):
    figures = visit(f"{name}.html", screen, theme).locator(".nngp-slider").all()
    assert figures
    for figure in figures:
        ink = figure.evaluate("e => getComputedStyle(e).color.match(/\\d+/)[0]")
        assert (int(ink) > 128) == (theme == "dark")
        controls = figure.locator("input[type=range]").all()
        assert controls
        for control in controls:
            drawings = []
            for key in ["Home", "ArrowRight", "End"]:
                control.press(key)
                paths = figure.locator("path.curve")
                drawings.append(paths.evaluate_all("ps => ps.map(p => p.getAttribute('d')).join()"))
            assert len(set(drawings)) == 3 and "NaN" not in "".join(drawings)


@pytest.mark.parametrize("name", PAGES)
def test_internal_links_lead_somewhere(site, name):
    path = site / f"{name}.html"
    for link in parsed(path).select("a[href], img[src]"):
        url = urlsplit(link.get("href") or link["src"])
        if not url.scheme:
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            assert target.is_file(), url
            assert not url.fragment or parsed(target).find(id=unquote(url.fragment)), url


def test_the_index_lists_every_result(site):
    equations = sum(len(parsed(site / f"{n}.html").select("[id^=equation-]")) for n in CHAPTERS)
    assert len(parsed(site / "docs/results.html").select(".result-links")) == equations > 0


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_download_is_the_chapter_after_a_cell_that_installs_the_package(site, name):
    install, *cells = nbformat.read(site / f"_sources/{name}.ipynb", as_version=4).cells
    assert cells == nbformat.read(ROOT / f"{name}.ipynb", as_version=4).cells
    assert re.search(r"nngp-[\d.]+-py3-none-any\.whl", install.source)
    compile(install.source, name, "exec")
    assert not parsed(site / f"{name}.html").select("a[href*='colab.research']")


def test_colab_buttons_take_the_repository_from_the_environment(site):
    output = site.parents[1].with_name("published")
    shutil.copytree(site.parents[1], output)  # Reuses the parsed sources.
    published = build(ROOT, output, GITHUB_REPOSITORY="owner/name")
    prefix = "https://colab.research.google.com/github/owner/name/blob/gh-pages/"
    for name in CHAPTERS:
        (button,) = parsed(published / f"{name}.html").select("a[href*='colab.research']")
        notebook = nbformat.read(published / button["href"].removeprefix(prefix), as_version=4)
        assert notebook.cells[0].id == "install"
