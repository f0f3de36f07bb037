import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernel_oracles import assert_close, derivatives, gaussian_expectation, temporary_bytes
from scipy import special

import nngp

# Without a bias, a point's length is its pre-activation's standard deviation.
STDS = np.array([1e-3, 0.4, 1.7, 4.5, 8.2, 10, 10, 10])
ANGLES = np.array([1.0, 2.0, 0.3, -1.2, 3.0, 0.0, 0.04, 2.2])
X = STDS[:, None] * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def matern_activation(z, xp=jnp):
    positive = xp.maximum(z, 0)
    return 2 * 3**0.75 * positive * xp.exp(-(3**0.5) * positive)


def gelu(z):
    return jax.nn.gelu(z, approximate=False)


def prior_of(activation, **settings):
    return nngp.GaussianNetwork(activation, bias_std=0, **settings)


def assert_within(actual, expected, tolerance):
    roots = np.sqrt(np.diag(expected))
    assert_close(
        (np.asarray(actual) - expected) / np.maximum(1, np.outer(roots, roots)), 0, tolerance
    )


@pytest.mark.parametrize(
    ("f", "in_numpy"),
    [
        (jnp.tanh, np.tanh),
        (gelu, lambda z: z * special.ndtr(z)),
        (jax.nn.leaky_relu, lambda z: np.maximum(z, 0.01 * z)),
        (jax.nn.elu, lambda z: np.maximum(z, np.expm1(np.minimum(z, 0)))),
        (matern_activation, lambda z: matern_activation(z, np)),
    ],
    ids=["tanh", "gelu", "leaky_relu", "elu", "matern"],
)
def test_against_cartesian_quadrature_over_the_whole_range(f, in_numpy):
    c, expected = X @ X.T, np.empty((8, 8))
    for i, j in zip(*np.triu_indices(8), strict=True):
        expected[i, j] = expected[j, i] = gaussian_expectation(in_numpy, c[i, i], c[j, j], c[i, j])
    assert_within(prior_of(nngp.Activation(f)).kernel(X), expected, 1e-8)


@pytest.mark.parametrize(("closed", "depth"), [(nngp.Erf(), 1), (nngp.ReLU(), 2), (nngp.Step(), 1)])
def test_against_closed_forms(closed, depth):
    x = np.vstack([X[1:], [0, 0]])
    ours, exact = (prior_of(a, depth=depth) for a in (nngp.Activation(closed), closed))
    assert_within(ours.kernel(x), exact.kernel(x), 1e-8)
    if closed == nngp.Step():
        with pytest.raises(ValueError, match="jump"):
            _ = ours.ntk
    else:
        assert_within(ours.ntk(x), exact.ntk(x), 1e-8)


def test_derivatives_of_the_tangent_kernel_even_on_the_diagonal():
    ours, exact = (prior_of(a).ntk for a in (nngp.Activation(nngp.Erf(), max_std=2), nngp.Erf()))
    for a, b in [(X[1], X[2]), (X[2], X[2]), (X[2], -X[2]), (0 * X[2], X[2])]:
        for got, expected in zip(derivatives(ours, a, b), derivatives(exact, a, b), strict=True):
            assert_close(got, expected, 1e-7)


def test_the_example_in_the_docstring():
    found = nngp.GaussianNetwork(nngp.Activation(jnp.tanh)).kernel([0.0], [1.0])
    assert_close(found, gaussian_expectation(np.tanh, 1, 2, 1), 1e-8)
    assert_close(found, 0.3028, 5e-5)


def test_float32():
    with jax.enable_x64(False):
        values = jax.jit(prior_of(nngp.Activation(nngp.ReLU())).kernel)(X)
    assert values.dtype == np.float32
    assert_within(values, prior_of(nngp.ReLU()).kernel(X), 1e-5)


def test_memory_of_a_gradient_does_not_grow_with_the_nodes():
    kernel = prior_of(nngp.Activation(jnp.tanh)).kernel
    gradient = jax.grad(lambda kernel, x: kernel(x).sum())
    assert temporary_bytes(gradient, kernel, np.ones(200)) < 30 * 8 * 200**2


def test_a_branch_that_is_not_taken_does_not_spoil_the_slope():
    activation = nngp.Activation(lambda z: jnp.where(z > 0, z**2.5, 0), max_std=1, tolerance=1e-4)
    slopes = jax.jit(jax.vmap(jax.grad(activation)))(np.array([-1.0, 4.0]))
    assert_close(slopes, [0, 20], 1e-14)


def test_inputs_beyond_the_range_are_refused_in_every_layer():
    with pytest.raises(ValueError, match="limit of 32.*max_std.*32.1"):
        prior_of(nngp.Activation(jnp.tanh)).kernel([32.1])
    with pytest.raises(ValueError, match="max_std"):
        prior_of(nngp.Activation(nngp.ReLU()), depth=2, hidden_std=60).kernel(X[:2] + 1)


@pytest.mark.parametrize(
    ("f", "settings", "error", "message"),
    [
        (jax.nn.hard_tanh, {}, ValueError, "smooth except at 0"),
        (lambda z: z > 1, {"tolerance": 0.1}, ValueError, "jump away from 0"),
        (jnp.exp, {"max_std": 4}, ValueError, "grows so fast"),
        (jnp.log, {}, ValueError, "not finite"),
        (jnp.tanh, {"max_std": 0}, ValueError, "max_std must"),
        (np.tanh, {}, TypeError, "not NumPy"),
        (lambda z: z if z > 0 else 0, {}, TypeError, "`if`"),
    ],
)
def test_refusals(f, settings, error, message):
    with pytest.raises(error, match=message):
        nngp.Activation(f, **settings)
