"""What every problem provides."""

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
    """What running one stage on one instance gives.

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
    """Pairs (low, high) that every episode stays within, whatever the policy does.

    Args:
        reward: Of the reward.
        time: Of an episode's whole time, the overhead included.
        features: Numbers, or vectors with an entry for each. `Logistic` and `MLP` need them.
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
    """Instances of a finite problem that end within `stages` stages."""

    instances: Int[Array, " n"]
    stages: int = field(metadata=STATIC)


class Problem(Node, ABC):
    """A staged computation, as pure functions of one instance."""

    stages: int
    """The most stages that an instance has."""
    overhead: ArrayLike
    """The time that every instance takes before its first stage."""
    usual_range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    """Of a feature, for a policy that needs one and is given none."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """One for each feature that a stage shows."""

        def first_features() -> Array:
            address = Address(jnp.zeros(2, jnp.uint32), 0, 0)
            instance = self.draw(jnp.zeros(self.num_uniforms), address)
            _, stage = self.step(self.start(instance), np.int32(0))
            return jnp.atleast_1d(jnp.asarray(stage.features, float))

        return tuple(f"feature_{index}" for index in range(len(jax.eval_shape(first_features))))

    @property
    def num_uniforms(self) -> int:
        """How many uniforms `draw` needs."""
        return 0

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        """Every instance, by number, where there are finitely many."""
        raise InputError("A simulator has no end of instances: give `key` and `episodes`.")

    @property
    def instance_weights(self) -> Array | None:
        """How much each of those instances counts, unless they all count alike."""
        return None

    @property
    def ranges(self) -> Ranges:
        """What the gradient bounds may assume."""
        raise InputError(
            "A bound on the gradient needs the problem's ranges. Declare them: "
            "Simulator(..., ranges=Ranges(reward=(low, high), time=(low, high)))."
        )

    def draw(self, uniforms: Array, address: Address) -> Any:
        """A random instance, in the form that `start` takes."""
        return uniforms

    def start(self, instance: Any) -> Any:
        """The state before the first stage."""
        return instance

    @abstractmethod
    def step(self, state: Any, stage: Any) -> tuple[Any, Stage]:
        """Run one stage, counted from 0."""
