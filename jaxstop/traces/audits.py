"""Check and weight audited logs, in which a random share of instances ran every stage.

A deployed policy stops most instances, which leaves their traces *censored*. An *audit* lets a
random share run on, and logs each one's chance of doing so. These *complete* instances are a sample
with known probabilities, so with inverse probability weights they stand for all. Fitting, replays
and drift checks all get their weighted instances here.
"""

from dataclasses import replace

import numpy as np

from jaxstop.traces.table import Traces

_ERRORS = 5.0  # standard errors by which the count of audited instances may fall short
_FEW = 30  # instances


def audit_fault_in_words(traces: Traces) -> str | None:
    """Explain why a log's complete instances cannot stand for its stopped ones, or return None.

    The faults are lost rows, stops that had no chance of an audit, and too few audited instances.
    """
    cut, count = traces.is_cut, len(traces.lengths)
    chance, share = traces.audit_chance, traces.audit_shares
    chance = np.ones(count) if chance is None else chance
    if lost := np.count_nonzero(cut & (chance == 0) & (share > 0)):
        return (
            f"These logs are cut short: {lost:,} of {count:,} instances have lost some rows, or "
            "were interrupted."
        )
    if hopeless := np.count_nonzero(cut & ((chance == 0) | (chance == 1))):
        return (
            f"These logs are cut short: {hopeless:,} of {count:,} instances were stopped with no "
            "`audit_chance` of running on."
        )
    if unaudited := np.count_nonzero(share == 0):
        return (
            f"These logs are cut short: {unaudited:,} of {count:,} instances were served with no "
            "audit, or have lost their audited ones, so none can stand for those that were stopped."
        )
    if shows_no_stop(traces):
        return (
            "These logs look cut short: a policy that served them never said to stop, "
            "as when the stopped instances have been left out."
        )
    if not cut.any():
        return None
    let_run, expected = np.count_nonzero(~cut & (chance < 1)), chance[chance < 1].sum()
    if let_run == 0:
        return "These logs are cut short: of the instances to be stopped, none was audited."
    if let_run < expected - _ERRORS * expected**0.5:
        return (
            f"These logs are cut short: their `audit_chance` should have let about {expected:,.0f} "
            f"instances run on, and {let_run:,} did."
        )
    return None


def shows_no_stop(traces: Traces) -> bool:
    """Tell whether a served log has no instance that its policy stopped, or would have stopped.

    That suggests that the stopped instances were filtered out.

    If logs were concatenated, the instances of each `audit_share` are judged separately. A part
    that is audited in full is ignored, as it cannot show stops. So is a small one, which may have
    none by chance.
    """
    if traces.stopped is None or traces.audit_chance is None:
        return False
    shares, part, sizes = np.unique(traces.audit_shares, return_inverse=True, return_counts=True)
    stops = np.bincount(part, traces.stopped | (traces.audit_chance < 1))
    is_large = sizes >= min(_FEW, len(part))
    return bool(((stops == 0) & (shares != 1) & is_large).any())


def most_weight(traces: Traces) -> float:
    """Return the largest inverse-probability weight that an instance like the log's could have.

    That includes 1 / `audit_share`, even if no logged instance happens to have that weight.
    """
    shares = traces.audit_shares
    return float(max(traces.weights.max(), 1 / shares[shares > 0].min(initial=1)))


def complete_instances(traces: Traces) -> Traces:
    """Return the instances that ran every stage, weighted to stand for the whole log.

    If the audit has a fault, every instance is returned as it was logged, with no weights.
    """
    if audit_fault_in_words(traces):
        return as_logged(traces)
    return traces.take(np.flatnonzero(~traces.is_cut)) if traces.is_cut.any() else traces


def as_logged(traces: Traces) -> Traces:
    """Return the log without its audit weights, so that every instance counts once."""
    traces.require_rewards()
    return (
        traces
        if traces.audit_chance is None
        else replace(traces, audit_chance=None, audit_share=None)
    )


def keeps_every_stop(traces: Traces) -> bool:
    """Tell whether a served log still has its stopped instances, with their rewards.

    There must be about as many as the number of audited ones implies. A log with no audit passes.
    """
    if traces.audit_chance is None or np.isnan(traces.reward).any():
        return traces.audit_chance is None
    surplus = (~traces.is_cut - traces.audit_chance)[traces.audit_chance < 1].sum()
    noise = (traces.audit_chance * (1 - traces.audit_chance)).sum() ** 0.5
    return bool(traces.is_cut.any() and surplus <= _ERRORS / 2 * noise + 1)
