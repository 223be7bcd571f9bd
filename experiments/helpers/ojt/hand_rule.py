"""A rule for when not to ask that was set by hand: what the learned agent has to beat."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxstop import ojt


@dataclass(frozen=True)
class HandRule(ojt.Agent):
    """After three opening questions, ask about a query only if few points are more uncertain."""

    def question(self, view: ojt.View) -> jax.Array:
        uncertainty = view.model.uncertainty(view.belief)
        above = view.mean(uncertainty > uncertainty[view.query], view.in_pool)
        opening = (view.belief.labels != ojt.NONE).sum() < 3
        rare = above <= 1.5 * view.questions_left / (view.queries_left + 1)
        return jnp.where(opening | rare, view.query, ojt.NONE)
