"""The mail sorter: the toy problem of Póczos et al. (2009, section 3.4).

Its means can also be found by integration, which gives the true value of any trained policy.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxstop._util.floats import held_as_float
from jaxstop._util.node import STATIC
from jaxstop.core.objectives import Means, rate
from jaxstop.core.params import check_params, with_float_params
from jaxstop.core.problem import Problem, Ranges, Stage
from jaxstop.core.stages import over_stages
from jaxstop.errors import require_count, require_number
from jaxstop.policies import Params, Policy

_CELLS_FOR_SMOOTH_POLICIES = 2048


@dataclass(frozen=True)
class MailSorter(Problem):
    """The toy problem of Póczos et al. (2009): reading envelopes ever more closely, at rising cost.

    Each envelope has a legibility h ~ Uniform(0, 1).

    Stage k shows p = min(h + gain·k, 1), and stopping there pays 1 with probability √p.

    Args:
        overhead: The time that every envelope takes, which covers stage 0.
        gain: What each stage adds to the legibility.
        base_time: Stage k ≥ 1 takes base_time + time_slope·k.
        time_slope: How much longer each stage takes than the one before, from stage 1 on.
        stages: The number of stages.

    Examples:
        >>> from jaxstop import SigmoidGrid
        >>> stop_at_once = jnp.full((5, 5), -40.0)
        >>> round(float(MailSorter().exact_rate(SigmoidGrid(), stop_at_once)), 2)
        6.67
    """

    overhead: ArrayLike = 0.1
    gain: ArrayLike = 0.1
    base_time: ArrayLike = 0.002
    time_slope: ArrayLike = 0.2495
    stages: int = field(default=5, metadata=STATIC)

    def __post_init__(self) -> None:
        require_count("stages", self.stages)
        for name in ("overhead", "gain", "base_time", "time_slope"):
            vars(self)[name] = held_as_float(getattr(self, name))
            require_number(name, getattr(self, name))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return ("legibility",)

    @property
    def num_uniforms(self) -> int:
        return 2

    @property
    def ranges(self) -> Ranges:
        longest = self.overhead + self._cost(jnp.arange(self.stages)).sum()
        return Ranges(reward=(0.0, 1.0), time=(self.overhead, longest), features=(0.0, 1.0))

    def step(self, state: Array, stage: Any) -> tuple[Array, Stage]:
        legibility, luck = state[0], state[1]
        shown = jnp.minimum(legibility + self.gain * stage, 1)
        return state, Stage(shown, self._cost(stage), reward=luck * luck < shown)

    @with_float_params
    @jax.jit
    def exact_means(self, policy: Policy, params: Params) -> Means:
        """Compute E[r] and E[T] by integrating over the legibility h, with no sampling.

        For a `SigmoidGrid` this is a closed form. Other policies are held constant on each of 2048
        cells of h.

        Args:
            policy: A policy that reads one feature.
            params: The policy's parameters.

        Returns:
            The mean reward and the mean time, the overhead included.
        """
        check_params(policy, params)
        policy.check_sizes(self.stages, 1)
        cuts = self._cuts(policy)
        low, high = cuts[:-1], cuts[1:]

        def visit(carry: Any, stage: Any) -> tuple[Any, None]:
            (reward, time), reach = carry
            shift = self.gain * stage
            shown = jnp.minimum((low + high) / 2 + shift, 1)[:, None]
            go = jax.vmap(lambda x: policy.continue_probability(params, stage, x))(shown)
            go = jnp.where(stage < self.stages - 1, go, 0)
            reward += jnp.sum(reach * (1 - go) * (_pay(high + shift) - _pay(low + shift)))
            time += jnp.sum(reach * (high - low)) * self._cost(stage)
            return (Means(reward, time), reach * go), None

        start = Means(jnp.zeros(()), jnp.asarray(self.overhead, float)), jnp.ones_like(low)
        return over_stages(visit, start, self.stages)[0][0]

    def exact_rate(self, policy: Policy, params: Params) -> Array:
        """Compute a policy's true reward per unit of time, from `exact_means`.

        Args:
            policy: A policy that reads one feature.
            params: The policy's parameters.

        Returns:
            E[r] / E[T].
        """
        return rate(self.exact_means(policy, params))

    def _cost(self, stage: Any) -> Array:
        return jnp.where(stage > 0, self.base_time + self.time_slope * stage, 0)

    def _cuts(self, policy: Policy) -> Array:
        """Return sorted legibilities from 0 to 1, between which the policy is taken as constant."""
        if (edges := policy.breakpoints()) is None:
            return jnp.linspace(0, 1, _CELLS_FOR_SMOOTH_POLICIES + 1)
        crossings = jnp.array(edges)[:, None] - self.gain * jnp.arange(self.stages)
        return jnp.sort(jnp.clip(jnp.append(crossings, jnp.array([0.0, 1.0])), 0, 1))


def _pay(x: Array) -> Array:
    """Integrate the mail sorter's expected reward √min(p, 1) over the legibility p, from 0 to x."""
    return 2 / 3 * jnp.minimum(x, 1) ** 1.5 + jnp.maximum(x - 1, 0)
