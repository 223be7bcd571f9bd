"""Stepping any Optax transform, including those that keep two sets of parameters.

Schedule-free, lookahead and SAM transforms take gradients at one point, and give their answer at
another. This module hides that from `dga`, `adaptive_dga` and the online learner: a state's
`params` are always the answer, and `gradient_point` is where to differentiate.
"""

import logging
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from optax.contrib import SAMState, ScheduleFreeState, schedule_free_eval_params

from jaxstop.policies import Params

_KEEP_TWO_POINTS = ScheduleFreeState, optax.LookaheadState, SAMState


class AscentState(NamedTuple):
    """The parameters and the Optax state, for an optimiser that deploys the point it updates."""

    params: Params
    transform: optax.OptState


class TwoPointState(NamedTuple):
    """The state of an Optax optimiser that updates one point but deploys another.

    Schedule-free, lookahead and SAM optimisers do so. `params` gives the point to deploy.
    """

    moved: Any
    """What the transform's updates apply to."""
    transform: optax.OptState

    @property
    def params(self) -> Params:
        """The parameters to evaluate or deploy, such as a schedule-free transform's average."""
        params = self.moved.slow if isinstance(self.moved, optax.LookaheadParams) else self.moved
        for state in _two_point_states(self.transform):
            params = _evaluated(state, params)
        return params


Ascent: TypeAlias = AscentState | TwoPointState


def first_state(transform: optax.GradientTransformation, params: Params) -> Ascent:
    """Initialise an Optax optimiser at `params`, and return its state together with them.

    The result is a `TwoPointState` for a schedule-free, lookahead or SAM optimiser, and otherwise
    an `AscentState`.
    """
    # Only its state tells a lookahead apart, and it complains of being started on plain parameters.
    (logger := logging.getLogger("absl")).addFilter(_is_not_lookaheads)
    try:
        state = transform.init(params)
    finally:
        logger.removeFilter(_is_not_lookaheads)
    if not (found := _two_point_states(state)):
        return AscentState(params, state)
    looks_ahead = isinstance(found[0], optax.LookaheadState)
    return TwoPointState(optax.LookaheadParams(params, params) if looks_ahead else params, state)


def gradient_point(state: Ascent) -> Params:
    """Return the parameters at which an optimiser needs its next gradient.

    They may differ from those to deploy: for a lookahead optimiser, they are the fast weights.
    """
    return state[0].fast if isinstance(state[0], optax.LookaheadParams) else state[0]


def stepped(
    transform: optax.GradientTransformation, state: Ascent, gradient: Params, **of_the_loss: Any
) -> Ascent:
    """Return the state after one step of an Optax optimiser, given the gradient of a loss.

    `of_the_loss` holds the keyword arguments `value` and `value_fn`, which some optimisers also
    read.
    """
    moved, inner = state
    update = optax.with_extra_args_support(transform).update
    updates, inner = update(gradient, inner, moved, **_wanted(inner, gradient, of_the_loss))
    return type(state)(optax.apply_updates(moved, updates), inner)


def _wanted(state: optax.OptState, gradient: Params, of_the_loss: dict[str, Any]) -> dict[str, Any]:
    """Choose the extra keyword arguments for an Optax optimiser's `update`.

    Most ignore those that they do not use. Sharpness-aware minimisation (SAM) refuses them, so it
    gets only `grad_fn`.
    """
    if not any(isinstance(each, SAMState) for each in _two_point_states(state)):
        return {"grad": gradient, **of_the_loss}
    loss = of_the_loss.get("value_fn")
    return {"grad_fn": loss and (lambda params, _: jax.grad(loss)(params))}


def _is_not_lookaheads(record: logging.LogRecord) -> bool:
    """Pass every log record but Optax's warning about starting a lookahead on plain parameters."""
    return "lookahead init" not in str(record.msg)


def _two_point_states(state: optax.OptState) -> list[Any]:
    """Find the schedule-free, lookahead and SAM states within an Optax state, outermost first.

    The search goes through chains, masks and other wrappers.
    """
    leaves = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, _KEEP_TWO_POINTS))
    found = (leaf for leaf in leaves if isinstance(leaf, _KEEP_TWO_POINTS))
    return [each for outer in found for each in (outer, *_two_point_states(tuple(outer)))]


def _evaluated(state: Any, params: Params) -> Params:
    """Return the parameters to deploy, given the `state` of a schedule-free or SAM optimiser.

    They are the schedule-free average, or SAM's point before its adversarial steps. Parameters that
    a mask hides from that optimiser are left as they are in `params`.
    """

    def averaged(own: Any, y: Any) -> Any:
        return schedule_free_eval_params(state._replace(z=own), y)

    def before_the_detour(own: Any, y: Any) -> Any:
        return jnp.where(state.steps_since_sync == 0, y, own)

    if isinstance(state, ScheduleFreeState):
        kept, answer = state.z, averaged
    elif isinstance(state, SAMState) and state.cache is not None:
        kept, answer = state.cache, before_the_detour
    else:
        return params
    if hasattr(kept, "shape"):  # as under `optax.flatten`
        flat, unravel = ravel_pytree(params)
        return unravel(answer(kept.ravel(), flat))
    return jax.tree.map(
        lambda own, y: y if _is_masked(own) else answer(own, y), kept, params, is_leaf=_is_masked
    )


def _is_masked(node: Any) -> bool:
    """Tell whether a node stands for parameters that a masked transform does not manage."""
    return isinstance(node, optax.MaskedNode)
