"""Slow, plain routes to the kernels, which share no code with the package."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import nngp

REFERENCE = Path(__file__).with_name("reference")
# For small arrays, optimising the machine code takes far longer than running it.
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def assert_close(actual, expected, tolerance):
    """Every absolute error is within `tolerance`, and none is NaN."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def assert_mean(samples, expected):
    """The mean over the first axis is within 4.5 standard errors."""
    samples = np.asarray(samples)
    error = samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    np.testing.assert_array_less(abs(samples.mean(axis=0) - expected), 4.5 * error + 1e-12)


def base_kernel(df, r):
    """The Matérn kernel of order df/2 by its Bessel function, or for df=None the RBF kernel."""
    r = np.abs(np.asarray(r, float))
    if df is None:
        return np.exp(-(r**2) / 2)
    nu, a = df / 2, np.clip(np.sqrt(df) * r, 1e-20, 700)
    return np.where(r == 0, 1.0, 2 * (a / 2) ** nu * special.kv(nu, a) / special.gamma(nu))


def law(df):
    return nngp.Normal() if df is None else nngp.StudentT(df)


def odd_sum(base, distances, p, terms=30_000):
    """Σ base(λr) / λᵖ over odd λ, term by term, for each r."""
    orders = np.arange(1.0, 2 * terms, 2)
    at_zero = {2: np.pi**2 / 8, 4: np.pi**4 / 96}[p]
    return np.array([np.sum(base(orders * r) / orders**p) if r else at_zero for r in distances])


def gaussian_expectation(f, q, p, c):
    """E[f(u) f(v)] in Cartesian coordinates, on panels that shrink towards u = 0 and v = 0."""
    unit, unit_weights = np.polynomial.legendre.leggauss(12)
    side = np.concatenate([[0], 2.0 ** np.arange(-9, 0), np.arange(1, 21)])
    edges = np.concatenate([-side[:0:-1], side])
    half = np.diff(edges)[:, None] / 2
    t, weights = (edges[:-1, None] + half * (unit + 1)).ravel(), (half * unit_weights).ravel()

    def density(z):
        return weights * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)

    mean, std = c / np.sqrt(q) * t, np.sqrt(max(p - c * c / q, 0))
    if std < 1e-6:
        return density(t) @ (f(np.sqrt(q) * t) * f(mean))
    z = t + np.clip(-mean / std, -10, 10)[:, None]
    given_u = np.sum(density(z) * f(mean[:, None] + std * z), axis=1)
    return density(t) @ (f(np.sqrt(q) * t) * given_u)


@quick_jit
def derivatives(kernel, a, b):
    """∂k/∂a and ∂²k/∂a∂b at one pair of points."""

    def slope(b):
        return (jax.grad(kernel.evaluate)(a, b),) * 2

    return jax.jacfwd(slope, has_aux=True)(b)[::-1]


def temporary_bytes(function, *arguments):
    return quick_jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


class Uniform(nngp.WeightLaw):
    """A user's law, and a lopsided one: each coordinate is uniform on [0, 2]."""

    def sample(self, key, width, input_dim):
        return jax.random.uniform(key, (width, input_dim), maxval=2.0)

    def characteristic(self, r):
        return jnp.cos(r.sum()) * jnp.prod(jnp.sinc(r / jnp.pi))

    def log_density(self, w):
        return jnp.sum(jnp.where(abs(w - 1) < 1, -jnp.log(2.0), -jnp.inf))


class Quadratic(nngp.Kernel):
    """A user's kernel."""

    offset: jax.Array

    def evaluate(self, a, b):
        return (self.offset + a @ b) ** 2
