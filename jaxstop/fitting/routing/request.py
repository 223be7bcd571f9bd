"""Checking a table for routing, and what `fit` then chooses from."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxstop.advice import keywords
from jaxstop.errors import InputError, unknown
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.routing.plans import Routes, means_alone
from jaxstop.fitting.routing.simple import SINGLE, Chain
from jaxstop.fitting.routing.value import RouteValue
from jaxstop.fitting.setting import Setting
from jaxstop.io.sheet import canonical
from jaxstop.io.skipped_stages import what_can_be_used
from jaxstop.runtime.route_table import answer_codes, require_every_stage
from jaxstop.runtime.router import MOST_ROUTED_STAGES
from jaxstop.traces import Traces

OF_A_VOTE = "vote_share", "lead", "beta_conf", "n_distinct", "log_mean_tokens"
_LOOKING_BACK = "agree_prev", "run_length", "n_agree", *OF_A_VOTE


def routable(traces: Traces) -> Traces:
    """The table with `answer` out of its features: its numbering may tell of the other stages."""
    longest = int(traces.lengths.max())
    if longest > MOST_ROUTED_STAGES:
        raise InputError(
            f"{traces.source} has {longest} stages, and routing has a limit of "
            f"{MOST_ROUTED_STAGES}. Leave out those that are dearer and worse than another."
        )
    if looking_back := [x for x in traces.feature_names if canonical(x) in _LOOKING_BACK]:
        raise InputError(
            f"{traces.source}: {looking_back[0]!r} looks at earlier stages. Routing skips "
            "stages, so each one's result must not depend on which others ran. A column named "
            f"answer gives agreement instead. Read the table with {keywords(ignore=looking_back)}"
        )
    if "cost" in traces.feature_names:
        raise InputError("A router reads each stage's own cost. Rename the feature named 'cost'.")
    kept = [x for x, name in enumerate(traces.feature_names) if canonical(name) != "answer"]
    names = tuple(traces.feature_names[x] for x in kept)
    return replace(
        traces,
        features=traces.features[:, kept],
        feature_names=names,
        categories={name: labels for name, labels in traces.categories.items() if name in names},
        answer_codes=answer_codes(traces),
    )


def routing(traces: Traces, before: Sequence[str], against: int | str | None) -> Setting:
    """Unless one is named, a certificate holds against every single stage, and so the best."""
    count = int(traces.lengths.max())
    if np.ptp(traces.lengths):
        names = traces.stage_names or [str(number + 1) for number in range(count)]
        advice = what_can_be_used(np.cumsum(traces.stage == 0) - 1, traces.stage, names)
        require_every_stage(traces, count, advice)
    reward, cost = means_alone(traces)
    stage = int(np.lexsort((cost, -reward))[0]) + 1 if against is None else _stage(traces, against)
    standards = tuple(range(1, count + 1)) if against is None else (stage,)
    chain = Chain(_known_before(traces, before))
    return Setting((SINGLE, THRESHOLD, chain), chain, Routes.alone(stage), stage, standards)


def routing_families(
    traces: Traces, before: Sequence[str], given: Sequence[Any] | None
) -> tuple[Family, ...]:
    known = _known_before(traces, before)
    families = SINGLE, Chain(known), RouteValue(known)
    if given is None:
        return families
    names = [family.name for family in families]
    if isinstance(given, str) or not given or any(name not in names for name in given):
        raise InputError(f"With `route`, list families among {', '.join(names)}, not {given!r}.")
    return tuple(family for family in families if family.name in given)


def _known_before(traces: Traces, before: Sequence[str]) -> tuple[str, ...]:
    if isinstance(before, str):
        raise InputError("Give `before` as a list of names, even for one.")
    spellings = {canonical(name): name for name in traces.feature_names}
    for name in before:
        if canonical(name) not in spellings:
            advice = " If it is text, read it with `categories`."
            raise InputError(
                f"{unknown('`before` takes features, and not', name, spellings.values())}{advice}"
            )
        values = traces.features[:, traces.feature_names.index(spellings[canonical(name)])]
        first = np.repeat(values[traces.starts], traces.lengths)
        traces.refuse(
            (values != first) & ~np.isnan(values),
            f"{name!r} differs from the first stage's, so it is not known before any stage",
        )
    return tuple(dict.fromkeys(spellings[canonical(name)] for name in before))


def _stage(traces: Traces, given: int | str) -> int:
    names = [canonical(name) for name in traces.stage_names]
    names = names or [str(number + 1) for number in range(traces.lengths[0])]
    if canonical(str(given)) in names:
        return names.index(canonical(str(given))) + 1
    if str(given).isdecimal() and 1 <= int(given) <= len(names):
        return int(given)
    raise unknown("`against` takes a stage, and not", given, names)
