"""`Recipe`: building one configuration's problem, policy, objective and optimiser.

A run builds them inside its traced function, so settings that are floats can vary within one
compilation.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxstop.core.estimators import value_function
from jaxstop.core.objectives import Objective
from jaxstop.core.problem import Problem
from jaxstop.engine.known import Known
from jaxstop.errors import InputError
from jaxstop.optim.base import Optimizer
from jaxstop.policies import Hard, Params, Policy
from jaxstop.runtime import FittedPolicy
from jaxstop.sweep.spec.fingerprint import fingerprint
from jaxstop.sweep.spec.parts.problems import Data
from jaxstop.sweep.spec.settings import Spec
from jaxstop.sweep.spec.units import in_natural_units, typical_sizes

_WORK_OF_A_STAGE = 30  # beside the policy, as a number of parameters


class Recipe(NamedTuple):
    """One configuration, with methods that build its problem, policy, objective and optimiser.

    It holds the settings and the loaded data. The settings that are floats may be JAX tracers.
    """

    spec: Spec
    data: Data
    settings: Mapping[str, Any]
    stuck: Any = None
    """What `stuck_at_the_mean` gives, where the start is the default one."""
    start: FittedPolicy | None = None
    """The saved policy that training starts from, if any."""

    def part(self, section: str) -> Any:
        """Return one section's typed record, filled with these settings."""
        return self.spec.part(section, self.settings)

    def varied(self, numbers: Mapping[str, Any]) -> "Recipe":
        """Return a copy in which these settings, which may be traced, replace the present ones."""
        return self._replace(settings={**self.settings, **numbers})

    @property
    def numbers(self) -> dict[str, np.ndarray]:
        """Its settings that are traced, as arrays to trace a function with."""
        return {key: np.asarray(self.settings[key]) for key in self.spec.traced}

    def shape(self, *sections: str) -> str:
        """Write those settings of these sections that a compilation depends on, as a cache key."""
        traced, items = self.spec.traced, self.settings.items()
        return repr(sorted(x for x in items if x[0].startswith(sections) and x[0] not in traced))

    def known(self, function: str, result: Any) -> Known | None:
        """Describe a function of this recipe for the kernels' cache, unless it runs a user's code.

        `function` names it and its `shape`, and `result` has the structure of what it returns.
        """
        spec = self.spec
        settings = function, sorted(spec.defaults), list(map(spec.ends, spec.padded))
        inputs = self.data.digest, self.start and fingerprint(self.start.params)
        return None if spec.own_sections else Known(repr((settings, inputs)), result)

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

    def fitted(self, params: Params | None = None) -> FittedPolicy:
        """Wrap trained parameters, or else the prior's mean, as a policy that can be deployed."""
        policy = self.policy(problem := self.problem(self.data.splits[0]))
        params = policy.prior().mean if params is None else params
        fitted = self.part("problem").fitted(self.data, policy, params)
        return replace(fitted, goal=self.goal(float(np.asarray(problem.overhead))))

    def goal(self, overhead: Any) -> dict[str, Any]:
        """Describe the objective, with its settings and the overhead, as a policy file's `goal`."""
        names = self.spec.kinds["objective"][self.settings["objective.kind"]].settings
        given = {x: self.settings[key] for x in names if (key := f"objective.{x}") in self.settings}
        return given | {"objective": self.objective_name, "overhead": overhead}

    @property
    def weight(self) -> int:
        """A rough measure of the work of one episode, for comparing configurations."""
        policy = self.policy(problem := self.problem(self.data.splits[0]))
        params = sum(map(np.size, jax.tree.leaves(policy.prior().mean)))
        return problem.stages * (_WORK_OF_A_STAGE + params)

    def judged(self, policy: Policy) -> Policy:
        """Return the policy as it is scored: deterministic, unless `score.hard` is false."""
        return Hard(policy) if self.part("score").hard else policy

    def optimizer(self, problem: Problem, policy: Policy, *, sharded: bool = False) -> Optimizer:
        """Build the optimiser, whose steps report their values in the objective's own units."""
        part = self.part("optimizer")
        batch, estimator = part.batch, part.estimate()
        if "optimizer.batch" in self.spec.padded:
            batch, estimator = self.spec.ends("optimizer.batch")[1], partial(estimator, used=batch)
        objective: Objective = self.objective()
        unit: Any = 1.0
        if part.takes_natural_units:
            objective, unit = in_natural_units(objective, typical_sizes(problem, policy))
        value = value_function(problem, policy, objective, estimator, batch or None)
        optimizer = part.optimizer(value, policy, sharded)

        def step(state: Any, key: Any) -> tuple[Any, Any]:
            state, value = optimizer.step(state, key)
            return state, value * unit

        return Optimizer(optimizer.init, step)
