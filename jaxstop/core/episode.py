"""One episode: the run of one policy on one instance of a problem.

Rollouts, estimators and simulations all map these functions. `sample_episode` draws the policy's
random choices, and `expect_episode` sums over them exactly. Each has a second form that computes
all the stages in parallel, for XLA on a GPU, where every turn of a loop launches kernels.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstop._util.backend import full_precision
from jaxstop.core.bits import Address, uniforms
from jaxstop.core.objectives import Means
from jaxstop.core.problem import Problem, Stage
from jaxstop.core.stages import MOST_STAGES_TO_UNROLL, all_stages, scan_stages
from jaxstop.engine.tracing import tracing_for_launches
from jaxstop.errors import InputError
from jaxstop.policies import Params, Policy

_MOST_COPIED = 2**22  # limit on parameters × stages, when each stage reads its own copy


class Outcome(NamedTuple):
    """The results of episodes, as arrays with an entry for each instance.

    Args:
        reward: The reward where the episode stopped.
        time: The cost of the stages that ran, plus the overhead.
        stages: The number of stages that ran.
    """

    reward: Float[Array, "*instances"]
    time: Float[Array, "*instances"]
    stages: Float[Array, "*instances"]

    def means(self, weights: Float[Array, "*instances"] | None = None) -> Means:
        """Average the reward and the time over the last axis, with any instance `weights`."""
        return Means(*(jnp.average(x, -1, weights) for x in (self.reward, self.time)))


class Path(NamedTuple):
    """The stage-by-stage record of a sampled episode, with zeros at the stages not reached."""

    reached: Bool[Array, " stages"]
    cost: Float[Array, " stages"]
    log_probability: Float[Array, " stages"]
    """The log-probability of each stage's decision, which includes the answer's where it stops."""


class Coins(NamedTuple):
    """The two uniform random numbers that decide where an episode stops, and what it answers."""

    stop: Array
    answer: Array


def draw(problem: Problem, address: Address, *, scalar: bool = False) -> tuple[Any, Coins]:
    """Draw an episode's random instance, and the two uniforms that decide its stop and answer.

    `address` fixes the episode's random numbers. `scalar` says that the episode works only on
    scalars, so that a workaround for XLA's CPU compiler can be skipped.
    """
    # The answer's coin comes last, so that its bits are not computed unless it is used.
    pool = uniforms(address, problem.num_uniforms + 2, scalar=scalar)
    return problem.draw(pool[1:-1], address), Coins(pool[0], pool[-1])


def sample_episode(
    problem: Problem, policy: Policy, params: Params, address: Address, *, scalar: bool = False
) -> tuple[Outcome, Path]:
    """Run a stochastic policy on one random instance until it stops.

    One uniform serves all the stages: the episode goes on while it lies below the running product
    of the continue probabilities. `scalar` is passed to `uniforms`.

    Returns:
        The episode's totals, and its record by stage.
    """
    instance, coins = draw(problem, address, scalar=scalar)
    if _suits_all_at_once(params, problem.stages):
        return _sample_at_once(problem, policy, params, instance, coins)

    def visit(carry: Any, index: Any, stage: Stage) -> tuple[Any, Path]:
        reached, survival, so_far = carry
        go, answers = _choices(problem, policy, params, index, stage)
        survival *= go
        goes_on = coins.stop < survival
        reward, answer_chance = _pick_answer(coins.answer, answers, stage.reward)
        cost = jnp.where(reached, stage.cost, 0)
        chance = jnp.where(goes_on, go, (1 - go) * answer_chance)
        outcome = Outcome(
            reward=jnp.where(reached, reward, so_far.reward),
            # Selecting the sum is one masked instruction. Adding a selected 0 would be two.
            time=jnp.where(reached, so_far.time + stage.cost, so_far.time),
            stages=jnp.where(reached, so_far.stages + 1, so_far.stages),
        )
        path = Path(reached, cost, jnp.log(jnp.where(reached, chance, 1)))
        return (goes_on, survival, outcome), path

    start = (np.True_, jnp.ones(()), _before_any_stage(problem))
    (*_, outcome), path = scan_stages(problem, instance, visit, start)
    return outcome, path


def expect_episode(
    problem: Problem, policy: Policy, params: Params, instance: Any, stages: int | None = None
) -> Outcome:
    """Compute a policy's expected outcome on one instance, exactly.

    It sums over the stopping stage and the answer, each weighted by its probability. `stages`
    shortens the loop, for an instance that is known to end within so many.
    """
    if _suits_all_at_once(params, count := stages or problem.stages):
        return _expect_at_once(problem, policy, params, instance, count)

    def visit(carry: Any, index: Any, stage: Stage) -> tuple[Any, None]:
        reach, so_far = carry
        go, answers = _choices(problem, policy, params, index, stage)
        reward = sum(answers[i] * stage.reward[i] for i in range(len(answers)))
        outcome = Outcome(
            reward=so_far.reward + reach * (1 - go) * reward,
            time=so_far.time + reach * stage.cost,
            stages=so_far.stages + reach,
        )
        return (reach * go, outcome), None

    start = (jnp.ones(()), _before_any_stage(problem))
    (_, outcome), _ = scan_stages(problem, instance, visit, start, stages)
    return outcome


def expect_drawn_episode(
    problem: Problem, policy: Policy, params: Params, address: Address
) -> Outcome:
    """Draw a random instance, fixed by `address`, and compute a policy's expected outcome on it."""
    return expect_episode(problem, policy, params, draw(problem, address)[0])


def _suits_all_at_once(params: Params, stages: int) -> bool:
    """Tell whether to compute an episode's stages in parallel instead of in a loop.

    That is faster when XLA runs many stages on a GPU. It takes a copy of the parameters for each
    stage, so they must also be small enough.
    """
    size = sum(map(jnp.size, jax.tree.leaves(params)))
    is_long = stages > MOST_STAGES_TO_UNROLL
    return is_long and stages * size <= _MOST_COPIED and tracing_for_launches()


def _sample_at_once(
    problem: Problem, policy: Policy, params: Params, instance: Any, coins: Coins
) -> tuple[Outcome, Path]:
    """Sample an episode as `sample_episode` does, but with all its stages computed in parallel."""
    stages, index = all_stages(problem, instance, problem.stages), jnp.arange(problem.stages)
    go, answers = _all_choices(problem, policy, params, stages)
    end = jnp.where(coins.stop < jnp.exp(_log(go).cumsum()), problem.stages, index).min()
    reward, answer_chance = jax.vmap(partial(_pick_answer, coins.answer))(answers, stages.reward)
    reached = index <= end
    cost = jnp.where(reached, stages.cost, 0)
    chance = jnp.where(index < end, go, (1 - go) * answer_chance)
    earned = jnp.where(index == end, reward, 0).sum()
    outcome = Outcome(earned, cost.sum() + problem.overhead, end + 1.0)
    return outcome, Path(reached, cost, jnp.log(jnp.where(reached, chance, 1)))


def _expect_at_once(
    problem: Problem, policy: Policy, params: Params, instance: Any, count: int
) -> Outcome:
    """Compute the expected outcome over an instance's first `count` stages, all in parallel."""
    stages = all_stages(problem, instance, count)
    go, answers = _all_choices(problem, policy, params, stages)
    # In logs, because the gradient of cumsum is one cumsum, while cumprod's takes many kernels.
    reach = jnp.exp(jnp.pad(_log(go[:-1]), (1, 0)).cumsum())
    reward = sum(answers[:, i] * stages.reward[:, i] for i in range(answers.shape[1]))
    time = (reach * stages.cost).sum() + problem.overhead
    return Outcome((reach * (1 - go) * reward).sum(), time, reach.sum())


def _all_choices(
    problem: Problem, policy: Policy, params: Params, stages: Stage
) -> tuple[Array, Array]:
    """Compute the probabilities of continuing, [stages], and of each answer, [stages, answers].

    Each stage reads its own copy of the parameters, so that their gradient is a sum, not a scatter.
    """
    count = len(stages.cost)
    copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), params)
    return jax.vmap(partial(_choices, problem, policy))(copies, jnp.arange(count), stages)


def _log(chance: Array) -> Array:
    """Take the logarithm of a probability, with a gradient of 0 instead of NaN where it is 0."""
    never = chance < jnp.finfo(chance.dtype).tiny
    return jnp.where(never, -jnp.inf, jnp.log(jnp.where(never, 1, chance)))


def _before_any_stage(problem: Problem) -> Outcome:
    """Return the outcome from which an episode starts: only the overhead has been spent."""
    return Outcome(jnp.zeros(()), jnp.asarray(problem.overhead, float), jnp.zeros(()))


def _choices(
    problem: Problem, policy: Policy, params: Params, index: Any, stage: Stage
) -> tuple[Array, Array]:
    """Compute a policy's probabilities of continuing and of each answer, at one stage.

    The probability of continuing is 0 at an instance's last stage.
    """
    policy.check_sizes(problem.stages, len(stage.features))
    with full_precision():
        # Where the stage is known to be the last, there is nothing to compute or differentiate.
        decides = stage.last is not np.True_
        go = policy.continue_probability(params, index, stage.features) if decides else 0.0
        answers = policy.answer_probabilities(params, index, stage.features)
    if answers.shape != stage.reward.shape:
        raise InputError(
            f"{type(policy).__name__} chooses among {len(answers)} answer(s), but the problem "
            f"gives rewards for {len(stage.reward)}. Give one reward for each answer."
        )
    return jnp.where(stage.last, 0, go), answers


def _pick_answer(coin: Array, chances: Array, rewards: Array) -> tuple[Array, Array]:
    """Sample an answer with the uniform `coin`, and return its reward and its probability."""
    reward, chance, passed = rewards[0], chances[0], chances[0]
    for answer in range(1, len(chances)):
        lands = (coin >= passed) & (chances[answer] > 0)
        reward = jnp.where(lands, rewards[answer], reward)
        chance = jnp.where(lands, chances[answer], chance)
        passed += chances[answer]
    return reward, chance
