"""The goals of a user who looks for one class: the least cost that keeps its recall or precision.

`fit(min_recall=...)` and `fit(min_precision=...)` select them. Each may be given the other's
number, and `max_drop`, and then certifies them all at once.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError, require_number
from jaxstop.fitting.certificate.promises import Precision, Promise, Recall
from jaxstop.fitting.goals.base import Goal
from jaxstop.fitting.goals.certified import Certified, roughly, why_the_drop_failed
from jaxstop.fitting.modes.classify import with_positive
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.table import Traces

_SHARES = {"min_recall": Recall, "min_precision": Precision}


@dataclass(frozen=True, kw_only=True)
class _ForAClass(Certified):
    """Minimise E[cost], and certify the recall or the precision of the class `positive`."""

    to_think_more = "To think more, ask for a higher `min_recall` or `min_precision`."
    to_think_less = "To think less, ask for a lower `min_recall` or `min_precision`, or log more."

    min_recall: float | None = None
    min_precision: float | None = None
    positive: Any = None
    """By default it is 1 or true, if the only other class is 0 or false."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self._shares():
            require_number(f"`{name}`", least := getattr(self, name))
            if not 0 < least < 1:
                raise InputError(
                    f"`{name}` is a share above 0 and below 1, such as 0.95, not {least:g}."
                    + " No sample can show that a policy never errs." * (least == 1)
                )
            self._require_amount(name)

    def on(self, log: Traces) -> tuple[Goal, Traces]:
        log = with_positive(log, self.positive)
        return replace(self, positive=log.categories["answer"][0]), log

    def promises(self, log: Traces) -> list[Promise]:
        assert log.classes is not None
        code = log.classes.positive
        assert code is not None
        shares = [_SHARES[name](least, code) for name, least in self._shares().items()]
        return [*shares, *super().promises(log)]

    def why_not_certified(self, evidence: Evidence) -> list[str]:
        facts, level = evidence["certificate"], f"{100 * self.confidence:g}% confidence"
        sentences = ["The goal could not be certified, so this policy runs every stage."]
        if (short := facts.get("shortfall")) is None:
            return [*sentences, why_the_drop_failed(evidence)]
        name, last = short["promise"], short["last_stage"]
        least, needed = getattr(self, f"min_{name}"), short["positives_needed"]
        goal, misses = f"a {name} of {least:g}", last is not None and last < least
        if misses or needed is None:
            verb = "misses" if misses or last is None else "barely has"
            own = "it never answers so" if last is None else f"its own is {last:.3g}"
            sentences.append(f"Even the last stage {verb} {goal} for {self.positive!r}: {own}.")
        has = f"{'that segment' if 'weakest_segment' in facts else 'the log'} has"
        has += f" {short['positives']:,} of {self.positive!r}"
        if needed is None:
            sentences.append("More logs are unlikely to help, and a better last stage would.")
        elif misses:
            sentences.append(
                f"A policy may still reach it, but {has}, and to show that takes at least "
                f"{roughly(needed)}."
            )
        else:
            sentences.append(
                f"There are too few positives: {has}, and {goal} at {level} needs about "
                f"{roughly(needed)}."
            )
        best = {f"min_{name}": least for name, least in short["best"].items()}
        if all(best.values()):
            sentences.append(f"The best that can be certified now is {keywords(**best)}.")
        else:
            sentences.append("Nothing can be certified now.")
        return sentences

    def _shares(self) -> dict[str, float]:
        """Give the least recall and precision that were asked for, by the argument's name."""
        return {name: least for name in _SHARES if (least := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True)
class MinRecall(_ForAClass):
    """Minimise E[cost], and certify that at least this share of the positives are found."""

    name = "min_recall"

    min_recall: float = field()


@dataclass(frozen=True, kw_only=True)
class MinPrecision(_ForAClass):
    """Minimise E[cost], and certify that at least this share of the positive answers are right."""

    name = "min_precision"

    min_precision: float = field()
