"""The kinds of a spec's [optimizer] section: those of `jaxstop.optim`, or a user's function.

Each record's `optimizer` method builds an `Optimizer` for a value function.
"""

import inspect
from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax
from msgspec import Meta
from msgspec.structs import replace

from jaxstop.core import estimators
from jaxstop.core.estimators import Estimator, ValueFunction
from jaxstop.errors import InputError, unknown
from jaxstop.optim.base import Optimizer
from jaxstop.optim.cross_entropy import ce_dga, cross_entropy
from jaxstop.optim.gradient_ascent import dga
from jaxstop.optim.random_search import random_search
from jaxstop.policies import Params, Policy
from jaxstop.sweep.spec.parts.own import call, failure, keywords_of, label, settings_of
from jaxstop.sweep.spec.records import Count, Kind, NonNegative, Part

_ESTIMATORS = ("exact_sum", "score_function", "stage_baseline")


class OptimizerPart(Part, frozen=True):
    """The settings of a spec's [optimizer] section that every optimiser has.

    The built-in optimisers subclass it, and a user's own uses it as it is. `batch` is the number of
    episodes in each estimate of the objective. With 0, every training instance is used. A budget of
    `episodes` may stand in for the `steps`.
    """

    steps: Count = 200
    episodes: Annotated[int, Meta(ge=1, le=10**15)] | None = None
    estimator: Any = "exact_sum"
    batch: Annotated[int, Meta(ge=0, le=10**9)] = 64

    has_population: ClassVar = False

    @property
    def takes_natural_units(self) -> bool:
        """Whether it is given the objective divided by its typical size, as `units` defines that.

        Otherwise it gets the objective as it is, and its settings may be in those units.
        """
        return self.function is None

    @property
    def estimates_a_step(self) -> int | None:
        """How many batches of episodes a step takes, or None for a user's own optimiser."""
        return None

    def estimate(self) -> Estimator:
        """Return the estimator that the spec names or gives."""
        if callable(self.estimator):
            return self.estimator
        if self.estimator not in _ESTIMATORS:
            raise unknown("optimizer.estimator cannot be", self.estimator, _ESTIMATORS)
        return getattr(estimators, self.estimator)

    def optimizer(self, value: ValueFunction, policy: Policy, sharded: bool) -> Optimizer:
        """Build the optimiser of `value`. With `sharded`, the devices share its population."""
        asked = [name for name, x in keywords_of(self.function).items() if x.default is x.empty]
        shown = {name: getattr(self, name) for name in ("steps", "batch") if name in asked}
        part = replace(self, arguments=self.arguments | shown)
        return call(
            part, "an Optimizer", lambda x: hasattr(x, "init") and hasattr(x, "step"), value
        )


class GradientAscent(OptimizerPart, frozen=True):
    """The settings of the optimiser "dga". Any further ones go to its Optax transform."""

    transform: Any = "adam"
    learning_rate: NonNegative = 0.1
    schedule: Literal["constant", "cosine", "inverse"] = "constant"

    @property
    def takes_natural_units(self) -> bool:
        return _transform(self.transform) is not optax.sgd  # the paper's rule, to the letter

    @property
    def estimates_a_step(self) -> int:
        return 1

    def reads(self, name: str) -> bool:
        further = settings_of(_transform(self.transform), self.arguments, after=1)
        return name in self.__struct_fields__ or any(each.name == name for each in further)

    def optimizer(self, value: ValueFunction, policy: Policy, sharded: bool) -> Optimizer:
        def cosine(count: Any) -> Any:  # Optax's own cannot take traced steps
            return 0.5 * (1 + jnp.cos(jnp.pi * jnp.minimum(count, self.steps) / self.steps))

        rate = self.learning_rate
        schedules = {
            "constant": rate,
            "cosine": lambda count: rate * cosine(count),
            "inverse": lambda count: rate * (1 / (count + 1)),
        }
        make = _transform(self.transform)
        arguments = {name: x for name, x in self.arguments.items() if self.reads(name)}
        for bound in {"f_min", "lower_bound"} & keywords_of(make).keys() - arguments.keys():
            if keywords_of(make)[bound].default == 0 and not isinstance(make, partial):
                raise InputError(
                    f"{label(make)} takes its loss to be at least 0, and here that is minus the "
                    f"objective. Give optimizer.{bound}: minus the best objective, in units of its "
                    "size under the prior's mean."
                )
        try:
            return dga(value, make(schedules[self.schedule], **arguments))
        except Exception as error:
            raise failure(label(make), error) from error


class RandomSearch(OptimizerPart, frozen=True):
    """The settings of "random_search". `std` is a multiple of the prior's standard deviation."""

    std: NonNegative = 1.0
    population: Annotated[int, Meta(ge=1, le=10**7)] = 100

    has_population = True

    @property
    def estimates_a_step(self) -> int:
        return self.population + 1  # the best so far is scored again

    def optimizer(self, value: ValueFunction, policy: Policy, sharded: bool) -> Optimizer:
        return random_search(value, self._std(policy), population=self.population, sharded=sharded)

    def _std(self, policy: Policy) -> Params:
        return jax.tree.map(lambda leaf: self.std * leaf, policy.prior().std)


class CrossEntropy(RandomSearch, frozen=True):
    """The settings of the optimiser "cross_entropy"."""

    elites: Count = 10
    smoothing: Annotated[float, Meta(ge=0, le=1)] = 0.9
    min_std: NonNegative = 0.0

    @property
    def estimates_a_step(self) -> int:
        return self.population

    def optimizer(self, value: ValueFunction, policy: Policy, sharded: bool) -> Optimizer:
        return cross_entropy(value, self._std(policy), sharded=sharded, **self._options())

    def _options(self) -> dict[str, Any]:
        if self.elites > self.population:
            raise InputError(
                f"optimizer.elites is {self.elites}, which is more than optimizer.population."
            )
        return {key: getattr(self, key) for key in ("population", "elites", "smoothing", "min_std")}


class CeDga(CrossEntropy, frozen=True):
    """The settings of the optimiser "ce_dga": those of "cross_entropy", and a step size."""

    step_size: NonNegative = 0.3

    @property
    def estimates_a_step(self) -> int:
        return self.population + self.elites

    def optimizer(self, value: ValueFunction, policy: Policy, sharded: bool) -> Optimizer:
        return ce_dga(value, self._std(policy), self.step_size, sharded=sharded, **self._options())


_BUILT_IN = {
    "dga": GradientAscent,
    "random_search": RandomSearch,
    "cross_entropy": CrossEntropy,
    "ce_dga": CeDga,
}


def names() -> list[str]:
    """List the built-in values of `kind` in a spec's [optimizer] section, the default first."""
    return list(_BUILT_IN)


def named(name: str, given: Mapping[str, Any]) -> Kind:
    """Return the built-in `kind` with this name, for a spec's [optimizer] section.

    `given` is that section. For "dga", the kind's settings include the keyword arguments of each
    Optax optimiser that the section names as its `transform`.
    """
    if (record := _BUILT_IN[name]) is not GradientAscent:
        return Kind(record)
    chosen = given.get("transform", "adam")
    makers = map(_transform, chosen if type(chosen) in (list, tuple) and chosen else [chosen])
    further = [x for make in makers for x in settings_of(make, given, after=1)]
    further.sort(key=lambda x: x.required)  # so one that any transform needs is asked for
    return Kind(record, None, tuple(x for x in further if x.name not in record.__struct_fields__))


def own(target: Any, given: Mapping[str, Any]) -> Kind:
    """Describe a user's optimiser as a `kind` for a spec's [optimizer] section.

    `target` is `function(value, **settings)`, which returns an `Optimizer` of the function `value`.
    `steps`, `estimator` and `batch` keep their usual meanings, and are not among its `settings`.
    """
    if not callable(target):
        raise InputError(
            f"an optimizer's target must be a function of the value, not {target!r:.60}. Give an "
            "Optax optimiser as `transform`, by its name or its function."
        )
    further = settings_of(target, given, after=1)
    theirs = (each for each in further if each.name not in ("steps", "estimator", "batch"))
    return Kind(OptimizerPart, target, tuple(theirs))


def is_transform(name: Any) -> bool:
    """Tell whether a name is that of an Optax optimiser, such as "adam"."""
    return isinstance(name, str) and name in _optax_optimisers()


def _transform(given: Any) -> Any:
    """Resolve `optimizer.transform` to a function from a learning rate to an Optax transform."""
    if callable(given):
        return given
    if isinstance(given, optax.GradientTransformation):
        raise InputError(
            "optimizer.transform must be a function of the learning rate: optax.adam, and not "
            "optax.adam(0.1)."
        )
    if not isinstance(given, str) or given not in _optax_optimisers():
        raise unknown("optimizer.transform cannot be", given, sorted(_optax_optimisers()))
    return _optax_optimisers()[given]


@cache
def _optax_optimisers() -> dict[str, Any]:
    """Find by name the optimisers of Optax and `optax.contrib` that take a learning rate first."""
    functions = (vars(optax.contrib) | vars(optax)).items()
    return {
        name: found
        for name, found in functions
        if inspect.isfunction(found) and not name.startswith("scale")
        if next(iter(keywords_of(found)), "").endswith("learning_rate")
    }
