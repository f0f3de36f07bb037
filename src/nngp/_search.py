"""The search behind `fit`: which leaves of a model move, how they move, and when to stop."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from nngp._blocks import compiled
from nngp._networks import Parameters
from nngp._progress import progress_bar
from nngp._validation import as_count, float32_advice, precision

REACH = 1e8  # A scale may move by this factor from its start, and the mean by this many units.
POOR = 3.0  # A loss per point far above that of white noise, which is 1.42.
FEW_POINTS = 1500


def as_floats(model: Any) -> Any:
    """Every real leaf as a JAX array: a user's kernel may hold floats, which autodiff skips."""
    is_real = lambda leaf: isinstance(leaf, float) or eqx.is_inexact_array(leaf)  # noqa: E731
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float) if is_real(leaf) else leaf, model)


def free_leaves(model: Any, fixed: Sequence[str] = ()) -> Any:
    """A tree of booleans: which leaves are learned. A finite network's weights never are."""
    patterns = [fixed] if isinstance(fixed, str) else list(fixed)
    unmatched, known = set(patterns), set()

    def is_free(path: tuple, leaf: Any) -> Any:
        if isinstance(leaf, Parameters) or not eqx.is_inexact_array(leaf):
            return jax.tree.map(lambda _: False, leaf)
        names = _names(path)
        known.add(".".join(_sides(names) + names[-1:]))
        hits = {pattern for pattern in patterns if _matches(pattern.split("."), names)}
        unmatched.difference_update(hits)
        return not hits

    free = jax.tree.map_with_path(is_free, model, is_leaf=lambda v: isinstance(v, Parameters))
    if unmatched:
        raise ValueError(f"fixed names {sorted(unmatched)}, but the model has {sorted(known)}.")
    return free


def _names(path: tuple) -> list[str]:
    return [entry.name for entry in path if hasattr(entry, "name")]


def _is_mean(path: tuple) -> bool:
    return _names(path) == ["gp", "mean"]


def _sides(names: list[str]) -> list[str]:
    return [name for name in names if name in ("left", "right")]


def _matches(parts: list[str], names: list[str]) -> bool:
    """The parts lie along the path in order, and their sides count from the outermost sum."""
    remaining, sides = iter(names), _sides(parts)
    return all(part in remaining for part in parts) and _sides(names)[: len(sides)] == sides


class Objective(NamedTuple):
    """The loss as a function of a vector of steps away from `start`."""

    evidence: Callable  # (model, *data) -> the log evidence, and whether to trust it.
    data: tuple
    unit: Array  # The spread of y.
    start: Any
    held: Any

    def model(self, steps: Array) -> Any:
        """The mean moves by units. The rest move by factors, and so keep their signs and zeros."""
        leaves, tree = jax.tree.flatten_with_path(self.start)
        pieces = jnp.split(steps, np.cumsum([leaf.size for _, leaf in leaves])[:-1])
        moved = (
            leaf + self.unit * step[0]
            if _is_mean(path)
            else leaf * jnp.exp(step.reshape(leaf.shape))
            for (path, leaf), step in zip(leaves, pieces, strict=True)
        )
        return eqx.combine(jax.tree.unflatten(tree, moved), self.held)

    def reach(self) -> np.ndarray:
        """How far each step may go."""
        return np.concatenate(
            [
                np.full(leaf.size, REACH if _is_mean(path) else math.log(REACH))
                for path, leaf in jax.tree.leaves_with_path(self.start)
            ]
        )

    def loss(self, steps: Array) -> tuple[Array, Array]:
        value, reliable = self.evidence(self.model(steps), *self.data)
        loss = -value / len(self.data[0]) - jnp.log(self.unit)  # The same in any units of y.
        # The first step is as long as the gradient, so a cliff would fling it to the bounds.
        return jnp.where(loss > POOR, POOR + jnp.log1p(abs(loss - POOR)), loss), reliable

    def __call__(self, steps: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient, or infinity if the trial is beyond what can be computed."""
        (value, reliable), gradient = _slope(self, jnp.asarray(steps, float))
        try:
            _model(self, jnp.asarray(steps, float)).gp.kernel._check(self.data[0])
        except ValueError:
            reliable = False
        if reliable and math.isfinite(value) and np.isfinite(gradient).all():
            return float(value), np.asarray(gradient, float)
        return math.inf, np.zeros_like(steps)


_model = compiled(Objective.model)
_slope = compiled(lambda objective, steps: jax.value_and_grad(objective.loss, has_aux=True)(steps))


class Outcome(NamedTuple):
    loss: float
    model: Any
    converged: bool
    message: str


def search(
    objective: Objective, restarts: int, key: Array | None, max_steps: int, progress: bool | None
) -> Outcome:
    """The best end of the descents from the start and from random points around it."""
    as_count("max_steps", max_steps)
    if as_count("restarts", restarts, 0) and key is None:
        raise ValueError("restarts are random, so they need a key: key=jax.random.key(0).")
    origin = np.zeros(sum(leaf.size for leaf in jax.tree.leaves(objective.start)))
    if not origin.size:
        return Outcome(math.nan, objective.held, True, "Every parameter is fixed.")
    # Scales left at 1 may be far from the units of x, on a plateau that no descent leaves.
    rescaled, far = _in_units_of_x(objective)
    losses = objective(origin)[0], rescaled(origin)[0]
    first, second = (objective, rescaled) if losses[0] <= losses[1] else (rescaled, objective)
    starts = [(first, origin), (second, origin)] if far else [(first, origin)]
    if first.start.noise_std and min(losses) > POOR:
        # From too little noise, the way down leads to a tiny lengthscale that imitates noise.
        noisier = eqx.tree_at(lambda start: start.noise_std, first.start, first.unit / 3)
        starts.append((first._replace(start=noisier), origin))
    if key is not None:
        offsets = np.asarray(jax.random.normal(key, (restarts, len(origin))), float)
        starts += [(rescaled if far else first, offset) for offset in offsets]
    # On two cores, as in Colab, BLAS's second thread idles at XLA's cost more than it helps.
    crowded = os.cpu_count() == 2 and len(objective.data[0]) <= FEW_POINTS
    with threadpool_limits(1 if crowded else None, "blas"), progress_bar(progress, "fit") as bar:
        best = min((_descend(*start, max_steps, bar) for start in starts), key=lambda o: o.loss)
    if not math.isfinite(best.loss):
        raise ValueError(
            "The evidence cannot be computed at the start: the kernel matrix is singular, or it "
            "overflows. Add noise with a larger noise_std, or standardise the data."
            + float32_advice()
        )
    if not best.converged:
        advice = "Raise max_steps, try restarts, or start elsewhere." + float32_advice()
        warnings.warn(f"The fit did not converge. {best.message} {advice}", stacklevel=3)
    return best


def _in_units_of_x(objective: Objective) -> tuple[Objective, bool]:
    """Scales left at 1 moved to the spread of x, and whether any moved over fourfold."""
    spreads, moves = np.std(np.asarray(objective.data[0], float), axis=0), []

    def rescale(path: tuple, leaf: Array) -> Array:
        power = {"lengthscale": 1, "weight_std": -1}.get(_names(path)[-1])
        if power is None or np.any(np.asarray(leaf) != 1):
            return leaf
        size = spreads * math.sqrt(len(spreads)) if leaf.size > 1 else np.linalg.norm(spreads)
        size = np.where(size > 0, size, np.ones(leaf.shape))
        moves.append(np.abs(np.log(size)).max() > math.log(4))
        return jnp.asarray(size**power, float)

    return objective._replace(start=jax.tree.map_with_path(rescale, objective.start)), any(moves)


def _descend(objective: Objective, first: np.ndarray, max_steps: int, bar: Any) -> Outcome:
    losses: list[float] = []

    def trial(steps: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = objective(steps)
        losses.append(loss)
        bar.update()
        # L-BFGS-B gives up on infinity, but backs away from a value above its first.
        return loss if math.isfinite(loss) else min(losses[0], 1e10) + 1, gradient

    eps = float(precision().eps)
    options = {"maxiter": max_steps, "ftol": max(1e-7, eps), "gtol": 1e-5, "maxcor": 30}
    reach = objective.reach()
    bounds = list(zip(-reach, reach, strict=True))
    end = minimize(trial, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    loss = end.fun if end.success and math.isfinite(losses[0]) else objective(end.x)[0]
    slope = np.abs(np.clip(end.x - end.jac, -reach, reach) - end.x).max()
    if end.status == 1:
        converged, message = False, f"The search reached max_steps={max_steps}."
    elif math.inf in losses[-10:] and slope > 1e-3:
        converged, message = False, "The search stopped where the evidence cannot be computed."
    elif end.success or slope < 1e-3:
        converged, message = True, "The evidence stopped rising."
    else:
        # The line search failed. A step would gain about slope², which rounding may be hiding.
        rounding = np.ptp([objective(end.x + 100 * eps * k)[0] for k in range(8)])
        converged = bool(slope**2 < 100 * rounding < math.inf)
        message = "The evidence is level to within rounding." if converged else "No step gained."
    return Outcome(loss, _model(objective, jnp.asarray(end.x, float)), converged, message)
