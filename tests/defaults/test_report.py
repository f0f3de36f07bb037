"""Answers that a person can read: a printed fit, and an interval for a new observation."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from default_cases import people, sine, textbook
from inference_cases import NEW, X, Y, matern, rbf
from numpy.testing import assert_allclose
from scipy import stats

import nngp

GP = nngp.GP(rbf().kernel)
PEOPLE, SPENDING = people(0, 60)
TABLE = pd.DataFrame(PEOPLE, columns=["age", "income"])


def shows(result, word, value):
    """Whether a printed line has that word, and that number to two figures or so."""
    for line in str(result).lower().splitlines():
        numbers = re.findall(r"-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?", line.replace("−", "-"))
        close = (abs(float(n.replace(",", "")) / value - 1) < 0.05 for n in numbers)
        if re.search(rf"\b{word}", line) and any(close):
            return True
    return False


@pytest.mark.parametrize(
    ("prior", "name"), [(matern(), "lengthscale"), (nngp.GaussianNetwork(nngp.Erf()), "weight_std")]
)
@pytest.mark.parametrize(
    ("search", "y"), [(nngp.fit, SPENDING), (nngp.fit_classifier, SPENDING > 0)]
)
def test_a_printed_fit_shows_each_scale_beside_its_column(prior, name, search, y):
    result = search(nngp.GP(prior.kernel), TABLE, y)
    age, income = getattr(result.gp.kernel.prior, name)
    assert shows(result, "age", age) and shows(result, "income", income)
    assert shows(result, "log evidence", result[1].log_evidence)
    assert len(str(result).splitlines()) < 25 and "Array(" not in str(result)


def test_a_printed_fit_shows_the_noise_and_how_well_it_covers():
    result = nngp.fit(nngp.GP(matern().kernel), TABLE, SPENDING)
    left_out, noise = result.posterior.leave_one_out(), result.posterior.noise_std
    share = np.mean(abs(SPENDING - left_out.mean) < 1.96 * np.sqrt(left_out.variance + noise**2))
    assert shows(result, "noise", noise)
    assert shows(result, "leave-one-out", 100 * share) or shows(result, "leave-one-out", share)


def test_the_parts_of_a_sum_are_printed_with_their_own_columns():
    k = matern().kernel
    result = nngp.fit(nngp.GP(k.on(["income"]) + k.on([0])), TABLE, SPENDING)
    for name, part in [("income", result.gp.kernel.left), ("age", result.gp.kernel.right)]:
        assert shows(result, name, np.ravel(part.kernel.prior.lengthscale)[0])


class Linear(nngp.Kernel):
    def evaluate(self, a, b):
        return a @ b


FITS = {
    "an array": lambda: nngp.fit(GP, X, Y),
    "one column": lambda: nngp.fit(GP, *sine(0)),
    "two targets": lambda: nngp.fit(GP, X, np.c_[Y, Y**2]),
    "a noise for each row": lambda: nngp.fit(GP, X, Y, noise_std=np.linspace(0.1, 0.2, 30)),
    "a copied row": lambda: nngp.fit(GP, np.r_[X, X[:1]], np.r_[Y, Y[:1]]),
    "a kernel of one's own": lambda: nngp.fit(nngp.GP(Linear()), X, Y),
    "a network": lambda: nngp.fit(nngp.GP(rbf().sample(jax.random.key(0), 16, 2).kernel), X, Y),
}


@pytest.mark.filterwarnings("ignore:The best fit explains nothing")
@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_any_fit_prints(fit):
    text = str(fit()).lower()
    assert all(word in text for word in ("noise", "log evidence", "leave-one-out"))


def test_a_printed_fit_states_its_doubts():
    with pytest.warns(UserWarning):
        result = nngp.fit(GP, X, np.ones(30))
    assert "cannot set the scales" in " ".join(str(result).split())


def normal_interval(level, y, old_noise, new_noise):
    mean, variance = textbook(X, y, NEW, old_noise)
    return stats.norm.interval(level, mean, np.sqrt(variance + new_noise**2))


def test_an_interval_includes_the_noise():
    posterior = GP.condition(X, Y, noise_std=0.3)
    assert_allclose(posterior.interval(NEW), normal_interval(0.95, Y, 0.3, 0.3))
    assert_allclose(posterior.interval(NEW, 0.5), normal_interval(0.5, Y, 0.3, 0.3))
    assert_allclose(jax.jit(posterior.interval)(NEW), normal_interval(0.95, Y, 0.3, 0.3))


@pytest.mark.parametrize("noise", [0.0, 1.0, np.linspace(0.1, 0.7, 7)], ids=["none", "one", "each"])
@pytest.mark.parametrize("old", [0.3, np.linspace(0.1, 0.3, 30)], ids=["one", "each"])
def test_an_interval_takes_the_noise_of_the_new_observations(old, noise):
    found = GP.condition(X, Y, noise_std=old).interval(NEW, level=0.9, noise_std=noise)
    assert_allclose(found, normal_interval(0.9, Y, old, noise))


def test_with_a_noise_for_each_row_an_interval_asks_for_the_new_ones():
    posterior = GP.condition(X, Y, noise_std=np.linspace(0.1, 0.3, 30))
    for new in (NEW, X):
        with pytest.raises(ValueError, match="noise_std"):
            posterior.interval(new)


def test_each_target_has_an_interval_with_its_own_noise():
    low, high = GP.condition(X, np.c_[Y, -Y], noise_std=[[0.1, 0.5]]).interval(NEW)
    assert_allclose([low[:, 0], high[:, 0]], normal_interval(0.95, Y, 0.1, 0.1))
    assert_allclose([low[:, 1], high[:, 1]], normal_interval(0.95, -Y, 0.5, 0.5))


@pytest.mark.parametrize("level", [95, 1.0, -0.5, np.nan])
def test_a_level_lies_between_zero_and_one(level):
    with pytest.raises(ValueError, match="level"):
        GP.condition(X, Y, noise_std=0.3).interval(NEW, level)


def test_intervals_from_a_fitted_table_cover_what_they_claim():
    (new, truth), covered = people(99, 1000), []
    new = pd.DataFrame({"income": new[:, 1], "age": new[:, 0]})
    for seed in range(5):
        x, y = people(seed, 100)
        result = nngp.fit(nngp.GP(matern().kernel), pd.DataFrame(x, columns=TABLE.columns), y)
        low, high = result.posterior.interval(new, 0.95)
        covered.append(np.mean((low < truth) & (truth < high)))
    assert 0.90 < np.mean(covered) < 0.98
