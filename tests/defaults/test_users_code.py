"""Users' functions are read as they are now, and users' arrays as they were when given."""

import gc
import weakref
from types import SimpleNamespace

import equinox as eqx
import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from default_cases import bell, textbook
from inference_cases import LABELS, NEW, X, Y, rbf
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy import stats

import nngp

KEY = jax.random.key(0)
MANY = np.random.default_rng(1).uniform(-2, 2, size=(300, 2))


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


# Variables that a function reads from outside

notebook = SimpleNamespace(ell=1.0)


@pytest.fixture(autouse=True)
def fresh_notebook():
    notebook.ell = 1.0


class Bell(nngp.Kernel):
    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum(((a - b) / notebook.ell) ** 2) / 2)


class Narrow(nngp.WeightLaw):
    def sample(self, key, width, input_dim):
        return jax.random.normal(key, (width, input_dim)) / notebook.ell

    def characteristic(self, r):
        return jnp.exp(-jnp.sum((r / notebook.ell) ** 2) / 2)

    def log_density(self, w):
        return jax.scipy.stats.norm.logpdf(w, scale=1 / notebook.ell).sum()


def waves(x):
    return jnp.sin(x / notebook.ell)


class Waves(eqx.Module):
    def __call__(self, x):
        return waves(x)


def products(a, b, ell):
    return np.sin(a / ell) @ np.sin(b / ell).T


# Each is one kernel object, with its formula.
READERS = {
    "kernel": (Bell(), bell),
    "part of a sum": (
        Bell().on([0, 1]) + rbf().kernel,
        lambda a, b, ell: bell(a, b, ell) + bell(a, b),
    ),
    "weight law": (nngp.PeriodicNetwork(nngp.Sin(), Narrow()).kernel, bell),
    "Features of a function": (nngp.Features(waves, np.sqrt(2)), products),
    "Features of a module": (nngp.Features(Waves(), np.sqrt(2)), products),
    "tangent_kernel": (
        nngp.tangent_kernel(Partial(lambda w, x: w @ waves(x), np.ones(2))),
        products,
    ),
}


@each("reader", READERS)
def test_every_call_sees_the_present_value(reader):
    kernel, formula = reader
    for ell in (0.1, 1.0, 10.0):
        notebook.ell = ell
        for x in (X, MANY):
            assert_allclose(kernel(x), formula(x, x, ell), atol=1e-12)
        assert_allclose(kernel.diag(X), np.diag(formula(X, X, ell)), atol=1e-12)
        law = stats.multivariate_normal(cov=formula(X, X, ell) + 0.25 * np.eye(30))
        assert_allclose(nngp.GP(kernel).condition(X, Y, noise_std=0.5).log_evidence, law.logpdf(Y))


def test_a_variable_may_be_an_array_that_is_replaced_or_changed_in_place():
    for array in (jnp.array, np.array):
        for ell in ([0.5, 1.0], [2.0, 0.3]):
            notebook.ell = array(ell)
            assert_allclose(Bell()(X), bell(X, X, ell), atol=1e-12)
    notebook.ell *= 2
    assert_allclose(Bell()(X), bell(X, X, [4.0, 0.6]), atol=1e-12)


def test_a_variable_may_change_only_in_its_last_digits():
    for ell in (1.0, 1.0 + 1e-9):
        notebook.ell = ell
        assert_allclose(Bell()(X), bell(X, X, ell), rtol=1e-12)


def test_a_variable_may_be_a_function():
    kernel = nngp.Features(lambda x: notebook.ell(x[0]))
    for notebook.ell, f in [(jnp.sin, np.sin), (jnp.cos, np.cos)]:
        assert_allclose(kernel(X), np.outer(f(X[:, 0]), f(X[:, 0])), atol=1e-12)


def test_fits_classifiers_and_draws_see_the_present_value():
    def answers(gp, **options):
        return [
            nngp.fit(gp, X, Y, **options).posterior.log_evidence,
            nngp.fit_classifier(gp, X, LABELS, **options).classifier.log_evidence,
            gp.classify(X, LABELS).log_evidence,
            gp.sample(KEY, X, jitter=0.01)[-1],
        ]

    for ell in (0.7, 1.4):
        notebook.ell = ell
        expected = answers(nngp.GP(rbf(lengthscale=ell).kernel), fixed=["lengthscale"])
        assert_allclose(answers(nngp.GP(Bell())), expected, atol=0.02)


def test_a_network_is_drawn_from_the_present_law():
    prior = nngp.PeriodicNetwork(nngp.Sin(), Narrow())
    for ell in (0.5, 3.0):
        notebook.ell = ell
        assert_allclose(prior.sample(KEY, 20_000, 2).kernel(NEW), bell(NEW, NEW, ell), atol=0.05)


@each("reader", READERS)
def test_a_finished_model_refuses_a_kernel_that_has_changed(reader):
    gp = nngp.GP(reader[0])
    models = gp.condition(X, Y, noise_std=0.1), gp.classify(X, LABELS)
    for model in models:
        model.predict(NEW)
    notebook.ell = 10.0
    for model in models:
        for new in (NEW, MANY):
            with pytest.raises(ValueError, match="has changed"):
                model.predict(new)


def test_every_use_of_a_fitted_posterior_refuses_a_kernel_that_has_changed():
    posterior = nngp.fit(nngp.GP(Bell()), X, Y).posterior
    notebook.ell = 10.0
    for use in (
        lambda: posterior.predict(NEW),
        lambda: posterior.predict(NEW, full_covariance=True),
        lambda: posterior.sample(KEY, NEW),
        lambda: posterior.interval(NEW),
    ):
        with pytest.raises(ValueError, match="has changed"):
            use()


def test_an_activation_is_the_function_as_it_was_given():
    first = nngp.Activation(waves)
    notebook.ell = 2.0
    for activation, ell in [(first, 1.0), (nngp.Activation(waves), 2.0)]:
        u = np.c_[NEW, np.ones(7)] / ell
        expected = (bell(u, u) - bell(u, -u)) / 2  # From sin a sin b = (cos(a-b) - cos(a+b)) / 2.
        assert_allclose(nngp.GaussianNetwork(activation).kernel(NEW), expected, atol=1e-7)


# Arrays that are changed in place


def shareable(values):
    """A copy that starts on a 64-byte boundary, so that JAX may share its memory."""
    buffer = np.zeros(np.size(values) + 8)
    start = -buffer.ctypes.data % 64 // 8
    array = buffer[start : start + np.size(values)].reshape(np.shape(values))
    array[...] = values
    return array


class WithWidths(nngp.Kernel):
    widths: np.ndarray

    def evaluate(self, a, b):
        return jnp.exp(-jnp.sum(((a - b) / self.widths) ** 2) / 2)


class Layer(eqx.Module):
    weights: np.ndarray

    def __call__(self, x):
        return jnp.tanh(self.weights * x)


def with_gain(array):
    gain = array[:1].reshape(())
    return nngp.GaussianNetwork(nngp.Activation(lambda z: gain * jnp.tanh(z))).kernel


HOLDERS = {
    "a prior's scale": lambda array: rbf(lengthscale=array).kernel,
    "a kernel's field": WithWidths,
    "Features": lambda array: nngp.Features(Layer(array)),
    "tangent_kernel": lambda array: nngp.tangent_kernel(Layer(array)),
    "Activation": with_gain,
}


@each("holder", HOLDERS)
def test_a_finished_model_does_not_follow_an_array_in_its_kernel(holder):
    array = shareable([1.0, 0.5])
    gp = nngp.GP(holder(array))
    models = gp.condition(X, Y, noise_std=0.1), gp.classify(X, LABELS)
    before = [np.array(model.predict(NEW).mean) for model in models]
    array *= 3
    for model, expected in zip(models, before, strict=True):
        for new in (NEW, np.r_[NEW, MANY]):
            assert_allclose(model.predict(new).mean[:7], expected, atol=1e-9)


def condition(x, y, noise, mean=0.0):
    return nngp.GP(rbf().kernel, mean).condition(x, y, noise_std=noise)


ROUTES = {
    "plain": condition,
    "passed to jit": jax.jit(condition),
    "read under jit": lambda *data: jax.jit(lambda mean: condition(*data, mean))(0.0),
    "read under grad": lambda *data: jax.grad(
        lambda mean: (mean, condition(*data, mean)), has_aux=True
    )(0.0)[1],
}


@each("route", ROUTES)
def test_a_finished_posterior_does_not_follow_its_data(route):
    x, y = MANY[:32], np.sin(MANY[:32, 0])
    data = [shareable(values) for values in (x, y, np.full(32, 0.1))]
    posterior = jax.block_until_ready(route(*data))
    left_out = np.array(posterior.leave_one_out()[:2])
    for array in data:
        array += 1
    assert_allclose(posterior.predict(NEW)[:2], textbook(x, y, NEW, 0.1), atol=1e-9)
    assert_allclose(posterior.leave_one_out()[:2], left_out)


def test_finished_fits_do_not_follow_their_data():
    x, y, gp = shareable(X), shareable(LABELS), nngp.GP(rbf().kernel)
    models = nngp.fit(gp, x, y)[1], nngp.fit_classifier(gp, x, y)[1], gp.classify(x, y)
    before = [np.array(model.predict(NEW).mean) for model in models]
    x += 1
    y += 1
    for model, expected in zip(models, before, strict=True):
        assert_allclose(model.predict(NEW).mean, expected)


def test_features_built_in_a_loop_leave_nothing_behind():
    def one_pass(step):
        weights = jnp.full((50, 2), 1.0 + step)

        def features(x):
            return jnp.sin(weights @ x)

        nngp.GP(nngp.Features(features)).condition(X, Y, noise_std=0.1).predict(NEW)
        return weakref.ref(features), weakref.ref(weights)

    def programs():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    one_pass(0)
    before = programs()
    references = [reference for step in range(1, 6) for reference in one_pass(step)]
    assert programs() <= before
    assert not any(reference() is not None for reference in references)


# Activations and weight laws


def deep_erf(a, b, depth, hidden_std):
    """Williams' formula, layer by layer, in 60 digits."""
    with mpmath.workdps(60):
        a, b = mpmath.mpf(a), mpmath.mpf(b)
        q, p, c = 1 + a * a, 1 + b * b, 1 + a * b
        for _ in range(depth):
            moments = [
                2 / mpmath.pi * mpmath.asin(2 * z / mpmath.sqrt((1 + 2 * u) * (1 + 2 * v)))
                for u, v, z in [(q, q, q), (p, p, p), (q, p, c)]
            ]
            q, p, c = (1 + hidden_std**2 * moment for moment in moments)
        return float(moments[2])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit, jax.vmap], ids=["plain", "jit", "vmap"])
def test_near_inputs_to_a_chaotic_network_are_right_or_refused(wrap):
    kernel = nngp.GaussianNetwork(nngp.Erf(), depth=60, hidden_std=3.0).kernel
    between = wrap(lambda x: kernel(x.ravel())[0, 1])
    assert_allclose(between(np.array([[0.3, 0.4]])), deep_erf(0.3, 0.4, 60, 3), atol=1e-6)
    try:
        found = np.asarray(between(np.array([[0.3, 0.3 + 1e-8]])))
    except (ValueError, RuntimeError) as error:
        assert "chaotic" in str(error)
    else:
        assert_allclose(found, deep_erf(0.3, 0.3 + 1e-8, 60, 3), atol=0.01)


def mean_product_of_tanhs(covariance):
    """By the trapezoidal rule, whose error falls exponentially for so smooth a function."""
    z = np.arange(-7, 7, 0.015)
    weights = 0.015 * stats.norm.pdf(z)
    (q, c), (_, p) = covariance
    second = c / np.sqrt(q) * z[:, None] + np.sqrt(max(p - c * c / q, 0)) * z
    return (weights * np.tanh(np.sqrt(q) * z)) @ np.tanh(second) @ weights


@pytest.mark.parametrize("columns", [120, 784])
def test_tanh_on_many_standardised_columns(columns):
    x = np.random.default_rng(0).normal(size=(3, columns))
    x[2] = 0.96 * x[0] + 0.28 * x[2]  # A near neighbour.
    first_layer = 1 + x @ x.T
    expected = [mean_product_of_tanhs(first_layer[np.ix_([0, j], [0, j])]) for j in range(3)]
    found = nngp.GaussianNetwork(nngp.Activation(jnp.tanh)).kernel(x)
    assert_allclose(found[0], expected, atol=1e-6)


def law(draw, characteristic):
    class Law(nngp.WeightLaw):
        def sample(self, key, width, input_dim):
            return draw(key, (width, input_dim))

        def characteristic(self, r):
            return characteristic(r)

        def log_density(self, w):
            raise NotImplementedError

    return Law()


def gaussian(r):
    return jnp.exp(-jnp.sum(r**2) / 2)


def radial_exponential(r):
    return jnp.exp(-jnp.sqrt(jnp.sum(r**2) + 1e-300))


DISAGREEING = {
    "in scale": (lambda key, shape: 1.5 * jax.random.normal(key, shape), gaussian),
    "in shape": (jax.random.cauchy, gaussian),
    "at a small scale": (
        lambda key, shape: 2e3 * jax.random.normal(key, shape),
        lambda r: gaussian(1e3 * r),
    ),
    "only in two dimensions": (jax.random.cauchy, radial_exponential),
}
AGREEING = {
    "Laplace": (jax.random.laplace, lambda r: jnp.prod(1 / (1 + r**2))),
    "Cauchy": (jax.random.cauchy, lambda r: jnp.exp(-jnp.sum(abs(r)))),
    "signs": (
        lambda key, shape: jax.random.rademacher(key, shape, float),
        lambda r: jnp.prod(jnp.cos(r)),
    ),
    "one-sided": (jax.random.exponential, lambda r: jnp.prod(1 / (1 - 1j * r)).real),
}


@each("methods", DISAGREEING)
def test_a_law_whose_methods_disagree_is_refused(methods):
    weights = law(*methods)
    for use in (
        lambda prior: prior.kernel(X),
        lambda prior: prior.sample(KEY, 10, 2),
        lambda prior: nngp.fit(nngp.GP(prior.kernel), X, Y),
    ):
        with pytest.raises(ValueError, match="disagree"):
            use(nngp.PeriodicNetwork(nngp.Sin(), weights))


@each("methods", AGREEING)
def test_a_law_whose_methods_agree_is_accepted(methods):
    found = nngp.PeriodicNetwork(nngp.Sin(), law(*methods)).kernel(NEW[:1], NEW[1:2])
    assert_allclose(found[0, 0], methods[1](NEW[0] - NEW[1]))
