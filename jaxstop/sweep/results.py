"""Turning a finished sweep's batches into tables, plots and saved winners.

`run_sweep` calls `write_results` last. It reads every batch back from the folder, so a resumed
sweep gives the same files.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.io.write import Coded, write_csv
from jaxstop.stats.intervals import student_half_width
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.views import Column, LearningCurve, SweepView, Task
from jaxstop.sweep.runs.folder import finished_batches, write_summary
from jaxstop.sweep.runs.one_run import CURVE_POINTS, SCORES, curve_steps
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.study import Study
from jaxstop.sweep.winner import save_winner

MOST_WINNERS = 20
_MOST_TASKS_PLOTTED = 4

logger = logging.getLogger(__name__)


def write_results(folder: Path, study: Study, plan: Plan, drawer: Drawer) -> dict[str, Any]:
    """Write a sweep's CSV tables, winners, plots and summary to its folder.

    Returns:
        The count of runs that `diverged`, and the `best` run of each task.
    """
    seeds = len(plan.spec.seeds)
    scores = np.empty((plan.runs, len(SCORES)), np.float32)
    curve_sums = np.zeros((2, plan.configurations, CURVE_POINTS))  # of values and of squares
    for batch in finished_batches(folder):
        scores[batch.runs] = batch.scores
        healthy = ~np.isnan(batch.scores[:, 0])
        for power, total in enumerate(curve_sums, start=1):
            np.add.at(
                total, batch.runs[healthy] // seeds, np.float64(batch.curve[healthy]) ** power
            )
    objective = scores[:, 0].reshape(-1, seeds).astype(np.float64)
    summary = _over_seeds(objective)
    counts = np.where(summary["runs"], summary["runs"], np.nan)
    curves = (curve_sums[0] / counts[:, None]).astype(np.float32)

    def curve_of(configuration: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, squares = curve_sums[:, configuration] / (count := counts[configuration])
        steps = curve_steps(0, plan.settings(configuration)["optimizer.steps"])[1:]
        return steps, mean, _half_width(count * np.maximum(squares - mean**2, 0), count)

    run, configuration = np.arange(plan.runs), np.arange(plan.configurations)
    status = Coded(["ok", "diverged"], np.isnan(scores[:, 0]).astype(int), np.ones(plan.runs, bool))
    by_run = {
        "seed": np.resize(plan.spec.seeds, plan.runs),
        **dict(zip(SCORES, scores.T, strict=True)),
    }
    tables = {
        "results.csv": {"run": run, **_settings(plan, run // seeds), **by_run, "status": status},
        "summary.csv": {**_settings(plan, configuration), **summary},
        "curves.csv": {
            "configuration": configuration,
            **{f"{100 * (n + 1) // CURVE_POINTS}%": curves[:, n] for n in range(CURVE_POINTS)},
        },
    }
    with drawer.drawing(view_of(plan, summary, curve_of), folder):
        for name, columns in tables.items():
            write_csv(columns, folder / name)
        best = _winners(folder, study, plan, objective, summary)
    result = {"diverged": int(summary["diverged"].sum()), "best": best}
    write_summary(folder, {"runs": plan.runs, **result})
    return result


def view_of(
    plan: Plan, summary: Mapping[str, np.ndarray], curve_of: Callable[[int], tuple[np.ndarray, ...]]
) -> SweepView:
    """Choose what a sweep's plots show. A few tasks get panels of their own, and more share one."""
    spec, mean = plan.spec, summary["mean"]
    keys = [key for key, column in plan.columns.items() if len(column.values) > 1]
    apart, task = list(filter(spec.changes_the_task, keys)), plan.task
    if task.max() >= _MOST_TASKS_PLOTTED or apart == keys:
        apart, task = [], 0 * task
    keys = [key for key in keys if key not in apart]

    def among(wanted: list[str], configuration: int) -> dict[str, Any]:
        return {key: value for key, value in plan.varied(configuration).items() if key in wanted}

    tasks = []
    for members in (np.flatnonzero(task == number) for number in range(task.max() + 1)):
        scored = members[np.isfinite(mean[members])]
        ranked = scored[np.argsort(-mean[scored], kind="stable")]
        places = [(0, "best"), (len(ranked) - 1, "worst"), (len(ranked) // 2, "median")]
        curves = [
            LearningCurve(rank, among(keys, ranked[place]), *curve_of(ranked[place]))
            for place, rank in sorted(places[: len(ranked)])
        ]
        tasks.append(Task(among(apart, members[0]), ranked, curves))
    columns = {x: Column(*plan.columns[x], plan.applies(x), spec.ranges.get(x)) for x in keys}
    return SweepView(tasks, columns, summary, len(spec.seeds))


def _settings(plan: Plan, configurations: np.ndarray) -> dict[str, Any]:
    """Build a table's columns of varied settings, with nulls where a setting does not apply."""
    columns: dict[str, Any] = {"configuration": configurations}
    for key, (values, codes) in plan.columns.items():
        columns[key] = Coded(values, codes[configurations], plan.applies(key)[configurations])
    return columns


def _over_seeds(objective: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each configuration's mean objective and 95% interval, from [configurations, seeds].

    Runs that diverged are left out, and counted.
    """
    count = np.isfinite(objective).sum(axis=1)
    mean = np.nansum(objective, axis=1) / np.where(count, count, np.nan)
    reach = _half_width(np.nansum((objective - mean[:, None]) ** 2, axis=1), count)
    figures = {"mean": mean, "low": mean - reach, "high": mean + reach}
    counts = {"runs": count, "diverged": objective.shape[1] - count}
    return {name: values.astype(np.float32) for name, values in figures.items()} | counts


def _half_width(squared_deviations: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Compute the half-width of Student's 95% interval for a mean. With one seed, it is NaN."""
    error = np.sqrt(squared_deviations / np.maximum(count - 1, 1) / np.maximum(count, 1))
    return student_half_width(error, count)


def _winners(
    folder: Path, study: Study, plan: Plan, objective: np.ndarray, summary: Mapping[str, np.ndarray]
) -> list[dict[str, Any]]:
    """Choose, test and save the winning run of each task, and return a summary of each.

    The winner is the best seed of the best configuration, among those with the fewest diverged
    runs.
    """
    task = plan.task
    if task.max() >= MOST_WINNERS:
        logger.warning(
            "There are over %d problems or objectives, whose scores cannot be compared. Only the "
            "highest is saved, and it may just be the easiest.",
            MOST_WINNERS,
        )
        task = 0 * task
    order = np.lexsort((-summary["mean"], summary["diverged"], task))
    leaders = [
        c for c in order[np.diff(task[order], prepend=-1) > 0].tolist() if summary["runs"][c]
    ]
    runs = [c * objective.shape[1] + int(np.nanargmax(objective[c])) for c in leaders]
    params = {
        int(batch.runs[index]): batch.params[index].copy()
        for batch in finished_batches(folder)
        for index in np.flatnonzero(np.isin(batch.runs, runs))
    }
    over_seeds = ({key: float(summary[key][c]) for key in ("mean", "low", "high")} for c in leaders)
    return [
        {
            "run": run,
            "settings": plan.varied(configuration),
            "objective": float(objective.flat[run]),
            "over_seeds": {key: x if np.isfinite(x) else None for key, x in figures.items()},
            **save_winner(study, plan.settings(configuration), params[run], folder, f"run-{run}"),
        }
        for configuration, run, figures in zip(leaders, runs, over_seeds, strict=True)
    ]
