"""The exact posterior under Gaussian noise, in function space and in weight space."""

import abc
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from nngp import _linalg
from nngp._blocks import compiled, map_rows, split, tiled_total
from nngp._kernels import Kernel
from nngp._special import sqrt
from nngp._validation import (
    as_count,
    as_parameter,
    as_points,
    check_size,
    float32_advice,
    gathered,
    in_order,
    require,
)

if TYPE_CHECKING:
    from nngp._gp import GP

BLOCK = 2**21  # Entries in one block of a matrix that is streamed: 16 MiB of doubles.


class Prediction(NamedTuple):
    """The latent function's mean and variance. Add `noise_std**2` for a new observation."""

    mean: Float[Array, " n"]
    variance: Float[Array, " n"]
    covariance: Float[Array, "n n"] | None = None

    @property
    def std(self) -> Float[Array, " n"]:
        return sqrt(self.variance)


class Posterior(eqx.Module):
    """A Gaussian process given data, from `GP.condition`. It keeps `gp` and `noise_std`."""

    gp: "GP"
    noise_std: Array
    log_evidence: Array  #: log p(y), with f integrated out.
    _factor: Array
    _coefficients: Array
    _input_dim: int = eqx.field(static=True)
    _columns: tuple | None = eqx.field(static=True)

    def predict(self, x: ArrayLike, *, full_covariance: bool = False) -> Prediction:
        """Predict f at `x`, in memory linear in `x` unless `full_covariance` is set."""
        return _predict(self, self._new_points(x, full_covariance), full_covariance)

    def sample(
        self,
        key: Array,
        x: ArrayLike,
        shape: int | Sequence[int] = (),
        *,
        jitter: ArrayLike | None = None,
    ) -> Float[Array, "*shape n"]:
        """Draw f at `x`, as `GP.sample` does."""
        points = self._new_points(x, dense=True)
        mean, _, covariance = _predict(self, points, True)
        return mean + checked_draws(key, covariance, self.gp.kernel.diag(points), shape, jitter)

    def _new_points(self, x: ArrayLike, dense: bool) -> Array:
        points = as_points("x", in_order(x, self._columns), self._input_dim)
        if dense:
            check_size(len(points), len(points), "Use fewer points, or only the variances.")
        return self.gp.kernel._check(points)

    @abc.abstractmethod
    def _moments(self, x: Array, full: bool) -> tuple[Array, Array]:
        """The mean less the prior's, and the variances or the full covariance."""


@compiled
def _predict(posterior: Posterior, x: Array, full: bool) -> Prediction:
    if full:
        shift, covariance = posterior._moments(x, True)
        variance = jnp.maximum(jnp.diag(covariance), 0.0)
        covariance = jnp.fill_diagonal(covariance, variance, inplace=False)
        return Prediction(posterior.gp.mean + shift, variance, covariance)
    rows = BLOCK // len(posterior._factor)
    shift, variance = map_rows(lambda block: posterior._moments(block, False), x, rows)
    return Prediction(posterior.gp.mean + shift, jnp.maximum(variance, 0.0))


_draw = compiled(_linalg.draw)


def checked_draws(key: Array, covariance: Array, scale: Array, shape: Any, jitter: Any) -> Array:
    shape = tuple(as_count("shape", n, 0) for n in (shape if np.iterable(shape) else [shape]))
    jitter = None if jitter is None else as_parameter("jitter", jitter, "non-negative")
    draws = _draw(key, covariance, scale, shape, jitter)
    return require(
        draws,
        jnp.isfinite(draws).all(),
        "The covariance matrix is singular to working precision, or not positive definite. "
        "Use fewer points, or pass a larger jitter, which adds white noise." + float32_advice(),
    )


def _gram(columns: Array, full: bool) -> Array:
    return columns.T @ columns if full else jnp.sum(columns**2, axis=0)


class FunctionSpacePosterior(Posterior):
    """The factor is that of K + σ²I, and the coefficients are (K + σ²I)⁻¹(y - mean)."""

    _x: Array

    def _moments(self, x: Array, full: bool) -> tuple[Array, Array]:
        kernel = self.gp.kernel
        cross = kernel._matrix(x, self._x)
        explained = _gram(_linalg.forward_solve(self._factor, cross.T), full)
        prior = kernel._matrix(x) if full else kernel._diag(x)
        return cross @ self._coefficients, prior - explained


class WeightSpacePosterior(Posterior):
    """The factor is that of ΦᵀΦ + σ²I, and the coefficients are the weights' mean."""

    def _moments(self, x: Array, full: bool) -> tuple[Array, Array]:
        features = self.gp.kernel._features(x)
        spread = self.noise_std * _linalg.forward_solve(self._factor, features.T)
        return features @ self._coefficients, _gram(spread, full)


def in_weight_space(kernel: Kernel, points: int) -> bool:
    return points >= (kernel._rank() or math.inf)


def regress(
    gp: "GP", x: Array, y: Array, noise_std: Array, columns: tuple | None = None
) -> tuple[Posterior, Array]:
    """The posterior, and whether its factorisation can be trusted."""
    residual, noise, n = y - gp.mean, noise_std**2, len(x)
    if in_weight_space(gp.kernel, n):
        with jax.sharding.use_abstract_mesh(_mesh_of(x)):
            gram, projection = _stream(gp.kernel, x, residual)
        factor = _linalg.cholesky(gram, noise)
        weights = _linalg.solve(factor, projection)
        misfit = (jnp.sum(residual**2) - projection @ weights) / noise
        log_det = _linalg.log_determinant(factor) + (n - len(gram)) * jnp.log(noise)
        evidence = -(misfit + log_det + n * math.log(2 * math.pi)) / 2
        # K + σ²I has σ² for an eigenvalue, so it is singular if σ² is lost in rounding.
        regular = noise > _linalg.rounding_level(len(gram)) * jnp.trace(gram) / n
        reliable = regular & _linalg.is_reliable(factor, jnp.diag(gram))
        fields = (gp, noise_std, evidence, factor, weights, x.shape[1], columns)
        return WeightSpacePosterior(*fields), reliable
    gram = gp.kernel._matrix(x)
    factor = _linalg.cholesky(gram, noise)
    alpha = _linalg.solve(factor, residual)
    evidence = _log_evidence((gp.kernel, x), residual, noise, factor, alpha)
    fields = (gp, noise_std, evidence, factor, alpha, x.shape[1], columns)
    return FunctionSpacePosterior(*fields, x), _linalg.is_reliable(factor, jnp.diag(gram))


@eqx.filter_custom_jvp
def _log_evidence(
    model: tuple[Kernel, Array], residual: Array, noise: Array, factor: Array, alpha: Array
) -> Array:
    constant = len(residual) * math.log(2 * math.pi)
    return -(residual @ alpha + _linalg.log_determinant(factor) + constant) / 2


@_log_evidence.def_jvp
def _log_evidence_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # d log p = ½ Σ (ααᵀ - K⁻¹) dK - α·dy, which spares autodiff a pass through the factorisation.
    # The factor and α remain differentiable arguments, so second derivatives are right too.
    (model, _, _, factor, alpha), (d_model, d_residual, d_noise, _, _) = primals, tangents
    weights = (jnp.outer(alpha, alpha) - _linalg.inverse(factor)) / 2
    change = jnp.zeros((), alpha.dtype)
    if jax.tree.leaves(d_model):
        total = lambda kernel, x: tiled_total(kernel._pairs, x, weights)  # noqa: E731
        change += eqx.filter_jvp(total, model, d_model)[1]
    if d_residual is not None:
        change -= alpha @ d_residual
    if d_noise is not None:
        change += jnp.sum(jnp.diag(weights)) * d_noise
    return _log_evidence(*primals), change


def _mesh_of(x: Array) -> Any:
    """Explicitly sharded data need their mesh to be current, and the caller may not have set it."""
    mesh = jax.typeof(x).sharding.mesh
    return mesh if mesh.explicit_axes else jax.sharding.get_abstract_mesh()


def _stream(kernel: Kernel, x: Array, residual: Array) -> tuple[Array, Array]:
    """ΦᵀΦ and Φᵀy, summed over blocks of rows so that Φ is never held whole."""
    rank = kernel._rank() or 0
    # Each device's rows form a stream of their own, so sharded data stay where they are.
    streams = math.gcd(len(x), jax.device_count()) if len(x) * rank > BLOCK else 1
    sharding = jax.typeof(x).sharding
    mesh, axes = sharding.mesh, sharding.spec[0]
    if axes:  # Explicit mesh axes make the layout part of the type, and y must match it.
        by_row = jax.NamedSharding(mesh, jax.P(axes))
        x, residual = jax.sharding.reshard((x, residual), by_row)
        streams = len(x) // by_row.shard_shape(x.shape)[0]
    else:
        residual = gathered(residual)
    count, length = split(len(x) // streams, max(BLOCK // rank, 256))

    @jax.checkpoint
    def add(sums: tuple[Array, Array], block: tuple) -> tuple[tuple[Array, Array], None]:
        rows, targets, is_data = block
        # XLA multiplies twice as fast along rows, and the barrier stops it undoing the transpose.
        features = lax.optimization_barrier(kernel._features(rows).T * is_data)
        top, bottom = jnp.split(features, [rank // 2])
        lower = jnp.vstack([jnp.pad(top @ top.T, ((0, 0), (0, len(bottom)))), bottom @ features.T])
        return (sums[0] + lower, sums[1] + features @ targets), None

    def one_stream(rows: Array, targets: Array) -> tuple[Array, Array]:
        extra = count * length - len(rows)
        blocks = (
            jnp.pad(rows, ((0, extra), (0, 0)), mode="edge").reshape(count, length, -1),
            jnp.pad(targets, (0, extra)).reshape(count, length),
            (jnp.arange(count * length) < len(rows)).reshape(count, length),
        )
        lower, projection = lax.scan(add, (jnp.zeros((rank, rank)), jnp.zeros(rank)), blocks)[0]
        return jnp.tril(lower) + jnp.tril(lower, -1).T, projection

    if streams == 1:
        return one_stream(x, residual)
    parts = jax.vmap(one_stream)(x.reshape(streams, -1, x.shape[1]), residual.reshape(streams, -1))
    return parts[0].sum(axis=0), parts[1].sum(axis=0)
