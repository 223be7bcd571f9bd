"""`evaluate`: one deployed policy on a log, a simulator or a spec's problem, with intervals.

A simulator's instances are logged and then replayed, so any policy is measured with the arithmetic
of a live run. `transfer` scores all of a study's runs instead.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxstop.core.problem import Problem
from jaxstop.errors import InputError, require_count
from jaxstop.fitting.criteria import best_rate
from jaxstop.fitting.evidence.classes import classes_on
from jaxstop.fitting.evidence.estimates import reward_range
from jaxstop.fitting.group_sums import QUANTITIES, GroupSums
from jaxstop.opencv.cascade.problem import CascadeProblem
from jaxstop.problems.as_log import log_every_stage
from jaxstop.problems.check import check_problem
from jaxstop.problems.table import Table
from jaxstop.runtime import FittedPolicy, Router
from jaxstop.runtime.replay import Evaluation, evaluate_by_instance
from jaxstop.sweep.runs.one_run import keys
from jaxstop.sweep.spec.sections import check_sections, specs_of
from jaxstop.sweep.spec.toml_file import read_document
from jaxstop.sweep.study import Study
from jaxstop.traces.table import Traces

MOST_EPISODES = 10**7
_ROWS_AT_ONCE = 1_000_000


class Instances(NamedTuple):
    """What a policy is tested on: a log, or a simulator."""

    source: Traces | Problem
    overhead: float | None
    """None for a log that came with no problem."""

    @classmethod
    def of(cls, given: Any, seed: int, encoding: str | None = None) -> "Instances":
        """Take traces, a simulator, or a spec's problem, which for a table is its test part."""
        require_count("seed", seed, least=0, most=2**32 - 1)
        if isinstance(given, Traces):
            return cls(given, None)
        if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() != ".toml":
            raise InputError(f"{given} is no .toml file. If it is a table, give it to read_traces.")
        if isinstance(given, str | os.PathLike | Mapping):
            name, folder, document = read_document(given, encoding)
            check_sections(name, document)
            (spec,) = specs_of(name, folder, {"problem": document.get("problem", {})}, encoding)
            for key in (*spec.grids, *spec.ranges):
                raise spec.error(f"a test is on one problem, but {key} varies. Give one value.")
            recipe = Study([spec], seed, None).recipe(spec.fixed)
            given = recipe.problem(recipe.data.splits[2])
            if recipe.data.test_traces is not None:
                return cls(recipe.data.test_traces, float(given.overhead))
        if not isinstance(given, Problem) or isinstance(given, Table | CascadeProblem):
            raise InputError(
                f"Give traces, a simulator or a spec to test on, not a {type(given).__name__}."
            )
        check_problem(given)
        return cls(given, float(np.asarray(given.overhead)))

    def logs(self, episodes: int, seed: int, engine: str) -> Iterator[Traces]:
        """Yield the log, or a simulator's instances in parts. They are those of a study's test."""
        if isinstance(problem := self.source, Traces):
            yield problem
            return
        size = max(_ROWS_AT_ONCE // problem.stages, 1)
        for first in range(0, episodes, size):
            numbers = np.arange(first, min(first + size, episodes))
            traces = log_every_stage(problem, keys(seed)[2], numbers, engine)
            yield replace(traces, source="The simulator")


def evaluate(
    fitted: FittedPolicy | Router,
    traces: Any,
    *,
    episodes: int = 100_000,
    seed: int | None = None,
    engine: str = "auto",
) -> Evaluation:
    """Measure a policy as it is deployed, on a log, a simulator or a spec's problem.

    Args:
        fitted: The policy or router.
        traces: A log or a simulator that has its features, or a spec as for `run_sweep`. Of a
            spec's table, it is the part that a study tests on. If the policy would go on where an
            audited log was stopped, only the complete instances count, with their weights.
        episodes: How many instances to draw from a simulator.
        seed: The seed for those, or for the split of a spec's table. By default it is that of the
            study or the fit that made the policy, if that is known, and otherwise 0.
        engine: "auto", "fused" or "xla", as for `map_runs`.

    Returns:
        The mean `reward`, `cost` and `stages`, the `rate`, and the 95% `intervals` of each by name.
        The rate counts the problem's overhead, or on a log the policy's own. For a log with
        answers from a few classes, `classes` has each one's recall and precision.

    Examples:
        >>> from jaxstop import MailSorter, Threshold
        >>> at_once = FittedPolicy(Threshold(), {"thresholds": np.zeros(1)}, ("legibility",), 5)
        >>> low, high = evaluate(at_once, MailSorter()).intervals["reward"]
        >>> low < 2 / 3 < high
        True
    """
    seed = own_seed(fitted) if seed is None else seed
    return evaluate_on(fitted, Instances.of(traces, seed), episodes, seed, engine)


def own_seed(fitted: FittedPolicy | Router) -> int:
    """Return the seed of a policy's study. Another would test it on rows that it trained on."""
    return fitted.evidence.get("seed", 0)


def evaluate_on(
    fitted: FittedPolicy | Router, instances: Instances, episodes: int, seed: int, engine: str
) -> Evaluation:
    """Do what `evaluate` does, on instances that have been read."""
    require_count("episodes", episodes, most=MOST_EPISODES)
    if instances.overhead is not None:
        fitted = replace(fitted, goal={**fitted.goal, "overhead": instances.overhead})
    parts, ends, first = [], [], 0
    for log in instances.logs(episodes, seed, engine):
        fitted_log = fitted.with_its_answers(log) if isinstance(fitted, FittedPolicy) else log
        result, log, outcomes = evaluate_by_instance(fitted, fitted_log)
        parts.append([*outcomes[:3], log.weights, first + log.groups])
        ends.append([reward_range(log), _ends(log.spent, outcomes.cost), (1, log.lengths.max())])
        first += len(log.lengths)
    *columns, weights, groups = np.concatenate(parts, axis=1)
    sums = GroupSums.of(groups := groups.astype(np.intp), weights)
    totals, overhead = sums.add_up(weights * columns, groups), fitted.goal.get("overhead", 0.0)
    if len(parts) > 1:
        result = Evaluation.of(*sums.means(totals), overhead=overhead)
    ranges = zip(np.min(ends, axis=0)[:, 0], np.max(ends, axis=0)[:, 1], strict=True)
    found = {x: sums.interval(y, *z) for x, y, z in zip(QUANTITIES, totals, ranges, strict=True)}
    found["rate"] = np.full(2, np.nan)
    if result.rate is not None:
        found["rate"] = sums.value_interval(best_rate(overhead), totals)
    result.intervals = {
        name: (float(min(low, getattr(result, name))), float(high))
        if np.isfinite([low, high]).all()
        else None
        for name, (low, high) in found.items()
    }
    if isinstance(instances.source, Traces):
        result.classes = classes_on(fitted, fitted_log).get("classes", {})
    return result


def _ends(*arrays: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest of some arrays' values."""
    return min(x.min() for x in arrays), max(x.max() for x in arrays)
