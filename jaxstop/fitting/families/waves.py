"""The families of a vote in waves, which pays for its prompt with each request.

A *wave* is the samples that are asked for together. `InWaves` pairs a stopping family with one
schedule of waves, so the selection that chooses a family also chooses the schedule. Each can fall
back on a single request. `VoteMode` makes the pairs, and `ThinkMode` does so for waves of tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.pareto import ParetoFront, merge, undominated
from jaxstop.fitting.candidates.rules import Replay, Rule, fixed_stage
from jaxstop.fitting.families.base import Family
from jaxstop.runtime import FittedPolicy
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.requests import samples_before, samples_undivided, spent_at_once
from jaxstop.traces.table import Traces
from jaxstop.traces.thinking import TO_THE_END
from jaxstop.traces.waves import in_waves

Waves = tuple[int, ...]

_LEAST_SAVING = 0.05  # of one request's bill. Less could be luck, and is not worth a round trip.


class WaveCandidate(NamedTuple):
    """A vote's candidate: the size of each wave, and a rule for stopping between waves."""

    waves: Waves
    rule: Rule

    @classmethod
    def one_request(cls, samples: int) -> "WaveCandidate":
        """Build the candidate that asks for so many samples at once, and then stops."""
        return cls((int(samples),), fixed_stage(1))

    def outcomes(self, replay: Replay) -> Outcomes:
        return self.rule.outcomes(replay.in_waves(self.waves))

    def deploy(self, traces: Traces) -> FittedPolicy:
        fitted = self.rule.deploy(joined := in_waves(traces, self.waves))
        ends = np.cumsum(self.waves)[: fitted.stages]
        if traces.thinking is None:
            ends = ends.clip(max=int(joined.samples[joined.stage < fitted.stages].max()))
        elif ends[-1] >= (furthest := samples_undivided(traces).max()):
            # A new chain may be longer. It goes on, unless the log's longest were stopped there.
            was_capped = (traces.samples[traces.ends][traces.is_cut] == furthest).any()
            ends[-1] = furthest if was_capped else TO_THE_END
        return replace(fitted, waves=wave_sizes(ends))


class _OneRequest(Family):
    """The family of votes that ask for a fixed number of samples in one request."""

    name, words = "fixed", "one request"
    is_simple, uses_price = True, False

    def prepare(self, decisions: DecisionRows, price: float) -> ParetoFront:
        return decisions.once(_single_requests)


@dataclass(frozen=True)
class InWaves(Family):
    """A family for votes: a stopping `family`, trained with samples asked for in these `waves`.

    Its Pareto front keeps a rule only if its stop depends on the answers, and it saves enough to be
    worth further requests. The policies that make a single request are added to it.
    """

    family: Family
    waves: Waves
    name: str
    words: str

    def __post_init__(self) -> None:
        vars(self).update(uses_price=self.family.uses_price)

    def prepare(self, decisions: DecisionRows, price: float) -> Any:
        return self.family.prepare(decisions_in_waves(decisions, self.waves), price)

    def learn(self, prepared: Sequence[Any], seed: int) -> Sequence[Any]:
        return self.family.learn(prepared, seed)

    def finish(self, decisions: Callable[[], DecisionRows], learned: Any) -> ParetoFront:
        own = self.family.finish(lambda: decisions_in_waves(decisions(), self.waves), learned)
        rules: Any = own.candidates
        worth = own.cost <= decisions().once(most_worth_paying)
        kept = [index for index in np.flatnonzero(worth) if _adapts(rules[index])]
        candidates = [WaveCandidate(self.waves, rules[index]) for index in kept]
        adaptive = ParetoFront(own.reward[kept], own.cost[kept], candidates)
        return merge([decisions().once(_single_requests), adaptive])


ONE_REQUEST = _OneRequest()


def decisions_in_waves(decisions: DecisionRows, waves: Waves) -> DecisionRows:
    """Return a vote's training set with its samples joined into these waves, built only once."""
    return decisions.once(_joined, waves)


def most_worth_paying(decisions: DecisionRows) -> float:
    """Return the highest mean cost at which a vote that makes several requests is worthwhile.

    That is 95% of the cost of one request for all the samples.
    """
    return (1 - _LEAST_SAVING) * decisions.traces.mean(Outcomes.reference(decisions.traces).cost)


def request_sizes(traces: Traces) -> list[int]:
    """List the sample counts at which a logged vote could have been stopped for every question.

    At such a count, each question has just ended a wave, or has no more samples.
    """
    starts, ends = np.sort(samples_before(traces)), np.sort(samples_undivided(traces))
    sizes = np.unique(ends if traces.thinking is None else starts[starts > 0])
    sizes = sizes[starts.searchsorted(sizes) == ends.searchsorted(sizes, "right")].tolist()
    return sizes if traces.thinking is None else [*sizes, TO_THE_END]


def in_words(waves: Waves) -> str:
    """Write a schedule of waves briefly, as in "4 + 12" or "2 + 1 (14 times)"."""
    starts = [0, *np.flatnonzero(np.diff(waves)) + 1, len(waves)]
    return " + ".join(
        f"{waves[start]} ({end - start} times)"
        if end - start > 2
        else " + ".join(map(str, waves[start:end]))
        for start, end in pairwise(starts)
    )


def _joined(decisions: DecisionRows, waves: Waves) -> DecisionRows:
    """Build the decision rows of a vote whose samples are joined into these waves."""
    return DecisionRows(in_waves(decisions.traces, waves))


def _single_requests(decisions: DecisionRows) -> ParetoFront:
    """Return the Pareto front of asking for each possible number of samples in one request."""
    traces, sizes = decisions.traces, request_sizes(decisions.traces)
    before = samples_before(traces)
    begun = (np.add.reduceat(before < size, traces.starts) for size in sizes)
    rows = [traces.starts - 1 + count for count in begun]
    reward, cost = (
        np.array([traces.mean(values[each]) for each in rows])
        for values in (traces.reward, spent_at_once(traces))
    )
    if traces.thinking is not None:  # where a cap takes a second request, for the answer
        kept = np.flatnonzero(np.r_[cost[:-1] <= most_worth_paying(decisions), True])
        reward, cost, sizes = reward[kept], cost[kept], [sizes[index] for index in kept]
    return undominated(reward, cost, lambda index: WaveCandidate.one_request(sizes[index]))


def _adapts(rule: Rule) -> bool:
    """Tell whether a vote's stopping rule depends on the answers. If not, one request would do."""
    return rule.cap > 1 and bool(np.isfinite(rule.thresholds[: rule.cap - 1]).any())


def wave_sizes(ends: np.ndarray) -> Waves:
    """Turn a vote's running totals of samples into wave sizes, as [4, 16] into (4, 12)."""
    return tuple(np.diff(ends, prepend=0).astype(int).tolist())
