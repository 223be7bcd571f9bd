"""Measure what only a router has, and tell when a stopping policy should have been one.

`RouteMode` adds `route_figures` to its evidence, and `StopMode` warns through `when_to_route`.
"""

from collections.abc import Iterator

import numpy as np

from jaxstop.features.votes import VOTE_FEATURES
from jaxstop.fitting.criteria import Criterion
from jaxstop.fitting.families.routing.routes import means_alone
from jaxstop.fitting.group_sums import GroupSums
from jaxstop.runtime import Router
from jaxstop.runtime.evidence import Evidence, ReferenceStage
from jaxstop.runtime.router import MOST_ROUTED_STAGES
from jaxstop.traces.outcomes import Outcomes
from jaxstop.traces.table import Traces

_MOST_ROUTES = 12
_DEARER = 1.25  # times the first stage


def route_figures(router: Router, traces: Traces, against: int) -> Evidence:
    """Measure a router's use of each stage, its commonest routes and its reference stage."""
    ran, answering = router.routes_taken(traces)
    outcomes, (reward, cost) = Outcomes.routed(traces, ran, answering), means_alone(traces)
    stages = [
        {
            "reward": float(reward[index]),
            "cost": float(cost[index]),
            "runs": traces.mean(ran[:, index]),
            "answers": traces.mean(answering == index + 1),
        }
        for index in range(router.stages)
    ]
    _, first, kind = np.unique(
        np.c_[ran, answering], axis=0, return_index=True, return_inverse=True
    )
    weight, earned, spent = (
        np.bincount(kind.ravel(), traces.weights * x) for x in (1, *outcomes[:2])
    )
    routes = [
        {
            "stages": [stage for stage in router.order if ran[first[index], stage - 1]],
            "answer": int(answering[first[index]]),
            "share": float(weight[index] / weight.sum()),
            "reward": float(earned[index] / weight[index]),
            "cost": float(spent[index] / weight[index]),
        }
        for index in np.argsort(-weight, kind="stable")[:_MOST_ROUTES]
    ]
    reference: ReferenceStage = {
        "stage": against,
        "reward": float(reward[against - 1]),
        "cost": float(cost[against - 1]),
    }
    return {
        "against": reference,
        "stage_names": list(traces.stage_names),
        "by_stage": stages,
        "routes": routes,
    }


def when_to_route(traces: Traces, criterion: Criterion, held_out: Outcomes) -> Iterator[str]:
    """Advise routing if one later stage alone beats a stopping policy's `held_out` outcomes."""
    count = int(traces.lengths[0])
    if (
        np.ptp(traces.lengths)
        or not 1 < count <= MOST_ROUTED_STAGES
        or {*VOTE_FEATURES} & {*traces.feature_names}
    ):
        return
    sums, (reward, cost) = GroupSums.of(traces.groups, traces.weights), means_alone(traces)
    # Nobody puts a stage later that is better and no dearer, unless it builds on the first.
    possible = cost > _DEARER * cost[0]
    possible &= criterion.allows(reward, cost)
    if not possible.any():
        return
    best = int(
        np.flatnonzero(possible)[np.argmax(criterion.value(reward[possible], cost[possible]))]
    )
    alone, cascade = sums.totals(traces, [Outcomes.reference(traces, best + 1), held_out])
    lead, error = sums.lead(criterion, alone, cascade)
    if lead > error:
        name = repr(traces.stage_names[best]) if traces.stage_names else best + 1
        yield (
            f"Stage {name} alone earns {reward[best]:.4g} for {cost[best]:.4g}, which beats this "
            "cascade. If it can run without the stages before it, try `route`."
        )
