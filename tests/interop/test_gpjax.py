import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nngp

gpx = pytest.importorskip("gpjax")
optax = pytest.importorskip("optax")
from nngp.interop.gpjax import Kernel  # noqa: E402

X = jnp.asarray(np.random.default_rng(0).normal(size=(12, 2)))
Y = jnp.sin(X.sum(axis=1))
DATA = gpx.Dataset(X, Y[:, None])
ERF = nngp.GaussianNetwork(nngp.Erf(), weight_std=[0.5, 2.0])


def matern(**scales):
    return nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df=3), **scales)


def model(kernel):
    prior = gpx.gps.Prior(kernel=kernel, mean_function=gpx.mean_functions.Zero(), jitter=0.0)
    return prior * gpx.likelihoods.Gaussian(obs_stddev=0.1)


def evidence(kernel):
    return gpx.objectives.conjugate_mll(model(kernel), DATA)


def train(kernel, optimiser):
    loss = lambda model, data: -gpx.objectives.conjugate_mll(model, data)  # noqa: E731
    trained, losses = gpx.fit(
        model=model(kernel), objective=loss, train_data=DATA, optim=optimiser, verbose=False
    )
    assert np.isfinite(losses).all() and losses[-1] < losses[0]
    return trained.prior.kernel.kernel


def test_gpjax_reaches_the_same_posterior():
    kernel = ERF.kernel + 2.0 * matern(frequency=[-1.0, 0.0]).kernel
    ours = nngp.GP(kernel).condition(X, Y, noise_std=0.1)
    theirs = model(Kernel(kernel)).predict(X + 0.3, train_data=DATA)
    assert_allclose(evidence(Kernel(kernel)), ours.log_evidence, rtol=1e-10)
    assert_allclose(theirs.mean, ours.predict(X + 0.3).mean, atol=1e-10)
    assert_allclose(theirs.variance, ours.predict(X + 0.3).variance, atol=1e-10)


@pytest.mark.parametrize("extra", [None, gpx.kernels.RBF()], ids=["alone", "in a sum"])
def test_gradients_equal_those_of_gpjaxs_own_matern(extra):
    def slope(build):
        total = lambda s: build(s) if extra is None else build(s) + extra  # noqa: E731
        return jax.jit(jax.value_and_grad(lambda s: evidence(total(s))))(jnp.array(0.7))

    ours = slope(lambda s: Kernel(matern(lengthscale=s).kernel, active_dims=[1]))
    theirs = slope(lambda s: gpx.kernels.Matern32(lengthscale=s, active_dims=[1]))
    assert_allclose(ours, theirs, rtol=1e-9)


def test_training_keeps_signs_zeros_and_fixed_scales():
    # Adam's first step is 0.3, which would carry a raw output_std of 0.05 through zero.
    start = matern(lengthscale=[2.0, 3.0], frequency=[-1.0, 0.0], output_std=0.05)
    kernel = Kernel(start.kernel + ERF.kernel, fixed=["right"])
    trained = train(kernel, optax.adamw(0.3, weight_decay=0.01))
    learned = trained.left.prior
    assert 0 < learned.output_std != start.output_std and np.all(learned.lengthscale > 0)
    assert learned.frequency[0] < 0 == learned.frequency[1] == learned.output_bias_std
    assert_array_equal(trained.right.prior.weight_std, ERF.weight_std)


def test_training_leaves_a_finite_networks_weights():
    net = ERF.sample(jax.random.key(0), width=5, input_dim=2)
    trained = train(Kernel(net.kernel), optax.adamw(0.05)).network
    assert_array_equal(trained.parameters.weights, net.parameters.weights)
    assert np.all(trained.prior.weight_std != ERF.weight_std)


def test_a_prior_is_not_a_kernel():
    with pytest.raises(TypeError, match="prior.kernel"):
        Kernel(ERF)
