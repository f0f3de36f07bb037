import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_oracles import REFERENCE, Uniform, assert_close, base_kernel, derivatives, law, odd_sum

import nngp

ACTIVATIONS = {
    "sin": nngp.Sin(),
    "sincos": nngp.SinCos(),
    "triangle": nngp.Triangle(),
    "periodic_relu": nngp.PeriodicReLU(),
}


def matern(df=3, **settings):
    return nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df), **settings)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_reference_values(name):
    cases = json.loads((REFERENCE / "kernel_values.json").read_text())
    cases = [case for case in cases if case["kernel"] == name]
    assert len(cases) == 24
    for case in cases:
        nu, scale = case["params"].get("nu"), case["params"]["lengthscale"]
        prior = nngp.PeriodicNetwork(ACTIVATIONS[name], law(nu and 2 * nu), lengthscale=scale)
        # Zeros change no distance, and with one shape there is half as much to compile.
        x, y = (np.pad(case[z], (0, 3 - len(case[z]))) for z in "xy")
        assert_close(prior.kernel.evaluate(x, y), case["value"], 1e-12)


@pytest.mark.parametrize(("scale", "value"), [(1, 0.29782), (2, 0.65370), ((1, 2), 0.42347)])
def test_distance_is_euclidean(scale, value):
    assert_close(matern(lengthscale=scale).kernel.evaluate([0, 0], [1, 1]), value, 5e-6)


def test_timestamps():
    seconds, kernel = np.arange(200.0), matern(lengthscale=7.3, frequency=0.9).kernel
    np.testing.assert_array_equal(kernel(1.7e9 + seconds), kernel(seconds))
    with jax.enable_x64(False), pytest.raises(ValueError, match="float32.*jax_enable_x64"):
        jax.jit(lambda: matern().kernel(1.7e9 + seconds))()


@pytest.mark.parametrize("df", [2.02, 3])
def test_second_derivative_on_the_diagonal(df):
    slope, curvature = derivatives(matern(df).kernel, np.ones(1), np.ones(1))
    assert_close(slope, 0, 0)
    assert_close(curvature, df / (df - 2), 1e-12)


@pytest.mark.parametrize("df", [0.3, 1])
def test_a_cusp_has_zero_slope_and_exact_gradients_in_the_scales(df):
    def total(scale, x):
        return matern(df, lengthscale=scale, output_std=scale).kernel(x).sum()

    def exact(scale):
        return scale**2 * (5 + 4 * base_kernel(df, 1 / scale))

    by_scale, by_x = jax.jit(jax.grad(total, (0, 1)))(2.0, np.array([0.0, 0.0, 1.0]))
    assert_close(by_scale, (exact(2 + 1e-5) - exact(2 - 1e-5)) / 2e-5, 1e-8)
    assert_close(by_x, by_x[0] * np.array([1, 1, -2]), 1e-14)


def test_frequency_and_the_tangent_kernel_of_a_sine():
    x, scale, frequency = np.random.default_rng(0).normal(size=(6, 2)), [0.7, 2.0], [3.0, -0.5]
    prior = matern(lengthscale=scale, frequency=frequency, output_std=2, output_bias_std=3)
    r = x[:, None] - x
    base = np.cos(r @ frequency) * base_kernel(3, np.linalg.norm(r / scale, axis=-1))
    assert_close(prior.kernel(x), 9 + 4 * base, 1e-14)
    assert_close(prior.ntk(x), 9 + 4 * base * (2 + (x / scale) @ (x / scale).T), 1e-13)
    assert matern(frequency=0).frequency is None


def test_a_users_law_under_the_triangle():
    r, prior = np.array([0, 0.01, 0.5, np.pi, 7]), nngp.PeriodicNetwork(nngp.Triangle(), Uniform())
    kernel, slopes = (odd_sum(lambda r: np.sinc(2 * r / np.pi), r, p) for p in (4, 2))
    assert_close(prior.kernel(r, [0])[:, 0], kernel, 1e-6)
    assert_close(prior.ntk(r, [0])[:, 0], kernel + slopes, 1e-6)
    assert_close(prior.weight_density([-3, -1.5, -0.5, 0.5, 3]), [0, 0.25, 0.25, 0.25, 0], 1e-15)


@pytest.mark.parametrize("frequency", [None, 1.5])
def test_densities_transform_to_the_kernels(frequency):
    w, r = np.linspace(-600, 600, 2401), np.array([0, 0.3, 1, 2])
    settings = {"lengthscale": 0.8, "frequency": frequency}
    prior = nngp.PeriodicNetwork(nngp.Triangle(), nngp.Normal(), **settings)
    waves = np.cos(np.outer(r, w)) * (w[1] - w[0])

    def base(r):
        return np.cos((frequency or 0) * r) * base_kernel(None, r / 0.8)

    assert_close(waves @ prior.weight_density(w), base(r), 1e-13)
    assert_close(waves @ prior.spectral_density(w), odd_sum(base, r, 4) * 96 / np.pi**4, 1e-7)


def test_spectral_density_in_two_dimensions_leaves_out_the_constant():
    activation = nngp.PeriodicActivation(lambda z: 5 + jnp.sin(z) + jnp.cos(2 * z))
    prior = nngp.PeriodicNetwork(activation, nngp.Normal(), lengthscale=[1, 2], frequency=[1, -0.5])
    w, r = np.mgrid[-20:20:0.25, -10:10:0.25].reshape(2, -1).T, np.array([[0, 0], [0.4, 1.0]])
    transform = np.cos(r @ w.T) @ prior.spectral_density(w) / 16
    assert_close(transform, prior.kernel(r, r[:1])[:, 0] - 25, 1e-12)


@pytest.mark.parametrize(
    ("name", "value"),
    [("lengthscale", v) for v in (0.0, -1.0, np.nan, 1e-200)]
    + [("frequency", np.inf), ("output_std", -1.0), ("output_bias_std", -1.0)],
)
def test_bad_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must .*{value}"):
        matern(**{name: value})


def test_a_bad_lengthscale_is_refused_under_jit():
    with pytest.raises(jax.errors.JaxRuntimeError, match="lengthscale must be"):
        jax.jit(lambda scale: matern(lengthscale=scale).kernel([0, 1]))(-1.0).block_until_ready()


@pytest.mark.parametrize("name", ["lengthscale", "frequency"])
def test_scales_of_the_wrong_length_are_refused(name):
    prior = matern(**{name: [1, 2, 3]})
    for call in (prior.kernel, prior.ntk.diag, prior.weight_density, prior.spectral_density):
        with pytest.raises(ValueError, match=f"{name} has 3 .* 1 feature"):
            call([0, 1, 2])


def test_senseless_pairings_are_refused():
    with pytest.raises(TypeError, match=r"Sin\(\), SinCos\(\)"):
        nngp.PeriodicNetwork(nngp.ReLU(), nngp.Normal())
    with pytest.raises(TypeError, match=r"Normal\(\), StudentT"):
        nngp.PeriodicNetwork(nngp.Sin(), "normal")
