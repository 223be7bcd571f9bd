"""The cheapest policy whose drop in reward can be certified, by Learn-then-Test.

After Angelopoulos et al., "Learn then Test". Training groups fix a ladder of policies, from
cautious to bold. The other groups test each rung in turn, and the first failure ends the descent.
So the chance that any rung passes wrongly is that of one test.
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
from jaxstop.fitting.families import Trainer
from jaxstop.fitting.ladder import Rung, build_ladder
from jaxstop.fitting.rules import apply_rules, fixed_stage
from jaxstop.fitting.splits import outer_folds, shuffled
from jaxstop.fitting.tally import Tally, Totals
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
    rung: Rung
    tally: Tally
    held_out: Totals
    """Of calibration groups, each under the rung that the others certify."""
    facts: dict[str, Any]


def certify(traces: Traces, promise: Promise, trainer: Trainer) -> Certification:
    # By id: an order by content would let the outcomes choose the split and the order of the bets.
    traces = shuffled(traces, trainer.seed, by_content=False)
    sizes = np.bincount(traces.groups)
    margins_of = partial(promise.margins, sizes.max())
    first = max(round(_TRAINING_SHARE * len(sizes)), 1)
    training = traces.take(np.flatnonzero(traces.groups < first))
    calibration = traces.take(np.flatnonzero(traces.groups >= first))

    every_stage = Rung(fixed_stage(int(traces.lengths.max())), "fixed")
    ladder = build_ladder(training, promise.max_drop, margins_of, trainer)
    stops = apply_rules([rung.rule for rung in ladder], calibration)
    margins = [margins_of(calibration, rows) for rows in stops]

    def descend(included: NDArray[np.bool_] | slice) -> Rung:
        passed = sum(1 for _ in takewhile(lambda each: promise.holds(each[included]), margins))
        return ladder[passed - 1] if passed else every_stage

    rung, count = descend(slice(None)), len(sizes) - first
    facts: dict[str, Any] = {
        "training_groups": first,
        "calibration_groups": count,
        "largest_group": int(sizes.max()),
    }
    if rung is every_stage:
        facts["more_groups"] = _more_groups(margins, margins_of(traces, traces.ends), promise)
        tally = Tally.of(traces.groups)
        return Certification(False, rung, tally, tally.totals(traces, [traces.ends])[0], facts)

    tally, held_out = Tally.of(calibration.groups), np.zeros(())
    for fold in outer_folds(np.arange(count), min(_HELD_OUT_FOLDS, count)):
        part = calibration.take(np.flatnonzero(fold[calibration.groups - first]))
        held_out = held_out + tally.totals(part, apply_rules([descend(~fold).rule], part))[0]
    pair = [calibration.ends, *apply_rules([rung.rule], calibration)]
    full, own = tally.means(tally.totals(calibration, pair)).tolist()
    facts |= {"drop": full[0] - own[0], "all_stages": {"reward": full[0], "cost": full[1]}}
    return Certification(True, rung, tally, held_out, facts)


def _more_groups(
    margins: list[NDArray[np.float64]], lossless: NDArray[np.float64], promise: Promise
) -> int | None:
    """To pass the first rung, and those after it that take at most twice as many.

    It is None if there are groups enough already, and even the first rung loses too much.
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
