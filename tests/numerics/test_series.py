"""The whole series of the triangle wave, against sums taken term by term."""

import jax
import numpy as np
import pytest
from kernel_oracles import assert_close, base_kernel, derivatives, law, odd_sum

import nngp

CLOSED = (None, 1, 3, 7, 21)  # The others go through a Gauss rule.


@pytest.mark.parametrize("df", [None, 0.05, 0.3, 1, 2, 2.02, 3, 7, 21, 23])
def test_kernel_and_tangent_kernel_across_the_switch_of_formula(df):
    switch = 0.4 if df is None else df**-0.5
    r = switch * np.array([0, 2e-3, 0.03, 0.5, 1 - 1e-9, 1, 1 + 1e-9, 1.3, 3, 10, 1e4])
    prior = nngp.PeriodicNetwork(nngp.Triangle(), law(df))
    kernel, slopes = (odd_sum(lambda r: base_kernel(df, r), r, p, 14_000) for p in (4, 2))
    assert_close(prior.kernel(r, [0])[:, 0], kernel, 1e-13)
    assert_close(prior.ntk(r, [0])[:, 0], kernel + slopes, 1e-11 if df in CLOSED else 1e-6)


@pytest.mark.parametrize("df", [200, 1e6])
def test_kernel_for_many_degrees_of_freedom(df):
    r, weights = np.array([0, 0.01, 0.1, 0.4, 1, 3]), nngp.StudentT(df)
    base = jax.jit(weights.characteristic)  # Held against mpmath in test_special.py.
    expected = odd_sum(lambda r: base(r[:, None]), r, 4, 1000)
    assert_close(
        nngp.PeriodicNetwork(nngp.Triangle(), weights).kernel(r, [0])[:, 0], expected, 1e-13
    )


@pytest.mark.parametrize("df", [1, 3])
def test_frequency(df):
    r = np.array([0, 1e-7, 1e-4, 0.01, 0.25, 0.5, 1, 1.001, 3.3, 20])
    for scale, frequency in [(1.0, 3.0), (50.0, 2 * np.pi)]:

        def base(r, scale=scale, frequency=frequency):
            a = r / scale * np.sqrt(df or 1)
            centred = np.exp(-(a**2) / 2) if df is None else (1 + a * (df == 3)) * np.exp(-a)
            return np.cos(frequency * r) * centred

        settings = {"lengthscale": scale, "frequency": frequency}
        prior = nngp.PeriodicNetwork(nngp.PeriodicReLU(), law(df), **settings)
        kernel = odd_sum(base, r, 4)
        assert_close(prior.kernel(r, [0])[:, 0], kernel, 1e-6)
        if df == 3:
            assert_close(prior.ntk(r, [0])[:, 0], kernel + odd_sum(base, r, 2, 500_000), 1e-6)


@pytest.mark.parametrize("df", [None, 3, 4])
def test_derivatives_on_and_off_the_diagonal(df):
    kernel = nngp.PeriodicNetwork(nngp.Triangle(), law(df)).kernel
    slope, curvature = derivatives(kernel, np.ones(1), np.ones(1))
    assert_close(slope, 0, 0)
    assert_close(curvature, np.pi**2 / 8 * (df / (df - 2) if df else 1), 1e-12)
    for r in [0.2, 0.4 if df is None else df**-0.5, 1.5]:
        h = 1e-4
        low, middle, high = odd_sum(lambda r: base_kernel(df, r), [r - h, r, r + h], 4, 200)
        slope, curvature = derivatives(kernel, np.array([r]), np.zeros(1))
        assert_close(slope, (high - low) / (2 * h), 1e-7)
        assert_close(curvature, (2 * middle - low - high) / h**2, 1e-6)


@pytest.mark.parametrize("df", [None, 0.3, 21])
def test_float32(df):
    r = np.array([0, 1e-3, 0.1, 0.2, 0.39, 0.6, 2, 1e4], np.float32)
    with jax.enable_x64(False):
        values = jax.jit(nngp.PeriodicNetwork(nngp.Triangle(), law(df)).kernel)(r, [0])[:, 0]
    assert values.dtype == np.float32
    assert_close(values, odd_sum(lambda r: base_kernel(df, r), r, 4, 1000), 2e-6)
