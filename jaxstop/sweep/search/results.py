"""Turning a search's trials into its table, its winner, its plots and its Optuna study."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.io.write import write_csv
from jaxstop.sweep.catalogue import Catalogue
from jaxstop.sweep.fresh_test import Tested
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.views import MOST_DOTS, MOST_SETTINGS, SearchView, ShownTrial
from jaxstop.sweep.runs.folder import write_summary
from jaxstop.sweep.runs.one_run import SCORES
from jaxstop.sweep.scores import Curves, summarised
from jaxstop.sweep.search.importance import edges, importance
from jaxstop.sweep.search.optuna_file import write_trials
from jaxstop.sweep.search.retraining import Retrained, tested
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.search.runs import final_runs, finished_runs
from jaxstop.sweep.search.trials import Numbers, Trials
from jaxstop.sweep.tables import budgets, settings_columns, status_column
from jaxstop.sweep.winner import save_winner


def write_results(
    folder: Path, search: Search, retrained: Retrained, drawer: Drawer
) -> dict[str, Any]:
    """Write all that a search has found so far to its folder, and return its summary.

    `retrained` is empty if there was no time to retrain the finalists.
    """
    trials, finalists = search.trials, search.finalists()
    shares, status = importance(trials), _status(trials, finalists[:1])
    result: dict[str, Any] = {"trials": len(trials.seen), "best": None, "importance": shares}
    result["runners_up"], has_winner = [], len(finalists) > 0
    with drawer.drawing(_view(trials, finalists, shares), folder) if has_winner else nullcontext():
        runs, best_run = _write_tables(folder, search, status)
        params, kept = dict[int, np.ndarray](), best_run[status == "ok"]
        for batch in finished_runs(folder, runs):
            these = np.isin(batch.runs, kept)
            trial = runs["trial"][batch.runs[these]].tolist()
            params |= dict(zip(trial, batch.params[these], strict=True))
        write_trials(folder / "study.db", trials, status, params)
        if has_winner:
            (winner, *others), tests = finalists.tolist(), tested(search, retrained)
            point, name = trials.points[winner], f"trial-{winner}"
            settings = search.space.configuration(point)
            result["best"] = {
                "trial": winner,
                "run": int(best_run[winner]),
                "settings": search.space.settings(point),
                "objective": float(trials.score[winner]),
                "steps": int(trials.steps[winner]),
                "retrained": tests[winner].over_seeds() if tests else None,
                "edges": edges(search.space, point),
                **save_winner(search.study, settings, params[winner], folder, name),
            }
            rival = partial(_rival, trials, tests, winner)
            result["runners_up"] = list(map(rival, others if tests else []))
            if variants := trials.best_of_each_variant() if tests else []:
                named = ({"section": x, "variant": y} | rival(trial) for x, y, trial in variants)
                result["best"]["variants"] = list(named)
    write_summary(folder, result)
    return result


def _rival(trials: Trials, tests: dict[int, Tested], winner: int, trial: int) -> dict[str, Any]:
    """Describe a retrained trial, and how far it is behind the winner."""
    found = {"trial": trial, "settings": trials.space.settings(trials.points[trial])}
    return found | {"test": tests[trial].over_seeds()} | tests[trial].behind(tests[winner])


def _status(trials: Trials, winner: Numbers) -> np.ndarray:
    """Say of each trial whether it is "ok", "pruned" or "diverged".

    One that is ahead of the `winner` only on too few seeds counts as pruned: it missed the race.
    """
    score = trials.score[: trials.count]
    is_ok = trials.is_complete[: trials.count] & (score <= score[winner].max(initial=-np.inf))
    is_ok[winner] = True
    return np.select([np.isnan(score), is_ok], ["diverged", "ok"], "pruned")


def _write_tables(
    folder: Path, search: Search, status: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Write the tables of trials, of runs and of curves, and the catalogue of their policies.

    Returns:
        The columns of `final_runs`, and the number of each trial's best run.
    """
    trials, (runs, finished) = search.trials, final_runs(folder)
    these, trial = np.arange(trials.count), runs["trial"]
    configurations = search.space.configurations(trials.points[these])
    summary, a_step = summarised(runs, trial, len(these)), budgets(search.study, configurations)[1]
    order = np.lexsort((-runs["objective"], trial))
    best_run = order[np.unique(trial[order], return_index=True)[1]]
    score, band = trials.score[these], summary["objective"]
    by_trial = {
        "trial": these,
        **settings_columns(configurations, these),
        "steps": trials.steps[these],
        "objective": score,
        "status": status.tolist(),
        "seeds": trials.seeds[these],
        **{end: np.where(np.isnan(score), np.nan, getattr(band, end)) for end in ("low", "high")},
        **{name: summary[name].mean for name in ("reward", "time")},
        "episodes": trials.steps[these] * a_step,
        "run": best_run,
    }
    by_run = {
        "run": finished.runs,
        "trial": trial,
        **settings_columns(configurations, trial),
        "seed": np.where(runs["seed"] < 0, np.nan, runs["seed"]),
        **{name: runs[name] for name in SCORES},
        "status": status_column(runs["objective"]),
        "steps": runs["steps"],
        "episodes": runs["steps"] * a_step[trial],
    }
    write_csv(by_trial, folder / "results.csv")
    write_csv(by_run, folder / "runs.csv")
    write_csv({"trial": these} | Curves(trial).add([finished]).columns(), folder / "curves.csv")
    Catalogue.of(search.study, configurations).save(folder)
    return runs, best_run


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
    return SearchView(shown, {x: space.ranges.get(x) for x in keys[:MOST_SETTINGS]}, trials.count)
