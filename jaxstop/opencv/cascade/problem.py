"""`CascadeProblem`: a cascade's cached responses as a stopping problem.

It follows Póczos et al., 2009, section 3.5. Any optimiser can train a band on it, and `detector`
turns the result back into the cascade's own units.
"""

import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from jaxstop._util.floats import held_as_float
from jaxstop._util.node import STATIC
from jaxstop.core.bits import Address, random_index
from jaxstop.core.params import check_params
from jaxstop.core.problem import Bucket, Problem, Ranges, Stage
from jaxstop.errors import InputError, require_number
from jaxstop.opencv.cascade.detector import NEVER, RIGHT_OR_WRONG, Detector
from jaxstop.opencv.cascade.responses import Responses
from jaxstop.opencv.cascade.scores import SCORES
from jaxstop.policies import Params, Policy


@dataclass(frozen=True, init=False, eq=False)
class CascadeProblem(Problem):
    """The problem of when to stop a cascade on an image, and whether to accept it.

    Its instances are labelled images, and its policies `Band` or `RejectOnly`. Answer 1 is
    "positive".

    The one feature is the stage's score, standardised over these images. A low-contrast image ends
    at the first stage, answered 0 whatever the policy says.

    Args:
        responses: From `cascade_responses`. Every image weighs the same.
        overhead: The time that every image takes before its first stage.
        rewards: A 2 × 2 matrix, as `[label][answer]`.
        cost: By stage. The default is the number of weak classifiers.
        score: "stage" for its own sum, as in the paper; "running_sum" of the stages so far; or
            "logistic", which weighs those stages by a logistic regression on these images.
    """

    usual_range: ClassVar = (-2.0, 2.0)

    overhead: ArrayLike
    rewards: Array
    cost: Array
    stages: int = field(metadata=STATIC)
    _origin: tuple[str, int] = field(metadata=STATIC, repr=False)
    _weights: np.ndarray = field(repr=False)
    _scores: np.ndarray = field(repr=False)
    _standardised: Array = field(repr=False)
    _label: Array = field(repr=False)
    _low_contrast: Array = field(repr=False)

    def __init__(
        self,
        responses: Responses,
        *,
        overhead: ArrayLike = 40_000.0,
        rewards: Any = RIGHT_OR_WRONG,
        cost: Any = None,
        score: str = "stage",
    ) -> None:
        stages = len(responses.cost)
        rewards = jnp.asarray(held_as_float(rewards), float)
        cost = jnp.asarray(responses.cost if cost is None else held_as_float(cost), float)
        if rewards.shape != (2, 2) or cost.shape != (stages,):
            raise InputError(f"rewards must be 2 × 2, and cost must have {stages} entries.")
        require_number("overhead", overhead := held_as_float(overhead))
        require_number("cost", cost)
        require_number("The size of a reward", abs(rewards))
        if score not in SCORES:
            raise InputError(f"score must be one of {', '.join(SCORES)}, not {score!r}.")
        seen = responses[~responses.low_contrast]
        if len(np.unique(seen.label)) < 2:
            raise InputError("Training needs positives and negatives that have some contrast.")
        weights = SCORES[score](seen.responses, seen.label)
        scores = responses.responses @ weights.T
        usable = scores[~responses.low_contrast]
        centre, spread = _scaling(usable)
        vars(self).update(
            overhead=overhead,
            rewards=rewards,
            cost=cost,
            stages=stages,
            _origin=(responses.cascade, responses.shift),
            _weights=weights,
            _scores=usable,
            _standardised=jnp.asarray(((scores - centre) / spread).T, float),
            _label=jnp.asarray(responses.label, int),
            _low_contrast=jnp.asarray(responses.low_contrast),
        )

    @property
    def feature_names(self) -> tuple[str, ...]:
        return ("score",)

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return (Bucket(jnp.arange(len(self._label)), self.stages),)

    @property
    def ranges(self) -> Ranges:
        time = (self.overhead + self.cost[0], self.overhead + self.cost.sum())
        features = (self._standardised.min(), self._standardised.max())
        return Ranges((self.rewards.min(), self.rewards.max()), time, features)

    def draw(self, uniforms: Array, address: Address) -> Array:
        return random_index(address, len(self._label))

    def start(self, instance: Array) -> tuple[Array, Array, Array]:
        rewards, rejected = self.rewards[self._label[instance]], self._low_contrast[instance]
        return instance, jnp.where(rejected, rewards[0], rewards), rejected

    def step(self, state: tuple[Array, Array, Array], stage: Any) -> tuple[Any, Stage]:
        instance, rewards, rejected = state
        return state, Stage(
            self._standardised[stage, instance], self.cost[stage], rewards, rejected
        )

    def on(self, responses: Responses) -> "CascadeProblem":
        """Return this problem on other `responses`, scored and scaled alike, as a held-out set."""
        centre, spread = _scaling(self._scores)
        other = copy.copy(self)
        vars(other).update(
            _standardised=jnp.asarray(
                ((responses.responses @ self._weights.T - centre) / spread).T, float
            ),
            _label=jnp.asarray(responses.label, int),
            _low_contrast=jnp.asarray(responses.low_contrast),
        )
        return other

    def cautious_params(self, share: float = 0.005) -> Params:
        """Return starting parameters for `Band` that misjudge at most `share` of either class.

        That share holds at each stage alone.
        """
        require_number("share", share, most=1)

        def quantile(label: int, level: float) -> Array:
            these = (self._label == label) & ~self._low_contrast
            return jnp.nanquantile(jnp.where(these, self._standardised, jnp.nan), level, axis=1)

        low, high = quantile(1, share), quantile(0, 1 - share)
        middle = (low + high) / 2
        low = jnp.minimum(low, middle).at[-1].set(middle[-1])
        return {"low": low, "high": jnp.maximum(high, middle)}

    def detector(self, policy: Policy, params: Params) -> Detector:
        """Convert a trained policy to a detector. Call this outside `jit` and `vmap`.

        Args:
            policy: A band, such as `Band` or `RejectOnly`.
            params: Its parameters, on this problem's standardised scores.

        Returns:
            The hard policy, with thresholds in the cascade's own units.
        """
        check_params(policy, params)
        policy.check_sizes(self.stages, 1)
        if (band := policy.as_band(params)) is None:
            raise InputError(f"A detector is made from a band, not {type(policy).__name__}.")
        if np.isnan(band).any():
            raise InputError("The parameters hold a NaN: the training run diverged.")
        scores = np.asarray(self._scores, np.float64)
        centre, spread = _scaling(scores)
        low, high = centre + spread * np.array(band, np.float64)
        high = np.where(np.isinf(band[1]), NEVER, high)
        # A crossed band always stops, and its middle gives the answer.
        crossed = (low > high) & (np.arange(self.stages) < self.stages - 1)
        low, high = (_midway(np.where(crossed, (low + high) / 2, x), scores) for x in (low, high))
        return Detector(low, high, np.asarray(self._weights, np.float64), *self._origin)


def _scaling(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation of each stage's scores, with 1 for a constant's."""
    return scores.mean(axis=0), np.where(np.ptp(scores, axis=0) > 0, scores.std(axis=0), 1)


def _midway(thresholds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Move each stage's threshold midway between the nearest `scores` below and above it.

    There, rounding cannot flip the decision on any of those images.
    """
    below = scores.max(axis=0, where=scores < thresholds, initial=-np.inf)
    above = scores.min(axis=0, where=scores >= thresholds, initial=np.inf)
    middle = np.where(np.isfinite(below) & np.isfinite(above), (below + above) / 2, thresholds)
    # Rounded to float32, so that an exported XML can hold it exactly.
    return np.where(middle >= NEVER, NEVER, np.float32(middle.clip(-NEVER, NEVER)).astype(float))
