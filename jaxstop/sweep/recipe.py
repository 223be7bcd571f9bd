"""One configuration's problem, policy, objective and optimiser, from its settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import optax

from jaxstop.core import estimators
from jaxstop.core.objectives import Objective, price, rate
from jaxstop.core.problem import Problem
from jaxstop.errors import InputError
from jaxstop.optim.base import Optimizer
from jaxstop.optim.cross_entropy import ce_dga, cross_entropy
from jaxstop.optim.gradient_ascent import dga
from jaxstop.optim.random_search import random_search
from jaxstop.policies import MLP, Band, Logistic, Policy, RejectOnly, SigmoidGrid, Threshold
from jaxstop.sweep.settings import BIN_RANGE
from jaxstop.sweep.sources import Source
from jaxstop.sweep.spec import unknown


def section(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in settings.items() if key.startswith(prefix)}


class Recipe(NamedTuple):
    """The settings that are floats may be traced."""

    source: Source
    settings: Mapping[str, Any]

    def problem(self, part: Any) -> Problem:
        return self.source.build(part, section(self.settings, "problem"))

    def objective(self) -> Objective:
        given = section(self.settings, "objective")
        return price(given["price"]) if given["kind"] == "price" else rate

    def policy(self, problem: Problem) -> Policy:
        """`problem` is the training one."""
        given, names = section(self.settings, "policy"), self.source.input_names(problem)
        kind, feature = given["kind"], given.get("feature", 0)
        if isinstance(feature, str):
            if feature not in names:
                raise unknown("policy.feature cannot be", feature, names)
            feature = names.index(feature)
        rows = problem.stages if given.get("per_stage") else 1
        if kind == "grid":
            usual = BIN_RANGE[self.settings["problem.kind"]]
            low, high = (
                end if given[key] is None else given[key]
                for key, end in zip(("low", "high"), usual, strict=True)
            )
            return SigmoidGrid(problem.stages, given["bins"], low, high, feature)
        if kind == "threshold":
            return Threshold(rows, feature, given["above"], given["sharpness"])
        if kind == "logistic":
            return Logistic(len(names), rows)
        if kind == "mlp":
            return MLP(len(names), rows, given["width"])
        return (Band if kind == "band" else RejectOnly)(problem.stages, given["sharpness"], feature)

    def optimizer(self, problem: Problem, policy: Policy, *, sharded: bool) -> Optimizer:
        given = section(self.settings, "optimizer")
        if given["batch"] == 0 and not (self.source.finite and given["estimator"] == "exact_sum"):
            raise InputError(
                "optimizer.batch = 0 means every training instance, which takes a table or a "
                'cascade, and the estimator "exact_sum". Give a number of instances.'
            )
        estimator = getattr(estimators, given["estimator"])
        value = estimators.value_function(
            problem, policy, self.objective(), estimator, given["batch"] or None
        )
        if given["kind"] == "dga":
            shape = {
                "constant": lambda count: 1.0,
                "cosine": optax.cosine_decay_schedule(1.0, given["steps"]),
                "inverse": lambda count: 1 / (count + 1),
            }[given["schedule"]]
            transform = getattr(optax, given["transform"])
            return dga(value, transform(lambda count: given["learning_rate"] * shape(count)))
        std = jax.tree.map(lambda leaf: given["std"] * leaf, policy.prior().std)
        if given["kind"] == "random_search":
            return random_search(value, std, population=given["population"], sharded=sharded)
        options = {key: given[key] for key in ("population", "elites", "smoothing", "min_std")}
        if given["kind"] == "cross_entropy":
            return cross_entropy(value, std, sharded=sharded, **options)
        return ce_dga(value, std, given["step_size"], sharded=sharded, **options)
