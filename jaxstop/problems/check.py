"""Finding the faults in a user's problem or policy, most of which JAX would let pass in silence.

`check_problem` runs a sample of instances with index checks on, and turns each fault into an
`InputError` that says how to mend it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

from jaxstop._util.backend import backend
from jaxstop.core.bits import Address
from jaxstop.core.episode import draw
from jaxstop.core.objectives import Means, Objective
from jaxstop.core.params import random_params
from jaxstop.core.problem import Problem, Stage
from jaxstop.core.rollouts import rollout
from jaxstop.core.stages import scan_stages
from jaxstop.engine.runs import Fuser
from jaxstop.errors import InputError, require_count
from jaxstop.policies import Policy

_TRACER_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_DECLARE_STATIC = "Declare it with field(metadata=jaxstop.STATIC)."


def check_problem(
    problem: Problem,
    policy: Policy | None = None,
    *,
    episodes: int = 256,
    objective: Objective | None = None,
) -> None:
    """Run a problem on sample instances, and raise an `InputError` that says what is wrong with it.

    It checks that the functions can be traced and are pure, their shapes, that indices stay in
    bounds, that values are finite and that costs are not negative.

    Args:
        problem: The problem to check, which is usually a `Simulator`.
        policy: If given, it must fit the problem and give probabilities.
        episodes: How many instances to try.
        objective: If given, it must not divide by the time of a problem that takes none.
    """
    require_count("episodes", episodes)
    stages = checked_stages(problem, episodes, objective)
    if policy is not None:
        check_policy(problem, policy, stages)


def checked_stages(
    problem: Problem, episodes: int = 256, objective: Objective | None = None
) -> Stage:
    """Check a problem as `check_problem` does, and return its stages as [episodes, stages, ...]."""

    def instance(index: Any) -> Any:
        return draw(problem, Address(jnp.zeros(2, "uint32"), 0, index))[0]

    _check_shapes(problem, jax.eval_shape(instance, 0))
    _ = problem.feature_names  # which must be as many as the features

    def all_stages(index: Any) -> Stage:
        return scan_stages(problem, instance(index), lambda *seen: (None, seen[2]), None)[1]

    advice = "Declare enough `uniforms`, and count stages from 0. Steps run after `last`, too."
    stages, again = (_map_within_bounds(all_stages, np.arange(episodes), advice) for _ in range(2))
    faults = list(_value_faults(stages))
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(stages, again, strict=True)):
        faults.append(
            "The same instance gave two different results. Take all randomness from start's "
            "argument, not from numpy.random or a counter: under jit they run only once."
        )
    free = problem.overhead + stages.cost.sum(axis=1).max() == 0
    if free and objective and not jnp.isfinite(objective(Means(jnp.ones(()), jnp.zeros(())))):
        faults.append(
            "No instance takes any time, so the objective has no value. Give the stages a cost, "
            "or take the objective `reward`."
        )
    if faults:
        raise InputError("\n".join(faults))
    return stages


@contextmanager
def _explained(function: str) -> Iterator[None]:
    """Turn any error from the user's function of this name into an `InputError` with advice."""
    try:
        yield
    except InputError:
        raise
    except _TRACER_ERRORS as error:
        raise InputError(
            f"{function} needs the concrete value of a traced array. Use jnp.where in place of "
            "`if`, jnp in place of math and np, and jnp.array([...])[stage] in place of a list."
        ) from error
    except Exception as error:
        raise InputError(f"{function} raised {type(error).__name__}: {error}") from error


def _check_shapes(problem: Problem, instance: Any) -> None:
    """Check that a simulator's `start` and `step` trace, and give the right shapes and types."""
    with _explained("start"):
        state = jax.eval_shape(lambda x: problem.start(x), instance)
    with _explained("step"):
        result = jax.eval_shape(lambda *args: problem.step(*args), state, np.int32(0))
    if not (type(result) is tuple and len(result) == 2 and isinstance(result[1], Stage)):
        raise InputError("step must return a pair: the state, and Stage(features, cost, reward).")
    before, after = (jax.tree.map(_describe, tree) for tree in (state, result[0]))
    if before != after:
        raise InputError(
            f"step must keep the state's structure, shapes and dtypes: it got {before} "
            f"and returned {after}."
        )
    with _explained("Reading step's Stage"):
        stage = jax.eval_shape(lambda fields: Stage(*map(jnp.asarray, fields)), result[1])
    for name, most_axes in {"features": 1, "cost": 0, "reward": 1, "last": 0}.items():
        value = getattr(stage, name)
        if value.ndim > most_axes:
            wanted = "a scalar or a vector" if most_axes else "a scalar"
            raise InputError(
                f"Stage.{name} must be {wanted}, not of shape {value.shape}. "
                "Write step for one instance and one stage."
            )
    if stage.last.dtype != bool:
        raise InputError(f"Stage.last must be true or false, not {stage.last.dtype}.")


def _describe(leaf: jax.ShapeDtypeStruct) -> str:
    """Write an array's dtype and shape for a message, as in "float32[3]"."""
    return f"{leaf.dtype}{list(leaf.shape)}"


def _map_within_bounds(function: Callable[[Any], Any], inputs: Any, advice: str) -> Any:
    """Map a function over a first axis, and raise `InputError` with `advice` on a bad index.

    Each call traces the function anew. On a CPU, the fused engine compiles it far sooner than XLA.
    """
    checked = checkify.checkify(lambda x: function(x), checkify.index_checks)
    engine = "auto" if backend().name == "cpu" else "xla"
    fused = Fuser(lambda _, x: checked(x), engine)(None, inputs)
    # vmap fails on a checked while loop.
    error, outputs = jax.lax.map(checked, inputs) if fused is None else fused(None, inputs)
    if message := error.get():
        raise InputError(
            f"An index is out of bounds, and JAX would read the nearest entry. {advice} "
            f"({message.splitlines()[0].strip()})"
        )
    return jax.tree.map(np.asarray, outputs)


def check_policy(problem: Problem, policy: Policy, stages: Stage) -> None:
    """Check that a policy can be traced, fits the problem, and gives probabilities at `stages`."""
    name, key = type(policy).__name__, jax.random.key(0)
    policy.check_sizes(problem.stages, stages.features.shape[-1])
    for field, value in vars(policy).items():
        if isinstance(value, str) and any(leaf is value for leaf in jax.tree.leaves(policy)):
            raise InputError(f"{name}.{field} is text, so it cannot be traced. {_DECLARE_STATIC}")
    with _explained(f"{name}.prior"):
        _, _ = policy.prior()
    try:
        params = random_params(policy, key)
    except Exception as error:
        raise InputError(
            f"{name}.prior raised {type(error).__name__}: {str(error).rstrip('.')}. A field that "
            f"fixes a shape cannot be traced. {_DECLARE_STATIC}"
        ) from error

    def choices(row: Any) -> tuple[jax.Array, jax.Array]:
        go = jnp.asarray(policy.continue_probability(params, *row))
        return go, policy.answer_probabilities(params, *row)

    index = np.broadcast_to(np.arange(problem.stages), stages.last.shape)
    ran = index <= stages.last.argmax(axis=1, keepdims=True)
    with _explained(name):
        advice = f"Give {name} parameters for every stage."
        go, answers = _map_within_bounds(choices, (index[ran], stages.features[ran]), advice)
    if go.ndim != 1 or not np.all((go >= 0) & (go <= 1)):
        raise InputError(
            f"{name}.continue_probability must give one number from 0 to 1, not a logit. It gave "
            f"shape {go.shape[1:]}, with values from {go.min():g} to {go.max():g}."
        )
    if answers.ndim != 2 or (answers < 0).any() or not np.allclose(answers.sum(1), 1, atol=1e-4):
        raise InputError(f"{name}.answer_probabilities must give a vector that sums to 1.")
    jax.eval_shape(lambda: rollout(problem, policy, params, key, 1))


def _value_faults(stages: Stage) -> Iterator[str]:
    """Yield a sentence for each kind of bad value in the stages, such as NaN or a negative cost."""
    rules = {
        "Stage.features is NaN or infinite": ~np.isfinite(stages.features).all(axis=-1),
        "Stage.cost is NaN or infinite": ~np.isfinite(stages.cost),
        "Stage.cost is negative": stages.cost < 0,
        "Stage.reward is NaN or infinite": ~np.isfinite(stages.reward).all(axis=-1),
    }
    for fault, where in rules.items():
        if where.any():
            first, count = where.any(axis=0).argmax(), where.any(axis=1).sum()
            yield f"{fault} in {count} of {len(where)} instances, first at stage {first}."
