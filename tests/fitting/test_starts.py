"""`fit` finds the peak wherever it starts, and says so when there is none worth having."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from inference_cases import matern, rbf
from numpy.testing import assert_allclose

import nngp

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 2))
Y = np.sin(2 * X[:, 0]) + np.cos(X[:, 1]) + 0.25 * RNG.normal(size=100)
T, ERRORS = np.linspace(0, 1, 120), 0.1 * RNG.normal(size=120)


def erf(**scales):
    return nngp.GaussianNetwork(nngp.Erf(), **scales)


def fitted(kernel, x, y, **options):
    return nngp.fit(nngp.GP(kernel), x, y, **options).posterior


def rmse(posterior, x, truth):
    return np.sqrt(np.mean((np.asarray(posterior.predict(x).mean) - truth) ** 2))


@pytest.mark.parametrize(
    ("prior", "cycles", "most"), [(rbf, 4, 0.05), (matern, 9, 0.09), (matern, 20, 0.12)]
)
def test_a_clean_wave_is_not_noise(prior, cycles, most):
    wave = np.cos(2 * np.pi * cycles * T)
    assert rmse(fitted(prior().kernel, T, wave + ERRORS), T, wave) < most


def test_a_fast_wave_among_more_points_than_are_screened():
    t = RNG.uniform(size=1000)
    wave = np.cos(200 * np.pi * t)
    assert rmse(fitted(rbf().kernel, t, wave + 0.1 * RNG.normal(size=1000)), t, wave) < 0.1


def test_a_line_over_the_years():
    years = 1990 + 30 * T
    line = 350 + 45 * T
    posterior = fitted(nngp.GaussianNetwork(nngp.ReLU()).kernel, years, line + 3 * ERRORS)
    assert rmse(posterior, years, line) < 0.1
    assert_allclose(posterior.noise_std, 3 * ERRORS.std(), rtol=0.05)


@pytest.mark.parametrize(
    "prior", [lambda s: matern(lengthscale=s), lambda s: erf(weight_std=s)], ids=["matern", "erf"]
)
def test_units_starts_and_constant_columns_change_nothing(prior):
    def answer(x, start):
        posterior = fitted(prior(np.full(3, start)).kernel, x, Y)
        return [posterior.log_evidence, *np.asarray(posterior.predict(x).mean)]

    expected = answer(np.c_[X, np.zeros(100)], 1.0)
    for start, constant in [(1.0, 1.0), (2.0, 0.1), (0.01, 1e6)]:
        assert_allclose(
            answer(np.c_[X * [1000, 0.01], np.full(100, constant)], start), expected, atol=2e-3
        )


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")
@pytest.mark.parametrize("family", ["rbf", "matern", "matern by input", "erf by input"])
def test_the_fit_reaches_the_evidence_of_the_true_scales(family):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        units = 10 ** rng.uniform(-3, 3, 3 if "input" in family else 1)
        x = units * rng.uniform(-1, 1, (rng.integers(70, 129), len(units)))
        length = np.squeeze(units * 10 ** rng.uniform(-1.7 / len(units) ** 0.5, 0.7, len(units)))
        size, noise = 10 ** rng.uniform(-3, 3), 10 ** rng.uniform(-2.5, 0)
        make = {"rbf": rbf, "matern": matern}.get(family.split()[0])
        if make:
            x += 100 * units
            truth, start = (
                make(lengthscale=length, output_std=size),
                make(lengthscale=1 + 0 * length),
            )
        else:
            truth = erf(weight_std=1 / length, bias_std=10 ** rng.uniform(-1, 1), output_std=size)
            start = erf(weight_std=np.ones(3))
        gp = nngp.GP(truth.kernel, mean=10 * size * rng.normal())
        y = gp.sample(jax.random.key(seed), x) + size * noise * rng.normal(size=len(x))
        true_evidence = gp.condition(x, y, noise_std=size * noise).log_evidence
        assert fitted(start.kernel, x, y).log_evidence >= true_evidence, seed


def test_one_input_that_matters_among_five():
    x = RNG.uniform(size=(120, 5))
    wave = np.sin(40 * x[:, 0])
    assert rmse(fitted(rbf(lengthscale=np.ones(5)).kernel, x, wave + ERRORS), x, wave) < 0.07


def test_two_equal_parts_of_a_sum_take_different_scales():
    y = 20 * np.sin(3 * T) + np.sin(60 * T) + ERRORS
    kernel = fitted(rbf().kernel + rbf().kernel, T, y).gp.kernel
    short, long = sorted(float(part.prior.lengthscale) for part in (kernel.left, kernel.right))
    assert short < 0.1 and long > 0.3


def test_an_additive_model_in_any_units():
    kernel = rbf().kernel.on(0) + rbf().kernel.on(1)
    plain, stretched = fitted(kernel, X, Y), fitted(kernel, X * [1e4, 1e-3], Y)
    assert_allclose(stretched.log_evidence, plain.log_evidence, atol=1e-3)
    assert plain.log_evidence > fitted(rbf(lengthscale=1.0).kernel, X, Y).log_evidence + 5


class Bell(nngp.Kernel):
    ell: float

    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum((a - b) ** 2) / (2 * self.ell**2))


class ByRate(nngp.Kernel):
    lengthscale: float  # Despite its name, this is an inverse square.

    def evaluate(self, a, b):
        return jnp.exp(-self.lengthscale * jnp.sum((a - b) ** 2))


class Projected(nngp.Kernel):
    W: jax.Array

    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum((self.W @ (a - b)) ** 2) / 2)


class Declared(Projected):
    W: jax.Array = nngp.parameter(power=-1, signed=True)


@pytest.mark.parametrize("kernel", [Bell(1.0), ByRate(1.0)], ids=lambda k: type(k).__name__)
def test_a_fields_name_does_not_matter(kernel):
    expected = fitted(rbf(lengthscale=1.0).kernel, X, Y).log_evidence
    assert_allclose(fitted(kernel, 1e4 * X, Y).log_evidence, expected, atol=1e-3)


@pytest.mark.parametrize(
    "kernel",
    [Projected(np.array([1, 0.3])), Declared(np.array([1.0, 0.0]))],
    ids=["found", "declared"],
)
def test_a_real_parameter_changes_sign(kernel):
    found = fitted(kernel, 100 * X, np.sin(X[:, 0] - X[:, 1]) + ERRORS[:100]).gp.kernel
    assert_allclose(found.kernel.W[1] / found.kernel.W[0], -1, atol=0.05)
    assert found.scale > 0


def test_several_targets_are_fitted_in_their_own_units():
    targets = np.c_[Y, np.sin(X[:, 1]) + 0.1 * ERRORS[:100]]
    plain, scaled = (fitted(matern().kernel, X, y) for y in (targets, targets * [1e6, 1e-3] + 7))
    assert_allclose(
        (scaled.predict(X).mean - 7) / np.array([1e6, 1e-3]), plain.predict(X).mean, atol=1e-3
    )
    assert_allclose(scaled.noise_std / np.array([1e6, 1e-3]), plain.noise_std, rtol=1e-2)
    assert plain.noise_std[0, 0] > 10 * plain.noise_std[0, 1]
    again = plain.gp.condition(X, targets, noise_std=plain.noise_std)
    assert_allclose(
        [again.log_evidence, *again.predict(X).std[0]],
        [plain.log_evidence, *plain.predict(X).std[0]],
    )


def test_a_constant_target_among_others_is_refused():
    with pytest.raises(ValueError, match="Column 1 of y is constant"):
        fitted(matern().kernel, X, np.c_[Y, np.full(100, 0.1)])


def test_a_noise_for_each_point_is_held_and_the_rest_is_a_peak():
    noise = np.where(np.arange(100) % 3, 0.25, 5.0)
    y = Y + (noise > 1) * 50 * ERRORS[:100]
    posterior = fitted(matern().kernel, X, y, noise_std=noise)
    assert np.array_equal(posterior.noise_std, noise) and rmse(posterior, X, Y) < 0.3
    slopes = jax.jit(jax.grad(lambda gp: gp.condition(X, y, noise_std=noise).log_evidence))
    assert np.abs(np.hstack(jax.tree.leaves(slopes(posterior.gp)))).max() < 0.02


def test_white_noise_is_reported():
    with pytest.warns(UserWarning, match="nothing beyond white noise.*try") as caught:
        result = nngp.fit(nngp.GP(rbf().kernel), T, ERRORS)
    assert "white noise" in result.message and caught[0].filename == __file__
    with pytest.warns(UserWarning, match="nothing beyond the classes' shares"):
        nngp.fit_classifier(nngp.GP(matern().kernel), X, ERRORS[:100] > 0, method="ep")
