"""`run_sweep`: training every run of a spec, one batch at a time, and writing the results.

Each batch is saved as it ends, so a sweep that is killed can be resumed. `spec.plan` lists the
runs, a `Runner` trains those of each shape, and `results` sums them up.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxstop._util.backend import backend
from jaxstop.core.population import even_part
from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.results import write_results
from jaxstop.sweep.runs.checkpoint import Checkpoint
from jaxstop.sweep.runs.folder import Finished, claim_for_all, finished_batches, save_batch
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.runs.written import Written
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.sections import read_spec
from jaxstop.sweep.study import Study

_LARGE = 100  # from this many runs, a sweep is saved in several batches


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

    If the folder already holds finished batches of the same sweep, it goes on from them.

    Under `jax.distributed`, call it in every process. The first does the writing.

    Args:
        spec: A TOML file or a dict, as `docs/sweeps.md` describes. A dict may hold your own
            objects.
        out: The folder for the results.
        seed: The seed for the splits, the draws from ranges and the training.
        memory: The most memory that a batch may take, in GB for each device.
        dry_run: Whether only to check the spec, and count its runs.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.
        plots: "svg" or "pdf" writes the plots in that format too.
        report: Whether to write each winner's HTML report.
        encoding: The text encoding of the spec and its table, as for `read_traces`.

    Returns:
        The dict that `jaxstop sweep --json` prints. It counts the `runs`, the `compilations` and
        the runs `resumed`. After training it also has the `engine`, the count of runs that
        `diverged`, and the `best` run of each task.

    Examples:
        >>> spec = {"seeds": 10, "optimizer": {"learning_rate": [0.01, 0.1], "batch": [8, 32]}}
        >>> run_sweep(spec, dry_run=True)
        {'runs': 40, 'compilations': 2, 'resumed': 0}
    """
    study = Study(read_spec(spec, encoding), seed, memory, engine, Outputs(plots, report), out)
    plan = Plan(study.spec, seed)
    firsts = np.unique(plan.group, return_index=True)[1]
    runners = [study.runner(plan.settings(first)) for first in firsts]
    counts = {"runs": plan.runs, "compilations": plan.groups}
    if dry_run:
        return {**counts, "resumed": 0}
    if out is None:
        raise InputError("Give a folder for the results as `out`, or ask for a `dry_run`.")

    identity = study.identity("sweep", leaving_out=lambda key: key.startswith("tune."))
    with study.tracing(), ExitStack() as stack:
        done = _finished(folder := claim_for_all(stack, out, identity), plan)
        resumed, finished = int(done.sum()), 0
        written = Written(folder, study.outputs, [])
        if done.all() and (results := written.summary()) is not None:
            return {**counts, "resumed": resumed, "engine": None, **results}
        drawer = stack.enter_context(closing(Drawer(study.outputs, ahead=folder is not None)))

        def report_progress(runs: float) -> None:
            progress((finished + runs) / (plan.runs - resumed))

        for group, runner in enumerate(runners):
            runs = plan.runs_of(group)
            if done[runs].all():
                continue
            size = batch_size(len(runs), plan.runs)
            runner.compile(size, study.memory, available=len(runs))
            for batch in _train(runner, plan, runs[~done[runs]], size, folder, report_progress):
                if folder is not None:
                    save_batch(folder, batch)
                finished += len(batch.runs)
                report_progress(0)
        results = {} if folder is None else write_results(folder, study, plan, drawer)
        written.note()
    return {**counts, "resumed": resumed, "engine": study.engine, **results}


def _train(
    runner: Runner,
    plan: Plan,
    runs: NDArray[np.intp],
    size: int,
    folder: Path | None,
    under_way: Callable[[float], object],
) -> Iterator[Finished]:
    """Train these runs, and yield their results in batches of at most `size`.

    The runner may train several such batches at once.
    """
    steps = curve_steps(0, last := runner.recipe.settings["optimizer.steps"])
    for first in range(0, len(runs), runner.width):
        these = runs[first : first + runner.width]
        checkpoint = Checkpoint(folder, these, last, under_way)
        trained = runner(*plan.inputs(these), steps, checkpoint=checkpoint)
        whole = Finished(these, trained.scores, trained.curve, trained.params)
        for start in range(0, len(these), size):
            yield Finished(*(column[start : start + size] for column in whole))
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


def batch_size(runs: int, in_sweep: int) -> int:
    """Choose how many training runs a sweep saves to disk together, as one batch.

    `runs` counts those that share one compilation, and `in_sweep` all of the sweep's. A GPU takes
    all that fit. On a CPU, larger batches are no faster, and lose more work if the process is
    killed.
    """
    devices = jax.device_count()
    most = backend().widest_batch * devices
    if in_sweep >= _LARGE:
        most = min(most, in_sweep // backend().fewest_batches)
    width = even_part(runs, most)
    return width if width < devices else min(width + -width % devices, most)
