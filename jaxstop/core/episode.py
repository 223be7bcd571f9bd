"""One policy on one instance. Everything else in the engine is a vmap of this."""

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

_MOST_COPIED = 2**22  # parameters, in a copy for each stage


class Outcome(NamedTuple):
    """The reward, the time (overhead included) and the number of stages run, by instance."""

    reward: Float[Array, "*instances"]
    time: Float[Array, "*instances"]
    stages: Float[Array, "*instances"]

    def means(self, weights: Float[Array, "*instances"] | None = None) -> Means:
        return Means(*(jnp.average(x, -1, weights) for x in (self.reward, self.time)))


class Path(NamedTuple):
    """A sampled episode stage by stage, with zeros at the stages that it did not reach."""

    reached: Bool[Array, " stages"]
    cost: Float[Array, " stages"]
    log_probability: Float[Array, " stages"]
    """Of the decision taken there, and of the answer if it stopped."""


class Coins(NamedTuple):
    """The uniforms that settle a soft policy's choices in one episode."""

    stop: Array
    answer: Array


def draw(problem: Problem, address: Address, *, scalar: bool = False) -> tuple[Any, Coins]:
    """The instance and the coins of the episode at `address`."""
    # The answer's coin comes last, so that its bits are not computed unless it is used.
    pool = uniforms(address, problem.num_uniforms + 2, scalar=scalar)
    return problem.draw(pool[1:-1], address), Coins(pool[0], pool[-1])


def sample_episode(
    problem: Problem, policy: Policy, params: Params, address: Address, *, scalar: bool = False
) -> tuple[Outcome, Path]:
    """Run the policy until it stops.

    One coin serves all the stages: the episode goes on while the coin lies below the running
    product of the continue probabilities. `scalar` is as for `uniforms`.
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
            time=so_far.time + cost,
            stages=so_far.stages + jnp.where(reached, 1, 0),
        )
        path = Path(reached, cost, jnp.log(jnp.where(reached, chance, 1)))
        return (goes_on, survival, outcome), path

    start = (np.True_, jnp.ones(()), _before_any_stage(problem))
    (*_, outcome), path = scan_stages(problem, instance, visit, start)
    return outcome, path


def expect_episode(
    problem: Problem, policy: Policy, params: Params, instance: Any, stages: int | None = None
) -> Outcome:
    """Sum over the stopping stage and the answer, each weighted by its probability."""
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
    return expect_episode(problem, policy, params, draw(problem, address)[0])


def _suits_all_at_once(params: Params, stages: int) -> bool:
    size = sum(map(jnp.size, jax.tree.leaves(params)))
    is_long = stages > MOST_STAGES_TO_UNROLL
    return is_long and stages * size <= _MOST_COPIED and tracing_for_launches()


def _sample_at_once(
    problem: Problem, policy: Policy, params: Params, instance: Any, coins: Coins
) -> tuple[Outcome, Path]:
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
    stages = all_stages(problem, instance, count)
    go, answers = _all_choices(problem, policy, params, stages)
    # A running sum's gradient is another, where a running product's is a ladder of kernels.
    reach = jnp.exp(jnp.pad(_log(go[:-1]), (1, 0)).cumsum())
    reward = sum(answers[:, i] * stages.reward[:, i] for i in range(answers.shape[1]))
    time = (reach * stages.cost).sum() + problem.overhead
    return Outcome((reach * (1 - go) * reward).sum(), time, reach.sum())


def _all_choices(
    problem: Problem, policy: Policy, params: Params, stages: Stage
) -> tuple[Array, Array]:
    """Each stage reads a copy of the parameters, so that their gradient is a sum, not a scatter."""
    count = len(stages.cost)
    copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *jnp.shape(leaf))), params)
    return jax.vmap(partial(_choices, problem, policy))(copies, jnp.arange(count), stages)


def _log(chance: Array) -> Array:
    """With a gradient of 0, not NaN, where the chance is 0."""
    never = chance < jnp.finfo(chance.dtype).tiny
    return jnp.where(never, -jnp.inf, jnp.log(jnp.where(never, 1, chance)))


def _before_any_stage(problem: Problem) -> Outcome:
    return Outcome(jnp.zeros(()), jnp.asarray(problem.overhead, float), jnp.zeros(()))


def _choices(
    problem: Problem, policy: Policy, params: Params, index: Any, stage: Stage
) -> tuple[Array, Array]:
    """The probabilities of going on and of each answer."""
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
    """The reward and the probability of the answer that the coin lands on."""
    reward, chance, passed = rewards[0], chances[0], chances[0]
    for answer in range(1, len(chances)):
        lands = (coin >= passed) & (chances[answer] > 0)
        reward = jnp.where(lands, rewards[answer], reward)
        chance = jnp.where(lands, chances[answer], chance)
        passed += chances[answer]
    return reward, chance
