"""Gaussian processes: drawing from one, and conditioning it on data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from nngp._blocks import compiled
from nngp._classification import Classifier, encode_labels, laplace
from nngp._kernels import Kernel
from nngp._regression import Posterior, checked_draws, in_weight_space, regress
from nngp._validation import (
    as_parameter,
    as_points,
    as_sharded_points,
    as_targets,
    check_size,
    column_names,
    float32_advice,
    gathered,
    require,
)


class GP(eqx.Module):
    """A Gaussian process with a constant mean.

    >>> gp = nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel)
    >>> posterior = gp.condition([0.0, 1.0], [1.0, -1.0], noise_std=0.1)
    >>> print(posterior.predict([0.0, 10.0]).variance.round(3))
    [0.01 1.  ]
    """

    kernel: Kernel
    mean: Array

    def __init__(self, kernel: Kernel, mean: ArrayLike = 0.0):
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"GP takes a Kernel, such as prior.kernel or net.kernel; got {type(kernel)}."
            )
        self.kernel, self.mean = kernel, as_parameter("mean", mean)

    def sample(
        self,
        key: Array,
        x: ArrayLike,
        shape: int | Sequence[int] = (),
        *,
        jitter: ArrayLike | None = None,
    ) -> Float[Array, "*shape n"]:
        """Draw f at `x`, as `mean + cholesky(K + jitter I) @ normal(key)`.

        By default the jitter is a share of each point's variance, just large enough for the
        factorisation to succeed. If that would be white noise over 0.5%, the draw is refused.
        """
        points = self.kernel._check(as_points("x", x))
        check_size(len(points), len(points))
        covariance = _gram(self.kernel, points)
        return self.mean + checked_draws(key, covariance, jnp.diag(covariance), shape, jitter)

    def condition(self, x: ArrayLike, y: ArrayLike, *, noise_std: ArrayLike) -> Posterior:
        """The posterior given y = f(x) + Gaussian noise.

        A finite network's kernel with more points than units is solved in weight space,
        in time linear in the points.
        """
        points, targets = self._regression_data(x, y)
        noise = as_parameter("noise_std", noise_std, "non-negative")
        posterior, reliable = _regress(self, points, targets, noise, column_names(x))
        posterior = require(
            posterior,
            reliable,
            "The kernel matrix plus noise is singular to working precision: points are "
            "duplicated, or too close for this kernel to tell apart. Add noise with a larger "
            "noise_std." + float32_advice(),
        )
        overflow = "The evidence overflows: rescale y and noise_std." + float32_advice()
        return require(posterior, jnp.isfinite(posterior.log_evidence), overflow)

    def classify(self, x: ArrayLike, labels: Any) -> Classifier:
        """The Laplace approximation to the posterior, under a logistic likelihood.

        Two classes share one latent function. With more, each class has its own, against the
        rest, and the probabilities are then underconfident, often by far (see chapter 10).
        Labels may be anything that sorts; they must be known values, not traced ones.
        """
        points, classes, signs = self._classification_data(x, labels)
        classifier, reliable = _laplace(self, points, signs)
        return require(
            dataclasses.replace(classifier, _classes=classes, _columns=column_names(x)),
            reliable,
            "The mode of the posterior was not found: the kernel's variance is too large for "
            "working precision. Lower output_std, or standardise x." + float32_advice(),
        )

    def _regression_data(self, x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        points = as_sharded_points("x", x)
        targets, size = as_targets(y, len(points)), self.kernel._rank()
        if not in_weight_space(self.kernel, len(points)):
            points, targets, size = gathered(points), gathered(targets), len(points)
        check_size(size or 0, size or 0)
        return self.kernel._check(points), targets

    def _classification_data(self, x: ArrayLike, labels: Any) -> tuple[Array, tuple, Array]:
        points = as_points("x", x)
        classes, signs = encode_labels(labels, len(points))
        check_size(len(points), len(points) * len(signs))
        return self.kernel._check(points), classes, signs


_gram = compiled(lambda kernel, x: kernel._matrix(x))
_regress, _laplace = compiled(regress), compiled(laplace)
