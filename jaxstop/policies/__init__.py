"""Policy families: parametric rules for when to stop, which run on NumPy and JAX arrays alike.

`base` defines `Policy`, and `registry` finds a family by its name. `threshold`, `grid` and `band`
read one feature. `logistic`, `mlp` and `value` combine all the features into a logit, by way of
`logit`, and `basis` holds the terms of `value`. `by_answer` joins two of one family. `words` helps
each family to describe itself. Nothing here imports JAX, so deployed policies need only NumPy.
"""

from jaxstop.policies.band import Band, RejectOnly
from jaxstop.policies.base import Hard, Params, Policy, Prior
from jaxstop.policies.by_answer import ByAnswer
from jaxstop.policies.grid import SigmoidGrid
from jaxstop.policies.logistic import Logistic
from jaxstop.policies.mlp import MLP
from jaxstop.policies.threshold import Threshold
from jaxstop.policies.value import Value

__all__ = [
    "MLP",
    "Band",
    "ByAnswer",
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
