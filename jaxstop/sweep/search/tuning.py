"""`tune`: a hyperparameter search over a spec's ranges and lists.

Optuna proposes a batch of trials, and successive halving trains the best of them. Each batch is
stored as it ends, so a search can be resumed or extended.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import Any

import jax

from jaxstop.storage.files import PathLike
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.runs.folder import claim, write_summary
from jaxstop.sweep.search.halving import Trial, halve, target_of, tuning_options
from jaxstop.sweep.spec.plan import MOST_GROUPS
from jaxstop.sweep.spec.sections import read_spec
from jaxstop.sweep.study import Study
from jaxstop.sweep.winner import save_winner


def tune(
    spec: Any,
    out: PathLike,
    *,
    seed: int = 0,
    memory: float | None = None,
    progress: Callable[[float], object] = lambda share: None,
    engine: str = "auto",
    plots: str = "png",
    report: bool = False,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Search a spec's ranges and lists for the best settings, and save the policy that they train.

    If the folder already holds trials of the same search, it goes on from them.

    Args:
        spec: A TOML file or a dict, as for `run_sweep`. Raising its `tune.trials` extends a search.
        out: The folder for the results and the Optuna study.
        seed: The seed for the splits, the proposals and the training.
        memory: The most memory that a batch may take, in GB for each device.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.
        plots: "svg" or "pdf" writes the plots in that format too.
        report: Whether to write the winner's HTML report.
        encoding: The text encoding of the spec and its table, as for `read_traces`.

    Returns:
        The dict that `jaxstop tune --json` prints: the number of `trials`, the `best` one, how many
        were `resumed`, and the `engine`.
    """
    study = Study(read_spec(spec, encoding), seed, memory, engine, Outputs(plots, report), out)
    _check(study)
    from jaxstop.sweep.search.plots import save_tuning_plots
    from jaxstop.sweep.search.trials import StoredTrials

    options = tuning_options(study.spec)
    identity = study.identity("tune", leaving_out=lambda key: key in ("tune.trials", "tune.target"))
    with study.tracing(), claim(out, identity) as folder:
        trials = StoredTrials(folder / "study.db", study.spec, seed)
        resumed = len(trials)
        while len(trials) < options.trials and trials.best_value < target_of(study.spec):
            proposals = trials.propose(min(options.batch, options.trials - len(trials)))
            batch = [Trial(settings) for settings in proposals]
            halve(study, batch)
            trials.record(batch)
            progress((len(trials) - resumed) / (options.trials - resumed))
        trials.write_table(folder / "results.csv")
        if best := trials.best():
            settings, name = study.spec.fixed | best["settings"], f"trial-{best['trial']}"
            best |= save_winner(study, settings, best.pop("params"), folder, name)
            best["settings"] = study.spec.applicable(best["settings"])
            save_tuning_plots(folder, study, trials.scored(), best)
        write_summary(folder, result := {"trials": len(trials), "best": best})
    return {**result, "resumed": resumed, "engine": study.engine}


def _check(study: Study) -> None:
    """Raise `InputError`, before any training, if a spec cannot be used for a search.

    It also builds each combination of the settings that are not floats (only the ends of a range),
    so that a bad one fails now.
    """
    spec = study.spec
    searched = [*spec.grids, *spec.ranges]
    if not searched:
        raise spec.error("there is nothing to tune. Give a setting a range or a list of values.")
    if spec.samples:
        raise spec.error("samples is for sweeps. Give `trials` in [tune] instead.")
    if jax.process_count() > 1:
        raise spec.error("tune runs on the devices of one host. Start a single process.")
    for key in searched:
        if spec.changes_the_task(key):
            raise spec.error(f"{key} changes the objective, so it cannot be tuned. Give one value.")
        if key == "optimizer.steps":
            raise spec.error("optimizer.steps is what a winning trial gets. Give one value.")
    shapes = {key: values for key, values in spec.grids.items() if key not in study.spec.traced}
    spans = {key: span for key, span in spec.ranges.items() if key not in study.spec.traced}
    count = math.prod([*map(len, shapes.values()), *(s.high - s.low + 1 for s in spans.values())])
    if count > MOST_GROUPS:
        raise spec.error(
            f"it could need {count:,} compilations, and the limit is {MOST_GROUPS}. Give fewer "
            "values, as a list, for the settings that are whole numbers or text."
        )
    floats = {key: (spec.grids.get(key) or spec.ranges[key])[0] for key in study.spec.traced}
    shapes |= {key: [span.low, span.high] for key, span in spans.items()}
    for values in product(*shapes.values()):
        given = floats | dict(zip(shapes, values, strict=True))
        study.runner(spec.fixed | {key: given[key] for key in searched})
