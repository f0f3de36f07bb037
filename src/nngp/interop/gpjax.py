"""Any nngp kernel as a GPJax kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from gpjax.kernels import AbstractKernel, DenseKernelComputation
from jaxtyping import Array

import nngp
from nngp._search import as_floats, free_leaves

__all__ = ["Kernel"]


class _WholeMatrices(DenseKernelComputation):
    def _cross_covariance(self, kernel: Any, x: Array, y: Array) -> Array:
        return kernel.kernel(kernel.slice_input(x), kernel.slice_input(y))


_ENGINE = _WholeMatrices()


class Kernel(AbstractKernel):
    """`kernel`, for `gpjax.gps.Prior`. It adds to and multiplies GPJax's own kernels.

    GPJax trains every array in a model, so this holds the scales by their logarithms and hides
    the rest. As in `nngp.fit`, signs, zeros and a finite network's weights stay as they are.

    :param fixed: names to hold at their given values, as in `nngp.fit`.
    :param active_dims: the columns of the inputs that the kernel sees.
    """

    log_scales: Any
    _signs: Any
    _with_the_rest: Callable = eqx.field(static=True, repr=False)

    def __init__(
        self,
        kernel: nngp.Kernel,
        *,
        fixed: Sequence[str] = (),
        active_dims: list[int] | slice | None = None,
    ):
        kernel = as_floats(nngp.GP(kernel).kernel)  # GP refuses anything but a kernel.
        scales, rest = eqx.partition(kernel, free_leaves(kernel, fixed))
        self.log_scales = jax.tree.map(lambda v: jnp.log(jnp.where(v == 0, 1.0, abs(v))), scales)
        self._signs = jax.tree.map(jnp.sign, scales)
        self._with_the_rest = partial(eqx.combine, rest)
        super().__init__(active_dims=active_dims, compute_engine=_ENGINE)

    @property
    def kernel(self) -> nngp.Kernel:
        """The nngp kernel, with its scales as trained."""
        # Taking the sign again gives the signs no gradient, and undoes any weight decay.
        scale = lambda sign, log: jnp.sign(sign) * jnp.exp(log)  # noqa: E731
        return self._with_the_rest(jax.tree.map(scale, self._signs, self.log_scales))

    def __call__(self, x: Array, y: Array) -> Array:
        return self.kernel.evaluate(self.slice_input(x), self.slice_input(y))
