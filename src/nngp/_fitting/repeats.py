"""Rows that were entered twice, told apart from measurements that were made twice.

Two noisy measurements that agree exactly are proof of no noise, so one copied row would drive the
learned noise to 0. But rounded or counted targets do tie, and then they also often differ by one
step. So ties are honest if replicates that differ by one step are at least a tenth as common.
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
    steps = (
        _one_step_apart(places[distinct], rank[distinct], column[distinct])
        for rank, column in zip(ranks, y.T, strict=True)
    )
    # Among many replicates of a few values, most rows are ties, so count the values that tie.
    tied = len(np.unique(firsts[~distinct]))
    return own if 10 * min(steps) >= tied else firsts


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


def _one_step_apart(places: np.ndarray, ranks: np.ndarray, y: np.ndarray) -> int:
    """How many pairs at one place have neighbouring values, if y comes in steps at all."""
    gaps = np.diff(y[np.unique(ranks, return_index=True)[1]])
    recurs = len(np.unique(ranks)) < len(ranks)
    if not (recurs or np.sum(gaps < 1.001 * gaps.min(initial=np.inf)) > 1):
        return 0
    keys = places * (ranks.max() + 2) + ranks
    return int(np.isin(keys + 1, keys).sum())
