"""Loops over the stages of one instance, in sequence or all in parallel.

Episodes, checks and logs all call a problem's `step` through here. It converts each `Stage` to
float arrays, zeroes those past the instance's end, and picks the kind of loop that suits the
engine.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop._util.backend import full_precision
from jaxstop.core.problem import Problem, Stage
from jaxstop.engine.tracing import tracing_for_threads

MOST_STAGES_TO_UNROLL = 8


def scan_stages(
    problem: Problem,
    instance: Any,
    visit: Callable[[Any, Any, Stage], tuple[Any, Any]],
    carry: Any,
    stages: int | None = None,
) -> tuple[Any, Any]:
    """Run an instance's stages in order, folding `visit` over them as `jax.lax.scan` would.

    Args:
        problem: The staged computation.
        instance: What `problem.draw` gave.
        visit: `(carry, index, stage) → (carry, output)`. Stages past the instance's end are zeros.
        carry: The first carry.
        stages: How many to run, if not all of the problem's.

    Returns:
        The last carry, and the outputs stacked on a first axis of stages.
    """
    count = problem.stages if stages is None else stages

    def advance(loop: Any, index: Any) -> tuple[Any, Any]:
        state, ended, carry = loop
        state, stage = problem.step(state, index)
        final = index == count - 1
        last = final if final is np.True_ else ended | stage.last | final
        carry, output = visit(carry, index, _in_floats(stage, ended, last))
        return (state, last, carry), output

    with full_precision():
        first = (state := problem.start(instance)), np.False_, carry
        if count > MOST_STAGES_TO_UNROLL and tracing_for_threads() and _only_reads(problem, state):
            # A thread has little memory on the chip, so a gradient reads the stages again.
            # `unroll` only tells the engine's cost model that XLA would take no loop here.
            advance = jax.checkpoint(advance, prevent_cse=False)
            loop, outputs = jax.lax.scan(advance, first, jnp.arange(count), unroll=count)
        else:
            loop, outputs = over_stages(advance, first, count)
    return loop[-1], outputs


def all_stages(problem: Problem, instance: Any, count: int) -> Stage:
    """Run an instance's first `count` stages, and stack them on a first axis.

    Stages past the instance's end are zeros. They are computed in parallel, with no loop, unless a
    stage changes the state.
    """
    index = jnp.arange(count)
    with full_precision():
        state = problem.start(instance)
        if not _only_reads(problem, state):
            _, stages = scan_stages(problem, instance, lambda _, __, x: (None, x), None, count)
            return stages

        def look(index: Any) -> Stage:
            stage = problem.step(state, index)[1]
            return _in_floats(stage, False, stage.last)

        stages = jax.vmap(look)(index)
    end = jnp.where(stages.last, index, count - 1).min()
    return jax.vmap(_in_floats)(stages, index > end, index >= end)


def _only_reads(problem: Problem, state: Any) -> bool:
    """Tell whether the problem's `step` returns its state unchanged, as a table's does."""
    step = jax.make_jaxpr(lambda state, index: problem.step(state, index)[0])(state, 0).jaxpr
    return step.outvars == step.invars[:-1] and not step.effects


def over_stages(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, count: int
) -> tuple[Any, Any]:
    """Scan `step(carry, index)` over the indices below `count`, unrolled if there are few."""
    if count > MOST_STAGES_TO_UNROLL:
        return jax.lax.scan(step, carry, jnp.arange(count))
    # With constant indices the whole episode fuses into one kernel; scan(unroll=True) does not.
    outputs = []
    for index in range(count):
        carry, output = step(carry, np.int32(index))
        outputs.append(output)
    return carry, jax.tree.map(lambda *leaves: jnp.stack(leaves), *outputs)


def _in_floats(stage: Stage, ended: Any, last: Any) -> Stage:
    """Convert a stage to floats, with vectors of features and rewards, or to zeros if `ended`."""
    features, cost, reward = (jnp.where(ended, 0.0, jnp.asarray(x, float)) for x in stage[:3])
    return Stage(jnp.atleast_1d(features), cost, jnp.atleast_1d(reward), last)
