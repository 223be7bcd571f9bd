"""One policy on one instance. Everything else in the engine is a vmap of this."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstop.core.bits import Address, uniforms
from jaxstop.core.objectives import Means
from jaxstop.core.problem import Problem, Stage
from jaxstop.errors import InputError
from jaxstop.policies import Params, Policy

MOST_STAGES_TO_UNROLL = 8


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


def draw(problem: Problem, address: Address) -> tuple[Any, Coins]:
    """The instance and the coins of the episode at `address`."""
    # The answer's coin comes last, so that its bits are not computed unless it is used.
    pool = uniforms(address, problem.num_uniforms + 2)
    return problem.draw(pool[1:-1], address), Coins(pool[0], pool[-1])


def scan_stages(
    problem: Problem,
    instance: Any,
    visit: Callable[[Any, Any, Stage], tuple[Any, Any]],
    carry: Any,
    stages: int | None = None,
) -> tuple[Any, Any]:
    """Scan `visit(carry, index, stage)` over an instance's stages. Those past its end are zeros."""
    count = problem.stages if stages is None else stages

    def advance(loop: Any, index: Any) -> tuple[Any, Any]:
        state, ended, carry = loop
        state, stage = problem.step(state, index)
        numbers = (jnp.atleast_1d(jnp.asarray(stage.features, float)), stage.cost, stage.reward)
        features, cost, reward = (jnp.where(ended, 0.0, jnp.asarray(x, float)) for x in numbers)
        final = index == count - 1
        last = final if final is np.True_ else ended | stage.last | final
        carry, output = visit(carry, index, Stage(features, cost, jnp.atleast_1d(reward), last))
        return (state, last, carry), output

    loop, outputs = over_stages(advance, (problem.start(instance), np.False_, carry), count)
    return loop[-1], outputs


def over_stages(
    step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, count: int
) -> tuple[Any, Any]:
    """`jax.lax.scan` over the stages' numbers, which are constants if there are few."""
    if count > MOST_STAGES_TO_UNROLL:
        return jax.lax.scan(step, carry, jnp.arange(count))
    # With constant indices the whole episode fuses into one kernel; scan(unroll=True) does not.
    outputs = []
    for index in range(count):
        carry, output = step(carry, np.int32(index))
        outputs.append(output)
    return carry, jax.tree.map(lambda *leaves: jnp.stack(leaves), *outputs)


def sample_episode(
    problem: Problem, policy: Policy, params: Params, address: Address
) -> tuple[Outcome, Path]:
    """Run the policy until it stops.

    One coin serves all the stages: the episode goes on while the coin lies below the running
    product of the continue probabilities.
    """
    instance, coins = draw(problem, address)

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


def _before_any_stage(problem: Problem) -> Outcome:
    return Outcome(jnp.zeros(()), jnp.asarray(problem.overhead, float), jnp.zeros(()))


def _choices(
    problem: Problem, policy: Policy, params: Params, index: Any, stage: Stage
) -> tuple[Array, Array]:
    """The probabilities of going on and of each answer."""
    policy.check_sizes(problem.stages, len(stage.features))
    # GPUs would otherwise multiply in TF32, and disagree with the CPU.
    with jax.default_matmul_precision("highest"):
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
