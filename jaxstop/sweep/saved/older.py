"""Opening a study's folder of format 1 or 2, which has no catalogue and fewer columns.

Its spec is rebuilt from `study.json`, with paths and modules taken to lie beside the folder.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.errors import InputError
from jaxstop.sweep.catalogue import Catalogue
from jaxstop.sweep.runs.folder import Finished
from jaxstop.sweep.runs.one_run import CURVE_POINTS
from jaxstop.sweep.spec.columns import Column
from jaxstop.sweep.spec.configurations import Configurations
from jaxstop.sweep.spec.sections import specs_of
from jaxstop.sweep.study import Study


def with_later_columns(
    results: dict[str, np.ndarray], described: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Add what a table lacks, as NaN where it is not known. A search's trial is then one run."""
    count = len(results.get("objective", ()))
    steps = results.get("optimizer.steps", described["optimizer.steps"])
    later = {"run": np.arange(count), "steps": np.broadcast_to(steps, count)}
    later |= dict.fromkeys(["reward", "time", "episodes"], np.full(count, np.nan))
    return results | {name: column for name, column in later.items() if name not in results}


def catalogue(
    folder: Path, described: Mapping[str, Any], columns: Mapping[str, Column], count: int
) -> Catalogue:
    """Catalogue a folder's policies, given the columns of its `count` configurations.

    Its table and its code must be those that it was trained on, as far as the folder can tell.
    """
    document: dict[str, Any] = defaultdict(dict)
    for key, value in described.items():
        section, _, name = key.partition(".")
        if section in ("problem", "policy", "objective") and value is not None:
            document[section][name] = value
    try:
        (spec,) = specs_of(str(folder / "study.json"), folder.parent, document)
        study = Study([spec], described["--seed"], None, out=folder)
        varied = {key: columns[key] for key in (*spec.grids, *spec.ranges)}
        found = Catalogue.of(study, Configurations([spec], np.zeros(count, np.intp), [varied]))
        identity = study.identity("", lambda _: False)
        now = identity.described | identity.sources
        for key in ("the problem's file", "the policy's code"):
            if key in described and now.get(key) != described[key]:
                raise InputError(f"{key} has changed.")
        return found
    except InputError as error:
        raise InputError(
            f"{folder} is too old to give its policies without its spec ({error}) Run its command "
            "on it once more, which trains nothing."
        ) from error


def trials(folder: Path) -> Iterator[Finished]:
    """Yield the parameters of a search's complete trials, from its Optuna file."""
    query = "SELECT number, value_json FROM trials NATURAL JOIN trial_user_attributes NATURAL JOIN "
    query += "studies WHERE key = 'params' AND study_name = 'jaxstop'"
    try:
        with closing(
            sqlite3.connect(f"{(folder / 'study.db').resolve().as_uri()}?mode=ro", uri=True)
        ) as database:
            rows = database.execute(query).fetchall()
    except sqlite3.Error as error:
        raise InputError(f"{folder / 'study.db'}: {error}.") from error
    unknown = np.full((1, CURVE_POINTS), np.nan)
    for number, params in rows:
        yield Finished(
            np.array([number]), unknown[:, :3], unknown, np.array([json.loads(params)], np.float32)
        )
