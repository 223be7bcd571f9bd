"""The mode for a cascade that looks for one class, where each answer has its own threshold.

The goals of recall and precision mark the class in the log, by `with_positive`. Every family then
reads the stage's answer, as its last feature.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from jaxstop.errors import InputError, unknown
from jaxstop.features.labels import OTHER_SPELLING, UNKNOWN
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families.fixed import FIXED
from jaxstop.fitting.modes.base import ModeOptions
from jaxstop.fitting.modes.stop import StopMode
from jaxstop.io.formats.sheet import canonical
from jaxstop.runtime.evidence import Evidence
from jaxstop.traces.classes import labels_of, meaning
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces


class ClassifyMode(StopMode):
    """Fits a `FittedPolicy` that tells a positive answer from a negative one."""

    def __init__(self, log: Traces, options: ModeOptions) -> None:
        if options.route or log.has_waves or log.voting:
            kind = "`route`" if options.route else "a vote or a chain of thinking"
            raise InputError(
                f"`min_recall` and `min_precision` are for stages that run in order, not for "
                f"{kind}. Give `max_drop` instead."
            )
        super().__init__(log, options)
        table = self.complete
        table.refuse(
            np.repeat(np.isnan(table.truths) & (table.truth_codes is not None), table.lengths),
            "this instance has no truth. Fill it in, or leave the instance out",
        )
        # Any other family can do what a fixed stage does, and can also do it in small steps.
        self.families = tuple(x for x in self.families if x is not FIXED) or self.families

    @staticmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        return log.seeks_a_class

    def evidence(self, fitted: Any, table: Traces) -> Evidence:
        """Say which class each column of a run's probabilities is, if that can be known."""
        assert table.classes is not None
        labels = table.classes.labels
        numbered = [str(number) for number in range(len(labels))]
        if {*labels} <= {*OTHER_SPELLING}:
            numbered = ["0", "1"]
        elif {*labels} != {*numbered}:
            numbered = []
        return {"class_columns": list(table.classes.columns or numbered)}

    def warnings(self, table: Traces, criterion: Criterion, held_out: Outcomes) -> Iterator[str]:
        """Give no advice to route, as a router cannot have these goals."""
        return iter(())


def with_positive(log: Traces, positive: Any) -> Traces:
    """Mark the class that is looked for, and make the answer a log's last feature.

    That feature is a category with one label. So it is 0 for a positive answer, and −1 for any
    other, here as in a live run.
    """
    if log.classes is None or log.answer_codes is None:
        raise InputError(
            f"{log.source}: recall and precision need the class that each stage answers, in a "
            'column named answer. If it has another name, say so, as in `columns={"answer": "…"}`.'
        )
    labels = log.classes.labels
    if positive is None and not {*labels} <= {*OTHER_SPELLING}:
        listed = ", ".join(map(repr, labels[:10])) + ", …" * (len(labels) > 10)
        raise InputError(f"{log.source} has the classes {listed}. Name one with `positive`.")
    if (code := log.classes.find(1 if positive is None else positive)) is None:
        if positive is not None:
            raise unknown(f"{log.source}: `positive` takes a class, and not", positive, labels)
        code, labels = len(labels), (*labels, "1")  # none was logged, which the fit will say
    _check_spelling(log, labels, code)
    kept = [x for x, name in enumerate(log.feature_names) if canonical(name) != "answer"]
    names = tuple(log.feature_names[x] for x in kept)
    answer = np.where(log.answer_codes == code, 0, UNKNOWN) + 0 * log.answer_codes
    categories = {name: each for name, each in log.categories.items() if name in names}
    return replace(
        log,
        features=np.column_stack([log.features[:, kept], answer]),
        feature_names=(*names, "answer"),
        categories=categories | {"answer": (labels[code],)},
        classes=log.classes._replace(labels=labels, positive=code),
    )


def _check_spelling(log: Traces, labels: tuple[str, ...], positive: int) -> None:
    """Refuse answers that would count as wrong only for the way in which they are written."""
    assert log.answer_codes is not None
    if len(same := [x for x in labels if meaning(x) == meaning(labels[positive])]) > 1:
        raise InputError(
            f"{log.source}: the answers spell one class as {same[0]!r} and as {same[1]!r}. Spell "
            "it one way, here and in service."
        )
    answers, truths = (np.unique(x[~np.isnan(x)]) for x in (log.answer_codes, log.truths))
    if len(answers) and len(truths) and not np.isin(answers, truths).any():
        answer, truth = labels_of(np.r_[answers[0], truths[0]], labels)
        raise InputError(
            f"{log.source}: no answer equals any truth. {answer!r} is an answer, and {truth!r} a "
            "truth. Name the classes alike in both."
        )
