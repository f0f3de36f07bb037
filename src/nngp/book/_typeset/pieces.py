"""Cuts TeX into its symbols, without the layout."""

from collections.abc import Iterator
from itertools import accumulate, takewhile
from typing import NamedTuple

from nngp.book._typeset.spelling import SYMBOL, spelt

SIGNS = {"=", "<", ">", r"\le", r"\ge", r"\ne", r"\approx"}
OPERATORS = {"+", "-", "/", r"\cdot", r"\times"}
GAPS = {"\\\\", "&", r"\quad"}
TAKE_ONE = r"^ _ \sqrt \hat \bar \tilde \dot \overline \mathbf \boldsymbol \mathcal"
ARGUMENTS = dict.fromkeys(TAKE_ONE.split(), 1) | {r"\frac": 2, r"\binom": 2}
DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class TexError(ValueError):
    """TeX that cannot be read, or that uses a name which nothing binds."""


class Piece(NamedTuple):
    text: str
    tex: str
    at: int

    def point(self, message: str) -> str:
        """The message, over this piece's line of TeX with a caret under the piece."""
        before, after = self.tex[: self.at].split("\n")[-1], self.tex[self.at :].split("\n")[0]
        return f"{message}\n\n    {before}{after}\n    {' ' * len(before)}^"


def _starts_a_statement(gap: str, after: list[str]) -> bool:
    """Whether what follows a gap has a left side and a sign of its own, before its row ends."""
    row = list(takewhile(lambda text: text not in ("\\\\", r"\quad"), after))
    first = next((text for text in row if text != "&"), "=")
    if first in OPERATORS and not (gap == "\\\\" and row[0] != "&" and "&" in row):
        return False
    depths = accumulate(DEPTH.get(text, 0) for text in row)
    outer = {text for text, depth in zip(row, depths, strict=True) if not depth}
    return first not in SIGNS and not SIGNS.isdisjoint(outer)


def _without_layout(tex: str) -> Iterator[Piece]:
    symbols = [symbol for symbol in SYMBOL.finditer(tex) if not symbol["layout"]]
    texts = list(map(spelt, symbols))
    in_table = depth = 0  # In cases and matrices, & and \\ carry meaning.
    has_sign, last = False, ""
    for k, text in enumerate(texts):
        in_table += text.startswith(r"\begin{") - text.startswith(r"\end{")
        depth += DEPTH.get(text, 0)
        outermost = not (in_table or depth)
        if text == r"\quad" or (text in GAPS and not in_table):
            complete = outermost and has_sign and last not in SIGNS | OPERATORS
            if not (complete and _starts_a_statement(text, texts[k + 1 :])):
                continue
            text = ","
        if outermost:
            ends = text in (",", ";") or text.startswith(r"\text{")
            has_sign = text in SIGNS or (has_sign and not ends)
        last = text
        yield Piece(text, tex, symbols[k].start())


def _take(stack: list[Piece]) -> list[Piece]:
    """One symbol with its arguments, or one group."""
    taken = [first := stack.pop()]
    if first.text == "{":
        while stack and stack[-1].text != "}":
            taken += _take(stack)
        if not stack:
            raise TexError(first.point("This brace is never closed."))
        taken.append(stack.pop())
    for _ in range(ARGUMENTS.get(first.text, 0)):
        if not stack:
            raise TexError(first.point("An argument is missing."))
        argument = _take(stack)
        if argument[0].text != "{":
            argument = [argument[0]._replace(text="{"), *argument, argument[0]._replace(text="}")]
        taken += argument
    if first.text == "^" and stack and stack[-1].text == "_":
        return _take(stack) + taken  # The subscript comes first, whichever was typed first.
    return taken


def pieces(tex: str) -> list[Piece]:
    r"""Every argument comes out in braces, so that \frac12 and \frac{1}{2} are the same."""
    stack, found = list(_without_layout(tex))[::-1], []
    while stack:
        found += _take(stack)
    return found


def closing(run: list[Piece], start: int) -> int:
    """The position just past the bracket that closes the one at `start`."""
    depth = 0
    for end in range(start, len(run)):
        depth += DEPTH.get(run[end].text, 0)
        if depth == 0:
            return end + 1
    return len(run)
