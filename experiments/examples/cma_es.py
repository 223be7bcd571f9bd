"""evosax's CMA-ES as an optimiser."""

from typing import Any, NamedTuple

import jax
from evosax.algorithms import CMA_ES

import jaxstop


class State(NamedTuple):
    params: Any
    search: Any


def optimizer(value: Any, population: int = 32, std: float = 1.0) -> jaxstop.Optimizer:
    def strategy(params: Any) -> tuple[Any, Any]:
        cma = CMA_ES(population_size=population, solution=params)
        return cma, cma.default_params.replace(std_init=std)

    def init(params: Any) -> State:
        cma, settings = strategy(params)
        return State(params, cma.init(jax.random.key(0), params, settings))

    def step(state: State, key: jax.Array) -> tuple[State, jax.Array]:
        (cma, settings), keys = strategy(state.params), jax.random.split(key, 3)
        candidates, search = cma.ask(keys[0], state.search, settings)
        values = jax.vmap(value, (0, None))(candidates, keys[1])
        search, _ = cma.tell(keys[2], candidates, -values, search, settings)
        return State(cma.get_mean(search), search), values.mean()

    return jaxstop.Optimizer(init, step)
