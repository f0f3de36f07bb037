"""Choosing hyperparameters by maximising the evidence."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy.optimize import OptimizeResult, minimize

from nngp._blocks import compiled
from nngp._classification import Classifier, laplace
from nngp._gp import GP
from nngp._linalg import rounding_level
from nngp._networks import Parameters
from nngp._progress import progress_bar
from nngp._regression import Posterior, in_weight_space, regress
from nngp._validation import as_count, as_parameter, float32_advice, precision

REACH = math.log(1e8)  # How far a scale may move from its start, in its logarithm.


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
        "mean". In a sum or product, "left.lengthscale" means one side only.
    :param restarts: further searches from random starts, which need a `key`. The best is kept.
    :param max_steps: the most steps in one search. A warning is given if it does not converge.
    :param progress: whether to show a bar. By default a long fit does, if someone is watching.

    >>> x = jax.numpy.linspace(0, 6, 40)
    >>> y = 500 + 20 * jax.numpy.sin(x) + jax.random.normal(jax.random.key(0), (40,))
    >>> result = nngp.fit(nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel), x, y)
    >>> result.converged, round(float(result.posterior.noise_std))
    (True, 1)
    """
    points, targets = _require_gp(gp)._regression_data(x, y)
    centre = float(np.mean(np.asarray(targets, float)))
    spread = float(np.std(np.asarray(targets, float)))
    if spread <= 4 * precision().eps * abs(centre):  # Constant y has no scale but its size.
        spread = 1e-3 * abs(centre) or 1.0
    noise = as_parameter(
        "noise_std", spread / 3 if noise_std is None else noise_std, "non-negative"
    )
    variance = float(np.mean(gp.kernel.diag(points))) or 1.0
    given = _Model(GP(gp.kernel._times(1.0), gp.mean), noise)
    free = _free_leaves(given, fixed)
    if noise_std is None and not free.noise_std:
        raise ValueError('To fix "noise_std", give its value: fit(..., noise_std=0.1).')
    moved = _Model(GP(gp.kernel._times(spread**2 / variance), centre), noise)
    start = jax.tree.map(lambda is_free, new, old: new if is_free else old, free, moved, given)
    data = points, targets, bool(free.noise_std and noise > 0)
    search = _Search(_regression_evidence, data, spread, max_steps)
    best, converged, message = search.run(start, free, restarts, key, progress)
    posterior = best.gp.condition(x, y, noise_std=_floored_noise(best, points, data[2]))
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
    points, classes, signs = _require_gp(gp)._classification_data(x, labels)
    start = _Model(GP(gp.kernel._times(1.0), gp.mean))
    search = _Search(_laplace_evidence, (points, signs), 1.0, max_steps)
    best, converged, message = search.run(
        start, _free_leaves(start, fixed), restarts, key, progress
    )
    return ClassifierFit(best.gp, best.gp.classify(x, labels), converged, message)


def _require_gp(gp: GP) -> GP:
    if not isinstance(gp, GP):
        raise TypeError(f"gp must be a GP, such as nngp.GP(prior.kernel); got {type(gp)}.")
    # A user's kernel may hold Python floats, which autodiff would skip.
    return jax.tree.map(lambda v: jnp.asarray(v, float) if isinstance(v, float) else v, gp)


def _floored_noise(model: Any, x: Array, learned: bool) -> Array:
    """Noiseless data drive the noise to zero, so keep it clear of the matrix's rounding."""
    if not learned:
        return model.noise_std
    kernel = model.gp.kernel
    share = 4 * rounding_level(len(x))
    if in_weight_space(kernel, len(x)):  # ΦᵀΦ grows with the number of points.
        share = 4 * rounding_level(kernel._rank()) * max(1.0, len(x) / kernel._rank())
    return jnp.sqrt(model.noise_std**2 + share * jnp.max(kernel._diag(x)))


def _regression_evidence(model: Any, x: Array, y: Array, learned: bool) -> tuple[Array, Array]:
    posterior, reliable = regress(model.gp, x, y, _floored_noise(model, x, learned))
    return posterior.log_evidence, reliable


def _laplace_evidence(model: Any, x: Array, signs: Array) -> tuple[Array, Array]:
    classifier, reliable = laplace(model.gp, x, signs, ())
    return classifier.log_evidence, reliable


def _names(path: tuple) -> list[str]:
    return [entry.name for entry in path if hasattr(entry, "name")]


def _free_leaves(model: _Model, fixed: Sequence[str]) -> Any:
    """A tree of booleans: which leaves of the model are learned."""
    patterns = [fixed] if isinstance(fixed, str) else list(fixed)
    unmatched, known = set(patterns), set()

    def is_free(path: tuple, leaf: Any) -> Any:
        if isinstance(leaf, Parameters) or not eqx.is_inexact_array(leaf):
            return jax.tree.map(lambda _: False, leaf)
        names = _names(path)
        known.add(names[-1])
        # A pattern's parts must appear along the path, in order.
        hits = {p for p in patterns if _in_order(p.split("."), names)}
        unmatched.difference_update(hits)
        return not hits

    free = jax.tree.map_with_path(is_free, model, is_leaf=lambda v: isinstance(v, Parameters))
    if unmatched:
        raise ValueError(f"fixed names {sorted(unmatched)}, but the model has {sorted(known)}.")
    return free


def _in_order(parts: list[str], names: list[str]) -> bool:
    remaining = iter(names)
    return all(part in remaining for part in parts)


def _moved(start: Any, steps: Array, unit: Array) -> Any:
    """The mean moves by steps of `unit`. The rest move by factors, and so keep sign and zeros."""
    leaves, tree = jax.tree.flatten_with_path(start)
    pieces = jnp.split(steps, np.cumsum([leaf.size for _, leaf in leaves])[:-1])
    return tree.unflatten(
        leaf + unit * step[0]
        if _names(path) == ["gp", "mean"]
        else leaf * jnp.exp(step.reshape(leaf.shape))
        for (path, leaf), step in zip(leaves, pieces, strict=False)
    )


@compiled
def _loss(steps: Array, start: Any, held: Any, unit: Array, evidence: Callable, data: tuple) -> Any:
    def per_point(steps: Array) -> tuple[Array, Array]:
        value, reliable = evidence(eqx.combine(_moved(start, steps, unit), held), *data)
        return -value / len(data[0]) - jnp.log(unit), reliable  # The same in any units of y.

    return jax.value_and_grad(per_point, has_aux=True)(steps)


class _Search(NamedTuple):
    evidence: Callable
    data: tuple
    unit: float
    max_steps: int

    def run(
        self, model: _Model, free: Any, restarts: int, key: Array | None, progress: bool | None
    ) -> tuple[Any, bool, str]:
        """The best model that any search finds, whether that search converged, and why."""
        as_count("max_steps", self.max_steps)
        if as_count("restarts", restarts, 0) and key is None:
            raise ValueError("restarts are random, so they need a key: key=jax.random.key(0).")
        start, held = eqx.partition(model, free)
        size = sum(leaf.size for leaf in jax.tree.leaves(start))
        if not size:
            return model, True, "Every parameter is fixed."
        # Scales left at 1 may be far from the units of x, where the evidence is flat.
        candidates = [start, jax.tree.map_with_path(self._in_units_of_x, start)]
        start = min(candidates, key=lambda c: self._try(np.zeros(size), c, held)[0])
        firsts = np.zeros((1, size))
        if key is not None:
            firsts = np.vstack([firsts, jax.random.normal(key, (restarts, size))])
        with progress_bar(progress, "fit") as bar:
            best = min((self._descend(f, start, held, bar) for f in firsts), key=lambda r: r.fun)
        if not math.isfinite(best.fun):
            raise ValueError(
                "The evidence cannot be computed at the start: the kernel matrix is singular. "
                "Add noise with a larger noise_std, or standardise x." + float32_advice()
            )
        # A line search that fails on a level surface has run out of digits, not of progress.
        converged = bool(best.success or np.abs(best.jac).max() < 1e-3) and not best.blocked
        message = "The search stopped where the evidence fails." if best.blocked else best.message
        if not converged:
            advice = "Raise max_steps, try restarts, or start elsewhere." + float32_advice()
            warnings.warn(f"The fit did not converge ({message}). {advice}", stacklevel=3)
        learned = _moved(start, jnp.asarray(best.x, float), jnp.asarray(self.unit))
        return eqx.combine(learned, held), converged, message

    def _in_units_of_x(self, path: tuple, leaf: Array) -> Array:
        power = {"lengthscale": 1, "weight_std": -1}.get(_names(path)[-1])
        if power is None or np.any(np.asarray(leaf) != 1):
            return leaf
        spread = np.std(np.asarray(self.data[0], float), axis=0)
        spread = spread * math.sqrt(len(spread)) if leaf.ndim else np.linalg.norm(spread)
        return jnp.asarray(np.where(spread > 0, spread, 1.0) ** power, float)

    def _try(self, steps: np.ndarray, start: Any, held: Any) -> tuple[float, np.ndarray]:
        """The loss and its gradient, or infinity if the trial is beyond what can be computed."""
        vector, unit = jnp.asarray(steps, float), jnp.asarray(self.unit)
        (value, reliable), gradient = _loss(vector, start, held, unit, self.evidence, self.data)
        gradient = np.asarray(gradient, float)
        try:
            _combined(start, held, vector, unit).gp.kernel._check(self.data[0])
        except ValueError:
            reliable = False
        if reliable and math.isfinite(value) and np.isfinite(gradient).all():
            return float(value), gradient
        return math.inf, np.zeros_like(steps)

    def _descend(self, first: np.ndarray, start: Any, held: Any, bar: Any) -> OptimizeResult:
        losses: list[float] = []

        def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._try(steps, start, held)
            losses.append(value)
            bar.update()
            # L-BFGS-B gives up on infinity, but backs away from a value above its first.
            return value if math.isfinite(value) else min(losses[0], 1e10) + 1, gradient

        tolerance = max(1e-7, float(precision().eps))
        options = {"maxiter": self.max_steps, "ftol": tolerance, "gtol": 1e-5, "maxcor": 30}
        bounds = [(-REACH, REACH)] * len(first)
        result = minimize(
            objective, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        result.fun = result.fun if math.isfinite(losses[0]) else math.inf
        result.blocked = math.inf in losses[-10:] and np.abs(result.jac).max() > 1e-3
        return result


@compiled
def _combined(start: Any, held: Any, steps: Array, unit: Array) -> Any:
    return eqx.combine(_moved(start, steps, unit), held)
