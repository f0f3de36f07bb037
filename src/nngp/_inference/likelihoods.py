"""Chapter 10: two ways to replace a label's likelihood by a Gaussian site, exp(νf - Wf²/2).

`signs` holds ±1 for each label, f is measured from the prior's `mean`, and `sites` holds the rows
W and ν. To add a likelihood for two classes, write one more `Method` and name it in `METHODS`. It
must be log-concave, since the algebra takes √W, and it can have no parameter for `fit` to learn.
"""

import math
from typing import Protocol

import numpy as np
from jaxtyping import Array, Float

from nngp._inference.spaces import Marginals
from nngp._numerics.special import log_ndtr, ndtr, sqrt
from nngp._runtime import backend

BREAKS = -8.0, -5.0, -3.0, -1.5, 0.0, 1.5, 3.0, 5.0, 8.0  # In standard deviations.
NODES = 4  # Between one break and the next.


class Method(Protocol):
    noise_variance: float  # Of the normal noise on f that would give about the same likelihood.

    def sites(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """Better sites, given the marginals that the present ones lead to."""

    def log_constants(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """The logarithm of the factor that makes each site stand for its label in the evidence."""

    def drift(self, mean: Array, now: Marginals) -> Array | None:
        """The evidence's slope in each marginal mean, through the sites. None if it has none."""

    def chances(self, mean: Float[Array, "n k"], variance: Float[Array, "n k"]) -> Array:
        """Numbers in proportion to each class's probability, given its latent moments."""


class Propagation:
    """Expectation propagation, for a probit likelihood."""

    noise_variance = 1.0

    def sites(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """The sites that move each cavity N(m, v) just as its label's likelihood would."""
        xp, (m, v) = backend(), _cavities(now, sites)
        z = signs * (mean + m) / xp.sqrt(1 + v)  # (10.10)
        ratio = xp.exp(-(z**2) / 2 - math.log(2 * math.pi) / 2 - log_ndtr(z))
        slope, curvature = signs * ratio / xp.sqrt(1 + v), ratio * (z + ratio) / (1 + v)
        return xp.stack([curvature, slope + curvature * m]) / (1 - curvature * v)  # (10.12)

    def log_constants(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """The label's mass under its cavity, over the site's."""
        xp, (m, v), (precision, pull) = backend(), _cavities(now, sites), sites
        exponent = (v * pull**2 + 2 * m * pull - precision * m**2) / (1 + precision * v)
        by_site = (exponent - xp.log1p(precision * v)) / 2
        return log_ndtr(signs * (mean + m) / xp.sqrt(1 + v)) - by_site

    def drift(self, mean: Array, now: Marginals) -> None:
        """The evidence is stationary in the sites: (10.21)."""

    def chances(self, mean: Array, variance: Array) -> Array:
        if mean.shape[1] == 2:
            return ndtr(mean / sqrt(1 + variance))  # (10.2)
        return chance_of_largest(mean, 1 + variance)  # (10.15)


def _cavities(now: Marginals, sites: Array) -> tuple[Array, Array]:
    """What the other labels say about each point: its marginal, divided by its own site."""
    share = 1 - sites[0] * now.variance
    return (now.mean - now.variance * sites[1]) / share, now.variance / share  # (10.7)


class Laplace:
    """Laplace's approximation, for a logistic likelihood. Each update is a step of Newton's."""

    noise_variance = 8 / math.pi

    def sites(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """The parabola that touches each log likelihood at the present mean."""
        f = mean + now.mean
        slope, curvature = signs * _sigmoid(-signs * f), _sigmoid(f) * _sigmoid(-f)  # (10.23)
        return backend().stack([curvature, slope + curvature * now.mean])

    def log_constants(self, signs: Array, mean: Array, now: Marginals, sites: Array) -> Array:
        """The likelihood at the mode, over the site there. The sum makes the evidence (10.19)."""
        by_site = sites[1] * now.mean - sites[0] * now.mean**2 / 2
        return -backend().logaddexp(0.0, -signs * (mean + now.mean)) - by_site

    def drift(self, mean: Array, now: Marginals) -> Array:
        """Moving the mode changes W, and so the determinant in (10.19)."""
        up, down = _sigmoid(mean + now.mean), _sigmoid(-mean - now.mean)
        return -now.variance / 2 * up * down * (down - up)

    def chances(self, mean: Array, variance: Array) -> Array:
        return mean_sigmoid(mean, variance)  # (10.24)


METHODS: dict[str, Method] = {"ep": Propagation(), "laplace": Laplace()}


def _sigmoid(z: Array) -> Array:
    return backend().exp(-backend().logaddexp(0.0, -z))


def _density(z: Array) -> Array:
    return backend().exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def mean_sigmoid(mean: Array, variance: Array) -> Array:
    """E sigmoid(f) = P(f > ε), for logistic ε. Integrate over whichever is the narrower."""
    xp, std, t = backend(), sqrt(variance), backend().arange(-72, 73) / 2
    m, s, z = mean[..., None], std[..., None], t[54:-54]
    over_f = xp.sum(_sigmoid(m + s * z) * _density(z), axis=-1)
    over_noise = xp.sum(ndtr((m - t) / xp.maximum(s, 1.0)) * _sigmoid(t) * _sigmoid(-t), axis=-1)
    return xp.where(std < 1, over_f, over_noise) / 2


def chance_of_largest(mean: Float[Array, "n k"], variance: Float[Array, "n k"]) -> Array:
    """For each row of independent Gaussians, the chance that each one is the largest."""
    xp = backend()
    centre, std = mean[..., None], xp.sqrt(variance)[..., None]
    # Cutting the line at every Gaussian's own breaks resolves narrow ones beside wide ones.
    breaks = xp.sort((centre + std * np.array(BREAKS)).reshape(len(mean), -1))
    start, length = breaks[:, None, :-1], xp.diff(breaks)[:, None]

    def at_node(place: float, weight: float) -> Array:
        z = (start + length * (place + 1) / 2 - centre) / std
        below = xp.maximum(ndtr(z), 1e-18)
        others_below = xp.exp(xp.sum(xp.log(below), axis=1, keepdims=True)) / below
        return xp.sum(weight * length / 2 * _density(z) / std * others_below, axis=-1)

    places, weights = np.polynomial.legendre.leggauss(NODES)
    return sum(map(at_node, places.tolist(), weights.tolist()))  # type: ignore[return-value]
