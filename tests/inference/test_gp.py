import jax
import numpy as np
import pytest
from inference_cases import X, matern, rbf
from numpy.testing import assert_allclose

import nngp

KEY = jax.random.key(0)
GRID = np.linspace(-5, 5, 2000)


def white_share(draw):
    """Fourth differences remove a smooth curve, and multiply white noise by √70."""
    return np.std(np.diff(draw, 4)) / np.sqrt(70) / np.std(draw)


@pytest.mark.parametrize("shape", [(), (3, 2)])
def test_a_draw_is_the_factor_times_the_normal_stream(shape):
    gp = nngp.GP(matern().kernel, mean=2.0)
    factor = np.linalg.cholesky(gp.kernel(X) + 1e-3 * np.eye(30))
    expected = 2 + np.asarray(jax.random.normal(KEY, (*shape, 30))) @ factor.T
    assert_allclose(gp.sample(KEY, X, shape, jitter=1e-3), expected, atol=1e-12)


@pytest.mark.parametrize(("x64", "step", "most"), [(True, 1, 1e-5), (False, 20, 0.01)])
def test_a_dense_draw_is_smooth(x64, step, most):
    with jax.enable_x64(x64):
        draw = (nngp.GP(rbf().kernel).sample if x64 else jax.jit(nngp.GP(rbf().kernel).sample))(
            KEY, GRID[::step]
        )
    assert draw.dtype == (np.float64 if x64 else np.float32)
    assert white_share(np.asarray(draw)) < most


class Dented(nngp.Kernel):
    """The RBF kernel, short of positive definite by `dent`, as rounding might leave it."""

    dent: jax.Array

    def evaluate(self, a, b):
        return jax.numpy.exp(-((a - b) ** 2).sum() / 2) - self.dent * (a == b).all()


def test_the_jitter_grows_until_it_works_but_never_shows():
    assert white_share(np.asarray(nngp.GP(Dented(np.array(1e-8))).sample(KEY, GRID[::5]))) < 1e-3
    with pytest.raises(ValueError, match="singular"):
        nngp.GP(Dented(np.array(1e-4))).sample(KEY, GRID[::5])
    with jax.enable_x64(False), pytest.raises(ValueError, match="singular.*jax_enable_x64"):
        jax.grad(lambda dent: nngp.GP(Dented(dent)).sample(KEY, GRID[::5])[0])(1e-4)


def test_the_default_jitter_follows_the_kernels_scale():
    tiny = nngp.GaussianNetwork(nngp.Erf(), weight_std=1e-6, bias_std=0.0)
    draw = np.asarray(nngp.GP(tiny.kernel).sample(KEY, np.linspace(-5, 5, 101)))
    assert draw[50] == 0 and np.abs(draw).max() < 1e-4 and white_share(draw) < 0.01


def test_gradients_of_a_draw():
    @jax.jit
    def with_slope(x):
        draw = lambda std: nngp.GP(rbf(output_std=std).kernel).sample(KEY, x)  # noqa: E731
        return jax.jvp(draw, (2.0,), (1.0,))

    value, slope = with_slope(np.arange(30.0))
    assert_allclose(slope, value / 2, atol=1e-12)
    assert np.isfinite(with_slope(np.linspace(0, 1, 30))).all()  # Singular, but for the jitter.


def test_refusals():
    gp = nngp.GP(matern().kernel)
    with pytest.raises(ValueError, match="singular.*jitter"):
        gp.sample(KEY, 0 * X, jitter=0.0)
    with pytest.raises(ValueError, match="jitter.*-1"):
        gp.sample(KEY, X, jitter=-1.0)
    with pytest.raises(ValueError, match="shape.*2.5"):
        gp.sample(KEY, X, 2.5)
    with pytest.raises(ValueError, match="100,000,000 x 30.*GiB.*batches"):
        gp.sample(KEY, X, 10**8)
    with pytest.raises(TypeError, match="prior.kernel"):
        nngp.GP(matern())
