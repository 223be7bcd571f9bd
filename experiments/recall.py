"""Whether `min_recall` and `min_precision` hold, what they save, and how long they take."""

import argparse
import logging
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from helpers.rare_classes import RealLog, api_logs, face_logs
from helpers.simulated_logs import draw_groups, rare_class_log
from helpers.two_thresholds import Scored, certified_pair, least_cost_in_hindsight

import jaxstop

RECALL, PRECISION, CONFIDENCE = 0.95, 0.9, 0.9
GOAL: dict[str, Any] = {"min_recall": RECALL, "min_precision": PRECISION, "confidence": CONFIDENCE}
DROP: dict[str, Any] = {"max_drop": 0.005}
INSTANCES = {0.01: 20_000, 0.05: 6000, 0.3: 2000}  # by the share of positives
Rows = Iterator[list[str]]


def certified(traces: jaxstop.Traces, seed: int) -> jaxstop.FittedPolicy:
    return jaxstop.fit(traces, **GOAL, seed=seed, folds=2)  # a certificate does not use the folds


def measured(fitted: jaxstop.FittedPolicy, traces: jaxstop.Traces) -> tuple[float, float, float]:
    """Count a policy's recall, precision and cost from where it stops."""
    rows = fitted.stopping_rows(traces)
    said, true = traces.answers_at(rows) == 1, traces.truths == 1
    return said[true].mean(), true[said].mean(), traces.spent[rows].mean()


def validity(seeds: range) -> Rows:
    """Draw logs from a finite population, on which a policy's true figures are known."""
    yield ["positives", "instances", "certified", "wrongly", "true saving", "recall covered"]
    for share, count in INSTANCES.items():
        population, found = rare_class_log(0, 400_000, share, [2, 3.5, 7], [1, 4, 20]), []
        for seed in seeds:
            fitted = certified(draw_groups(population, count, seed), seed)
            (recall, precision, cost), evidence = measured(fitted, population), fitted.evidence
            low, high = evidence["classes"]["1"]["interval"]["recall"] or (0, 1)
            is_wrong = evidence["certified"] and (recall < RECALL or precision < PRECISION)
            saving = 1 - cost / evidence["all_stages"]["cost"]
            found.append([evidence["certified"], is_wrong, saving, low <= recall <= high])
        yield [f"{share:.0%}", f"{count:,}", *(f"{x:.3f}" for x in np.mean(found, axis=0))]


def hindsight(seeds: range) -> Rows:
    """Compare savings on a log of 50,000 rows in two stages, with 2% positives."""
    yield ["separation", "hindsight's saving", "`fit`'s", "its share", "its least share"]
    for apart in (1.5, 2, 3, 4):
        savings = []
        for seed in seeds:
            log = rare_class_log(seed, 25_000, 0.02, [apart, 12], [1, 20])
            scored = Scored.from_traces(log)
            best = least_cost_in_hindsight(scored, RECALL, PRECISION)
            cost = jaxstop.evaluate(certified(log, seed), log).cost
            savings.append(1 - np.r_[best, cost] / scored.spent[-1])
        best, own = np.transpose(savings)
        figures = best.mean(), own.mean(), own.mean() / best.mean(), min(own / best)
        yield [f"{apart:g}", *(f"{x:.3f}" for x in figures)]


def real(seeds: range, data: Path) -> Rows:
    """Fit on two thirds of a log, and measure on the rest. Costs are shares of every stage's."""
    rivals = ["at the first stage", "at every stage", "at the best of those or any one"]
    yield ["log", "positives", "recall", "precision", "`fit`'s cost", *rivals, "±"]
    for name, log in chain(face_logs(data), api_logs(data)):
        found = np.array([on_a_split(log, seed) for seed in seeds])
        means = found.mean(axis=0)
        best = 3 + means[3:].argmin()
        error = np.std(found[:, 2] - found[:, best], ddof=1) / len(seeds) ** 0.5
        figures = *means[:4], means[-1], means[best], error
        yield [name, f"{log.scored.truth.mean():.0%}", *(f"{x:.3f}" for x in figures)]


def on_a_split(log: RealLog, seed: int) -> list[float]:
    """Give `fit`'s recall, precision and cost, then the pair's cost at each stage and at all."""
    trains = (np.random.default_rng(seed).random(log.blocks.max() + 1) < 2 / 3)[log.blocks]
    training, testing = np.flatnonzero(trains), np.flatnonzero(~trains)
    *shares, cost = measured(certified(log.traces.take(training), seed), log.traces.take(testing))
    costs, spent = [cost], log.scored.spent
    for stages in [*(slice(x, x + 1) for x in range(min(len(spent) - 1, 8))), slice(None)]:
        gated = log.scored.gated_at(stages)
        pair = certified_pair(gated.take(training), RECALL, PRECISION, CONFIDENCE)
        costs.append(gated.take(testing).run(*pair)[1])
    return [*shares, *(costs / spent[-1])]


def timing(seeds: range) -> Rows:
    """Time both goals in turn with every default, once each has compiled."""
    yield ["instances", "stages", "`max_drop`, s", "recall and precision, s", "ratio"]
    for count, stages in ((3000, 3), (25_000, 2), (5000, 20), (250_000, 2)):
        apart, seconds = np.r_[np.linspace(2, 4, stages - 1), 8], []
        for seed in range(len(seeds[:3]) + 1):
            log = rare_class_log(seed, count, 0.05, apart, np.geomspace(1, 20, stages))
            for goal in (DROP, GOAL):
                start = time.perf_counter()
                jaxstop.fit(log, **goal)
                seconds.append(time.perf_counter() - start)
        drop, own = np.median(np.reshape(seconds[2:], (-1, 2)), axis=0)
        yield [f"{count:,}", str(stages), f"{drop:.1f}", f"{own:.1f}", f"{own / drop:.2f}"]


def main() -> None:
    parts = {part.__name__: part for part in (validity, hindsight, real, timing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--data", type=Path, help="for the real logs: above faces/ and traces/")
    args = parser.parse_args()
    if (args.part == "real") != bool(args.data):
        parser.error("The part `real` needs --data, and the others take none.")
    logging.getLogger("jaxstop").setLevel(logging.ERROR)
    rows = parts[args.part](range(args.seeds), *filter(None, [args.data]))
    header = next(rows)
    print(f"| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
