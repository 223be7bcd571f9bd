"""How often `fit` certifies wrongly, and how often its intervals cover, where truth is known."""

import argparse
import json
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from helpers.simulated_logs import draw_groups, evidence_log, served, with_segments
from rich.console import Console
from rich.progress import track

import jaxstop

STAGES, POPULATION = 4, 50_000
PROMISE = {"max_drop": 0.03, "confidence": 0.9}
OLD_POLICY = jaxstop.FittedPolicy(
    jaxstop.Threshold(), {"thresholds": np.array([1.0])}, ("margin",), STAGES
)


class Case(NamedTuple):
    groups: int
    goal: dict[str, Any]
    most_repeats: int = 1
    least_ease: float = 0.2
    segmented: bool = False
    audit: float | None = None

    def population(self) -> jaxstop.Traces:
        traces = evidence_log(0, POPULATION, STAGES, self.most_repeats, self.least_ease)
        return with_segments(traces) if self.segmented else traces


CASES = {
    "whole, 600 instances": Case(600, PROMISE),
    "whole, 600 groups of 1 to 4": Case(600, PROMISE, most_repeats=4),
    "mixed, 4,000 instances, 10% audited": Case(4000, PROMISE, audit=0.1),
    "two segments, 2,000 instances": Case(2000, PROMISE, segmented=True),
    "a budget, 30 groups of 1 to 4": Case(30, {"budget": 1.2}, most_repeats=4),
    "a price, 100 instances, 99% right": Case(100, {"price": 0.02}, least_ease=1.4),
}


def trial(
    case: Case, population: jaxstop.Traces, seed: int, families: Sequence[str] | None = None
) -> dict[str, float]:
    table = draw_groups(population, case.groups, seed)
    if case.audit is not None:
        table = served(OLD_POLICY, table, case.audit, seed)
    # A certificate's figures do not use the folds, so two will do.
    folds = 2 if "max_drop" in case.goal else 5
    fitted = jaxstop.fit(table, **case.goal, families=families, folds=folds)
    evidence, rows = fitted.evidence, fitted.stopping_rows(population)
    drops = population.reward[population.ends] - population.reward[rows]
    parts = [labels == label for labels in population.segments.values() for label in set(labels)]
    worst = max(drops[part].mean() for part in [*parts, slice(None)])
    truth = jaxstop.evaluate(fitted, population)
    saving = 1 - truth.cost / population.spent[population.ends].mean()

    def covers(interval: Sequence[float], value: float) -> bool:
        return interval[0] - 1e-9 <= value <= interval[1] + 1e-9

    found = {
        "true reward": truth.reward,
        "true saving": saving,
        "reward covered": covers(evidence["interval"]["reward"], truth.reward),
        "cost covered": covers(evidence["interval"]["cost"], truth.cost),
        "loss covered": covers(evidence["loss"]["interval"], drops.mean()),
        "saving covered": covers(evidence["saving"]["interval"], saving),
    }
    if "certified" in evidence:
        found["certified"] = evidence["certified"]
        found["wrongly"] = evidence["certified"] and worst > case.goal["max_drop"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--family", action="append", help="only these, and not all the default")
    parser.add_argument("--case", action="append", help="only those that begin with these words")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("jaxstop").setLevel(logging.ERROR)

    results = {}
    for name, case in CASES.items():
        if name.startswith(tuple(args.case or [""])):
            population = case.population()
            seeds = track(range(args.repeats), name, console=Console(stderr=True))
            trials = [trial(case, population, seed, args.family) for seed in seeds]
            results[name] = {key: float(np.mean([x[key] for x in trials])) for key in trials[0]}
    if args.json:
        print(json.dumps(results))
        return
    columns = list(dict.fromkeys(key for means in results.values() for key in means))
    print(f"| logs | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, means in results.items():
        print(
            f"| {name} | {' | '.join(f'{means[x]:.3f}' if x in means else '' for x in columns)} |"
        )


if __name__ == "__main__":
    main()
