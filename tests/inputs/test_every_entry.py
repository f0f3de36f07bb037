"""Inputs that users really bring, at every public entry."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from inference_cases import LABELS, X, Y, matern, rbf
from numpy.testing import assert_allclose, assert_array_equal

import nngp

pytestmark = pytest.mark.filterwarnings("ignore:The best fit explains nothing")
KEY = jax.random.key(0)
PRIOR = rbf()
GP = nngp.GP(PRIOR.kernel)
WHOLE = np.round(2 * X)  # Whole numbers, which every container holds exactly.


def nuts(x, y, prior=PRIOR, width=1):
    return nngp.sample_posterior(KEY, prior, x, y, width=width, noise_std=0.1)


# Each takes x, targets that serve as labels too, and a GP, and returns an array.
LEARNING = {
    "condition": lambda x, y, gp: gp.condition(x, y, noise_std=0.1).log_evidence,
    "fit": lambda x, y, gp: nngp.fit(gp, x, y).posterior.log_evidence,
    "classify": lambda x, y, gp: gp.classify(x, y).log_evidence,
    "fit_classifier": lambda x, y, gp: nngp.fit_classifier(gp, x, y).classifier.log_evidence,
}
DENSE = LEARNING | {
    "kernel": lambda x, y, gp: gp.kernel(x),
    "sample": lambda x, y, gp: gp.sample(KEY, x, jitter=0.1),
}
TRAINED = {
    "second set": lambda new, old: GP.kernel(old, new),
    "predict": lambda new, old: GP.condition(old, Y, noise_std=0.1).predict(new).mean,
    "draw": lambda new, old: GP.condition(old, Y, noise_std=0.1).sample(KEY, new, jitter=0.1),
    "probabilities": lambda new, old: GP.classify(old, LABELS).predict(new).probabilities,
}
DIAG = {"diag": lambda x, y, gp: gp.kernel.diag(x)}
NET = {"net": lambda x, y, gp: gp.kernel.prior.sample(KEY, 10, 2)(x)}
NUTS = {"sample_posterior": lambda x, y, gp: nuts(x, y, gp.kernel.prior)}
QUICK = DENSE | DIAG | NET | {name: lambda x, y, gp, f=f: f(x, X) for name, f in TRAINED.items()}


def at(entries):
    return pytest.mark.parametrize("entry", entries.values(), ids=entries)


def nullable(array):
    return pd.DataFrame(array).convert_dtypes()


@at(QUICK)
def test_containers_give_what_float_arrays_give(entry):
    expected, integers = entry(WHOLE, 1.0 * LABELS, GP), WHOLE.astype(int)
    for container in (np.array, np.ndarray.tolist, jnp.asarray, np.float32, pd.DataFrame, nullable):
        assert_array_equal(entry(container(integers), container(LABELS), GP), expected)


@at({name: DENSE[name] for name in ("kernel", "sample", "condition", "classify")} | DIAG)
def test_a_flat_array_is_a_column_and_timestamps_are_shifted_times(entry):
    seconds = np.arange(30)
    expected = entry(seconds[:, None], LABELS[:, None], GP)
    for x in (seconds, pd.Series(seconds), 1_700_000_000 + seconds):
        assert_array_equal(entry(x, pd.Series(LABELS), GP), expected)


def test_one_point():
    assert GP.kernel([3]) == 1 and GP.kernel.diag([3]) == 1
    assert_allclose(GP.sample(KEY, [3]), jax.random.normal(KEY, (1,)))
    assert_allclose(GP.condition([3], [2], noise_std=1).predict([3])[:2], [[1], [0.5]])


@at(TRAINED)
def test_columns_go_by_name(entry):
    frame = pd.DataFrame(X, columns=["a", "b"])
    assert_array_equal(entry(frame[["b", "a"]], frame), entry(X, X))
    with pytest.raises(ValueError, match="'c'.*'b'"):
        entry(frame.rename(columns={"b": "c"}), frame)


def test_fits_remember_their_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    for model in (nngp.fit(GP, frame, Y)[1], nngp.fit_classifier(GP, frame, LABELS)[1]):
        assert_array_equal(model.predict(frame[["b", "a"]]).mean, model.predict(X).mean)


@at(QUICK | NUTS)
def test_bad_x(entry):
    holes = np.isin(np.arange(30), [4, 9])[:, None] & [False, True]
    gaps = [np.where(holes, value, X) for value in (np.nan, -np.inf, None)]
    for x in (*gaps, jnp.asarray(gaps[0]), nullable(gaps[0]), np.ma.array(X, mask=holes)):
        with pytest.raises(ValueError, match="[xy] contains NaN or inf, first in row 4"):
            entry(x, LABELS, GP)
    for x, message in [
        (X[:0], "empty"),
        (X[:, :, None], r"shape \(30, 2, 1\)"),
        (X + 1j, "real numbers"),
        (X.astype(str), "real numbers"),
        ([[1, 2], [3]], "rectangular"),
        (2**62 + WHOLE.astype(int), "too large to tell apart"),
    ]:
        with pytest.raises(ValueError, match=message):
            entry(x, LABELS, GP)


@at(LEARNING | NUTS)
def test_bad_y(entry):
    for y, message in [
        (np.where(np.arange(30) >= 4, np.nan, LABELS), "(y|labels) .*NaN.*row 4"),
        (np.where(np.arange(30) >= 4, np.inf, LABELS), "(y|labels) .*inf.*row 4"),
        (pd.Series([True, None] * 15, dtype="boolean"), "row 1"),
        (LABELS[:29], "29 value.*30 point"),
        (LABELS[:1], "1 value.*30 point"),
        (1, "1 value.*30 point"),
        (WHOLE.T, r"shape \(2, 30\)"),
        (WHOLE[:, :, None], r"shape \(30, 2, 1\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            entry(X, y, GP)


@at({name: LEARNING[name] for name in ("classify", "fit_classifier")} | NUTS)
def test_only_exact_regression_takes_several_targets(entry):
    with pytest.raises(ValueError, match=r"shape \(30, 2\)"):
        entry(X, WHOLE, GP)


def test_a_seed_is_not_a_key():
    posterior = GP.condition(X, Y, noise_std=0.1)
    for call in (
        lambda key: PRIOR.sample(key, 4),
        lambda key: PRIOR.weights.sample(key, 4, 1),
        lambda key: GP.sample(key, X),
        lambda key: posterior.sample(key, X),
        posterior.sample_function,
        lambda key: nngp.fit(GP, X, Y, restarts=1, key=key),
        lambda key: nngp.sample_posterior(key, PRIOR, X, Y, width=1, noise_std=0.1),
    ):
        for key in (0, np.random.default_rng(0), jax.random.split(KEY)):
            with pytest.raises(TypeError, match=r"jax.random.key\(0\)"):
                call(key)


@pytest.mark.parametrize("method", ["ep", "laplace"])
def test_too_many_classes_are_refused_at_once(method):
    finite = nngp.GP(PRIOR.sample(KEY, 8).kernel)
    with pytest.raises(ValueError, match="GiB"):
        GP.classify(np.arange(40_000), np.arange(40_000), method=method)
    with pytest.raises(ValueError, match="GiB.*40,000 classes"):
        finite.classify(np.arange(40_000), np.arange(40_000), method=method)


@at({name: QUICK[name] for name in [*TRAINED, "net"]})
def test_too_few_features(entry):
    with pytest.raises(ValueError, match="1 feature.* 2 are expected"):
        entry(X[:, 0], LABELS, GP)


@at(DENSE | DIAG | NET | NUTS)
def test_a_lengthscale_of_the_wrong_length(entry):
    with pytest.raises(ValueError, match="lengthscale has 3 value.* 2 feature"):
        entry(X, LABELS, nngp.GP(rbf(lengthscale=[1, 2, 3]).kernel))


@at(DENSE)
def test_a_dense_problem_beyond_memory(entry):
    with pytest.raises(ValueError, match="1,000,000 x 1,000,000.*GiB.*finite-width"):
        entry(np.arange(10**6), np.arange(10**6) % 2, GP)


def test_the_memory_limit_can_be_set(monkeypatch):
    monkeypatch.setenv("NNGP_MAX_GIB", "1e-6")
    with pytest.raises(ValueError, match="NNGP_MAX_GIB"):
        GP.kernel(X)


@at({name: DENSE[name] for name in ("kernel", "sample", "condition", "classify")} | DIAG | NET)
def test_timestamps_that_collapse_in_float32_under_jit(entry):
    stamps = 1_700_000_000 + WHOLE.astype(int)
    with jax.enable_x64(False):
        for x in (1.0 * stamps, stamps, jnp.asarray(stamps)):
            with pytest.raises(ValueError, match="float32.*jax_enable_x64"):
                jax.jit(lambda x=x: entry(x, LABELS, nngp.GP(rbf().kernel)))()


@pytest.mark.parametrize("y", [Y, 0 * Y + 1], ids=["different y", "equal y"])
def test_duplicates_without_noise(y):
    for row in range(1, 30):  # Rounding lets some of these factor without a NaN.
        x = np.where(np.arange(30)[:, None] == row, X[0], X)
        with pytest.raises(ValueError, match="singular.*Add noise"):
            nngp.GP(matern().kernel).condition(x, y, noise_std=0)
    with pytest.raises(ValueError, match="singular.*Add noise"):
        nngp.fit(GP, x, y, noise_std=0)


def test_an_evidence_that_overflows():
    with pytest.raises(ValueError, match="overflows"):
        GP.condition(X, 1e200 * Y, noise_std=0.1)


@pytest.mark.parametrize(
    ("name", "build", "values"),
    [
        ("lengthscale", lambda v: rbf(lengthscale=v), [0.0, -1.0, np.nan]),
        ("df", nngp.StudentT, [0.0, -1.0, np.nan]),
        ("output_std", lambda v: rbf(output_std=v), [-1.0, np.inf]),
        ("weight_std", lambda v: nngp.GaussianNetwork(nngp.Erf(), weight_std=v), [-1.0]),
        ("noise_std", lambda v: GP.condition(X, Y, noise_std=v), [-1.0, np.nan]),
        ("mean", lambda v: nngp.GP(GP.kernel, v), [np.nan]),
        ("width", lambda v: PRIOR.sample(KEY, v), [0, 2.5]),
    ],
)
def test_bad_parameters(name, build, values):
    for value in values:
        with pytest.raises(ValueError, match=f"{name} must.*got {value}"):
            build(value)


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda v: rbf(lengthscale=v).kernel([0, 1]), -1.0, "lengthscale must"),
        (lambda v: GP.kernel.diag(v), np.nan, "x contains NaN"),
        (jax.grad(lambda v: GP.condition([0], v, noise_std=1).log_evidence), np.nan, "y contains"),
        (
            jax.grad(lambda v: GP.condition([0, 0], [1, 2], noise_std=v).log_evidence),
            0.0,
            "singular",
        ),
    ],
    ids=["parameter", "x", "y under grad", "singular under grad"],
)
def test_errors_under_jit(function, value, message):
    with pytest.raises(Exception, match=message):
        jax.jit(function)(value).block_until_ready()
