"""A plain call computes in float64 whatever JAX is set to. A transformed one is the caller's."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from default_cases import people, sine, textbook
from inference_cases import LABELS, NEW, X, Y, matern, rbf
from numpy.testing import assert_allclose

import nngp
from nngp.interop.sklearn import GPClassifier, GPRegressor

KEY = jax.random.key(0)
SECONDS = 1.7e9 + 10.0 * np.arange(60)
CITY = [51.5, -0.12] + np.random.default_rng(0).uniform(0, 0.01, size=(200, 2))
DENSE = np.linspace(0, 3, 200)

# Points, targets, a lengthscale and a noise that seven digits cannot serve.
HARD = {
    "timestamps": (SECONDS, np.sin(np.arange(60) / 6), 60.0, 0.1),
    "one city": (CITY, np.sin(500 * CITY.sum(axis=1)), 0.002, 0.1),
    "dense points": (DENSE, np.sin(DENSE), 1.0, 1e-4),
}


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


def gp():
    return nngp.GP(rbf(lengthscale=0.7, output_std=1.1).kernel, 0.3)  # None is exact in float32.


def posterior():
    return gp().condition(X, Y, noise_std=0.1)


CALLS = {
    "kernel": lambda: gp().kernel(X, NEW),
    "diag": lambda: gp().kernel.diag(X),
    "deep tangent kernel": lambda: nngp.GaussianNetwork(nngp.ReLU(), weight_std=0.7, depth=3).ntk(
        X
    ),
    "Activation": lambda: nngp.GaussianNetwork(nngp.Activation(jnp.tanh)).kernel(NEW),
    "Features": lambda: (0.1 * nngp.Features(lambda x: jnp.sin(0.7 * x)))(X),
    "sample": lambda: gp().sample(KEY, NEW),
    "evidence": lambda: posterior().log_evidence,
    "predict": lambda: posterior().predict(NEW, full_covariance=True),
    "std": lambda: posterior().predict(NEW).std,
    "interval": lambda: posterior().interval(NEW),
    "leave one out": lambda: posterior().leave_one_out(),
    "draw": lambda: posterior().sample(KEY, NEW),
    "ep": lambda: gp().classify(X, LABELS).predict(NEW),
    "laplace": lambda: gp().classify(X, LABELS, method="laplace").predict(NEW),
    "fit": lambda: nngp.fit(gp(), X, Y).posterior.predict(NEW),
    "fit_classifier": lambda: nngp.fit_classifier(gp(), X, LABELS).classifier.predict(NEW),
}


@each("call", CALLS)
def test_a_plain_call_gives_float64_in_numpy_if_jax_cannot_hold_it(call):
    with jax.enable_x64(False):
        found = jax.tree.leaves(call())
        assert not jax.config.jax_enable_x64
    for value, expected in zip(found, jax.tree.leaves(call()), strict=True):
        assert isinstance(value, np.ndarray | np.float64) and value.dtype == np.float64
        assert isinstance(expected, jax.Array) and expected.dtype == np.float64
        assert_allclose(value, expected, rtol=1e-11, atol=1e-12)


@each("case", HARD)
def test_data_that_need_float64_get_it(case):
    x, y, lengthscale, noise = case
    new = (x[:-1] + x[1:]) / 2
    with jax.enable_x64(False):
        gp = nngp.GP(rbf(lengthscale=lengthscale).kernel)
        found = gp.condition(x, y, noise_std=noise).predict(new)
    mean, variance = textbook(x - x[0], y, new - x[0], noise, lengthscale)
    assert_allclose(found.mean, mean, atol=1e-7)
    assert_allclose(found.variance, variance, rtol=1e-3)


EVERYDAY = {
    "a noisy sine": (rbf, *sine(0)),
    "little noise": (rbf, *sine(0, 100, noise=1e-3)),
    "no noise": (matern, *sine(0, noise=0.0)),
    "a line": (matern, DENSE, 2 * DENSE + 0.01 * np.random.default_rng(0).normal(size=200)),
    "a large offset": (matern, X, 1e8 + Y),
    "a table": (matern, *people(0, 60)),
    "timestamps": (matern, SECONDS, HARD["timestamps"][1] + 0.1 * np.cos(np.arange(60) ** 2)),
}


@each("case", EVERYDAY)
def test_everyday_fits_are_those_of_float64(case, recwarn):
    prior, x, y = case
    with jax.enable_x64(False):
        found = nngp.fit(nngp.GP(prior().kernel), x, y)
        mean = found.posterior.predict(x).mean
    assert not [w for w in recwarn if "float32" in str(w.message)]
    expected = nngp.fit(nngp.GP(prior().kernel), x, y)
    assert_allclose(found.posterior.noise_std, expected.posterior.noise_std, rtol=1e-6)
    assert_allclose(mean, expected.posterior.predict(x).mean, rtol=0, atol=1e-6)
    assert found.message == expected.message


SCRIPT = """
import jax, numpy as np
before = dict(jax.config.values)
import nngp

x = 1.7e9 + np.arange(30.0)
gp = nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel)
mean = nngp.fit(gp, x, np.sin(np.arange(30) / 3)).posterior.predict(x + 0.5).mean
assert mean.dtype == np.float64 and abs(mean - np.sin((np.arange(30) + 0.5) / 3)).max() < 1e-3
assert all(jax.config.values[name] == value for name, value in before.items())
assert jax.numpy.ones(1).dtype == np.float32
"""


def test_a_fresh_process_needs_no_setting_and_has_none_changed():
    env = {name: value for name, value in os.environ.items() if name != "JAX_ENABLE_X64"}
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=env)
    assert run.returncode == 0, run.stderr


def test_a_call_that_fails_leaves_the_setting_alone():
    with jax.enable_x64(False):
        with pytest.raises(ValueError):
            gp().condition(X, Y[:-1], noise_std=0.1)
        assert jnp.ones(1).dtype == np.float32


# Under jit, grad and vmap

# Each takes a function from a number to a number, and gives a number.
TRANSFORMS = {
    "jit": lambda f, at: jax.jit(f)(at),
    "grad": lambda f, at: jax.grad(f)(at),
    "vmap": lambda f, at: jax.vmap(f)(jnp.array([at]))[0],
}


def evidence(x, y, noise):
    def at(lengthscale):
        gp = nngp.GP(rbf(lengthscale=lengthscale).kernel)
        return gp.condition(x, y, noise_std=noise).log_evidence

    return at


@each("transform", TRANSFORMS)
def test_a_transformed_call_keeps_the_callers_precision(transform):
    with jax.enable_x64(False):
        found = transform(evidence(X, Y, 0.3), 0.7)
    assert found.dtype == np.float32
    assert_allclose(found, transform(evidence(X, Y, 0.3), 0.7), rtol=1e-3)


@each("case", HARD)
def test_jit_in_float32_refuses_data_that_need_float64(case):
    x, y, lengthscale, noise = case
    with jax.enable_x64(False), pytest.raises(Exception, match="jax_enable_x64"):
        jax.jit(evidence(x, y, noise))(lengthscale).block_until_ready()


@each("transform", TRANSFORMS)
def test_a_plain_posterior_can_be_transformed_in_float32(transform):
    def both():
        models = gp().condition(X, Y, noise_std=0.3), gp().classify(X, LABELS)

        def summary(shift):
            found, classes = (model.predict(NEW + shift) for model in models)
            return (found.mean + found.variance + classes.probabilities[:, 1]).sum()

        return transform(summary, 0.1)

    with jax.enable_x64(False):
        found = both()
    assert found.dtype == np.float32
    assert_allclose(found, both(), rtol=1e-3, atol=1e-4)


@each("transform", TRANSFORMS)
@each("case", HARD)
def test_a_plain_posterior_that_needs_float64_is_not_transformed_in_float32(transform, case):
    x, y, lengthscale, noise = case
    with jax.enable_x64(False):
        posterior = nngp.GP(rbf(lengthscale=lengthscale).kernel).condition(x, y, noise_std=noise)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            transform(lambda shift: posterior.predict(x[:3] + shift).variance.sum(), 0.0)


def test_a_posterior_that_needs_float64_is_not_passed_into_jit_in_float32():
    x, y, lengthscale, noise = HARD["timestamps"]
    with jax.enable_x64(False):
        posterior = nngp.GP(rbf(lengthscale=lengthscale).kernel).condition(x, y, noise_std=noise)
        with pytest.raises(Exception, match="jax_enable_x64"):
            jax.jit(lambda p: p.predict(x[:1]).mean)(posterior).block_until_ready()


# Digits that were lost before the call

HALVES = np.arange(60) // 30
ENTRIES = {
    "kernel": lambda x: gp().kernel(x),
    "sample": lambda x: gp().sample(KEY, x, jitter=0.1),
    "condition": lambda x: gp().condition(x, HALVES, noise_std=0.1),
    "predict": lambda x: gp().condition(SECONDS, HALVES, noise_std=0.1).predict(x),
    "classify": lambda x: gp().classify(x, HALVES),
    "fit": lambda x: nngp.fit(gp(), x, HALVES),
    "fit_classifier": lambda x: nngp.fit_classifier(gp(), x, HALVES),
    "GPRegressor": lambda x: GPRegressor().fit(x, HALVES),
    "GPClassifier": lambda x: GPClassifier().fit(x, HALVES),
}


@pytest.mark.parametrize("x64", [False, True], ids=["JAX in float32", "JAX in float64"])
@each("entry", ENTRIES)
def test_timestamps_that_collapsed_in_float32_are_refused(entry, x64):
    collapsed = SECONDS.astype(np.float32)[:, None]
    for container in (np.array, jnp.asarray, pd.DataFrame):
        with jax.enable_x64(x64), pytest.raises(ValueError, match="float32"):
            entry(container(collapsed))


def test_one_collapsed_column_among_float64_ones_is_refused():
    table = pd.DataFrame({"dose": np.arange(60.0), "stamp": SECONDS.astype(np.float32)})
    with pytest.raises(ValueError, match="(?s)(?=.*stamp)(?=.*float32)"):
        ENTRIES["condition"](table)


@pytest.mark.filterwarnings("error::UserWarning")
def test_large_float32_values_that_stay_apart_are_accepted():
    daily = (1.7e9 + 86_400 * np.arange(60)).astype(np.float32)
    gp = nngp.GP(rbf(lengthscale=5e5).kernel)
    found = gp.condition(daily, HALVES, noise_std=0.1).predict(daily).mean
    assert_allclose(
        found, textbook(daily.astype(float), HALVES, daily.astype(float), 0.1, 5e5)[0], atol=1e-8
    )
