"""The Bermudan max-call of Becker, Cheridito and Jentzen, "Deep Optimal Stopping" (2019).

It pays the dearest of some assets less the strike, today or on one of nine later dates.
"""

from typing import Any

import jax
import jax.numpy as jnp

import jaxstop

SPOT, STRIKE, INTEREST, DIVIDEND, VOLATILITY, YEARS, DATES = 100, 100, 0.05, 0.1, 0.2, 3, 9
PUBLISHED = {2: 13.90, 5: 26.16}


def problem(assets: int) -> jaxstop.Simulator:
    gap = YEARS / DATES
    drift = (INTEREST - DIVIDEND - VOLATILITY**2 / 2) * gap

    def start(uniforms: jax.Array) -> Any:
        noise = 2**0.5 * jax.lax.erf_inv(2 * uniforms.reshape(DATES, assets) - 1)
        return drift + VOLATILITY * gap**0.5 * noise, jnp.zeros(assets)

    def step(state: Any, date: Any) -> tuple[Any, jaxstop.Stage]:
        moves, returns = state
        dearest_first = -jnp.sort(-returns)
        payoff = jnp.maximum(SPOT * jnp.exp(dearest_first[0]) - STRIKE, 0)
        shown = jnp.append(4 * dearest_first, 3 * date / DATES - 1.5)
        state = moves, returns + moves[jnp.minimum(date, DATES - 1)]
        return state, jaxstop.Stage(shown, 0.0, jnp.exp(-INTEREST * gap * date) * payoff)

    names = [*(f"return_{rank + 1}" for rank in range(assets)), "lateness"]
    return jaxstop.Simulator(
        start, step, stages=DATES + 1, uniforms=DATES * assets, feature_names=names
    )
