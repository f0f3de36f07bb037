"""What must not matter: units, origins, the order of rows and columns, and a copied row."""

import functools

import numpy as np
import pytest
from default_cases import CLASSIFICATIONS, REGRESSIONS
from inference_cases import matern
from numpy.testing import assert_allclose

import nngp

ENTRIES = REGRESSIONS | CLASSIFICATIONS
KERNELS = {"lengthscale": matern().kernel, "weight_std": nngp.GaussianNetwork(nngp.Erf()).kernel}
NEW = np.random.default_rng(99).uniform(-2, 2, size=(50, 3))
TOLERANCE = 0.01  # Of targets whose spread is about 1, and of probabilities.

pytestmark = [pytest.mark.parametrize("entry", ENTRIES), pytest.mark.parametrize("seed", [0, 1])]
each_kernel = pytest.mark.parametrize("scale", KERNELS)


def table(entry, seed):
    """With an even seed the columns matter unequally, and with an odd one they matter alike."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, size=(60, 3))
    f = np.sin(x).sum(axis=1) if seed % 2 else np.sin(2 * x[:, 0]) + 0.5 * x[:, 1]
    noise = rng.normal(size=60)
    return x, (f + 0.2 * noise if entry in REGRESSIONS else f + 0.5 * noise > 0)


@functools.cache
def original(entry, scale, seed):
    return ENTRIES[entry](KERNELS[scale], *table(entry, seed))(NEW)


def assert_unmoved_by(change, entry, scale, seed):
    x, y = table(entry, seed)
    found = ENTRIES[entry](KERNELS[scale], change(x), y)(change(NEW))
    assert_allclose(found, original(entry, scale, seed), atol=TOLERANCE)


@each_kernel
def test_the_units_of_the_columns(entry, scale, seed):
    units = np.random.default_rng(seed).permutation([3e-5, 1.0, 7e4])
    assert_unmoved_by(lambda x: x * units, entry, scale, seed)


def test_the_origins_of_the_columns_under_a_stationary_kernel(entry, seed):
    origins = np.random.default_rng(seed).permutation([-273.15, 2000.0, 1e7])
    assert_unmoved_by(lambda x: x + origins, entry, "lengthscale", seed)


@each_kernel
def test_the_order_of_the_columns(entry, scale, seed):
    assert_unmoved_by(lambda x: np.roll(x, 1 + seed, axis=1), entry, scale, seed)


def test_a_constant_column_under_a_stationary_kernel(entry, seed):
    assert_unmoved_by(lambda x: np.c_[x, np.full(len(x), 0.1)], entry, "lengthscale", seed)


@each_kernel
def test_the_order_of_the_rows(entry, scale, seed):
    (x, y), rows = table(entry, seed), np.random.default_rng(seed).permutation(60)
    found = ENTRIES[entry](KERNELS[scale], x[rows], y[rows])(NEW)
    assert_allclose(found, original(entry, scale, seed), atol=TOLERANCE)


@each_kernel
def test_a_copied_row(entry, scale, seed):
    (x, y), rows = table(entry, seed), np.r_[np.arange(60), 17]
    change = ENTRIES[entry](KERNELS[scale], x[rows], y[rows])(NEW) - original(entry, scale, seed)
    if entry in REGRESSIONS:
        assert abs(change).max() < TOLERANCE
    else:  # Labels tie honestly, so a copy may count as one more of them.
        assert abs(change).mean() < 0.05
