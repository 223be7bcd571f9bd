"""The family that stops on a weighted sum of all the inputs.

It is the `Logistic` policy, trained as a `GradientFamily`.
"""

from jaxstop.fitting.families.gradient import GradientFamily, adam_with_cosine_decay, weight_decay
from jaxstop.policies import Logistic

LOGISTIC = GradientFamily(
    Logistic, optimizer=adam_with_cosine_decay(0.15), penalty=weight_decay, reads_stage_index=False
)
