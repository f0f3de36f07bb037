"""A copied row is no proof that there is no noise, and an honest tie is no copy."""

import numpy as np
import pytest
from default_cases import coverage, sine, textbook
from inference_cases import matern, rbf
from numpy.testing import assert_allclose

import nngp
from nngp.interop.sklearn import GPRegressor

GP = nngp.GP(rbf().kernel)
NEW, TRUTH = sine(99, 1000)
COPIES = {
    "one row": lambda v: np.concatenate([v, v[4:5]]),
    "one row five times": lambda v: np.concatenate([v, v[[4] * 5]]),
    "a third of the rows": lambda v: np.concatenate([v, v[::3]]),
    "the whole table": lambda v: np.concatenate([v, v]),
    "one row through float32": lambda v: np.concatenate([v, v[4:5].astype(np.float32)]),
}


def on_a_grid(seed):
    """No two of these points are close, so a wiggly curve could pass through them all."""
    x = np.linspace(0, 6, 30)[:, None]
    return x, np.sin(x[:, 0]) + 0.2 * np.random.default_rng(seed).normal(size=30)


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
@pytest.mark.parametrize("prior", [rbf(), matern()], ids=["RBF", "Matern"])
def test_copies_leave_the_fit_as_it_was(prior, copy):
    gp, covered = nngp.GP(prior.kernel), []
    for seed in range(6):
        x, y = on_a_grid(seed)
        once, again = nngp.fit(gp, x, y).posterior, nngp.fit(gp, copy(x), copy(y)).posterior
        assert_allclose(again.noise_std, once.noise_std, rtol=0.02)
        assert_allclose(again.predict(NEW).mean, once.predict(NEW).mean, atol=0.01)
        assert_allclose(again.predict(NEW).std, once.predict(NEW).std, rtol=0.05)
        covered.append(coverage(again, NEW, TRUTH))
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("lengthscale", [{}, {"lengthscale": [1.0, 1.0]}], ids=["unset", "given"])
def test_a_copy_that_differs_only_in_its_id(lengthscale):
    gp, covered = nngp.GP(matern(**lengthscale).kernel), []
    new = np.c_[NEW, np.arange(1000) % 31]
    for seed in range(6):
        x, y = map(COPIES["one row"], on_a_grid(seed))
        x = np.c_[x, np.arange(31)]
        once, again = nngp.fit(gp, x[:30], y[:30]).posterior, nngp.fit(gp, x, y).posterior
        assert_allclose(again.noise_std, once.noise_std, rtol=0.25)
        covered.append(coverage(again, new, TRUTH))
    assert np.mean(covered) > 0.85


def test_a_copy_with_several_targets():
    x, y = on_a_grid(0)
    y = np.c_[y, 10 * np.cos(x[:, 0]) + np.random.default_rng(1).normal(size=30)]
    again = nngp.fit(GP, *map(COPIES["one row"], (x, y))).posterior
    assert_allclose(again.noise_std, nngp.fit(GP, x, y).posterior.noise_std, rtol=0.02)


def test_a_copy_given_to_the_regressor():
    x, y = on_a_grid(0)
    once, again = GPRegressor().fit(x, y), GPRegressor().fit(*map(COPIES["one row"], (x, y)))
    assert_allclose(
        again.predict(NEW, return_std=True), once.predict(NEW, return_std=True), atol=0.01
    )


def test_leave_one_out_has_a_row_for_each_row_given():
    x, y = on_a_grid(0)
    rows = np.r_[7, 7, np.arange(30), 2]
    once = nngp.fit(GP, x, y).posterior.leave_one_out()
    again = nngp.fit(GP, x[rows], y[rows]).posterior.leave_one_out()
    assert again.mean.shape == again.variance.shape == (33,)
    assert_allclose(again.mean, np.asarray(once.mean)[rows], atol=0.01)


def test_with_a_given_noise_every_row_counts():
    x, y = map(COPIES["the whole table"], on_a_grid(0))
    expected = textbook(x, y, NEW, 0.2)
    assert_allclose(GP.condition(x, y, noise_std=0.2).predict(NEW)[:2], expected, atol=1e-8)
    held = ["noise_std", "lengthscale", "mean"]
    result = nngp.fit(GP, x, y, noise_std=0.2, fixed=held)
    expected = textbook(x, y, NEW, 0.2, output_std=result.gp.kernel.prior.output_std)
    assert_allclose(result.posterior.predict(NEW)[:2], expected, atol=1e-8)


MEASUREMENTS = {
    "replicates": lambda rng, f: f + 0.3 * rng.normal(size=f.shape),
    "counts": lambda rng, f: rng.poisson(3 + 2 * f),
    "whole numbers": lambda rng, f: np.round(3 * f + 0.6 * rng.normal(size=f.shape)),
    "one decimal": lambda rng, f: np.round(f + 0.15 * rng.normal(size=f.shape), 1),
    "yes or no": lambda rng, f: rng.random(f.shape) < 0.5 + 0.4 * f,
}


@pytest.mark.parametrize("measure", MEASUREMENTS.values(), ids=MEASUREMENTS)
def test_honest_replicates_and_their_ties_all_count(measure):
    x = np.repeat(np.linspace(0, 6, 10), 12)
    for seed in range(3):
        y = measure(np.random.default_rng(seed), np.sin(x)).astype(float)
        gp, posterior = nngp.fit(GP, x, y)[:2]
        pooled = np.sqrt(y.reshape(10, 12).var(axis=1, ddof=1).mean())
        assert_allclose(posterior.noise_std, pooled, rtol=0.1)
        scales = gp.kernel.prior.lengthscale, gp.kernel.prior.output_std, gp.mean
        expected = textbook(x, y, NEW, posterior.noise_std, *scales)
        assert_allclose(posterior.predict(NEW)[:2], expected, atol=1e-6)


@pytest.mark.parametrize("copy", [np.array, *COPIES.values()], ids=["no copy", *COPIES])
def test_noiseless_data_are_interpolated(copy):
    x, y = sine(0, noise=0.0)
    posterior = nngp.fit(GP, copy(x), copy(y)).posterior
    assert posterior.noise_std < 1e-3
    assert_allclose(posterior.predict(x).mean, y, atol=1e-4)
    assert_allclose(posterior.predict(NEW).mean, np.sin(NEW[:, 0]), atol=1e-3)


def test_a_target_that_is_often_zero_keeps_its_zeros():
    x = np.repeat(np.arange(50.0), 4)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = np.where(rng.random(200) < 0.7, 0, rng.gamma(4, 1, 200) * (1.5 + np.sin(x / 5)))
        assert "repeated" not in nngp.fit(GP, x, y).message


def test_a_noiseless_target_does_not_cost_another_its_ties():
    x = np.repeat(np.linspace(0, 6, 50), 4)
    counts = np.random.default_rng(0).poisson(3, 200)
    assert "repeated" not in nngp.fit(GP, x, np.c_[counts, np.sin(x)]).message
