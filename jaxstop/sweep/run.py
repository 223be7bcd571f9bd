"""`run_sweep`: training every run of a spec, one batch at a time, and writing the results.

Each batch is saved as it ends, so a sweep that is killed can be resumed. `spec.plan` lists the
runs, a `Runner` trains those of each shape, and `results` sums them up.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop._util.progress import duration
from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike
from jaxstop.sweep.forecast import Group, forecast
from jaxstop.sweep.growth import growth
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.results import write_results
from jaxstop.sweep.runs.checkpoint import Checkpoint
from jaxstop.sweep.runs.folder import (
    Description,
    Finished,
    Identity,
    claim_for_all,
    finished_batches,
    save_batch,
)
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.written import Written
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study

_WORTH_SAYING = 2.0  # seconds

logger = logging.getLogger(__name__)


def run_sweep(
    spec: Any,
    out: PathLike | None = None,
    *,
    seed: int = 0,
    memory: float | None = None,
    dry_run: bool = False,
    progress: Callable[[float], object] = lambda share: None,
    engine: str = "auto",
    plots: str = "png",
    report: bool = False,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Train every run of a spec, and write tables, plots and the best policies to a folder.

    If the folder already holds runs of the same sweep, or of one with fewer seeds, values or
    variants, it trains only the rest.

    Under `jax.distributed`, call it in every process. The first does the writing.

    Args:
        spec: A TOML file or a dict, as `docs/sweeps.md` describes. A dict may hold your own
            objects.
        out: The folder for the results.
        seed: The seed for the splits, the draws from ranges and the training.
        memory: The most memory that a batch may take, in GB for each device.
        dry_run: Whether only to check the spec, count its runs, and measure how long they need.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.
        plots: "svg" or "pdf" writes the plots in that format too.
        report: Whether to write each winner's HTML report.
        encoding: The text encoding of the spec and its table, as for `read_traces`.

    Returns:
        The dict that `jaxstop sweep --json` prints. It counts the `runs`, the `compilations` and
        the runs `resumed`. A dry run adds the `seconds` that training would take. A real one adds
        the `engine`, the counts of runs `trained` and `diverged`, and the `best` run of each task.

    Examples:
        >>> spec = {"seeds": 10, "optimizer": {"learning_rate": [0.01, 0.1], "batch": [8, 32]}}
        >>> counts = run_sweep(spec, dry_run=True)
        >>> counts["runs"], counts["compilations"]
        (40, 2)
    """
    make_study = partial(Study, seed=seed, memory=memory, engine=engine, out=out)
    study = make_study(read_specs(spec, encoding), outputs=Outputs(plots, report))
    plan = Plan(study.specs, seed)
    identity = _checked(study, plan)
    counts = {"runs": plan.runs, "compilations": len(plan.groups)}
    if dry_run:
        with study.tracing():
            seconds = forecast(study, plan, _groups(study, plan, np.zeros(plan.runs, bool)))
        return {**counts, "resumed": 0, "seconds": float(np.sum(seconds))}
    if out is None:
        raise InputError("Give a folder for the results as `out`, or ask for a `dry_run`.")

    grow = growth(out, plan, identity, lambda earlier: _checked(make_study(earlier.specs), earlier))
    with study.tracing(), ExitStack() as stack:
        done = _finished(folder := claim_for_all(stack, out, identity, grow), plan)
        counts |= {"resumed": int(done.sum()), "trained": int((~done).sum())}
        written = Written(folder, study.outputs, [])
        if done.all() and (results := written.summary()) is not None:
            return {**counts, "engine": None, **results}
        drawer = stack.enter_context(closing(Drawer(study.outputs, ahead=folder is not None)))
        if groups := _groups(study, plan, done):
            _train_all(study, plan, groups, folder, progress)
        results = {} if folder is None else write_results(folder, study, plan, drawer)
        written.note()
    return {**counts, "engine": study.engine, **results}


def _checked(study: Study, plan: Plan) -> Identity:
    """Check every shape of a sweep, and describe all that its results depend on."""
    for members in plan.groups:
        study.runner(plan.settings(members[0]))
    return study.identity("sweep", leaving_out=lambda key: key.startswith("tune."))


def _groups(study: Study, plan: Plan, done: NDArray[np.bool_]) -> list[Group]:
    """List the groups that have runs left to train."""
    groups = (Group.of(study, plan, members, done) for members in plan.groups)
    return [group for group in groups if len(group.left)]


def _train_all(
    study: Study,
    plan: Plan,
    groups: list[Group],
    folder: Path | None,
    progress: Callable[[float], object],
) -> None:
    """Train and save the runs that are left. The progress is a share of the forecast time."""
    pairs, spent = zip(groups, forecast(study, plan, groups), strict=True), 0.0
    seconds = [(x.compiling * (group.runner.compiled is None), x.training) for group, x in pairs]
    total = float(np.sum(seconds))
    grown = 0 if folder is None else Description.read(folder).grown
    if folder is not None and total > _WORTH_SAYING:
        runs = sum(len(group.left) for group in groups)
        logger.info("Training %s runs will take about %s.", f"{runs:,}", duration(total))
    progress(0)

    def under_way(a_run: float, runs: float) -> None:
        progress(min((spent + a_run * runs) / total, 1))

    for group, (compiling, training) in zip(groups, seconds, strict=True):
        group.compile(study.memory)
        spent, a_run = spent + compiling, training / len(group.left)
        for batch in _train(group, plan, folder, partial(under_way, a_run)):
            if folder is not None:
                save_batch(folder, batch, grown)
            spent += a_run * len(batch.runs)
            under_way(0, 0)


def _train(
    group: Group, plan: Plan, folder: Path | None, under_way: Callable[[float], object]
) -> Iterator[Finished]:
    """Train a group's runs, and yield their results a batch at a time.

    The runner may train several such batches at once.
    """
    for first in range(0, len(group.left), group.runner.width):
        these = group.left[first : first + group.runner.width]
        checkpoint = Checkpoint(folder, these, group.steps, under_way)
        steps = curve_steps(0, group.steps)
        trained = group.runner(*plan.inputs(these), steps, checkpoint=checkpoint)
        whole = Finished(these, trained.scores, trained.curve, trained.params)
        for start in range(0, len(these), group.batch):
            yield Finished(*(column[start : start + group.batch] for column in whole))
        checkpoint.discard()


def _finished(folder: Path | None, plan: Plan) -> NDArray[np.bool_]:
    """Return a mask of the runs that the folder holds, in every process."""

    def read() -> bytes:
        assert folder is not None
        done = np.zeros(plan.runs, bool)
        for batch in finished_batches(folder):
            done[batch.runs] = True
        return done.tobytes()

    return np.frombuffer(told_by_the_first(read), bool)
