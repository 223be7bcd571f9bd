"""Turning a finished sweep's batches into tables, plots and saved winners.

`run_sweep` calls `write_results` last. It reads every batch back from the folder, so a resumed
sweep gives the same files.
"""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.io.write import write_csv
from jaxstop.sweep.catalogue import Catalogue
from jaxstop.sweep.fresh_test import Tested, on_fresh_instances
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.views import SweepView
from jaxstop.sweep.runs.folder import finished_batches, write_summary
from jaxstop.sweep.runs.one_run import SCORES
from jaxstop.sweep.scores import Curves, ranked, summarised
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.study import Study
from jaxstop.sweep.tables import budgets, settings_columns, status_column
from jaxstop.sweep.winner import save_winner

MOST_WINNERS = 20
_ALL_DIVERGED = dict.fromkeys(["settings", "test", "behind", "low", "high"]) | {"tied": False}

logger = logging.getLogger(__name__)


def write_results(folder: Path, study: Study, plan: Plan, drawer: Drawer) -> dict[str, Any]:
    """Write a sweep's CSV tables, winners, plots and summary to its folder.

    Returns:
        The count of runs that `diverged`, and the `best` run of each task.
    """
    run, seeds = np.arange(plan.runs), len(plan.seeds)
    scores, curves = np.empty((plan.runs, len(SCORES)), np.float32), Curves(run // seeds)
    for batch in finished_batches(folder):
        scores[batch.runs] = batch.scores
        curves.add([batch])
    by_run, objective = dict(zip(SCORES, scores.T, strict=True)), scores[:, 0].reshape(-1, seeds)
    summary, diverged = summarised(by_run, run // seeds, plan.count), np.isnan(objective).sum(1)
    steps, a_step = budgets(study, plan)
    spent = {"steps": steps, "episodes": steps * a_step}

    tasks = list(filter(study.spec.changes_the_task, plan.columns))
    order = ranked(summary["objective"].mean, diverged)
    view = SweepView(plan.columns, tasks, summary, order, spent, seeds, {})
    view.curves.update({each: curves.band(each) for each in view.usual_curves()})
    with drawer.drawing(view, folder):
        status = status_column(scores[:, 0])
        runs = {
            "run": run,
            **_settings(plan, run // seeds),
            "seed": np.resize(plan.seeds, plan.runs),
        }
        runs |= by_run | {"status": status} | {key: x.repeat(seeds) for key, x in spent.items()}
        write_csv(runs, folder / "results.csv")
        rows = _settings(plan, np.arange(plan.count)) | summary["objective"]._asdict()
        rows |= {"runs": seeds - diverged, "diverged": diverged}
        rows |= {"reward": summary["reward"].mean, "time": summary["time"].mean, **spent}
        write_csv(rows, folder / "summary.csv")
        write_csv(
            {"configuration": rows["configuration"]} | curves.columns(), folder / "curves.csv"
        )
        Catalogue.of(study, plan).save(folder)
        best = _winners(folder, study, plan, objective, view)
    result = {"diverged": int(diverged.sum()), "best": best}
    write_summary(folder, {"runs": plan.runs, **result})
    return result


def _settings(plan: Plan, configurations: np.ndarray) -> dict[str, Any]:
    """Build the columns that name some configurations."""
    return {"configuration": configurations, **settings_columns(plan, configurations)}


def _winners(
    folder: Path, study: Study, plan: Plan, objective: np.ndarray, view: SweepView
) -> list[dict[str, Any]]:
    """Choose, test and save the winning run of each task, and return a summary of each.

    The winner is the best seed of the best configuration. That configuration is tested over all its
    seeds, and so is the best of each variant.
    """
    tasks = [members for _, members in view.split(view.task_keys, view.ranked)]
    if len(tasks) > MOST_WINNERS:
        logger.warning(
            "There are over %d problems or objectives, whose scores cannot be compared. Only the "
            "highest is saved, and it may just be the easiest.",
            MOST_WINNERS,
        )
        tasks = [next(members for members in tasks if members[0] == view.ranked[0])]
    rivals = [view.best_of_each_variant(members) for members in tasks]
    wanted = {int(each[0]) for each in tasks} | {x for each in rivals for _, _, x in each}
    params, tests = _params_of(folder, plan, wanted), dict[int, Tested]()
    for each in sorted(wanted):
        recipe = study.recipe(plan.settings(each))
        tests[each] = on_fresh_instances(
            study, recipe, params[each], hard=recipe.part("score").hard
        )

    def described(winner: int, others: list[tuple[str, str, int]]) -> dict[str, Any]:
        seed = int(np.nanargmax(objective[winner]))
        run, band = winner * len(plan.seeds) + seed, view.summary["objective"]._asdict()
        variants = [
            {"section": section, "variant": name, "configuration": each}
            | {"settings": plan.varied(each), "test": tests[each].over_seeds()}
            | tests[each].behind(tests[winner])
            for section, name, each in others
        ]
        scored = {(f"{section}.variant", name) for section, name, _ in others}
        variants += [
            {"section": key.partition(".")[0], "variant": name, **_ALL_DIVERGED}
            for key in view.variant_keys
            for name in view.columns[key].values
            if (key, name) not in scored
        ]
        return {
            "run": run,
            "settings": plan.varied(winner),
            "objective": float(objective[winner, seed]),
            "over_seeds": {
                key: float(x[winner]) if np.isfinite(x[winner]) else None for key, x in band.items()
            },
            "tested_over_seeds": tests[winner].over_seeds(),
            **save_winner(study, plan.settings(winner), params[winner][seed], folder, f"run-{run}"),
            **({"variants": variants} if variants else {}),
        }

    return [described(int(each[0]), others) for each, others in zip(tasks, rivals, strict=True)]


def _params_of(folder: Path, plan: Plan, configurations: set[int]) -> dict[int, np.ndarray]:
    """Read some configurations' parameters, as [seeds, parameters], with NaN if diverged."""
    found: dict[int, np.ndarray] = {}
    for batch in finished_batches(folder):
        configuration, seed = np.divmod(batch.runs, len(plan.seeds))
        for each in configurations.intersection(configuration.tolist()):
            blank = np.full((len(plan.seeds), batch.params.shape[1]), np.nan, batch.params.dtype)
            these = (configuration == each) & ~np.isnan(batch.scores[:, 0])
            found.setdefault(each, blank)[seed[these]] = batch.params[these]
    return found
