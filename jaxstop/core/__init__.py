"""Rollouts, objectives and estimators: pure JAX, with no files and no printing."""

import jax  # noqa: F401

from jaxstop._util.node import register_nodes

register_nodes()
