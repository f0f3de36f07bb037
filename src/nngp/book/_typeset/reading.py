"""Turns TeX into a tree: names first, and the rest by the grammar."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedToken

from nngp.book._typeset.arithmetic import FUNCTIONS, MOMENTS
from nngp.book._typeset.names import Names, match
from nngp.book._typeset.pieces import DEPTH, SIGNS, Piece, TexError, closing, pieces
from nngp.book._typeset.spelling import UPRIGHT_D

KINDS = {
    **dict.fromkeys([*SIGNS, r"\text{divides}"], "RELATION"),
    **dict.fromkeys([r"\text{odd}", r"\text{even}"], "PARITY"),
    **dict.fromkeys([r"\text{if}", r"\text{for}"], "_IF"),
    **dict.fromkeys([r"\sum", r"\prod"], "SERIES"),
}
COMMAS = {",", ".", ";", r"\text{and}", r"\text{where}", r"\text{so}", r"\text{so that}"}
NEED_NO_COMMA = {*COMMAS, "&", "\\\\", r"\end{cases}", r"\text{if}", r"\text{for}"}
# The last hole is the variable. A hole before it is what is differentiated.
DERIVATIVES = [
    (pieces(tex.replace("D", d)), order)
    for d in ("d ", UPRIGHT_D, r"\partial ")
    for tex, order in [
        (r"\frac{D^2}{D#^2}", 2),
        (r"\frac{D^2#}{D#^2}", 2),
        (r"\frac{D}{D#}", 1),
        (r"\frac{D#}{D#}", 1),
    ]
] + [(pieces(r"\nabla_#"), 1)]


class Use(NamedTuple):
    """One use of a name."""

    name: str
    arguments: list[Tree]
    place: Piece


Lexeme = tuple[str, Any, Piece]  # Its kind in the grammar, what it carries, and where it is.


@cache
def _parser() -> tuple[Lark, dict[str, str]]:
    starts = ["start", "sum"]
    parser = Lark.open_from_package(__package__, "grammar.lark", parser="lalr", start=starts)
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def _name_at(run: list[Piece], at: int, names: Names) -> tuple[Use, int] | None:
    """A bound name, or else a lone symbol, which a sum or an integral may yet bind."""
    text, end = run[at].text, at + 1
    while end < len(run) and run[end].text == "'":
        end += 1
    if (found := names.longest(run, at)) and found[1][0] >= end:
        name, (end, holes) = found
        return Use(name, [_parse(hole, names, "sum") for hole in holes], run[at]), end
    reserved = {*_parser()[1], *KINDS, *COMMAS, *FUNCTIONS, *MOMENTS}
    if text.lstrip("\\").isalpha() and text not in reserved:
        return Use(text + "'" * (end - at - 1), [], run[at]), end
    return None


def _derivative_at(run: list[Piece], at: int, names: Names) -> tuple[list[Lexeme], int] | None:
    literal = _parser()[1]
    for template, order in DERIVATIVES:
        if found := match(template, run, at):
            end, (*top, bottom) = found
            variable = _name_at(bottom, 0, names)
            if not variable or variable[1] < len(bottom):
                raise TexError(bottom[0].point("A derivative must be with respect to one name."))
            lexemes: list[Lexeme] = [("DERIVATIVE", (variable[0], order), run[at])]
            if top:
                left, right = ((literal[text], text, run[at]) for text in "()")
                lexemes = [left, *lexemes, left, *_lexemes(top[0], names), right, right]
            return lexemes, end
    return None


def _is_differential(run: list[Piece], at: int, names: Names) -> bool:
    """An italic d is one if it touches what follows, or if it can be nothing else."""
    if at + 1 == len(run) or run[at].text != "d":
        return at + 1 < len(run) and run[at].text == UPRIGHT_D
    in_integral = any(piece.text == r"\int" for piece in run[:at])
    return run[at + 1].at == run[at].at + 1 or (in_integral and "d" not in names.bindings)


def _lexemes(run: list[Piece], names: Names) -> Iterator[Lexeme]:
    literal, at, depth = _parser()[1], 0, 0
    open_bars: list[int] = []  # The depth of brackets at which each was opened.
    while at < len(run):
        piece, end = run[at], at + 1
        text, following = piece.text, run[end] if end < len(run) else None
        if derivative := _derivative_at(run, at, names):
            lexemes, end = derivative
            yield from lexemes
        elif _is_differential(run, at, names) and (found := _name_at(run, end, names)):
            yield "DIFFERENTIAL", found[0], piece
            end = found[1]
        elif found := _name_at(run, at, names):
            yield "NAME", found[0], piece
            end = found[1]
        elif text.isdigit():
            while end < len(run) and run[end].text in "0123456789.":
                end += 1
            yield "NUMBER", "".join(digit.text for digit in run[at:end]).rstrip("."), piece
        elif text in FUNCTIONS or text in MOMENTS:
            after = end
            while after < len(run) and run[after].text in ("_", "^"):
                after = closing(run, after + 1)
            bracketed = after < len(run) and run[after].text in ("(", "[")
            yield "CALL" if bracketed else "FUNCTION", text, piece
        elif text in ("|", r"\|"):
            closes = open_bars[-1:] == [depth]
            open_bars = open_bars[:-1] if closes else [*open_bars, depth]
            yield "_CLOSE_BAR" if closes else "_OPEN_BAR", text, piece
        elif text in COMMAS:
            if following and following.text not in NEED_NO_COMMA:
                yield literal[","], text, piece
        else:
            depth += DEPTH.get(text, 0)
            yield KINDS.get(text) or literal.get(text, "UNKNOWN"), piece, piece
        at = end


def _parse(run: list[Piece], names: Names, start: str) -> Tree:
    if not run:
        raise TexError("There is no TeX to read.")
    parser = _parser()[0].parse_interactive(start=start)
    for kind, carried, piece in _lexemes(run, names):
        token = Token(kind, piece.text)
        token.value = carried
        try:
            parser.feed_token(token)
        except UnexpectedToken:
            message = f"Cannot read {piece.text} here. If it is part of a name, bind that name."
            raise TexError(piece.point(message)) from None
    try:
        return parser.feed_eof()
    except UnexpectedToken:
        raise TexError(run[-1].point("The TeX ends before its statement does.")) from None


def read(tex: str, names: Names, start: str = "sum") -> Tree:
    if tex not in names.trees:
        names.trees[tex] = _parse(pieces(tex), names, start)
    return names.trees[tex]


def use(node: Tree) -> Use:
    """What a `name` node holds."""
    return node.children[0].value  # type: ignore[union-attr]
