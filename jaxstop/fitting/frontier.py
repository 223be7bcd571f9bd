"""Compute the curves of reward against cost, from the first stage alone to every stage.

`measure` stores them as the evidence's `frontier`, which a report draws. The *oracle* knows each
instance's rewards in advance, so its curve bounds every policy's.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.fitting.candidates.decision_rows import DecisionRows, spread_stages
from jaxstop.fitting.criteria import WithinBudget
from jaxstop.traces.requests import spent_at_once
from jaxstop.traces.table import Traces
from jaxstop.traces.waves import at_once

_BUDGETS = 20
_FIXED_STAGES = 48
_ORACLE_PRICES = 40


def frontier_budgets(traces: Traces, least: float) -> list[WithinBudget]:
    """Choose the budgets of mean cost at which the frontier is measured.

    They are spaced on a log scale, from `least` to the cost of running every stage.
    """
    most = traces.mean(spent_at_once(traces)[traces.ends])
    start = max(least, most / 1000)
    budgets = np.geomspace(start, most, _BUDGETS) if most > 0 else np.zeros(1)
    return [WithinBudget(float(budget)) for budget in np.unique([least, *budgets])]


def held_out_curves(
    criteria: Sequence[WithinBudget], fitted: NDArray[np.float64], tuned: NDArray[np.float64]
) -> dict[str, Any]:
    """Format the held-out curves of reward against cost, as a policy's evidence stores them.

    `fitted` holds the means of `fit`'s choice at each budget in `criteria`, and `tuned` those of
    the baseline with a tuned threshold.
    """
    budgets = _rounded(np.array([criterion.budget for criterion in criteria]))
    return {
        "fit": {"budget": budgets, **_curve(fitted)},
        "threshold": {"budget": budgets, **_curve(tuned)},
    }


def reference_curves(traces: Traces) -> dict[str, Any]:
    """Compute the curves that need no training: those of a fixed stage and of the oracle."""
    traces = at_once(traces)
    decisions, stages = DecisionRows(traces), spread_stages(traces.lengths, _FIXED_STAGES)
    fixed = decisions.means(decisions.totals_by_stage()).T[stages - 1]
    return {
        "fixed": {"stages": stages.tolist(), **_curve(fixed)},
        "oracle": _curve(_oracle(decisions, traces.spent)),
    }


def routing_curves(traces: Traces) -> dict[str, Any]:
    """Compute a router's one untrained curve: an oracle that pays only for the stage it picks."""
    return {"oracle": _curve(_oracle(DecisionRows(traces), traces.cost))}


def _oracle(decisions: DecisionRows, spent: NDArray[np.float64]) -> NDArray[np.float64]:
    """Compute the mean reward and cost of choosing each instance's best stage with hindsight.

    `spent` is the cost of choosing each row. The result is [points, 2], over a range of prices.
    """
    traces, (low, high) = decisions.traces, decisions.price_range()
    prices = [*np.geomspace(30 * high, low, _ORACLE_PRICES), 0]
    best = (traces.best_rows(traces.reward - price * spent) for price in prices)
    points = [
        (traces.mean(traces.reward[rows]), traces.mean(spent[rows]))
        for rows in chain([traces.best_rows(-spent)], best)
    ]
    return np.unique(points, axis=0)


def _curve(means: NDArray[np.float64]) -> dict[str, list[float]]:
    """Turn an array of [points, (reward, cost, …)] into the lists that the evidence holds."""
    return {"reward": _rounded(means[:, 0]), "cost": _rounded(means[:, 1])}


def _rounded(values: NDArray[np.float64]) -> list[float]:
    """Round values to seven significant digits, as a list for the policy file."""
    return [float(f"{value:.7g}") for value in values]
