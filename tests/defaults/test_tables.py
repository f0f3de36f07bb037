"""An ordinary table and one call, with no options, give an honest answer."""

import tracemalloc

import jax
import numpy as np
import pytest
from default_cases import CLASSIFICATIONS, REGRESSIONS, coverage, people, rmse, sine
from inference_cases import LABELS, NEW, X, Y, matern, rbf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import train_test_split

import nngp
from nngp.interop.sklearn import GPClassifier, GPRegressor

MATERN = nngp.GP(matern().kernel)


def erf(**scales):
    return nngp.GaussianNetwork(nngp.Erf(), **scales)


def split(load, size, seed):
    x, labels = load(return_X_y=True)
    return train_test_split(x, labels, train_size=size, stratify=labels, random_state=seed)


def two_columns_matter(seed, n, columns):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, columns))
    return x, np.sin(1.5 * x[:, 3]) + x[:, -1] + 0.1 * rng.normal(size=n)


# Scales


@pytest.mark.parametrize("learn", REGRESSIONS.values(), ids=REGRESSIONS)
@pytest.mark.parametrize("prior", [matern(), erf()], ids=["lengthscale", "weight_std"])
def test_age_in_years_and_income_in_dollars(learn, prior):
    new, truth = people(99, 1000)
    errors = [rmse(learn(prior.kernel, *people(seed, 150))(new), truth) for seed in range(2)]
    assert max(errors) < 2.6


def test_the_regressor_needs_no_kernel():
    new, truth = people(99, 1000)
    assert rmse(GPRegressor().fit(*people(0, 150)).predict(new), truth) < 2.6


def test_each_part_of_a_sum_is_shaped():
    new, truth = people(99, 1000)
    result = nngp.fit(nngp.GP(matern().kernel + rbf().kernel), *people(0, 150))
    assert rmse(result.posterior.predict(new).mean, truth) < 2.6


def test_unscaled_wine():
    splits = [split(load_wine, 120, seed) for seed in range(3)]
    scores = [GPClassifier().fit(x, y).score(new, truth) for x, new, y, truth in splits]
    assert np.mean(scores) > 0.95


@pytest.mark.parametrize(("seed", "columns"), [(0, 40), (1, 40), (2, 64)])
def test_two_columns_that_matter_are_found_among_many(seed, columns):
    new, truth = two_columns_matter(99, 500, columns)
    for prior in (matern(), matern(lengthscale=np.ones(columns))):
        result = nngp.fit(nngp.GP(prior.kernel), *two_columns_matter(seed, 120, columns))
        assert r2_score(truth, result.posterior.predict(new).mean) > 0.93


def test_irrelevant_columns_do_not_ruin_a_gaussian_network():
    new, truth = two_columns_matter(99, 500, 20)
    result = nngp.fit(nngp.GP(erf().kernel), *two_columns_matter(0, 120, 20))
    assert r2_score(truth, result.posterior.predict(new).mean) > 0.93


def test_irrelevant_columns_do_not_ruin_a_classifier():
    x = np.random.default_rng(0).normal(size=(650, 15))
    inside = np.hypot(x[:, 3], x[:, -1]) < 1.2
    assert GPClassifier().fit(x[:150], inside[:150]).score(x[150:], inside[150:]) > 0.88


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")
def test_a_small_wide_table_is_not_overfitted():
    covered = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(540, 15))
        y = x.sum(axis=1) / np.sqrt(15) + 0.7 * rng.normal(size=540)
        covered.append(coverage(nngp.fit(MATERN, x[:40], y[:40]).posterior, x[40:], y[40:]))
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize(("make", "name"), [(matern, "lengthscale"), (erf, "weight_std")])
@pytest.mark.parametrize(("search", "y"), [(nngp.fit, Y), (nngp.fit_classifier, LABELS)])
def test_an_unset_scale_is_shaped_and_a_given_one_keeps_its_shape(make, name, search, y):
    def learned(given, **options):
        result = search(nngp.GP(make(**given).kernel), X, y, **options)
        return getattr(result.gp.kernel.prior, name)

    assert np.shape(learned({})) == np.shape(learned({name: None})) == (2,)
    assert np.shape(learned({name: 1.0})) == ()
    assert np.shape(learned({name: [1.0, 1.0]})) == (2,)
    assert_array_equal(learned({}, fixed=[name]), 1.0)


def test_an_unset_scale_is_one_until_it_is_fitted():
    assert_array_equal(matern().kernel(X), matern(lengthscale=1.0).kernel(X))
    assert_array_equal(erf().kernel(X), erf(weight_std=1.0).kernel(X))


@pytest.mark.parametrize("frequency", [2.0, 7.0])
@pytest.mark.parametrize("spacing", ["even", "uneven"])
def test_a_clear_rhythm_is_found_from_a_poor_frequency(frequency, spacing):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        t = np.linspace(0, 20, 120) if spacing == "even" else rng.uniform(0, 20, 120)
        y = np.sin(frequency * t) + 0.2 * rng.normal(size=120)
        result = nngp.fit(nngp.GP(rbf(frequency=0.1).kernel), t, y)
        assert_allclose(abs(result.gp.kernel.prior.frequency), frequency, rtol=0.02)
        later = np.linspace(20, 24, 50)
        assert rmse(result.posterior.predict(later).mean, np.sin(frequency * later)) < 0.25


# Classes


def test_ep_is_the_default():
    assert MATERN.classify(X, LABELS).method == "ep"
    assert nngp.fit_classifier(MATERN, X, LABELS).classifier.method == "ep"
    assert GPClassifier().fit(X, LABELS).classifier_.method == "ep"


@pytest.mark.filterwarnings("error::UserWarning")
def test_laplace_is_there_for_the_asking_and_does_not_warn():
    x = np.linspace(-3, 3, 40)
    classifier = nngp.GP(rbf(output_std=100.0).kernel).classify(x, x > 0, method="laplace")
    assert classifier.method == "laplace"


def test_probabilities_on_wine():
    given, losses = nngp.GP(matern(lengthscale=8.0, output_std=20.0).kernel), []
    for seed in range(2):
        x, new, labels, truth = split(load_wine, 120, seed)
        x, new = ((z - x.mean(axis=0)) / x.std(axis=0) for z in (x, new))
        both = given.classify(x, labels), nngp.fit_classifier(MATERN, x, labels).classifier
        losses.append([log_loss(truth, each.predict(new).probabilities) for each in both])
    assert np.all(np.mean(losses, axis=0) < 0.15)


@pytest.mark.parametrize("fitted", [False, True], ids=["classify", "fit_classifier"])
def test_probabilities_on_digits(fitted):
    x, new, labels, truth = split(load_digits, 300, 0)
    if fitted:
        classifier = nngp.fit_classifier(MATERN, x, labels).classifier
    else:
        classifier = nngp.GP(matern(lengthscale=80.0, output_std=30.0).kernel).classify(x, labels)
    assert log_loss(truth, classifier.predict(new).probabilities) < 0.5


@pytest.mark.parametrize("learn", CLASSIFICATIONS.values(), ids=CLASSIFICATIONS)
@pytest.mark.parametrize("gap", [1.5, 10.0], ids=["overlapping", "separated"])
@pytest.mark.parametrize("counts", [(80, 20), (80, 15, 5), (10, 45, 5, 25, 15)], ids=str)
def test_far_from_the_data_the_classes_return_to_their_shares(learn, gap, counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    x = np.random.default_rng(0).normal(size=(100, 2)) + gap * labels[:, None]
    far = learn(matern().kernel, x, labels)(np.array([[1e12, -1e12]]))
    assert_allclose(far[0], np.array(counts) / 100, atol=0.02)


@pytest.mark.parametrize("mean", [0.0, [1.0, 0.0, -0.5]], ids=["one", "one for each class"])
def test_classify_keeps_the_mean_that_it_is_given(mean):
    labels = np.repeat([0, 1, 2], [24, 4, 2])
    far = nngp.GP(rbf().kernel, mean).classify(X, labels).predict([[1e6, 1e6]])
    own = special.ndtr(np.broadcast_to(mean, 3) / np.sqrt(2))
    assert_allclose(far.mean[0], mean, atol=1e-12)
    assert_allclose(far.probabilities[0], own / own.sum(), atol=1e-6)


@pytest.mark.parametrize("learn", CLASSIFICATIONS.values(), ids=CLASSIFICATIONS)
def test_labels_that_repeat_by_design_all_count(learn):
    cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    x = cells.repeat(20, axis=0)
    chances = learn(matern().kernel, x, x[:, 0] ^ x[:, 1])(cells)[:, 1]
    assert_allclose(chances, [0, 1, 1, 0], atol=0.05)


def test_a_table_given_twice_does_not_make_a_classifier_memorise():
    x = np.random.default_rng(0).normal(size=(580, 2))
    labels = x[:, 0] + 0.5 * np.random.default_rng(1).normal(size=580) > 0
    rows = np.tile(np.arange(80), 2)
    assert GPClassifier().fit(x[rows], labels[rows]).score(x[80:], labels[80:]) > 0.8


# Data that say nothing about the scales


@pytest.mark.parametrize(
    ("x", "y"),
    [(X, np.full(30, 5.0)), (X, np.zeros(30)), (X, np.full(30, 0.1)), (X[:1], np.array([5.0]))],
    ids=["fives", "zeros", "tenths", "one point"],
)
def test_a_constant_target_cannot_set_the_scales(x, y):
    new = np.vstack([NEW, [1e6, 1e6]])
    with pytest.warns(UserWarning, match="cannot set the scales"):
        result = nngp.fit(MATERN, x, y)
    assert not result.converged and "cannot set the scales" in result.message
    assert_allclose(result.posterior.predict(new).mean, y[0], atol=1e-8)
    assert result.posterior.predict(new).std[-1] > 0.01

    with pytest.warns(UserWarning, match="cannot set the scales"):
        model = GPRegressor().fit(x, y)
    mean, std = model.predict(new, return_std=True)
    assert not model.converged_ and std[-1] > 0.01
    assert_allclose(mean, y[0], atol=1e-8)


# Memory


def three(y):
    return np.digitize(y, [-0.5, 0.5])


JOBS = {
    "condition": lambda x, y: MATERN.condition(x, y, noise_std=0.2),
    "leave one out": lambda x, y: MATERN.condition(x, y, noise_std=0.2).leave_one_out(),
    "sample": lambda x, y: MATERN.sample(jax.random.key(0), x),
    "fit": lambda x, y: nngp.fit(MATERN, x, y, max_steps=1),
    "fit three targets": lambda x, y: nngp.fit(MATERN, x, np.c_[y, y**2, y**3], max_steps=1),
    "classify": lambda x, y: MATERN.classify(x, three(y)),
    "fit_classifier": lambda x, y: nngp.fit_classifier(MATERN, x, three(y), max_steps=1),
}


def attempt(job, n):
    """Whether the job was accepted on n points, and the most memory that it held, in GiB."""
    x, y = sine(0, n)
    tracemalloc.start()
    try:
        job(x, y)
        return True, tracemalloc.get_traced_memory()[1] / 2**30
    except ValueError as error:
        assert "NNGP_MAX_GIB" in str(error)
        return False, tracemalloc.get_traced_memory()[1] / 2**30
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize("name", JOBS)
def test_a_job_that_is_accepted_stays_within_the_limit(name, monkeypatch):
    limit = 0.02  # One matrix of 1,600 points just fits.
    monkeypatch.setenv("NNGP_MAX_GIB", str(limit))
    JOBS[name](*sine(0, 300))  # It is accepted, and what it compiles is not counted below.
    for n in (1600, 1350, 1150, 950, 800, 650, 550, 450, 300):
        accepted, peak = attempt(JOBS[name], n)
        assert peak < limit + 0.005  # A few tiles, whatever the size.
        if accepted:
            break
    if name.startswith("fit"):
        assert n < 1600


@pytest.mark.parametrize("name", ["fit", "fit_classifier"])
def test_twenty_thousand_points_are_refused_before_any_matrix_is_built(name, monkeypatch):
    monkeypatch.delenv("NNGP_MAX_GIB", raising=False)
    accepted, peak = attempt(JOBS[name], 20_000)
    assert not accepted and peak < 0.05
