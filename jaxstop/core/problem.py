"""`Problem`: the interface of a staged computation, and the types that it returns.

A problem draws an *instance* and runs it one *stage* at a time. Each stage has a cost, shows the
policy some features, and offers a reward for stopping there. `jaxstop.problems` has the
implementations.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, ArrayLike, Int

from jaxstop._util.node import STATIC, Node
from jaxstop.core.bits import Address
from jaxstop.errors import InputError


class Stage(NamedTuple):
    """The result of running one stage on one instance.

    Args:
        features: What the policy sees: a scalar, or a vector of the same length at every stage.
        cost: This stage's own time.
        reward: The reward of stopping here: a scalar, or a vector with an entry for each answer.
        last: Whether the instance ends here, before the problem's final stage.
    """

    features: Any
    cost: Any
    reward: Any
    last: Any = False


@dataclass(frozen=True)
class Ranges(Node):
    """Bounds (low, high) that every episode stays within, whatever the policy does.

    The confidence bounds on a gradient rely on them.

    Args:
        reward: The bounds on an episode's reward.
        time: The bounds on an episode's whole time, the overhead included.
        features: The bounds on the features, as numbers or as vectors with an entry for each.
            `Logistic` and `MLP` need them.
    """

    reward: tuple[Any, Any]
    time: tuple[Any, Any]
    features: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        for name, ends in list(vars(self).items()):
            if ends is None and name == "features":
                continue
            if any(isinstance(end, Tracer) for end in jax.tree.leaves(ends)):
                continue
            try:
                low, high = (np.asarray(end).astype(float, casting="same_kind") for end in ends)
                bounded = np.all(np.isfinite(low) & np.isfinite(high) & (low <= high))
                bounded &= max(low.ndim, high.ndim) <= (name == "features")
            except (TypeError, ValueError):
                bounded = np.False_
            if not bounded:
                raise InputError(
                    f"The range of {name} must be a finite pair (low, high), not {ends!r}. "
                    "If it has no bound, clip it in the problem."
                )
            vars(self)[name] = (low, high)


@dataclass(frozen=True)
class Bucket(Node):
    """A group of a finite problem's instances, all of which end within `stages` stages.

    A pass over the whole problem runs each bucket for its own length, so short instances cost less.
    """

    instances: Int[Array, " n"]
    stages: int = field(metadata=STATIC)


class Problem(Node, ABC):
    """A staged computation, written as pure functions of one instance.

    An episode calls `draw`, then `start`, and then `step` for each stage. A subclass is a frozen
    dataclass that sets `stages` and `overhead` and defines `step`. It is a pytree, so mark the
    fields that fix shapes with `STATIC`. `Simulator` makes one from two functions, and `Table` from
    a log.
    """

    stages: int
    """The most stages that an instance has."""
    overhead: ArrayLike
    """The time that every instance takes before its first stage."""
    usual_range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    """The typical range of a feature, for a policy that needs a range and is given none."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each feature that a stage shows. By default they are numbered."""

        def first_features() -> Array:
            address = Address(jnp.zeros(2, jnp.uint32), 0, 0)
            instance = self.draw(jnp.zeros(self.num_uniforms), address)
            _, stage = self.step(self.start(instance), np.int32(0))
            return jnp.atleast_1d(jnp.asarray(stage.features, float))

        return tuple(f"feature_{index}" for index in range(len(jax.eval_shape(first_features))))

    @property
    def num_uniforms(self) -> int:
        """The number of uniform random numbers that `draw` needs."""
        return 0

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        """The indices of all the instances, grouped by length. Only a finite problem has them."""
        raise InputError("A simulator has no end of instances: give `key` and `episodes`.")

    @property
    def instance_weights(self) -> Array | None:
        """The weight of each instance of a finite problem, or None if they all count alike."""
        return None

    @property
    def ranges(self) -> Ranges:
        """The bounds on reward, time and features that the gradient bounds may assume."""
        raise InputError(
            "A bound on the gradient needs the problem's ranges. Declare them: "
            "Simulator(..., ranges=Ranges(reward=(low, high), time=(low, high)))."
        )

    def draw(self, uniforms: Array, address: Address) -> Any:
        """Draw a random instance.

        Args:
            uniforms: `num_uniforms` random numbers between 0 and 1.
            address: The episode's address, from which further randomness can be derived.

        Returns:
            The instance, in the form that `start` takes. By default it is the uniforms.
        """
        return uniforms

    def start(self, instance: Any) -> Any:
        """Return an instance's state before its first stage. By default it is the instance."""
        return instance

    @abstractmethod
    def step(self, state: Any, stage: Any) -> tuple[Any, Stage]:
        """Run one stage of an instance.

        Args:
            state: What `start` or the stage before returned.
            stage: The stage's index, counted from 0.

        Returns:
            The next state, and this stage's features, cost and reward.
        """
