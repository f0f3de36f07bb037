"""Elementwise functions of one real number: snapshots, slopes, values and jumps."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nngp._compiling import Trace
from nngp._runtime import enable_x64, plain, precision

Function = Callable[[Array], Array]


class Snapshot:
    """`f` traced once in each precision, and applied elementwise from that trace."""

    def __init__(self, f: Function):
        self.f = f
        self._traces: dict[int, Trace] = {}
        wanted = (
            "f must be a JAX function from a real number to a real number, such as jax.numpy.sin"
        )
        try:
            value = self._trace(64).shapes
        except (TypeError, ValueError, IndexError) as error:
            advice = "Use jax.numpy, not NumPy, math or `if`"
            raise TypeError(f"{wanted}. {advice}; got {f!r}.") from error
        if value.shape != () or value.dtype.kind == "c":
            raise TypeError(f"{wanted}; it returns {value.dtype} of shape {value.shape}.")
        with contextlib.suppress(TypeError):  # It may hold constants that forbid float32.
            self._trace(32)
        widest = self._traces[64]
        self._identity = f, widest, *(constant.tobytes() for constant in widest.constants)

    def _trace(self, bits: int) -> Trace:
        if bits not in self._traces:
            with enable_x64(bits == 64), jax.core.eval_context():
                number = jax.ShapeDtypeStruct((), f"float{bits}")
                trace = Trace(lambda z: jnp.asarray(self.f(z)), number)
            trace.constants = [np.array(constant) for constant in trace.constants]
            self._traces[bits] = trace
        return self._traces[bits]

    def __call__(self, z: Array) -> Array:
        trace = self._trace(precision().bits)
        return elementwise(functools.partial(trace, trace.constants))(z)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity[1:])

    def __repr__(self) -> str:
        return getattr(self.f, "__name__", repr(self.f))


def slope(f: Function) -> Function:
    """The derivative of an elementwise function."""
    return lambda z: jax.jvp(f, (z,), (jnp.ones_like(z),))[1]


def elementwise(f: Function) -> Function:
    """`f` on arrays of any shape, with float values, even if it was written for one number."""

    def direct(z: Array) -> Array:
        return jnp.vectorize(f)(z).astype(z.dtype)

    # In reverse mode, where(z > 0, z**1.5, 0) has a NaN slope below 0. In forward mode it has not.
    safe = jax.custom_jvp(direct)
    safe.defjvps(lambda dz, _, z: dz * slope(direct)(z))
    return safe


def values_at(f: Callable, z: Any) -> np.ndarray:
    """f(z) in NumPy and in float64, even if the caller is inside `jit`."""
    with jax.core.eval_context():
        return np.asarray(plain(lambda: f(jax.device_put(z)))(), float)


def tabulate(f: Function, z: np.ndarray) -> np.ndarray:
    """f(z), which must be finite."""
    values = values_at(f, z)
    if not np.isfinite(values).all():
        raise ValueError(f"f must be finite, but is not at z = {z[~np.isfinite(values)][0]:.4g}.")
    return values


def has_jump(values: np.ndarray) -> bool:
    """Whether a function, given on a fine even grid, has a jump or a cusp as sharp as √|z|."""
    # As the step shrinks fourfold, the mean square change of slope falls to a quarter or less
    # if there are only corners. It stays level at such a cusp, and grows fourfold at a jump.
    fine, coarse = (
        np.mean((values[2 * n :] - 2 * values[n:-n] + values[: -2 * n]) ** 2) / n**2 for n in (2, 8)
    )
    rounding = np.mean(values**2) + np.mean((len(values) * np.diff(values)) ** 2)
    return bool(fine > 0.6 * coarse + np.finfo(float).eps ** 2 * rounding)
