"""How long a sweep will take, from a moment's training of each method in it.

A *method* is a variant's kind of policy and kind of optimiser. One of its shapes is compiled and
timed, and the others are scaled from that by their episodes and their sizes.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxstop._util.backend import backend
from jaxstop.core.population import even_part
from jaxstop.engine.devices import least_of_hosts
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.study import Study

_LARGE = 100  # from this many runs, a sweep is saved in several batches
_SECONDS_TO_TIME = 0.02
_GROWTH = 8


class Group(NamedTuple):
    """The runs of a sweep that share a compilation."""

    runner: Runner
    size: int
    """How many there are in all."""
    left: NDArray[np.intp]
    """Those that are yet to be trained."""
    batch: int
    """How many are saved together."""

    @classmethod
    def of(cls, study: Study, plan: Plan, members: np.ndarray, done: np.ndarray) -> "Group":
        """Make the group of these configurations, given a mask of the plan's finished runs."""
        runner, runs = study.runner(plan.settings(members[0])), plan.runs_of(members)
        return cls(runner, len(runs), runs[~done[runs]], _batch_size(len(runs), plan.runs))

    @property
    def steps(self) -> int:
        return self.runner.recipe.settings["optimizer.steps"]

    def compile(self, memory: float) -> None:
        """Compile its runner, unless that has been done."""
        if self.runner.compiled is None:
            self.runner.compile(self.batch, memory, available=self.size)


class Seconds(NamedTuple):
    """The time that one group takes."""

    compiling: float
    """What compiling takes, even if that has now been done."""
    training: float


def forecast(study: Study, plan: Plan, groups: Sequence[Group]) -> list[Seconds]:
    """Estimate each group's seconds. This compiles a group of each method."""
    methods, found = defaultdict(list), {}
    for place, group in enumerate(groups):
        recipe = group.runner.recipe
        kinds = recipe.settings["policy.kind"], recipe.settings["optimizer.kind"]
        a_step = recipe.weight * int(study.episodes_a_step(recipe))
        methods[*recipe.spec.variants.values(), *kinds].append((a_step, recipe.weight, place))
    for members in methods.values():
        timed_step, timed_weight, timed = sorted(members)[len(members) // 2]
        began = perf_counter()
        groups[timed].compile(study.memory)
        compiling = perf_counter() - began
        width, scoring, stepping = _time(groups[timed], plan)
        for a_step, weight, place in members:
            each = scoring * weight / timed_weight
            each += stepping * groups[place].steps * a_step / max(timed_step, 1)
            launches = math.ceil(len(groups[place].left) / width)
            found[place] = Seconds(compiling, launches * each)
    return [found[place] for place in range(len(groups))]


def _time(group: Group, plan: Plan) -> tuple[int, float, float]:
    """Time as many runs as train at once, and return that count, their scoring and their step."""
    runs = group.left[: max(group.runner.runs_at_once, 1)]
    inputs = plan.inputs(runs)

    def seconds(steps: int) -> float:
        began = perf_counter()
        group.runner(*inputs, curve_steps(0, steps))
        return perf_counter() - began

    scoring, steps = seconds(0), min(group.runner.fewest_steps, group.steps)
    while True:
        scoring = min(scoring, total := seconds(steps))  # the first call may have been cold
        is_enough = total - scoring > max(_SECONDS_TO_TIME, scoring / 2) or steps >= group.steps
        if least_of_hosts(int(is_enough)):
            return len(runs), scoring, (total - scoring) / steps
        steps = min(steps * _GROWTH, group.steps)


def _batch_size(runs: int, in_sweep: int) -> int:
    """Choose how many training runs a sweep saves to disk together, as one batch.

    `runs` counts those that share one compilation, and `in_sweep` all of the sweep's. A GPU takes
    all that fit. On a CPU, larger batches are no faster, and lose more work if the process is
    killed.
    """
    devices = jax.device_count()
    most = backend().widest_batch * devices
    if in_sweep >= _LARGE:
        most = min(most, in_sweep // backend().fewest_batches)
    width = even_part(runs, most)
    return width if width < devices else min(width + -width % devices, most)
