import json

import jax
import mpmath
import numpy as np
import pytest
from kernel_oracles import REFERENCE, assert_close, derivatives, quick_jit

import nngp

PEER = json.loads((REFERENCE / "neural_tangents_values.json").read_text())


@pytest.mark.parametrize("case", PEER["cases"], ids=lambda c: f"{c['activation']}-{c['depth']}")
def test_against_neural_tangents(case):
    activation = getattr(nngp, case["activation"])()
    prior = nngp.GaussianNetwork(activation, depth=case["depth"], **PEER["scales"])
    kernel, ntk = quick_jit(lambda p, x: (p.kernel(x), p.ntk(x)))(prior, np.array(PEER["x"]))
    np.testing.assert_allclose(kernel, case["kernel"], rtol=1e-12)
    # Where the angle is 0, neural-tangents takes it from the root of a rounding error.
    off = ~np.eye(4, dtype=bool)
    np.testing.assert_allclose(np.asarray(ntk)[off], np.array(case["ntk"])[off], rtol=1e-12)
    np.testing.assert_allclose(np.diag(ntk), np.diag(case["ntk"]), rtol=1e-7)


def test_deep_relu_on_the_diagonal():
    prior = nngp.GaussianNetwork(nngp.ReLU(), bias_std=0, depth=5, hidden_std=2**0.5)
    x = np.array([0.3, -1.1])
    assert_close(prior.ntk.evaluate(x, x), 6 * x @ x / 2, 1e-14)
    slope, curvature = derivatives(prior.kernel, x, x)
    assert_close(slope, x / 2, 1e-14)
    assert_close(curvature, np.eye(2) / 2, 1e-14)


def test_equal_inputs_stay_together_in_a_chaotic_network():
    kernel = nngp.GaussianNetwork(nngp.Erf(), depth=200, hidden_std=10).kernel
    x = np.random.default_rng(0).normal(size=(5, 3))
    k = np.asarray(kernel(np.vstack([x, x])))
    assert_close(np.diag(k, 5), np.diag(k)[:5], 1e-14)
    assert k[0, 1] < 0.1 * k[0, 0]


def test_a_vanishing_variance_is_followed_or_refused():
    kernel = nngp.GaussianNetwork(nngp.ReLU(), bias_std=0, depth=70).kernel
    np.testing.assert_allclose(kernel([1, 2]), 2.0**-70 * np.array([[1, 2], [2, 4]]), rtol=1e-12)
    with pytest.raises(ValueError, match="below the limit of 1e-77"):
        nngp.GaussianNetwork(nngp.Step(), bias_std=0).kernel(1e-90 * np.eye(2))
    with jax.enable_x64(False), pytest.raises(Exception, match="below the limit.*float32"):
        jax.jit(kernel)(np.eye(2)).block_until_ready()


def test_a_scale_for_each_input():
    x, scales = np.array(PEER["x"]), np.array([0.5, 0.0, 2.0])
    kernel = nngp.GaussianNetwork(nngp.Erf(), weight_std=scales).kernel
    c = 1 + (x * scales) @ (x * scales).T
    norms = np.sqrt(1 + 2 * np.diag(c))
    assert_close(kernel(x), 2 / np.pi * np.arcsin(2 * c / np.outer(norms, norms)), 1e-14)
    with pytest.raises(ValueError, match="weight_std has 3 .* 1 feature"):
        kernel([1, 2, 3])


@pytest.mark.parametrize(
    ("x64", "x", "remedy"), [(True, 1e100, "Standard"), (False, 1e12, "float32")]
)
def test_inputs_that_would_overflow_are_refused(x64, x, remedy):
    with jax.enable_x64(x64), pytest.raises(ValueError, match=remedy):
        kernel = nngp.GaussianNetwork(nngp.Erf()).kernel
        jax.jit(lambda: kernel([0, x]))()


@pytest.mark.parametrize(
    ("name", "value"),
    [(name, -1.0) for name in ("bias_std", "hidden_std", "output_std", "output_bias_std")]
    + [("weight_std", -1.0), ("weight_std", np.nan), ("depth", 0), ("depth", 1.5)],
)
def test_bad_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must .*{value}"):
        nngp.GaussianNetwork(nngp.Erf(), **{name: value})


@pytest.mark.parametrize("activation", [nngp.Triangle(), nngp.Erf, jax.nn.relu])
def test_senseless_activations_are_refused(activation):
    with pytest.raises(TypeError, match=r"Erf\(\), ReLU\(\)"):
        nngp.GaussianNetwork(activation)


def test_inputs_too_close_for_a_chaotic_network_are_refused():
    kernel = nngp.GaussianNetwork(nngp.Erf(), depth=60, hidden_std=3, bias_std=0.1).kernel
    posterior = nngp.GP(kernel).condition([1.0], [0.0], noise_std=0.1)
    for call in (lambda x: kernel([1.0, *x]), lambda x: kernel([1.0], x), posterior.predict):
        with pytest.raises(ValueError, match="chaotic.*Merge them"):
            call([1 + 1e-8])

    def exact(a, b):
        q, p, c = (mpmath.mpf(0.1) ** 2 + mpmath.mpf(u) * v for u, v in ((a, a), (b, b), (a, b)))
        for _ in range(60):
            k = [
                mpmath.asin(2 * w / mpmath.sqrt((1 + 2 * u) * (1 + 2 * v))) * 2 / mpmath.pi
                for u, v, w in ((q, q, q), (p, p, p), (q, p, c))
            ]
            q, p, c = (mpmath.mpf(0.1) ** 2 + 9 * each for each in k)
        return float(k[2])

    with mpmath.workdps(50):  # Just beyond the limit, the error is within what the docs state.
        assert_close(kernel([1.0], [1 + 1e-5]), exact(1, 1 + 1e-5), 1e-3)
        assert_close(kernel([1.0], [1.5]), exact(1, 1.5), 1e-12)
    ordered = nngp.GaussianNetwork(nngp.Erf(), depth=60, bias_std=0.5).kernel([1.0, 1 + 1e-8])
    assert_close(ordered, ordered[0, 0], 1e-12)
