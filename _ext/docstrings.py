"""Fits the docstrings to the API page: examples that run when copied, and the right members."""

import inspect
import pkgutil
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
    if str(member.__doc__).startswith("Alias for field"):
        # A named tuple describes a field among its parameters, or else in a comment beside it.
        place = app.env.temp_data
        owner = pkgutil.resolve_name(f"{place['autodoc:module']}.{place['autodoc:class']}")
        return f":param {name}:" in owner.__doc__
    return None


def drop_borrowed_words(app, what, name, thing, options, lines):
    """An adapter's method would inherit its peer's docstring, which speaks to other readers."""
    if what == "method" and lines:
        parent, _, method = name.rpartition(".")
        owner = pkgutil.resolve_name(parent)
        words = inspect.getdoc(getattr(owner, method))
        for base in owner.__mro__:
            library = base.__module__.partition(".")[0]
            if (
                library != "nngp"
                and method in vars(base)
                and inspect.getdoc(vars(base)[method]) == words
            ):
                lines[:] = [f"What `{library}` calls, as it does on its own classes.", ""]


def setup(app):
    app.connect("autodoc-process-docstring", drop_borrowed_words)
    app.connect("autodoc-process-docstring", complete_examples)
    app.connect("autodoc-skip-member", choose_members)
    return {"parallel_read_safe": True}
