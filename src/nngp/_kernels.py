"""What a kernel is, and how kernels combine."""

import abc
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from nngp._blocks import compiled, map_rows, threaded_matrix, tiled_matrix
from nngp._special import sqrt
from nngp._validation import as_parameter, as_points, as_two_sets, check_size, is_traced


class Jittable(eqx.Module):
    """A model that `jax.jit` takes as a function: it must be hashable, which arrays are not."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> Any:
        return self is other or eqx.tree_equal(self, other)


class Kernel(Jittable):
    """A covariance function. Kernels can be added, multiplied, and scaled by a number.

    To make your own, subclass this and write `evaluate`.

    >>> class Linear(nngp.Kernel):
    ...     def evaluate(self, a, b):
    ...         return a @ b
    >>> print((2.0 * Linear())([1, 2]))
    [[2. 4.]
     [4. 8.]]
    """

    __array_ufunc__ = None  # So that `numpy_number * kernel` comes to `__rmul__`.

    @abc.abstractmethod
    def evaluate(self, a: Float[Array, " d"], b: Float[Array, " d"]) -> Float[Array, ""]:
        """k(a, b) for one pair of points, each of shape (d,)."""

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> Float[Array, "n m"]:
        """The matrix k(xᵢ, yⱼ), or the Gram matrix of `x`. Points have shape (n,) or (n, d)."""
        first, second = (as_points("x", x), None) if y is None else as_two_sets(x, y)
        check_size(len(first), len(first if second is None else second))
        second = None if second is None else self._check(second)
        first, matrix = self._check(first), partial(_call, self, "_matrix")
        threaded = None if self._rank() else threaded_matrix(matrix, first, second)
        return matrix(first, second) if threaded is None else threaded

    def diag(self, x: ArrayLike) -> Float[Array, " n"]:
        """The variances k(xᵢ, xᵢ), in linear memory."""
        return _call(self, "_diag", self._check(as_points("x", x)))

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __radd__(self, other: int) -> "Kernel":
        return self if other == 0 else NotImplemented  # The built-in `sum` starts from 0.

    def __mul__(self, other: "Kernel | ArrayLike") -> "Kernel":
        if isinstance(other, Kernel):
            return Product(self, other)
        return Scaled(self, as_parameter("A kernel's scale", other, "non-negative"))

    __rmul__ = __mul__

    # The rest is what the package itself calls, on points that it has already validated.

    def _check(self, x: Array) -> Array:
        """Return `x`, or refuse points that this kernel cannot take."""
        return x

    def _pairs(self, a: Array, b: Array) -> Array:
        """k on arrays of points that have their coordinates first, and broadcast."""
        evaluate = jnp.vectorize(self.evaluate, signature="(d),(d)->()")
        return evaluate(jnp.moveaxis(a, 0, -1), jnp.moveaxis(b, 0, -1)).astype(a.dtype)

    def _matrix(self, x: Array, y: Array | None = None) -> Array:
        return tiled_matrix(self._pairs, x, y)

    def _diag(self, x: Array) -> Array:
        return map_rows(lambda rows: self._pairs(rows.T, rows.T), x, 4096)

    def _rank(self) -> int | None:
        """The number of `_features`, if the kernel is a dot product of finitely many."""
        return None

    def _features(self, x: Array) -> Float[Array, "n rank"]:
        raise NotImplementedError

    def _times(self, factor: float) -> "Kernel":
        """`factor * self`, with the factor put into existing parameters where there are any."""
        return factor * self


@compiled
def _call(kernel: Kernel, method: str, *points: Array) -> Array:
    return getattr(kernel, method)(*points)


class BroadcastKernel(Kernel):
    """A kernel whose formula is written once, in `_pairs`, for one pair of points or many."""

    def evaluate(self, a: Float[Array, " d"], b: Float[Array, " d"]) -> Float[Array, ""]:
        """k(a, b) for one pair of points, each of shape (d,)."""
        first, second = as_two_sets(_as_row(a), _as_row(b))
        return _call(self, "_pairs", self._check(first)[0], self._check(second)[0])


def _as_row(point: Any) -> Any:
    point = jnp.asarray(point) if is_traced(point) else np.asarray(point)
    if point.ndim > 1:
        raise ValueError(f"evaluate takes single points of shape (d,), not {point.shape}.")
    return point.reshape(1, -1)


class Combination(BroadcastKernel):
    left: Kernel
    right: Kernel

    def _check(self, x: Array) -> Array:
        return self.right._check(self.left._check(x))


class Sum(Combination):
    """The kernel of f + g, for independent f and g."""

    def _pairs(self, a: Array, b: Array) -> Array:
        return self.left._pairs(a, b) + self.right._pairs(a, b)

    def _rank(self) -> int | None:
        left, right = self.left._rank(), self.right._rank()
        return left + right if left and right else None

    def _features(self, x: Array) -> Array:
        return jnp.hstack([self.left._features(x), self.right._features(x)])

    def _times(self, factor: float) -> Kernel:
        return self.left._times(factor) + self.right._times(factor)


class Product(Combination):
    """The kernel of f g, for independent f and g of mean zero."""

    def _pairs(self, a: Array, b: Array) -> Array:
        return self.left._pairs(a, b) * self.right._pairs(a, b)

    def _times(self, factor: float) -> Kernel:
        return self.left._times(factor) * self.right


class Scaled(BroadcastKernel):
    """The kernel of √scale f."""

    kernel: Kernel
    scale: Array

    def _check(self, x: Array) -> Array:
        return self.kernel._check(x)

    def _pairs(self, a: Array, b: Array) -> Array:
        return self.scale * self.kernel._pairs(a, b)

    def _rank(self) -> int | None:
        return self.kernel._rank()

    def _features(self, x: Array) -> Array:
        return sqrt(self.scale) * self.kernel._features(x)

    def _times(self, factor: float) -> Kernel:
        return Scaled(self.kernel, factor * self.scale)
