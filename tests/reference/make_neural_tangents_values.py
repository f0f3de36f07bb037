"""Kernels and tangent kernels of deep networks, as neural-tangents computes them.

Usage: python make_neural_tangents_values.py

Needs neural-tangents 0.6.5, which imports only with jax 0.5.3: give it its own environment.
"""

import json
from pathlib import Path

import jax
import numpy as np
from neural_tangents import stax

jax.config.update("jax_enable_x64", True)

X = np.array([[0.3, -1.2, 0.5], [1.1, 0.4, -0.7], [-0.2, 1.0, -0.6], [2.5, 2.0, 3.0]])
SCALES = {
    "weight_std": 0.8,
    "bias_std": 0.4,
    "hidden_std": 1.3,
    "output_std": 1.7,
    "output_bias_std": 0.6,
}


def kernels(activation, depth):
    # neural-tangents divides every layer's weights by the root of its fan-in, the first included.
    stds = [SCALES["weight_std"] * X.shape[1] ** 0.5] + [SCALES["hidden_std"]] * (depth - 1)
    layers = [part for s in stds for part in (stax.Dense(1, s, SCALES["bias_std"]), activation())]
    output = stax.Dense(1, SCALES["output_std"], SCALES["output_bias_std"])
    result = stax.serial(*layers, output)[2](X, None, ("nngp", "ntk"))
    return {"kernel": result.nngp.tolist(), "ntk": result.ntk.tolist()}


if __name__ == "__main__":
    cases = [
        {"activation": name, "depth": depth, **kernels(activation, depth)}
        for name, activation in [("Erf", stax.Erf), ("ReLU", stax.Relu)]
        for depth in (1, 2, 3, 4)
    ]
    text = json.dumps({"x": X.tolist(), "scales": SCALES, "cases": cases})
    Path(__file__).with_name("neural_tangents_values.json").write_text(text + "\n")
