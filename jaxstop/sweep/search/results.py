"""Turning a search's trials into its table, its winner, its plots and its Optuna study."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.io.write import write_csv
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.views import MOST_DOTS, MOST_SETTINGS, SearchView, ShownTrial
from jaxstop.sweep.runs.folder import write_summary
from jaxstop.sweep.search.importance import edges, importance
from jaxstop.sweep.search.journal import Journal
from jaxstop.sweep.search.optuna_file import write_trials
from jaxstop.sweep.search.retraining import Retrained, compare
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.search.trials import Numbers, Trials
from jaxstop.sweep.winner import save_winner


def write_results(
    folder: Path, search: Search, retrained: Retrained, drawer: Drawer
) -> dict[str, Any]:
    """Write all that a search has found so far to its folder, and return its summary.

    `retrained` is empty if there was no time to retrain the finalists.
    """
    trials, finalists = search.trials, search.finalists()
    shares, status = importance(trials), _status(trials, finalists[:1])
    ok = np.flatnonzero(status == "ok")
    params = Journal(folder).best_params(dict(zip(ok.tolist(), trials.steps[ok], strict=True)))
    result: dict[str, Any] = {"trials": len(trials.seen), "best": None, "importance": shares}
    has_winner = len(finalists) > 0
    with drawer.drawing(_view(trials, finalists, shares), folder) if has_winner else nullcontext():
        _write_table(folder / "results.csv", trials, status)
        write_trials(folder / "study.db", trials, status, params)
        figures, result["runners_up"] = compare(search, retrained) if retrained else (None, [])
        for winner in finalists[:1].tolist():
            point, name = trials.points[winner], f"trial-{winner}"
            settings = search.space.configuration(point)
            result["best"] = {
                "trial": winner,
                "settings": search.space.settings(point),
                "objective": float(trials.score[winner]),
                "steps": int(trials.steps[winner]),
                "retrained": figures,
                "edges": edges(search.space, point),
                **save_winner(search.study, settings, params[winner], folder, name),
            }
    write_summary(folder, result)
    return result


def _status(trials: Trials, winner: Numbers) -> np.ndarray:
    """Say of each trial whether it is "ok", "pruned" or "diverged".

    One that is ahead of the `winner` only on too few seeds counts as pruned: it missed the race.
    """
    score = trials.score[: trials.count]
    is_ok = trials.is_complete[: trials.count] & (score <= score[winner].max(initial=-np.inf))
    is_ok[winner] = True
    return np.select([np.isnan(score), is_ok], ["diverged", "ok"], "pruned")


def _write_table(path: Path, trials: Trials, status: np.ndarray) -> None:
    """Write a CSV file with each trial's settings, steps, objective, status and count of seeds."""
    these, space = np.arange(trials.count), trials.space
    columns = {
        "trial": these,
        **{key: space.values(key, trials.points[these]) for key in space.keys},
        "steps": trials.steps[these],
        "objective": trials.score[these],
        "status": status.tolist(),
        "seeds": trials.seeds[these],
    }
    write_csv(columns, path)


def _view(trials: Trials, finalists: Numbers, importance: dict[str, float]) -> SearchView:
    """Choose what a search's plots show: its best trials, and a sample of the rest."""
    space, scored = trials.space, np.flatnonzero(~np.isnan(trials.score[: trials.count]))
    sample = np.random.default_rng(0).permutation(scored)[:MOST_DOTS]
    these = np.array(list(dict.fromkeys([*finalists, *trials.best(50), *sample])))
    values = {key: space.values(key, trials.points[these]) for key in space.keys}
    shown = [
        ShownTrial(
            int(trial),
            {key: x[place] for key, x in values.items() if x[place] is not None},
            curve | {int(trials.steps[trial]): float(trials.score[trial])},
            bool(trials.is_complete[trial]),
        )
        for place, (trial, curve) in enumerate(zip(these, trials.curves(these), strict=True))
    ]
    keys = [key for key in importance if any(key in each.settings for each in shown)]
    return SearchView(
        shown, {x: space.spec.ranges.get(x) for x in keys[:MOST_SETTINGS]}, trials.count
    )
