"""A name is any run of TeX. In a name, # stands for an argument, as in k(#, #)."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nngp.book._typeset.pieces import DEPTH, Piece, TexError, closing, pieces

CONSTANTS = {"e": np.e, "i": 1j, r"\pi": np.pi, r"\infty": np.inf}
ARITHMETIC = {"+", "-", "/", "=", r"\cdot", r"\frac", r"\int", r"\sum", r"\prod", r"\lim"}
Match = tuple[int, list[list[Piece]]]  # Where a name ends, and what fills its holes.


def match(template: list[Piece], run: list[Piece], at: int) -> Match | None:
    """A hole takes the shortest stretch that lets the rest match, up to a comma or its bracket."""
    if not template:
        return at, []
    if not template[0].text.startswith("#"):
        same = at < len(run) and run[at].text == template[0].text
        return match(template[1:], run, at + 1) if same else None
    end = at
    while end < len(run) and run[end].text != "," and DEPTH.get(run[end].text, 0) >= 0:
        end = closing(run, end)
        if rest := match(template[1:], run, end):
            return rest[0], [run[at:end], *rest[1]]
    return None


def identifier(name: str) -> str:
    r"""What a Python function calls a name: x' is x_, \sigma_v is sigma_v and k_* is k_star."""
    words = re.findall(r"[a-zA-Z0-9]+", name.replace("*", " star "))
    joined = "_".join(words) + "_" * name.count("'")
    return joined + "_" * keyword.iskeyword(joined)


def _refuse_arithmetic(template: list[Piece]) -> None:
    """Arithmetic inside a name would be taken on trust. A script, as in c_{l+1}, is a label."""
    at = 0
    while at < len(template):
        if template[at].text in ARITHMETIC:
            raise TexError(template[at].point("A name may not hold arithmetic. Bind its parts."))
        at = closing(template, at + 1) if template[at].text in ("_", "^") else at + 1


class Names:
    """What a check has bound, and what has been worked out from it so far."""

    def __init__(self, bindings: Mapping[str, Any]) -> None:
        self.bindings: dict[str, Any] = CONSTANTS | dict(bindings)
        self.templates = {name: pieces(name) for name in self.bindings}
        for template in self.templates.values():
            _refuse_arithmetic(template)
        self.requests: dict[str, list[str]] = {}
        self.trees: dict[str, Any] = {}
        self.results: dict[tuple, Any] = {}
        self.resolved: set[int] = set()  # Laws whose densities have been seen to integrate to 1.

    def holes(self, name: str) -> list[str]:
        return [piece.text[1:] for piece in self.templates[name] if piece.text.startswith("#")]

    def longest(self, run: list[Piece], at: int) -> tuple[str, Match] | None:
        """Of names that reach equally far, the one with fewest holes wins, and then the last."""
        matches = [(name, match(template, run, at)) for name, template in self.templates.items()]
        found = [(name, reach) for name, reach in matches if reach]
        return max(found[::-1], key=lambda one: (one[1][0], -len(one[1][1])), default=None)

    def asked_for(self, name: str, function: Callable) -> list[str]:
        """The names that a function's arguments stand for, after those that fill its holes."""
        if name not in self.requests:
            self.requests[name] = self._read_signature(name, function)
        return self.requests[name]

    def _read_signature(self, name: str, function: Callable) -> list[str]:
        if isinstance(function, np.ufunc):
            return []
        known = {identifier(other): other for other in self.bindings if "#" not in other}
        known["rng"] = "rng"
        listed = list(inspect.signature(function).parameters.values())[len(self.holes(name)) :]
        needed = [p.name for p in listed if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
        if missing := [argument for argument in needed if argument not in known]:
            raise TexError(f"The function for {name} asks for {missing[0]}, which is not bound.")
        return [known[argument] for argument in needed]
