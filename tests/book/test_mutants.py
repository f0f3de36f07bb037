"""A quick sample of `make mutants`."""

from collections import Counter
from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import nbformat

mutants = SimpleNamespace(**run_path(str(Path(__file__).with_name("mutants.py"))))


def test_changes_each_sign_digit_exponent_and_function():
    changes = {(old, new) for _, old, new in mutants.mutations(r"\sin 2x - y^n \leq \sqrt{x}")}
    assert changes == {
        (r"\sin", r"\cos"),
        ("2", "3"),
        ("-", "+"),
        ("n", "{2n}"),
        (r"\leq", r"\ge"),
        (r"\sqrt", ""),
    }


def test_a_check_at_a_special_value_lets_a_wrong_power_survive(tmp_path):
    def fates(t):
        source = f'check.equation("1.1", "t t = t^2", {{"t": {t}}})'
        setup = nbformat.v4.new_code_cell("from nngp.book import Between, check")
        cell = nbformat.v4.new_code_cell(source, metadata={"tags": ["check"]})
        nbformat.write(nbformat.v4.new_notebook(cells=[setup, cell]), tmp_path / "one.ipynb")
        return [fate for fate, _, _ in mutants.try_chapter(tmp_path / "one.ipynb")]

    assert fates("1") == ["survived"]
    assert fates("Between(-2, 2)") == ["caught"]


def test_a_mutant_that_cannot_be_decided_is_not_caught():
    assert mutants.fate("1/0 = 1", mutants.Names({}), 1e-8, 5) == "undecided"


def test_the_checks_of_chapter_4_catch_nine_in_ten_of_a_sample():
    chapter = next(path for path in mutants.NOTEBOOKS if path.name.startswith("04"))
    counts = Counter(fate for fate, _, _ in mutants.try_chapter(chapter, every=3))
    assert counts["caught"] >= max(40, 9 * counts["survived"])
