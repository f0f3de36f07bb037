"""Ten-fold RMSE and negative log predictive density of each kernel on a table of numbers.

Every model learns one scale per input. Inputs are standardised within each fold, and an unnamed
index column is dropped. The table gives the mean over folds, and its standard error.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

# Name: the activation, and either the weights' degrees of freedom or the network's depth.
PERIODIC = {
    "sine, Matérn-1/2": ("Sin", 1),
    "sine, Matérn-3/2": ("Sin", 3),
    "sine, Matérn-5/2": ("Sin", 5),
    "sine, RBF": ("Sin", None),
    "triangle, Matérn-3/2": ("Triangle", 3),
    "triangle, RBF": ("Triangle", None),
}
GAUSSIAN = {
    "erf": ("Erf", 1),
    "ReLU": ("ReLU", 1),
    "step": ("Step", 1),
    "bump": ("Bump", 1),
    "erf, depth 2": ("Erf", 2),
}
MODELS = ["scikit-learn", *PERIODIC, *GAUSSIAN]


def read(path, target):
    table = pd.read_csv(path)
    table = table.loc[:, ~table.columns.str.startswith("Unnamed: ")]
    target = target or table.columns[-1]
    if target not in table:
        raise SystemExit(f"There is no column {target!r}. The columns are {list(table)}.")
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column) or column.isna().any():
            raise SystemExit(f"The column {name!r} must hold numbers, with none missing.")
    return table.drop(columns=target).to_numpy(float), table[target].to_numpy(float)


def predict(model, x, y, x_new):
    """The mean and variance of new observations."""
    ones = np.ones(x.shape[1])
    if model == "scikit-learn":
        kernel = 1.0 * kernels.Matern(ones, nu=1.5) + kernels.WhiteKernel(0.1)
        regressor = GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)
        mean, std = regressor.predict(x_new, return_std=True)
        return mean, std**2

    # Imported here so that the peer can be timed in an environment without JAX.
    import nngp

    name, setting = (PERIODIC | GAUSSIAN)[model]
    if model in PERIODIC:
        law = nngp.StudentT(setting) if setting else nngp.Normal()
        prior = nngp.PeriodicNetwork(getattr(nngp, name)(), law, lengthscale=ones)
    else:
        prior = nngp.GaussianNetwork(getattr(nngp, name)(), weight_std=ones, depth=setting)
    posterior = nngp.fit(nngp.GP(prior.kernel), x, y).posterior
    prediction = posterior.predict(x_new)
    return np.asarray(prediction.mean), np.asarray(prediction.variance + posterior.noise_std**2)


def score(model, x, y):
    """One row per fold: RMSE and negative log predictive density."""
    rows = []
    for train, test in KFold(10, shuffle=True, random_state=0).split(x):
        scale = StandardScaler().fit(x[train]).transform
        mean, variance = predict(model, scale(x[train]), y[train], scale(x[test]))
        squared = (y[test] - mean) ** 2
        surprise = (squared / variance + np.log(2 * np.pi * variance)) / 2
        rows.append([np.sqrt(squared.mean()), surprise.mean()])
    return np.array(rows)


def summary(folds, sign=""):
    mean, error = folds.mean(axis=0), folds.std(axis=0, ddof=1) / np.sqrt(len(folds))
    return " | ".join(f"{m:{sign}.3f} ± {e:.3f}" for m, e in zip(mean, error, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv")
    parser.add_argument("target", help="the name of the column to predict")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options = parser.parse_args()
    x, y = read(options.csv, options.target)
    print("| Model | RMSE | NLPD | RMSE less first row's | NLPD less first row's | Seconds |")
    print("|---|---|---|---|---|---|")
    first = None
    for model in options.models:
        start = time.perf_counter()
        folds = score(model, x, y)
        seconds = time.perf_counter() - start
        first = folds if first is None else first
        cells = f"{summary(folds)} | {summary(folds - first, '+')} | {seconds:.0f}"
        print(f"| {model} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
