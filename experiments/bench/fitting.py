"""The time and the peak memory of `jaxstop fit` as a whole process, as its table grows tenfold."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from timing import python_process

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[60_000, 600_000])
    args = parser.parse_args()
    print("| goal | rows | stages | seconds | peak memory, GB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for goal, stages in [("--price 2e-5", 40), ("--price 2e-5", 2), ("--max-drop 0.02", 40)]:
            for rows in args.rows:
                write_table(table := Path(folder, "log.csv"), rows, stages)
                outputs = "--out", Path(folder, "p.json"), "--report", Path(folder, "r.html")
                command = "-m", "jaxstop", "fit", table, *goal.split(), *outputs
                seconds, memory, _ = python_process(*command)
                print(f"| `{goal}` | {rows:,} | {stages} | {seconds:.1f} | {memory:.2f} |")


if __name__ == "__main__":
    main()
