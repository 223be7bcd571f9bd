"""Table 1 and the figures of "On the Job Training", with an agent that learned when to ask."""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from helpers.ojt import plots as ojt_plots
from helpers.ojt import theorems as ojt_theorems
from helpers.ojt.data import Table, load_tables, papers_task, stack
from helpers.ojt.hand_rule import HandRule
from helpers.ojt.theorems import percent, run_all

import jaxstop
from jaxstop import ojt

AGENTS = {
    "ojt": ojt.Lookahead(),
    "active": ojt.ActiveLearner(),
    "always_ask": ojt.AlwaysAsk(),
    "hand_rule": HandRule(),
    "learned": ojt.Learned(),
}


def table_row(table: Table, queries: int, runs: int, seed: int) -> dict[str, ojt.History]:
    """Every agent meets the same tasks."""
    random = np.random.default_rng(seed)
    tasks = stack([papers_task(table, queries, random) for _ in range(runs)])
    return {name: run_all(agent, tasks) for name, agent in AGENTS.items()}


def summary(history: ojt.History) -> dict[str, float]:
    errors = {
        "cumulative": history.cumulative_error,
        "overall": history.overall_error,
        "held_out": history.held_out_error,
    }
    figures = {}
    for name, error in errors.items():
        figures[name], figures[f"{name}_se"] = percent(np.asarray(error)[:, -1])
    return figures


def print_tables(result: dict) -> None:
    for error in ("cumulative", "overall", "held_out"):
        print(f"| {error} error, % | queries | {' | '.join(AGENTS)} |\n|---|{'--:|' * 6}")
        for name in ("ionosphere", "segmentation", "pima"):
            for queries, row in result[name].items():
                cells = (f"{each[error]:.1f} ± {each[f'{error}_se']:.1f}" for each in row.values())
                print(f"| {name} | {queries} | {' | '.join(cells)} |")
        print()
    for kind, gains in result.get("theorem_1", {}).items():
        print(
            kind, *(f"{name} {mean:.1f} ± {se:.1f}" for name, (mean, se) in gains.items()), sep="; "
        )
    for queries, (mean, se) in result.get("theorem_2", {}).items():
        print(f"{queries} queries: intervention gains {mean:.2f} ± {se:.2f} points")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the folder above uci/")
    parser.add_argument("--theorems", action="store_true", help="also test the two theorems")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw the figures there")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if not 2 <= args.runs <= 2000 or args.seed < 0:
        parser.error("give --runs from 2 to 2000, and a --seed of 0 or more")

    tables = load_tables(args.data)
    histories = {
        name: {queries: table_row(table, queries, args.runs, args.seed) for queries in (50, 100)}
        for name, table in tables.items()
    }
    result: dict = {
        name: {str(k): {agent: summary(h) for agent, h in row.items()} for k, row in rows.items()}
        for name, rows in histories.items()
    }
    figures = {"ojt": ojt_plots.errors_by_round(histories["ionosphere"])} if args.plots else {}
    if args.theorems:
        trial = tables["segmentation"], args.runs, np.random.default_rng(args.seed)
        result["theorem_1"] = ojt_theorems.without_intervention(*trial)
        result["theorem_2"] = ojt_theorems.gain_from_intervention(*trial)
        figures["ojt_theorems"] = ojt_plots.theorems(result["theorem_1"], result["theorem_2"])
    if args.plots:
        args.plots.mkdir(parents=True, exist_ok=True)
        for name, figure in figures.items():
            figure.savefig(args.plots / f"{name}.png", dpi=110)
    if args.json:
        print(json.dumps(result))
    else:
        print_tables(result)


if __name__ == "__main__":
    try:
        main()
    except jaxstop.InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
