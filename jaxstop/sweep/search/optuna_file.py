"""`study.db`: a search's trials in Optuna's SQLite storage, for its tools and its dashboard.

The rows are written directly, in one transaction, since Optuna takes milliseconds for each trial.
Whatever else has been put in the file stays. An older folder has its trials only here.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import numpy as np

from jaxstop.errors import InputError
from jaxstop.sweep.runs.one_run import CURVE_POINTS
from jaxstop.sweep.search.space import Space
from jaxstop.sweep.search.trials import Round, Trials

_STATES = {"ok": "COMPLETE", "pruned": "PRUNED", "diverged": "FAIL"}
_STUDY = "(SELECT study_id FROM studies WHERE study_name = 'jaxstop')"
_ATTRIBUTE = (
    "INSERT OR REPLACE INTO trial_user_attributes (trial_id, key, value_json) VALUES (?, ?, ?)"
)


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the file, with its tables made if it is new. Every change is kept, or none."""
    try:
        with closing(sqlite3.connect(path)) as database:
            if not database.execute("SELECT * FROM sqlite_master").fetchone():
                tables = files(__package__).joinpath("optuna.sql").read_text("utf-8")
                database.executescript(f"BEGIN; {tables} COMMIT;")
            with database:
                yield database
    except sqlite3.Error as error:
        raise InputError(f"{path}: {error}. Mend that, and run this again.") from error


def write_trials(
    path: Path, trials: Trials, status: np.ndarray, params: dict[int, np.ndarray]
) -> None:
    """Add a search's new trials to the file, and bring its earlier ones up to date.

    `status` is as in `results.csv`, and `params` has the parameters of the trials that are ok.
    """
    with _transaction(path) as database:
        ids = _trial_ids(database, trials)
        states = zip(map(_STATES.get, status), ids, strict=True)
        database.executemany("UPDATE trials SET state = ? WHERE trial_id = ?", states)
        scores = list(zip(ids, trials.score[: trials.count].tolist(), strict=True))
        database.executemany(
            "DELETE FROM trial_values WHERE trial_id = ?", ([key] for key, x in scores if x != x)
        )
        database.executemany(
            "INSERT OR REPLACE INTO trial_values (trial_id, objective, value, value_type) "
            "VALUES (?, 0, ?, 'FINITE')",
            (each for each in scores if each[1] == each[1]),
        )
        database.executemany(
            "INSERT OR REPLACE INTO trial_intermediate_values (trial_id, step, intermediate_value, "
            "intermediate_value_type) VALUES (?, ?, ?, ?)",
            (
                (key, step, score, "FINITE" if score == score else "NAN")
                for key, curve in zip(ids, trials.curves(np.arange(trials.count)), strict=True)
                for step, score in curve.items()
            ),
        )
        kept = ((ids[trial], "params", json.dumps(x.tolist())) for trial, x in params.items())
        database.executemany(_ATTRIBUTE, kept)


def _trial_ids(database: sqlite3.Connection, trials: Trials) -> list[int]:
    """Return each trial's id in the file, adding the rows and the settings of those it lacks.

    Ours have their own number as the attribute `trial`, since others may have added trials too.
    """
    ours = "SELECT value_json, trial_id FROM trial_user_attributes WHERE key = 'trial'"
    ours += f" AND trial_id IN (SELECT trial_id FROM trials WHERE study_id = {_STUDY})"
    ids = {int(trial): key for trial, key in database.execute(ours) if trial.isdecimal()}
    new = [trial for trial in range(trials.count) if trial not in ids]
    (last_id,) = database.execute("SELECT ifnull(max(trial_id), 0) FROM trials").fetchone()
    (count,) = database.execute(f"SELECT count(*) FROM trials WHERE study_id = {_STUDY}").fetchone()
    ids |= {trial: last_id + 1 + place for place, trial in enumerate(new)}
    now, space = str(datetime.now()), trials.space
    database.executemany(
        "INSERT INTO trials (trial_id, number, study_id, state, datetime_start, datetime_complete) "
        f"VALUES (?, ?, {_STUDY}, 'PRUNED', ?, ?)",
        ((ids[trial], count + place, now, now) for place, trial in enumerate(new)),
    )
    database.executemany(_ATTRIBUTE, ((ids[trial], "trial", str(trial)) for trial in new))
    for key, column in zip(space.keys, trials.points[new].T.tolist(), strict=True):
        distribution = _distribution(space, key)
        database.executemany(
            "INSERT INTO trial_params (trial_id, param_name, param_value, distribution_json) "
            "VALUES (?, ?, ?, ?)",
            (
                (ids[trial], key, x, distribution)
                for trial, x in zip(new, column, strict=True)
                if x == x
            ),
        )
    return [ids[trial] for trial in range(trials.count)]


def _distribution(space: Space, key: str) -> str:
    """Describe a searched setting as Optuna's JSON does."""
    if key in space.grids:
        choices = {"choices": space.grids[key]}
        return json.dumps({"name": "CategoricalDistribution", "attributes": choices})
    span = space.ranges[key]
    name, step = ("IntDistribution", 1) if span.is_whole else ("FloatDistribution", None)
    return json.dumps({"name": name, "attributes": span._asdict() | {"step": step}})


def read_trials(path: Path, space: Space, ends: list[int]) -> Round:
    """Read the trials of a folder that has no journal, as one round, and mark them as ours.

    The file has only a mean over the seeds, which stands for each of them, under the seed −1.
    Trials that others added, with no score at any rung, are left out. The rungs had these `ends`.
    """
    points, runs, kept = list[list[float]](), [], [np.zeros(0)]
    with _transaction(path) as database:

        def rows(columns: str, table: str, key: int) -> dict:
            query = f"SELECT {columns} FROM {table} WHERE trial_id = ?"
            return dict(database.execute(query, [key]))

        listed = f"SELECT trial_id FROM trials WHERE study_id = {_STUDY} ORDER BY number"
        for (key,) in database.execute(listed).fetchall():
            if not (scores := rows("step, intermediate_value", "trial_intermediate_values", key)):
                continue
            trial, given = len(points), rows("param_name, param_value", "trial_params", key)
            points.append([given.get(name, np.nan) for name in space.keys])
            attributes = rows("key, value_json", "trial_user_attributes", key)
            kept.append(np.array(json.loads(attributes.get("params", "[]"))))
            for step, score in sorted(scores.items()):
                size = len(kept[-1]) * (step == max(scores))
                sizes = [size] + [0] * (len(space.specs[0].seeds) - 1)
                rung = np.searchsorted(ends, step)
                runs += [(trial, -1, rung, step, each, score) for each in sizes]
            database.execute(_ATTRIBUTE, (key, "trial", str(trial)))
    table = np.array(runs, np.float64).reshape(-1, 6)
    numbers, seed, rung, steps, kept_sizes = table[:, :5].T.astype(int)
    return Round(
        space.canonical(np.reshape(points, (-1, len(space.keys)))),
        np.ones(len(points), bool),
        *(numbers, seed, rung, steps, steps == ends[-1], kept_sizes),
        np.pad(table[:, 5:], [(0, 0), (0, 2)], constant_values=np.nan),
        np.full((len(table), CURVE_POINTS), np.nan, np.float32),
        np.concatenate(kept).astype(np.float32),
    )
