"""Wide neural networks as Gaussian processes.

A network prior gives both finite networks, by `sample`, and their infinite limit, by `kernel`.
"""

from importlib.metadata import version

from nngp import _released
from nngp import nn as nn
from nngp._fitting.fit import fit, fit_classifier
from nngp._fitting.report import ClassifierFit, Fit
from nngp._inference.classification import Classifier, ClassPrediction
from nngp._inference.gp import GP
from nngp._inference.network_posterior import Diagnostics, NetworkPosterior, sample_posterior
from nngp._inference.regression import Posterior, Prediction
from nngp._kernels.features import Features
from nngp._kernels.kernel import Kernel
from nngp._model import parameter
from nngp._networks.activations import Activation, Bump, Erf, ReLU, Step
from nngp._networks.finite import FiniteNetwork
from nngp._networks.gaussian import GaussianNetwork
from nngp._networks.periodic import PeriodicNetwork
from nngp._networks.tangent import tangent_kernel
from nngp._networks.waves import PeriodicActivation, PeriodicReLU, Sin, SinCos, Triangle
from nngp._networks.weights import Normal, StudentT, WeightLaw

_released.admit_old_pickles()

__version__ = version("nngp")
__all__ = [
    "GP",
    "Activation",
    "Bump",
    "ClassPrediction",
    "Classifier",
    "ClassifierFit",
    "Diagnostics",
    "Erf",
    "Features",
    "FiniteNetwork",
    "Fit",
    "GaussianNetwork",
    "Kernel",
    "NetworkPosterior",
    "Normal",
    "PeriodicActivation",
    "PeriodicNetwork",
    "PeriodicReLU",
    "Posterior",
    "Prediction",
    "ReLU",
    "Sin",
    "SinCos",
    "Step",
    "StudentT",
    "Triangle",
    "WeightLaw",
    "fit",
    "fit_classifier",
    "parameter",
    "sample_posterior",
    "tangent_kernel",
]
