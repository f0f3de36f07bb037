"""The tick beside an equation's number says how it was checked, and opens the check."""

import re
from collections import Counter
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[2]
SINE = "notebooks/04_sine.html"
NAMES = {
    r"holds as typeset: proved by SymPy": "Proved by SymPy",
    r"holds as typeset(?!.*Monte Carlo)": "Tested numerically",
    r"holds as typeset": "Tested by Monte Carlo",
    r"holds": "Checked by hand-written code",
}
# Whether the page would take a finger that lands this far from the element's centre to mean it.
HIT = """(element, [dx, dy]) => {
  const { x, y, width, height } = element.getBoundingClientRect();
  return element.contains(document.elementFromPoint(x + width / 2 + dx, y + height / 2 + dy));
}"""


def check_cells(path):
    cells = nbformat.read(path, as_version=4).cells
    return [cell for cell in cells if "check" in cell.metadata.get("tags", [])]


def untitled(cell):
    return cell.source.partition("\n")[2]


def number_of(tick):
    return tick.get_attribute("id").removeprefix("check-").replace("-", ".")


def panel_of(tick):
    return tick.page.locator(f"#{tick.get_attribute('aria-controls')}")


def assert_open(tick):
    """Straight under the equation, with the verdict and the start of its own call in sight."""
    page, panel, number = tick.page, panel_of(tick), number_of(tick)
    assert tick.get_attribute("aria-expanded") == "true"
    assert f"{tick.get_attribute('title')}. ({number}) holds" in panel.locator("p").inner_text()
    call = panel.locator(".call.own").first
    assert f'"{number}"' in call.inner_text()
    parts = [page.locator(".equation", has=tick), panel, panel.locator("pre").first, call]
    equation, box, code, call = (part.bounding_box() for part in parts)
    assert abs(box["y"] - equation["y"] - equation["height"]) < 20
    assert code["y"] <= call["y"] <= code["y"] + code["height"] - 15
    assert box["y"] >= 0 and call["y"] <= page.viewport_size["height"] - 15
    assert box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]


def assert_closed(tick):
    assert tick.get_attribute("aria-expanded") == "false" and not panel_of(tick).is_visible()


def by_id(page, tick):
    return page.locator(f"#{tick.get_attribute('id')}")


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_every_equation_has_a_tick_that_names_its_strongest_check(parsed, path):
    page, cells = parsed(f"notebooks/{path.stem}.html"), check_cells(path)
    printed = "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    for equation in page.select(".equation[id]"):
        number, tick = equation.select_one(".equation-number").text, equation.select_one(".tick")
        names = [
            name for v, name in NAMES.items() if re.search(f"{re.escape(number)} {v}", printed)
        ]
        assert tick["title"] == names[0] and tick["aria-label"].endswith(f"{number}: {names[0]}")
        cell = page.find(id=page.find(id=tick["aria-controls"])["data-cell"])
        assert f"✓ {number}" in cell.select_one(".cell_output").text
        assert cell.select(f".call[data-label='{number[1:-1]}']")
    shown = [code.text.strip() for code in page.select(".tag_check > details .cell_input pre")]
    assert shown == [untitled(cell).strip() for cell in cells] and "# @title" not in page.text
    opened = {panel["data-cell"] for panel in page.select(".check")}
    assert {cell["id"] for cell in page.select(".ticked")} <= opened  # None is out of reach.


def test_ticks_open_and_close_by_mouse_and_keyboard_and_their_code_copies(reader):
    page = reader.open(SINE)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    assert page.locator(".ticked").count() and not page.locator(".ticked:visible").count()
    assert not page.locator(".tag_check pre:visible").count()
    cells = page.locator(".check").evaluate_all("all => all.map(e => e.dataset.cell)")
    ((busiest, _),) = Counter(cells).most_common(1)
    sharing = page.locator(f".equation:has(+ [data-cell={busiest}]) button.tick:visible")
    ticks = [by_id(page, sharing.first), by_id(page, sharing.last)]
    for tick in ticks:
        assert_closed(tick)
        tick.click()
        assert_open(tick)
    assert page.locator(".check:visible").count() == 2

    panel = panel_of(tick)
    panel.locator("pre").first.hover()
    panel.locator(".cell_input .copybtn").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    sources = [untitled(cell) for cell in check_cells(ROOT / "notebooks/04_sine.ipynb")]
    assert copied in sources and f'"{number_of(tick)}"' in copied
    tick.click()
    assert_closed(tick)

    page.locator(".equation", has=tick).locator(".equation-number").focus()
    for keys, then in [
        (["Tab", "Enter"], assert_open),
        (["Space"], assert_closed),
        (["Space"], assert_open),
        (["Tab", "Escape"], assert_closed),
        (["Enter"], assert_open),
    ]:
        for key in keys:
            page.keyboard.press(key)
        then(tick)


def test_a_finger_opens_and_closes_a_tick_on_a_dark_phone(other_reader):
    page = other_reader(has_touch=True).open(SINE, "phone", "dark")
    ticks = page.locator("button.tick:visible")
    for tick in [by_id(page, ticks.first), by_id(page, ticks.last)]:
        tick.evaluate("e => e.scrollIntoView({block: 'center', behavior: 'instant'})")
        assert all(tick.evaluate(HIT, miss) for miss in [[-20, 0], [20, 0], [0, -20], [0, 20]])
        tick.tap()
        assert_open(tick)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        tick.tap()
        assert_closed(tick)


def test_a_link_in_the_index_lands_on_its_check_and_opens_it(reader):
    page = reader.open("docs/results.html", "phone")
    link = page.locator(f"a[href^='../{SINE}#check-']:visible").last
    assert_open(by_id(page, reader.follow(link)))


@pytest.mark.parametrize("box", ["blockquote", "details"])
def test_a_link_opens_a_check_within_a_theorem_or_a_solution(reader, site, parsed, box):
    for path in sorted(site.glob("notebooks/*.html")):
        if tick := parsed(path).select_one(f"{box} .tick"):
            page = reader.open(f"notebooks/{path.name}#{tick['id']}", "phone")
            return assert_open(page.locator(f"#{tick['id']}"))
    pytest.skip(f"No numbered equation is within a <{box}>.")


def test_the_index_marks_the_hand_written_checks(parsed):
    links = parsed("docs/results.html").select("table.results td:last-child a")
    assert links
    for link in links:
        path, target = link["href"].split("#")
        name = parsed(f"docs/{path}").find(id=target)["title"]
        assert link["title"] == name
        assert ("hand-written" in link.parent.text) == ("hand-written" in name)


def test_the_kinds_of_tick_differ_in_shape_in_both_themes(reader):
    page = reader.open("docs/results.html")
    page.add_style_tag(content=".tick-icon { --ink: var(--pst-color-text-base) !important }")
    for theme in ["light", "dark"]:
        icons = reader.use(theme=theme).locator(".tick-key .tick-icon").all()
        assert len({icon.screenshot() for icon in icons}) == len(NAMES)


def test_without_scripts_a_check_is_in_a_fold_and_a_slider_is_a_picture(other_reader, origins):
    reader = other_reader(java_script_enabled=False)
    page = reader.page
    page.goto(origins["file"] + SINE)
    assert page.locator(".tick").first.is_disabled()
    assert page.locator(".nngp-slider img").first.bounding_box()["height"] > 100
    cell = page.locator(".ticked").first
    assert not cell.locator(".cell_output").is_visible()
    cell.get_by_text("Show the check").click()
    assert "✓ (4." in cell.locator(".cell_output").inner_text()
    reader.faults[:] = [fault for fault in reader.faults if ".js" not in fault]  # All are refused.
