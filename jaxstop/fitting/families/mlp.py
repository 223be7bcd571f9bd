"""The family that stops on the output of a small neural network of all the inputs.

It is the `MLP` policy with a width of 8, trained as a `GradientFamily`.
"""

from functools import partial

from jaxstop.fitting.families.gradient import GradientFamily, adam_with_cosine_decay, weight_decay
from jaxstop.policies import MLP

SMALL_MLP = GradientFamily(
    partial(MLP.for_problem, width=8),
    name="mlp",
    words="MLP",
    optimizer=adam_with_cosine_decay(0.05),
    penalty=weight_decay,
    reads_stage_index=False,
)
