"""The API page shows every public name, and the examples of every page copy as code."""

import doctest
import inspect
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import nngp

ROOT = Path(__file__).parents[2]
MODULES = [m.name for m in pkgutil.walk_packages(nngp.__path__, "nngp.") if "._" not in m.name]
WITH_EXAMPLES = [p.stem for p in sorted(ROOT.glob("docs/*.md")) if b">>> " in p.read_bytes()]


def public_names():
    for module in [nngp, *map(import_module, MODULES)]:
        for name in getattr(module, "__all__", []):
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if callable(thing):
                yield path
            for base in thing.__mro__ if inspect.isclass(thing) else []:
                for member in vars(base) if base.__module__.startswith("nngp") else []:
                    value = inspect.getattr_static(thing, member)
                    value = value if isinstance(value, property) else getattr(thing, member, None)
                    function = getattr(value, "fget", value)
                    ours = inspect.isroutine(function) and "nngp" in str(function.__module__)
                    if ours and not member.startswith("_"):
                        yield f"{path}.{member}"


def test_every_public_name_is_there_with_a_link_to_its_definition(parsed):
    entries = {entry["id"]: entry for entry in parsed("docs/api.html").select("dt.sig[id]")}
    names = set(public_names())
    assert {"nngp.Prediction.std", "nngp.Sin.harmonics", "nngp.interop.gpjax.Kernel"} <= names
    assert names <= set(entries)
    for name in names:
        path, line = entries[name].select_one("a.source-link")["href"].split("#")
        assert name.rpartition(".")[2] in parsed(f"docs/{path}").find(id=line).get_text()


def test_fields_are_described_and_adapters_do_not_borrow_their_peers_words(parsed):
    def words(name):
        return parsed("docs/api.html").find(id=f"nngp.{name}").find_next_sibling("dd").text.strip()

    for result in [nngp.Fit, nngp.Prediction]:
        assert all(words(f"{result.__name__}.{field}") for field in result._fields)
    assert "Alias for field" not in parsed("docs/api.html").text
    for name in ["interop.tinygp.Kernel.evaluate", "interop.gpjax.Kernel.__call__"]:
        assert not words(name).startswith("Evaluate the kernel")


def test_a_function_shows_its_arguments_and_leads_to_its_source(reader):
    page = reader.open("docs/api.html")
    for function in [nngp.fit, nngp.sample_posterior]:
        entry = page.locator(f"[id='nngp.{function.__name__}']")
        shown = entry.locator(".sig-param > .n").all_inner_texts()
        assert shown == list(inspect.signature(function).parameters)
    line = reader.follow(entry.get_by_role("link", name="source"))
    assert line.inner_text().startswith("def sample_posterior(")


@pytest.mark.parametrize("name", sorted({"api", *WITH_EXAMPLES}))
def test_an_example_copies_as_code_that_needs_nothing_else(reader, name, tmp_path):
    """The doctests run each example, so here it must be that code, with every name defined."""
    page = reader.open(f"docs/{name}.html")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    blocks = page.locator("div.highlight", has_text=">>> ").all()
    assert blocks
    for i, block in enumerate(blocks):
        block.locator(".copybtn").dispatch_event("click")
        copied = page.evaluate("navigator.clipboard.readText()")
        examples = doctest.DocTestParser().get_examples(block.locator("pre").text_content())
        assert copied.split() == "".join(example.source for example in examples).split()
        (tmp_path / f"example_{i}.py").write_text(copied, encoding="utf-8")
    undefined = ["-m", "ruff", "check", "--isolated", "--no-cache", "--select", "F821", tmp_path]
    subprocess.run([sys.executable, *undefined], check=True)
    exec((tmp_path / "example_0.py").read_text(encoding="utf-8"), {})
