"""Change one sign, digit, exponent or function at a time in each equation, and report survivors.

Only a chapter's first cell and its check cells are run. A mutant that cannot be read is refused
like any misprint, but that shows nothing about the check, so it is left out of the count.
One that cannot be computed or decided gets no tick either, but it does not count as caught.
"""

import argparse
import io
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import nbformat

from nngp.book import check
from nngp.book._typeset.equation import Equation, Undecided
from nngp.book._typeset.names import Names
from nngp.book._typeset.pieces import TexError, pieces
from nngp.book._typeset.spelling import SYMBOL

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
MOST_SURVIVORS = 0.05
PAIRS = r"""
    + -   \le \ge   \sin \cos   \sinh \cosh   \min \max   \arcsin \arccos   \exp \log   \sum \prod
    \det \operatorname{tr}   \operatorname{Re} \operatorname{Im}   \mathbb{E} \operatorname{Var}
""".split()
SWAPS = dict(zip(PAIRS[::2] + PAIRS[1::2], PAIRS[1::2] + PAIRS[::2], strict=True))
SWAPS |= {r"\tan": r"\sin", r"\arctan": r"\arcsin", r"\tanh": r"\sinh", r"\sqrt": ""}
SWAPS |= {r"\operatorname{erf}": r"\tanh", r"\operatorname{sign}": r"\tanh", r"\Gamma": r"\exp"}
SWAPS |= {str(digit): str((digit + 1) % 10) for digit in range(10)}


def mutations(tex):
    """Each change, as its position, the old text and the new."""
    run = pieces(tex)
    for k, (text, _, at) in enumerate(run):
        if text in SWAPS:
            yield at, SYMBOL.match(tex, at)[0], SWAPS[text]
        if text.isalpha() and k > 1 and run[k - 2].text == "^":
            yield at, SYMBOL.match(tex, at)[0], f"{{2{text}}}"  # An exponent with no digit.


def fate(tex, names, tol, points):
    try:
        Equation(tex, names).test(tol, points)
    except TexError:
        return "unreadable"
    except (Undecided, ValueError, IndexError, TypeError):
        return "undecided"
    except AssertionError:
        return "caught"
    return "survived"


def try_chapter(path, every=1):
    """The fate of each mutant, with its equation's number and the change in its context."""
    results = []

    def mutate(label, tex, bindings=None, *, tol=1e-8, points=5):
        names = Names(bindings or {})
        Equation(tex, names).test(tol, points)
        for at, old, new in (
            list(mutations(tex))[::every] if re.fullmatch(r"\w+\.\d+", label) else []
        ):
            head, tail = tex[:at], tex[at + len(old) :]
            context = " ".join(f"{head[-40:]}«{old} → {new}»{tail[:30]}".split())
            gap = " " * new.startswith("\\")
            results.append((fate(head + new + gap + tail, names, tol, points), label, context))

    first, *cells = (c for c in nbformat.read(path, 4).cells if c.cell_type == "code")
    shared = {}
    with patch.object(check, "equation", mutate), redirect_stdout(io.StringIO()):
        tagged = [(cell, cell.metadata.get("tags", [])) for cell in cells]
        for cell in [first, *(c for c, tags in tagged if "check" in tags and "guard" not in tags)]:
            exec(cell.source, shared)
    return results


def summary(counts):
    read = counts.total() - counts["unreadable"]
    share = f"{counts['caught'] / read:.1%}" if read else "none"
    rest = ", ".join(f"{counts[kind]} {kind}" for kind in ["undecided", "survived"])
    return (
        f"{counts['caught']} of {read} caught ({share}), {rest}; {counts['unreadable']} unreadable"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS)
    total = Counter()
    for path in parser.parse_args().notebooks:
        results = try_chapter(path)
        counts = Counter(result[0] for result in results)
        total += counts
        print(f"{path.stem}: {summary(counts)}", flush=True)
        for outcome, label, context in results:
            if outcome in ("survived", "undecided"):
                print(f"    {outcome}: ({label}) {context}")
    print(f"In all: {summary(total)}")
    sys.exit(total["survived"] > MOST_SURVIVORS * (total.total() - total["unreadable"]))


if __name__ == "__main__":
    main()
