"""The seam under the algebra: each step is LAPACK's on a plain call, and JAX's otherwise.

Of a symmetric matrix, only the lower triangle is read, and only that is sure to be written. NumPy
stores by rows and LAPACK by columns, so LAPACK is handed transposes. Products are SciPy's too,
since NumPy has its own threads, and the two sets would fight.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float
from scipy.linalg import blas, lapack

from nngp._runtime import backend, on_host, precision

Matrix = Float[Array, "n n"]


def cholesky(matrix: Any, added: Any) -> Matrix:
    """The lower factor L of `matrix + diag(added)`, or NaN. It may overwrite `matrix`."""
    if not on_host():
        shifted = matrix + jnp.eye(len(matrix), dtype=matrix.dtype) * added
        return lax.linalg.cholesky(shifted, symmetrize_input=False)
    matrix.flat[:: len(matrix) + 1] += added
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    if failed:
        upper[:] = np.nan
    return upper.T


def triangular_solve(factor: Matrix, right: Any, transposed: bool = False) -> Array:
    """L⁻¹ right, or L⁻ᵀ right."""
    if not on_host():
        return solve_triangular(factor, right, lower=True, trans=int(transposed))
    return (blas.dtrsm(1.0, factor.T, right, trans_a=not transposed)).reshape(right.shape)


def inverse(factor: Matrix) -> Matrix:
    """(L Lᵀ)⁻¹."""
    if on_host():
        return lapack.dpotri(factor.T)[0].T
    if len(factor) <= 384:
        return solve(factor, jnp.eye(len(factor), dtype=factor.dtype))
    half = len(factor) // 2  # By halves, it is under half the work of `solve`.
    first, last = factor[:half, :half], inverse(factor[half:, half:])
    gain = triangular_solve(first, factor[half:, :half].T, transposed=True)
    cross = -gain @ last
    return jnp.block([[inverse(first) - cross @ gain.T, cross], [cross.T, last]])


def dot(a: Any, b: Any) -> Array:
    """a @ b."""
    if not on_host():
        return a @ b
    if a.ndim == 1:
        return np.sum(a * b) if b.ndim == 1 else blas.dgemv(1.0, b.T, a)
    return blas.dgemv(1.0, a.T, b, trans=1) if b.ndim == 1 else blas.dgemm(1.0, b.T, a.T).T


def add_product(matrix: Any, times: float, a: Any, b: Any) -> Matrix:
    """times * matrix + a bᵀ, which must be symmetric. It may overwrite `matrix`."""
    if not on_host():
        return times * matrix + a @ b.T
    if a is b:
        return blas.dsyrk(1.0, a, times, matrix.T, overwrite_c=True).T
    return blas.dgemm(1.0, b, a, times, matrix.T, trans_b=1, overwrite_c=True).T


def solve(factor: Matrix, right: Array) -> Array:
    """(L Lᵀ)⁻¹ right."""
    return triangular_solve(factor, triangular_solve(factor, right), transposed=True)


def quadratic_form(factor: Matrix, rows: Array, full: bool = False) -> Array:
    """rows (L Lᵀ)⁻¹ rowsᵀ: its diagonal, or the `full` matrix."""
    columns = triangular_solve(factor, rows.T)
    return dot(columns.T, columns) if full else backend().einsum("ij,ij->j", columns, columns)


def log_determinant(factor: Matrix) -> Array:
    """log det(L Lᵀ)."""
    return 2 * backend().log(factor.diagonal()).sum()


def clearance(factor: Matrix) -> Array:
    """The least share of a diagonal entry that is left in its pivot.

    A singular matrix often factors without a NaN, but this is then down at `rounding_level`.
    """
    return (factor.diagonal() ** 2 / backend().einsum("ij,ij->i", factor, factor)).min()


def rounding_level(n: int, eps: float | None = None) -> float:
    """The share of a diagonal entry that rounding can take from an n x n factorisation."""
    return max(n, 512) * (eps or float(precision().eps))  # A floor, as solves amplify it further.
