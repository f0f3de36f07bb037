"""The features Φ of more rows than memory holds, a block at a time, on one device or several."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from nngp._compiling import compiled
from nngp._inputs.arrays import gathered, is_sharded
from nngp._kernels.matrices import finite, gradient_in
from nngp._numerics import linalg
from nngp._numerics.loops import BLOCK, block_length, by_rows, padded, split
from nngp._runtime import backend, on_host


def _features(kernel: Any, x: Array) -> Array:
    return kernel._features(x)


def block_rows(kernel: Any, x: Any) -> int:
    return block_length(len(x), min(4096, max(BLOCK // kernel._rank(x.shape[1]), 64)))


def features(kernel: Any, x: Any) -> Array:
    return finite(kernel, by_rows(_features, kernel, x, block_rows(kernel, x)))


def _block_gradient(kernel: Any, free: tuple, x: Array, weights: Array) -> Array:
    return gradient_in(kernel, free, lambda kernel: jnp.sum(weights * kernel._features(x)))


def feature_blocks(kernel: Any, x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Each block's rows, and their features."""
    length = block_rows(kernel, x)
    for rows in (slice(start, start + length) for start in range(0, len(x), length)):
        yield rows, np.asarray(features(kernel, padded(x[rows], length)))[: len(x[rows])]


def pull_back_features(kernel: Any, free: tuple, x: np.ndarray, slopes: Callable) -> np.ndarray:
    """The gradient in the `free` leaves, where `slopes(Φ[rows], rows)` is that in those rows."""
    pull, length, parts = compiled(_block_gradient, kernel, free), block_rows(kernel, x), []
    for rows, phi in feature_blocks(kernel, x):
        weights = np.pad(slopes(phi, rows), ((0, length - len(phi)), (0, 0)))
        parts.append(np.asarray(pull(padded(x[rows], length), weights)))
    return np.sum(parts, axis=0)


def normal_equations(kernel: Any, x: Any, y: Any, weights: Any) -> tuple[Any, Any]:
    """ΦᵀΦ and Φᵀy, with each row of Φ and of y times its weight. Φ is never held whole."""
    if not on_host() or is_sharded(x):
        return jax.tree.map(backend().array, compiled(_on_devices, kernel)(x, y, weights))
    rank = kernel._rank(x.shape[1])
    gram: Any = np.zeros((rank, rank))
    projection: Any = np.zeros((y.shape[1], rank))
    space = np.empty((block_rows(kernel, x), rank))  # Fresh memory for each block would be slower.
    for rows, phi in feature_blocks(kernel, x):
        across = np.multiply(phi, weights[rows, None], out=space[: len(phi)]).T
        gram = linalg.add_product(gram, 1.0, across, across)
        projection += linalg.dot(y[rows].T * weights[rows], across.T)
    return gram, projection.T


def _on_devices(kernel: Any, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    sharding, rank = jax.typeof(x).sharding, kernel._rank(x.shape[1])
    mesh, axes = sharding.mesh, sharding.spec[0]
    # Explicitly sharded data need their mesh to be current, and the caller may not have set it.
    current = mesh if mesh.explicit_axes else jax.sharding.get_abstract_mesh()
    with jax.sharding.use_abstract_mesh(current):
        # Each device's rows form a stream of their own, so sharded data stay where they are.
        streams = math.gcd(len(x), jax.device_count()) if len(x) * rank > BLOCK else 1
        if axes:  # Explicit mesh axes make the layout part of the type, and the rest must match.
            by_row = jax.NamedSharding(mesh, jax.P(axes))
            x, y, weights = jax.sharding.reshard((x, y, weights), by_row)
            streams = len(x) // by_row.shard_shape(x.shape)[0]
        else:
            y, weights = gathered(y), gathered(weights)
        if streams == 1:
            return _stream(kernel, x, y, weights)
        parts = (a.reshape(streams, -1, *a.shape[1:]) for a in (x, y, weights))
        grams, projections = jax.vmap(lambda *part: _stream(kernel, *part))(*parts)
        return grams.sum(axis=0), projections.sum(axis=0)


def _stream(kernel: Any, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    rank = kernel._rank(x.shape[1])
    count, length = split(len(x), max(BLOCK // rank, 256))

    @jax.checkpoint
    def add(sums: tuple[Array, Array], block: tuple) -> tuple[tuple[Array, Array], None]:
        rows, targets, weights = block
        # XLA multiplies twice as fast along rows, and the barrier stops it undoing the transpose.
        across = lax.optimization_barrier(finite(kernel, kernel._features(rows)).T * weights)
        return (sums[0] + across @ across.T, sums[1] + across @ (targets * weights[:, None])), None

    whole = count * length
    rows = padded(x, whole), padded(y, whole), jnp.pad(weights, (0, whole - len(x)))
    blocks = tuple(a.reshape(count, length, *a.shape[1:]) for a in rows)
    return lax.scan(add, (jnp.zeros((rank, rank)), jnp.zeros((rank, y.shape[1]))), blocks)[0]
