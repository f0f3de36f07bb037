"""A quick score for a choice of scales: the evidence of a few points, at its best.

One eigendecomposition of their Gram matrix gives that evidence for every amplitude, noise and mean.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from nngp._fitting.parameters import FreeParameters, column_spreads
from nngp._kernels.matrices import matrix
from nngp._numerics.linalg import dot, rounding_level

POINTS = 256
LEVELS = 48


class Trial(NamedTuple):
    score: float
    values: np.ndarray
    residuals: Any = None  # What the model leaves unexplained at the screen's points.
    error: float = 1.0  # The mean square of the leave-one-out errors, over the variance of y.


class Level(NamedTuple):
    """The best score for one Gram matrix, and what gives it for each target."""

    score: float
    size: np.ndarray  # The factor on the Gram matrix.
    growth: np.ndarray  # The same, over the factor that the target's units now give.
    noise: np.ndarray  # A variance.
    mean: np.ndarray
    residuals: Any
    error: float


class Screen:
    """Scores regression on `y`, of shape (n, k). For a classifier that is the labels, as ±3."""

    def __init__(self, parameters: FreeParameters, y: np.ndarray, for_labels: bool):
        self.parameters, self._for_labels = parameters, for_labels
        rows, self.spacing = _sample(parameters.x, y)
        self.is_exact = len(rows) == len(y) and not for_labels
        varies = column_spreads(y[rows]) > 0  # A rare class may be absent.
        self.x, self._y = (
            parameters.x[rows],
            y[rows][:, varies | (not for_labels or not varies.any())],
        )
        self.all_y, self._variance = y, np.var(self._y, axis=0)
        self.is_flat = bool(np.any(column_spreads(self._y) == 0))
        noise = parameters.model(parameters.given).noise_std
        self._free_noises = np.ravel(noise) != 0
        self._noise, self._weights = None, np.ones((len(rows), 1))
        if noise is not None and not parameters.noise.any():
            # A fixed noise enters by its size for each target, and its weight at each point.
            columns = noise.reshape(-1, 1) if noise.ndim < 2 else noise
            squares = np.broadcast_to(columns, y.shape)[rows] ** 2
            self._noise = np.mean(squares, axis=0)
            shares = np.mean(squares / np.where(self._noise > 0, self._noise, 1), axis=1)
            if shares.any():
                self._weights = np.maximum(shares, 1e-6)[:, None] ** -0.5

    def variance(self, kernel: Any) -> float:
        """The kernel's mean variance at the data."""
        return float(np.mean(matrix(kernel, self.x).diagonal())) or 1.0

    def noise_alone(self) -> float:
        """The score of a model that explains nothing."""
        return -len(self.x) / 2 * float(np.sum(np.log(self._variance) + 1))

    def __call__(self, values: np.ndarray) -> Trial:
        """The score, and the same values with the best amplitude, noise and mean."""
        gp = self.parameters.model(values).gp
        try:
            gram = np.asarray(matrix(gp.kernel, gp.kernel._check(self.x, self.x)), float)
        except ValueError:
            return Trial(-math.inf, values)
        if self.is_flat or not np.isfinite(gram).all() or np.trace(gram) <= 0:
            return Trial(-math.inf, values)
        level = self._best_level(gp, gram)
        return Trial(level.score, self._at_level(values, level), level.residuals, level.error)

    def _best_level(self, gp: Any, gram: np.ndarray) -> Level:
        spectrum, vectors = eigh(self._weights * gram * self._weights.T, driver="evd")
        free_mean = self.parameters.mean.any() or self._for_labels
        centre = self._y.mean(axis=0) if free_mean else gp.mean
        y, ones = (dot(vectors.T, v) for v in (self._weights * (self._y - centre), self._weights))

        # The axes are the level, the eigenvalue and the target.
        squared_units = 1.0 if gp.units is None else gp.units**2
        size, noise, rescale, oddness = self._levels(spectrum.mean(), squared_units)
        spread = size * np.maximum(spectrum, 0)[:, None] + noise
        spread += size * 4 * rounding_level(len(y)) * spectrum.mean()
        total = lambda terms: np.sum(terms / spread, axis=1, keepdims=True)  # noqa: E731
        shift = total(ones * y) / total(ones**2) * free_mean
        misfit = total((y - shift * ones) ** 2)
        factor = misfit / len(y) if rescale else np.ones_like(misfit)
        scores = -(misfit / factor + np.sum(np.log(factor * spread), axis=1, keepdims=True)) / 2

        # Where the data cannot choose, take a middling level, from which a climb can move.
        level = np.argmax(scores - 0.1 * oddness, axis=0, keepdims=True)
        inverse = 1 / np.take_along_axis(np.broadcast_to(spread, (LEVELS, *y.shape)), level, 0)[0]
        alpha = dot(vectors, (y - np.take_along_axis(shift, level, 0)[0] * ones) * inverse)
        left_out = alpha / dot(vectors**2, inverse) / self._weights
        error = 1.0 if self._for_labels else float(np.mean(left_out**2 / self._variance))
        scores, size, noise, shift = (
            np.take_along_axis(np.broadcast_to(each, scores.shape), level, axis=0).ravel()
            for each in (scores, factor * size, factor * noise, shift)
        )
        score = float(scores.sum() + y.shape[1] * np.log(self._weights).sum())
        return Level(score, size, size / squared_units, noise, centre + shift, alpha, error)

    def _at_level(self, values: np.ndarray, level: Level) -> np.ndarray:
        parameters, values = self.parameters, values.copy()
        if parameters.units.any():
            values[parameters.units] = np.sqrt(level.size)
        elif parameters.whole_amplitude:
            values *= np.exp(np.mean(np.log(level.growth))) ** parameters.amplitude
        if parameters.noise.any():
            values[parameters.noise] = np.sqrt(level.noise)[self._free_noises]
        if parameters.mean.any() and not self._for_labels:
            values[parameters.mean] = level.mean
        return values

    def _levels(self, variance: float, squared_units: Any) -> tuple:
        """Amplitudes and noises to try, whether both may be rescaled, and how extreme each is."""
        ratios = np.geomspace(1e-3, 0.25 / rounding_level(POINTS), LEVELS)[:, None, None]
        free_size = self.parameters.whole_amplitude or self.parameters.units.any()
        noise: Any
        if free_size and self._noise is None:
            size, noise = ratios / variance, 1.0
        elif free_size:
            size, noise = ratios * self._variance / variance, self._noise
        else:
            size = squared_units + 0 * ratios
            noise = self._variance / ratios if self._noise is None else self._noise
        return size, noise, free_size and self._noise is None, np.abs(np.log(ratios))


def _sample(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Rows to screen on, and the usual gap between neighbours as a share of the data's spread.

    Random points alone would be too far apart to show fine detail, so each brings its neighbour.
    """
    spreads = column_spreads(x)
    scaled = (x - x.mean(axis=0))[:, spreads > 0] / spreads[spreads > 0]
    scaled /= max(scaled.shape[1], 1) ** 0.5
    # Sorted first, so that the order of the rows and of the columns plays no part.
    order = np.lexsort([np.sum(scaled**2, axis=1).round(9), scaled.sum(axis=1).round(9), *y.T])
    order = np.random.default_rng(0).permutation(order)
    if not spreads.any():
        return order[:POINTS], 1.0
    scaled, seeds, neighbours, gaps = scaled[order], np.arange(len(x))[: POINTS // 3], [], []
    for batch in np.array_split(seeds, min(len(seeds), 1 + len(x) // 20_000)):
        distances = cdist(scaled[batch], scaled).astype(np.float32)  # So that ties stay ties.
        distances[distances == 0] = np.inf
        neighbours.append(distances.argmin(axis=1))
        gaps.append(distances.min(axis=1))
    wanted = dict.fromkeys(
        np.concatenate([seeds, *neighbours, np.arange(len(x))[:POINTS]]).tolist()
    )
    return order[list(wanted)[:POINTS]], float(np.median(np.concatenate(gaps)))
