import jax
import jax.numpy as jnp
import numpy as np
import pytest
from inference_cases import LABELS, NEW, X, Y, matern, rbf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_info, threadpool_limits

import nngp

pytestmark = pytest.mark.filterwarnings("error:The fit did not converge")
GP = nngp.GP(rbf(lengthscale=1.0).kernel)
KEY = jax.random.key(0)


class Bell(nngp.Kernel):
    width: float

    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum((a - b) ** 2) / (2 * self.width**2))


@pytest.fixture(scope="module")
def best():
    return nngp.fit(GP, X, Y)


def test_per_input_scales_reach_scikit_learns_optimum():
    theirs = GaussianProcessRegressor(1.0 * kernels.RBF([1, 1]) + kernels.WhiteKernel(0.1))
    variance, *lengthscales, noise = np.exp(theirs.fit(X, Y).kernel_.theta)
    gp, posterior, converged, _ = nngp.fit(
        nngp.GP(rbf(lengthscale=[1, 1]).kernel), X, Y, fixed="mean"
    )
    assert converged and gp.mean == 0 and gp.kernel.prior.output_bias_std == 0
    assert_allclose(posterior.log_evidence, theirs.log_marginal_likelihood_value_, atol=1e-4)
    assert_allclose(gp.kernel.prior.lengthscale, lengthscales, rtol=1e-2)
    assert_allclose(
        [gp.kernel.prior.output_std**2, posterior.noise_std**2], [variance, noise], 1e-2
    )


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e9), (-1e100, 1e101)])
def test_any_units_of_y(best, scale, offset):
    posterior = nngp.fit(GP, X, scale * Y + offset).posterior
    assert_allclose(posterior.noise_std / abs(scale), best.posterior.noise_std, rtol=1e-3)
    mean = (posterior.predict(NEW).mean - offset) / scale
    assert_allclose(mean, best.posterior.predict(NEW).mean, atol=1e-3)


@pytest.mark.parametrize(
    ("x", "noise_std"),
    [(1e-6 * X, None), (1e6 * X, None), (X + 1.7e9, None), (X, 1e-9), (X, 1e-4), (X, 10.0)],
    ids=["tiny x", "huge x", "timestamps", "no noise", "little noise", "all noise"],
)
def test_poor_starts_reach_the_same_optimum(best, x, noise_std):
    found = nngp.fit(GP, x, Y, noise_std=noise_std).posterior.log_evidence
    assert_allclose(found, best.posterior.log_evidence, atol=1e-3)


@pytest.mark.parametrize("truth", [lambda x: np.sin(x[:, 0]), lambda x: x.sum(axis=1)])
def test_noiseless_data(truth):
    posterior = nngp.fit(GP, X, truth(X)).posterior
    assert posterior.noise_std < 1e-3
    assert_allclose(posterior.predict(X / 2).mean, truth(X / 2), atol=1e-2)


def test_a_users_kernel_gains_an_amplitude_and_learns_its_floats(best):
    found = nngp.fit(nngp.GP(Bell(1.0)), X, Y)
    assert_allclose(found.posterior.log_evidence, best.posterior.log_evidence, atol=1e-4)
    assert_allclose(found.gp.kernel.kernel.width, best.gp.kernel.prior.lengthscale, rtol=1e-2)


def test_a_trend_plus_a_season():
    t = np.linspace(0, 6, 60)
    y = t + np.sin(6 * t) + 0.05 * np.random.default_rng(0).normal(size=60)
    season = rbf(lengthscale=5.0, frequency=5.7).kernel * Bell(20.0)
    gp = nngp.GP(rbf(lengthscale=4.0).kernel + season)
    kernel = nngp.fit(gp, t, y, fixed=["left.lengthscale", "width"]).gp.kernel
    assert kernel.left.prior.lengthscale == 4 and kernel.right.right.width == 20
    assert kernel.right.left.prior.lengthscale > 5
    assert_allclose(kernel.right.left.prior.frequency, 6, atol=0.05)


def test_a_finite_network_keeps_its_weights():
    net = rbf(lengthscale=1.0).sample(KEY, width=10, input_dim=2)
    result = nngp.fit(nngp.GP(net.kernel), X, Y)
    jax.tree.map(assert_array_equal, result.gp.kernel.network.parameters, net.parameters)
    before = nngp.GP(net.kernel).condition(X, Y, noise_std=Y.std() / 3)
    assert result.posterior.log_evidence > before.log_evidence
    assert result.gp.kernel.prior.lengthscale != 1


def test_fixing_everything_only_conditions():
    result = nngp.fit(GP, X, Y, noise_std=0.2, fixed=["gp", "noise_std"])
    assert result.converged
    assert result.posterior.log_evidence == GP.condition(X, Y, noise_std=0.2).log_evidence


def test_restarts_never_lose(best):
    found = nngp.fit(GP, X, Y, restarts=3, key=KEY).posterior.log_evidence
    assert found >= best.posterior.log_evidence - 1e-9


def test_restarts_find_what_no_start_from_the_data_can():
    class Hidden(nngp.Kernel):
        """Flat in its knob at the start, and the RBF kernel only when that passes 1.5."""

        knob: float = nngp.parameter()

        def evaluate(self, a, b):
            return jnp.exp(-jnp.sum((a - b) ** 2) / jnp.where(self.knob > 1.5, 2.0, 0.2))

    plain, restarted = (nngp.fit(nngp.GP(Hidden(1.0)), X, Y, restarts=n, key=KEY) for n in (0, 12))
    assert restarted.posterior.log_evidence > plain.posterior.log_evidence + 5


def test_running_out_of_steps_is_reported():
    with pytest.warns(UserWarning, match="did not converge.*max_steps=1") as caught:
        assert not nngp.fit(GP, X, Y, max_steps=1).converged
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")
def test_the_classifier_reaches_scikit_learns_optimum():
    theirs = GaussianProcessClassifier(1.0 * kernels.Matern(nu=1.5)).fit(X, LABELS)
    gp = nngp.GP(matern(lengthscale=1.0).kernel)
    result = nngp.fit_classifier(gp, X, LABELS, method="laplace", fixed=["mean"])
    assert result.converged and result.gp.mean == 0
    assert_allclose(
        result.classifier.log_evidence, theirs.log_marginal_likelihood_value_, atol=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": ["lenghtscale"]}, "lenghtscale.*lengthscale"),
        ({"fixed": ["noise_std"]}, "give its value"),
        ({"restarts": 2}, "need a key"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        nngp.fit(GP, X, Y, **options)


def test_fit_needs_a_gp_and_known_values():
    with pytest.raises(TypeError, match="nngp.GP"):
        nngp.fit(GP.kernel, X, Y)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda: nngp.fit(GP, X, Y))()


def test_fit_leaves_blas_its_threads(monkeypatch):
    def threads():
        return {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"}

    during = []
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar: during.append(threads()))
    with threadpool_limits(2, "blas"):
        nngp.fit(GP, X, Y, max_steps=50)
        assert during[0] == threads() == {2}
