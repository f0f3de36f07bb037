import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nngp
from nngp.interop.sklearn import GPClassifier, GPRegressor

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, size=(60, 2))
Y = np.sin(X.sum(axis=1)) + 0.05 * RNG.normal(size=60)
LABELS = np.where(X[:, 0] > X[:, 1], "below", "above")
CASES = pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [(GPRegressor(), Y, "predict"), (GPClassifier(), LABELS, "predict_proba")],
    ids=["regressor", "classifier"],
)


@pytest.fixture(autouse=True)
def _float32_as_jax_starts():
    with jax.enable_x64(False):
        yield


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")  # Many of them fit noise.
@pytest.mark.parametrize(
    "estimator",
    [
        GPRegressor(),
        GPClassifier(),
        GPRegressor(noise_std=0.1, optimize=False),
        GPClassifier(method="laplace", optimize=False),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks(estimator):
    check_estimator(estimator, on_skip=None)


@CASES
def test_in_a_pipeline_under_cross_validation(estimator, y, method):
    pipeline = make_pipeline(StandardScaler(), estimator)
    found = cross_val_score(pipeline, X * [1e4, 1], y, cv=KFold(2))[1]
    x = (X - X[:30].mean(axis=0)) / X[:30].std(axis=0)
    with jax.enable_x64(True):
        gp = nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df=3)).kernel)
        if method == "predict":
            mean = nngp.fit(gp, x[:30], y[:30]).posterior.predict(x[30:]).mean
            expected = r2_score(y[30:], np.asarray(mean))
        else:
            model = nngp.fit_classifier(gp, x[:30], y[:30], method="ep").classifier
            best = np.asarray(model.predict(x[30:]).probabilities).argmax(axis=1)
            expected = np.mean(model.classes[best] == y[30:])
    assert_allclose(found, expected, atol=1e-4)


@CASES
def test_clones_and_pickles_predict_the_same_float64(estimator, y, method):
    kernel = nngp.PeriodicNetwork(nngp.Sin(), nngp.StudentT(df=3), lengthscale=0.7).kernel
    fitted = clone(estimator).set_params(kernel=kernel, restarts=1, random_state=0)
    expected = getattr(fitted.fit(X[:30], y[:30]), method)(X[30:])
    assert type(expected) is np.ndarray and expected.dtype == np.float64
    for copy in (pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(X[:30], y[:30])):
        assert_array_equal(getattr(copy, method)(X[30:]), expected)
    assert fitted.converged_ and not jax.config.jax_enable_x64


def test_without_optimising_it_is_scikit_learns_regressor():
    ours = GPRegressor(noise_std=0.1, optimize=False).fit(X[:30], Y[:30])
    theirs = GaussianProcessRegressor(kernels.Matern(nu=1.5), alpha=0.01, optimizer=None)
    theirs.fit(X[:30], Y[:30])
    for option in ({"return_std": True}, {"return_cov": True}):
        pairs = zip(ours.predict(X[30:], **option), theirs.predict(X[30:], **option), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, atol=1e-10)


def test_options_reach_the_fit():
    fitted = GPRegressor(noise_std=0.3, fixed=["noise_std"]).fit(X[:30], Y[:30])
    assert fitted.posterior_.noise_std == 0.3
    unfitted = GPClassifier(optimize=False).fit(X[:30], LABELS[:30])
    assert unfitted.gp_.kernel.prior.output_std == 1
    with pytest.warns(UserWarning, match="max_steps"):
        assert not GPClassifier(max_steps=1).fit(X[:30], LABELS[:30]).converged_


def test_refusals():
    frame = pd.DataFrame(X[:30], columns=["a", "b"])
    fitted = GPRegressor().fit(frame, Y[:30])
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match="not both"):
        fitted.predict(frame, return_std=True, return_cov=True)
    with pytest.raises(ValueError, match="give noise_std"):
        GPRegressor(optimize=False).fit(frame, Y[:30])


def test_several_targets_and_a_noise_for_each_point_are_scikit_learns():
    noise, targets = np.linspace(0.05, 0.5, 30), np.c_[Y, X[:, 0]][:30]
    ours = GPRegressor(noise_std=noise, optimize=False).fit(X[:30], targets)
    theirs = GaussianProcessRegressor(kernels.Matern(nu=1.5), alpha=noise**2, optimizer=None)
    theirs.fit(X[:30], targets)
    for option in ({"return_std": True}, {"return_cov": True}):
        pairs = zip(ours.predict(X[30:], **option), theirs.predict(X[30:], **option), strict=True)
        for found, expected in pairs:
            assert_allclose(found, expected, atol=1e-10)
    assert ours.sample_y(X[30:35], 4).shape == theirs.sample_y(X[30:35], 4).shape == (5, 2, 4)


def test_sample_y_draws_from_the_prior_and_then_the_posterior():
    estimator = GPRegressor(noise_std=0.3, optimize=False)
    prior = estimator.sample_y(X[30:33], 20_000)
    assert_allclose(np.cov(prior), kernels.Matern(nu=1.5)(X[30:33]), atol=0.04)
    mean, covariance = estimator.fit(X[:30], Y[:30]).predict(X[30:33], return_cov=True)
    draws = estimator.sample_y(X[30:33], 20_000, random_state=1)
    assert_allclose(draws.mean(axis=1), mean, atol=0.02)
    assert_allclose(np.cov(draws), covariance, atol=0.02)
    assert_array_equal(draws, estimator.sample_y(X[30:33], 20_000, random_state=1))


def test_a_grid_search_over_a_scale_scores_as_scikit_learns_does():
    lengths, folds = [0.03, 0.3, 3.0], KFold(2)
    ours = GPRegressor(noise_std=0.1, optimize=False)
    theirs = GaussianProcessRegressor(kernels.Matern(nu=1.5), alpha=0.01, optimizer=None)
    ours = GridSearchCV(ours, {"kernel__lengthscale": lengths}, cv=folds).fit(X, Y)
    theirs = GridSearchCV(theirs, {"kernel__length_scale": lengths}, cv=folds).fit(X, Y)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_estimator_.gp_.kernel.prior.lengthscale == 3.0


def test_the_scales_of_a_sum_are_parameters():
    kernel = nngp.GaussianNetwork(nngp.Erf()).kernel.on(0)
    kernel += 2.0 * nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal()).kernel
    estimator = GPClassifier(kernel).set_params(
        kernel__left__bias_std=0.1, kernel__right__lengthscale=[1, 2], kernel__right__scale=3
    )
    found = clone(estimator).get_params()
    assert found["kernel__left__bias_std"] == 0.1 and found["kernel__right__scale"] == 3
    assert found["kernel__right__lengthscale"] == [1, 2] and kernel.right.scale == 2
    with pytest.raises(ValueError, match="lengthscale must be"):
        estimator.set_params(kernel__right__lengthscale=0)
    with pytest.raises(ValueError, match="kernel__lengthscale.*kernel__right__lengthscale"):
        estimator.set_params(kernel__lengthscale=1)


def test_separate_clusters_get_confident_probabilities():
    labels, rng = np.arange(8).repeat(12), np.random.default_rng(0)
    train, test = 6 * np.eye(8)[labels] + rng.normal(size=(2, 96, 8))
    assert log_loss(labels, GPClassifier().fit(train, labels).predict_proba(test)) < 0.1
    pale = GPClassifier(method="laplace").fit(train, labels).predict_proba(test)
    assert log_loss(labels, pale) > 1


def test_a_rare_class_keeps_its_base_rate():
    train, test = np.random.default_rng(0).normal(size=(2, 120, 2))
    chances = GPClassifier().fit(train, train[:, 0] > 1.5).predict_proba(test)[:, 1]
    assert abs(chances.mean() - np.mean(test[:, 0] > 1.5)) < 0.02
