"""The posterior over all the weights of a finite network, by NUTS."""

import math
import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import stats
from jaxtyping import Array, ArrayLike

from nngp._blocks import compiled, map_rows
from nngp._gp import GP
from nngp._networks import FiniteNetwork, NetworkPrior
from nngp._periodic_network import PeriodicNetwork
from nngp._progress import progress_bar
from nngp._regression import BLOCK, Posterior, Prediction, regress
from nngp._validation import (
    as_count,
    as_parameter,
    as_points,
    check_size,
    column_names,
    gathered,
    in_order,
    refuse_tracing,
)

CHUNK = 50  # Steps between updates of the progress bar.
Position = tuple[Array, Array]  # The hidden layer's weights and biases, unconstrained.


class Diagnostics(NamedTuple):
    """How well the chains mixed, judged on function values at up to 48 probe points.

    Weights would be no guide: swapping two units or flipping one's sign leaves f unchanged.
    """

    r_hat: float  #: The largest rank-normalised split R-hat. Over 1.05 gives a warning.
    effective_sample_size: float  #: The smallest. Under 100 gives a warning.
    divergences: int  #: After the warm-up. Over 1% of the draws gives a warning.


class _Model(eqx.Module):
    """The posterior of the hidden layer, with the output layer integrated out."""

    template: FiniteNetwork
    x: Array
    y: Array
    noise_std: Array

    def network(self, position: Position) -> FiniteNetwork:
        weights, biases = position
        if isinstance(self.template.prior, PeriodicNetwork):
            biases = math.pi * (2 * stats.norm.cdf(biases) - 1)  # Uniform, from a normal.
        parameters = self.template.parameters._replace(weights=weights, biases=biases)
        # The weights here include their shift to ±frequency, so the units need no signs.
        return FiniteNetwork(self.template.prior, parameters, 0 * self.template._signs)

    def given(self, position: Position) -> Posterior:
        return regress(GP(self.network(position).kernel), self.x, self.y, self.noise_std)[0]

    def log_density(self, position: Position) -> Array:
        (weights, biases), prior = position, self.template.prior
        if isinstance(prior, PeriodicNetwork):
            log_prior = jax.vmap(prior._log_density)(weights).sum()
        else:
            log_prior = -jnp.sum(weights**2) / 2
        return log_prior - jnp.sum(biases**2) / 2 + self.given(position).log_evidence

    def start(self, key: Array) -> Position:
        prior, (net_key, bias_key) = self.template.prior, jax.random.split(key)
        net = prior.sample(net_key, self.template.width, self.template.input_dim)
        periodic = isinstance(prior, PeriodicNetwork)
        weights = net.weights / prior._scales()[0] if periodic else net.parameters.weights
        return weights, jax.random.normal(bias_key, net.parameters.biases.shape)


class NetworkPosterior(eqx.Module):
    """Draws of a hidden layer, from `sample_posterior`, with their `diagnostics`."""

    diagnostics: Diagnostics
    _model: _Model
    _positions: Position
    _columns: tuple | None = eqx.field(static=True)

    @property
    def noise_std(self) -> Array:
        return self._model.noise_std

    def predict(self, x: ArrayLike, *, full_covariance: bool = False) -> Prediction:
        """The mean and variance of f. It is a mixture of Gaussians, one for each draw."""
        points = as_points("x", in_order(x, self._columns), self._model.x.shape[1])
        if full_covariance:
            check_size(len(points), len(points), "Use fewer points, or only the variances.")
        return _mixture(self._model, self._positions, points, full_covariance)

    def predict_by_chain(self, x: ArrayLike) -> list[Prediction]:
        """Each chain's own prediction. Their scatter measures the Monte Carlo error."""
        points = as_points("x", in_order(x, self._columns), self._model.x.shape[1])
        chains = zip(*self._positions, strict=True)
        return [_mixture(self._model, (w[None], b[None]), points, False) for w, b in chains]


def _flat(positions: Position) -> Position:
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), positions)


@compiled
def _mixture(model: _Model, positions: Position, x: Array, full: bool) -> Prediction:
    def add(state: tuple, position: Position) -> tuple[tuple, None]:
        count, mean, spread = state
        posterior, rows = model.given(position), len(x) if full else BLOCK // model.template.width
        centre, within = map_rows(lambda block: posterior._moments(block, full), x, rows)
        # Welford's update of the variance between draws, plus the variance within each.
        gap = centre - mean
        between = (jnp.outer(gap, gap) if full else gap**2) * count / (count + 1)
        return (count + 1, mean + gap / (count + 1), spread + within + between), None

    start = jnp.zeros(()), jnp.zeros(len(x)), jnp.zeros((len(x),) * (1 + full))
    count, mean, spread = lax.scan(add, start, _flat(positions))[0]
    variance = jnp.maximum((jnp.diag(spread) if full else spread) / count, 0.0)
    return Prediction(mean, variance, spread / count if full else None)


def sample_posterior(
    key: Array,
    prior: NetworkPrior,
    x: ArrayLike,
    y: ArrayLike,
    *,
    width: int,
    noise_std: ArrayLike,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 500,
    target_acceptance: float = 0.9,
    progress: bool | None = None,
) -> NetworkPosterior:
    """The regression posterior of a network with one hidden layer. It needs BlackJAX.

    NUTS moves the hidden layer. The output layer is integrated out exactly, since the evidence
    of `net.kernel` is the hidden layer's likelihood. The prior has mean zero, so centre `y`.

    :param warmup: steps per chain that tune the sampler and are discarded.
    :param draws: steps per chain that are kept.
    :param target_acceptance: nearer 1 means shorter steps and fewer divergences.
    :param progress: whether to show a bar. By default a long run does, if someone is watching.
    """
    try:
        import blackjax
    except ImportError as error:
        raise ImportError(
            "sample_posterior needs BlackJAX, an optional extra: pip install blackjax"
        ) from error
    if not isinstance(prior, NetworkPrior):
        raise TypeError(f"prior must be a GaussianNetwork or a PeriodicNetwork; got {type(prior)}.")
    refuse_tracing("sample_posterior", (key, prior, x, y, noise_std))
    if prior.depth != 1:
        raise ValueError(f"sample_posterior takes one hidden layer; got depth={prior.depth}.")
    chains, draws = as_count("chains", chains, 2), as_count("draws", draws, 8)
    warmup = as_count("warmup", warmup, 20)
    if not 0 < target_acceptance < 1:
        raise ValueError(f"target_acceptance must be between 0 and 1; got {target_acceptance}.")
    noise = as_parameter("noise_std", noise_std, "positive")
    template = prior.sample(key, width, as_points("x", x).shape[1])
    GP(template.kernel).condition(x, y, noise_std=noise)  # Refuses whatever cannot be solved.
    points, targets = map(gathered, GP(template.kernel)._regression_data(x, y))
    model = _Model(template, points, targets, noise)

    runs, chunk = [], min(CHUNK, draws)
    with progress_bar(progress, "NUTS", chains * (warmup + draws)) as bar:
        for chain_key in jax.random.split(key, chains):
            keys = jax.random.split(chain_key, 1 + math.ceil(draws / chunk))
            state, tuning = jax.block_until_ready(_tune(keys[0], model, warmup, target_acceptance))
            bar.update(warmup)
            parts = []
            for done, chunk_key in zip(range(0, draws, chunk), keys[1:], strict=True):
                state, part = _advance(chunk_key, model, state, tuning, chunk)
                parts.append(jax.device_get(part))
                bar.update(min(chunk, draws - done))
            runs.append(jax.tree.map(lambda *a: np.concatenate(a)[:draws], *parts))
    positions, divergent = jax.tree.map(lambda *a: jnp.asarray(np.stack(a)), *runs)

    values = _probe(model, positions).reshape(chains, draws, -1)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]  # As at x = 0, when there is no bias.
    diagnostics = Diagnostics(
        float(jnp.max(jax.jit(blackjax.diagnostics.rhat)(values), initial=1.0)),
        float(jnp.min(jax.jit(blackjax.diagnostics.ess_bulk)(values), initial=chains * draws)),
        int(divergent.sum()),
    )
    r_hat, size, divergences = diagnostics
    if not (r_hat <= 1.05 and size >= 100 and divergences <= 0.01 * divergent.size):
        warnings.warn(
            f"The chains mixed poorly: R-hat {r_hat:.2f}, effective sample size {size:.0f}, "
            f"{divergences} divergences. Raise draws, warmup or target_acceptance.",
            stacklevel=2,
        )
    return NetworkPosterior(diagnostics, model, positions, column_names(x))


@compiled
def _tune(key: Array, model: _Model, steps: int, target: float) -> Any:
    import blackjax

    start_key, run_key = jax.random.split(key)
    adaptation = blackjax.window_adaptation(
        blackjax.nuts, model.log_density, target_acceptance_rate=target
    )
    return tuple(adaptation.run(run_key, model.start(start_key), steps)[0])


@compiled
def _advance(key: Array, model: _Model, state: Any, tuning: dict, steps: int) -> Any:
    import blackjax

    def step(state: Any, key: Array) -> tuple:
        state, info = blackjax.nuts(model.log_density, **tuning).step(key, state)
        return state, (state.position, info.is_divergent)

    return lax.scan(step, state, jax.random.split(key, steps))


@compiled
def _probe(model: _Model, positions: Position) -> Array:
    """Each draw's mean of f at some of the data, between them, and a little beyond them."""
    data = model.x[np.unique(np.linspace(0, len(model.x) - 1, 16).astype(int))]
    beyond = data + (data - model.x.mean(axis=0)) / 2
    probes = jnp.concatenate([data, (data + jnp.roll(data, 1, axis=0)) / 2, beyond])
    return lax.map(lambda p: model.given(p)._moments(probes, False)[0], _flat(positions))
