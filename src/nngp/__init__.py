"""Wide neural networks as Gaussian processes.

A network prior gives both finite networks, by `sample`, and their infinite limit, by `kernel`.
"""

from importlib.metadata import version

from nngp._bayes import Diagnostics, NetworkPosterior, sample_posterior
from nngp._classification import Classifier, ClassPrediction
from nngp._fitting import ClassifierFit, Fit, fit, fit_classifier
from nngp._gaussian_activations import Bump, Erf, ReLU, Step
from nngp._gaussian_network import GaussianNetwork
from nngp._gp import GP
from nngp._kernels import Kernel
from nngp._networks import FiniteNetwork
from nngp._periodic_activations import PeriodicActivation, PeriodicReLU, Sin, SinCos, Triangle
from nngp._periodic_network import PeriodicNetwork
from nngp._quadrature import Activation
from nngp._regression import Posterior, Prediction
from nngp._weights import Normal, StudentT, WeightLaw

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
    "sample_posterior",
]
