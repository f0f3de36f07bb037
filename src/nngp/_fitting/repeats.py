"""Rows that were entered twice, told apart from measurements that were made twice.

Two noisy measurements that agree exactly are proof of no noise, so one copied row would drive the
learned noise to 0. But targets that are rounded, counted or often zero do tie, and then they also
often just miss. So ties are honest if such near misses are at least a tenth as common.
"""

import numpy as np


def first_copies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For each row, the first of which it is a copy. For most rows that is the row itself."""
    own, places = np.arange(len(x)), _places(x)
    if len(np.unique(places)) == len(x):
        return own
    ranks = [_ranks(column) for column in y.T]
    firsts = _groups(np.column_stack([places, *ranks]))
    distinct = firsts == own
    misses = [
        _near_misses(places[distinct], rank[distinct], column[distinct])
        for rank, column in zip(ranks, y.T, strict=True)
        if np.any(rank != rank[places])  # A target whose replicates all agree tells us nothing.
    ]
    # Among many replicates of a few values, most rows are ties, so count the values that tie.
    tied = len(np.unique(firsts[~distinct]))
    return own if 10 * min(misses, default=0) >= tied else firsts


def first_labelled_copies(x: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The same for labels, to which a copy would be proof that the kernel should only memorise.

    Labels tie all the time. So repeats are also honest if most places have several, as in a design.
    """
    own, places = np.arange(len(x)), _places(x)
    firsts = _groups(np.column_stack([places, signs.T]))
    distinct, tied = np.sum(firsts == own), len(np.unique(firsts[firsts != own]))
    conflicts = distinct - len(np.unique(places))
    return own if 10 * conflicts >= tied or 3 * distinct < len(x) else firsts


def _places(x: np.ndarray) -> np.ndarray:
    return _groups(np.column_stack([_ranks(column) for column in x.T]))


def _ranks(column: np.ndarray) -> np.ndarray:
    """Equal for values that differ by no more than a passage through float32 would explain."""
    values, index = np.unique(column, return_inverse=True)
    rounding = np.minimum(2e-7 * abs(values[1:]), np.ptp(values) * min(1e-5, 1e-2 / len(values)))
    return np.cumsum([0, *(np.diff(values) > rounding)])[index]


def _groups(rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the first that equals it."""
    _, first, index = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return first[index.ravel()]


def _near_misses(places: np.ndarray, ranks: np.ndarray, y: np.ndarray) -> int:
    """Distinct rows beside which a replicate is one step higher, or missed their common value."""
    gaps, counts = np.diff(y[np.unique(ranks, return_index=True)[1]]), np.bincount(ranks)
    in_steps = counts.max() > 1 or np.sum(gaps < 1.001 * gaps.min(initial=np.inf)) > 1
    keys = places * (ranks.max() + 2) + ranks
    common = counts[ranks] >= max(3, len(np.unique(places)) / 10)
    return int(
        np.sum(in_steps & np.isin(keys + 1, keys) | common & (np.bincount(places)[places] > 1))
    )
