"""What every kernel must satisfy, and how kernels combine."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.flatten_util import ravel_pytree
from kernel_oracles import Quadratic, Uniform, assert_close, quick_jit

import nngp
from nngp import GaussianNetwork, PeriodicNetwork

X = np.array([[0.0, 1.0], [2.0, -1.0], [1.0, 3.0]])


def erf():
    return GaussianNetwork(nngp.Erf(), weight_std=[0.5, 2.0]).kernel


def matern():
    return PeriodicNetwork(nngp.Sin(), nngp.StudentT(3), lengthscale=[0.5, 2.0]).kernel


@functools.cache
def network():
    return GaussianNetwork(nngp.Erf(), depth=2, output_bias_std=0.5).sample(jax.random.key(0), 5, 2)


def wave():
    return nngp.PeriodicActivation(lambda z: jnp.exp(jnp.sin(z)))


STATIONARY = {
    "product law": lambda: PeriodicNetwork(nngp.SinCos(), nngp.StudentT(3, isotropic=False)).kernel,
    "rough": lambda: PeriodicNetwork(nngp.Sin(), nngp.StudentT(1.4)).kernel,
    "triangle": lambda: PeriodicNetwork(nngp.Triangle(), nngp.StudentT(5)).kernel,
    "season": lambda: PeriodicNetwork(nngp.PeriodicReLU(), nngp.Normal(), frequency=2).kernel,
    "user's wave and law": lambda: PeriodicNetwork(wave(), Uniform()).kernel,
}
KERNELS = STATIONARY | {
    "erf": erf,
    "relu": lambda: GaussianNetwork(nngp.ReLU(), bias_std=0).kernel,
    "deep step": lambda: GaussianNetwork(nngp.Step(), depth=2).kernel,
    "deep bump ntk": lambda: GaussianNetwork(nngp.Bump(), depth=2).ntk,
    "triangle ntk": lambda: PeriodicNetwork(nngp.Triangle(), nngp.Normal()).ntk,
    "quadrature": lambda: GaussianNetwork(nngp.Activation(jax.nn.leaky_relu, max_std=30)).kernel,
    "finite ntk": lambda: network().ntk,
    "combination": lambda: 2 * matern() * Quadratic(jnp.ones(())) + network().kernel,
}
# Round values make duplicates, zeros and exact alignments common.
COORDINATES = st.integers(-2, 2).map(float) | st.integers(-(2**22), 2**22).map(lambda i: i / 2**20)


@quick_jit
def views(kernel, x):
    evaluated = jax.vmap(kernel.evaluate)(x, x[::-1])
    return kernel(x), kernel.diag(x), evaluated


@pytest.mark.parametrize("name", KERNELS)
def test_properties(name):
    leaves, structure = jax.tree.flatten(KERNELS[name]())

    @settings(
        derandomize=True, deadline=None, database=None, max_examples=15, phases=[Phase.generate]
    )
    @given(arrays(float, (7, 2), elements=COORDINATES, fill=st.nothing()), st.floats(0.2, 3))
    def check(x, factor):
        kernel = structure.unflatten(
            [np.asarray(a) * factor if eqx.is_inexact_array(a) else a for a in leaves]
        )
        with jax.numpy_rank_promotion("raise" if name in ("erf", "triangle") else "allow"):
            gram, diagonal, evaluated = map(np.asarray, views(kernel, x))
            shifted = views(kernel, x + np.array([1e6, -3]))[0] if name in STATIONARY else gram
        tolerance = 1e-12 * max(1, gram.max())
        assert_close(gram, gram.T, tolerance)
        assert np.linalg.eigvalsh(gram)[0] >= -tolerance
        assert_close(diagonal, np.diag(gram), tolerance)
        assert_close(evaluated, np.diag(gram[:, ::-1]), tolerance)
        assert_close(shifted, gram, tolerance)

    check()


@pytest.mark.parametrize(
    "name", ["product law", "rough", "season", "relu", "deep bump ntk", "quadrature"]
)
def test_gradients_at_duplicate_points_equal_finite_differences(name):
    # Moving all the copies of a point together keeps clear of any cusp.
    flat, rebuild = ravel_pytree((KERNELS[name](), X / 2))
    rng = np.random.default_rng(0)
    weights, flat = rng.normal(size=(4, 4)), np.asarray(flat)

    @quick_jit
    @jax.value_and_grad
    def total(flat):
        kernel, x = rebuild(flat)
        return jnp.sum(weights * kernel(x[np.array([0, 1, 2, 0])]))

    steps = 1e-6 * np.eye(len(flat))
    expected = [(total(flat + step)[0] - total(flat - step)[0]) / 2e-6 for step in steps]
    assert_close(total(flat)[1], expected, 1e-6)


def test_algebra():
    first, second = erf(), matern()
    a, b = np.asarray(first(X)), np.asarray(second(X))
    assert_close(
        sum([np.float64(2) * first, first * second * jnp.array(3)])(X), a * (2 + 3 * b), 1e-14
    )
    for scale in (-1, np.nan, np.ones(2)):
        with pytest.raises(ValueError, match="scale must"):
            scale * first
    with pytest.raises(TypeError):
        first + 1
    with pytest.raises(ValueError, match="lengthscale has 2"):
        (2 * (Quadratic(jnp.ones(())) + second))([1, 2, 3])


def test_vmap_over_a_hyperparameter():
    def gram(scale):
        return PeriodicNetwork(nngp.Sin(), nngp.Normal(), lengthscale=scale).kernel([0, 1])[0, 1]

    scales = np.array([0.5, 1, 2])
    assert_close(jax.jit(jax.vmap(gram))(scales), np.exp(-0.5 / scales**2), 1e-15)


def test_jit_takes_a_kernel_and_its_methods():
    kernel = matern()
    expected = np.asarray(kernel(X))
    assert_close(jax.jit(kernel)(X), expected, 1e-15)
    assert_close(jax.jit(2 * kernel)(X), 2 * expected, 1e-15)
    assert_close(jax.jit(kernel.evaluate)(X[0], X[1]), expected[0, 1], 1e-15)
    first, second = jax.jit(kernel), jax.jit(kernel)
    assert_close(jax.jit(lambda x: first(x) + second(x))(X), 2 * expected, 1e-15)


def test_inputs_of_every_ordinary_kind():
    kernel, frame = matern(), pd.DataFrame(X.astype(int), columns=["a", "b"])
    expected = np.asarray(kernel(X))
    for x in (X.tolist(), X.astype(np.int8), X.astype(np.float32), jnp.asarray(X, int), frame):
        assert_close(kernel(x), expected, 0)
    assert_close(kernel(frame, frame[["b", "a"]]), expected, 1e-15)
    assert_close(kernel.evaluate(frame.iloc[0], (2, -1)), expected[0, 1], 1e-15)
    line = Quadratic(jnp.ones(()))
    for x in (range(3), pd.Series([0, 1, 2]), [[0], [1], [2]]):
        assert_close(line(x, 2), [[1], [9], [25]], 0)


def test_bad_inputs_are_refused():
    kernel = PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel
    for call, message in [
        (lambda: kernel([0, 1], [0, 1, np.inf]), "y contains NaN or inf, first in row 2"),
        (lambda: kernel.diag([np.nan]), "x contains NaN"),
        (lambda: kernel(X, [0, 1]), "1 feature.*2 are expected"),
        (lambda: kernel.evaluate([0, 1], [0]), "1 feature.*2 are expected"),
        (lambda: kernel.evaluate(X, X), "single points"),
        (lambda: kernel([]), "empty"),
        (lambda: kernel(np.zeros(10**6)), "GiB.*finite-width"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_equal_models_have_equal_hashes():
    makers = erf, matern, lambda: 2 * erf() + matern().on([1, 0]), lambda: nngp.GP(erf(), -0.0)
    assert len({make() for make in makers * 2}) == len(makers)
    assert hash(nngp.GP(erf(), 0.0)) == hash(nngp.GP(erf(), -0.0))
    assert {wave(): 1}.get(wave()) is None  # Two functions, which only look alike.
    assert {nngp.PeriodicActivation(jnp.sin): 1}[nngp.PeriodicActivation(jnp.sin)] == 1


def test_a_kernel_on_columns():
    x, line = np.random.default_rng(0).normal(size=(5, 4)), Quadratic(jnp.ones(()))
    kernel = matern().on([3, 0]) + line.on(-1) * erf().on([0, 1]).on([2, 1, 0])
    expected = matern()(x[:, [3, 0]]) + (1 + np.outer(x[:, 3], x[:, 3])) ** 2 * erf()(x[:, [2, 1]])
    assert_close(kernel(x), expected, 1e-13)
    assert_close(jax.jit(kernel)(x), expected, 1e-13)
    assert_close(kernel.evaluate(x[0], x[1]), expected[0, 1], 1e-13)
    for call, message in [
        (lambda: kernel(x[:, :3]), r"columns \[3, 0\].* 3 feature"),
        (lambda: matern().on([0])(x), "lengthscale has 2 .* 1 feature"),
        (lambda: matern().on(["a"])(x), "Names need a data frame"),
        (lambda: matern().on([]), "positions"),
        (lambda: matern().on([True, False]), "positions"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
