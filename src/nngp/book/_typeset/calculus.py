"""Integrals, limits and derivatives of functions that return whole arrays."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.polynomial import Legendre

# Lobatto's rule samples the ends of a panel, so that no corner can hide beside one.
_POLYNOMIAL = Legendre.basis(8)
NODES = np.concatenate([[-1], _POLYNOMIAL.deriv().roots().real, [1]])
WEIGHTS = 1 / (72 * _POLYNOMIAL(NODES) ** 2)
# Central differences over seven points, for the first derivative and the second.
STENCILS = {
    1: np.array([-1, 9, -45, 0, 45, -9, 1]) / 60,
    2: np.array([2, -27, 270, -490, 270, -27, 2]) / 180,
}


class Grid(NamedTuple):
    """Where a function is sampled. An answer that depends on this is no answer."""

    panels: int  # That an integral starts with.
    margin: float  # How near it comes to its ends.
    step: float  # Of a derivative.
    terms: int  # That a series starts with. A limit starts at a quarter of this.


FIRST_GRID, SECOND_GRID = Grid(6, 1e-14, 2**-8, 16), Grid(11, 1e-13, 0.0017, 44)


class Unsettled(Exception):
    """An integral, a sum or a limit diverges, or converges too slowly for the tolerance."""


def stretch(t: ndarray, low: ndarray, high: ndarray) -> tuple[ndarray, ndarray]:
    """Points of the range for t between 0 and 1, and their derivative in t."""
    no_start, no_end = np.isinf(low).all(), np.isinf(high).all()
    if not (no_start or no_end):
        return low + (high - low) * t, high - low
    start, end = (np.arctan(x) if np.isinf(x).all() else 0 for x in (low, high))
    tangent = np.tan(start + (end - start) * t)
    anchor = 0 if no_start and no_end else high if no_start else low
    return anchor + tangent, (end - start) * (1 + tangent**2)


def integrate(function: Callable[[ndarray], ndarray], tol: ndarray, grid: Grid) -> ndarray:
    """From 0 to 1. All the panels that are still in doubt are halved at once."""

    def rule(left: ndarray, width: ndarray) -> ndarray:
        t = left[:, None] + width[:, None] * (NODES + 1) / 2
        values = function(t.ravel().clip(grid.margin, 1 - grid.margin))
        return np.einsum(
            "pn...,n,p->p...", values.reshape(*t.shape, *values.shape[1:]), WEIGHTS, width
        )

    edges = np.linspace(0, 1, grid.panels + 1) ** 1.07  # Uneven, so that no node falls on a 0/0.
    left, width = edges[:-1], np.diff(edges)
    coarse, total = rule(left, width), 0
    for _ in range(45):
        left, width = np.stack([left, left + width / 2], 1).ravel(), np.repeat(width / 2, 2)
        halves = rule(left, width)
        fine = halves[::2] + halves[1::2]
        finite = np.isfinite(total + fine.sum(axis=0))  # No refinement can undo an overflow.
        doubtful = (finite & (abs(fine - coarse) > tol / 100)).reshape(len(fine), -1).any(axis=1)
        total = total + fine[~doubtful].sum(axis=0)
        if not doubtful.any():
            return total
        left, width, coarse = (a[np.repeat(doubtful, 2)] for a in (left, width, halves))
    raise Unsettled("an integral does not settle")


def settle(sequence: Iterable[ndarray], tol: ndarray) -> ndarray:
    """The limit of values at n, 2n, 4n and so on. Richardson's method cancels powers of 1/n."""
    before: list[ndarray] = []
    calm = 0
    for value in sequence:
        row = [value]
        for order, earlier in enumerate(before[:4], 1):
            row.append(row[-1] + (row[-1] - earlier) / (2**order - 1))
        calm = calm + 1 if before and (abs(row[-1] - before[-1]) <= tol / 4).all() else 0
        if calm == 2 or not np.isfinite(value).all():
            return row[-1]
        before = row
    raise Unsettled("a limit does not settle")


def differentiate(function: Callable[[float], ndarray], order: int, step: float) -> ndarray:
    """At zero."""
    terms = [weight * function(step * k) for k, weight in enumerate(STENCILS[order], -3) if weight]
    return np.sum(terms, axis=0) / step**order
