"""Time the paper's three agents on one row of Table 1, beside the same agents in plain NumPy."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist, squareform
from timing import machine, measure, require_agreement

from jaxstop import ojt

sys.path.insert(0, str(Path(__file__).parent.parent))
from helpers.ojt.data import load_tables, papers_task, stack
from helpers.ojt.theorems import QUESTIONS, final_error

AGENTS = {"ojt": ojt.Lookahead(), "active": ojt.ActiveLearner(), "always_ask": ojt.AlwaysAsk()}


def positive(one: np.ndarray, other: np.ndarray, between: np.ndarray) -> np.ndarray:
    """P(+1|x) from l₁γ₁, l₂γ₂ and l₁l₂γ₁₂."""
    return np.clip(0.5 + (one + other) / np.maximum(0.5 + 2 * between, 1e-5), 0, 1)


def numpy_run(name: str, task: ojt.Task) -> float:
    """It keeps each point's two neighbours up to date, and weighs only the points it has seen."""
    distance = squareform(pdist(task.points))
    sigma = squareform(distance[np.ix_(task.in_pool, task.in_pool)]).mean() / 4
    gamma = np.exp(-distance / sigma, dtype=np.float32) / 4
    sign, count = (2 * task.labels - 1).astype(np.float32), len(gamma)
    known, seen, wrong = np.zeros(count, np.float32), task.in_pool.copy(), 0
    first, second = np.zeros((2, count), int)
    near, far = np.zeros((2, count), np.float32)
    for round, query in enumerate(task.queries):
        seen[query] = True
        if round < QUESTIONS:
            question = query
            if name != "always_ask":
                open_ = np.flatnonzero(seen & (known == 0))
                l1, l2 = known[first[open_]], known[second[open_]]
                g1, g2 = l1 * near[open_], l2 * far[open_]
                p = positive(g1, g2, l1 * l2 * gamma[first[open_], second[open_]] * (g2 != 0))
                to_q, via = gamma[open_][:, open_], l1 * gamma[open_][:, first[open_]]
                up, down = positive(g1, to_q, via), positive(g1, -to_q, -via)
                given = p[:, None] * np.minimum(up, 1 - up)
                given += (1 - p[:, None]) * np.minimum(down, 1 - down)
                given = np.where(to_q > far[open_], given, np.minimum(p, 1 - p))
                np.fill_diagonal(given, 0)
                penalty = given.sum(axis=1) / seen.sum()
                if name == "ojt":
                    unaided = len(task.queries) - QUESTIONS
                    penalty = unaided * penalty + given[:, open_ == query].sum(axis=1)
                question = open_[penalty.argmin()]
            known[question], new = sign[question], gamma[question]
            leads, follows = new > near, new > far
            second = np.where(leads, first, np.where(follows, question, second))
            far = np.where(leads, near, np.maximum(new, far))
            first, near = np.where(leads, question, first), np.maximum(new, near)
        wrong += known[first[query]] != sign[query]
    return wrong / len(task.queries)


def numpy_errors(name: str, tasks: list[ojt.Task]) -> list[float]:
    return [numpy_run(name, task) for task in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the folder above uci/")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    table, random = load_tables(args.data)["ionosphere"], np.random.default_rng(0)
    tasks = [papers_task(table, 100, random) for _ in range(args.runs)]
    results = {}
    for name, agent in AGENTS.items():
        ours, errors = measure(partial(final_error, agent, stack(tasks)))
        peer, peers = measure(partial(numpy_errors, name, tasks))
        require_agreement("NumPy", errors, peers)
        same = np.mean(np.abs(errors - peers) < 1e-6)
        results[name] = {**ours._asdict(), "numpy_s": peer.warm_s, "same": same}

    if args.json:
        print(json.dumps({"machine": machine(), **results}))
        return
    print(f"Ionosphere: {args.runs} runs of 100 queries. {machine()}.\n")
    print("| agent | jaxstop, s | first run, s | NumPy, s | ratio | runs with the same error |")
    print(f"|---|{'--:|' * 5}")
    for name, row in results.items():
        times = "{warm_s:.2f} | {first_s:.1f} | {numpy_s:.2f}".format(**row)
        print(f"| {name} | {times} | {row['numpy_s'] / row['warm_s']:.1f}× | {row['same']:.0%} |")


if __name__ == "__main__":
    main()
