"""The mode that learns a route: which stages to run, and whose answer to give.

It needs a table in which every instance ran every stage, and no stage's result depends on which
others ran.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError, unknown
from jaxstop.features.votes import VOTE_FEATURES
from jaxstop.fitting.candidates.rules import Candidate
from jaxstop.fitting.families.base import Family
from jaxstop.fitting.families.routing.routes import Routes, means_alone
from jaxstop.fitting.families.routing.simple import SINGLE, ThresholdChain
from jaxstop.fitting.families.routing.value import RouteValue
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.frontier import routing_curves
from jaxstop.fitting.modes.base import Mode, ModeOptions
from jaxstop.fitting.modes.route_evidence import route_figures
from jaxstop.io.formats.sheet import canonical
from jaxstop.io.skipped_stages import what_can_be_used
from jaxstop.runtime.evidence import Evidence
from jaxstop.runtime.route_table import answer_codes, require_every_stage
from jaxstop.runtime.router import MOST_ROUTED_STAGES, Router
from jaxstop.traces.table import Traces

_LOOKING_BACK = "agree_prev", "run_length", "n_agree", *VOTE_FEATURES


class RouteMode(Mode):
    """How `fit` learns a `Router`, whose saving and loss are measured against one stage alone.

    Unless the user names that stage, it is the one with the most reward in the log. A certificate
    is then tested against every single stage, so that it holds against the truly best.
    """

    against: int

    def __init__(self, log: Traces, options: ModeOptions) -> None:
        # No edge need be looked for, as a table whose traces differ in length is refused.
        super().__init__(_routable(log), options._replace(natural_ends=True))
        table, count = self.complete, int(self.complete.lengths.max())
        if np.ptp(table.lengths):
            names = table.stage_names or [str(number + 1) for number in range(count)]
            advice = what_can_be_used(np.cumsum(table.stage == 0) - 1, table.stage, names)
            require_every_stage(table, count, advice)
        if options.against is None:
            reward, cost = means_alone(table)
            self.against = int(np.lexsort((cost, -reward))[0]) + 1
            self.references = tuple(range(1, count + 1))
        else:
            self.against = _stage(table, options.against)
            self.references = (self.against,)
        before = _known_before(table, options.before)
        self.pilot, self.tuned = ThresholdChain(before), THRESHOLD
        self.baselines = SINGLE, THRESHOLD, self.pilot
        self.families = _among((SINGLE, self.pilot, RouteValue(before)), options.families)
        self.fallback, self.first_stages = Routes.alone(self.against), range(count)

    @staticmethod
    def applies(log: Traces, options: ModeOptions) -> bool:
        return options.route

    def deploy(self, candidate: Candidate, table: Traces) -> Router:
        return candidate.deploy(table)

    def least_cost(self, table: Traces) -> float:
        return min(means_alone(table)[1])

    def reference_curves(self, table: Traces) -> dict[str, Any]:
        return routing_curves(table)

    def evidence(self, fitted: Router, table: Traces) -> Evidence:
        return route_figures(fitted, table, self.against)


def _routable(traces: Traces) -> Traces:
    """Check that a log can be routed, and move `answer` from its features to its answer codes.

    As a feature, the answers' numbering might tell a router about stages that it has not run.
    """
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


def _among(families: tuple[Family, ...], given: Sequence[Any] | None) -> tuple[Family, ...]:
    """Keep the families that the user named, or all of them."""
    if given is None:
        return families
    names = [family.name for family in families]
    if isinstance(given, str) or not given or any(name not in names for name in given):
        raise InputError(f"With `route`, list families among {', '.join(names)}, not {given!r}.")
    return tuple(family for family in families if family.name in given)


def _known_before(traces: Traces, before: Sequence[str]) -> tuple[str, ...]:
    """Check that the features named in `before` keep one value through each instance's stages.

    A router may then read them before any stage runs. It returns them as the log spells them.
    """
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
    """Find the stage, counted from 1, that `against` gives by its name or its number."""
    names = [canonical(name) for name in traces.stage_names]
    names = names or [str(number + 1) for number in range(traces.lengths[0])]
    if canonical(str(given)) in names:
        return names.index(canonical(str(given))) + 1
    if str(given).isdecimal() and 1 <= int(given) <= len(names):
        return int(given)
    raise unknown("`against` takes a stage, and not", given, names)
