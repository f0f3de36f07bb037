"""Any nngp kernel as a GPJax kernel."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from gpjax.kernels import AbstractKernel, DenseKernelComputation
from jaxtyping import Array

import nngp
from nngp._fitting.leaves import are_free, as_floats, leaves_of, moved
from nngp._model import Constant

__all__ = ["Kernel"]


class _WholeMatrices(DenseKernelComputation):
    def _cross_covariance(self, kernel: Any, x: Array, y: Array) -> Array:
        return kernel.kernel(kernel.slice_input(x), kernel.slice_input(y))


_ENGINE = _WholeMatrices()


def _signed(scales: Any) -> Any:
    flags = [bool(leaf.movement and leaf.movement.signed) for leaf in leaves_of(scales)]
    return jax.tree.unflatten(jax.tree.structure(scales), flags)


def _log_size(value: Array) -> Array:
    return jnp.log(jnp.where(value == 0, 1.0, abs(value)))


class Kernel(AbstractKernel):
    """`kernel`, for `gpjax.gps.Prior`. It adds to and multiplies GPJax's own kernels.

    GPJax trains every array in a model, so this holds the scales by their logarithms and hides
    the rest. Signs, zeros and a finite network's weights stay as they are, except in a field that
    `nngp.parameter` declares to be signed.

    :param kernel: any nngp kernel.
    :param fixed: names to hold at their given values, as in `nngp.fit`.
    :param active_dims: the columns of the inputs that the kernel sees.

    >>> from nngp.interop.gpjax import Kernel
    >>> erf = Kernel(nngp.GaussianNetwork(nngp.Erf()).kernel, fixed=["bias_std"])
    >>> print(erf.kernel.prior.weight_std)
    1.0
    """

    log_scales: Any
    _signs: Any
    _rest: Constant = eqx.field(static=True, repr=False)

    def __init__(
        self,
        kernel: nngp.Kernel,
        *,
        fixed: Sequence[str] = (),
        active_dims: list[int] | slice | None = None,
    ):
        kernel = as_floats(nngp.GP(kernel).kernel)  # GP refuses anything but a kernel.
        free = jax.tree.unflatten(jax.tree.structure(kernel), are_free(leaves_of(kernel), fixed))
        scales, rest = eqx.partition(kernel, free)
        scales = jax.tree.map(jnp.asarray, scales)
        signed = _signed(scales)
        self.log_scales = jax.tree.map(lambda v, s: v if s else _log_size(v), scales, signed)
        self._signs = jax.tree.map(lambda v, s: 0 * v if s else jnp.sign(v), scales, signed)
        self._rest = Constant(rest)
        super().__init__(active_dims=active_dims, compute_engine=_ENGINE)

    def __setstate__(self, fields: dict) -> None:
        if "_with_the_rest" in fields:  # As version 0.1.0 saved it.
            fields["_rest"] = Constant(*fields.pop("_with_the_rest").args)
        self.__dict__.update(fields)

    @property
    def kernel(self) -> nngp.Kernel:
        """The nngp kernel, with its scales as trained."""
        # Taking the sign again gives the signs no gradient, and undoes any weight decay.
        origins = jax.tree.map(jnp.sign, self._signs)
        scales = jax.tree.map(moved, origins, self.log_scales, _signed(origins))
        return eqx.combine(self._rest.value, jax.tree.map(jnp.asarray, scales))

    def __call__(self, x: Array, y: Array) -> Array:
        return self.kernel.evaluate(self.slice_input(x), self.slice_input(y))
