"""Fits the docstrings to the API page: examples that run when copied, and the right members."""

import inspect
import re

# What conftest.py gives the examples when they are tested.
SET_UP = ["import jax", "import nngp"]


def complete_examples(app, what, name, thing, options, lines):
    first = next((i for i, line in enumerate(lines) if line.lstrip().startswith(">>>")), None)
    if first is not None:
        prompt = re.match(r" *>>>", lines[first])[0]
        set_up = [f"{prompt} {line}" for line in SET_UP]
        lines[first:] = set_up + [line for line in lines[first:] if line not in set_up]


def choose_members(app, what, name, member, skip, options):
    """Show every public method and property that the package defines, and no other library's."""
    function = member.fget if isinstance(member, property) else member
    if what == "class" and inspect.isroutine(function) and (name[0] != "_" or name == "__call__"):
        return not (getattr(function, "__module__", None) or "").startswith("nngp")
    # A named tuple's fields are described by the class, as its parameters.
    return True if str(member.__doc__).startswith("Alias for field") else None


def setup(app):
    app.connect("autodoc-process-docstring", complete_examples)
    app.connect("autodoc-skip-member", choose_members)
    return {"parallel_read_safe": True}
