"""Data and priors that the tests of inference share, so that they share compiled code too."""

import numpy as np

import nngp

_rng = np.random.default_rng(0)
X = _rng.uniform(-2, 2, size=(30, 2))
Y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * _rng.normal(size=30)
NEW = _rng.uniform(-3, 3, size=(7, 2))
LABELS = (Y + 0.5 * _rng.normal(size=30) > 0).astype(int)


def rbf(**scales):
    return nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal(), **scales)


def matern(**scales):
    return nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df=3), **scales)


def central_difference(function, at, step=1e-5):
    moves = step * np.eye(len(at))
    return np.array([(function(at + m) - function(at - m)) / (2 * step) for m in moves])
