"""`fit` on four real trace tables, beside a tuned threshold and each field's usual rule."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

import jaxstop

TABLES = {  # the price, and the usual rule: stop when this feature reaches this value
    "sc_math500": (1e-6, "beta_conf", 0.95),
    "sc_gpqa": (2.2e-6, "beta_conf", 0.95),
    "think_aime": (2.4e-5, "run_length", 8),
    "exit_cifar10": (2e-3, "confidence", 0.8),
}


def compare(path: Path, price: float, feature: str, level: float, seeds: int) -> dict[str, Any]:
    traces = jaxstop.read_traces(path)
    params = {"thresholds": np.nextafter([level], -np.inf)}
    usual = jaxstop.FittedPolicy(jaxstop.Threshold(), params, (feature,), int(traces.lengths.max()))
    fits = [jaxstop.fit(traces, price=price, seed=seed).evidence for seed in range(seeds)]
    means = {
        "fit": _over_seeds([evidence["held_out"] for evidence in fits]),
        "tuned threshold": _over_seeds([evidence["rivals"]["threshold"] for evidence in fits]),
        f"`{feature}` ≥ {level}": jaxstop.evaluate(usual, traces)._asdict(),
        "all stages": fits[0]["all_stages"],
    }
    return {
        "means": {
            name: [100 * m["reward"], m["cost"], 100 * (m["reward"] - price * m["cost"])]
            for name, m in means.items()
        },
        "leads": [
            [100 * e["rivals"]["threshold"][k] for k in ("lead", "lead_error")] for e in fits
        ],
        "families": [evidence["family"] for evidence in fits],
    }


def _over_seeds(figures: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([each[key] for each in figures])) for key in ("reward", "cost")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder that holds traces/")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()

    results = {}
    for name, settings in TABLES.items():
        print(f"{name}…", file=sys.stderr)
        results[name] = compare(args.data / "traces" / f"{name}.csv", *settings, args.seeds)
    if args.json:
        print(json.dumps(results))
        return
    print("| table | policy | accuracy, % | cost | utility |\n|---|---|--:|--:|--:|")
    for name, result in results.items():
        for policy, (accuracy, cost, utility) in result["means"].items():
            spent = f"{cost:,.0f}" if cost > 1000 else f"{cost:.2f}"
            print(f"| `{name}` | {policy} | {accuracy:.2f} | {spent} | {utility:.2f} |")
    print("\n| table | lead | seeds behind by 1 error | ahead by 2 | saved |")
    print("|---|--:|--:|--:|---|")
    for name, result in results.items():
        lead, error = np.transpose(result["leads"])
        saved = ", ".join(
            f"{f} {n}" for f, n in zip(*np.unique_counts(result["families"]), strict=True)
        )
        print(
            f"| `{name}` | {lead.mean():+.2f} ± "
            f"{error.mean():.2f} | {sum(lead < -error)} | {sum(lead > 2 * error)} | {saved} |"
        )


if __name__ == "__main__":
    main()
