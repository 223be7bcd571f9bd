"""The score-function gradient with a confidence radius, on a fixed or an adaptive sample.

`bounded_gradient` draws a given number of episodes. `sample_until_certain` draws until the estimate
is sure to point uphill, and drives `adaptive_dga`. It tests the radius only at certain sample
sizes, called *looks*, which share δ. The radius itself comes from `radius`.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from jaxstop._util.node import STATIC, Node
from jaxstop.core.bits import Address, seed_from
from jaxstop.core.episode import Outcome, Path, draw, sample_episode
from jaxstop.core.objectives import Objective, Price, rate
from jaxstop.core.params import check_params, float_params
from jaxstop.core.problem import Problem
from jaxstop.core.radius import INEQUALITIES, Frame, Moments, gradient_and_radius, moment_sums
from jaxstop.core.rollouts import rollout
from jaxstop.core.status import Status, check_status, range_fault
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.policies import Params, Policy

_GROWTH = 1.2  # from look to look: few looks to share δ, and few episodes too many
_PAPERS_TOLERANCE = 1 / 3  # c ≤ (‖Ĝ‖ − c) / 2
_MOST_EPISODES = 10**9


class BoundedGradient(NamedTuple):
    """A gradient estimate, with its confidence radius and the reason that sampling ended."""

    gradient: Params
    """Ĝ, shaped like the parameters."""
    radius: Array
    """With probability 1 − δ, the true gradient is within this Euclidean distance."""
    value: Array
    """The objective, estimated on the same episodes."""
    episodes: Array
    """The number of episodes that were drawn."""
    status: Array
    """A `Status` code."""


def bounded_gradient(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray,
    episodes: int,
    *,
    delta: ArrayLike = 0.05,
    inequality: str = "bernstein",
    objective: Objective = rate,
    batch: int = 2048,
) -> BoundedGradient:
    """Estimate the gradient as `score_function` does, with a confidence radius around it.

    The radius is c(δ, n) of Proposition 1 in Póczos et al. (2009).

    Args:
        problem: A problem that declares its `Ranges`.
        policy: A stochastic policy that has a `score_bound`.
        params: The parameters at which to take the gradient.
        key: A PRNG key. The episodes are those that `rollout` draws from it.
        episodes: How many to draw.
        delta: The chance that the true gradient is outside the radius.
        inequality: "bernstein" or "hoeffding".
        objective: `rate`, or a `price`.
        batch: Episodes drawn at once.

    Returns:
        The estimate. Its radius is infinite while the episodes are too few to bound E[T] away from
        0.
    """
    require_count("episodes", episodes, most=_MOST_EPISODES)
    require_count("batch", batch)
    rule = _Rule(
        np.array([episodes]),
        min(batch, episodes),
        inequality,
        delta,
        _PAPERS_TOLERANCE,
        _price_of(objective),
    )
    return _checked(_sample(rule, problem, policy, float_params(params), key))


def sample_until_certain(
    problem: Problem,
    policy: Policy,
    params: Params,
    key: PRNGKeyArray,
    *,
    delta: ArrayLike = 0.05,
    cap: int = 10_000_000,
    inequality: str = "bernstein",
    objective: Objective = rate,
    tolerance: ArrayLike = _PAPERS_TOLERANCE,
    batch: int = 2048,
) -> BoundedGradient:
    """Draw episodes until the gradient estimate points uphill with probability 1 − δ.

    This is the stopping rule of Theorem 2 in Póczos et al. (2009), with a cap on the episodes. The
    radius is tested at geometrically spaced sample sizes, called looks.

    Args:
        problem: A problem that declares its `Ranges`. A sample outside them is an error.
        policy: A stochastic policy that has a `score_bound`.
        params: The parameters at which to take the gradient.
        key: A PRNG key. The episodes are those that `rollout` draws from it.
        delta: The chance of being wrong, shared equally among the looks.
        cap: The most episodes to draw. At a gradient of 0 the rule cannot fire.
        inequality: "bernstein" or "hoeffding".
        objective: `rate`, or a `price`.
        tolerance: Stop once radius ≤ tolerance·‖Ĝ‖. The paper's rule is 1/3. Anything below 1
            certifies the direction, with fewer episodes and a wider angle.
        batch: Episodes drawn at once, and so the fewest that it takes.

    Returns:
        The estimate, whose `status` says whether it is certain.
    """
    require_count("cap", cap, most=_MOST_EPISODES)
    require_count("batch", batch, most=_MOST_EPISODES)
    sizes = np.ceil(_GROWTH ** np.arange(np.log(cap) / np.log(_GROWTH))).astype(int) * batch
    looks = np.append(np.unique(sizes[sizes < cap]), cap)
    rule = _Rule(looks, min(batch, cap), inequality, delta, tolerance, _price_of(objective))
    return _checked(_sample(rule, problem, policy, float_params(params), key))


@dataclass(frozen=True)
class _Rule(Node):
    """The settings for sampling episodes until a gradient estimate is accurate enough.

    The objective is E[r] − `price`·E[T] or, if `price` is None, the rate.
    """

    looks: np.ndarray
    """The counts of episodes at which the radius is tested."""
    batch: int = field(metadata=STATIC)
    inequality: str = field(metadata=STATIC)
    delta: ArrayLike
    tolerance: ArrayLike
    price: ArrayLike | None

    def __post_init__(self) -> None:
        require_number("delta", self.delta, most=1, strict=True)
        require_number("tolerance", self.tolerance, most=1, strict=True)
        if any(jnp.ndim(setting) for setting in (self.delta, self.tolerance)):
            raise InputError("delta and tolerance must be single numbers. For several, use vmap.")
        if self.inequality not in INEQUALITIES:
            known = " or ".join(map(repr, INEQUALITIES))
            raise InputError(f"inequality must be {known}, not {self.inequality!r}.")


class _SoFar(NamedTuple):
    """The running moments of the episodes sampled so far for one gradient estimate."""

    moments: Moments
    lost: Moments
    """Kahan's compensation: the rounding error in the moments, added back with the next batch."""
    episodes: Array
    fault: Array
    """The highest out-of-range `Status` met so far, or 0."""


def _price_of(objective: Objective) -> ArrayLike | None:
    """Return the price of time in a `price` objective, or None for `rate`. Refuse any other."""
    if isinstance(objective, Price):
        return objective.per_unit_time
    if objective is not rate:
        raise InputError("The gradient bounds cover two objectives: `rate` and `price(P)`.")
    return None


def _checked(estimate: BoundedGradient) -> BoundedGradient:
    """Return a gradient estimate, or raise `InputError` if an episode broke its declared bounds."""
    check_status(estimate.status)
    return estimate


@jax.jit
def _sample(
    rule: _Rule, problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray
) -> BoundedGradient:
    """Estimate a gradient from batches of episodes, until its confidence radius is small enough.

    The radius is tested at each count of episodes in `rule.looks`, with δ divided equally among the
    tests. Sampling also ends at the last of those counts, or if an episode's reward, time or score
    is outside its bounds.
    """
    check_params(policy, params)
    point, unravel = ravel_pytree(params)
    seed, ranges, cap = seed_from(key), problem.ranges, rule.looks[-1]
    score_bound = policy.score_bound(unravel(point), problem.stages, _feature_norm(problem, seed))
    of_rate = rule.price is None
    slope = _rough_rate(problem, policy, unravel(point), key) if rule.price is None else rule.price
    frame = Frame.around(slope, ranges)

    def episode(index: Array) -> tuple[Array, Array, Array]:
        def log_probability(point: Array) -> tuple[Array, tuple[Outcome, Path]]:
            outcome, path = sample_episode(problem, policy, unravel(point), Address(seed, 0, index))
            return path.log_probability.sum(), (outcome, path)

        score, (outcome, path) = jax.grad(log_probability, has_aux=True)(point)
        fault = range_fault(ranges, score_bound, outcome, path, score)
        return frame.place(outcome.reward, outcome.time), score, fault

    def add_batch(so_far: _SoFar) -> _SoFar:
        indices = so_far.episodes + jnp.arange(rule.batch)
        outcome, score, fault = jax.vmap(episode)(indices)
        counted = indices < cap
        sums = moment_sums(*(jnp.where(counted[:, None], x, 0) for x in (outcome, score)))
        added = counted.sum()
        episodes = so_far.episodes + added
        # Kahan's summation: late in a long run, a batch moves a mean by less than its last digit.
        moves = jax.tree.map(
            lambda mean, lost, total: lost + (total - added * mean - added * lost) / episodes,
            *so_far[:2],
            sums,
        )
        moments = jax.tree.map(jnp.add, so_far.moments, moves)
        lost = jax.tree.map(
            lambda old, new, move: move - (new - old), so_far.moments, moments, moves
        )
        return _SoFar(moments, lost, episodes, fault.max(where=counted, initial=so_far.fault))

    def judge(so_far: _SoFar) -> BoundedGradient:
        delta, (surplus, time) = rule.delta / len(rule.looks), so_far.moments.outcome
        gradient, radius = gradient_and_radius(
            so_far.moments,
            so_far.episodes,
            delta,
            frame.corners,
            score_bound,
            rule.inequality,
            of_rate,
        )
        radius += frame.rounding * score_bound / (time if of_rate else 1)
        length = jnp.linalg.norm(gradient)
        certain = (radius <= rule.tolerance * length) & (length > 0) & jnp.isfinite(length)
        status = jnp.where(certain, Status.CERTAIN, Status.CAP_REACHED)
        unit = frame.units[0] / frame.units[1] if of_rate else frame.units[0]
        return BoundedGradient(
            unravel(unit * gradient),
            jnp.where((so_far.fault > 0) | jnp.isnan(radius), jnp.inf, unit * radius),
            slope + unit * surplus / time if of_rate else unit * surplus,
            so_far.episodes,
            jnp.maximum(status, so_far.fault),
        )

    def undecided(so_far: _SoFar) -> Array:
        return (so_far.episodes < cap) & (judge(so_far).status == Status.CAP_REACHED)

    def sample_to_next_look(so_far: _SoFar) -> _SoFar:
        look = rule.looks[jnp.argmax(rule.looks > so_far.episodes)]
        return jax.lax.while_loop(lambda so_far: so_far.episodes < look, add_batch, so_far)

    nothing = moment_sums(jnp.zeros((1, 2)), jnp.zeros((1, len(point))))
    shares = jnp.array([rule.delta, rule.tolerance])  # a traced one could not be refused earlier
    fault = jnp.where(jnp.all((shares > 0) & (shares < 1)), 0, Status.SETTING_OUT_OF_RANGE)
    start = _SoFar(nothing, nothing, jnp.zeros((), int), fault.astype(int))
    return judge(jax.lax.while_loop(undecided, sample_to_next_look, start))


def _rough_rate(problem: Problem, policy: Policy, params: Params, key: PRNGKeyArray) -> Array:
    """Estimate a policy's rate roughly, from 256 episodes, or return 0 if it is not finite.

    The gradient's moments are then taken of r − rate·T instead of the reward r. Any multiple of T
    would be correct, but one near the rate avoids cancellation in float32.
    """
    estimate = rate(rollout(problem, policy, params, key, episodes=256).means())
    return jnp.where(jnp.isfinite(estimate), estimate, 0)


def _feature_norm(problem: Problem, seed: Array) -> Array | None:
    """Bound a feature vector's norm by the problem's declared range, or return None without one."""
    if problem.ranges.features is None:
        return None
    instance, _ = draw(problem, Address(seed, 0, 0))
    _, stage = problem.step(problem.start(instance), np.int32(0))
    largest = jnp.maximum(*(jnp.abs(jnp.asarray(end, float)) for end in problem.ranges.features))
    count = jnp.asarray(stage.features).size
    if largest.shape not in ((), (count,)):
        raise InputError(f"The range of features has {largest.size} entries, for {count} features.")
    return jnp.linalg.norm(jnp.broadcast_to(largest, (count,)))
