"""Training a batch of runs on XLA, as many as memory allows, one stretch of steps at a time.

A `Runner` uses this where the fused engine does not apply or does not pay.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxstop._util.backend import backend, full_precision
from jaxstop.core.population import even_part
from jaxstop.engine.devices import across_devices, compile_for_devices
from jaxstop.engine.memory import bytes_needed, intermediate_bytes
from jaxstop.errors import InputError
from jaxstop.sweep.runs.one_run import RunArguments, Shared, Trained, finish, stretch
from jaxstop.sweep.spec.recipe import Recipe

_LONGEST_STRETCH = 50
_TRIAL_WIDTH = 16  # runs a device

Examples = Callable[[int], tuple[Shared, RunArguments]]
"""From a width to arguments of the right shapes."""


class XlaBatch:
    """A trainer of many runs at once, compiled by XLA and sized to fit in memory.

    Its `width` is the number of runs that it takes at once: all of `runs`, or an equal part of them
    if they would need more than `memory` bytes on a device. Its `length` is the steps in a stretch.
    """

    def __init__(
        self, recipe: Recipe, examples: Examples, runs: int, steps: int, memory: float
    ) -> None:
        self._recipe, self._examples = recipe, examples
        self.length = even_part(steps, _LONGEST_STRETCH)
        # With too few runs to go round, the devices share each run's population instead.
        self._by_population = runs < jax.device_count() and recipe.part("optimizer").has_population
        unit = 1 if self._by_population else jax.device_count()

        width, trial = runs, _TRIAL_WIDTH * unit
        # Asked for more than the card has, its compiler prints errors.
        is_wide = backend().has_own_memory and runs > trial
        if is_wide and self._most_bytes_a_run() * runs / unit > memory:
            width = int(0.9 * trial * memory / self._compile(trial))
        while True:
            width = even_part(runs, max(width // unit * unit, unit))
            self.width = width if width < unit else width + -width % unit
            if (needed := self._compile(self.width)) <= memory:
                return
            if self.width <= unit:
                raise InputError(
                    f"One run needs {needed / 1e9:.2g} GB, and the limit is {memory / 1e9:.2g}. "
                    "Raise `memory`, or use a smaller batch or population."
                )
            width = int(0.9 * self.width * memory / needed)

    def __call__(
        self,
        shared: Shared,
        runs: RunArguments,
        first: int,
        on_the_way: Callable[[int, RunArguments], object],
    ) -> Trained:
        """Train on from step `first`. `on_the_way` sees a stretch's end while the next one runs."""
        for step in range(first, shared.steps[-1], self.length):
            runs, before = self.stretch(shared, runs, np.int32(step)), runs
            if step > first:
                on_the_way(step, jax.block_until_ready(before))
        return self.finish(shared, runs)

    def _compile(self, width: int) -> int:
        """Compile for `width` runs, and return the bytes that they need on a device."""
        shared, runs = self._examples(width)
        self.stretch = compile_for_devices(self._mapped(self._stretch), shared, runs, np.int32(0))
        self.finish = compile_for_devices(self._mapped(self._finish), shared, runs)
        return max(bytes_needed(self.stretch), bytes_needed(self.finish))

    def _most_bytes_a_run(self) -> int:
        """Bound one run's memory from above, by adding up every value in its trace."""
        shared, runs = self._examples(1)
        run = jax.tree.map(lambda leaf: leaf[0], runs)
        training = sum(intermediate_bytes(self._stretch, shared, run, np.int32(0)))
        return max(training, sum(intermediate_bytes(self._finish, shared, run)))

    def _stretch(self, shared: Shared, run: RunArguments, first: Any) -> RunArguments:
        return stretch(self._recipe, shared, run, first, self.length, sharded=self._by_population)

    def _finish(self, shared: Shared, run: RunArguments) -> Trained:
        return finish(self._recipe, shared, run)

    def _mapped(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Map a function of one run over a batch, and shard the runs unless populations are."""

        def batch(shared: Shared, runs: RunArguments, *rest: Any) -> Any:
            each = jax.vmap(lambda run: function(shared, run, *rest))
            with full_precision():  # a user's optimiser may take products too
                return each(runs) if self._by_population else across_devices(each, runs)

        return batch
