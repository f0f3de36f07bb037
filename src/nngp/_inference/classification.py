"""Chapter 10: a latent function for each class, given sites in place of its labels."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from nngp._compiling import staged
from nngp._inference.likelihoods import METHODS, Method
from nngp._inference.spaces import Marginals, Solution, Space, moments, space_for
from nngp._inference.trained import Trained
from nngp._kernels.matrices import diagonal
from nngp._numerics import linalg
from nngp._numerics.loops import BLOCK, fixed_point, map_rows
from nngp._numerics.special import ndtr, sqrt
from nngp._runtime import backend, plain, precision
from nngp._saving import saved_by_name


@saved_by_name
class ClassPrediction(NamedTuple):
    """Class probabilities and the latent functions' moments, with one column per class.

    With two classes, the first one's latent function is minus the second one's.
    """

    probabilities: Float[Array, "n classes"]  #: Each row adds to one.
    mean: Float[Array, "n classes"]  #: Of each class's latent function.
    variance: Float[Array, "n classes"]  #: Of each class's latent function.


class Classifier(Trained):
    """A Gaussian process given labels, from `GP.classify`.

    >>> gp = nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal(), output_std=3.0).kernel)
    >>> classifier = gp.classify([-1.0, -0.8, 0.9, 1.1], ["no", "no", "yes", "yes"])
    >>> print(classifier.classes, classifier.predict([1.0, 50.0]).probabilities[:, 1].round(2))
    ['no' 'yes'] [0.9 0.5]
    """

    log_evidence: Array  #: Its approximation, summed over the latent functions.
    _x: Array | None  # None in weight space.
    _solutions: tuple[tuple, ...]  # The fields of a `Solution`, for each latent function.
    method: str = eqx.field(static=True)  #: "ep" or "laplace".
    _classes: tuple = eqx.field(static=True)

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted: the order of a prediction's columns."""
        return np.array(self._classes[0], self._classes[1])

    @plain
    def predict(self, x: ArrayLike) -> ClassPrediction:
        """Class probabilities, averaged over the latent functions. Nothing is random.

        With more than two classes, "ep" gives each the chance that its latent value plus standard
        normal noise is the largest. "laplace" divides each one's own probability by their sum.
        If the classes have their own means, these are weighted so that where the data have no say,
        each class has the probability that its own mean gives it.

        :param x: n points, of shape (n,) or (n, d). A data frame's columns are matched by name.
        :returns: a `ClassPrediction`.
        """
        points = self._new_points(x, self._x)
        return _predict(self.gp, self._x, self._solutions, self.method, points)


def approximate(
    space: Space, method: Method, mean: Array, signs: Array, start: Array, tolerance: float = 0.0
) -> tuple[Marginals, Array, Array]:
    """One latent function's marginals, sites and log evidence, which is NaN if it fails."""

    def update(sites: Array) -> tuple[Array, Array]:
        """New sites, and how far in all they would move the marginals, in standard deviations."""
        now = space.given_sites(sqrt(sites[0]), sites[1])
        new = method.sites(signs, mean, now, sites)
        (by_precision, by_pull), variance = new - sites, abs(now.variance)
        moves = abs(by_precision) * variance + abs(by_pull - by_precision * now.mean) * sqrt(
            variance
        )
        return new, moves.sum()

    sites = fixed_point(update, start, tolerance)
    now = space.given_sites(sqrt(sites[0]), sites[1])
    # The evidence is that of regression on the sites, times each one's constant.
    log_mass = ((sites[1] * now.mean).sum() - linalg.log_determinant(now.solution.factor)) / 2
    return now, sites, log_mass + method.log_constants(signs, mean, now, sites).sum()


def latent_signs(index: np.ndarray, classes: int) -> np.ndarray:
    """A row of ±1 for each latent function. Two classes share one, and more have one each."""
    return np.where(index == np.arange(classes)[1 if classes == 2 else 0 :, None], 1.0, -1.0)


@staged
def solve_labels(gp: Any, x: Any, signs: Any, method: str, starts: Any) -> tuple[tuple, Array]:
    """The fields of each latent function's `Solution`, and the log evidence."""
    xp, space = backend(), space_for(gp.kernel, x)
    space.hold()
    solutions, evidences = [], []
    for mean, row, start in zip(xp.broadcast_to(gp.mean, len(signs)), signs, starts, strict=True):
        now, _, evidence = approximate(space, METHODS[method], mean, row, start)
        solutions.append(tuple(now.solution))
        evidences.append(evidence)
    return tuple(solutions), xp.stack(evidences).sum()


@staged
def _predict(gp: Any, seen: Any, solutions: tuple, name: str, x: Any) -> ClassPrediction:
    xp, method, prior_mean = backend(), METHODS[name], backend().asarray(gp.mean)

    def at(rows: Array) -> ClassPrediction:
        shift, variance = moments(gp.kernel, seen, [Solution(*s) for s in solutions], rows, False)
        mean, variance = prior_mean + shift, xp.maximum(variance, 0.0)
        if len(solutions) == 1:
            mean, variance = xp.hstack([-mean, mean]), xp.hstack([variance, variance])
        odds = method.chances(mean, variance) + precision().tiny
        if prior_mean.ndim:  # Competition alone would favour the commonest class too much.
            before = xp.broadcast_arrays(prior_mean, diagonal(gp.kernel, rows)[:, None])
            own = ndtr(before[0] / sqrt(method.noise_variance + before[1]))
            odds *= (own + 1e-12) / (method.chances(*before) + 1e-12)
        return ClassPrediction(odds / odds.sum(axis=1, keepdims=True), mean, variance)

    per_point = len(solutions) * max(145, 9 * len(solutions))  # What the quadrature holds.
    return map_rows(at, x, 256 * math.ceil(BLOCK / per_point / 1024))
