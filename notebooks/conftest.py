"""Under `pytest --nbval`, does what a reader does after Run All.

It tries each setting that a cell suggests, and then runs every check again. So no later
cell may rebind a name that a check uses.
"""

import re
from copy import deepcopy

import pytest
from nbval.plugin import IPyNbCell, IPyNbFile

SUGGESTION = re.compile(r"^(\w+) = .*  # Try (.*)$", re.MULTILINE)
TRY_EACH = """
def try_each(sources):
    from IPython.utils.capture import capture_output

    pictures = {{}}
    for setting, source in sources.items():
        with capture_output() as seen:
            exec(source, globals())
        assert not seen.stderr, seen.stderr
        assert "nan" not in seen.stdout.split(), f"{{setting}} prints a NaN"
        picture = [output.data.get("image/png") for output in seen.outputs]
        assert any(picture), f"{{setting}} draws nothing"
        assert picture not in pictures.values(), f"{{setting}} changes nothing"
        pictures[setting] = picture


try_each({sources!r})
"""


def again(item, name, **changes):
    """One parent means one kernel, and under `--dist loadscope` one worker."""
    cell = deepcopy(item.cell)  # nbval changes the stored outputs as it compares them.
    cell.update(changes)
    return IPyNbCell.from_parent(
        item.parent,
        name=f"{item.name} {name}",
        cell_num=item.cell_num,
        cell=cell,
        options=item.options,
    )


def with_other_settings(item):
    source = item.cell.source
    sources = {
        f"{line[1]} = {value}": source.replace(line[0], f"{line[1]} = {value}")
        for line in SUGGESTION.finditer(source)
        for value in line[2].split(" or ")
    }
    script = TRY_EACH.format(sources=sources | {"The cell as it stands": source})
    return again(item, "with other settings", source=script, outputs=[])


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if isinstance(collector, IPyNbFile):
        tagged = {
            tag: [i for i in report.result if tag in i.cell.metadata.get("tags", [])]
            for tag in ("try-it", "check")
        }
        report.result += map(with_other_settings, tagged["try-it"])
        # Last first, or one check could restore a name that the next has lost.
        report.result += [again(item, "again") for item in reversed(tagged["check"])]
    return report
