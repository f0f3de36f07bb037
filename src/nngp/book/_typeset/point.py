"""One point of a check: the value that each bound name has there."""

import math
import zlib
from collections.abc import Callable
from itertools import combinations, count
from typing import Any

import numpy as np
from numpy import ndarray

from nngp.book._typeset.arithmetic import unwrap, wrap
from nngp.book._typeset.bindings import Between
from nngp.book._typeset.names import Names

GROUPS = 50  # Draws are split into groups, whose spread gives a standard error.


def corners(ranges: dict[str, int]) -> list[dict[str, bool]]:
    """The fewest corners at which every two numbers meet at all their ends. True is the upper end.

    Each is high at its own half of the corners after the first (Kleitman and Spencer, 1973).
    Arrays take their ends in turn.
    """
    numbers = sorted(name for name, size in ranges.items() if size == 1)
    n = next(n for n in count(2) if math.comb(n - 1, (n + 1) // 2) >= len(numbers))
    highs = dict(zip(numbers, combinations(range(1, n), (n + 1) // 2), strict=False))
    odd = range(1, n, 2)
    return [{name: k in highs.get(name, odd) for name in ranges} for k in range(n) if ranges]


class Point:
    """A name's value depends on the name and the point's number alone, so checks repeat exactly.

    A range is cut into `parts`, and each part is visited before any repeat. At a `corner`, a range
    takes one of its ends instead.
    """

    def __init__(
        self, names: Names, number: int, parts: int, corner: dict[str, bool] | None = None
    ) -> None:
        self.names, self.number, self.parts, self.corner = names, number, parts, corner or {}
        self.drawn: dict[str, ndarray] = {}
        self.ranges: dict[str, int] = {}  # The names drawn that have two ends, and their sizes.
        self.cases_met: set[int] = set()
        self.is_random = False  # An equation among constants needs only one point.

    def rng(self, name: str, number: int | None = None) -> np.random.Generator:
        self.is_random = True
        seed = [zlib.crc32(name.encode()), self.number if number is None else number]
        return np.random.default_rng(seed)

    def draw(self, name: str, source: Any) -> ndarray:
        """From a range, a SciPy law, or a list, which is dealt out whole before any repeat."""
        value: Any
        if isinstance(source, Between):
            value = self.drawn[name] if name in self.drawn else self.real(name, source)
        elif hasattr(source, "rvs"):
            value = source.rvs(random_state=self.rng(name))
        elif isinstance(source, range):
            value = self.whole(name, source)
        else:
            deal, card = divmod(self.number, len(source))
            value = source[self.rng(name, deal).permutation(len(source))[card]]
        self.drawn[name] = wrap(value)
        return self.drawn[name]

    def real(self, name: str, source: Between) -> ndarray:
        deal, card = divmod(self.number, self.parts)
        rng, size = self.rng(name, deal), int(np.prod(source.shape))
        self.ranges[name] = size
        part = rng.random((self.parts, size)).argsort(axis=0)[card]
        share = (part + rng.random((self.parts, size))[card]) / self.parts
        if name in self.corner:
            # Of an array, one entry: with all at their ends, points coincide and matrices collapse.
            share[self.number % size] = self.corner[name]
        share = share.reshape(source.shape)
        return (1 - share) * source.low + share * source.high

    def whole(self, name: str, source: range) -> int:
        self.ranges[name] = 1
        if name in self.corner:
            return source[-1 if self.corner[name] else 0]
        deal, card = divmod(self.number, len(source))
        rng = self.rng(name, deal)
        order = rng.permutation(source)
        if 0 in source[1:-1]:  # So often the exception that it is always among the first dealt.
            order = np.roll(order, rng.integers(self.parts) - np.argmin(abs(order)))
        return order[card]

    def remembered(self, name: str, function: Callable, arguments: list, stream: str) -> Any:
        """A function's result at single values. `None` marks the place of its argument rng."""
        state = [self.number if a is None else (a.shape[-2:], a.tobytes()) for a in arguments]
        key = (name, *state)
        self.is_random |= any(a is None for a in arguments)
        if key not in self.names.results:
            plain = [self.rng(stream) if a is None else unwrap(a) for a in arguments]
            self.names.results[key] = function(*plain)
        return self.names.results[key]

    def call(self, name: str, function: Callable, arguments: list) -> ndarray:
        """Inside a sum or an integral, one call serves all its terms, along the first axis."""
        batch = _batch(arguments)
        if math.prod(batch) == 1:
            return wrap(self.remembered(name, function, arguments, name))
        plain = [self.rng(name) if a is None else unwrap(a, batch) for a in arguments]
        result = np.asarray(function(*plain))
        if result.shape[:1] != (math.prod(batch),):
            raise ValueError(f"The function for {name} must act on each entry of an array.")
        return wrap(result, batch)

    def simulate(self, name: str, function: Callable, arguments: list) -> ndarray:
        """Draws, on the two axes before the matrix: the group, and the draw within it."""
        batch, results = _batch(arguments), []
        spread = [a if a is None else np.broadcast_to(a, batch + a.shape[-2:]) for a in arguments]
        for index in np.ndindex(batch):
            single = [a if a is None else a[index] for a in spread]
            draws = np.asarray(self.remembered(name, function, single, "shared"))
            if draws.ndim == 0 or len(draws) < 1000:
                raise ValueError(f"The simulation of {name} must give at least 1,000 draws.")
            each = len(draws) // GROUPS
            results.append(wrap(draws[: GROUPS * each], (GROUPS, each)))
        return np.reshape(results, batch[:-2] + results[0].shape)

    def describe(self) -> str:
        values = [f"{name} = {show(value, 4)}" for name, value in self.drawn.items()]
        return f"at {', '.join(values)}, " if values else ""


def show(value: ndarray, digits: int) -> str:
    def number(x: Any) -> str:
        return f"{x + 0:.{digits}g}"

    return np.array2string(value.squeeze(), threshold=9, formatter={"all": number})


def _batch(arguments: list) -> tuple[int, ...]:
    return np.broadcast_shapes(*(a.shape[:-2] for a in arguments if a is not None))
