"""An Equinox network as a policy. Its arrays are the parameters."""

from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxstop


@dataclass(frozen=True)
class Network(jaxstop.Policy):
    features: int = field(metadata=jaxstop.STATIC)
    width: int = field(default=8, metadata=jaxstop.STATIC)

    def prior(self) -> jaxstop.Prior:
        arrays, _ = self._parts()
        return jaxstop.Prior(arrays, jax.tree.map(lambda leaf: jnp.full_like(leaf, 0.3), arrays))

    def continue_probability(self, params: Any, stage: Any, features: Any) -> jax.Array:
        network = eqx.combine(params, self._parts()[1])
        return jax.nn.sigmoid(network(jnp.append(4 * features - 2, stage)))

    def _parts(self) -> Any:
        inputs, key = self.features + 1, jax.random.key(0)
        return eqx.partition(eqx.nn.MLP(inputs, "scalar", self.width, 2, key=key), eqx.is_array)
