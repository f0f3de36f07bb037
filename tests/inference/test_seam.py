"""LAPACK's side and JAX's give the same answers, and on LAPACK's a new size compiles nothing."""

import jax
import numpy as np
import pytest
from inference_cases import central_difference, matern
from numpy.testing import assert_allclose

import nngp
from nngp._inference.draws import normals
from nngp.interop.sklearn import GPClassifier, GPRegressor

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(-2, 2, size=(300, 2))
Y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.1 * np.cos(50 * X[:, 1])
GPS = {
    "function space": nngp.GP(matern().kernel, mean=0.3),
    "weight space": nngp.GP(matern().sample(KEY, 10, 2).kernel, mean=0.3),
}
both_spaces = pytest.mark.parametrize("gp", GPS.values(), ids=GPS)


def everything(gp, n):
    x, y, new = X[:n], Y[:n], X[n // 2 : n] + 0.1
    posterior = gp.condition(x, np.c_[y, -y], noise_std=np.linspace(0.1, 0.2, n))
    found = posterior.predict(new)
    classifiers = (gp.classify(x, y > 0, method=method) for method in ("ep", "laplace"))
    return [
        gp.kernel(x, new),
        gp.kernel.diag(x),
        gp.sample(KEY, x, 3, jitter=1e-6),
        posterior.log_evidence,
        (found, found.std, posterior.predict(new, full_covariance=True), posterior.leave_one_out()),
        posterior.interval(new, noise_std=0.1),
        posterior.sample(KEY, new, jitter=1e-6),
        posterior.sample_function(KEY, width=16)(new),
        [(classifier.log_evidence, classifier.predict(new)) for classifier in classifiers],
    ]


@both_spaces
def test_a_plain_call_gives_what_jit_does(gp):
    plain, traced = everything(gp, 31), jax.jit(everything, static_argnums=1)(gp, 31)
    for a, b in zip(jax.tree.leaves(plain), jax.tree.leaves(traced), strict=True):
        assert isinstance(a, jax.Array) and a.shape == b.shape
        assert_allclose(a, b, atol=1e-9)


@both_spaces
def test_a_fit_on_an_accelerator_is_the_fit_on_a_cpu(gp, monkeypatch):
    """It is imitated: there too a plain call leaves the algebra to JAX."""

    def fits():
        regression = nngp.fit(gp, X[:40], Y[:40])
        classifier = nngp.fit_classifier(gp, X[:20], X[:20, 0] > 0, fixed="lengthscale").classifier
        return regression.posterior.predict(X[40:]).mean, classifier.predict(X[40:]).probabilities

    expected = fits()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for a, b in zip(fits(), expected, strict=True):
        assert_allclose(a, b, atol=1e-3)


@both_spaces
@pytest.mark.parametrize("y", [Y, np.c_[Y, 50 * np.cos(X[:, 1]) + Y]], ids=["one", "two targets"])
def test_the_gradient_that_fit_climbs_vanishes_where_the_evidence_is_level(gp, y):
    """Enough points for several tiles, and for several blocks of features."""
    kernel = jax.tree.map(np.asarray, gp.kernel)  # So that the lengthscale counts as given.
    found = nngp.fit(nngp.GP(kernel), X, y).posterior
    leaves, tree = jax.tree.flatten((found.gp, found.noise_std))
    scales = [i for i, leaf in enumerate(leaves) if leaf.dtype == float and leaf.size <= 2]

    def evidence(steps):
        factors = dict(zip(scales, np.exp(steps), strict=True))
        gp, noise = tree.unflatten(
            [v * factors[i] if i in factors else v for i, v in enumerate(leaves)]
        )
        return gp.condition(X, y, noise_std=noise).log_evidence

    assert np.abs(central_difference(evidence, np.zeros(len(scales)))).max() < 0.1


@pytest.fixture
def compilations(caplog):
    def since():
        found = [r.message[:80] for r in caplog.records if r.message.startswith("Compiling")]
        caplog.clear()
        return found

    with jax.log_compiles():
        yield since


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")
@both_spaces
def test_a_new_size_or_scale_compiles_nothing(gp, compilations):
    def work(n):
        scaled = jax.tree.map(lambda v: np.asarray(v) * (n / 30 if v.ndim == 0 else 1), gp)
        everything(scaled, n)
        GPRegressor(gp.kernel).fit(X[:n], Y[:n]).sample_y(X[n : 2 * n])
        GPClassifier(gp.kernel).fit(X[:n], X[:n, 0] > 0).predict(X[n : 2 * n])

    work(31)
    jax.numpy.ones(12_345 + len(jax.tree.leaves(gp)))
    assert compilations()  # So we would notice one.
    work(40)
    assert not compilations()


@pytest.mark.parametrize("partitionable", [True, False])
def test_the_normal_stream_is_jaxs(partitionable):
    with jax.threefry_partitionable(partitionable):
        for key in (KEY, jax.random.key(0, impl="rbg")):
            assert_allclose(normals(key, (3, 7)), jax.random.normal(key, (3, 7)), rtol=1e-15)
