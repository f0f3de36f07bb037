"""Sums of a base kernel over harmonics, and above all Σ k(mr) / mᵖ over every odd m."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array
from scipy.linalg import eigh_tridiagonal
from scipy.special import zeta

from nngp._numerics.loops import sum_over
from nngp._numerics.special import horner, sqrt

Squeezed = Callable[[Array], Array]  # m -> k(mr)


class Base(NamedTuple):
    """A base kernel k at some separations r, and what is known about summing it."""

    at: Squeezed
    is_zero: Array  # Where r = 0.
    closed_form: Callable[[int], Array] | None = None  # p -> Σ k(mr) / mᵖ
    may_oscillate: bool = True


def sum_over_harmonics(base: Base, orders: np.ndarray, powers: np.ndarray) -> Array:
    """Σ power k(order r), in a loop so that a long formula for k is compiled once."""
    if len(orders) == 1:
        return float(powers[0]) * base.at(float(orders[0]))  # type: ignore[arg-type]

    @jax.checkpoint
    def add(total: Array, term: Array) -> tuple[Array, None]:
        return total + term[1] * base.at(term[0]), None

    terms = jnp.asarray(np.stack([orders, powers], axis=1), float)
    return lax.scan(add, jnp.zeros(base.is_zero.shape), terms)[0]


def sum_over_odd(base: Base, p: int) -> Array:
    """Σ k(mr) / mᵖ over every odd m, for p = 2 or 4.

    The rule is good to 7e-7 for p = 4, and to rounding for a Matérn or RBF kernel. For p = 2 it
    reaches 6e-7 with those kernels, but fails if k oscillates.
    """
    if base.closed_form:
        return base.closed_form(p)
    if p == 2 and base.may_oscillate:
        return _term_by_term(base.at, base.is_zero)
    scales, weights = _rule()
    return sum_over_harmonics(base, scales, weights * scales ** (2 - p))


def odd_zeta(s: int) -> float:
    """Σ m⁻ˢ over odd m, continued analytically below s = 1."""
    return float((1 - 2.0**-s) * zeta(s))


def over_rbf(squared: Array, p: int) -> Array:
    """The sum for k = exp(-r²/2), given r²."""
    # Σ cos(mt) / mᵖ is a polynomial in |t| up to π. Below r = 0.4, t = wr stays in that range.
    near = jnp.minimum(squared, 0.2)
    root = math.sqrt(2 * math.pi) * sqrt(near)
    small = odd_zeta(p) + (-root / 4 if p == 2 else near * (root / 12 - math.pi**2 / 16))
    # Above it, ten terms are enough. The j-th is the one before times exp(-4j r²).
    first = jnp.exp(-squared / 2)
    factors = [first**8]
    for _ in range(8):
        factors.append(factors[-1] * factors[0])
    large = jnp.asarray(19.0**-p)
    for j in reversed(range(9)):
        large = (2 * j + 1.0) ** -p + factors[j] * large
    return jnp.where(squared < 0.16, small, first * large)


def over_matern(polynomial: list[Fraction], z: Array, p: int) -> Array:
    """The sum for k = P(a) exp(-a), given z = a²: a mixture of Legendre's chi functions."""
    taylor = [
        sum(c * (-1) ** (n - j) / math.factorial(n - j) for j, c in enumerate(polynomial[: n + 1]))
        for n in range(40)
    ]
    # Below a = 1, sum k's Taylor series term by term: aⁿ gains the factor odd_zeta(p - n).
    # That is 0 for even n >= p. At n = p - 1 it is a pole, which turns into a logarithm.
    pole = 0.0
    for j, c in enumerate(polynomial):
        n = p - 1 - j
        if n < 0:
            pole += float(c) * math.factorial(-n - 1) / 2
        else:
            constant = math.log(2) + sum(1 / i for i in range(1, n + 1))
            pole += float(c) * (-1) ** n / math.factorial(n) * constant / 2
    odd = [pole if n == p - 1 else taylor[n] * odd_zeta(p - n) for n in range(1, 40, 2)]
    even = [taylor[n] * odd_zeta(p - n) for n in range(0, p, 2)]
    near = jnp.minimum(z, 2.0)
    odd_part = horner(odd, near)
    if taylor[p - 1]:
        logarithm = jnp.log(jnp.where(near > 0, near, 1.0))
        odd_part -= float(taylor[p - 1]) / 4 * near ** (p // 2 - 1) * logarithm
    a = sqrt(jnp.minimum(z, 1e6))
    # Above a = 1, twenty terms are enough, and they are powers of one exponential.
    decay, large = jnp.exp(-a), 0.0
    for j in reversed(range(len(polynomial))):
        chi = horner([polynomial[j] * float(m) ** (j - p) for m in range(1, 40, 2)], decay**2)
        large = large * a + chi
    return jnp.where(z < 1, horner(even, near) + a * odd_part, decay * large)


@functools.cache
def _rule(exact: int = 40, nodes: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Scales s and weights c with Σ f(m) / m² ≈ Σ c f(s): first terms, then a Gauss rule."""
    odd = np.arange(1.0, 40_000, 2)
    # Further out the sum is an integral: in t = 1/√m it is ∫ f t dt.
    end = (odd[-1] + 1) ** -0.5
    unit, unit_weights = np.polynomial.legendre.leggauss(nodes + 1)
    far = end * (unit + 1) / 2
    t = np.concatenate([odd[exact:] ** -0.5, far])
    mass = np.concatenate([odd[exact:] ** -2, far * unit_weights * end / 2])
    # Lanczos' iteration finds the Gauss rule of that measure without its ill-conditioned moments.
    basis = np.sqrt(mass / mass.sum())[None]
    for _ in range(nodes - 1):
        vector = t * basis[-1]
        for _ in range(2):
            vector -= basis.T @ (basis @ vector)
        basis = np.vstack([basis, vector / np.linalg.norm(vector)])
    jacobi = (basis * t) @ basis.T
    points, vectors = eigh_tridiagonal(np.diag(jacobi), np.diag(jacobi, 1))
    scales = np.concatenate([odd[:exact], points**-2])
    return scales, np.concatenate([odd[:exact] ** -2, mass.sum() * vectors[0] ** 2])


def _term_by_term(base: Squeezed, at_zero: Array) -> Array:
    """The sum for p = 2 to 1e-6 when k oscillates, which defeats a Gauss rule.

    It stops once a run of terms shows that k has died away, or after 2¹⁸ terms.
    """
    run = 64

    def add_run(total: Array, orders: Array) -> tuple[Array, Array]:
        values = lax.map(base, orders)
        total += sum_over(lambda m, value: value / m**2, orders, values)
        return total, jnp.max(jnp.where(at_zero, 0.0, abs(values))) / (2 * orders[-1]) > 1e-7

    @jax.checkpoint
    def step(state: tuple[Array, Array], first: Array) -> tuple[tuple[Array, Array], None]:
        orders = first + 2 * jnp.arange(run)
        return lax.cond(state[1], lambda: add_run(state[0], orders), lambda: state), None

    start = jnp.zeros(at_zero.shape), jnp.array(True)
    total = lax.scan(step, start, jnp.arange(1.0, 2**19, 2 * run))[0][0]
    return jnp.where(at_zero, odd_zeta(2), total)
