"""A search's runs, as a sweep has them: one for each trial and seed, where its training ended.

The journal has a record of a run at every rung. Runs are numbered in the order in which they began,
so a search that goes further keeps its numbers.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from jaxstop.sweep.runs.folder import Finished
from jaxstop.sweep.runs.one_run import SCORES
from jaxstop.sweep.search.journal import Journal
from jaxstop.sweep.search.trials import NO_RUNS, joined
from jaxstop.sweep.spec.columns import members_of


def final_runs(folder: Path) -> tuple[dict[str, np.ndarray], Finished]:
    """Read each run's last record from a folder's journal.

    Returns:
        Columns of its `trial`, `seed`, `steps` and scores; and a batch with no parameters.
    """
    light = {"points": NO_RUNS.points, "params": NO_RUNS.params}
    records = joined([NO_RUNS, *(round._replace(**light) for round, _ in Journal(folder))])
    keys = _keys(records.trial, records.seed)
    order = np.lexsort((-records.steps, keys))
    lasts = order[np.unique(keys[order], return_index=True)[1]]
    lasts = lasts[np.argsort(np.unique(keys, return_index=True)[1])]
    columns = {name: getattr(records, name)[lasts] for name in ("trial", "seed", "steps")}
    scores, runs = records.scores[lasts], np.arange(len(lasts))
    columns |= dict(zip(SCORES, scores.T, strict=True))
    return columns, Finished(runs, scores, records.curve[lasts], np.zeros((len(runs), 0)))


def finished_runs(folder: Path, runs: Mapping[str, np.ndarray]) -> Iterator[Finished]:
    """Yield batches of those runs that have parameters, given the columns of `final_runs`."""
    keys = _keys(runs["trial"], np.nan_to_num(runs["seed"], nan=-1))
    order = np.argsort(keys)
    for round, _ in Journal(folder) if len(keys) else ():
        own, starts = _keys(round.trial, round.seed), round.sizes.cumsum() - round.sizes
        number = order[np.searchsorted(keys, own, sorter=order).clip(max=len(keys) - 1)]
        is_final = (keys[number] == own) & (runs["steps"][number] == round.steps)
        for these in members_of(sizes := round.sizes * is_final):
            if size := sizes[these[0]]:
                params = round.params[starts[these, None] + np.arange(size)]
                yield Finished(number[these], round.scores[these], round.curve[these], params)


def _keys(trial: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Make one number of each trial and seed. The seed of an older study's mean is −1."""
    return trial.astype(np.int64) * 2**32 + seed.astype(np.int64)
