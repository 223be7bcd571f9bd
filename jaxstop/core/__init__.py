"""Rollouts, objectives and gradient estimators, in pure JAX with no files and no printing.

`problem` defines a staged computation, and `stages` walks through one instance of it. `episode`
runs one policy on one instance, with random numbers from `bits`. `rollouts` maps that over
instances, and `population` over policies too. `estimators` turns a batch of episodes into
differentiable estimates of the mean reward and time, which `objectives` turns into one number.
`radius`, `sampling_rule` and `status` bound the error of a gradient. `params` and `starts` draw,
check and initialise parameters, and `batching` keeps short batches fast on XLA.
"""

import jax  # noqa: F401

from jaxstop._util.node import register_nodes

register_nodes()
