"""Runs that share their shapes, trained and scored as one computation on every device."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstop.core.devices import across_devices, across_hosts, least_of_hosts
from jaxstop.core.params import float_params, keys_as_numbers, numbers_as_keys, random_params
from jaxstop.core.rollouts import expectation
from jaxstop.core.runs import Fuser, runs_to_fill_the_cores
from jaxstop.errors import InputError
from jaxstop.fused.lanes import FEWEST_RUNS_THAT_AGREE
from jaxstop.policies import Params, Policy
from jaxstop.problems.mail_sorter import MailSorter
from jaxstop.sweep.checks import first_state
from jaxstop.sweep.recipe import Recipe

SCORES = ("objective", "reward", "time")
CURVE_POINTS = 20


def keys(seed: ArrayLike) -> PRNGKeyArray:
    """Three keys: to train, to score every run on the same instances, and to test a winner."""
    return jax.random.split(jax.random.key(seed), 3)


def curve_steps(first: int, last: int) -> np.ndarray:
    """The steps that bound each point of a learning curve. A point between equal steps is NaN."""
    return np.ceil(np.linspace(first, last, CURVE_POINTS + 1)).astype(np.int32)


class Trained(NamedTuple):
    """What training gives, with a row for each run."""

    scores: Any
    """[SCORES], all NaN if it diverged."""
    curve: Any
    """The mean of the optimiser's own values over each span of steps."""
    params: Any
    """Flattened."""
    state: Any
    """The optimiser's, if the run is resumable."""


class Runner:
    def __init__(self, recipe: Recipe, seed: int, engine: str) -> None:
        """Raises `InputError` if the settings do not suit each other. It compiles no run."""
        self.recipe, self._seed, self._wanted = recipe, seed, engine
        self._example = {key: np.asarray(recipe.settings[key], float) for key in recipe.spec.traced}
        self._state = jax.eval_shape(keys_as_numbers, first_state(recipe, self._example))
        self._compiled: Any = None
        self._resumable, self.width = False, 0
        self.engine: str | None = None

    def compile(
        self, width: int, memory: float, *, available: int = 0, resumable: bool = False
    ) -> None:
        """Compile for `width` runs at once, or fewer if they need over `memory` bytes a device.

        Where more are `available`, the fused engine takes enough to fill its lanes. Only
        `resumable` runs take and give their optimiser's state.
        """
        self._resumable = resumable
        if not self._compile_fused(width, max(available, width), memory):
            self._compile_xla(width, memory)

    def _compile_fused(self, width: int, available: int, memory: float) -> bool:
        full = jax.process_count() * least_of_hosts(runs_to_fill_the_cores())
        self.width = min(width + -width % full, available)
        fuser = Fuser(
            lambda shared, run: self.one_run(*shared, *run), self._wanted, every_host=True
        )
        if (fused := fuser(*self._examples(max(self.width, FEWEST_RUNS_THAT_AGREE)))) is None:
            return False
        needed = fused.kernel.bytes_needed(self.width)
        if not least_of_hosts(int(needed <= memory)):
            if self._wanted == "auto":
                return False
            raise InputError(
                f"The fused engine needs {needed / 1e9:.2g} GB, and the limit is "
                f"{memory / 1e9:.2g}. Raise `memory`, or use the engine auto."
            )
        self._compiled = lambda shared, runs: across_hosts(partial(fused, shared), runs)
        self.engine = "fused"
        return True

    def _compile_xla(self, width: int, memory: float) -> None:
        devices = jax.device_count()
        # With too few runs to go round, the devices share each run's population instead.
        by_population = width < devices and self.recipe.part("optimizer").has_population
        unit = 1 if by_population else devices

        def batch(shared: Any, runs: Any) -> Trained:
            def run(inputs: Any) -> Trained:
                return self.one_run(*shared, *inputs, sharded=by_population)

            return jax.vmap(run)(runs) if by_population else across_devices(jax.vmap(run), runs)

        self.engine = "xla"
        while True:
            self.width = max(width // unit * unit, min(width, unit))
            self._compiled = jax.jit(batch).lower(*self._examples(self.width)).compile()
            usage = self._compiled.memory_analysis()
            needed = usage.temp_size_in_bytes + 2 * usage.output_size_in_bytes if usage else 0
            if needed <= memory:
                return
            if self.width <= unit:
                raise InputError(
                    f"One run needs {needed / 1e9:.2g} GB, and the limit is {memory / 1e9:.2g}. "
                    "Raise `memory`, or use a smaller batch or population."
                )
            width = max(int(0.9 * self.width * memory / needed), unit)

    def __call__(
        self,
        numbers: Mapping[str, np.ndarray],
        seeds: np.ndarray,
        steps: np.ndarray,
        states: Any = None,
    ) -> Trained:
        """Train from `steps[0]` to `steps[-1]`. Runs that have begun go on from their `states`."""
        runs = (dict(numbers), seeds, self._blank_states(len(seeds)) if states is None else states)
        # XLA is compiled for one width, and the fused engine takes any.
        end = len(seeds) if self.engine == "fused" else len(seeds) + self.width
        batches = (range(x, min(x + self.width, end)) for x in range(0, len(seeds), self.width))
        parts = [jax.device_get(self._compiled(*self._arguments(steps, runs, x))) for x in batches]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(seeds)], *parts)

    def one_run(
        self,
        splits: Any,
        study_seed: Array,
        steps: Array,
        numbers: Any,
        seed: Array,
        earlier: Any,
        *,
        sharded: bool = False,
    ) -> Trained:
        recipe = self.recipe.varied(numbers)
        problem = recipe.problem(splits[0])
        policy = recipe.policy(problem)
        optimizer = recipe.optimizer(problem, policy, sharded=sharded)
        training_key, scoring_key, _ = keys(study_seed)
        start_key, steps_key = jax.random.split(jax.random.fold_in(training_key, seed))
        start = float_params(policy.prior().mean)
        if recipe.part("policy").start == "random":
            start = random_params(policy, start_key)
        state = optimizer.init(start)
        if earlier is not None:
            begun = jax.tree.map(partial(jnp.where, steps[0] == 0), keys_as_numbers(state), earlier)
            state = numbers_as_keys(begun, like=state)

        def step(index: Array, carry: Any) -> Any:
            state, value = optimizer.step(carry[0], jax.random.fold_in(steps_key, index))
            return state, carry[1] + value

        def span(state: Any, bounds: Any) -> Any:
            state, total = jax.lax.fori_loop(bounds[0], bounds[1], step, (state, jnp.zeros(())))
            return state, total / (bounds[1] - bounds[0])

        state, curve = jax.lax.scan(span, state, (steps[:-1], steps[1:]))
        flat, _ = ravel_pytree(state.params)
        scores = _score(recipe, splits[1], policy, state.params, scoring_key)
        healthy = jnp.isfinite(flat).all() & jnp.isfinite(scores).all()
        kept = None if earlier is None else keys_as_numbers(state)
        return Trained(jnp.where(healthy, scores, jnp.nan), curve, flat, kept)

    def _blank_states(self, count: int) -> Any:
        state = self._state if self._resumable else None
        return jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), state)

    def _examples(self, count: int) -> Any:
        one = jax.tree.map(lambda x: np.asarray(x)[None], (self._example, 0))
        return self._arguments(curve_steps(0, 0), (*one, self._blank_states(1)), range(count))

    def _arguments(self, steps: np.ndarray, runs: Any, these: range) -> Any:
        """What the runs share, and a batch. Copies of the last run fill a short one."""
        chosen = jax.tree.map(lambda leaf: leaf.take(these, axis=0, mode="clip"), runs)
        return (self.recipe.data.splits[:2], np.uint32(self._seed), steps), chosen


def _score(recipe: Recipe, split: Any, policy: Policy, params: Params, key: PRNGKeyArray) -> Array:
    problem, judged = recipe.problem(split), recipe.judged(policy)
    if type(problem) is MailSorter:
        means = problem.exact_means(judged, params)
    else:
        episodes = None if recipe.data.finite else recipe.part("score").episodes
        means = expectation(problem, judged, params, key, episodes).means()
    return jnp.array([recipe.objective()(means), *means])
