"""One training run of a study, as pure functions that a `Runner` maps over a batch.

A run can be trained whole, or one *stretch* of consecutive steps at a time. Each step's key depends
only on the seeds and the step's index, so a run can stop and go on at any step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstop.core.params import float_params, keys_as_numbers, numbers_as_keys, random_params
from jaxstop.core.rollouts import expectation
from jaxstop.core.starts import default_start
from jaxstop.policies import Params
from jaxstop.problems.mail_sorter import MailSorter
from jaxstop.sweep.spec.recipe import Recipe

SCORES = ("objective", "reward", "time")
CURVE_POINTS = 20


def keys(seed: ArrayLike) -> PRNGKeyArray:
    """Derive a study's three PRNG keys: for training, for scoring every run, and for testing."""
    return jax.random.split(jax.random.key(seed), 3)


def curve_steps(first: int, last: Any) -> np.ndarray:
    """Return the 21 step numbers that divide training into the 20 spans of a learning curve.

    The curve has a point for each span, which is NaN if the span is empty.
    """
    return np.ceil(np.linspace(first, last, CURVE_POINTS + 1)).astype(np.int32)


class Shared(NamedTuple):
    """The data splits, study seed and step schedule that all training runs of a batch share."""

    splits: Any
    """The finite problems to train on and to score on, which are None for a simulator."""
    study_seed: Any
    steps: Any
    """From `curve_steps`. Training goes from the first to the last."""


class RunArguments(NamedTuple):
    """A training run's own float settings and seed, with its optimiser state and curve so far."""

    numbers: Any
    """Its settings that are traced."""
    seed: Any
    state: Any
    """The optimiser's state, with PRNG keys as integers. Before the first step it is not read."""
    totals: Any
    """The sum of the optimiser's own values so far, for each point of the learning curve."""


class Trained(NamedTuple):
    """Training's scores, learning curve, parameters and optimiser state, with a row per run."""

    scores: Any
    """The objective, the mean reward and the mean time. All are NaN if the run diverged."""
    curve: Any
    """The mean of the optimiser's own values over each span of steps."""
    params: Any
    """The final parameters, flattened to a vector."""
    state: Any
    """The optimiser's state, if the run came with one."""


def whole_run(recipe: Recipe, shared: Shared, run: RunArguments) -> Trained:
    """Train one run through all of `shared.steps` in a single call, and score it.

    The first and last steps are run-time values, so one compilation serves any number of steps.
    """
    trained = finish(recipe, shared, _advance(recipe, shared, run, shared.steps))
    return trained._replace(state=None) if run.state is None else trained


def timed_stretch(
    recipe: Recipe, given: tuple[Shared, Array], run: RunArguments
) -> tuple[Any, Trained]:
    """Train one run from a first step to a last, and score it if that completes its training.

    `given` is `(shared, (first, last))`. The two steps are run-time values, so that the caller can
    adapt a stretch's length to how long it takes, without recompiling.

    Returns:
        The optimiser's state and the learning curve's running sums, as a pair; and the run's
        results, which are valid only if training has ended.
    """
    shared, (first, last) = given
    run = _advance(recipe, shared, run, shared.steps.clip(first, last))
    trained = finish(recipe, shared, run, wanted=last == shared.steps[-1])
    return (run.state, run.totals), trained._replace(state=None)


def _advance(recipe: Recipe, shared: Shared, run: RunArguments, steps: Array) -> RunArguments:
    """Train one run from `steps[0]` to `steps[-1]`, and accumulate its learning curve.

    The optimiser's values between each two consecutive `steps` are summed into one point of it.
    """
    state, step = _resume(recipe, shared, run, steps[0])

    def add_step(index: Array, carry: Any) -> Any:
        state, value = step(carry[0], index)
        return state, carry[1] + value

    def span(state: Any, point: Any) -> Any:
        first, last, total = point
        return jax.lax.fori_loop(first, last, add_step, (state, total))

    totals = jnp.zeros(CURVE_POINTS) if run.totals is None else run.totals
    state, totals = jax.lax.scan(span, state, (steps[:-1], steps[1:], totals))
    return run._replace(state=keys_as_numbers(state), totals=totals)


def stretch(
    recipe: Recipe,
    shared: Shared,
    run: RunArguments,
    first: Array,
    length: int,
    *,
    sharded: bool = False,
) -> RunArguments:
    """Train one run for `length` steps from step `first`, ignoring any past the end of training.

    `length` is fixed at compile time, because XLA on a GPU synchronises with the host in every
    iteration of a loop whose length is unknown.
    """
    state, step = _resume(recipe, shared, run, first, sharded)

    def take_step(count: Array, carry: Any) -> Any:
        index, steps = first + count, shared.steps
        state, value = step(carry[0], index)
        state = jax.tree.map(partial(jnp.where, index < steps[-1]), state, carry[0])
        return state, carry[1] + jnp.where((steps[:-1] <= index) & (index < steps[1:]), value, 0)

    state, totals = jax.lax.fori_loop(0, length, take_step, (state, run.totals))
    return run._replace(state=keys_as_numbers(state), totals=totals)


def finish(
    recipe: Recipe, shared: Shared, run: RunArguments, wanted: Array | None = None
) -> Trained:
    """Score a run's parameters, and return its results, with NaN scores if it has diverged.

    Scoring is costly, and is skipped where `wanted` is false.
    """
    flat, _ = ravel_pytree(run.state.params)
    score = partial(_score, recipe.varied(run.numbers), shared, run.state.params)
    scores = score() if wanted is None else jax.lax.cond(wanted, score, lambda: jnp.zeros(3))
    healthy = jnp.isfinite(flat).all() & jnp.isfinite(scores).all()
    curve = run.totals / jnp.diff(shared.steps)
    return Trained(jnp.where(healthy, scores, jnp.nan), curve, flat, run.state)


def _resume(
    recipe: Recipe, shared: Shared, run: RunArguments, first: Array, sharded: bool = False
) -> tuple[Any, Callable[[Any, Array], Any]]:
    """Build a run's optimiser, and return its state before step `first` and `step(state, index)`.

    At step 0 the state is initialised. Later it is taken from `run`. Where runs differ in their
    steps, one that has had its own keeps its state.
    """
    recipe = recipe.varied(run.numbers)
    problem = recipe.problem(shared.splits[0])
    policy = recipe.policy(problem)
    optimizer = recipe.optimizer(problem, policy, sharded=sharded)
    start_key, steps_key = jax.random.split(
        jax.random.fold_in(keys(shared.study_seed)[0], run.seed)
    )
    start = float_params(default_start(policy, recipe.stuck, start_key))
    if recipe.part("policy").start == "random":
        start = random_params(policy, start_key)
    elif recipe.start is not None:
        start = float_params(recipe.start.params)
    state = optimizer.init(start)
    if run.state is not None:
        begun = jax.tree.map(partial(jnp.where, first == 0), keys_as_numbers(state), run.state)
        state = numbers_as_keys(begun, like=state)

    def step(state: Any, index: Array) -> Any:
        stepped, value = optimizer.step(state, jax.random.fold_in(steps_key, index))
        if "optimizer.steps" in recipe.spec.padded:
            goes_on = index < run.numbers["optimizer.steps"]
            stepped = jax.tree.map(partial(jnp.where, goes_on), stepped, state)
        return stepped, value

    return state, step


def _score(recipe: Recipe, shared: Shared, params: Params) -> Array:
    """Compute trained parameters' objective, mean reward and mean time, on the scoring instances.

    For the built-in `MailSorter` problem, the means are exact integrals instead.
    """
    judged = recipe.judged(recipe.policy(recipe.problem(shared.splits[0])))
    problem = recipe.problem(shared.splits[1])
    if type(problem) is MailSorter:
        means = problem.exact_means(judged, params)
    else:
        episodes = None if recipe.data.finite else recipe.part("score").episodes
        outcome = expectation(problem, judged, params, keys(shared.study_seed)[1], episodes)
        means = outcome.means(problem.instance_weights)
    return jnp.array([recipe.objective()(means), *means])
