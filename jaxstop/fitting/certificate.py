"""The cheapest policy whose drop in reward can be certified, by Learn-then-Test.

After Angelopoulos et al., "Learn then Test". Training groups fix a ladder of contenders, from
cautious to bold. The other groups test each in turn, and the first failure ends the descent. So the
chance that any passes wrongly is that of one test.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import LARGEST
from jaxstop.fitting.betting import is_positive, outcomes_needed
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.group_sums import GroupSums, Totals
from jaxstop.fitting.ladder import Contender, build_ladder
from jaxstop.fitting.rules import apply_rules, fixed_stage
from jaxstop.fitting.splits import outer_folds, shuffled, split_before
from jaxstop.fitting.training import Training
from jaxstop.traces import Traces

_TRAINING_SHARE = 0.4
_HELD_OUT_FOLDS = 10


@dataclass(frozen=True)
class Promise:
    """With probability `confidence`, E[r] is at most `max_drop` below that of every stage."""

    max_drop: float
    confidence: float
    reward_range: tuple[float, float]

    @property
    def allowance(self) -> float:
        """The margin of a group that loses nothing, and about the most variance at the limit."""
        return float(self.max_drop / (np.ptp(self.reward_range) - self.max_drop))

    def holds(self, margins: NDArray[np.float64]) -> bool:
        return is_positive(margins, 1 - self.confidence, min(self.allowance, 1))

    def margins(self, largest: int, traces: Traces, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """[groups]: what stopping at `rows` leaves of the allowed drop, scaled to be at least −1.

        A group counts by its size, as in E[r], and none has more than `largest` instances.
        """
        left = self.max_drop - (traces.reward[traces.ends] - traces.reward[rows])
        worst = largest * (np.ptp(self.reward_range) - self.max_drop)
        return np.bincount(traces.groups - traces.groups.min(), left) / worst


class Certification(NamedTuple):
    certified: bool
    contender: Contender
    sums: GroupSums
    held_out: Totals
    """Of calibration groups, each under the contender that the others certify."""
    facts: dict[str, Any]


def certify(traces: Traces, promise: Promise, learn: Training) -> Certification:
    # By id: an order by content would let the outcomes choose the split and the order of the bets.
    traces = shuffled(traces, learn.seed, by_content=False)
    sizes = np.bincount(traces.groups)
    margins_of = partial(promise.margins, sizes.max())
    first = max(round(_TRAINING_SHARE * len(sizes)), 1)
    training, calibration = split_before(traces, [first])

    every_stage = _every_stage(traces)
    ladder = build_ladder(training, promise.max_drop, margins_of, learn)
    stops = apply_rules([contender.rule for contender in ladder], calibration)
    margins = [margins_of(calibration, rows) for rows in stops]

    def descend(included: NDArray[np.bool_] | slice) -> Contender:
        passed = sum(1 for _ in takewhile(lambda each: promise.holds(each[included]), margins))
        return ladder[passed - 1] if passed else every_stage

    contender, count = descend(slice(None)), len(sizes) - first
    facts: dict[str, Any] = {
        "training_groups": first,
        "calibration_groups": count,
        "largest_group": int(sizes.max()),
    }
    if contender is every_stage:
        facts["more_groups"] = _more_groups(margins, margins_of(traces, traces.ends), promise)
        return withheld(traces)._replace(facts=facts)

    sums, held_out = GroupSums.of(calibration.groups), np.zeros(())
    for fold in outer_folds(np.arange(count), min(_HELD_OUT_FOLDS, count)):
        part = calibration.take(np.flatnonzero(fold[calibration.groups - first]))
        held_out = held_out + sums.totals(part, apply_rules([descend(~fold).rule], part))[0]
    pair = [calibration.ends, *apply_rules([contender.rule], calibration)]
    full, own = sums.means(sums.totals(calibration, pair)).tolist()
    facts |= {"drop": full[0] - own[0], "all_stages": {"reward": full[0], "cost": full[1]}}
    return Certification(True, contender, sums, held_out, facts)


def withheld(traces: Traces) -> Certification:
    """No certificate for these `shuffled` traces, and so every stage."""
    sums, largest = GroupSums.of(traces.groups), int(np.bincount(traces.groups).max())
    facts = {"training_groups": 0, "calibration_groups": 0, "largest_group": largest}
    totals = sums.totals(traces, [traces.ends])[0]
    return Certification(False, _every_stage(traces), sums, totals, facts | {"more_groups": None})


def _every_stage(traces: Traces) -> Contender:
    return Contender(fixed_stage(int(traces.lengths.max())), FIXED)


def _more_groups(
    margins: list[NDArray[np.float64]], lossless: NDArray[np.float64], promise: Promise
) -> int | None:
    """To pass the first contender, and those after it that take at most twice as many.

    It is None if there are groups enough already, and even the first contender loses too much.
    """
    delta, groups = 1 - promise.confidence, len(lossless)
    needs = [outcomes_needed(each, delta) for each in margins]
    hopeful = bool(needs) and needs[0] < math.inf
    needed = outcomes_needed(lossless, delta)
    if hopeful:
        needed = max(takewhile(lambda need: need <= 2 * needs[0], needs))
    # Half as many again, because at that count the test passes only half the time.
    more = 1.5 * needed / (1 - _TRAINING_SHARE) - groups
    if more == math.inf or (more <= 0 and not hopeful):
        return None
    return math.ceil(min(max(more, groups / 2), LARGEST))
