"""Tests every link of a displayed equation at random points and at corners, and says how."""

import operator
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
from numpy import ndarray

from nngp.book._typeset.arithmetic import add, is_number
from nngp.book._typeset.calculus import SECOND_GRID, Unsettled
from nngp.book._typeset.evaluation import Evaluation
from nngp.book._typeset.names import Names
from nngp.book._typeset.pieces import TexError
from nngp.book._typeset.point import GROUPS, Point, corners, show
from nngp.book._typeset.proof import Prover
from nngp.book._typeset.reading import read
from nngp.book._typeset.scope import free

MOST_TRIES = 300
# By how much a link is broken, given its left side less its right.
EXCESS: dict[str, Callable] = {"=": abs, r"\approx": abs, r"\le": np.real, "<": np.real}
EXCESS |= dict.fromkeys([r"\ge", ">"], lambda gap: -gap.real)


class Undecided(AssertionError):
    """A check can neither confirm its claim nor refute it. The claim may well be true."""


def _is_estimate(value: ndarray) -> bool:
    return value.ndim >= 4 and value.shape[-4:-2] == (GROUPS, 1)


def _mean(value: ndarray) -> ndarray:
    return value.mean(axis=-4) if _is_estimate(value) else value


def _sides(a: ndarray, b: ndarray) -> str:
    return f"the left is {show(_mean(a), 9)} and the right is {show(_mean(b), 9)}"


def _rounding(sign: Any, right: Any) -> float:
    """Half a unit of the last digit, for a link such as ≈ 1.0147."""
    if right.data == "negative":
        return _rounding(sign, right.children[0])
    if right.data != "number":
        raise TexError(sign.value.point("Only a decimal can follow ≈. State a limit or a bound."))
    return 10.0 ** -len(right.children[0].value.partition(".")[2]) / 2


class Equation:
    def __init__(self, tex: str, names: Names) -> None:
        tree: Any = read(tex, names, "start")
        free(tree, names)
        self.names, (chains, self.conditions) = names, tree.children
        parts = [chain.children for chain in chains.children]
        self.links = [part[k : k + 3] for part in parts for k in range(0, len(part) - 1, 2)]
        self.cases = {id(case) for case in tree.find_data("case")}
        self.simulated = self.varies = False
        self.doubts: list[str] = []
        self.unsettled: set[int] = set()  # Links that are not worth the time of another try.
        for _, sign, _ in self.links:
            if sign not in EXCESS:
                raise TexError(sign.value.point(r"A condition needs \text{for} before it."))

    def test(self, tol: float, points: int) -> int:
        """At random points until every case has arisen, and then at corners. Counts the former.

        A doubt does not end the test, since another link or point may yet refute the equation.
        """
        tested: list[int] = []
        ranges: dict[str, int] = {}
        unmet = self.cases
        for number in range(MOST_TRIES + points):
            point = Point(self.names, number, points)
            if not self.test_at(Evaluation(point, tol)):
                continue
            tested.append(number)
            unmet, ranges = unmet - point.cases_met, ranges | point.ranges
            self.varies |= point.is_random
            if (len(tested) >= points or not self.varies) and not unmet:
                break
        else:
            self.doubts.append("the ranges do not meet its condition, or not all of its cases")
        # A corner takes all else from a point already tested, so its simulations are not run again.
        for corner, number in zip(corners(ranges), cycle(tested)):
            self.test_at(Evaluation(Point(self.names, number, points, corner), tol))
        if self.doubts:
            raise Undecided(self.doubts[0])
        return len(tested)

    @np.errstate(all="ignore")
    def test_at(self, at: Evaluation) -> bool:
        """Whether the point meets the equation's conditions. A broken link raises."""
        try:
            if self.conditions and not at(self.conditions).all():
                return False
        except Unsettled as error:
            raise Undecided(f"{at.point.describe()}{error} in its condition") from None
        values: dict[int, ndarray] = {}
        for k, (left, sign, right) in enumerate(self.links):
            if k in self.unsettled:
                continue
            try:
                for side in (left, right):
                    values[id(side)] = values[id(side)] if id(side) in values else at(side)
                doubt = self.compare(at, self.links[k], values[id(left)], values[id(right)])
            except Unsettled as error:
                self.unsettled.add(k)
                doubt = f"{error} beside this sign"
            except Exception as error:
                if not isinstance(error, AssertionError):
                    error.add_note(f"This happened {at.point.describe()}while a check was running.")
                raise
            if doubt:
                self.doubts.append(sign.value.point(at.point.describe() + doubt))
        return True

    def compare(self, at: Evaluation, link: list, a: ndarray, b: ndarray) -> str | None:
        """Raises if the link is broken, and returns the reason if that cannot be told."""
        left, sign, right = link
        gap = add(1.0 * a, -b)
        if not np.isfinite(gap).all():
            return f"a side is undefined or overflows: {_sides(a, b)}"
        if is_number(a) != is_number(b) and (a if is_number(a) else b).any():
            fault = "but only 0 may stand for a whole matrix"
        elif sign not in ("=", r"\approx") and abs(gap.imag).max() > at.tol:
            fault = "but complex numbers have no order"
        else:
            excess, allowed = self.excess(link, a, b, at.tol)
            if excess <= allowed:
                return None
            # The fault may be the checker's own. If so, it moves when the grid does.
            again = replace(at, grid=SECOND_GRID)
            c, d = again(left), again(right)
            if operator.le(*self.excess(link, c, d, at.tol)):
                return None
            if not abs(_mean(add(1.0 * c, -d) - gap)).max() <= (excess - allowed) / 1000:
                return f"the sides differ by {excess:.3g}, but that changes with the numerical grid"
            fault = f"off by {excess:.3g} where {allowed:.2g} is allowed"
        raise AssertionError(sign.value.point(f"{at.point.describe()}{_sides(a, b)},\n{fault}"))

    def excess(self, link: list, a: ndarray, b: ndarray, tol: float) -> tuple[float, float]:
        """By how much the link's worst entry is broken, and by how much it may be."""
        _, sign, right = link
        gap, slack = add(1.0 * a, -b), tol * max(1, min(abs(a).max(), abs(b).max()))
        if sign == r"\approx":
            slack += _rounding(sign, right)
        if _is_estimate(gap):
            self.simulated = True
            slack = slack + 4 * np.sqrt(GROUPS - 1) * gap.std(axis=-4)
        excess, allowed = np.broadcast_arrays(EXCESS[sign](_mean(gap)), slack)
        worst = np.argmax(excess - allowed)
        return excess.flat[worst], allowed.flat[worst]

    def verdict(self, tol: float, points: int) -> str:
        tested = self.test(tol, points)
        prover = Prover(self.names, self.conditions)
        proved = sum(sign == "=" and prover.proves(a, b) for a, sign, b in self.links)
        where = f"at {tested} random points" if self.varies else "numerically"
        how = "by Monte Carlo, within 4 standard errors" if self.simulated else f"to {tol:g}"
        if proved == len(self.links):
            return f"proved by SymPy, and tested {where}"
        share = f"{proved} of {len(self.links)} links proved by SymPy, and all " if proved else ""
        return f"{share}tested {where} {how}"
