"""The kernel of any activation under Gaussian weights, by quadrature in polar coordinates."""

import functools
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from nngp._gaussian_activations import Covariance, GaussianActivation
from nngp._special import atan2, sqrt
from nngp._validation import as_parameter, precision

Function = Callable[[Array], Array]
NODE_COUNTS = (24, 36, 54, 80, 120, 180, 270)
REACH = 9.0  # Standard deviations. Beyond them lies a probability of 3e-18.


def slope(f: Function) -> Function:
    """The derivative of an elementwise function."""
    return lambda z: jax.jvp(f, (z,), (jnp.ones_like(z),))[1]


def elementwise(f: Function) -> Function:
    """`f` on arrays of any shape, with float values, even if it was written for one number."""

    def plain(z: Array) -> Array:
        return jnp.vectorize(f)(z).astype(z.dtype)

    # In reverse mode, where(z > 0, z**1.5, 0) has a NaN slope below 0. In forward mode it has not.
    safe = jax.custom_jvp(plain)
    safe.defjvps(lambda dz, _, z: dz * slope(plain)(z))
    return safe


def check_function(f: Function) -> None:
    """Refuse an `f` that JAX cannot apply to one real number to get another."""
    wanted = "f must be a JAX function from a real number to a real number, such as jax.numpy.sin"
    try:
        value = jax.eval_shape(lambda: jax.vmap(lambda z: jnp.asarray(f(z)))(jnp.zeros(1)))
    except (TypeError, ValueError, IndexError) as error:
        raise TypeError(f"{wanted}. Use jax.numpy, not NumPy, math or `if`; got {f!r}.") from error
    if value.shape != (1,) or value.dtype.kind == "c":
        raise TypeError(f"{wanted}; it returns {value.dtype} of shape {value.shape[1:]}.")


def tabulate(f: Function, z: np.ndarray) -> np.ndarray:
    """f(z), which must be finite, in NumPy."""
    with jax.core.eval_context():  # The caller may be inside `jit`.
        values = np.asarray(elementwise(f)(jnp.asarray(z, float)), float)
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
    return bool(fine > 0.6 * coarse + precision().eps ** 2 * rounding)


def _expect(f: Function, g: Function, cov: Covariance, nodes: int) -> Array:
    """E[f(u) g(v)], with u = √q ρ sin α and v = √p ρ sin(α + θ).

    The circle is cut wherever u or v changes sign, so that a kink at zero falls between arcs.
    """
    unit, weights = np.polynomial.legendre.leggauss(nodes)
    unit, weights = (unit + 1) / 2, weights / 2
    radii = REACH * unit
    radial = np.stack([radii, REACH * weights * radii * np.exp(-(radii**2) / 2)], axis=1)
    theta = atan2(sqrt(cov.det), cov.c)
    shape = jnp.broadcast_shapes(*(entry.shape for entry in cov))

    @jax.checkpoint
    def add_angle(total: Array, node: Array) -> tuple[Array, None]:
        opposite, place, weight = node
        arc = jnp.where(opposite, theta, math.pi - theta)
        u = sqrt(cov.q) * jnp.sin(arc * place)
        v = sqrt(cov.p) * jnp.sin(arc * (1 - place)) * (1 - 2 * opposite)

        @jax.checkpoint
        def add_radius(ray: Array, node: Array) -> tuple[Array, None]:
            a, b = node[0] * u, node[0] * v
            return ray + node[1] * (f(a) * g(b) + f(-a) * g(-b)), None

        ray, _ = lax.scan(add_radius, jnp.zeros(shape), jnp.asarray(radial, float))
        return total + weight * arc * ray, None

    angular = np.stack([np.repeat([0, 1], nodes), np.tile(unit, 2), np.tile(weights, 2)], axis=1)
    return lax.scan(add_angle, jnp.zeros(shape), jnp.asarray(angular, float))[0] / (2 * math.pi)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _continuous_expectation(f: Function, nodes: int, cov: Covariance) -> Array:
    return _expect(f, f, cov, nodes)


@_continuous_expectation.defjvp
def _price(f: Function, nodes: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Price's theorem, ∂/∂c = E[f′ f′], holds at q = 0 and θ = 0, where polar coordinates fail.
    (cov,), (change,) = primals, tangents
    by_c = _expect(slope(f), slope(f), cov, nodes)

    def by_variance(cov: Covariance) -> Array:
        stretch = _expect(lambda z: z * slope(f)(z), f, cov, nodes)
        return (stretch - cov.c * by_c) / (2 * jnp.where(cov.q > 0, cov.q, 1.0))

    by_q, by_p = by_variance(cov), by_variance(cov._replace(q=cov.p, p=cov.q))
    tangent = by_c * change.c + by_q * change.q + by_p * change.p
    return _continuous_expectation(f, nodes, cov), tangent


def _jumps_at_zero(f: Function) -> bool:
    return bool(np.ptp(tabulate(f, np.array([-1e-30, 1e-30]))) > 1e-7)


def _expectation(f: Function, nodes: int, cov: Covariance) -> Array:
    """E[f(u) f(v)], with the derivatives that suit f."""
    if _jumps_at_zero(f):
        return _expect(f, f, cov, nodes)
    return _continuous_expectation(f, nodes, cov)


@functools.lru_cache(maxsize=64)
def _nodes_needed(f: Function, of_slope: bool, max_std: float, tolerance: float) -> int:
    """The fewest nodes that agree with the next count on trial pairs across the whole range."""
    g = slope(elementwise(f)) if of_slope else elementwise(f)
    # Most activations bend at a scale near 1, which a very wide range would pass over.
    stds = np.minimum(max_std * np.array([0.02, 0.1, 0.3, 0.6, 1.0]), [1, 10, *[np.inf] * 3])
    s, t, theta = np.meshgrid(stds, stds, [0, 0.01, 0.1, 0.5, 1.5, 2.5, 3.1, np.pi], indexing="ij")
    trial = Covariance(s**2, t**2, s * t * np.cos(theta), (s * t * np.sin(theta)) ** 2)

    def estimate(nodes: int) -> np.ndarray:
        with jax.core.eval_context():  # The caller may be inside `jit`.
            return np.asarray(jax.jit(lambda cov: _expect(g, g, cov, nodes))(trial))

    coarse = estimate(NODE_COUNTS[0])
    for nodes, more in zip(NODE_COUNTS, NODE_COUNTS[1:], strict=False):
        fine = estimate(more)
        if not np.isfinite(fine).all():
            raise ValueError(f"f or its slope is not finite within ±{REACH * max_std:g}.")
        rms = np.sqrt(np.diag(fine[:, :, 0]))
        error = np.max(abs(fine - coarse) / np.maximum(1, np.outer(rms, rms))[:, :, None])
        if error <= tolerance / 2:
            edge = np.abs(tabulate(g, REACH * max_std * np.array([-1, 1]))).max()
            if edge * math.exp(-(REACH**2) / 4) > math.sqrt(tolerance) * max(1, rms[-1]):
                raise ValueError(
                    f"f grows so fast that values beyond {REACH:g} standard deviations matter, "
                    "and quadrature leaves them out. Lower max_std."
                )
            return nodes
        coarse = fine
    raise ValueError(
        f"Quadrature of {'the slope of ' * of_slope}f reaches {error:.1g}, not the tolerance "
        f"{tolerance:g}. f must be smooth except at 0. Lower max_std, or raise tolerance."
    )


class Activation(GaussianActivation):
    """Any elementwise JAX function `f` that is smooth except perhaps at 0.

    The kernel comes from quadrature. The number of nodes is chosen so that its estimated error
    is below `tolerance` × max(1, √(k(x,x) k(y,y))) for pre-activations of standard deviation up
    to `max_std`. Inputs beyond that are refused, and so is an `f` that cannot reach it. In
    float32 the tolerance is at least 1e-5.

    >>> prior = nngp.GaussianNetwork(nngp.Activation(jax.numpy.tanh))
    >>> print(f"{prior.kernel([0.0], [1.0])[0, 0]:.4f}")
    0.3028
    """

    f: Function = eqx.field(static=True)
    max_std: float = eqx.field(static=True)
    tolerance: float = eqx.field(static=True)

    def __init__(self, f: Function, *, max_std: float = 10.0, tolerance: float = 1e-8):
        check_function(f)
        as_parameter("max_std", max_std, "positive")
        as_parameter("tolerance", tolerance, "positive")
        self.f, self.max_std, self.tolerance = f, float(max_std), float(tolerance)

    def __check_init__(self) -> None:
        self._nodes(of_slope=False)
        half = REACH * self.max_std * np.linspace(0, 1, 2**16)[1:]
        if any(has_jump(tabulate(self.f, z)) for z in (half, -half)):
            raise ValueError("f has a jump away from 0, and must be smooth except at 0.")

    def __call__(self, z: ArrayLike) -> Array:
        return elementwise(self.f)(jnp.asarray(z, float))

    def _nodes(self, of_slope: bool) -> int:
        tolerance = max(self.tolerance, 1e-5 if precision().bits == 32 else 0.0)
        return _nodes_needed(self.f, of_slope, self.max_std, tolerance)

    def _expectation(self, cov: Covariance) -> Array:
        return _expectation(elementwise(self.f), self._nodes(of_slope=False), cov)

    def _slope_expectation(self, cov: Covariance) -> Array:
        return _expectation(slope(elementwise(self.f)), self._nodes(of_slope=True), cov)

    def _jumps(self) -> bool:
        return _jumps_at_zero(self.f)

    def _max_std(self) -> float:
        return self.max_std
