"""What a posterior, a classifier and a drawn function share: the new points that they accept."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from nngp._compiling import holds_users_code
from nngp._inputs.arrays import as_points, gathered, lost_in_float32
from nngp._inputs.tables import Columns
from nngp._kernels.matrices import TILE, matrix
from nngp._model import Model
from nngp._numerics.linalg import rounding_level
from nngp._runtime import USE_FLOAT64, is_plain, is_traced, plain, precision


class Trained(Model):
    gp: Any  #: The `GP` that was given the data.
    _witness: tuple[Array, Array] | None  # Some points, and what a user's kernel gave at them.
    _columns: Columns = eqx.field(static=True)
    _needs_float64: bool = eqx.field(static=True)

    def _new_points(self, x: Any, seen: Any) -> Any:
        if self._needs_float64 and precision().bits == 32:
            raise ValueError(
                "This model needs more digits than float32 has, and JAX is set to use that under "
                f"jit, grad and vmap. Call it outside them, or {USE_FLOAT64}."
            )
        self._require_same_kernel()
        return self.gp.kernel._check(as_points("x", x, self._columns), seen)

    def _require_same_kernel(self) -> None:
        if self._witness is not None and not is_traced(self):
            with jax.core.eval_context():
                now = plain(_gram_digest)(self.gp.kernel, np.asarray(self._witness[0]))
            if not np.allclose(now, self._witness[1], rtol=1e-5, atol=0):
                raise ValueError(
                    "The kernel has changed since it was given the data: its code reads a variable "
                    "that now has another value. Give it the data again, or keep that in a field."
                )


def _gram_digest(kernel: Any, x: np.ndarray) -> np.ndarray:
    gram = abs(np.asarray(matrix(kernel, x)))
    return np.append(np.tril(gram, -1).sum(axis=1), np.trace(gram))


def witness(kernel: Any, x: Any) -> tuple | None:
    if not (is_plain() and holds_users_code(kernel)):
        return None
    points = gathered(x)[:: -(-len(x) // TILE)].copy()
    return points, _gram_digest(kernel, points)


def needs_float64(clearance: Any, size: int, *data: Any) -> bool:
    """Whether float32 would have refused a problem that a plain call has solved."""
    return is_plain() and (
        bool(clearance <= rounding_level(size, float(np.finfo(np.float32).eps)))
        or any(lost_in_float32(np.asarray(array)) is not None for array in data)
    )
