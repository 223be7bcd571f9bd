"""`Runner`: training and scoring runs of the same shapes as one computation, on every device.

A `Study` makes one for each combination of the settings that cannot be traced. It chooses the
engine, and the *width*: how many runs are trained at once.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxstop._util.backend import backend
from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.fused_runs import FusedRuns
from jaxstop.engine.known import Known
from jaxstop.engine.runs import Fuser
from jaxstop.errors import InputError
from jaxstop.fused.cpu.lanes import FEWEST_RUNS_THAT_AGREE
from jaxstop.sweep.runs.checkpoint import Checkpoint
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
from jaxstop.sweep.runs.xla_batch import XlaBatch
from jaxstop.sweep.spec.recipe import Recipe


class Runner:
    """A compiled trainer for all the runs that differ only in their seeds and float settings.

    Call `compile` once, and then the runner itself for each set of runs.
    """

    def __init__(self, recipe: Recipe, state: Any, seed: int, engine: str) -> None:
        """Take a checked recipe and the shapes of its optimiser's state. Compile nothing yet."""
        self.recipe, self._state, self._seed, self._wanted = recipe, state, seed, engine
        self.compiled: Any = None
        self._has_state, self.width = False, 0
        self.runs_at_once = 0
        """How many runs take no longer than one does."""
        self.engine: str | None = None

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
        `first_pause`, in steps, take and give their optimiser's state, and the fused engine takes
        all that are available.
        """
        self._has_state = first_pause is not None or backend().pauses
        full = jax.process_count() * least_of_hosts(backend().runs_to_fill)
        filled = min(width + -width % full, max(available, width))
        laid_out, most = (filled, filled) if first_pause is None else (width, available)
        if not self._compile_fused(laid_out, most, memory):
            self.engine, self._has_state = "xla", True
            steps = first_pause or self.recipe.settings["optimizer.steps"]
            self.compiled = XlaBatch(self.recipe, self._examples, width, steps, memory)
            self.width = self.runs_at_once = self.compiled.width

    def _compile_fused(self, laid_out: int, most: int, memory: float) -> bool:
        """Try to compile for the fused engine, and tell whether that engine will be used.

        The kernel is `laid_out` for a number of runs that memory and resuming do not change, so
        they change no result. It takes the `most` at once, if they fit.
        """
        self.width, pauses = most, self._has_state
        shared, runs = self._examples(max(laid_out, FEWEST_RUNS_THAT_AGREE))
        function = partial(timed_stretch if pauses else whole_run, self.recipe)
        given = (shared, shared.steps[:2]) if pauses else shared
        fuser = Fuser(function, self._wanted, everywhere=True, known=self._known(runs))
        if (fused := fuser(given, runs)) is None:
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
        self.runs_at_once = least_of_hosts(min(fused.runs_at_once, laid_out))
        self.compiled = FusedBatch(fused) if pauses else fused
        return True

    def _known(self, runs: RunArguments) -> Known | None:
        """Describe a run for the kernels' cache, or return None if it has any code of a user's."""
        if not all(x.dtype.kind in "biuf" for x in jax.tree.leaves(runs)):
            return None
        shape, result = f"train, {self._seed}: {self.recipe.shape('')}", Trained(0, 0, 0, None)
        return self.recipe.known(shape, ((runs.state, 0), result) if self._has_state else result)

    def __call__(
        self,
        numbers: Mapping[str, np.ndarray],
        seeds: np.ndarray,
        steps: np.ndarray,
        states: Any = None,
        checkpoint: Checkpoint | None = None,
        on_the_way: Callable[[int, RunArguments], object] = lambda step, runs: None,
    ) -> Trained:
        """Train from `steps[0]` to `steps[-1]`. Runs that have begun go on from their `states`.

        With a `checkpoint`, they must be one batch. Without one, `on_the_way` is called between
        stretches of steps, where the engine pauses.
        """
        shared, parts = self._shared(steps), []
        runs = self._blank(len(seeds))._replace(numbers=dict(numbers), seed=seeds)
        runs = runs if states is None else runs._replace(state=states)
        for start in range(0, len(seeds), self.width):
            end = start + self.width
            if self.engine == "fused":  # which takes any width
                end = min(end, len(seeds))
            these, first = _take(runs, np.arange(start, end)), int(steps[0])
            if isinstance(self.compiled, FusedRuns):  # which does not pause
                parts.append(self.compiled(shared, these))
                continue
            if checkpoint is not None:
                (first, these), on_the_way = checkpoint.restore(these), checkpoint.offer
            parts.append(jax.device_get(self.compiled(shared, these, first, on_the_way)))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(seeds)], *parts)

    @property
    def fewest_steps(self) -> int:
        """The steps that take no longer than one does."""
        return self.compiled.length if isinstance(self.compiled, XlaBatch) else 1

    def blank_states(self, count: int) -> Any:
        """Return zeros in the shapes of the optimiser's states of `count` runs."""
        return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), self._state)

    def _shared(self, steps: np.ndarray) -> Shared:
        return Shared(self.recipe.data.splits[:2], np.uint32(self._seed), steps)

    def _blank(self, count: int) -> RunArguments:
        """Return zeroed inputs of the right shapes for `count` runs."""
        numbers = {key: np.full(count, value) for key, value in self.recipe.numbers.items()}
        if not self._has_state:
            return RunArguments(numbers, np.zeros(count, int), None, None)
        totals = np.zeros((count, CURVE_POINTS), jnp.result_type(float))
        return RunArguments(numbers, np.zeros(count, int), self.blank_states(count), totals)

    def _examples(self, count: int) -> tuple[Shared, RunArguments]:
        return self._shared(curve_steps(0, 0)), self._blank(count)


def _take(runs: RunArguments, these: np.ndarray) -> RunArguments:
    """Select runs from a batch. Indices past its end repeat the last run, to fill a short batch."""
    return jax.tree.map(lambda leaf: leaf.take(these, axis=0, mode="clip"), runs)
