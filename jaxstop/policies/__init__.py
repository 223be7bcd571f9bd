"""Policy families. Their arithmetic runs on NumPy and JAX arrays alike."""

from jaxstop.policies.band import Band, RejectOnly
from jaxstop.policies.base import Hard, Params, Policy, Prior
from jaxstop.policies.grid import SigmoidGrid
from jaxstop.policies.neural import MLP, Logistic
from jaxstop.policies.threshold import Threshold

__all__ = [
    "MLP",
    "Band",
    "Hard",
    "Logistic",
    "Params",
    "Policy",
    "Prior",
    "RejectOnly",
    "SigmoidGrid",
    "Threshold",
]
