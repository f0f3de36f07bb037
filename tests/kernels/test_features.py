"""`Features`, against Bayesian linear regression in NumPy and scikit-learn."""

import copy
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import BayesianRidge

import nngp
from nngp.interop.sklearn import GPRegressor
from nngp.nn import PeriodicLayer

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(60, 3)), RNG.normal(size=(5, 3))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.2 * RNG.normal(size=60)
MLP = eqx.nn.MLP(3, 8, 16, 1, dtype=jnp.float32, key=KEY)


def by_hand(x):
    first, last = ((np.float64(each.weight), np.float64(each.bias)) for each in MLP.layers)
    return np.maximum(x @ first[0].T + first[1], 0) @ last[0].T + last[1]


def gram(a, b, output_std=1.7, bias_std=0.4):
    return bias_std**2 + output_std**2 * by_hand(a) @ by_hand(b).T / 8


KERNEL = nngp.Features(MLP, 1.7, 0.4)


def test_the_kernel_is_the_mean_product_of_the_features():
    assert_allclose(KERNEL(X, NEW), gram(X, NEW))
    assert_allclose(KERNEL(pd.DataFrame(NEW)), gram(NEW, NEW))
    assert_allclose(KERNEL.diag(X), np.diag(gram(X, X)))
    assert_allclose(KERNEL.evaluate(X[0], X[1]), gram(X, X)[0, 1])


@pytest.mark.parametrize("count", [6, 60], ids=["function space", "weight space"])
def test_conditioning_is_the_dense_formula(count):
    x, y = X[:count], Y[:count]
    posterior = nngp.GP(KERNEL).condition(x, y, noise_std=0.2)
    noisy, cross = gram(x, x) + 0.04 * np.eye(count), gram(NEW, x)
    mean = cross @ np.linalg.solve(noisy, y)
    variance = np.diag(gram(NEW, NEW) - cross @ np.linalg.solve(noisy, cross.T))
    assert_allclose(posterior.predict(NEW)[:2], [mean, variance])
    assert_allclose(posterior.log_evidence, stats.multivariate_normal(cov=noisy).logpdf(y))
    draw = jax.vmap(lambda key: posterior.sample_function(key)(NEW))
    draws = np.asarray(draw(jax.random.split(KEY, 4000)))
    assert np.all(abs(draws.mean(axis=0) - mean) < 4 * np.sqrt(variance / 4000))
    assert_allclose(draws.var(axis=0), variance, rtol=4 * np.sqrt(2 / 4000))


def test_fit_finds_what_bayesian_ridge_does_and_leaves_the_model_alone():
    model = eqx.nn.Sequential([MLP, eqx.nn.Dropout(0.5)])
    result = nngp.fit(nngp.GP(nngp.Features(model)), X, Y, fixed="mean")
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-10, **flat).fit(by_hand(X), Y)
    assert_allclose(result.gp.kernel.output_std, (8 / ridge.lambda_) ** 0.5, rtol=2e-3)
    assert_allclose(result.posterior.noise_std, ridge.alpha_**-0.5, rtol=2e-3)
    assert eqx.tree_equal(result.gp.kernel.model, model, typematch=True)


def test_classifying_is_scikit_learns_laplace_on_the_features():
    peer = GaussianProcessClassifier(DotProduct(0.4), optimizer=None)
    peer.fit(by_hand(X) * 1.7 / 8**0.5, Y > 0)
    classifier = nngp.GP(KERNEL).classify(X, Y > 0, method="laplace")
    assert_allclose(classifier.log_evidence, peer.log_marginal_likelihood_value_)
    result = nngp.fit_classifier(nngp.GP(KERNEL), X, Y > 0, method="ep")
    assert result.converged
    assert eqx.tree_equal(result.gp.kernel.model, MLP)


def test_more_points_than_a_gram_matrix_could_hold():
    x = np.random.default_rng(1).normal(size=(50_000, 3))
    y, gp = by_hand(x)[:, 0], nngp.GP(KERNEL)
    with pytest.raises(ValueError, match="GiB"):
        KERNEL(x)
    assert_allclose(
        gp.condition(x, y, noise_std=0.01).predict(NEW).mean, by_hand(NEW)[:, 0], atol=1e-4
    )
    cut = np.median(y)
    chances = gp.classify(x, y > cut, method="ep").predict(x[:200]).probabilities[:, 1]
    assert np.mean((chances > 0.5) == (y[:200] > cut)) > 0.97


def test_sums_and_columns_stay_in_weight_space():
    kernel = 2.0 * nngp.Features(jnp.sin).on([2]) + KERNEL
    expected = 2 * np.outer(np.sin(X[:, 2]), np.sin(X[:, 2])) + gram(X, X) + 0.04 * np.eye(60)
    posterior = nngp.GP(kernel).condition(X, Y, noise_std=0.2)
    assert posterior._in_weight_space
    assert_allclose(posterior.log_evidence, stats.multivariate_normal(cov=expected).logpdf(Y))


def test_a_model_may_give_a_number_or_truth_values_and_take_a_number():
    assert_allclose(nngp.Features(jnp.sum)(NEW), np.outer(NEW.sum(axis=1), NEW.sum(axis=1)))
    assert_allclose(nngp.Features(lambda x: x > 0)(NEW), 1.0 * (NEW > 0) @ (NEW > 0).T / 3)
    line = eqx.nn.Linear("scalar", "scalar", use_bias=False, key=KEY)
    assert_allclose(nngp.Features(line, input_shape=())([2], [3]), 6 * line.weight**2)


def test_a_float32_convolution_takes_images_under_float64():
    conv = eqx.nn.Conv2d(1, 2, 2, use_bias=False, dtype=jnp.float32, key=KEY)
    images = np.random.default_rng(2).normal(size=(4, 3, 5))
    windows = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2))
    maps = np.einsum("nijab,cab->ncij", windows, np.asarray(conv.weight)[:, 0]).reshape(4, -1)
    for model in conv, lambda image: conv(image):
        found = nngp.Features(model, input_shape=(1, 3, 5))(images.reshape(4, -1))
        assert found.dtype == np.float64
        assert_allclose(found, maps @ maps.T / 16, atol=1e-6)


def test_in_float32():
    with jax.enable_x64(False):
        gp = nngp.GP(nngp.Features(MLP, 1.7, 0.4))
        found = jax.jit(lambda: gp.condition(X, Y, noise_std=0.2).predict(NEW))()
    exact = gram(NEW, X) @ np.linalg.solve(gram(X, X) + 0.04 * np.eye(60), Y)
    assert found.mean.dtype == np.float32
    assert_allclose(found.mean, exact, atol=1e-4)


def test_the_evidence_can_train_the_model():
    def evidence(layer):
        return nngp.GP(nngp.Features(layer)).condition(X, Y, noise_std=0.2).log_evidence

    def dense(step):
        units = np.sqrt(2) * np.sin(X / np.exp(step) @ np.asarray(layer.weight).T + layer.bias)
        return stats.multivariate_normal(cov=units @ units.T / 8 + 0.04 * np.eye(60)).logpdf(Y)

    layer = PeriodicLayer(3, 8, nngp.Sin(), nngp.Normal(), key=KEY)
    slope = jax.jit(jax.grad(evidence))(layer).log_lengthscale
    assert_allclose(slope, (dense(1e-5) - dense(-1e-5)) / 2e-5, rtol=1e-5)


def test_a_new_kernel_sees_what_its_function_now_reads():
    def model(x):
        return slope * x

    for slope in (1.0, 3.0):
        assert nngp.Features(model)([1.0]) == slope**2


def test_a_subclass_with_its_own_formula_gets_no_short_cut():
    class Squared(nngp.Features):
        def evaluate(self, a, b):
            return super().evaluate(a, b) ** 2

    found = nngp.GP(Squared(MLP, 1.7, 0.4)).condition(X, Y, noise_std=0.2).log_evidence
    covariance = gram(X, X) ** 2 + 0.04 * np.eye(60)
    assert_allclose(found, stats.multivariate_normal(cov=covariance).logpdf(Y))


def test_it_pickles_and_hashes_with_equinoxs_and_jaxs_own_functions_inside():
    assert nngp.Features(MLP, 1.7, 0.4) == KERNEL
    assert hash(nngp.Features(MLP, 1.7, 0.4)) == hash(KERNEL)
    for kernel in KERNEL, nngp.Features(jnp.tanh):
        for loaded in pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel):
            assert_array_equal(loaded(NEW), kernel(NEW))
    assert copy.deepcopy(KERNEL) == KERNEL


def test_scikit_learn_tunes_the_scales_and_not_the_model():
    regressor = GPRegressor(KERNEL, optimize=False, noise_std=0.2)
    names = {name for name in regressor.get_params() if name.startswith("kernel__")}
    assert names == {"kernel__output_std", "kernel__output_bias_std"}
    found = regressor.set_params(kernel__output_std=3.0).fit(X, Y).predict(NEW)
    assert_allclose(found, gram(NEW, X, 3) @ np.linalg.solve(gram(X, X, 3) + 0.04 * np.eye(60), Y))


def diverged():
    return eqx.tree_at(lambda model: model.layers[0].bias, MLP, jnp.full(16, jnp.nan))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nngp.Features(X), "model must be an Equinox module"),
        (lambda: nngp.Features(diverged()), r"model.layers\[0\].bias contains NaN"),
        (lambda: nngp.Features(MLP, -1), "output_std must be"),
        (lambda: KERNEL(X[:, :2]), r"one example of shape \(2,\)"),
        (lambda: nngp.GP(KERNEL).condition(X[:, 0], Y, noise_std=1), r"example of shape \(1,\)"),
        (lambda: KERNEL(np.ones((2, 3, 1))), "Give each example one row"),
        (lambda: nngp.Features(MLP, input_shape=(2, 2))(X), "3 feature.*needs 4"),
        (lambda: nngp.Features(np.tanh)(X), "written in JAX"),
        (lambda: nngp.Features(lambda x: (x, x[:1]))(X), "return one array"),
        (lambda: nngp.Features(lambda x: 1j * x)(X), "real numbers"),
        (lambda: nngp.Features(jnp.log)(X), "its model gives NaN"),
        (lambda: nngp.fit(nngp.GP(nngp.Features(jnp.log)), X, Y), "its model gives NaN"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()
