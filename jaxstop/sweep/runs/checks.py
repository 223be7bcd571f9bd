"""Finding what is wrong with a configuration before any run of it is trained.

`Study` and `Runner` call these once for each shape, so that a mistake is a clear error and not a
failed compilation.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import Tracer

from jaxstop.core.params import float_params
from jaxstop.core.rollouts import expectation
from jaxstop.errors import InputError
from jaxstop.policies import Policy
from jaxstop.policies.registry import name_of
from jaxstop.problems.check import check_problem
from jaxstop.runtime.policy_file import encode_policy
from jaxstop.sweep.spec.parts.own import failure
from jaxstop.sweep.spec.recipe import Recipe


def check_recipe(recipe: Recipe) -> None:
    """Raise `InputError` if a configuration's problem and policy are faulty or do not fit together.

    Built-in problems and policies are only traced by JAX. A user's own are also run, which takes a
    second or so.
    """
    problem = recipe.problem(recipe.data.splits[0])
    if _is_own(recipe.part("problem").function):
        check_problem(problem, objective=recipe.objective())
    for corner in _corners(recipe):
        recipe.varied(corner).policy(problem)
    policy = recipe.policy(problem)
    try:
        if _is_own(type(policy)):
            check_problem(problem, policy)
        mean = policy.prior().mean
        jax.eval_shape(lambda: expectation(problem, policy, mean, jax.random.key(0), 1))
    except InputError as error:
        name = name_of(type(policy))
        raise InputError(f"the policy {name!r} does not suit the problem. {error}") from error
    if _is_own(type(policy)):
        encode_policy(fitted := recipe.part("problem").fitted(recipe.data, policy, mean))
        try:
            fitted.in_words()
            policy.conditions_by_stage(fitted.params, fitted.inputs())
        except Exception as error:
            raise failure(f"describing {type(policy).__name__} in words", error) from error


def first_state_shapes(recipe: Recipe, numbers: dict[str, Any]) -> Any:
    """Return the shapes and dtypes of a configuration's initial optimiser state, by tracing it.

    `numbers` are the float settings that vary between runs. It also checks that a step is well
    formed, except for plain Adam, plain SGD and the built-in population methods.
    """
    part = recipe.part("optimizer")
    usual = part.has_population or getattr(part, "transform", None) in ("adam", "sgd")

    def first_step(split: Any, numbers: Any) -> Any:
        varied = recipe.varied(numbers)
        problem = varied.problem(split)
        policy = varied.policy(problem)
        _check_static_fields(policy)
        optimizer = varied.optimizer(problem, policy)
        start = float_params(policy.prior().mean)
        try:
            state = optimizer.init(start)
            if part.arguments or not usual:  # tracing a step takes as long again
                stepped, values = jax.lax.scan(optimizer.step, state, jax.random.key(0)[None])
                shapes = (jax.tree.map(jnp.shape, x) for x in (stepped.params, start))
                if jnp.shape(values) != (1,) or next(shapes) != next(shapes):
                    raise TypeError("its step must give a state with `params`, and one value")
        except InputError:
            raise
        except Exception as error:
            raise failure("the optimizer", error) from error
        return state

    return jax.eval_shape(first_step, recipe.data.splits[0], numbers)


def _check_static_fields(policy: Policy) -> None:
    """Refuse a policy in which a `STATIC` field has been given a traced value."""
    for field in fields(policy):
        if field.metadata.get("static") and isinstance(getattr(policy, field.name), Tracer):
            raise InputError(
                f"{type(policy).__name__}.{field.name} is STATIC, so it cannot take floats that "
                "vary. Take STATIC away, or list whole numbers."
            )


def _is_own(code: Any) -> bool:
    """Tell whether a function or a class is a user's, and not a built-in policy family's."""
    module = getattr(code, "__module__", None) or ""
    return code is not None and not module.startswith("jaxstop.policies.")


def _corners(recipe: Recipe) -> Iterator[dict[str, Any]]:
    """Yield combinations of extreme values of the policy's varied float settings, to validate.

    In training these settings are JAX tracers, so the policy cannot check them. Each is tried at
    each end of its range, with all the others at their opposite ends.
    """
    ends = {key: recipe.spec.ends(key) for key in recipe.spec.traced if key.startswith("policy.")}
    for key in ends:
        for side in (0, 1):
            yield {other: pair[side if other == key else 1 - side] for other, pair in ends.items()}
