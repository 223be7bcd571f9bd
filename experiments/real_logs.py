"""`fit` and its router on the real trace tables, beside the rules that people tune by hand."""

import argparse
import json
import logging
import sys
from pathlib import Path
from typing import Any

import numpy as np

import jaxstop

LARGE_CASCADES = ("api_rafdb", "api_imdb", "llm_mmlu", "llm_arc")
CASCADES = (*LARGE_CASCADES, "llm_truthfulqa", "reason_math500")
OTHERS = (
    *("exit_cifar10", "exit_sst2", "cascade_sst2", "crowd_sentiment", "think_aime"),
    *("sc_math500", "sc_gpqa", "vote_math500", "vote_gpqa", "vote_letters"),
)
USUAL_RULES = {"beta_conf": 0.95, "confidence": 0.8, "agree_prev": 1, "run_length": 8}
"""Stop when the first of these that a table has reaches this value."""
LOOKING_BACK = ("agree_prev", "n_agree")
COLUMNS = ("usual rule", "fit", "with history", "best chain", "routed")


def break_even_price(traces: jaxstop.Traces) -> float:
    """Where stopping at once ties with running to the most accurate stage, to two digits."""
    rows = np.minimum(traces.starts + np.arange(traces.lengths.max())[:, None], traces.ends)
    reward, cost = traces.reward[rows].mean(axis=1), traces.spent[rows].mean(axis=1)
    best = reward.argmax()
    return float(f"{(reward[best] - reward[0]) / (cost[best] - cost[0]):.2g}")


def compare(path: Path, seeds: int) -> dict[str, Any]:
    """Means over the seeds. Utilities, and leads over the tuned threshold, are in points."""
    traces = jaxstop.read_traces(path)
    price, names = break_even_price(traces), traces.feature_names

    def fits(table: jaxstop.Traces, **options: Any) -> list[Any]:
        return [jaxstop.fit(table, price=price, seed=x, **options).evidence for x in range(seeds)]

    def utility(figures: list[dict[str, float]]) -> float:
        return 100 * float(np.mean([each["reward"] - price * each["cost"] for each in figures]))

    feature = next(name for name in USUAL_RULES if name in names)
    params = {"thresholds": np.nextafter([USUAL_RULES[feature]], -np.inf)}
    usual = jaxstop.FittedPolicy(jaxstop.Threshold(), params, (feature,), int(traces.lengths.max()))
    plain = fits(traces)
    tuned = [evidence["rivals"]["threshold"] for evidence in plain]
    rivals = {
        "usual rule": [jaxstop.evaluate(usual, traces)._asdict()],
        "fit": [evidence["held_out"] for evidence in plain],
    }
    found = {
        "groups": plain[0]["groups"],
        "price": price,
        "threshold": utility(tuned),
        "error": 100 * float(np.mean([each["lead_error"] for each in tuned])),
        **{name: float(np.mean([x[name] for x in rivals["fit"]])) for name in ("reward", "cost")},
        "all_stages": plain[0]["all_stages"],
    }
    if path.stem in CASCADES:
        alone = jaxstop.read_traces(path, [name for name in names if name not in LOOKING_BACK])
        routed = fits(alone, route=True, before=[x for x in names if x.startswith("pre_")])
        rivals |= {
            "with history": [evidence["held_out"] for evidence in fits(traces, history=True)],
            "best chain": [evidence["rivals"]["chain"] for evidence in routed],
            "routed": [evidence["held_out"] for evidence in routed],
        }
        lead, error = np.mean([(x["lead"], x["lead_error"]) for x in rivals["best chain"]], axis=0)
        found["routed_over_chain"] = {"lead": 100 * lead, "error": 100 * error}
    return found | {"leads": {name: utility(x) - utility(tuned) for name, x in rivals.items()}}


def print_table(results: dict[str, dict[str, Any]]) -> None:
    print(f"| table | groups | price | threshold's utility | ± | {' | '.join(COLUMNS)} |")
    print(f"|---|{'--:|' * (4 + len(COLUMNS))}")

    def leads(names: list[str]) -> str:
        rows = [results[name]["leads"] for name in names]
        return " | ".join(
            f"{np.mean([row[x] for row in rows]):+.2f}" if all(x in row for row in rows) else ""
            for x in COLUMNS
        )

    for name, each in results.items():
        about = "{groups:,} | {price:.2g} | {threshold:.1f} | {error:.2f}".format_map(each)
        print(f"| `{name}` | {about} | {leads([name])} |")
    rest = [name for name in (*CASCADES, *OTHERS) if name not in LARGE_CASCADES]
    for label, names in [
        ("first four", LARGE_CASCADES),
        ("first six", CASCADES),
        ("last twelve", rest),
    ]:
        if set(names) <= set(results):
            print(f"| **mean of the {label}** | | | | | {leads(list(names))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds traces/")
    parser.add_argument("--table", action="append", choices=CASCADES + OTHERS, help="only these")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    logging.getLogger("jaxstop").setLevel(logging.ERROR)

    results = {}
    for name in args.table or CASCADES + OTHERS:
        print(f"{name}…", file=sys.stderr)
        results[name] = compare(args.data / "traces" / f"{name}.csv", args.seeds)
    if args.json:
        print(json.dumps(results))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
