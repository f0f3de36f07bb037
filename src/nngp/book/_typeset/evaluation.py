"""The value of an expression at one point. Each method is named after a rule of the grammar."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy import ndarray

from nngp.book._typeset import calculus
from nngp.book._typeset.arithmetic import (
    FUNCTIONS,
    MOMENTS,
    OPERATIONS,
    RELATIONS,
    is_number,
    multiply,
    power,
    wrap,
)
from nngp.book._typeset.bindings import Between, Law, Simulated, Whole
from nngp.book._typeset.pieces import TexError
from nngp.book._typeset.point import GROUPS, Point
from nngp.book._typeset.reading import Use, read, use
from nngp.book._typeset.scope import free, laws

MOST_TERMS = 10_000_000
Body = Callable[["Evaluation"], ndarray]


@dataclass(frozen=True)
class Evaluation:
    point: Point
    tol: float
    held: dict[str, ndarray] = field(default_factory=dict)  # Variables of sums, integrals, limits.
    axes: tuple[int, ...] = (1, 1)  # Their lengths. The last two are kept for simulated draws.
    weight: Any = 1.0  # What the result will be multiplied by. Far in a tail, any answer will do.
    grid: calculus.Grid = calculus.FIRST_GRID

    def __call__(self, node: Any) -> ndarray:
        if node.data == "multiply":
            return self.times(self(node.children[0]), lambda at: at(node.children[1]))
        if node.data in OPERATIONS:
            return OPERATIONS[node.data](*map(self, node.children))
        return getattr(self, node.data)(*node.children)

    def times(self, factor: ndarray, body: Body) -> ndarray:
        weight = self.weight * abs(factor) if is_number(factor) else self.weight
        return multiply(factor, body(replace(self, weight=weight)))

    @property
    def allowed(self) -> ndarray:
        """The error that an integral or a limit may have here."""
        return self.tol / np.minimum(self.weight, 1)

    def holding(self, name: str, value: ndarray) -> "Evaluation":
        return replace(self, held=self.held | {name: value})

    def along(self, values: ndarray) -> tuple["Evaluation", ndarray]:
        """Lay values along a new first axis, so that all the terms are computed at once."""
        axes = (len(values), *self.axes)
        if math.prod(axes) > MOST_TERMS:
            raise calculus.Unsettled(f"a sum or an integral needs over {MOST_TERMS:,} terms")
        return replace(self, axes=axes), wrap(values, (len(values), *[1] * len(self.axes)))

    # Names

    def number(self, digits: Any) -> ndarray:
        return wrap(float(digits.value) if "." in digits.value else int(digits.value))

    def name(self, token: Any) -> ndarray:
        return self.value(token.value.name, list(map(self, token.value.arguments)))

    def value(self, name: str, holes: list[ndarray]) -> ndarray:
        if name in self.held:
            return self.held[name]
        point, names = self.point, self.point.names
        match bound := names.bindings[name]:
            case str():
                filled = dict(zip(names.holes(name), holes, strict=True))
                return replace(self, held=self.held | filled)(read(bound, names))
            case Between():
                return point.draw(name, bound)
            case Whole(first):
                last = self.last(bound)
                return point.draw(name, range(first, first + 6 if last == np.inf else last + 1))
            case Law():
                return point.draw(name, self.distribution(name))
            case Simulated(draw):
                return point.simulate(name, draw, holes + self.asked_for(name, draw))
        if callable(bound):
            return point.call(name, bound, holes + self.asked_for(name, bound))
        return wrap(bound)

    def asked_for(self, name: str, function: Callable) -> list:
        others = self.point.names.asked_for(name, function)
        return [None if other == "rng" else self.value(other, []) for other in others]

    def last(self, whole: Whole) -> Any:
        last = whole.last
        return self(read(last, self.point.names)).item() if isinstance(last, str) else last

    def distribution(self, name: str) -> Any:
        law = self.point.names.bindings[name].distribution
        if callable(law):
            return self.point.remembered(name, law, self.asked_for(name, law), name)
        return law

    # Functions and expectations

    def apply(self, function: Any, over: Any, exponent: Any, arguments: Any) -> ndarray:
        if function in MOMENTS:
            value = self.moment(function, over, arguments)
        elif over:
            raise TexError(use(over.children[0]).place.point(f"{function} takes no subscript."))
        elif isinstance(FUNCTIONS[function], np.ufunc) and len(arguments.children) > 1:
            raise TexError(f"{function} takes one argument.")
        else:
            value = FUNCTIONS[function](*map(self, arguments.children))
        return power(value, self(exponent)) if exponent else value

    def moment(self, kind: str, over: Any, arguments: Any) -> ndarray:
        names = self.point.names
        named = {use(one).name for one in over.children} if over else names.bindings
        random = laws(free(arguments, names, self.not_random()) & set(named), names)
        first, second = arguments.children[0], arguments.children[-1]
        if len(arguments.children) != 1 + (kind == r"\operatorname{Cov}" and first is not second):
            raise TexError(f"{kind} has too many arguments.")
        mean = self.average(random, lambda at: at(first))
        if kind == r"\mathbb{E}":
            return mean
        other = mean if second is first else self.average(random, lambda at: at(second))
        both = self.average(random, lambda at: multiply(at(first), at(second).mT))
        return both - multiply(mean, other.mT)

    def not_random(self) -> frozenset[str]:
        return frozenset(self.held) - set(laws(self.point.names.bindings, self.point.names))

    def average(self, random: list[str], body: Body) -> ndarray:
        if not random:
            return _mean_of_draws(body(self))
        name, *rest = random
        law = self.distribution(name)
        if not hasattr(law, "pdf"):
            inner, outcomes = self.along(np.asarray(law))
            values = inner.holding(name, outcomes).average(rest, body)
            return _spread(values, outcomes).mean(axis=0)
        low, high = map(wrap, law.support())
        if id(law) not in self.point.names.resolved:
            whole = Evaluation(self.point, self.tol)
            if abs(whole.over(name, low, high, lambda at: law.pdf(at.held[name])) - 1) > self.tol:
                raise calculus.Unsettled(f"quadrature misses some of the density of {name}")
            self.point.names.resolved.add(id(law))

        def weighted(at: Evaluation) -> ndarray:
            return at.times(law.pdf(at.held[name]), lambda inner: inner.average(rest, body))

        return self.over(name, low, high, weighted)

    # Calculus

    def over(self, name: str, low: ndarray, high: ndarray, body: Body) -> ndarray:
        def integrand(nodes: ndarray) -> ndarray:
            inner, t = self.along(nodes)
            x, slope = calculus.stretch(t, low, high)
            return _spread(inner.holding(name, x).times(slope, body), t)

        return calculus.integrate(integrand, self.allowed, self.grid)

    def integral(self, low: Any, high: Any, body: Any, differential: Any) -> ndarray:
        ends = (self(low), self(high)) if low else (wrap(-np.inf), wrap(np.inf))
        name, (start, end) = differential.value.name, ends
        value = self.over(name, start, end, lambda at: at(body))
        if np.isinf(end - start).all() and value.size == 1 and (abs(value) < self.allowed).all():
            # Nodes are sparse far out, so a zero may be a bump that they missed.
            dense = replace(self, grid=self.grid._replace(panels=500 * self.grid.panels))
            return dense.over(name, start, end, lambda at: at(body))
        return value

    def between_ends(self, body: Any, variable: Any, _: Any, low: Any, high: Any) -> ndarray:
        start, end = (self.holding(use(variable).name, self(x))(body) for x in (low, high))
        return end - start

    def limit(self, variable: Any, target: Any, body: Any) -> ndarray:
        name, end = use(variable).name, self(target)
        steps = (wrap(self.grid.terms // 4 * 2**k) for k in range(48))
        path = (n if end == np.inf else -n if end == -np.inf else end + 1 / n for n in steps)
        return calculus.settle((self.holding(name, x)(body) for x in path), self.allowed)

    def derivative(self, token: Any, body: Any) -> ndarray:
        """With respect to a vector, it is the gradient."""
        variable, order = token.value
        free(read(variable.name, self.point.names), self.point.names, frozenset(self.held))
        x = self.value(variable.name, [])
        slopes = [
            calculus.differentiate(
                lambda step, unit=unit: self.holding(variable.name, x + step * unit)(body),  # type: ignore[misc]
                order,
                self.grid.step,
            )
            for unit in np.eye(x.shape[-2])[..., None]
        ]
        return np.concatenate(slopes, axis=-2)

    def series(self, sign: Any, indices: Any, top: Any, body: Any) -> ndarray:
        before, several, after, relation, bound = indices.children
        combine = np.add if sign == r"\sum" else np.multiply
        edge = self(bound) if bound else None

        def over(at: Evaluation, remaining: list[Use]) -> ndarray:
            if not remaining:
                return at(body)
            index, *rest = remaining

            def block(start: int, stop: int) -> ndarray:
                if start >= stop:
                    return wrap(combine.identity)
                inner, j = at.along(np.arange(start, stop))
                keep = (j >= first) & (j <= last)
                if before or after:
                    keep = keep & RELATIONS[before or after](j)
                if relation and relation != "=":
                    keep = keep & RELATIONS[relation](j, edge)
                terms = over(inner.holding(index.name, j), rest)
                return combine.reduce(np.where(keep, terms, combine.identity), axis=0)

            first, last = self.range_of(index, relation, edge, top)
            start = int(np.min(first))
            if np.isfinite(last).all():
                return block(start, int(np.max(last)) + 1)
            results = _partial_results(block, start, self.grid.terms, combine)
            return calculus.settle(results, self.allowed)

        return over(self, list(map(use, several.children)))

    def range_of(self, index: Use, relation: Any, edge: Any, top: Any) -> tuple[Any, Any]:
        """The limits that a sum shows, and otherwise those of its index."""
        whole = self.point.names.bindings.get(index.name)
        first, last = (
            (whole.first, self.last(whole)) if isinstance(whole, Whole) else (None, np.inf)
        )
        if relation in ("=", r"\ge", ">"):
            first = edge + (relation == ">")
        elif relation in (r"\le", "<", r"\text{divides}"):
            last = edge - (relation == "<")
        if first is None:
            raise TexError(index.place.point("Bind this index to Whole, to say where it starts."))
        return first, self(top) if top else last

    # Conditions

    def cases(self, *cases: Any) -> ndarray:
        value, undecided = wrap(np.nan), wrap(True)
        for case in cases:
            body, *tests = case.children
            applies = undecided & (self(tests[0]) if tests else True)
            if applies.any():
                self.point.cases_met.add(id(case))
                value, undecided = np.where(applies, self(body), value), undecided & ~applies
        return value

    def tests(self, *tests: Any) -> ndarray:
        return math.prod(map(self, tests), start=wrap(True))

    def parity(self, side: Any, kind: Any) -> ndarray:
        return RELATIONS[kind](self(side))

    def chain(self, *parts: Any) -> ndarray:
        sides = list(map(self, parts[::2]))
        links = zip(sides, parts[1::2], sides[1:], strict=False)
        return math.prod((RELATIONS[sign](a, b) for a, sign, b in links), start=wrap(True))


def _spread(values: ndarray, variable: ndarray) -> ndarray:
    """An integrand that is constant still needs a value at every node."""
    return np.broadcast_to(values, np.broadcast_shapes(values.shape, (*variable.shape[:-2], 1, 1)))


def _partial_results(block: Callable, start: int, n: int, combine: np.ufunc) -> Iterator[ndarray]:
    total = block(start, start + n)
    while True:
        yield total
        total, n = combine(total, block(start + n, start + 2 * n)), 2 * n


def _mean_of_draws(values: ndarray) -> ndarray:
    """For each group, the mean of all the other groups' draws: the jackknife."""
    if values.ndim < 4 or values.shape[-3] == 1:
        return values
    means = values.mean(axis=-3, keepdims=True)
    return (means.sum(axis=-4, keepdims=True) - means) / (GROUPS - 1)
