"""The Laplace approximation for a logistic likelihood."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import log_sigmoid, sigmoid
from jax.scipy import stats
from jaxtyping import Array, ArrayLike, Float

from nngp import _linalg
from nngp._blocks import compiled, map_rows, sum_over
from nngp._regression import BLOCK
from nngp._special import sqrt
from nngp._validation import as_points, in_order, is_traced, one_per_row, precision

if TYPE_CHECKING:
    from nngp._gp import GP


class ClassPrediction(NamedTuple):
    """Class probabilities and the latent functions' moments, with one column per class.

    With two classes, the first one's latent function is minus the second one's.
    """

    probabilities: Float[Array, "n classes"]
    mean: Float[Array, "n classes"]
    variance: Float[Array, "n classes"]


class Classifier(eqx.Module):
    """A Gaussian process given labels, from `GP.classify`.

    >>> gp = nngp.GP(nngp.PeriodicNetwork(nngp.Sin(), nngp.Normal(), output_std=3.0).kernel)
    >>> classifier = gp.classify([-1.0, -0.8, 0.9, 1.1], ["no", "no", "yes", "yes"])
    >>> print(classifier.classes, classifier.predict([1.0, 50.0]).probabilities[:, 1].round(2))
    ['no' 'yes'] [0.79 0.5 ]
    """

    gp: "GP"
    log_evidence: Array  #: Its Laplace approximation, summed over the latent functions.
    _x: Array
    _alphas: Float[Array, "latents n"]
    _roots: Float[Array, "latents n"]
    _factors: Float[Array, "latents n n"]
    _classes: tuple = eqx.field(static=True, default=())
    _columns: tuple | None = eqx.field(static=True, default=None)

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted: the order of a prediction's columns."""
        return np.array(self._classes[0], self._classes[1])

    def predict(self, x: ArrayLike) -> ClassPrediction:
        """Average the logistic function over each latent Gaussian, and normalise."""
        points = as_points("x", in_order(x, self._columns), self._x.shape[1])
        return _predict(self, self.gp.kernel._check(points))


def encode_labels(labels: Any, rows: int) -> tuple[tuple, Float[Array, "latents n"]]:
    """The classes with their type, and a row of ±1 for each latent function."""
    if is_traced(labels):
        raise ValueError("labels decide the number of classes: close over them, outside jit.")
    values = one_per_row("labels", _as_labels(labels), rows)
    missing = [_is_missing(value) for value in values]
    if any(missing):
        raise ValueError(
            f"labels has a missing, NaN or inf value, first in row {np.argmax(missing)}."
        )
    try:
        classes, index = np.unique(values, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"labels must be of one kind, so that they sort: {error}") from None
    classes = np.array(list(classes))
    if len(classes) < 2:
        raise ValueError(f"labels has only one class, {classes[0]}; at least two are needed.")
    if classes.dtype.kind == "f" and np.any(classes % 1):
        raise ValueError(
            "labels are continuous values, not classes. For regression, use condition."
        )
    members = index == np.arange(len(classes))[:, None]
    signs = jnp.asarray(2.0 * members[1 if len(classes) == 2 else 0 :] - 1, float)
    return (tuple(classes.tolist()), classes.dtype), signs


def _as_labels(labels: Any) -> np.ndarray:
    if np.ma.isMA(labels):
        return np.array(labels.tolist(), dtype=object)  # None where masked.
    array = np.asarray(labels)
    # Beside strings, NumPy would turn a NaN into the class "nan".
    return np.asarray(labels, dtype=object) if array.dtype.kind in "SU" else array


def _is_missing(label: Any) -> bool:
    try:
        return bool(label is None or label != label or label in (np.inf, -np.inf))
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        return True


def _curvature(gram: Array, f: Array) -> tuple[Array, Array]:
    """√W, for the likelihood's curvature W, and the factor of B = I + √W K √W."""
    root = jnp.exp((log_sigmoid(f) + log_sigmoid(-f)) / 2)
    return root, _linalg.cholesky(root[:, None] * gram * root, 1.0)


def _log_joint(gram: Array, mean: Array, signs: Array, alpha: Array) -> Array:
    shift = gram @ alpha
    return jnp.sum(log_sigmoid(signs * (mean + shift))) - alpha @ shift / 2


@jax.custom_jvp
def _mode(gram: Array, mean: Array, signs: Array) -> Array:
    """The α for which f = mean + Kα is the posterior's mode, by a damped Newton method."""

    def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        alpha, _, count = state
        f = mean + gram @ alpha
        root, factor = _curvature(gram, f)
        slope = signs * sigmoid(-signs * f) - alpha
        move = slope - root * _linalg.solve(factor, root * (gram @ slope))
        gain = slope @ gram @ move
        # Near the mode the objective is too flat to compare, and the full step is safe.
        lengths = 0.5 ** jnp.arange(12)
        heights = jax.vmap(lambda t: _log_joint(gram, mean, signs, alpha + t * move))(lengths)
        length = jnp.where(gain < 1e-3, 1.0, lengths[jnp.nanargmax(heights)])
        return alpha + length * move, abs(gain), count + 1

    def unfinished(state: tuple[Array, Array, int]) -> Array:
        return (state[1] > len(signs) * precision().eps) & (state[2] < 100)

    start = jnp.zeros_like(signs), jnp.full((), jnp.inf, signs.dtype), 0
    alpha, gain, _ = lax.while_loop(unfinished, step, start)
    return jnp.where(gain < 1e-3, alpha, jnp.nan)


@_mode.defjvp
def _mode_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # At the mode α is the likelihood's slope. Differentiate that equation, not the iteration.
    (gram, mean, _), (d_gram, d_mean, _) = primals, tangents
    alpha = _mode(*primals)
    root, factor = _curvature(gram, mean + gram @ alpha)
    return alpha, -root * _linalg.solve(factor, root * (d_gram @ alpha + d_mean))


@jax.custom_jvp
def _log_determinant(gram: Array, root: Array, factor: Array) -> Array:
    return _linalg.log_determinant(factor)


@_log_determinant.defjvp
def _log_determinant_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # d log det B = tr(B⁻¹ dB), which is cheaper than differentiating the factorisation.
    (gram, root, factor), (d_gram, d_root, _) = primals, tangents
    weights = _linalg.inverse(factor) * root
    change = root @ jnp.sum(weights * d_gram, 1) + 2 * d_root @ jnp.sum(weights * gram, 1)
    return _log_determinant(*primals), change


def laplace(gp: "GP", x: Array, signs: Array) -> tuple[Classifier, Array]:
    """The classifier, and whether every mode was found."""
    gram = gp.kernel._matrix(x)

    def one_latent(signs: Array) -> tuple[Array, ...]:
        alpha = _mode(gram, gp.mean, signs)
        root, factor = _curvature(gram, gp.mean + gram @ alpha)
        height = _log_joint(gram, gp.mean, signs, alpha)
        return height - _log_determinant(gram, root, factor) / 2, alpha, root, factor

    evidences, alphas, roots, factors = lax.map(one_latent, signs)
    classifier = Classifier(gp, evidences.sum(), x, alphas, roots, factors)
    return classifier, jnp.isfinite(evidences).all()


def _mean_sigmoid(mean: Array, variance: Array) -> Array:
    """E sigmoid(f) = P(f > ε), for logistic ε. Integrate over whichever is the narrower."""
    std, t = sqrt(variance), jnp.arange(-72, 73) / 2
    wide = jnp.maximum(std, 1.0)
    over_f = sum_over(lambda z: stats.norm.pdf(z) * sigmoid(mean + std * z), t[54:-54])
    over_noise = sum_over(lambda e: stats.logistic.pdf(e) * stats.norm.cdf((mean - e) / wide), t)
    return jnp.where(std < 1, over_f, over_noise) / 2


@compiled
def _predict(classifier: Classifier, x: Array) -> ClassPrediction:
    kernel = classifier.gp.kernel

    def moments(rows: Array) -> tuple[Array, Array]:
        cross = kernel._matrix(rows, classifier._x)

        def explained(latent: tuple[Array, Array]) -> Array:
            return jnp.sum(_linalg.forward_solve(latent[1], (cross * latent[0]).T) ** 2, axis=0)

        variance = kernel._diag(rows) - lax.map(explained, (classifier._roots, classifier._factors))
        return classifier.gp.mean + cross @ classifier._alphas.T, jnp.maximum(variance.T, 0.0)

    mean, variance = map_rows(moments, x, BLOCK // len(classifier._x))
    if mean.shape[1] == 1:
        mean, variance = jnp.hstack([-mean, mean]), jnp.hstack([variance, variance])
    odds = _mean_sigmoid(mean, variance) + precision().tiny
    return ClassPrediction(odds / odds.sum(axis=1, keepdims=True), mean, variance)
