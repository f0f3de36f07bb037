import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nngp

tinygp = pytest.importorskip("tinygp")
from nngp.interop.tinygp import Kernel  # noqa: E402

X = np.random.default_rng(0).normal(size=(12, 2))
Y = np.sin(X.sum(axis=1))
ERF = nngp.GaussianNetwork(nngp.Erf(), weight_std=[0.5, 2.0])


class Linear(nngp.Kernel):
    def evaluate(self, a, b):
        return a @ b


def matern(lengthscale):
    return nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df=3), lengthscale=lengthscale).kernel


def evidence(kernel, x=X):
    return tinygp.GaussianProcess(kernel, x, diag=0.01).log_probability(Y)


@pytest.mark.parametrize(
    ("kernel", "x"),
    [
        (matern(0.7), X[:, 0]),
        (ERF.kernel + 2.0 * Linear(), X),
        (ERF.sample(jax.random.key(0), width=5, input_dim=2).kernel, X),
    ],
    ids=["flat inputs", "sum", "finite"],
)
def test_tinygp_reaches_the_same_posterior(kernel, x):
    theirs = tinygp.GaussianProcess(Kernel(kernel), x, diag=0.01).condition(Y, x + 0.3, diag=0.0)
    ours = nngp.GP(kernel).condition(x, Y, noise_std=0.1)
    prediction = ours.predict(x + 0.3)
    assert_allclose(theirs.log_probability, ours.log_evidence, rtol=1e-10)
    assert_allclose(theirs.gp.loc, prediction.mean, atol=1e-10)
    assert_allclose(theirs.gp.variance, prediction.variance, atol=1e-10)


@pytest.mark.parametrize("extra", [None, tinygp.kernels.ExpSquared()], ids=["alone", "in a sum"])
def test_gradients_equal_those_of_tinygps_own_matern(extra):
    def slope(build):
        total = lambda s: build(s) if extra is None else build(s) + extra  # noqa: E731
        return jax.jit(jax.value_and_grad(lambda s: evidence(total(s), X[:, 0])))(0.7)

    assert_allclose(slope(lambda s: Kernel(matern(s))), slope(tinygp.kernels.Matern32), rtol=1e-9)


def test_the_adapter_is_a_tree_of_its_hyperparameters():
    theirs = eqx.filter_jit(eqx.filter_grad(evidence))(Kernel(ERF.kernel)).kernel
    ours = eqx.filter_grad(lambda k: nngp.GP(k).condition(X, Y, noise_std=0.1).log_evidence)
    expected = ours(ERF.kernel).prior.weight_std
    assert jnp.all(expected != 0)
    assert_allclose(theirs.prior.weight_std, expected, rtol=1e-9)


def test_a_prior_is_not_a_kernel():
    with pytest.raises(TypeError, match="prior.kernel"):
        Kernel(ERF)
