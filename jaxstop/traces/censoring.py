"""Detect whether a log's shorter traces ended naturally or were censored by a stopping rule.

`fit` and `check_drift` ask, because a censored log hides what later stages would have earned. A
rule leaves a sharp *edge* in what it reads: past some value every instance ends or, if a few were
let run, none ends before it. An edge counts only if chance would hardly ever give it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxstop.stats.groups import numbered
from jaxstop.stats.logistic import logistic_weights
from jaxstop.traces.audits import audit_fault_in_words, shows_no_stop
from jaxstop.traces.table import Traces

_FALSE_ALARMS = 1e-4  # for all the edges together
_LEAST_SHARE_CUT = 0.01  # of the instances
_MOST_LET_RUN = 0.25  # of those that reach the edge
_NEAR_THE_LONGEST = 0.9  # from here, a limit on the cost is the task's own, as on tokens
_FEWEST_COMPARED = 5
_MOST_ROWS_TO_BLEND = 20_000


class _Rows(NamedTuple):
    """The rows of a log at which a stopping rule could have ended a trace, and whether it `ended`.

    `values` holds a quantity that such a rule may have read, such as a feature.
    """

    instance: NDArray[np.intp]
    stage: NDArray[np.intp]
    ended: NDArray[np.bool_]
    values: NDArray[np.float64]

    def where(self, kept: NDArray[np.bool_]) -> "_Rows":
        """Return the rows that the mask `kept` marks."""
        return _Rows(self.instance[kept], self.stage[kept], self.ended[kept], self.values[kept])


def end_marker(traces: Traces) -> str | None:
    """Find a 0/1 feature that marks exactly the last row of each trace, and return its name.

    Such a feature shows that the traces ended naturally. The result is None if there is none, if
    all traces have one length, or if the log has a `stopped` column.
    """
    if np.ptp(traces.lengths) == 0 or traces.stopped is not None:
        return None
    is_last = np.isin(np.arange(len(traces.cost)), traces.ends)
    columns = zip(traces.feature_names, traces.features.T, strict=True)
    return next((name for name, values in columns if (values == is_last).all()), None)


def could_be_natural(traces: Traces) -> bool:
    """Tell whether a log's short traces may have had no further stage, rather than been stopped.

    They may if it has no `stopped` column. They may too if that column is 1 for every instance, as
    it may then just mean "finished"; or if it is 0 for every instance, unless the log says that it
    had no audit.
    """
    if traces.stopped is None or (traces.audit_chance is None and traces.stopped.all()):
        return True
    return shows_no_stop(traces) and not (traces.audit_shares == 0).any()


def censoring_in_words(traces: Traces, natural_ends: bool = False) -> str | None:
    """Say in a sentence what has censored the traces, or seems to have, or return None.

    A log with a `stopped` column is judged by its audit. Any other is searched for the sign of a
    stopping rule: a sharp threshold, such as on a feature, that decides where traces end.
    `natural_ends` is the user's claim that short traces had no further stage, and is believed
    unless the log contradicts it.
    """
    if natural_ends and could_be_natural(traces):
        return None
    if traces.stopped is not None:
        return audit_fault_in_words(traces)
    if np.ptp(traces.lengths) == 0 or end_marker(traces):
        return None
    if traces.audit_chance is not None and (traces.audit_chance < 1).any():
        return "These logs may be cut short: they have an `audit_chance`, and no column stopped."
    surprises = {name: _surprise(rows) for name, rows in _readings(traces)}
    cause = max(surprises, key=surprises.__getitem__)
    if surprises[cause] >= np.log(4 * len(surprises) / _FALSE_ALARMS):
        return f"These logs look cut short by a stopping rule: traces end where {cause}."
    if traces.stage_names:  # any instance could have run such a stage, whatever kept it from it
        short = np.count_nonzero(traces.lengths < (longest := traces.lengths.max()))
        return (
            f"These logs look cut short: {short:,} of {len(traces.lengths):,} instances did not "
            f"run the stage {traces.stage_names[longest - 1]!r}."
        )
    is_judged = traces.seeks_a_class or (traces.classes and traces.classes.ungraded)
    if is_judged and traces.truth_codes is None:  # a cut trace's answer would be its own truth
        return "These logs may be cut short: their traces differ in length, and have no truths."
    return None


def _readings(traces: Traces) -> Iterator[tuple[str, _Rows]]:
    """Yield each quantity that an unknown stopping rule may have thresholded to end these traces.

    They are each feature and its negative, the cost so far, and a fitted blend of the features,
    each signed so that the rule would stop where it is high. Each comes as a phrase, such as
    "'margin' is high", and the rows at which it is known.
    """
    instance = np.repeat(np.arange(len(traces.lengths)), traces.lengths)
    ended = traces.stage + 1 == traces.lengths[instance]
    chose = traces.stage + 1 < traces.lengths.max()
    rows = _Rows(instance, traces.stage, ended, traces.features).where(chose)
    for name, values in zip(traces.feature_names, rows.values.T, strict=True):
        for side, sign in (("high", 1), ("low", -1)):
            yield (
                f"{name!r} is {side}",
                rows._replace(values=sign * values).where(~np.isnan(values)),
            )
    # Only as one budget for all stages: a trace that finishes often has a last stage of odd size.
    spending = rows._replace(values=traces.spent[chose], stage=np.zeros_like(rows.stage))
    yield (
        "the cost so far is high",
        spending.where(rows.stage < _NEAR_THE_LONGEST * traces.stage.max()),
    )
    # Fitted on half of the groups, and judged on the rest.
    fitting = numbered(traces.groups)[rows.instance] % 2 == 0
    blended = rows._replace(values=_blend(rows, fitting))
    yield "a blend of the features is high", blended.where(~fitting)


def _blend(rows: _Rows, fitting: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Score each row by its log-odds of ending a trace, given its features and stage.

    This is a ridge logistic regression on the rows that `fitting` marks.
    """
    inputs = np.column_stack([np.nan_to_num(rows.values), rows.stage])
    inputs = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-100)
    inputs = np.column_stack([inputs, np.ones(len(inputs))])
    x, y = (each[fitting][:_MOST_ROWS_TO_BLEND] for each in (inputs, rows.ended))
    return inputs @ logistic_weights(x * (2 * y[:, None] - 1), np.zeros(x.shape[1]), ridge=1)


def _surprise(rows: _Rows) -> float:
    """Measure the evidence that a threshold on `rows.values` ended traces, as −log of a p-value.

    It looks for a value above which every trace ends, or below which none does. It tries one
    threshold for all stages and one for each stage, and returns the strongest result.
    """
    found = [0.0]
    for level in (np.zeros_like(rows.stage), rows.stage) if rows.ended.any() else ():
        always_ends = _beyond_the_rest(rows.values, rows.ended, level)
        if always_ends.sum() >= _LEAST_SHARE_CUT * (rows.instance.max() + 1):
            found.append(_unlikeliness(always_ends, rows.values, rows.ended, level))
        never_ends = _beyond_the_rest(-rows.values, ~rows.ended, level)
        _, arrivals = np.unique(rows.instance[~never_ends], return_index=True)
        if np.mean(~rows.ended[~never_ends][arrivals]) <= _MOST_LET_RUN:
            found.append(_unlikeliness(never_ends, -rows.values, ~rows.ended, level))
    return max(found)


def _beyond_the_rest(
    values: NDArray[np.float64], kind: NDArray[np.bool_], level: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Mark the rows whose value exceeds that of every row outside the mask `kind`.

    Rows are compared only with those of the same `level`, such as the same stage.
    """
    highest = np.full(level.max() + 1, -np.inf)
    np.maximum.at(highest, level[~kind], values[~kind])
    return values > highest[level]


def _unlikeliness(
    beyond: NDArray[np.bool_],
    values: NDArray[np.float64],
    kind: NDArray[np.bool_],
    level: NDArray[np.intp],
) -> float:
    """Return −log of the p-value that the rows of highest value all lie in the mask `kind`.

    `beyond` marks those top rows within each `level`, such as a stage, and `kind` marks, say, the
    rows that end a trace. They are compared only with the rows just below them, as natural ends may
    well grow likelier with a feature. Fisher's method combines the levels.
    """
    top = np.bincount(level, beyond).astype(int)
    order = np.lexsort((-values, level))
    level, kind = level[order], kind[order]
    near = np.arange(len(level)) - level.searchsorted(level) < (2 * top + _FEWEST_COMPARED)[level]
    rows, of_kind = (np.bincount(level, marked).astype(int) for marked in (near, near & kind))
    log_factorial = np.r_[0, np.log(np.arange(1, len(level) + 1)).cumsum()]
    any_way, this_way = (log_factorial[n] - log_factorial[n - top] for n in (rows, of_kind))
    if (total := np.sum(any_way - this_way)) <= 0:
        return 0.0
    terms = np.arange(np.count_nonzero((of_kind > 0) & (of_kind < rows)))
    return float(total - np.logaddexp.reduce(terms * np.log(total) - log_factorial[terms]))
