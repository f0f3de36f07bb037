"""Where to start a climb. The evidence has plateaus and lesser peaks, so the start matters."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.fft import dct, rfft

from nngp._fitting.parameters import FreeParameters, column_spreads
from nngp._fitting.screen import Screen, Trial

LONGEST = 8.0  # In spreads of the data.
CLOSE = 3.0  # Scores this near to the best may yet lead to a higher peak.
DECISIVE = 10.0  # A lead in log evidence that uneven noise is unlikely to have caused.
SAFER = 0.8  # A mean square error that is this share of another is clearly smaller.
MOST_SWEPT = 6  # Columns, in one round of sweeps.


def _resolutions(finest: float, factor: float) -> np.ndarray:
    count = min(math.ceil(math.log(LONGEST / finest, factor)), 24)
    return LONGEST / factor ** np.arange(max(count, 3) + 1)


def at_resolution(parameters: FreeParameters, resolution: float | np.ndarray) -> np.ndarray:
    """Every length at this share of the data's spread, on average.

    The parts of a sum keep the ratios that they were given, and signs and zeros stay.
    """
    values, power, lengths = parameters.given.copy(), parameters.power, {}
    for leaf in set(parameters.leaf[(power != 0) & (values != 0)]):
        own = parameters.leaf == leaf
        size = math.exp(np.mean(np.log(np.abs(values[own][values[own] != 0]))))
        lengths[leaf] = math.log(size) / power[own][0]
        values[own] = np.where(parameters.column[own] < 0, values[own] / size, np.sign(values[own]))
    for leaf, length in lengths.items():
        own, ratio = parameters.leaf == leaf, math.exp(length - np.mean(list(lengths.values())))
        values[own] *= (resolution * ratio * parameters.length)[own] ** power[own]
    return parameters.with_biases(values)


def is_designed(parameters: FreeParameters) -> bool:
    """Whether the given values may hold knowledge that one resolution cannot express."""
    lengths = set(parameters.leaf[(parameters.power != 0) & (parameters.given != 0)])
    return len(lengths) != 1 or bool(np.any(parameters.signed & ~parameters.mean))


def promising(screen: Screen, given: np.ndarray) -> list[Trial]:
    """The peaks of the score as the resolution goes from the data's range down to its spacing."""
    parameters = screen.parameters
    peaks: list[Trial] = []
    tried: list[Trial] = []
    signed = np.flatnonzero(parameters.signed & ~parameters.mean & (parameters.given != 0))
    resolutions = _resolutions(screen.spacing / 2, 2.0) if parameters.power.any() else [1.0]
    for negated in [-1, *signed[-4:]]:
        signs = np.where(np.arange(len(given)) == negated, -1, 1)
        for shape in _shapes(parameters):
            trials = [screen(signs * at_resolution(parameters, r * shape)) for r in resolutions]
            peaks, tried = peaks + _peaks(trials), tried + trials
    best = max(peaks, key=lambda peak: peak.score, default=Trial(-math.inf, given))
    if is_designed(parameters) or not peaks or np.any(parameters.column[~parameters.unset] >= 0):
        own = screen(given)
        peaks += [own] * (own.score > best.score + 1)
    rhythms = [screen(start) for base in (given, best.values) for start in _rhythms(screen, base)]
    peaks += sorted(rhythms, key=lambda trial: -trial.score)[:1]
    peaks.sort(key=lambda peak: -round(peak.score, 3))
    safer = [t for t in tried if t.score > best.score - DECISIVE and t.error < SAFER * best.error]
    peaks = [peak for peak in peaks[:3] if peak.score > peaks[0].score - CLOSE]
    return peaks + sorted(safer, key=lambda trial: trial.error)[:1]


def _shapes(parameters: FreeParameters) -> list[np.ndarray]:
    """One scale for all columns may count in their standard deviations, or in their ranges.

    Ranges suit columns that are mostly zero, such as the outer pixels of an image.
    """
    spreads, plain = column_spreads(parameters.x), np.ones(len(parameters.given))
    ratios = np.log(np.ptp(parameters.x, axis=0) / spreads)
    if not parameters.shaped.any() or not spreads.any() or np.std(ratios[spreads > 0]) < 0.3:
        return [plain]
    by_range = np.exp(np.where(spreads > 0, ratios - np.median(ratios[spreads > 0]), 0.0))
    return [plain, np.where(parameters.shaped, by_range[parameters.column], 1.0)]


def _peaks(trials: list[Trial]) -> list[Trial]:
    """The best trial, and any other that a dip parts from every better one."""
    scores = np.round([trial.score for trial in trials], 3)
    kept: list[int] = []
    for i in np.argsort(-scores, kind="stable"):
        better = np.flatnonzero(scores >= scores[i])
        dips = (scores[min(i, j) : max(i, j) + 1].min() for j in better)
        if np.isfinite(scores[i]) and (not kept or sorted(dips)[-2] < scores[i] - 0.5):
            kept.append(int(i))
    return [trials[i] for i in kept]


def _rhythms(screen: Screen, values: np.ndarray) -> Iterator[np.ndarray]:
    """Each frequency at the peaks of the periodogram, with rhythms that last for long or not."""
    parameters = screen.parameters
    for entry in np.flatnonzero(parameters.is_frequency & (values != 0)):
        lasting = parameters.siblings(entry) & (parameters.power == 1)
        for frequency in _periodogram_peaks(parameters.coordinate(entry), screen.all_y):
            for resolution in (LONGEST, 1.0, 0.125):
                start = np.where(lasting, resolution * parameters.length, values)
                start[entry] = math.copysign(frequency, values[entry])
                yield start


def _periodogram_peaks(t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The three strongest frequencies in y, less its trend, with two distinct t to a cycle."""
    if (distinct := len(np.unique(t))) < 8:
        return np.zeros(0)
    place, powers = (t - t.min()) / np.ptp(t), np.vander(2 * (t - t.min()) / np.ptp(t) - 1, 3)
    rest = (y - powers @ np.linalg.lstsq(powers, y)[0]) / y.std(axis=0)
    bins = 8 * distinct
    binned = [np.bincount(np.rint(bins * place).astype(int), column) for column in rest.T]
    power = np.sum(abs(rfft(binned, 8 * bins)) ** 2, axis=0)[: 4 * distinct]  # 8 to each cycle.
    tops = 1 + np.flatnonzero((power[1:-1] > power[:-2]) & (power[1:-1] >= power[2:]))
    return 2 * math.pi * tops[np.argsort(-power[tops])[:3]] / 8 / np.ptp(t)


def explains_much(screen: Screen, trial: Trial) -> bool:
    return trial.score > screen.noise_alone() + 2 * CLOSE


def before_giving_up(screen: Screen, values: np.ndarray) -> list[np.ndarray]:
    """More starts if `values` explain little. A weak pattern has many low peaks, all alike."""
    if not screen.parameters.power.any() or explains_much(screen, screen(values)):
        return []
    resolutions = _resolutions(screen.spacing / 2, 2.0)[3:9]
    return [screen(at_resolution(screen.parameters, r)).values for r in resolutions]


def after_sweeps(screen: Screen, values: np.ndarray, ties: np.ndarray) -> list[np.ndarray]:
    """New starts, if changing one of several lengths alone would score clearly better."""
    parameters = screen.parameters
    groups = [ties == tie for tie in np.unique(ties[(parameters.power != 0) & (values != 0)])]
    if len(groups) < 2 or not math.isfinite((current := screen(values)).score):
        return []
    if current.score < screen.noise_alone() + CLOSE:  # Then the other lengths are arbitrary.
        values = at_resolution(parameters, 4 * LONGEST)
    suspects, trials = _suspects(screen.x, current.residuals), []
    for own in groups:
        if own.sum() > 1 or parameters.column[own][0] in (-1, *suspects):
            for resolution in _resolutions(min(screen.spacing / 2, 0.02), 3.0):
                swept = np.sign(values) * (resolution * parameters.length) ** parameters.power
                trials.append((screen(trial := np.where(own, swept, values)), trial))
    best, untuned = max(trials, key=lambda pair: pair[0].score, default=(current, values))
    return [best.values, untuned] if best.score > current.score + 0.5 else []


def _suspects(x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The columns along which the residuals have a pattern, the plainest first.

    In the order of a column that does not matter, their cosine transform is white noise.
    """
    standard = (residuals - residuals.mean(axis=0)) / residuals.std(axis=0)
    power = np.mean(dct(standard[np.argsort(x, 0, kind="stable")], axis=0, norm="ortho") ** 2, -1)
    excess = np.cumsum(power[1:] - 1 - standard.shape[1] ** -0.5, axis=0).max(axis=0)
    order = np.argsort(-excess)[:MOST_SWEPT]
    return order[excess[order] > 2 / standard.shape[1] ** 0.5]
