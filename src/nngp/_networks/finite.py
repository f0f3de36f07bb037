"""A finite network and its two kernels: chapters 1, 11 and 12."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from nngp._inputs.arrays import as_points
from nngp._inputs.tables import Columns
from nngp._kernels.features import scaled_features, with_variance_times
from nngp._kernels.kernel import FeatureProduct, Kernel, broadcasts
from nngp._kernels.matrices import pairs
from nngp._model import Model, declared, replaced
from nngp._numerics.loops import BLOCK, by_rows, inner
from nngp._runtime import check_size, plain
from nngp._saving import saved_by_name


@saved_by_name
class Parameters(NamedTuple):
    """A finite network's trainable arrays, standardised: the forward pass applies the scales."""

    weights: Float[Array, "width d"]
    biases: Float[Array, "depth width"]
    hidden_weights: Float[Array, "depth_minus_1 width width"]
    output_weights: Float[Array, " width"]
    output_bias: Float[Array, ""]


class FiniteNetwork(Model):
    r"""One network, drawn by `prior.sample`.

    It computes :math:`f(x) = c + s\, n^{-1/2} \sum_i v_i h_i(x)`, where h are its `features`,
    n is its width and s is `prior.output_std`. `parameters` holds `weights`, `biases`,
    `hidden_weights`, `output_weights` and `output_bias`, each before its scale is applied.

    >>> net = nngp.GaussianNetwork(nngp.Erf()).sample(jax.random.key(0), width=64, input_dim=1)
    >>> net([0.0, 0.5, 1.0]).shape, net.features([0.0, 0.5, 1.0]).shape
    ((3,), (3, 64))
    """

    prior: Any  #: The `GaussianNetwork` or `PeriodicNetwork` that drew it.
    parameters: Parameters = declared(None)
    _signs: Int[Array, " width"] = declared(None)  # Which of ±frequency each unit is centred on.

    @plain
    def __call__(self, x: ArrayLike) -> Float[Array, " n"]:
        """The network's output.

        :param x: n points, of shape (n,) or (n, d), or a data frame.
        :returns: the n values of f.
        """
        points = as_points("x", x, self.input_dim)
        return by_rows(FiniteNetwork._output, self, points, BLOCK // self.width)

    @plain
    def features(self, x: ArrayLike) -> Float[Array, "n width"]:
        """The activations of the last hidden layer, unscaled.

        :param x: n points, of shape (n,) or (n, d), or a data frame.
        :returns: a row for each point and a column for each unit.
        """
        points = as_points("x", x, self.input_dim)
        check_size(len(points), self.width, remedy="Pass the points in batches.")
        return by_rows(FiniteNetwork._last_layer, self, points, BLOCK // self.width)

    @property
    def width(self) -> int:
        """The number of units in each hidden layer."""
        return self.parameters.weights.shape[-2]

    @property
    def input_dim(self) -> int:
        """The number of inputs."""
        return self.parameters.weights.shape[-1]

    @property
    @plain
    def weights(self) -> Float[Array, "width d"]:
        """The first layer's w, with scale and frequency applied."""
        centres = self._signs[:, None] * self.prior._centre()
        return centres + self.parameters.weights * self.prior._scales()[0]

    @property
    @plain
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
        self.prior._require_slope()
        return TangentKernel(self)

    def with_parameters(self, parameters: Parameters) -> "FiniteNetwork":
        """The step of a training loop.

        :param parameters: new arrays, in the shape of `self.parameters`.
        :returns: the same network with those parameters.
        """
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

    def _last_layer(self, x: Array) -> Array:
        return self._layers(x)[-1]

    def _output(self, x: Array, nudges: Any = None) -> Array:
        total = self._layers(x, nudges)[-1] @ self.parameters.output_weights
        bias = self.prior.output_bias_std * self.parameters.output_bias
        return bias + self.prior.output_std / math.sqrt(self.width) * total


class FiniteKernel(Kernel):
    network: FiniteNetwork

    @property
    def prior(self) -> Any:
        return self.network.prior

    def _bound(self, columns: Columns) -> Kernel:
        if len(columns) != self.network.input_dim:
            raise ValueError(
                f"The inputs have {len(columns)} feature(s), but the network was drawn with "
                f"input_dim={self.network.input_dim}."
            )
        return self

    def _cost(self) -> tuple[int, int]:
        return 1, self.network.width * self.prior.depth

    def _times(self, factor: float) -> Kernel:
        prior = with_variance_times(self.prior, factor)
        return replaced(self, network=replaced(self.network, prior=prior))


class FeatureKernel(FiniteKernel, FeatureProduct):
    """The covariance of a network whose output layer alone is random."""

    def _count(self, input_dim: int) -> int:
        return self.network.width + 1

    def _features(self, x: Array) -> Array:
        return scaled_features(self.network._last_layer(x), self.prior)


class TangentKernel(FiniteKernel):
    """A finite network's tangent kernel, (12.8).

    A weight's gradient is its layer's input times the gradient at its pre-activation, so the
    kernel is a sum over layers of products of dot products, and no Jacobian is stored.
    """

    @broadcasts
    def evaluate(self, a: Array, b: Array) -> Array:
        net = self.network
        weight_scale, bias_scale, hidden_scale = net.prior._scales()

        def by_layer(x: Array) -> Any:
            layers = net._layers(x)
            zeros = [jnp.zeros_like(h) for h in layers]
            slopes = jax.grad(lambda nudges: net._output(x, nudges).sum())(zeros)
            later = [h * hidden_scale / math.sqrt(net.width) for h in layers[:-1]]
            return zip([x * weight_scale, *later], slopes, strict=True)

        total = pairs(net.kernel, a, b)
        for (h, slope), (h2, slope2) in zip(by_layer(a), by_layer(b), strict=True):
            total += (bias_scale**2 + inner(h, h2)) * inner(slope, slope2)
        return total
