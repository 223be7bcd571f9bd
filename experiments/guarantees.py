"""How often `--max-drop` certifies wrongly, and how often `--budget` leaves its interval."""

import argparse
import json
import logging
from collections.abc import Sequence

import numpy as np
from helpers.simulated_logs import draw_groups, evidence_log
from rich.console import Console
from rich.progress import track

import jaxstop

GROUPS, STAGES, MOST_REPEATS = 600, 6, 4
MAX_DROP, CONFIDENCE, BUDGET_SHARE = 0.03, 0.9, 0.5


def trial(
    population: jaxstop.Traces, seed: int, families: Sequence[str] | None = None
) -> dict[str, float]:
    table = draw_groups(population, GROUPS, seed)
    best = population.reward[population.ends].mean()
    dearest = population.spent[population.ends].mean()

    fitted = jaxstop.fit(table, max_drop=MAX_DROP, confidence=CONFIDENCE, families=families)
    certified, truth = fitted.evidence["certified"], jaxstop.evaluate(fitted, population)

    budgeted = jaxstop.fit(table, budget=BUDGET_SHARE * dearest, families=families)
    low, high = budgeted.evidence["cost_interval"]
    cost = jaxstop.evaluate(budgeted, population).cost
    return {
        "certified": certified,
        "certified wrongly": certified and best - truth.reward > MAX_DROP,
        "true drop": best - truth.reward,
        "true saving": 1 - truth.cost / dearest,
        "cost inside its interval": low <= cost <= high,
        "interval's half-width ÷ budget": (high - low) / 2 / (BUDGET_SHARE * dearest),
        "true cost ÷ budget": cost / (BUDGET_SHARE * dearest),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--family", action="append", help="only these; all five by default")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("jaxstop").setLevel(logging.ERROR)

    population = evidence_log(0, 100_000, STAGES, MOST_REPEATS)
    trials = [
        trial(population, seed, args.family)
        for seed in track(range(args.repeats), console=Console(stderr=True))
    ]
    means = {key: float(np.mean([each[key] for each in trials])) for key in trials[0]}
    if args.json:
        print(json.dumps(means))
        return
    print(f"| | mean of {args.repeats} tables |\n|---|--:|")
    for key, mean in means.items():
        print(f"| {key} | {mean:.3f} |")


if __name__ == "__main__":
    main()
