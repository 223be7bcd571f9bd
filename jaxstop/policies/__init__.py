"""Policy families. Their arithmetic runs on NumPy and JAX arrays alike."""

from jaxstop.policies.band import Band, RejectOnly
from jaxstop.policies.base import Hard, Params, Policy, Prior
from jaxstop.policies.grid import SigmoidGrid
from jaxstop.policies.logistic import Logistic
from jaxstop.policies.mlp import MLP
from jaxstop.policies.threshold import Threshold
from jaxstop.policies.value import Value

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
    "Value",
]
