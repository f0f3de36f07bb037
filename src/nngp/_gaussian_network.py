"""The prior with Gaussian weights and biases, and its limit at any depth."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from nngp._blocks import compiled, inner, sum_over
from nngp._gaussian_activations import Covariance, GaussianActivation
from nngp._networks import NetworkPrior
from nngp._validation import (
    as_count,
    as_parameter,
    float32_advice,
    match_features,
    precision,
    require,
)


class GaussianNetwork(NetworkPrior):
    r"""Gaussian weights and biases: :math:`k(x, x') = E[h(u)\,h(v)]`.

    Here u = w·x + b and v = w·x′ + b, with variances q and q′ and covariance c. The
    activations' formulas use D = qq′ − c², R = √(1 + 2q + 2q′ + 4D) and φ = atan2(√D, −c).

    :param activation: `Erf()`, `ReLU()`, `Step()`, `Bump()` or `Activation(f)`.
    :param weight_std: of the first layer's weights: one number, or one per input. It is not
        divided by √d.
    :param bias_std: of every hidden layer's biases.
    :param depth: the number of hidden layers.
    :param hidden_std: weights between hidden layers have `hidden_std / √width`.
    :param output_std: output weights have `output_std / √width`.
    :param output_bias_std: of the constant added to the output.

    >>> williams = nngp.GaussianNetwork(nngp.Erf(), weight_std=3.0, bias_std=2.0)
    >>> print(williams.kernel([-1.0, 1.0]).round(3))
    [[ 0.826 -0.242]
     [-0.242  0.826]]
    """

    activation: GaussianActivation
    weight_std: Array
    bias_std: Array
    depth: int = eqx.field(static=True)
    hidden_std: Array
    output_std: Array
    output_bias_std: Array

    def __init__(
        self,
        activation: GaussianActivation,
        *,
        weight_std: ArrayLike = 1.0,
        bias_std: ArrayLike = 1.0,
        depth: int = 1,
        hidden_std: ArrayLike = 1.0,
        output_std: ArrayLike = 1.0,
        output_bias_std: ArrayLike = 0.0,
    ):
        if not isinstance(activation, GaussianActivation):
            raise TypeError(
                "GaussianNetwork takes Erf(), ReLU(), Step(), Bump() or Activation(f); got "
                f"{activation!r}. A periodic activation belongs in a PeriodicNetwork."
            )
        self.activation = activation
        self.weight_std = as_parameter("weight_std", weight_std, "non-negative", per_input=True)
        self.bias_std = as_parameter("bias_std", bias_std, "non-negative")
        self.depth = as_count("depth", depth)
        self.hidden_std = as_parameter("hidden_std", hidden_std, "non-negative")
        self.output_std = as_parameter("output_std", output_std, "non-negative")
        self.output_bias_std = as_parameter("output_bias_std", output_bias_std, "non-negative")

    def _limit(self, a: Array, b: Array, tangent: bool) -> Array:
        def next_layer(state: tuple[Covariance, Array], _: None) -> tuple[tuple, None]:
            cov, theta = state
            after = self._later_layer(cov)
            if tangent:
                slopes = self.activation._slope_expectation(cov)
                theta = after.c + self.hidden_std**2 * slopes * theta
            return (after, theta), None

        cov = self._first_layer(a, b)
        theta = cov.c
        if self.depth > 1:
            (cov, theta), _ = lax.scan(next_layer, (cov, theta), length=self.depth - 1)
        kernel = self.activation._expectation(cov)
        return kernel + self.activation._slope_expectation(cov) * theta if tangent else kernel

    def _first_layer(self, a: Array, b: Array) -> Covariance:
        """With z = (σ₀, σx), the pre-activations have the covariances of dot products of z."""
        scale = jnp.broadcast_to(self.weight_std, len(a)).reshape(-1, *[1] * (a.ndim - 1))
        a, b = (jnp.concatenate([self.bias_std + 0 * x[:1], scale * x]) for x in (a, b))
        q, p, c = jnp.sum(a * a, axis=0), jnp.sum(b * b, axis=0), inner(a, b)
        plain, aligned = q * p - c * c, c * c > 0.99 * q * p

        def by_angle() -> Array:
            # The determinant is qp sin²θ, and the chord between unit vectors gives θ accurately.
            u, v = (z / jnp.sqrt(jnp.where(s > 0, s, 1.0))[None] for z, s in ((a, q), (b, p)))
            side = jnp.where(c < 0, -1.0, 1.0)
            chord = sum_over(lambda i, j: (i - side * j) ** 2, u, v)
            sine = _snap(chord * (1 - chord / 4), (4 * precision().eps) ** 2)
            return jnp.where(aligned, q * p * sine, plain)

        det = by_angle() if len(a) < 3 else lax.cond(aligned.any(), by_angle, lambda: plain)
        return Covariance(q, p, c, det)

    def _later_layer(self, cov: Covariance) -> Covariance:
        q, p = (self._next_moment(Covariance.of_one(s)) for s in (cov.q, cov.p))
        c = self._next_moment(cov)
        det = _snap(q * p - c * c, 16 * precision().eps * q * p)
        # Inputs that one layer cannot tell apart stay together, however chaotic the map is.
        return Covariance(q, p, jnp.where(det == 0, _match(c, q, p), c), det)

    def _next_moment(self, cov: Covariance) -> Array:
        return self.bias_std**2 + self.hidden_std**2 * self.activation._expectation(cov)

    def _check_features(self, features: int) -> None:
        match_features("weight_std", self.weight_std, features)

    def _check_limit(self, x: Array) -> Array:
        limit, remedy = self.activation._max_std(), "or raise the Activation's max_std."
        if math.isinf(limit):  # The determinant is a fourth power, and must not overflow.
            limit, remedy = precision().max ** 0.25 / 3, "or lower the scales." + float32_advice()
        largest = _largest_std(*lax.stop_gradient((self, x)))
        message = (
            f"A pre-activation's standard deviation is beyond the limit of {limit:.3g}. "
            f"Standardise the inputs, {remedy}"
        )
        return require(x, largest <= limit * (1 + 1e-6), message, lambda: f" It is {largest:.3g}.")

    def _draw(self, key: Array, width: int, input_dim: int) -> tuple[Array, Array]:
        weight_key, bias_key = jax.random.split(key)
        weights = jax.random.normal(weight_key, (width, input_dim))
        return weights, jax.random.normal(bias_key, (self.depth, width))

    def _scales(self) -> tuple[Array, Array, Array]:
        return self.weight_std, self.bias_std, self.hidden_std


def _snap(value: Array, noise: ArrayLike) -> Array:
    """Zero where `value` is only rounding error, with its derivatives kept."""
    return jnp.where(value < noise, value - lax.stop_gradient(value), value)


def _match(c: Array, q: Array, p: Array) -> Array:
    """±√(qp), with the derivatives of c."""
    return c + lax.stop_gradient(jnp.sign(c) * (jnp.sqrt(q) * jnp.sqrt(p)) - c)


@compiled
def _largest_std(prior: GaussianNetwork, x: Array) -> Array:
    def next_layer(q: Array, _: None) -> tuple[Array, Array]:
        return prior._next_moment(Covariance.of_one(q)), q.max()

    q = prior.bias_std**2 + jnp.sum((prior.weight_std.reshape(1, -1) * x) ** 2, axis=1)
    q, earlier = lax.scan(next_layer, q, length=prior.depth - 1)
    return jnp.sqrt(jnp.nanmax(jnp.append(earlier, q.max())))
