"""Tables, scores and a textbook posterior, which the tests of the defaults share."""

import numpy as np
from scipy.spatial.distance import cdist

import nngp
from nngp.interop.sklearn import GPClassifier, GPRegressor


def sine(seed, n=30, noise=0.2):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 6, size=(n, 1))
    return x, np.sin(x[:, 0]) + noise * rng.normal(size=n)


def people(seed, n):
    """Age in years and income in dollars. Both matter, and the noise is 2."""
    rng = np.random.default_rng(seed)
    age, income = rng.uniform(20, 70, n), rng.uniform(20_000, 120_000, n)
    y = 25 * np.sin(age / 10) + 20 * np.tanh((income - 70_000) / 25_000)
    return np.column_stack([age, income]), y + 2 * rng.normal(size=n)


def rmse(predicted, y):
    return np.sqrt(np.mean((np.asarray(predicted) - y) ** 2))


def coverage(posterior, x, y):
    """The share of new observations that lie inside the 95% interval."""
    mean, variance = posterior.predict(x)[:2]
    return np.mean(abs(y - mean) < 1.96 * np.sqrt(variance + posterior.noise_std**2))


def bell(a, b, lengthscale=1.0):
    """The RBF kernel's matrix."""
    a, b = (np.reshape(z, (len(z), -1)) / np.asarray(lengthscale) for z in (a, b))
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


def textbook(x, y, new, noise_std, lengthscale=1.0, output_std=1.0, mean=0.0):
    """The mean and variance of f at `new`, under the RBF kernel."""
    noise_std, output_std, mean = map(np.asarray, (noise_std, output_std, mean))
    gram = output_std**2 * bell(x, x, lengthscale) + noise_std**2 * np.eye(len(x))
    cross = output_std**2 * bell(x, new, lengthscale)
    weights = np.linalg.solve(gram, cross)
    return mean + weights.T @ (y - mean), output_std**2 - np.sum(weights * cross, axis=0)


# Each learns from a kernel, x and y with no options, and returns a function of new points.


def by_fit(kernel, x, y):
    posterior = nngp.fit(nngp.GP(kernel), x, y).posterior
    return lambda new: np.asarray(posterior.predict(new).mean)


def by_regressor(kernel, x, y):
    return GPRegressor(kernel).fit(x, y).predict


def by_fit_classifier(kernel, x, labels):
    classifier = nngp.fit_classifier(nngp.GP(kernel), x, labels).classifier
    return lambda new: np.asarray(classifier.predict(new).probabilities)


def by_classifier(kernel, x, labels):
    return GPClassifier(kernel).fit(x, labels).predict_proba


REGRESSIONS = {"fit": by_fit, "GPRegressor": by_regressor}
CLASSIFICATIONS = {"fit_classifier": by_fit_classifier, "GPClassifier": by_classifier}
