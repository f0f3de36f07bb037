"""How the undeclared numbers in a user's kernel should move, found by trying the kernel.

A field has the units of x to the power p if rescaling x by c and the field by cᵖ changes nothing.
It is signed if negating one entry gives a different kernel that is still positive semi-definite.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from nngp._compiling import compiled
from nngp._fitting.leaves import Leaf
from nngp._kernels.matrices import pairs
from nngp._model import Movement

ROOT_EPS = np.finfo(float).eps ** 0.5


def _gram_and_change(model: Any, change: Any, x: Array, stretch: Array) -> tuple[Array, Array]:
    arrays, rest = eqx.partition(model, eqx.is_inexact_array)

    def gram(arrays: Any, x: Array) -> Array:
        return pairs(eqx.combine(arrays, rest).gp.kernel, x[:, None], x[None])

    return jax.jvp(gram, (arrays, x), (eqx.filter(change, eqx.is_inexact_array), stretch * x))


def movements(leaves: list[Leaf], tree: Any, input_dim: int) -> list[Movement]:
    """One for each leaf."""
    found = [leaf.movement or Movement() for leaf in leaves]
    unknown = [i for i, leaf in enumerate(leaves) if leaf.learnable and not leaf.movement]
    if not unknown:
        return found
    # The kernel's own scale is unknown, so the points come in every size.
    sizes = np.geomspace(ROOT_EPS, 1 / ROOT_EPS, 96)[:, None]
    x = sizes * np.random.default_rng(0).normal(size=(96, input_dim))
    values = [leaf.value for leaf in leaves]

    def probe(values: list, rates: Any, stretch: float = 0.0) -> list[np.ndarray]:
        both = zip(values, rates, strict=True)
        change = [v * float(rate) if eqx.is_inexact_array(v) else v for v, rate in both]
        models = tree.unflatten(values), tree.unflatten(change)
        results = compiled(_gram_and_change, *models)(x, np.asarray(stretch))
        return [np.asarray(result, float) for result in results]

    gram, by_units = probe(values, [movement.power for movement in found], 1.0)
    by_leaf = [probe(values, np.eye(len(leaves))[i])[1] for i in unknown]
    for i, power in zip(unknown, _powers(gram, by_units, by_leaf), strict=True):
        negated = np.array(values[i])
        negated.flat[np.argmax(negated != 0)] *= -1
        other = probe([*values[:i], negated, *values[i + 1 :]], np.zeros(len(leaves)))[0]
        found[i] = Movement(power, _is_another_kernel(other, gram))
    return found


def _powers(gram: np.ndarray, by_units: np.ndarray, by_leaf: list[np.ndarray]) -> list[float]:
    """The multiples of each leaf's change that cancel the change of units, or zeros if none do."""
    roots = np.sqrt(np.diag(gram))
    rows = np.stack([change / np.outer(roots, roots) for change in [by_units, *by_leaf]], axis=-1)
    rows = rows[np.isfinite(rows).all(axis=-1)]
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 0.1)
    powers = np.linalg.lstsq(rows[:, 1:], -rows[:, 0], rcond=1e-4)[0]
    exact = np.linalg.norm(rows[:, 1:] @ powers + rows[:, 0]) <= 0.05 * np.linalg.norm(rows[:, 0])
    return (np.round(2 * powers) / 2 * exact).tolist()


def _is_another_kernel(other: np.ndarray, gram: np.ndarray) -> bool:
    usable = np.isfinite(np.diag(gram)) & (np.diag(gram) > 0)
    other, gram = other[usable][:, usable], gram[usable][:, usable]
    roots = np.sqrt(np.diag(other))
    correlations, noise = other / np.outer(roots, roots), 10 * ROOT_EPS
    if (
        not usable.any()
        or not np.isfinite(correlations).all()
        or np.allclose(other, gram, noise, 0)
    ):
        return False
    return bool(np.linalg.eigvalsh(correlations)[0] > -noise)
