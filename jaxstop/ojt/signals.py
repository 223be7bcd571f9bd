"""Compute the *signals*: the features by which the learned agent judges a possible question.

`Learned` gives them to its policy. None has a unit, so that a policy trained on generated tasks
carries over to real ones.
"""

from jaxstop.ojt.agents import View
from jaxstop.ojt.neighbours import NONE
from jaxstop.policies.base import Array

SIGNALS = (
    "price",
    "saving",
    "stake",
    "horizon",
    "uncertainty",
    "uncertainty_rank",
    "closeness",
    "closeness_rank",
    "gain",
    "density",
    "class_share",
    "opening",
    "one_class",
    "noise",
)

_STRIDE = 40_503  # of 2¹⁶: the golden ratio, whose multiples spread evenly
_TINY = 1e-12


def shortlist(view: View, count: int) -> Array:
    """Pick `count` points whose labels the agent may ask for, as the options that it will weigh.

    They are spread evenly, and differ from round to round. They may repeat, and are all `NONE` if
    no point may be asked about.
    """
    xp = view.in_pool.__array_namespace__()
    turn = (view.queries_left + view.questions_left) % 4096
    spots = ((turn * count + xp.arange(count)) % 2**15 * _STRIDE) % 2**16
    running = view.askable.cumsum()
    places = (spots / 2**16 * running[-1]).astype(running.dtype)
    return xp.where(running[-1] > 0, (running <= places[:, None]).sum(axis=1), NONE)


def signals(view: View, points: Array, is_query: Array) -> tuple[Array, Array]:
    """Compute the features by which the learned agent judges asking for each of `points`' labels.

    The result is two arrays of [points, features], in the order of `SIGNALS`. They differ only in
    the price of a question, which comes from how scarce questions are in the first, and from the
    metric in the second. `is_query` marks a point that is about to be classified, and whose label
    would arrive in time for that.
    """
    xp, model, belief = view.in_pool.__array_namespace__(), view.model, view.belief
    asking, erring = view.metric.costs(view.round, view.in_pool)
    later = view.metric.later_wrong_cost(view.round, view.in_pool)
    unit = view.mean(later + erring) / 2 + _TINY

    # In shares of a blind guess's, so that they mean the same with any number of classes.
    blind = 1 - 1 / model.classes
    uncertainty = model.uncertainty(belief) / blind
    after = model.uncertainty_given(belief, points) / blind
    seen = view.in_pool | view.arrived
    weights = seen * later / xp.maximum(seen.sum(), 1)
    gain = xp.maximum(weights @ (uncertainty[:, None] - after), 0) / unit
    stake = xp.where(is_query, erring[points] / unit, 0)
    saving = stake * uncertainty[points] + view.queries_left * gain

    known, answers = belief.labels != NONE, belief.answers
    # 1 on the border between two classes, and 0 on a labelled point.
    near = xp.where(known.any(), belief.first.distance, 1)
    closeness = (near + _TINY) / (xp.where(belief.rival < xp.inf, belief.rival, near + 4) + _TINY)
    alike = belief.labels == answers[points, None]
    # A labelled point is its own first neighbour, so its second makes a leave-one-out trial.
    refuted = known & (belief.first.label != belief.second.label)

    def rank(values: Array) -> Array:
        return xp.log(view.mean(values > values[points, None]) + 0.03)

    shared = [
        xp.log(saving + 0.02),
        xp.where(is_query, xp.log(stake + 0.02), 0),
        xp.log1p(view.queries_left) - 4,
        4 * uncertainty[points] - 2,
        rank(uncertainty) + 1,
        4 * closeness[points] - 2,
        rank(closeness) + 1,
        xp.log(gain + 0.002) + 4,
        xp.log(view.mean(xp.exp(-model.distances(points))) + 0.01) + 2.5,
        4 * ((alike * 1.0).sum(axis=1) + 1) / (known.sum() + 2) - 2,
        4 / (known.sum() + 1),
        2.0 * (belief.rival[0] == xp.inf),
        4 * (refuted.sum() + 1) / (known.sum() + 3) - 1.5,
    ]
    unaided = xp.maximum(view.queries_left + 1 - view.questions_left, 0.5)
    prices = unaided / xp.maximum(view.questions_left, 1), asking[points] / unit + 1e-4
    under_budget, under_utility = (
        xp.stack(xp.broadcast_arrays(xp.log(price), *shared), axis=-1) for price in prices
    )
    return under_budget, under_utility
