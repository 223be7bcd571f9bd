"""Finding what is wrong with a configuration before any run of it is trained.

`Study` does this for each shape, so that a mistake is a clear error and not a failed compilation.
Shapes mostly share their parts, and each part is examined only once.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.core import Tracer

from jaxstop.core.estimators import exact_sum
from jaxstop.core.params import float_params, keys_as_numbers
from jaxstop.core.rollouts import expectation
from jaxstop.core.starts import stuck_at_the_mean
from jaxstop.errors import InputError
from jaxstop.optim.transforms import TwoPointState
from jaxstop.policies import Policy
from jaxstop.policies.registry import name_of
from jaxstop.problems.check import check_policy, checked_stages
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.policy_file import encode_policy
from jaxstop.sweep.runs.programs import program_digest, stand_in_value
from jaxstop.sweep.spec.parts.own import failure
from jaxstop.sweep.spec.recipe import Recipe

Found = TypeVar("Found")

_READS = {
    "problem": ("problem",),
    "policy": ("problem", "policy"),
    "objective": ("objective",),
    "optimizer": ("problem", "policy", "optimizer"),
}
"""For each part, the sections whose settings can change how it is traced."""
_MEANINGS = ("feature", "above", "low", "high")
"""The settings of the built-in families that say what their parameters stand for."""


class Checker:
    """A checker of a study's configurations, which remembers what it has found of their parts."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Any] = {}
        self.programs: dict[str, set[str]] = {}
        """By section, or variant of one: the digests of a user's own parts, as traced."""
        self.has_two_points = False
        """Whether any Optax transform gives its answer at another point than it takes gradients."""
        self.has_stuck_start = False
        """Whether `stuck` has found any parameter that must start at random."""

    def check(self, recipe: Recipe) -> Any:
        """Raise `InputError` if a configuration's parts are faulty or do not fit together.

        Built-in parts are only traced by JAX. A user's own problem and policy are also run, which
        takes a second or so.

        Returns:
            The shapes and dtypes of its optimiser's state, with PRNG keys as integers.
        """
        if _is_own(recipe.part("problem").function):
            self._stages(recipe)
        self._once("policy", recipe.shape(*_READS["policy"]), partial(self._check_policy, recipe))
        part = recipe.part("optimizer")
        if part.batch == 0 and not (recipe.data.finite and part.estimate() is exact_sum):
            raise InputError(
                "optimizer.batch = 0 means every training instance, which takes a table or a "
                'cascade, and the estimator "exact_sum". Give a number of instances.'
            )
        state = self._once("state", recipe.shape(""), partial(first_state_shapes, recipe))
        parts = jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, TwoPointState))
        self.has_two_points |= any(isinstance(each, TwoPointState) for each in parts)
        for section in recipe.spec.own_sections:
            find = partial(program_digest, recipe, section)
            digest = self._once(f"digest of {section}", recipe.shape(*_READS[section]), find)
            name = recipe.spec.qualified(f"{section}.kind").replace(".kind", "", 1)
            self.programs.setdefault(name, set()).add(digest)
        return state

    def stuck(self, recipe: Recipe) -> Any:
        """Return the mask of parameters that must start at random to get a gradient, or None."""
        problem = recipe.problem(recipe.data.splits[0])
        find = partial(stuck_at_the_mean, problem, recipe.policy(problem))
        mask = self._once("stuck", recipe.shape(*_READS["policy"]), find)
        self.has_stuck_start |= mask is not None
        return mask

    def _once(self, what: str, shape: str, find: Callable[[], Found]) -> Found:
        """Call `find` the first time that this is asked of a shape, and give its result again."""
        if (what, shape) not in self._found:
            self._found[what, shape] = find()
        return self._found[what, shape]

    def _stages(self, recipe: Recipe) -> Any:
        """Check the problem on sample instances, and return all their stages."""
        problem = recipe.problem(recipe.data.splits[0])
        find = partial(checked_stages, problem, objective=recipe.objective())
        return self._once("stages", recipe.shape("problem", "objective"), find)

    def _check_policy(self, recipe: Recipe) -> None:
        """Check that the policy can be built and suits the problem, and that it can be saved."""
        problem = recipe.problem(recipe.data.splits[0])
        for corner in _corners(recipe):
            recipe.varied(corner).policy(problem)
        policy = recipe.policy(problem)
        name, is_own = name_of(type(policy)), _is_own(type(policy))

        def trace() -> None:
            mean = policy.prior().mean
            jax.eval_shape(lambda: expectation(problem, policy, mean, jax.random.key(0), 1))

        try:
            if is_own:
                check_policy(problem, policy, self._stages(recipe))
                trace()
            else:  # beyond its sizes, one of a built-in family suits a problem if another does
                policy.check_sizes(problem.stages, len(problem.feature_names))
                self._once(f"family {name}", recipe.shape("problem"), trace)
        except InputError as error:
            raise InputError(f"the policy {name!r} does not suit the problem. {error}") from error
        for corner in [{}, *_corners(recipe)] if recipe.start is not None else ():
            _check_start(
                recipe.start, recipe.varied(corner).fitted(), recipe.settings["policy.start"]
            )
        if is_own:
            encode_policy(fitted := recipe.fitted())
            try:
                fitted.in_words()
                policy.conditions_by_stage(fitted.params, fitted.inputs())
            except Exception as error:
                raise failure(f"describing {type(policy).__name__} in words", error) from error


def first_state_shapes(recipe: Recipe) -> Any:
    """Return the shapes and dtypes of a configuration's initial optimiser state, by tracing it.

    It also checks that a step is well formed, except for plain Adam, plain SGD and the built-in
    population methods. Only a user's own optimiser or objective is traced on the real problem.
    """
    part = recipe.part("optimizer")
    usual = part.has_population or getattr(part, "transform", None) in ("adam", "sgd")
    part.estimate()  # which refuses an unknown name

    def first_step(split: Any, numbers: Any) -> Any:
        varied = recipe.varied(numbers)
        problem = varied.problem(split)
        policy = varied.policy(problem)
        _check_static_fields(policy)
        if {"optimizer", "objective"}.isdisjoint(recipe.spec.own_sections):
            optimizer = varied.part("optimizer").optimizer(stand_in_value, policy, False)
        else:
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
        return keys_as_numbers(state)

    return jax.eval_shape(first_step, recipe.data.splits[0], recipe.numbers)


def _check_start(saved: Any, wanted: FittedPolicy, path: str) -> None:
    """Refuse to start from a saved policy whose parameters would mean something else."""

    def described(fitted: FittedPolicy) -> str:
        shapes = jax.tree.map(jnp.shape, fitted.params)
        settings = {x: y for x, y in vars(fitted.policy).items() if x in _MEANINGS}
        family = name_of(type(fitted.policy))
        return f"{family!r} of sizes {shapes}, with {settings}, on {fitted.layout.names()}"

    if described(saved) != described(wanted):
        raise InputError(
            f"policy.start is {path}, which holds the family {described(saved)}. Give [policy] "
            f"the same. It has {described(wanted)}."
        )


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
