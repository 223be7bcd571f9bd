"""Explain a recall or a precision that could not be certified.

Either the log has too few positives, or even the last stage misses the goal. The first is mended by
logging more, and the second is not, so they are told apart.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxstop.fitting.certificate.guarantee import PromiseTest, members
from jaxstop.fitting.certificate.promises import Share
from jaxstop.runtime.evidence import Shortfall
from jaxstop.stats.betting import outcomes_needed
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_LEVELS = [*range(1, 100), *np.arange(991, 1000) / 10]  # in percent
_SPARE = 1.5  # times the positives at which a test passes half the time
_SURELY = 2.0  # standard errors
_HOPELESS = 100  # times the positives that a flawless policy needs


def shortfall(
    tests: Sequence[PromiseTest], training: Traces, calibration: Traces
) -> tuple[PromiseTest, Shortfall] | None:
    """Find the test of a recall or a precision that is furthest from passing, and say how far.

    It is judged by the last stage, on the whole log. The result is None if that passes them all.
    """
    last, whole = Outcomes.reference(calibration), Traces.concatenate([training, calibration])
    shares = [(test, test.promise) for test in tests if isinstance(test.promise, Share)]
    best: dict[str, float] = {}
    failing = []
    for test, promise in shares:
        level = _best_level(test, promise, training, calibration, last)
        best[promise.name] = min(level, best.get(promise.name, promise.least))
        if not test.passes(test.margins(calibration, [last]), training)[0]:
            failing.append((test, promise, _positives_needed(test, promise, whole, calibration)))
    if not failing:
        return None
    test, promise, needed = max(failing, key=lambda x: x[2] / max(_positives(x[0], x[1], whole), 1))
    inside = np.flatnonzero(members(whole, test.segment))
    part = whole.take(inside) if len(inside) else whole
    return test, Shortfall(
        promise=promise.name,
        positives=_positives(test, promise, whole),
        positives_needed=None if needed == math.inf else math.ceil(needed),
        last_stage=promise.measure(part, Outcomes.reference(part), promise.positive),
        best=best,
    )


def _positives(test: PromiseTest, promise: Share, traces: Traces) -> int:
    """Count the positives in a test's segment."""
    return int(np.sum((traces.truths == promise.positive) & members(traces, test.segment)))


def _positives_needed(
    test: PromiseTest, promise: Share, whole: Traces, calibration: Traces
) -> float:
    """Estimate how many positives a log needs for its last stage to pass a test.

    It is infinite if that stage misses the goal or all but does, unless the positives are so few
    that this may be luck.
    """
    own, flawless = test.margins(whole, [Outcomes.reference(whole), None])
    have = _positives(test, promise, whole)
    if not flawless.any():
        flawless = np.array([promise.gain / promise.worst])
    tested = len(np.unique(calibration.groups)) / len(np.unique(whole.groups))
    least, needed = (
        outcomes_needed(each, test.delta) * max(have, 1) / max(len(each), 1) / tested
        for each in (flawless, own)
    )
    surely_misses = own.sum() < -_SURELY * np.linalg.norm(own)
    if needed > _HOPELESS * least:
        return _SPARE * least if have < _SPARE * least and not surely_misses else math.inf
    return _SPARE * max(needed, have)


def _best_level(
    test: PromiseTest, promise: Share, training: Traces, calibration: Traces, last: Outcomes
) -> float:
    """Find the highest share that the last stage passes this test for, or 0."""

    def fails(percent: float) -> bool:
        other = test._replace(promise=replace(promise, least=percent / 100))
        return not other.passes(other.margins(calibration, [last]), training)[0]

    passed = bisect_left(_LEVELS, True, key=fails)
    return round(float(_LEVELS[passed - 1]) / 100, 3) if passed else 0.0
