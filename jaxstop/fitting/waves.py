"""A vote in waves, which pays for its prompt with each request.

A candidate is a family with one schedule of waves, so the selection that chooses a family also
chooses the schedule. Each can fall back on a single request.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxstop.errors import InputError, require_count
from jaxstop.fitting.choice_points import ChoicePoints
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.families.per_stage import PER_STAGE
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.rules import Replay, Rule, fixed_stage
from jaxstop.fitting.setting import Setting
from jaxstop.fitting.trade_offs import TradeOffs, merge, undominated
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.outcomes import Outcomes
from jaxstop.runtime.waves import in_waves, request_cost_of, waves_of
from jaxstop.traces import Traces

Waves = tuple[int, ...]

_LEAST_SAVING = 0.05  # of one request's bill. Less could be luck, and is not worth a round trip.
_FIRST_WAVES = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOST_FIRST_WAVES = 6
_MOST_WAVES = 40


class WavePlan(NamedTuple):
    waves: Waves
    rule: Rule

    @classmethod
    def one_request(cls, samples: int) -> "WavePlan":
        return cls((int(samples),), fixed_stage(1))

    def outcomes(self, replay: Replay) -> Outcomes:
        return self.rule.outcomes(replay.in_waves(self.waves))

    def deploy(self, traces: Traces) -> FittedPolicy:
        fitted = self.rule.deploy(joined := in_waves(traces, self.waves))
        asked = int(joined.samples[joined.stage < fitted.stages].max())
        return replace(fitted, waves=_sizes(np.cumsum(self.waves).clip(max=asked)[: fitted.stages]))


class _OneRequest(Family):
    name, words = "fixed", "one request"
    is_simple, uses_price = True, False

    def prepare(self, choices: ChoicePoints, price: float) -> TradeOffs:
        return choices.once(_single_requests)


@dataclass(frozen=True)
class _InWaves(Family):
    family: Family
    waves: Waves
    name: str

    def __post_init__(self) -> None:
        words = f"{self.family.words}, in waves of {in_words(self.waves)}"
        vars(self).update(words=words, uses_price=self.family.uses_price)

    def prepare(self, choices: ChoicePoints, price: float) -> Any:
        return self.family.prepare(choices_in_waves(choices, self.waves), price)

    def learn(self, prepared: Sequence[Any], seed: int) -> Sequence[Any]:
        return self.family.learn(prepared, seed)

    def finish(self, choices: Callable[[], ChoicePoints], learned: Any) -> TradeOffs:
        own = self.family.finish(lambda: choices_in_waves(choices(), self.waves), learned)
        rules: Any = own.rules
        worth = own.cost <= choices().once(most_worth_paying)
        kept = [index for index in np.flatnonzero(worth) if _adapts(rules[index])]
        plans = [WavePlan(self.waves, rules[index]) for index in kept]
        adaptive = TradeOffs(own.reward[kept], own.cost[kept], plans)
        return merge([choices().once(_single_requests), adaptive])


ONE_REQUEST = _OneRequest()


def voting_in_waves(
    traces: Traces, families: Sequence[Family], is_default: bool, round_trips: int | None
) -> tuple[Setting, tuple[Family, ...]]:
    """What `fit` chooses from, with the fewest round trips first."""
    request_cost_of(traces)
    if traces.second_cost is not None:
        raise InputError(
            f"{traces.source}: the second cost of other waves than these is not known. Leave out "
            "`second_cost`. To bound the wait, give `round_trips`."
        )
    ends, most = np.unique(traces.samples), round_trips or _MOST_WAVES
    if traces.wave_sizes is None:
        samples = int(ends[-1])
        usual = _limited(_even(max(round(samples**0.5), 1), samples), most)
        schedules = sorted({usual, *_schedules(samples, most)}, key=lambda x: (len(x), x))
        families = (THRESHOLD, PER_STAGE) if is_default else families
    else:
        logged = waves_of(traces)
        schedules = [usual := _limited(np.cumsum(logged), round_trips or len(logged))]

    def candidate(family: Family, waves: Waves) -> Family:
        name = family.name if waves == usual else f"{family.name} {in_words(waves)}"
        return _InWaves(family, waves, name)

    tuned, adaptive = candidate(THRESHOLD, usual), [x for x in families if x is not FIXED]
    setting = Setting((ONE_REQUEST, tuned), tuned, WavePlan.one_request(ends[-1]), tuned=tuned)
    return setting, (
        ONE_REQUEST,
        *(candidate(x, waves) for waves in schedules if len(waves) > 1 for x in adaptive),
    )


def check_round_trips(traces: Traces, round_trips: int | None) -> None:
    if round_trips is None:
        return
    require_count("`round_trips`", round_trips)
    if not traces.has_waves:
        raise InputError(
            f"`round_trips` limits a vote's waves, and {traces.source} has none. Make the table "
            "with a `request_cost`, even if that is 0."
        )


def choices_in_waves(choices: ChoicePoints, waves: Waves) -> ChoicePoints:
    return choices.once(_joined, waves)


def most_worth_paying(choices: ChoicePoints) -> float:
    """The most that a policy may cost if it ever makes a second request."""
    return (1 - _LEAST_SAVING) * choices.traces.mean(Outcomes.reference(choices.traces).cost)


def request_sizes(traces: Traces) -> list[int]:
    """The numbers of samples at which every question has a row, or has run out."""
    after = np.where(traces.stage > 0, np.roll(traces.samples, 1), 0)
    sizes = np.unique(traces.samples)
    passed = np.sort(after).searchsorted(sizes) - np.sort(traces.samples).searchsorted(
        sizes, "right"
    )
    return sizes[passed == 0].tolist()


def in_words(waves: Waves) -> str:
    """Such as "4 + 12", or "2 + 1 (14 times)"."""
    starts = [0, *np.flatnonzero(np.diff(waves)) + 1, len(waves)]
    return " + ".join(
        f"{waves[start]} ({end - start} times)"
        if end - start > 2
        else " + ".join(map(str, waves[start:end]))
        for start, end in pairwise(starts)
    )


def _joined(choices: ChoicePoints, waves: Waves) -> ChoicePoints:
    return ChoicePoints(in_waves(choices.traces, waves))


def _single_requests(choices: ChoicePoints) -> TradeOffs:
    traces, sizes = choices.traces, request_sizes(choices.traces)
    rows = [traces.starts - 1 + np.add.reduceat(traces.samples <= x, traces.starts) for x in sizes]
    reward, cost = (
        np.array([traces.mean(values[each]) for each in rows])
        for values in (traces.reward, traces.spent_at_once)
    )
    return undominated(reward, cost, lambda index: WavePlan.one_request(sizes[index]))


def _adapts(rule: Rule) -> bool:
    """Otherwise one request would get the same samples."""
    return rule.cap > 1 and bool(np.isfinite(rule.thresholds[: rule.cap - 1]).any())


def _schedules(samples: int, most: int) -> Iterator[Waves]:
    """For each first wave: the rest at once, in waves that grow, and in even ones."""
    firsts = [first for first in _FIRST_WAVES if 2 * first <= samples] or [min(2, samples)]
    for first in firsts[:_MOST_FIRST_WAVES]:
        for count in (2, 3, 5):
            yield _limited(np.geomspace(first, samples, count).round(), most)
        yield _limited(_even(first, samples), most)
    yield _limited(np.arange(firsts[0], samples + 1), most)


def _even(size: int, samples: int) -> np.ndarray:
    return np.r_[size:samples:size, samples]


def _limited(ends: np.ndarray, most: int) -> Waves:
    """From the samples that each wave ends on. The last that is allowed takes all the rest."""
    ends = np.unique(ends)
    return _sizes(np.r_[ends[:-1][: most - 1], ends[-1]])


def _sizes(ends: np.ndarray) -> Waves:
    return tuple(np.diff(ends, prepend=0).astype(int).tolist())
