"""The time and the peak memory of `jaxstop fit` as a whole process, as its table grows tenfold."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

FEATURES = 6


def write_table(path: Path, rows: int, stages: int) -> None:
    rng, shape = np.random.default_rng(0), (rows // stages, stages)
    evidence = rng.normal(rng.uniform(size=(shape[0], 1)), 1, shape).cumsum(axis=1)
    instance, stage = np.indices(shape)
    columns = {
        "instance": instance,
        "stage": stage,
        "cost": rng.integers(100, 900, shape),
        "reward": evidence > 0,
        **{f"x{n}": (abs(evidence) + rng.normal(0, n, shape)).round(4) for n in range(FEATURES)},
    }
    csv.write_csv(pa.table({name: values.ravel() for name, values in columns.items()}), path)


def measure(table: Path, goal: str) -> tuple[float, float]:
    """Seconds and gigabytes."""
    outputs = ["--out", table.with_suffix(".json"), "--report", table.with_suffix(".html")]
    command: list[str | Path] = [sys.executable, "-m", "jaxstop", "fit", table, *goal.split()]
    uncached = os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, *map(str, outputs)], stdout=subprocess.DEVNULL, env=uncached
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("jaxstop fit failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * unit / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[60_000, 600_000])
    args = parser.parse_args()
    print("| goal | rows | stages | seconds | peak memory, GB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for goal, stages in [("--price 2e-5", 40), ("--price 2e-5", 2), ("--max-drop 0.02", 40)]:
            for rows in args.rows:
                write_table(table := Path(folder, "log.csv"), rows, stages)
                seconds, memory = measure(table, goal)
                print(f"| `{goal}` | {rows:,} | {stages} | {seconds:.1f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
