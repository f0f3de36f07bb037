"""nngp with no options on raw tables, beside scikit-learn's GP and its gradient boosting.

Each figure is the mean over five splits, and ± is its standard error. A regression trains on three
quarters of the rows, and a classifier on half, or on 250 if that is fewer. scikit-learn's GP gets
standardised columns, and a Matérn-3/2 kernel with a scale for each, which starts at √d.
The peers' predictions and times are kept in .envs/defaults. Delete it to measure them again.
"""

import argparse
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import statsmodels.datasets
from sklearn import datasets, ensemble
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor, kernels
from sklearn.metrics import log_loss
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit
from sklearn.preprocessing import StandardScaler
from ten_fold import read

# Of statsmodels' sets with 45 to 1,000 rows whose target is an uncensored quantity, these are all
# that have several inputs, and the largest that has one. The last two targets are counts.
STATSMODELS = ["statecrime", "ccard", "grunfeld", "cancer", "star98"]
REGRESSIONS = ["diabetes", *STATSMODELS, "concrete"]
CLASSIFICATIONS = ["wine", "breast_cancer", "digits"]
MODELS = {
    "raw": "nngp",
    "standardised": "nngp, standardised",
    "gp": "scikit-learn's GP",
    "boosting": "gradient boosting",
}
MEMORY = joblib.Memory(Path(__file__).resolve().parents[1] / ".envs" / "defaults", verbose=0)


def load(name, csv):
    if name == "concrete":
        return read(csv, None)
    if name == "diabetes":
        return datasets.load_diabetes(return_X_y=True, scaled=False)
    if name in CLASSIFICATIONS:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    table = getattr(statsmodels.datasets, name).load_pandas()
    x = table.exog.select_dtypes("number").to_numpy(float)
    return x, table.endog.to_numpy(float).reshape(len(x), -1)[:, 0]


def estimator(model, classes, d):
    if model == "boosting":
        kind = "Classifier" if classes else "Regressor"
        return getattr(ensemble, f"GradientBoosting{kind}")(random_state=0)
    if model == "gp":
        kernel = 1.0 * kernels.Matern(np.full(d, d**0.5), nu=1.5)
        if classes:
            return GaussianProcessClassifier(kernel)
        return GaussianProcessRegressor(kernel + kernels.WhiteKernel(0.1), normalize_y=True)
    from nngp.interop.sklearn import GPClassifier, GPRegressor

    return GPClassifier() if classes else GPRegressor()


def predict(model, x, y, x_new):
    """The chances of the classes, or the mean and std of a new observation; and the seconds."""
    start = time.perf_counter()
    model.fit(x, y)
    if is_classifier(model):
        found = model.predict_proba(x_new)
    elif isinstance(model, ensemble.GradientBoostingRegressor):
        found = np.column_stack([model.predict(x_new), np.full(len(x_new), np.nan)])
    else:
        found = np.column_stack(model.predict(x_new, return_std=True))
    return found, time.perf_counter() - start


def score(model, x, y, classes):
    """For each split, the log loss and accuracy or the RMSE and coverage, and the seconds.

    The predictions come too, a regression's in units of the target's standard deviation.
    """
    splits = ShuffleSplit(5, train_size=0.75, random_state=0)
    if classes:
        splits = StratifiedShuffleSplit(5, train_size=min(len(x) // 2, 250), random_state=0)
    call = MEMORY.cache(predict) if model in ("gp", "boosting") else predict
    rows, predictions = [], []
    for train, test in splits.split(x, y):
        seen = StandardScaler().fit(x[train]).transform(x) if model in ("standardised", "gp") else x
        with warnings.catch_warnings():
            if model == "gp":  # It warns of every column that it finds irrelevant.
                warnings.simplefilter("ignore", ConvergenceWarning)
            fresh = estimator(model, classes, x.shape[1])
            found, seconds = call(fresh, seen[train], y[train], seen[test])
        if classes:
            scores = log_loss(y[test], found), np.mean(found.argmax(axis=1) == y[test])
        else:
            errors, std = np.abs(found[:, 0] - y[test]), found[:, 1]
            covered = np.nan if model == "boosting" else np.mean(errors <= 1.96 * std)
            scores = np.sqrt(np.mean(errors**2)), covered
        rows.append([*scores, seconds])
        predictions.append(found if classes else found / y.std())
    return np.array(rows), np.array(predictions)


def summary(values):
    """The mean and its standard error, to the error's second digit and at most three places."""
    mean, error = values.mean(), values.std(ddof=1) / np.sqrt(len(values))
    if np.isnan(mean):
        return ""
    places = int(np.clip(1 - np.floor(np.log10(max(error, 1e-3))), 0, 3))
    return f"{mean:,.{places}f} ± {error:,.{places}f}"


def verdict(text, met):
    return text if met else f"{text}, MISSED"


def verdicts(rows, predictions, classes):
    """nngp against each target, or a blank where a model that it needs was not run."""
    loss, covered, _ = rows["raw"].mean(axis=0)
    behind = coverage = agreement = ""
    if "gp" in rows:
        theirs = rows["gp"][:, 0].mean()
        if classes:
            behind = verdict(f"{loss - theirs:+.3f}", loss <= theirs + 0.03)
        else:
            behind = verdict(f"{loss / theirs - 1:+.1%}", loss <= 1.05 * theirs)
    if not classes:
        coverage = verdict(f"{covered:.1%}", 0.9 <= covered <= 0.98)
    if "standardised" in rows:
        gap = np.abs(predictions["raw"] - predictions["standardised"]).max()
        agreement = verdict(f"{gap:.0e}", gap <= 0.01)
    return behind, coverage, agreement


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    tables = REGRESSIONS + CLASSIFICATIONS
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--concrete", default="", help="the concrete data as CSV, target last")
    options = parser.parse_args()
    if "concrete" in options.only and not options.concrete:
        print("Skipped concrete: it needs the data (--concrete CSV).")
        options.only = [name for name in options.only if name != "concrete"]
    judged = []
    for classes, group in [(False, REGRESSIONS), (True, CLASSIFICATIONS)]:
        names = [name for name in group if name in options.only]
        if names:
            scores = ("Log loss", "Accuracy") if classes else ("RMSE", "95% coverage")
            header("Table", "Model", *scores, "Seconds")
        for name in names:
            x, y = load(name, options.concrete)
            title, rows, predictions = f"{name}, {len(x):,} × {x.shape[1]}", {}, {}
            for model in options.models:
                rows[model], predictions[model] = score(model, x, y, classes)
                *scores, seconds = rows[model].T
                line(title, MODELS[model], *map(summary, scores), f"{seconds.mean():.2f}")
                title = ""
            if "raw" in rows:
                judged.append([name, *verdicts(rows, predictions, classes)])
    if judged:
        header("Table", "Behind scikit-learn's GP", "95% coverage", "Raw against standardised")
        line("Target", "At most 5%, or 0.03 in log loss", "90 to 98%", "0.01 in chance, or y's std")
        for cells in judged:
            line(*cells)


if __name__ == "__main__":
    main()
