"""What a fit tells its user: a table to read, and any reason not to take it at its word."""

import sys
import warnings
from typing import Any, NamedTuple

import numpy as np

from nngp._fitting.leaves import leaves_of
from nngp._fitting.search import REACH, Peak
from nngp._inference.classification import Classifier
from nngp._inference.gp import GP
from nngp._inference.regression import Posterior
from nngp._inputs.tables import NUMBERS, Columns
from nngp._saving import saved_by_name

BY_CHANCE = 3.0  # What a kernel can gain in log evidence by fitting pure noise.
MOST_SHOWN = 12  # Values of one scale. Of more, those that matter most are shown.


@saved_by_name
class Fit(NamedTuple):
    """The result of `fit`, in the units of x and y. Print it to see what was learned."""

    gp: GP  #: With the learned scales and mean.
    posterior: Posterior  #: Given the data. It has the learned `noise_std`.
    converged: bool  #: Whether the search stopped at a peak.
    message: str  #: Why it stopped, what it chose, and any reason to doubt the result.

    def __str__(self) -> str:
        posterior, noise = self.posterior, np.asarray(self.posterior.noise_std)
        by_row = noise.shape[:1] > (1,)
        rows = _scales(self.gp, posterior._columns, posterior._x)
        rows.append(("noise_std", "", "as given for each row" if by_row else _numbers(noise)))
        rows.append(("log evidence", "", f"{posterior.log_evidence:.1f}"))
        if posterior._y is not None:
            distinct = posterior._y if posterior._rows is None else posterior._y[posterior._rows]
            others = posterior.leave_one_out()
            mean, variance = (
                np.reshape(each, distinct.shape) for each in map(np.asarray, others[:2])
            )
            spread = np.sqrt(variance + (noise[:, None] if noise.ndim == 1 else noise) ** 2)
            share = np.mean(abs(distinct - mean) <= 1.96 * spread)
            rows.append(("leave-one-out", "", f"{share:.0%} of rows are in their 95% interval"))
        return _table(rows, self.message)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:  # In a notebook.
        printer.text(str(self))


@saved_by_name
class ClassifierFit(NamedTuple):
    """The result of `fit_classifier`. Print it to see what was learned."""

    gp: GP  #: With the learned scales, and the means that give the classes their shares.
    classifier: Classifier  #: Given the labels.
    converged: bool  #: Whether the search stopped at a peak.
    message: str  #: Why it stopped, what it chose, and any reason to doubt the result.

    def __str__(self) -> str:
        classifier = self.classifier
        rows = _scales(self.gp, classifier._columns, classifier._x)
        rows.append(("classes", "", ", ".join(map(str, classifier.classes))))
        rows.append(("log evidence", "", f"{classifier.log_evidence:.1f}"))
        return _table(rows, self.message)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:  # In a notebook.
        printer.text(str(self))


def _scales(gp: GP, columns: Columns, x: Any) -> list[tuple[str, str, str]]:
    """A row for each number that plays a part, and for each column of a scale."""
    rows, leaves = [], [leaf for leaf in leaves_of(gp) if leaf.learnable]
    for leaf in leaves:
        values, power = np.asarray(leaf.value), leaf.movement.power if leaf.movement else 0
        places = np.arange(len(columns))[slice(None) if leaf.columns is None else [*leaf.columns]]
        if not values.any() or (leaf.names[-1] == "hidden_std" and values == 1):
            continue
        if leaf.names[0] != "kernel" or values.size != len(places) or not (power or values.ndim):
            rows.append((leaf.label(), "", _numbers(values)))
            continue
        shown = np.arange(values.size)
        if values.size > MOST_SHOWN and x is not None:
            lengths = abs(values.ravel()) ** (1 / (power or 1))
            shown = np.sort(np.argsort(lengths / (np.std(x, axis=0)[places] + 1e-300))[:MOST_SHOWN])
        for i in shown:
            name, kind = columns[places[i]]
            unit = {1: " days", -1: " per day"}.get(int(power), "") * (kind != NUMBERS)
            column = f"column {places[i]}" * (len(columns) > 1) if name is None else str(name)
            rows.append(
                (leaf.label() if i == shown[0] else "", column, _numbers(values.flat[i]) + unit)
            )
        if len(shown) < values.size:
            rows.append(("", "", f"and {values.size - len(shown)} columns that matter less"))
    return rows


def _numbers(values: Any) -> str:
    """Three digits, with no exponent below ten million."""
    rounded = (float(f"{value:.3g}") for value in np.ravel(values))
    return ", ".join(f"{v:,.0f}" if 999 < abs(v) < 1e7 else f"{v:.3g}" for v in rounded)


def _table(rows: list[tuple[str, str, str]], message: str) -> str:
    first, second = (max(len(row[i]) for row in rows) for i in (0, 1))
    lines = (f"{a:{first}}  {b:{second}}{'  ' * (second > 0)}{c}" for a, b, c in rows)
    return "\n".join([*lines, message])


def verdict(peak: Peak, gain: float, baseline: str) -> str:
    """Warn of each doubt, and return the fit's message. `gain` is over the `baseline`."""
    doubts: list[Warning] = []
    # scikit-learn's users filter for its own kind of UserWarning.
    unfinished = getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", UserWarning)
    if not peak.converged:
        advice = "Raise max_steps, try restarts, or start elsewhere."
        doubts.append(unfinished(f"The fit did not converge. {peak.message} {advice}"))
    if peak.at_bounds:
        doubts.append(
            unfinished(
                f"The fit rests on a bound: {', '.join(peak.at_bounds)} moved by a factor of "
                f"{REACH:.0e}, and would go further. Hold it with `fixed`, fit again from this "
                "result, or try a kernel that suits the data better."
            )
        )
    if gain < BY_CHANCE:
        doubts.append(
            UserWarning(
                f"The best fit explains nothing beyond {baseline}: its log evidence differs by "
                f"only {gain:+.1f}. If you expect a pattern, try another kernel, or more data."
            )
        )
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=4)
    return " ".join([peak.message] * peak.converged + [str(doubt) for doubt in doubts])
