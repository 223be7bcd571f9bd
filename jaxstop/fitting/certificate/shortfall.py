"""Explain a recall or a precision that could not be certified.

Either the log has too few positives, or even the last stage misses the goal. The first is mended by
logging more, and the second is not, so they are told apart.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from jaxstop.fitting.candidates.rules import Candidate, try_candidates
from jaxstop.fitting.certificate.guarantee import PromiseTest, members
from jaxstop.fitting.certificate.promises import Share
from jaxstop.fitting.selection.splits import split_before
from jaxstop.runtime.evidence import Shortfall
from jaxstop.stats.betting import outcomes_needed
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_LEVELS = [*range(1, 100), *np.arange(991, 1000) / 10]  # in percent
_SPARE = 1.5  # times the positives at which a test passes half the time
_SURELY = 2.0  # standard errors
_HOPELESS = 100  # times the positives that a flawless policy needs


def shortfall(
    tests: Sequence[PromiseTest], whole: Traces, first: int, safest: Sequence[Candidate]
) -> tuple[PromiseTest, Shortfall] | None:
    """Find the test of a recall or a precision that is furthest from passing, and say how far.

    It is judged by whichever of the `safest` policies comes nearest. The first runs every stage,
    but another can do better, as by accepting a positive that the last stage would miss. The result
    is None if the first passes them all. Of the `whole` log, the groups before `first` trained.
    """
    training, calibration = split_before(whole, [first])
    shares = [(test, test.promise) for test in tests if isinstance(test.promise, Share)]
    needs: list[tuple[float, float, PromiseTest]] = []
    bests = []
    for policy in safest:
        own, overall = (try_candidates([policy], each)[0] for each in (calibration, whole))
        best: dict[str, float] = {}
        failing = []
        for test, promise in shares:
            level = _best_level(test, promise, training, calibration, own)
            best[promise.name] = min(level, best.get(promise.name, promise.least))
            if not test.passes(test.margins(calibration, [own]), training)[0]:
                needed = _positives_needed(test, promise, whole, overall, len(training.lengths))
                failing.append((needed / max(_positives(test, promise, whole), 1), needed, test))
        if not (failing or needs):
            return None
        needs += [max(failing, key=lambda each: each[0])] if failing else []
        bests.append(best)
    _, needed, test = min(needs, key=lambda each: each[0])
    promise = cast(Share, test.promise)
    inside = np.flatnonzero(members(whole, test.segment))
    part = whole.take(inside) if len(inside) else whole
    return test, Shortfall(
        promise=promise.name,
        positives=_positives(test, promise, whole),
        positives_needed=None if needed == math.inf else math.ceil(needed),
        last_stage=promise.measure(part, Outcomes.reference(part), promise.positive),
        best=max(bests, key=lambda each: sum(each.values())),
    )


def _positives(test: PromiseTest, promise: Share, traces: Traces) -> int:
    """Count the positives in a test's segment."""
    return int(np.sum((traces.truths == promise.positive) & members(traces, test.segment)))


def _positives_needed(
    test: PromiseTest, promise: Share, whole: Traces, outcomes: Outcomes, trained: int
) -> float:
    """Estimate how many positives a log needs for a policy to pass a test.

    It is infinite if the policy misses the goal or all but does, unless the positives are so few
    that this may be luck.
    """
    own, flawless = test.margins(whole, [outcomes, None])
    have = _positives(test, promise, whole)
    if not flawless.any():
        flawless = np.array([promise.gain / promise.worst])
    tested = 1 - trained / len(whole.lengths)
    least, needed = (
        outcomes_needed(each, test.delta) * max(have, 1) / max(len(each), 1) / tested
        for each in (flawless, own)
    )
    surely_misses = own.sum() < -_SURELY * np.linalg.norm(own)
    if needed > _HOPELESS * least:
        return _SPARE * least if have < _SPARE * least and not surely_misses else math.inf
    return _SPARE * max(needed, have)


def _best_level(
    test: PromiseTest, promise: Share, training: Traces, calibration: Traces, own: Outcomes
) -> float:
    """Find the highest share that a policy's `own` outcomes pass this test for, or 0."""

    def fails(percent: float) -> bool:
        other = test._replace(promise=replace(promise, least=percent / 100))
        return not other.passes(other.margins(calibration, [own]), training)[0]

    passed = bisect_left(_LEVELS, True, key=fails)
    return round(float(_LEVELS[passed - 1]) / 100, 3) if passed else 0.0
