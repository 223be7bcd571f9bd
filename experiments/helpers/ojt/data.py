"""The three UCI tables of "On the Job Training", and random tasks drawn from them."""

import csv
from pathlib import Path

import jax
import numpy as np

import jaxstop
from jaxstop import ojt

_SEGMENTATION = "dhankasushil/Database-for-SE/fe8cf7e50dd3894e1a289d659a656f124c4efe19"
SOURCES = {
    "ionosphere.data": (
        "rohitpaul23/density_based_clustering/9fca3d3f94fd740ed01084ba7e01ee622a53fc3b",
        "46d52186b84e20be52918adb93e8fb9926b34795ff7504c24350ae0616a04bbd",
    ),
    "segmentation.data": (
        _SEGMENTATION,
        "bfb7cabcb8f52577ce1ccaf161c7b0c4b202b347a854f5570a239fccc5a9578a",
    ),
    "segmentation.test": (
        _SEGMENTATION,
        "0c4acd1154fbfe02924b191aa95e52485aa30b2f87b769ed7b6509ed3121e57a",
    ),
    "pima-indians-diabetes.data.csv": (
        "kasvith/naive_bayes/69e696499ef9b1943f2b56ed3dc28a56d508a924",
        "06f5b7c2cd7bca686fda4f92eab5f61e7ff6426a9acefa2e3dda04fc54293cf5",
    ),
}
HOST = "https://raw.githubusercontent.com"
POOL, TEST = 200, 150
_FEATURES, _ROUNDS = 34, 100

Table = tuple[np.ndarray, np.ndarray]
"""Points, and labels of 0 or 1."""


def load_tables(data: Path | None) -> dict[str, Table]:
    """From `data`/uci, or from a download. Only Segmentation is standardised."""
    outdoors = {"SKY", "GRASS", "FOLIAGE"}
    parts = [_read(data, f"segmentation.{part}", 20, 0, outdoors) for part in ("data", "test")]
    points, labels = map(np.concatenate, zip(*parts, strict=True))
    return {
        "ionosphere": _read(data, "ionosphere.data", 35, -1, {"g"}),
        "segmentation": ((points - points.mean(0)) / np.maximum(points.std(0), 1e-12), labels),
        "pima": _read(data, "pima-indians-diabetes.data.csv", 9, -1, {"1"}),
    }


def _read(data: Path | None, name: str, width: int, label: int, positive: set[str]) -> Table:
    place, sha256 = SOURCES[name]
    path = data / "uci" / name if data else jaxstop.download(f"{HOST}/{place}/{name}", sha256)
    try:
        rows = [row for row in csv.reader(path.read_text().splitlines()) if len(row) == width]
        rows = [row for row in rows if not row[1].startswith("REGION")]  # Segmentation's header
        labels = np.array([row.pop(label).strip() in positive for row in rows], int)
        if len(rows) < 200 or labels.min() == labels.max():
            raise ValueError(f"it needs 200 rows of {width} cells, in two classes")
        return np.array(rows, float), labels
    except (OSError, ValueError) as error:
        raise jaxstop.InputError(
            f"{path} is not the UCI table ({error}). Give --data the folder above uci/, or leave "
            "it out to download the tables."
        ) from None


def stack(tasks: list[ojt.Task]) -> ojt.Task:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *tasks)


def task_of(table: Table, pool: np.ndarray, test: np.ndarray, queries: np.ndarray) -> ojt.Task:
    """`pool` and `test` are rows of the table, and `queries` are places in `test`."""
    rows = np.r_[pool, test]
    in_pool = np.arange(len(rows)) < len(pool)
    # Columns of zeros and rounds with no query change nothing, and let tasks share a compilation.
    points = np.pad(table[0][rows], ((0, 0), (0, max(_FEATURES - table[0].shape[1], 0))))
    idle = np.full(max(_ROUNDS - len(queries), 0), ojt.NONE)
    return ojt.Task(points, table[1][rows], in_pool, np.r_[len(pool) + queries, idle])


def papers_task(table: Table, queries: int, random: np.random.Generator) -> ojt.Task:
    """A pool of 200 and a test set of 150, from which the queries come without replacement."""
    rows = random.permutation(len(table[1]))
    return task_of(table, rows[:POOL], rows[POOL : POOL + TEST], np.arange(queries))
