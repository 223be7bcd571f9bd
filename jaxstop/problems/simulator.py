"""`Simulator`: a problem made from a user's own `start` and `step` functions.

It saves writing a subclass of `Problem`. `check_problem` finds the usual mistakes in one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike

from jaxstop._util.floats import held_as_float
from jaxstop._util.node import STATIC
from jaxstop.core.bits import Address, episode_key
from jaxstop.core.problem import Problem, Ranges, Stage
from jaxstop.errors import InputError, require_count, require_number


@dataclass(frozen=True, init=False, eq=False)
class Simulator(Problem):
    """A problem defined by two pure functions of one instance, which the library batches.

    Args:
        start: `randomness → state`. It gets all of the instance's randomness, so put what the
            stages need in the state.
        step: `(state, stage) → (state, Stage)`, with `stage` counted from 0.
        stages: The most stages that an instance has.
        uniforms: The length of the vector of uniforms that `start` gets. With None it gets a PRNG
            key, which is slower.
        overhead: The time that every instance takes before its first stage.
        ranges: Bounds on reward, time and features. Only the gradient bounds need them.
        feature_names: One for each feature. Specs, saved policies and reports use them.

    Constants bound with `jax.tree_util.Partial` are traced, so changing them compiles nothing.

    Examples:
        >>> def step(offers, stage):
        ...     return offers, Stage(offers[stage], cost=0.0, reward=offers[stage])
        >>> problem = Simulator(lambda u: u, step, stages=4, uniforms=4, feature_names=["offer"])
        >>> problem.feature_names
        ('offer',)
    """

    stages: int = field(metadata=STATIC)
    uniforms: int | None = field(metadata=STATIC)
    overhead: ArrayLike
    _names: tuple[str, ...] | None = field(metadata=STATIC)
    _ranges: Ranges | None
    _start: Partial = field(repr=False)
    _step: Partial = field(repr=False)

    def __init__(
        self,
        start: Callable[[Array], Any],
        step: Callable[[Any, Any], tuple[Any, Stage]],
        *,
        stages: int,
        uniforms: int | None = None,
        overhead: ArrayLike = 0.0,
        ranges: Ranges | None = None,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        require_count("stages", stages)
        if uniforms is not None:
            require_count("uniforms", uniforms, least=0)
        require_number("overhead", overhead := held_as_float(overhead))
        if not isinstance(ranges, Ranges | None):
            raise InputError("ranges must be Ranges(reward=(low, high), time=(low, high)).")
        names = None if feature_names is None else tuple(feature_names)
        if names is not None and (
            isinstance(feature_names, str) or len({x for x in names if type(x) is str}) < len(names)
        ):
            raise InputError(
                f"feature_names must be a list of different names, not {feature_names!r}."
            )
        start, step = (f if isinstance(f, Partial) else Partial(f) for f in (start, step))
        vars(self).update(
            stages=stages,
            uniforms=uniforms,
            overhead=overhead,
            _names=names,
            _ranges=ranges,
            _start=start,
            _step=step,
        )

    @property
    def num_uniforms(self) -> int:
        return self.uniforms or 0

    @property
    def feature_names(self) -> tuple[str, ...]:
        numbered = super().feature_names
        if self._names is not None and len(self._names) != len(numbered):
            raise InputError(
                f"step shows {len(numbered)} feature(s), but feature_names has {len(self._names)}."
            )
        return self._names or numbered

    @property
    def ranges(self) -> Ranges:
        return super().ranges if self._ranges is None else self._ranges

    def draw(self, uniforms: Array, address: Address) -> Array:
        return episode_key(address) if self.uniforms is None else uniforms

    def start(self, instance: Array) -> Any:
        return self._start(instance)

    def step(self, state: Any, stage: Any) -> tuple[Any, Stage]:
        return self._step(state, stage)
