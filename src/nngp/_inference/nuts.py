"""One chain of BlackJAX's NUTS, in runs so short that Ctrl-C can stop it between them."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from nngp._compiling import compiled

LONGEST_RUN, SECONDS = 64, 0.2  # How the steps are cut into runs has no effect on the draws.
# The step size adapts throughout the warm-up, and the masses are estimated anew in each window.
FAST, IN_WINDOW, WINDOW_ENDS, SAMPLING = range(4)


def run_chain(
    key: Array, model: Any, warmup: int, draws: int, target: float, tick: Callable
) -> tuple[Any, np.ndarray]:
    """The positions after the warm-up, and whether each step diverged."""
    from blackjax.adaptation.window_adaptation import build_schedule

    stages = np.r_[np.asarray(build_schedule(warmup), int).sum(axis=1), np.full(draws, SAMPLING)]
    chain, runs, length = compiled(_start, model, target)(key), [], 1
    run = compiled(_run, model, target)
    while len(stages):
        started, (now, stages) = time.perf_counter(), np.split(stages, [length])
        chain, steps = run(chain, np.resize(now, LONGEST_RUN), np.asarray(len(now)))
        runs.append(jax.tree.map(lambda a: np.asarray(a)[: len(now)][now == SAMPLING], steps))  # noqa: B023
        tick(len(now))
        fitting = SECONDS * length / (time.perf_counter() - started)
        length = int(np.clip(fitting, 1, min(2 * length, LONGEST_RUN)))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *runs)


def mixing(values: np.ndarray) -> tuple[float, float]:
    """The largest R-hat and smallest effective sample size, of values by chain, draw and quantity.

    Both are taken on the ranks of half-chains. BlackJAX 1.3, which Colab gets, does not do that.
    """
    from blackjax.diagnostics import effective_sample_size, potential_scale_reduction
    from scipy.stats import norm, rankdata

    def ranked(halves: np.ndarray) -> np.ndarray:
        ranks = rankdata(halves.reshape(-1, halves.shape[2]), axis=0)
        return norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)

    chains, draws, quantities = values.shape
    if not quantities:
        return 1.0, float(chains * draws)
    halves = np.concatenate(np.split(values[:, : draws // 2 * 2], 2, axis=1))
    bulk, tails = ranked(halves), ranked(np.abs(halves - np.median(halves, axis=(0, 1))))
    r_hat = np.max(np.asarray(compiled(potential_scale_reduction)(np.dstack([bulk, tails]))))
    size = np.min(np.asarray(compiled(effective_sample_size)(bulk)))
    return max(float(r_hat), 1.0), min(float(size), float(chains * draws))


def _adapters(target: float) -> tuple:
    from blackjax.adaptation import mass_matrix, step_size

    return step_size.dual_averaging_adaptation(target), mass_matrix.mass_matrix_adaptation(True)


def _strong(tree: Any) -> Any:
    """Without weak types, which would make the first run compile separately."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), tree)


def _start(model: Any, target: float, key: Array) -> tuple:
    import blackjax

    key, start_key = jax.random.split(key)
    position, ((start_size, *_), (start_mass, *_)) = model.start(start_key), _adapters(target)
    state = blackjax.nuts.init(position, model.log_density)
    return key, *_strong((state, start_size(1.0), start_mass(ravel_pytree(position)[0].size)))


def _run(model: Any, target: float, chain: tuple, stages: Array, count: Array) -> tuple:
    import blackjax

    (start_size, update_size, final_size), (_, update_mass, final_mass) = _adapters(target)

    def step(i: Array, carry: tuple) -> tuple:
        (key, state, size, mass), kept = carry
        key, step_key = jax.random.split(key)
        step_size = jnp.where(stages[i] == SAMPLING, final_size(size), jnp.exp(size.log_step_size))
        sampler = blackjax.nuts(model.log_density, step_size, mass.inverse_mass_matrix)
        state, info = sampler.step(step_key, state)
        tuned = update_size(size, info.acceptance_rate), update_mass(mass, state.position)
        restarted = start_size(final_size(tuned[0])), final_mass(tuned[1])
        by_stage = _strong([(tuned[0], mass), tuned, restarted, (size, mass)])
        size, mass = jax.tree.map(lambda *choices: jnp.stack(choices)[stages[i]], *by_stage)
        result = state.position, info.is_divergent
        return (key, state, size, mass), jax.tree.map(lambda a, v: a.at[i].set(v), kept, result)

    shapes = chain[1].position, jnp.array(False)
    kept = jax.tree.map(lambda v: jnp.zeros((len(stages), *v.shape), v.dtype), shapes)
    return lax.fori_loop(0, count, step, (chain, kept))
