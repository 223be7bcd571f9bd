"""The columns that the tables of a sweep and of a search share, and reading a table back."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.errors import InputError
from jaxstop.io.write import Coded
from jaxstop.storage.files import read_bytes
from jaxstop.sweep.spec.configurations import Configurations
from jaxstop.sweep.study import Study


def settings_columns(configurations: Configurations, rows: np.ndarray) -> dict[str, Any]:
    """Give these configurations' varied settings, with empty cells where one does not apply."""
    columns = ((key, column.take(rows)) for key, column in configurations.columns.items())
    return {key: Coded(x.values or [0], x.codes.clip(0), x.applies) for key, x in columns}


def status_column(objective: np.ndarray) -> Coded:
    """Say of each run whether it is "ok", or "diverged" and so has no objective."""
    return Coded(["ok", "diverged"], np.isnan(objective).astype(int), np.ones(len(objective), bool))


def budgets(study: Study, configurations: Configurations) -> tuple[np.ndarray, np.ndarray]:
    """Count the steps that each configuration is given, and the episodes in each of its steps."""
    steps, a_step = np.zeros((2, configurations.count), np.int64)
    for members in configurations.by_shape(""):
        recipe = study.recipe(configurations.settings(members[0]))
        own = configurations.numbers(recipe.spec.padded, members)
        steps[members] = own.get("optimizer.steps", recipe.settings["optimizer.steps"])
        a_step[members] = study.episodes_a_step(recipe, own.get("optimizer.batch"))
    return steps, a_step


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """Read one of a study's tables. An empty cell is NaN among numbers, and otherwise None."""
    import pyarrow as pa
    from pyarrow import csv

    names = {f"{x}.variant": pa.string() for x in ("policy", "objective", "optimizer")}
    options = csv.ConvertOptions(null_values=[""], strings_can_be_null=True, column_types=names)
    try:
        table = csv.read_csv(io.BytesIO(read_bytes(path, 2**40)), convert_options=options)
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is damaged: {error}. Run the study again to mend it.") from None
    columns = zip(table.column_names, table.columns, strict=True)
    return {
        name: (x.cast(pa.float64()) if x.type == pa.null() else x).to_numpy() for name, x in columns
    }
