"""`Recipe`: building one configuration's problem, policy, objective and optimiser.

A run builds them inside its traced function, so settings that are floats can vary within one
compilation.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxstop.core.estimators import exact_sum, value_function
from jaxstop.core.objectives import Objective
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.optim.base import Optimizer
from jaxstop.policies import Hard, Policy
from jaxstop.sweep.spec.parts.problems import Data
from jaxstop.sweep.spec.sections import Spec
from jaxstop.sweep.spec.units import in_natural_units, typical_sizes


class Recipe(NamedTuple):
    """One configuration, with methods that build its problem, policy, objective and optimiser.

    It holds the settings and the loaded data. The settings that are floats may be JAX tracers.
    """

    spec: Spec
    data: Data
    settings: Mapping[str, Any]
    stuck: Any = None
    """What `stuck_at_the_mean` gives, where the start is the default one."""

    def part(self, section: str) -> Any:
        """Return one section's typed record, filled with these settings."""
        return self.spec.part(section, self.settings)

    def varied(self, numbers: Mapping[str, Any]) -> "Recipe":
        """Return a copy in which these settings, which may be traced, replace the present ones."""
        return self._replace(settings={**self.settings, **numbers})

    def problem(self, split: Any) -> Problem:
        return self.part("problem").problem(split)

    def objective(self) -> Objective:
        return self.part("objective").objective()

    @property
    def objective_name(self) -> str:
        """The name under which a saved policy records its objective."""
        kind = self.settings["objective.kind"]
        name = self.settings["objective.target"] if kind == "import" else kind
        is_built_in = self.spec.kinds["objective"][kind].function is None
        return name if is_built_in or ":" in name else f"own:{name}"

    def policy(self, problem: Problem) -> Policy:
        """Build the policy, with the sizes that the training `problem` needs."""
        try:
            return self.part("policy").policy(problem)
        except InputError as error:
            raise InputError(f"[policy]: {error}") from error.__cause__

    def judged(self, policy: Policy) -> Policy:
        """Return the policy as it is scored: deterministic, unless `score.hard` is false."""
        return Hard(policy) if self.part("score").hard else policy

    def optimizer(self, problem: Problem, policy: Policy, *, sharded: bool = False) -> Optimizer:
        """Build the optimiser, whose steps report their values in the objective's own units."""
        part = self.part("optimizer")
        if part.batch == 0 and not (self.data.finite and part.estimate() is exact_sum):
            raise InputError(
                "optimizer.batch = 0 means every training instance, which takes a table or a "
                'cascade, and the estimator "exact_sum". Give a number of instances.'
            )
        objective: Objective = self.objective()
        unit: Any = 1.0
        if part.takes_natural_units:
            objective, unit = in_natural_units(objective, typical_sizes(problem, policy))
        value = value_function(problem, policy, objective, part.estimate(), part.batch or None)
        optimizer = part.optimizer(value, policy, sharded)

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state, value = optimizer.step(state, key)
            return state, value * unit

        return Optimizer(optimizer.init, step)
