"""`Runner`: training and scoring runs of the same shapes as one computation, on every device.

A `Study` makes one for each combination of the settings that cannot be traced. It chooses the
engine, and the *width*: how many runs are trained at once.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop._util.backend import backend
from jaxstop.core.params import keys_as_numbers
from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.fused_runs import FusedRuns
from jaxstop.engine.runs import Fuser
from jaxstop.errors import InputError
from jaxstop.fused.cpu.lanes import FEWEST_RUNS_THAT_AGREE
from jaxstop.optim.transforms import TwoPointState
from jaxstop.sweep.runs.checkpoint import Checkpoint
from jaxstop.sweep.runs.checks import first_state_shapes
from jaxstop.sweep.runs.fused_batch import FusedBatch
from jaxstop.sweep.runs.one_run import (
    CURVE_POINTS,
    RunArguments,
    Shared,
    Trained,
    curve_steps,
    timed_stretch,
    whole_run,
)
from jaxstop.sweep.runs.programs import program_digests
from jaxstop.sweep.runs.xla_batch import XlaBatch
from jaxstop.sweep.spec.recipe import Recipe


class Runner:
    """A compiled trainer for all the runs that differ only in their seeds and float settings.

    Call `compile` once, and then the runner itself for each set of runs.
    """

    def __init__(self, recipe: Recipe, seed: int, engine: str) -> None:
        """Trace the configuration, and raise `InputError` if its settings clash. Compile no run."""
        self.recipe, self._seed, self._wanted = recipe, seed, engine
        self._example = {key: np.asarray(recipe.settings[key], float) for key in recipe.spec.traced}
        self._state = jax.eval_shape(keys_as_numbers, first_state_shapes(recipe, self._example))
        self.programs = program_digests(recipe, self._example)
        self.compiled: Any = None
        self._has_state, self.width = False, 0
        self.engine: str | None = None

    @property
    def has_two_points(self) -> bool:
        """Whether its Optax transform gives its answer at another point than it takes gradients."""
        parts = jax.tree.leaves(self._state, is_leaf=lambda x: isinstance(x, TwoPointState))
        return any(isinstance(part, TwoPointState) for part in parts)

    def compile(
        self,
        width: int,
        memory: float,
        *,
        available: int = 0,
        first_pause: int | None = None,
    ) -> None:
        """Compile for `width` runs at once, or fewer if they need over `memory` bytes a device.

        Where more are `available`, the fused engine takes enough to fill its lanes. Runs with a
        `first_pause`, in steps, take and give their optimiser's state.
        """
        self._has_state = first_pause is not None or backend().pauses
        if not self._compile_fused(width, max(available, width), memory):
            self.engine, self._has_state = "xla", True
            steps = first_pause or self.recipe.settings["optimizer.steps"]
            self.compiled = XlaBatch(self.recipe, self._examples, width, steps, memory)
            self.width = self.compiled.width

    def _compile_fused(self, width: int, available: int, memory: float) -> bool:
        """Try to compile for the fused engine, and tell whether that engine will be used.

        The kernel is laid out for the whole batch, so memory and resuming change no result.
        """
        full = jax.process_count() * least_of_hosts(backend().runs_to_fill)
        self.width, pauses = min(width + -width % full, available), backend().pauses
        shared, runs = self._examples(max(self.width, FEWEST_RUNS_THAT_AGREE))
        function = partial(timed_stretch if pauses else whole_run, self.recipe)
        given = (shared, shared.steps[:2]) if pauses else shared
        if (fused := Fuser(function, self._wanted, everywhere=True)(given, runs)) is None:
            return False
        while (needed := fused.kernel.bytes_needed(self.width)) > memory and self.width > 1:
            self.width = -(-self.width // 2)
        if not least_of_hosts(int(needed <= memory)):
            if self._wanted == "auto":
                return False
            raise InputError(
                f"The fused engine needs {needed / 1e9:.2g} GB, and the limit is "
                f"{memory / 1e9:.2g}. Raise `memory`, or use the engine auto."
            )
        self.engine, self.width = "fused", least_of_hosts(self.width)
        self.compiled = FusedBatch(fused) if pauses else fused
        return True

    def __call__(
        self,
        numbers: Mapping[str, np.ndarray],
        seeds: np.ndarray,
        steps: np.ndarray,
        states: Any = None,
        checkpoint: Checkpoint | None = None,
    ) -> Trained:
        """Train from `steps[0]` to `steps[-1]`. Runs that have begun go on from their `states`.

        With a `checkpoint`, they must be one batch.
        """
        shared, parts = self._shared(steps), []
        runs = self._blank(len(seeds))._replace(numbers=dict(numbers), seed=seeds)
        runs = runs if states is None else runs._replace(state=states)
        for start in range(0, len(seeds), self.width):
            end = start + self.width
            if self.engine == "fused":  # which takes any width
                end = min(end, len(seeds))
            parts.append(self._train(shared, _take(runs, range(start, end)), checkpoint))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(seeds)], *parts)

    def _train(self, shared: Shared, runs: RunArguments, checkpoint: Checkpoint | None) -> Trained:
        if isinstance(self.compiled, FusedRuns):  # which does not pause
            return self.compiled(shared, runs)
        first, on_the_way = int(shared.steps[0]), lambda step, runs: None
        if checkpoint is not None:
            (first, runs), on_the_way = checkpoint.restore(runs), checkpoint.offer
        return jax.device_get(self.compiled(shared, runs, first, on_the_way))

    def _shared(self, steps: np.ndarray) -> Shared:
        return Shared(self.recipe.data.splits[:2], np.uint32(self._seed), steps)

    def _blank(self, count: int) -> RunArguments:
        """Return zeroed inputs of the right shapes for `count` runs."""
        numbers = {key: np.full(count, value) for key, value in self._example.items()}
        if not self._has_state:
            return RunArguments(numbers, np.zeros(count, int), None, None)
        state = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), self._state)
        totals = np.zeros((count, CURVE_POINTS), jnp.result_type(float))
        return RunArguments(numbers, np.zeros(count, int), state, totals)

    def _examples(self, count: int) -> tuple[Shared, RunArguments]:
        return self._shared(curve_steps(0, 0)), self._blank(count)


def _take(runs: RunArguments, these: range) -> RunArguments:
    """Select runs from a batch. Indices past its end repeat the last run, to fill a short batch."""
    return jax.tree.map(lambda leaf: leaf.take(these, axis=0, mode="clip"), runs)
