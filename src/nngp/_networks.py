"""What every network prior has in common, and the finite networks that it draws."""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from nngp._blocks import compiled, inner, map_rows
from nngp._kernels import BroadcastKernel, Jittable, Kernel
from nngp._validation import as_count, as_points, check_size


class Parameters(NamedTuple):
    """A finite network's trainable arrays, standardised: the forward pass applies the scales."""

    weights: Float[Array, "width d"]
    biases: Float[Array, "depth width"]
    hidden_weights: Float[Array, "depth_minus_1 width width"]
    output_weights: Float[Array, " width"]
    output_bias: Float[Array, ""]


class NetworkPrior(Jittable):
    """How a network's weights are drawn: the source of finite networks and of their limit."""

    activation: eqx.AbstractVar[Any]
    depth: eqx.AbstractVar[int]
    output_std: eqx.AbstractVar[Array]
    output_bias_std: eqx.AbstractVar[Array]

    @property
    def kernel(self) -> "LimitKernel":
        """The covariance of the infinitely wide network. Its `prior` leads back here."""
        return LimitKernel(self, tangent=False)

    @property
    def ntk(self) -> "LimitKernel":
        """The tangent kernel of the infinitely wide network, for its `Parameters`."""
        _require_slope(self)
        return LimitKernel(self, tangent=True)

    def sample(self, key: Array, width: int, input_dim: int = 1) -> "FiniteNetwork":
        """Draw one network, with `width` units in each hidden layer."""
        width, input_dim = as_count("width", width), as_count("input_dim", input_dim)
        self._check_features(input_dim)
        check_size(width, input_dim + (self.depth - 1) * width, "Use a narrower network.")
        return _sample(self, key, width, input_dim)

    @abc.abstractmethod
    def _check_features(self, features: int) -> None:
        """Refuse per-input scales of the wrong length."""

    def _check_limit(self, x: Array) -> Array:
        """Return `x`, or refuse points at which the limit cannot be computed."""
        return x

    @abc.abstractmethod
    def _limit(self, a: Array, b: Array, tangent: bool) -> Array:
        """The kernel or the tangent kernel, before the output layer's scales."""

    @abc.abstractmethod
    def _draw(self, key: Array, width: int, input_dim: int) -> tuple[Array, Array]:
        """Standardised first-layer weights, and the biases of every hidden layer."""

    @abc.abstractmethod
    def _scales(self) -> tuple[Array, Array, Array]:
        """What multiplies the first-layer weights, the biases and the hidden weights."""

    def _centre(self) -> Array:
        """The first-layer weights are centred on plus or minus this."""
        return jnp.zeros(())

    def _times(self, factor: float) -> Any:
        scales = math.sqrt(factor) * self.output_std, math.sqrt(factor) * self.output_bias_std
        return eqx.tree_at(lambda prior: (prior.output_std, prior.output_bias_std), self, scales)


def _require_slope(prior: NetworkPrior) -> None:
    if prior.activation._jumps():
        raise ValueError(
            "The tangent kernel does not exist: the activation has a jump, so its slope is not "
            "square-integrable. Use .kernel, or a continuous activation."
        )


class LimitKernel(BroadcastKernel):
    """The kernel, or the tangent kernel, of an infinitely wide network."""

    prior: NetworkPrior
    tangent: bool = eqx.field(static=True)

    def _check(self, x: Array) -> Array:
        self.prior._check_features(x.shape[1])
        return self.prior._check_limit(x)

    def _pairs(self, a: Array, b: Array) -> Array:
        prior = self.prior
        return prior.output_bias_std**2 + prior.output_std**2 * prior._limit(a, b, self.tangent)

    def _times(self, factor: float) -> Kernel:
        return LimitKernel(self.prior._times(factor), self.tangent)


@compiled
def _sample(prior: NetworkPrior, key: Array, width: int, input_dim: int) -> "FiniteNetwork":
    first_key, sign_key, *keys = jax.random.split(key, 5)
    shapes = [(prior.depth - 1, width, width), (width,), ()]
    later = map(jax.random.normal, keys, shapes)
    parameters = Parameters(*prior._draw(first_key, width, input_dim), *later)
    return FiniteNetwork(prior, parameters, jax.random.rademacher(sign_key, (width,)))


class FiniteNetwork(Jittable):
    r"""One network, drawn by `prior.sample`.

    It computes :math:`f(x) = c + s\, n^{-1/2} \sum_i v_i h_i(x)`, where h are its `features`,
    n is its width and s is `prior.output_std`. `parameters` holds `weights`, `biases`,
    `hidden_weights`, `output_weights` and `output_bias`, each before its scale is applied.

    >>> net = nngp.GaussianNetwork(nngp.Erf()).sample(jax.random.key(0), width=64, input_dim=1)
    >>> net([0.0, 0.5, 1.0]).shape, net.features([0.0, 0.5, 1.0]).shape
    ((3,), (3, 64))
    """

    prior: NetworkPrior
    parameters: Parameters
    _signs: Int[Array, " width"]  # Which of ±frequency each unit is centred on.

    def __call__(self, x: ArrayLike) -> Float[Array, " n"]:
        """f at points of shape (n,) or (n, d)."""
        return _outputs(self, as_points("x", x, self.input_dim))

    def features(self, x: ArrayLike) -> Float[Array, "n width"]:
        """The activations of the last hidden layer, unscaled."""
        points = as_points("x", x, self.input_dim)
        check_size(len(points), self.width, "Pass the points in batches.")
        return _last_layer(self, points)

    @property
    def width(self) -> int:
        return self.parameters.weights.shape[-2]

    @property
    def input_dim(self) -> int:
        return self.parameters.weights.shape[-1]

    @property
    def weights(self) -> Float[Array, "width d"]:
        """The first layer's w, with scale and frequency applied."""
        centres = self._signs[:, None] * self.prior._centre()
        return centres + self.parameters.weights * self.prior._scales()[0]

    @property
    def biases(self) -> Float[Array, " width"]:
        """The first layer's b, with its scale applied."""
        return self.parameters.biases[0] * self.prior._scales()[1]

    @property
    def kernel(self) -> "FeatureKernel":
        """The covariance of f over the output layer, given these hidden layers."""
        return FeatureKernel(self)

    @property
    def ntk(self) -> "TangentKernel":
        """The dot product of the gradients of f with respect to `parameters`."""
        _require_slope(self.prior)
        return TangentKernel(self)

    def with_parameters(self, parameters: Parameters) -> "FiniteNetwork":
        """The same network with other parameters: the step of a training loop."""
        return FiniteNetwork(self.prior, parameters, self._signs)

    def _layers(self, x: Array, nudges: Any = None) -> list[Array]:
        """Every hidden layer's activations. `nudges` are added to the pre-activations."""
        _, bias_scale, hidden_scale = self.prior._scales()
        layers: list[Array] = []
        for i in range(self.prior.depth):
            if i == 0:
                z = x @ self.weights.T
            else:
                z = layers[-1] @ self.parameters.hidden_weights[i - 1].T
                z *= hidden_scale / math.sqrt(self.width)
            z += bias_scale * self.parameters.biases[i]
            layers.append(self.prior.activation(z if nudges is None else z + nudges[i]))
        return layers

    def _readout(self, x: Array) -> Array:
        """Scaled features and a constant, whose standard normal mixture is f."""
        units = self._layers(x)[-1] * (self.prior.output_std / math.sqrt(self.width))
        constant = jnp.broadcast_to(self.prior.output_bias_std, (*x.shape[:-1], 1))
        return jnp.concatenate([units, constant], axis=-1)

    def _output(self, x: Array, nudges: Any = None) -> Array:
        total = self._layers(x, nudges)[-1] @ self.parameters.output_weights
        bias = self.prior.output_bias_std * self.parameters.output_bias
        return bias + self.prior.output_std / math.sqrt(self.width) * total


@compiled
def _outputs(network: FiniteNetwork, x: Array) -> Array:
    return map_rows(network._output, x, 2**21 // network.width)


@compiled
def _last_layer(network: FiniteNetwork, x: Array) -> Array:
    return network._layers(x)[-1]


class FiniteKernel(BroadcastKernel):
    network: FiniteNetwork

    @property
    def prior(self) -> NetworkPrior:
        return self.network.prior

    def _check(self, x: Array) -> Array:
        if x.shape[1] != self.network.input_dim:
            raise ValueError(
                f"The inputs have {x.shape[1]} feature(s), but the network was drawn with "
                f"input_dim={self.network.input_dim}."
            )
        return x

    def _matrix(self, x: Array, y: Array | None = None) -> Array:
        # One product, since tiles would compute each point's features many times.
        return self._pairs(x.T[:, :, None], (x if y is None else y).T[:, None, :])

    def _diag(self, x: Array) -> Array:
        return map_rows(lambda rows: self._pairs(rows.T, rows.T), x, 2**21 // self.network.width)

    def _times(self, factor: float) -> Kernel:
        return eqx.tree_at(lambda kernel: kernel.network.prior, self, self.prior._times(factor))


def _dot(a: Array, b: Array) -> Array:
    return inner(jnp.moveaxis(a, -1, 0), jnp.moveaxis(b, -1, 0))


class FeatureKernel(FiniteKernel):
    """The covariance of a network whose output layer alone is random."""

    def _pairs(self, a: Array, b: Array) -> Array:
        return _dot(*(self._features(jnp.moveaxis(z, 0, -1)) for z in (a, b)))

    def _rank(self) -> int:
        return self.network.width + 1

    def _features(self, x: Array) -> Array:
        return self.network._readout(x)


class TangentKernel(FiniteKernel):
    """A finite network's tangent kernel.

    A weight's gradient is its layer's input times the gradient at its pre-activation, so the
    kernel is a sum over layers of products of dot products, and no Jacobian is stored.
    """

    def _pairs(self, a: Array, b: Array) -> Array:
        net = self.network
        weight_scale, bias_scale, hidden_scale = net.prior._scales()

        def by_layer(points: Array) -> Any:
            x = jnp.moveaxis(points, 0, -1)
            layers = net._layers(x)
            zeros = [jnp.zeros_like(h) for h in layers]
            slopes = jax.grad(lambda nudges: net._output(x, nudges).sum())(zeros)
            later = [h * hidden_scale / math.sqrt(net.width) for h in layers[:-1]]
            return zip([x * weight_scale, *later], slopes, strict=True)

        total = net.kernel._pairs(a, b)
        for (h, slope), (h2, slope2) in zip(by_layer(a), by_layer(b), strict=True):
            total += (bias_scale**2 + _dot(h, h2)) * _dot(slope, slope2)
        return total
