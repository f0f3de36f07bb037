"""The estimators keep scikit-learn's conventions, and the GPJax adapter keeps JAX's."""

import json
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from default_cases import bell, sine
from inference_cases import LABELS, NEW, X, Y, rbf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score

import nngp
from nngp.interop.sklearn import GPClassifier, GPRegressor

STDS = np.linspace(0.05, 0.5, 30)
TABLE = pd.DataFrame(X, columns=["dose", "weight"])
both = pytest.mark.parametrize(
    ("kind", "y"), [(GPRegressor, Y), (GPClassifier, LABELS)], ids=["regressor", "classifier"]
)


def signal(model):
    """The fitted RBF kernel, as scikit-learn writes it."""
    prior = model.gp_.kernel.prior
    return float(prior.output_std) ** 2 * RBF(np.asarray(prior.lengthscale))


def assert_predicts_as(model, kernel, alpha):
    shift = float(model.gp_.mean)
    theirs = GaussianProcessRegressor(kernel, alpha=alpha, optimizer=None).fit(X, Y - shift)
    mean, covariance = theirs.predict(NEW, return_cov=True)
    std = np.sqrt(np.diag(covariance))
    assert_allclose(model.predict(NEW, return_std=True), (mean + shift, std), atol=1e-6)
    assert_allclose(model.predict(NEW, return_cov=True)[1], covariance, atol=1e-6)

    at = X[:4]  # Here the noise is most of the spread, if it is included.
    draws, covariance = model.sample_y(at, 4000), theirs.predict(at, return_cov=True)[1]
    assert_allclose(np.cov(draws), covariance, atol=0.1 * covariance.max())


@pytest.mark.parametrize("start", [None, 0.3])
def test_a_learned_noise_is_included_as_a_white_kernel_is(start):
    model = GPRegressor(rbf().kernel, noise_std=start).fit(X, Y)
    white = WhiteKernel(float(model.posterior_.noise_std) ** 2)
    assert_predicts_as(model, signal(model) + white, 0.0)


@pytest.mark.parametrize(
    ("options", "passed", "noise"),
    [
        ({"noise_std": 0.3, "optimize": False}, {}, 0.3),
        ({"noise_std": 0.3, "fixed": ["noise_std"]}, {}, 0.3),
        ({"noise_std": STDS}, {}, STDS),
        ({}, {"noise_std": STDS}, STDS),
        ({"optimize": False}, {"noise_std": STDS}, STDS),
    ],
    ids=["no search", "fixed", "one for each row", "passed to fit", "passed with no search"],
)
def test_a_given_noise_is_left_out_as_alpha_is(options, passed, noise):
    model = GPRegressor(rbf(lengthscale=1.0).kernel, **options).fit(X, Y, **passed)
    assert_predicts_as(model, signal(model), noise**2)


def test_return_std_covers_new_observations_of_each_target():
    def two_targets(seed, n):
        x, y = sine(seed, n)
        return x, np.c_[
            y, 10 * np.cos(x[:, 0]) + 3 * np.random.default_rng([seed, 1]).normal(size=n)
        ]

    (new, truth), covered = two_targets(99, 1000), []
    for seed in range(4):
        mean, std = GPRegressor().fit(*two_targets(seed, 80)).predict(new, return_std=True)
        covered.append(np.mean(abs(truth - mean) < 1.96 * std, axis=0))
    assert_allclose(np.mean(covered, axis=0), 0.945, atol=0.04)


@pytest.mark.parametrize("routed", [False, True], ids=["params", "metadata routing"])
def test_cross_validation_splits_a_noise_for_each_row(routed):
    folds, expected = KFold(3, shuffle=True, random_state=0), []
    for train, test in folds.split(X):
        result = nngp.fit(nngp.GP(rbf().kernel), X[train], Y[train], noise_std=STDS[train])
        expected.append(r2_score(Y[test], result.posterior.predict(X[test]).mean))
    with sklearn.config_context(enable_metadata_routing=routed):
        model = GPRegressor(rbf().kernel)
        model = model.set_fit_request(noise_std=True) if routed else model
        scores = cross_val_score(model, X, Y, cv=folds, params={"noise_std": STDS})
    assert_allclose(scores, expected, atol=1e-6)
    assert model.noise_std is None


SCRIPT = """
import jax.numpy as jnp
import numpy as np
from sklearn.model_selection import cross_val_score

import nngp
from nngp.interop.sklearn import GPRegressor


class Bell(nngp.Kernel):
    width: float = 100.0

    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum((a - b) ** 2) / (2 * self.width**2))


rng = np.random.default_rng(0)
x = rng.uniform(0, 6, size=(40, 1))
y = np.sin(3 * x[:, 0]) + 0.1 * rng.normal(size=40)
model = GPRegressor(Bell(0.5), fixed=["width"])
print([cross_val_score(model, x, y, cv=2, n_jobs=jobs).tolist() for jobs in (1, 2)])
"""


def test_a_kernel_defined_in_a_script_keeps_its_fields_in_other_processes():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    one_job, two_jobs = json.loads(run.stdout)
    assert min(one_job) > 0.5
    assert_allclose(two_jobs, one_job, atol=1e-4)


@both
def test_a_second_fit_that_fails_leaves_the_first_whole(kind, y):
    model = kind().fit(TABLE, y)
    before = model.predict(TABLE)
    other = pd.DataFrame(np.c_[X, X[:, 0] ** 2], columns=["a", "b", "c"])
    for options, x, targets in [
        ({}, other, y[:-1]),
        ({}, other.where(other < 1), y),
        ({"fixed": ["no_such_scale"]}, other, y + 5),
        ({"fixed": ["no_such_scale"]}, other.to_numpy(), y + 5),
    ]:
        with pytest.raises(ValueError):
            model.set_params(**options).fit(x, targets)
        assert model.n_features_in_ == 2 and list(model.feature_names_in_) == ["dose", "weight"]
        assert_array_equal(model.predict(TABLE), before)


@both
def test_a_first_fit_that_fails_leaves_nothing(kind, y):
    model = kind(fixed=["no_such_scale"])
    with pytest.raises(ValueError):
        model.fit(TABLE, y)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        model.predict(TABLE)


@both
def test_a_search_that_is_cut_short_gives_a_convergence_warning(kind, y):
    with pytest.warns(ConvergenceWarning) as caught:
        model = kind(max_steps=1).fit(X, y)
    assert not model.converged_
    about_it = [w.category for w in caught if "converge" in str(w.message)]
    assert all(issubclass(category, ConvergenceWarning) for category in about_it)


@both
def test_features_must_have_the_names_and_the_order_of_the_fit(kind, y):
    model = kind().fit(TABLE, y)
    for table, message in [
        (TABLE[["weight", "dose"]], "same order"),
        (TABLE.assign(height=1.0), "height"),
        (TABLE[["dose"]], "weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(table)
    with pytest.warns(UserWarning, match="valid feature names"):
        assert_array_equal(model.predict(X), model.predict(TABLE))


@both
def test_an_unset_scale_is_none_and_survives_cloning(kind, y):
    def shape(model):
        return np.shape(model.fit(X, y).gp_.kernel.prior.lengthscale)

    model = kind(rbf().kernel)
    assert kind().get_params()["kernel__lengthscale"] is None
    assert shape(clone(model)) == shape(model.set_params(**model.get_params())) == (2,)
    assert model.get_params()["kernel__lengthscale"] is None
    assert shape(model.set_params(kernel__lengthscale=2.0)) == ()
    assert model.get_params()["kernel__lengthscale"] == 2.0
    assert shape(model.set_params(kernel__lengthscale=None)) == (2,)
    erf = nngp.GaussianNetwork(nngp.Erf()).kernel
    assert kind(erf).get_params()["kernel__weight_std"] is None


def test_the_gpjax_adapter_has_one_structure_for_one_kernel():
    pytest.importorskip("gpjax")
    from nngp.interop.gpjax import Kernel

    network = rbf().sample(jax.random.key(0), 8, 2)
    for kernel in (rbf().kernel, rbf(lengthscale=[1.0, 2.0]).kernel + network.kernel):
        for fixed in ([], ["lengthscale"]):
            first, second = (jax.tree.structure(Kernel(kernel, fixed=fixed)) for _ in range(2))
            assert first == second and hash(first) == hash(second)

    # A compiled function must still tell apart adapters that differ only in what they hold fixed.
    entry = jax.jit(lambda adapter: adapter(X[0], X[1]))
    for scale in (1.0, 3.0):
        adapter = Kernel(rbf(lengthscale=scale).kernel, fixed=["lengthscale"])
        assert_allclose(entry(adapter), bell(X, X, scale)[0, 1])
