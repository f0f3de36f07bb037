"""The kinds of name that are neither a constant, a function nor a definition."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Between:
    """A real number, or an array of them, that a check tries all over its range and at both ends.

    :param low: the least value.
    :param high: the greatest value.
    :param shape: the length of a vector, or the shape of a matrix.
    """

    low: float
    high: float
    shape: int | tuple[int, ...] = ()


@dataclass(frozen=True)
class Whole:
    """A whole number. A sum runs over these values, except where it shows limits of its own.

    :param first: the least value.
    :param last: the greatest, or TeX that gives it. With no end, a check draws from the first six.
    """

    first: int
    last: float | str = math.inf


@dataclass(frozen=True)
class Law:
    """A random variable. An expectation integrates over it, and elsewhere it is drawn.

    :param distribution: a continuous law from `scipy.stats`, or a list of equally likely outcomes,
        or a function of other names that returns either.
    """

    distribution: Any


@dataclass(frozen=True)
class Simulated:
    """A random variable that is known by its draws. An expectation averages them.

    :param draw: returns at least 1,000 independent draws along the first axis. Its argument `rng`
        starts alike in every call at one point, so that two names can share their randomness.
    """

    draw: Callable[..., Any]
