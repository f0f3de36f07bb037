"""Marks up what cells print, so that sentences wrap and columns stay aligned."""

from itertools import groupby

NAME_WIDTH = 26  # Wider row names would leave a phone no room for the numbers.


def runs(printed):
    """Runs of lines, each with whether it is a table. A tick or a blank line ends a table."""
    lines = printed.splitlines(keepends=True)
    for plain, group in groupby(lines, lambda line: not line.strip() or line[0] in "✓✗"):
        text = "".join(group)
        yield text, not plain and "  " in text


def name_width(lines):
    """Where a table's first column ends: at the first gap of two spaces that every line has."""
    inked = "".join(
        "x" if any(line[i : i + 1].strip() for line in lines) else " "
        for i in range(NAME_WIDTH + 2)
    )
    return inked.find("x  ") + 1


def mark_outputs(page):
    for output in page.select(".cell_output .stream pre"):
        printed = output.get_text()
        output.clear()
        for text, aligned in runs(printed):
            run = page.new_tag("span", attrs={"class": ["columns" if aligned else "lines"]})
            output.append(run)
            lines = text.splitlines(keepends=True)
            width = name_width(lines) if aligned and len(lines) > 1 else 0
            for line in lines:
                if name := line[: width and width + 1].rstrip("\n"):
                    run.append(page.new_tag("span", attrs={"class": ["row-name"]}, string=name))
                run.append(line[len(name) :])
