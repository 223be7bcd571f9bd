"""Search for the thresholds with the least work for a scan, at a given risk to its detections.

`calibration` runs a `Search` for each fold. Work is measured on a sample of background windows, and
risk on the windows that *support* each detection. The cross-entropy method picks each early stage's
threshold from a grid of *options*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import NDArray

from jaxstop._util.node import STATIC
from jaxstop.core.episode import Outcome, expect_episode
from jaxstop.core.problem import Problem, Stage
from jaxstop.opencv.cascade.cascade_file import Cascade, least_passing
from jaxstop.opencv.cascade.scan import matched
from jaxstop.opencv.pruning.gates import Gate, GateMaker
from jaxstop.opencv.pruning.survey import Survey, Windows
from jaxstop.optim.base import train
from jaxstop.optim.cross_entropy import cross_entropy
from jaxstop.policies import Hard, RejectOnly

_RAISED = 8  # stages and gates. Later ones do too little of the work to be worth a detection.
_SHARES = np.linspace(0, 0.9, 64) ** 2  # of the accepted windows, that one threshold may reject
_MARGIN = 1e-4  # below a sum, so that no rounding rejects the many windows that may share it
_STEEPNESS = 3
_VISIT = 1.0  # what a skipped window saves beside its stages, in weak classifiers
_BACKGROUND, _SUPPORT = 3000, 16  # windows in all, and for each detection
_STEPS, _POPULATION, _ELITES = 24, 48, 8


@dataclass(frozen=True)
class _WindowProblem(Problem):
    """A cascade as a stopping problem on one window, whose reward is 1 if it is accepted.

    An instance is the window's sums and costs, by stage.
    """

    stages: int = field(metadata=STATIC)
    overhead: float = _VISIT

    def step(self, state: tuple[Array, Array], stage: Any) -> tuple[Any, Stage]:
        sums, costs = state
        return state, Stage(sums[stage], costs[stage], jnp.array([0.0, 1.0]))


class _Sample(NamedTuple):
    """A weighted sample of image windows, on which a cascade's new thresholds are evaluated.

    `sums` and `costs` are [stages, windows]. The later stages, whose thresholds are not searched,
    are merged into one last stage.
    """

    sums: Any
    costs: Any
    visits: Any
    """[options, windows]: each one's weight times its chance of a visit, by first threshold."""

    def outcomes(self, options: Any, chosen: Any) -> Outcome:
        """Compute each window's weighted outcome when each stage takes its `chosen` option."""
        stages = len(self.sums)
        low = jnp.append(options[jnp.arange(stages - 1), chosen], 0)
        costs = self.costs * (low > -jnp.inf)[:, None]  # a gate that stays open is left out
        outcome = jax.vmap(
            lambda window: expect_episode(
                _WindowProblem(stages), Hard(RejectOnly(stages)), {"low": low}, window
            ),
            in_axes=1,
        )((self.sums, costs))
        return Outcome(*(each * self.visits[chosen[0]] for each in outcome))


class Search:
    """A search for higher stage thresholds that make a cascade faster and lose few detections.

    It first inserts the short extra stages that `make_gates` builds. It learns only from those
    `surveys`, the windows recorded from photographs, that the mask `included` marks. The others are
    held out for `lost` to test on. They stay in the arrays, so that every fold has the same shapes
    and shares one compilation.
    """

    def __init__(
        self,
        cascade: Cascade,
        surveys: Sequence[Survey],
        make_gates: GateMaker,
        included: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> None:
        self._cascade, self._included = cascade, included
        self._gates = gates = make_gates(cascade, list(compress(surveys, included)), rng)
        self._surveys = surveys = [_with_gates(survey, gates) for survey in surveys]
        self._stock = np.insert(least_passing(cascade.threshold), 1, [-np.inf] * len(gates))
        self._cost = np.insert(cascade.cost, 1, [len(gate.members) for gate in gates])
        self._raised = min(_RAISED, len(self._cost))
        self._needed = surveys[0].scan.min_neighbors + 1
        self._detections = [survey.detections(self._stock) for survey in surveys]
        support, weights = self._supporting_windows(surveys, rng)
        sums = support.sums[weights > 0, : self._raised]
        options = np.quantile(sums, _SHARES, axis=0, method="lower") - _MARGIN
        options[0] = -np.inf
        self._options = np.maximum(options, self._stock[: self._raised]).T.astype(np.float32)
        self._support = self._sample(support, weights)
        self._background = self._sample(*self._background_windows(surveys, rng))

    def thresholds(self, risk: float, seed: int) -> NDArray[np.float64]:
        """Find the thresholds of least work that lose a smoothed share `risk` of detections.

        There is one for each stage, and those of the gates come after the first.
        """
        shared = (self._options, self._support, self._background, self._needed)
        by_detection = np.repeat(self._included, list(map(len, self._detections)))
        chosen = _run(*shared, float(risk), by_detection, jax.random.key(seed))
        raised = self._options[np.arange(self._raised), np.asarray(chosen)]
        return np.r_[raised, self._stock[self._raised :]]

    def work(self, low: NDArray[np.float64]) -> float:
        """Estimate a scan's work with the thresholds `low`, as a share of the stock cascade's."""
        chosen = (self._options >= low[: self._raised, None]).argmax(axis=1)
        after, before = (self._background.outcomes(self._options, x) for x in (chosen, 0 * chosen))
        return float(after.time.sum() / before.time.sum())

    def lost(self, low: NDArray[np.float64]) -> int:
        """Count the detections that the thresholds `low` lose on the surveys not included."""
        others = compress(zip(self._surveys, self._detections, strict=True), ~self._included)
        return sum(int((~matched(stock, x.detections(low))[0]).sum()) for x, stock in others)

    def pruned(self, low: NDArray[np.float64]) -> tuple[Cascade, NDArray[np.float64]]:
        """Return the cascade with those gates that reject anything, and its thresholds."""
        used = low > -np.inf
        return self._cascade.with_stages(1, compress(self._gates, used[1:])), low[used]

    def _supporting_windows(
        self, surveys: Sequence[Survey], rng: np.random.Generator
    ) -> tuple[Windows, np.ndarray]:
        """Take equally many weighted windows for each detection, by sampling or by padding."""
        parts, weights, size = [], [], _SUPPORT if self._needed > 1 else 1
        for survey, detections in zip(surveys, self._detections, strict=True):
            owners = survey.owners(detections)
            for index in range(len(detections)):
                own = rng.permutation(np.flatnonzero(owners == index))
                parts.append(survey.accepted.take(np.resize(own, size)))
                weights.append((np.arange(size) < len(own)) * max(len(own) / size, 1))
        return Windows.joined(parts), np.concatenate(weights)

    def _background_windows(
        self, surveys: Sequence[Survey], rng: np.random.Generator
    ) -> tuple[Windows, np.ndarray]:
        """Draw weighted background windows, favouring the few deep ones that do much work."""
        windows = Windows.joined([survey.background for survey in surveys])
        weights = np.concatenate([survey.weights for survey in surveys])
        favour = np.sqrt(_VISIT + np.isfinite(windows.sums) @ self._cost)
        drawn = rng.choice(len(weights), _BACKGROUND, p=weights * favour / (weights @ favour))
        return windows.take(drawn), 1 / favour[drawn]

    def _sample(self, windows: Windows, weights: np.ndarray) -> _Sample:
        first, count = self._raised, len(weights)
        rest = np.isfinite(windows.sums[:, first:]) @ self._cost[first:]
        sums = np.c_[np.nan_to_num(windows.sums[:, :first]), np.ones(count)]
        costs = np.c_[np.tile(self._cost[:first], (count, 1)), rest]
        visits = [weights * windows.chance_of_visit(low) for low in self._options.T]
        return _Sample(*(jnp.asarray(each, float) for each in (sums.T, costs.T, np.array(visits))))


def _with_gates(survey: Survey, gates: Sequence[Gate]) -> Survey:
    """Add the sums of inserted stages, the `gates`, to the windows recorded from one photograph.

    They go right after the first stage's sum.
    """

    def gated(windows: Windows) -> Windows:
        first, rest = np.hsplit(windows.sums, [1])
        sums = np.column_stack([first, *(gate.sums(windows.leaves) for gate in gates), rest])
        return windows._replace(sums=sums.astype(np.float32))

    return survey._replace(accepted=gated(survey.accepted), background=gated(survey.background))


@jax.jit
def _run(
    options: Array,
    support: _Sample,
    background: _Sample,
    needed: Array,
    risk: Array,
    included: Array,
    key: Array,
) -> Array:
    """Choose each cascade stage's threshold among its `options`, by the cross-entropy method.

    It minimises the log of the work on the `background` windows, with a penalty for losing more
    than the share `risk` of detections. A detection survives if `needed` of its `support` windows
    pass, and counts only if it is `included`. The result is each threshold's index.
    """

    def as_chosen(params: Array) -> Array:
        return jnp.rint(params.clip(0, 1) * (len(_SHARES) - 1)).astype(int)

    def surviving(chosen: Array) -> Array:
        # A count of detections would ignore those left with barely enough windows, and on new
        # photographs their like are lost. So each counts by a smooth step in its windows.
        windows = support.outcomes(options, chosen).reward.reshape(len(included), -1).sum(axis=1)
        return (
            included * windows**_STEEPNESS / (windows**_STEEPNESS + (needed - 0.5) ** _STEEPNESS)
        ).sum()

    start = jnp.zeros(len(options))
    stock = surviving(as_chosen(start))

    def value(params: Array, key: Array) -> Array:
        work = background.outcomes(options, chosen := as_chosen(params)).time.sum()
        excess = jnp.maximum((1 - surviving(chosen) / stock) / risk - 1, 0)
        return -jnp.log(work) - 2 * excess

    optimizer = cross_entropy(
        value, 0.15, population=_POPULATION, elites=_ELITES, min_std=0.012, smoothing=0.7
    )
    return as_chosen(train(optimizer, start + 0.1, key, _STEPS)[0])
