"""Laws for the first-layer weights of a periodic network, at unit lengthscale."""

import abc
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy import stats
from jaxtyping import Array, Float
from scipy.special import betaln, gammaln

from nngp import _series
from nngp._blocks import sum_over
from nngp._special import matern, matern_polynomial
from nngp._validation import as_count, as_parameter, is_traced, precision


class WeightLaw(eqx.Module):
    """The law of one unit's weight vector w. Subclass it and write all three methods.

    A network gives each unit a random sign, so it sees the symmetric part of the law.
    """

    @abc.abstractmethod
    def sample(self, key: Array, width: int, input_dim: int) -> Float[Array, "width input_dim"]:
        """Independent weight vectors, one per row."""

    @abc.abstractmethod
    def characteristic(self, r: Float[Array, " d"]) -> Float[Array, ""]:
        """The base kernel E cos(w·r), at one vector r."""

    @abc.abstractmethod
    def log_density(self, w: Float[Array, " d"]) -> Float[Array, ""]:
        """log p(w), at one vector w."""

    def _base(self, a: Array, b: Array, lengthscale: Array) -> _series.Base:
        """m -> k_b(m (a - b) / ℓ), for points with their coordinates first."""
        r = _scaled_difference(a, b, lengthscale)
        characteristic = jnp.vectorize(self.characteristic, signature="(d)->()")
        return lambda m: jnp.real(characteristic(m * r))

    def _odd_series(self, a: Array, b: Array, lengthscale: Array, p: int) -> Array | None:
        """Σ k_b(λ (a - b) / ℓ) / λᵖ over odd λ, if the law knows a short way to it."""
        return None


def _scaled_difference(a: Array, b: Array, lengthscale: Array) -> Array:
    """(a - b) / ℓ, with its coordinates last."""
    r = jnp.moveaxis(a - b, 0, -1)
    return r / jnp.broadcast_to(lengthscale, r.shape)


def _squared_distance(a: Array, b: Array, lengthscale: Array) -> Array:
    # Subtracting first keeps the differences between timestamps exact.
    rates = jnp.broadcast_to(jnp.minimum(lengthscale**-2, precision().max), len(a))
    return sum_over(lambda p, q, rate: (p - q) ** 2 * rate, a, b, rates)


def _vector(value: Array) -> Array:
    return jnp.atleast_1d(jnp.asarray(value, float))


class Normal(WeightLaw):
    r"""Standard normal weights, whose base kernel is the RBF kernel :math:`e^{-|r|^2/2}`."""

    def sample(self, key: Array, width: int, input_dim: int) -> Array:
        return jax.random.normal(key, (as_count("width", width), as_count("input_dim", input_dim)))

    def characteristic(self, r: Array) -> Array:
        return jnp.exp(-jnp.sum(_vector(r) ** 2, axis=-1) / 2)

    def log_density(self, w: Array) -> Array:
        return jnp.sum(stats.norm.logpdf(_vector(w)), axis=-1)

    def _base(self, a: Array, b: Array, lengthscale: Array) -> _series.Base:
        squared = _squared_distance(a, b, lengthscale)
        return lambda m: jnp.exp(-(m**2) / 2 * squared)

    def _odd_series(self, a: Array, b: Array, lengthscale: Array, p: int) -> Array:
        return _series.over_rbf(_squared_distance(a, b, lengthscale), p)


class StudentT(WeightLaw):
    r"""Student-t weights, whose base kernel is the Matérn kernel of order :math:`\nu = df/2`.

    A weight vector is :math:`z/\sqrt{g}`, with z standard normal and g a Gamma variable of
    shape and rate ν. With `isotropic=False` each coordinate has its own g, and the kernel is a
    product of one-dimensional Matérn kernels. `df=1` is the Cauchy law.
    """

    df: float = eqx.field(static=True)
    isotropic: bool = eqx.field(static=True)

    def __init__(self, df: float, *, isotropic: bool = True):
        if is_traced(df):
            raise ValueError("df is static: give a number, not a value traced by jit or grad.")
        as_parameter("df", df, "positive")
        self.df, self.isotropic = float(df), bool(isotropic)

    def sample(self, key: Array, width: int, input_dim: int) -> Array:
        normal_key, gamma_key = jax.random.split(key)
        z, nu = Normal().sample(normal_key, width, input_dim), self.df / 2
        log_g = jax.random.loggamma(gamma_key, nu, (width, 1) if self.isotropic else z.shape)
        # A tiny df gives weights so large that w·x + b would lose the bias to rounding.
        cap = -0.75 * math.log(precision().eps)
        return z * jnp.exp(jnp.minimum((math.log(nu) - log_g) / 2, cap))

    def characteristic(self, r: Array) -> Array:
        r = jnp.moveaxis(_vector(r), -1, 0)
        return self._base(r, jnp.zeros_like(r), jnp.ones(()))(jnp.ones(()))

    def log_density(self, w: Array) -> Array:
        w = _vector(w)
        d = w.shape[-1] if self.isotropic else 1
        squared = jnp.sum(w**2, axis=-1, keepdims=True) if self.isotropic else w**2
        ratio = gammaln(d / 2) - betaln(self.df / 2, d / 2)  # log Γ(ν + d/2) / Γ(ν)
        constant = float(ratio) - d / 2 * math.log(self.df * math.pi)
        return jnp.sum(constant - (self.df + d) / 2 * jnp.log1p(squared / self.df), axis=-1)

    def _base(self, a: Array, b: Array, lengthscale: Array) -> _series.Base:
        if self.isotropic or len(a) == 1:
            z = self.df * _squared_distance(a, b, lengthscale)
            return lambda m: matern(self.df / 2, m**2 * z)
        each = self.df * _scaled_difference(a, b, lengthscale) ** 2
        return lambda m: jnp.prod(matern(self.df / 2, m**2 * each), axis=-1)

    def _odd_series(self, a: Array, b: Array, lengthscale: Array, p: int) -> Array:
        polynomial = matern_polynomial(self.df / 2)
        if polynomial and (self.isotropic or len(a) == 1):
            z = self.df * _squared_distance(a, b, lengthscale)
            return _series.over_matern(polynomial, z, p)
        return _series.by_rule(self._base(a, b, lengthscale), p)
