"""Checks of equations. Each has three answers: holds, fails, and cannot be decided.

A claim that holds prints a tick. One that fails raises an `AssertionError` that says what differed
and by how much. One that cannot be decided raises `Undecided`, which says why.

`equation` reads the TeX itself. The others compare sides that hand-written code has computed.
A label such as "4.1" is an equation's number. Any other label describes the claim in words.
"""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import sympy
from numpy.typing import ArrayLike

from nngp.book._typeset.equation import Equation, Undecided
from nngp.book._typeset.names import Names

__all__ = ["Undecided", "at_most", "equation", "monte_carlo", "numeric", "refuted", "symbolic"]


def _title(label: str) -> str:
    return f"({label})" if re.fullmatch(r"(\d+|[A-Z])\.\d+", label) else f"{label}:"


def _report(label: str, faults: list[str], verdict: str) -> None:
    if faults:
        raise AssertionError(f"{_title(label)} fails: {'; '.join(faults)}")
    print(f"✓ {_title(label)} {verdict}")


def _undecided(label: str, reason: object) -> Undecided:
    return Undecided(f"{_title(label)} cannot be decided: {reason}")


def equation(
    label: str,
    tex: str,
    names: Mapping[str, Any] | None = None,
    *,
    tol: float = 1e-8,
    points: int = 5,
) -> None:
    r"""An equation holds as it is typeset, link by link.

    >>> from nngp.book import Between, check
    >>> check.equation("1.1", r"\sin 2t = 2 \sin t \cos t", {"t": Between(-3, 3)})
    ✓ (1.1) holds as typeset: proved by SymPy, and tested at 5 random points

    :param label: the equation's number, or the claim in words.
    :param tex: the equation. TeX that cannot be read raises a `ValueError` that shows the place.
    :param names: what each run of TeX stands for: a constant, a `Between`, `Whole`, `Law` or
        `Simulated`, a definition in TeX, or a function. A `#` in a name is an argument. A function
        receives those first, and then the names that it asks for, or `rng`.
    :param tol: the gap allowed, relative to the sides where they exceed 1.
    :param points: at how many seeded random points to test it, one in each equal part of every
        range. It is also tested at corners, where every two ranges meet at all their ends.
    """
    if not (points >= 1 and 0 < tol < 1):
        raise ValueError("A check needs at least one point, and a tol between 0 and 1.")
    try:
        verdict = Equation(tex, Names(names or {})).verdict(tol, points)
    except Undecided as error:
        raise _undecided(label, error) from None
    except AssertionError as error:
        raise AssertionError(f"{_title(label)} fails: {error}") from None
    print(f"✓ {_title(label)} holds as typeset: {verdict}")


def _difference(label: str, left: ArrayLike, right: ArrayLike) -> np.ndarray:
    left, right = np.asarray(left, complex), np.asarray(right, complex)
    if left.shape != right.shape and left.ndim and right.ndim:
        raise ValueError(f"The two sides have shapes {left.shape} and {right.shape}.")
    if not (finite := np.isfinite(left) & np.isfinite(right)).all():
        raise _undecided(label, f"a side is NaN or infinite: {_worst(~finite, left, right)}")
    return left - right


def _worst(excess: np.ndarray, left: ArrayLike, right: ArrayLike) -> str:
    """Where the excess is greatest, and the two sides there."""
    index = np.unravel_index(np.argmax(excess), excess.shape)
    a, b = (np.real_if_close(np.broadcast_to(x, excess.shape)[index]) for x in (left, right))
    where = f"at entry {list(map(int, index))}, " if index else ""
    return f"{where}the left is {a:.10g} and the right is {b:.10g}"


def _broken(label: str, links: list, measure: Callable, allowed: float) -> list[str]:
    faults = []
    for k, (a, b) in enumerate(links, 1):
        excess = measure(_difference(label, a, b))
        if not excess.max() <= allowed:
            link = f"in link {k}, " if len(links) > 1 else ""
            amount = f"off by {excess.max():.3g} where {allowed:g} is allowed"
            faults.append(f"{link}{_worst(excess, a, b)}, {amount}")
    return faults


def _links(sides: tuple) -> tuple[list, str]:
    if len(sides) < 2:
        raise ValueError("A check needs at least two sides.")
    return list(pairwise(sides)), ", link by link" if len(sides) > 2 else ""


def _vanishes(expression: Any) -> bool:
    if isinstance(expression, sympy.MatrixBase):
        return all(_vanishes(entry) for entry in expression)
    expression = sympy.sympify(expression).doit()
    # Writing waves as exponentials turns a trigonometric identity into plain algebra.
    return sympy.expand(expression.rewrite(sympy.exp)) == 0 or sympy.simplify(expression) == 0


def _differs(gap: Any) -> bool:
    """SymPy can fail to simplify a zero, so a refutation needs more than that."""
    entries = gap if isinstance(gap, sympy.MatrixBase) else [sympy.sympify(gap)]
    return any(entry.doit().equals(0) is False for entry in entries)


def symbolic(label: str, *sides: Any) -> None:
    """SymPy expressions are identical, each to the next.

    :param label: an equation's number, or the claim in words.
    :param sides: two or more expressions or matrices.
    """
    links, count = _links(sides)
    unproved = [(a, b) for a, b in links if not _vanishes(a - b)]
    faults = [f"{a} is not {b}, off by {a - b}" for a, b in unproved if _differs(a - b)]
    if unproved and not faults:
        raise _undecided(label, "SymPy cannot tell whether {} is {}".format(*unproved[0]))
    _report(label, faults, f"holds symbolically{count}")


def numeric(label: str, *sides: ArrayLike, by: str = "quadrature", tol: float = 1e-9) -> None:
    """Numbers or arrays agree, each with the next.

    :param label: an equation's number, or the claim in words.
    :param sides: two or more arrays of one shape, or single numbers.
    :param by: the method, as the printed line names it.
    :param tol: the largest absolute difference allowed.
    """
    links, count = _links(sides)
    _report(label, _broken(label, links, np.abs, tol), f"holds to {tol:g} by {by}{count}")


def at_most(label: str, *sides: ArrayLike, by: str = "direct evaluation") -> None:
    """Each side is at most the next, everywhere.

    :param label: an equation's number, or the claim in words.
    :param sides: two or more arrays of one shape, or single numbers.
    :param by: the method, as the printed line names it.
    """
    links, count = _links(sides)
    _report(label, _broken(label, links, np.real, 0), f"holds by {by}{count}")


def monte_carlo(label: str, samples: ArrayLike, expected: ArrayLike) -> None:
    """The mean of some samples is within 4 standard errors of what is expected.

    :param label: an equation's number, or the claim in words.
    :param samples: independent draws, along the first axis.
    :param expected: the mean that the claim gives them.
    """
    draws = np.asarray(samples, float)
    if len(draws) < 2:
        raise _undecided(label, "a standard error needs at least two draws")
    mean, error = draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    # A constant has rounding error and no other.
    distance = np.abs(_difference(label, mean, expected)) / (error + 1e-13)
    fault = f"{_worst(distance, mean, expected)}, off by {distance.max():.1f} standard errors"
    verdict = f"holds within 4 standard errors by Monte Carlo ({len(draws):,} draws)"
    _report(label, [] if distance.max() <= 4 else [fault], verdict)


def refuted(claim: str, left: ArrayLike, right: ArrayLike, *, by_at_least: float = 1e-3) -> None:
    """A pitfall: the two sides of a tempting claim really do differ.

    :param claim: the mistake, in words.
    :param left: one side.
    :param right: the other side.
    :param by_at_least: the gap that they must show somewhere.
    """
    gap = float(np.abs(_difference(claim, left, right)).max())
    if gap < by_at_least:
        raise AssertionError(f'"{claim}" is not refuted: the gap is only {gap:.3g}')
    print(f'✗ "{claim}" is false: off by {gap:.2g}')
