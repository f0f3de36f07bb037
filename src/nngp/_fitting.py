"""Choosing hyperparameters by maximising the evidence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from nngp._blocks import compiled
from nngp._classification import Classifier, laplace
from nngp._gp import GP
from nngp._linalg import rounding_level
from nngp._regression import Posterior, in_weight_space, regress
from nngp._search import Objective, as_floats, free_leaves, search
from nngp._validation import as_parameter, gathered, precision, refuse_tracing


class Fit(NamedTuple):
    """The result of `fit`, in the units of y. `message` says why the search stopped."""

    gp: GP
    posterior: Posterior
    converged: bool
    message: str


class ClassifierFit(NamedTuple):
    """The result of `fit_classifier`. `message` says why the search stopped."""

    gp: GP
    classifier: Classifier
    converged: bool
    message: str


class _Model(eqx.Module):
    gp: GP
    noise_std: Array | None = None


def fit(
    gp: GP,
    x: ArrayLike,
    y: ArrayLike,
    *,
    noise_std: ArrayLike | None = None,
    fixed: Sequence[str] = (),
    restarts: int = 0,
    key: Array | None = None,
    max_steps: int = 500,
    progress: bool | None = None,
) -> Fit:
    """Learn the kernel's scales, the noise and the mean, by L-BFGS-B on the log evidence.

    The search starts from `gp`, with its amplitude and mean moved to those of `y`. A scale given
    per input is learned per input, and a zero stays zero. A finite network's weights stay put.

    :param noise_std: where the noise starts. The default is a third of the spread of `y`.
    :param fixed: names to hold at their given values, such as "lengthscale", "noise_std" or
        "mean". In a sum or product, "left.lengthscale" means one side only; in `a + b + c`,
        b is "left.right" and c is "right".
    :param restarts: further searches from random starts, which need a `key`. The best is kept.
    :param max_steps: the most steps in one search. A warning is given if it does not converge.
    :param progress: whether to show a bar. By default a long fit does, if someone is watching.

    >>> x = jax.numpy.linspace(0, 6, 40)
    >>> y = 500 + 20 * jax.numpy.sin(x) + jax.random.normal(jax.random.key(0), (40,))
    >>> result = nngp.fit(nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel), x, y)
    >>> result.converged, round(float(result.posterior.noise_std))
    (True, 1)
    """
    gp = _learnable("fit", gp, x, y, noise_std)
    points, targets = gp._regression_data(x, y)
    centre, spread = _centre_and_spread(np.asarray(targets, float))
    noise = spread / 3 if noise_std is None else noise_std
    given = _Model(gp, as_parameter("noise_std", noise, "non-negative"))
    free = free_leaves(given, fixed)
    if noise_std is None and not free.noise_std:
        raise ValueError('To fix "noise_std", give its value: fit(..., noise_std=0.1).')
    learned = bool(free.noise_std and given.noise_std)
    # Under a fixed mean, the kernel has to account for the offset of y too.
    power = spread**2 + (0 if free.gp.mean else (centre - float(gp.mean)) ** 2)
    kernel = gp.kernel._times(power / (float(np.mean(gp.kernel.diag(points))) or 1.0))
    moved = _Model(GP(kernel, centre), given.noise_std)
    start, held = eqx.filter(moved, free), eqx.filter(given, free, inverse=True)
    data = points, targets, learned
    objective = Objective(_regression_evidence, data, jnp.asarray(spread, float), start, held)
    _, best, converged, message = search(objective, restarts, key, max_steps, progress)
    posterior = best.gp.condition(x, y, noise_std=_floored_noise(best, points, learned))
    return Fit(best.gp, posterior, converged, message)


def fit_classifier(
    gp: GP,
    x: ArrayLike,
    labels: Any,
    *,
    fixed: Sequence[str] = (),
    restarts: int = 0,
    key: Array | None = None,
    max_steps: int = 500,
    progress: bool | None = None,
) -> ClassifierFit:
    """Learn the kernel's scales and the latent mean by the Laplace evidence, as `fit` does."""
    given = _Model(_learnable("fit_classifier", gp, x))
    points, _, signs = given.gp._classification_data(x, labels)
    start, held = eqx.partition(given, free_leaves(given, fixed))
    objective = Objective(_laplace_evidence, (points, signs), jnp.ones(()), start, held)
    _, best, converged, message = search(objective, restarts, key, max_steps, progress)
    return ClassifierFit(best.gp, best.gp.classify(x, labels), converged, message)


def _learnable(name: str, gp: GP, *data: Any) -> GP:
    if not isinstance(gp, GP):
        raise TypeError(f"gp must be a GP, such as nngp.GP(prior.kernel); got {type(gp)}.")
    refuse_tracing(name, (gp, data))
    return as_floats(GP(gp.kernel._times(1.0), gp.mean))  # Every kernel gains an amplitude.


def _centre_and_spread(y: np.ndarray) -> tuple[float, float]:
    centre, spread = float(np.mean(y)), float(np.std(y))
    if spread <= 4 * precision().eps * abs(centre):  # Constant y has no scale but its size.
        spread = 1e-3 * abs(centre) or 1.0
    return centre, spread


@compiled
def _floored_noise(model: Any, x: Array, learned: bool) -> Array:
    """Noiseless data drive the noise to zero, so keep it clear of the matrix's rounding."""
    if not learned:
        return model.noise_std
    kernel = model.gp.kernel
    share = 4 * rounding_level(len(x))
    if in_weight_space(kernel, len(x)):  # ΦᵀΦ grows with the number of points.
        share = 4 * rounding_level(kernel._rank()) * max(1.0, len(x) / kernel._rank())
    return jnp.sqrt(model.noise_std**2 + share * jnp.max(kernel._diag(gathered(x))))


def _regression_evidence(model: Any, x: Array, y: Array, learned: bool) -> tuple[Array, Array]:
    posterior, reliable = regress(model.gp, x, y, _floored_noise(model, x, learned))
    return posterior.log_evidence, reliable


def _laplace_evidence(model: Any, x: Array, signs: Array) -> tuple[Array, Array]:
    classifier, reliable = laplace(model.gp, x, signs)
    return classifier.log_evidence, reliable
