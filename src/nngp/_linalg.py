"""Cholesky factors: whether to trust one, how to invert one, and how to draw with one."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from nngp._validation import precision

Matrix = Float[Array, "n n"]
LARGEST_JITTER = 2.5e-5  # As a share of the variance: white noise of 0.5% in amplitude.


def cholesky(matrix: Matrix, diagonal: Array | float) -> Matrix:
    """The lower factor of `matrix + diag(diagonal)`. It is NaN if there is none."""
    shifted = matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * diagonal
    return lax.linalg.cholesky(shifted, symmetrize_input=False)


def rounding_level(n: int) -> float:
    """The share of a diagonal entry that rounding can take from an n x n factorisation."""
    return max(n, 512) * float(precision().eps)  # A floor, as the solves amplify it further.


def is_reliable(factor: Matrix, diagonal: Array) -> Array:
    """A singular matrix often factors without a NaN, but its smallest pivot gives it away."""
    return jnp.all(jnp.diag(factor) ** 2 > rounding_level(len(factor)) * diagonal)


def forward_solve(factor: Matrix, right: Array) -> Array:
    return solve_triangular(factor, right, lower=True)


def solve(factor: Matrix, right: Array) -> Array:
    """Solve `(factor @ factor.T) @ result = right`."""
    return solve_triangular(factor, forward_solve(factor, right), lower=True, trans=1)


def log_determinant(factor: Matrix) -> Array:
    return 2 * jnp.sum(jnp.log(jnp.diag(factor)))


def inverse(factor: Matrix) -> Matrix:
    """The inverse of `factor @ factor.T`, by halves: under half the work of `solve`."""
    if len(factor) <= 384:
        return solve(factor, jnp.eye(len(factor), dtype=factor.dtype))
    half = len(factor) // 2
    first, last = factor[:half, :half], inverse(factor[half:, half:])
    gain = solve_triangular(first, factor[half:, :half].T, lower=True, trans=1)
    cross = -gain @ last
    return jnp.block([[inverse(first) - cross @ gain.T, cross], [cross.T, last]])


def draw(
    key: Array, covariance: Matrix, scale: Array, shape: tuple[int, ...], jitter: Array | None
) -> Array:
    """Gaussian draws. The default jitter is a small share of `scale`, grown until it works."""
    mask = 1.0
    if jitter is None:
        fixed, size = lax.stop_gradient((covariance, jnp.where(scale > 0, scale, 1.0)))
        # A retry through `where` would have a NaN gradient, so search first and factor after.
        share = lax.while_loop(
            lambda s: (s < LARGEST_JITTER) & jnp.isnan(cholesky(fixed, s * size)).any(),
            lambda s: 10 * s,
            max(len(scale), 16) * float(precision().eps),
        )
        jitter = jnp.minimum(2 * share, LARGEST_JITTER) * jnp.where(scale > 0, scale, 1.0)
        mask = scale > 0  # type: ignore[assignment]
    noise = jax.random.normal(key, (*shape, len(covariance)), covariance.dtype)
    return mask * jnp.matvec(cholesky(covariance, jitter), noise)
