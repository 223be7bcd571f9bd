"""`tune`: a hyperparameter search over a spec's ranges and lists, kept in a folder.

Every process of a job runs the same `Search`, and the first stores its rounds and its results.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice, product
from pathlib import Path
from time import monotonic
from typing import Any

from jaxstop.engine.devices import least_of_hosts, told_by_the_first
from jaxstop.errors import require_number
from jaxstop.storage.files import PathLike
from jaxstop.sweep.plots.drawing import Drawer
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.runs.folder import claim_for_all, stored_version
from jaxstop.sweep.runs.written import Written
from jaxstop.sweep.search.halving import rung_ends
from jaxstop.sweep.search.journal import Journal, Position, as_bytes, from_bytes
from jaxstop.sweep.search.optuna_file import read_trials
from jaxstop.sweep.search.results import write_results
from jaxstop.sweep.search.retraining import Retrained, retrain
from jaxstop.sweep.search.rounds import Search
from jaxstop.sweep.search.space import sharing_compilations
from jaxstop.sweep.search.trials import Round
from jaxstop.sweep.spec.plan import MOST_GROUPS
from jaxstop.sweep.spec.records import MOST_TRIALS
from jaxstop.sweep.spec.sections import read_specs
from jaxstop.sweep.study import Study

_MAY_CHANGE = "tune.trials", "tune.batch", "tune.target"
_SHARE_FOR_SEARCHING = 0.9  # of a limit on time. Retraining the finalists has the rest.
_LEAST_SECONDS_TO_RETRAIN = 1.0


def tune(
    spec: Any,
    out: PathLike,
    *,
    seed: int = 0,
    time: float | None = None,
    memory: float | None = None,
    progress: Callable[[float], object] = lambda share: None,
    engine: str = "auto",
    plots: str = "png",
    report: bool = False,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Search a spec's ranges and lists for the best settings, and save the policy that they train.

    If the folder already holds trials of the same search, it goes on from them. On Ctrl-C it writes
    the best so far, and the `KeyboardInterrupt` has what it would have returned as `.result`.

    Under `jax.distributed`, call it in every process. The first does the writing.

    Args:
        spec: A TOML file or a dict, as for `run_sweep`. Raising its `tune.trials` extends a search.
        out: The folder for the results and the Optuna study.
        seed: The seed for the splits, the proposals and the training.
        time: The seconds after which this call trains no more. Unless the spec gives `tune.trials`,
            it searches until then.
        memory: The most memory that a batch may take, in GB for each device.
        progress: A function that is called with the share done so far, from 0 to 1.
        engine: "auto", "fused" or "xla", as for `map_runs`.
        plots: "svg" or "pdf" writes the plots in that format too.
        report: Whether to write the winner's HTML report.
        encoding: The text encoding of the spec and its table, as for `read_traces`.

    Returns:
        The dict that `jaxstop tune --json` prints: the number of `trials`, how many were `resumed`,
        the `engine`, the `best` trial, its `runners_up`, and the `importance` of each setting.
    """
    clock = _Clock(time)
    specs = list(map(sharing_compilations, read_specs(spec, encoding)))
    study = Study(specs, seed, memory, engine, Outputs(plots, report), out)
    check_searchable(study)
    is_open_ended = time is not None and "tune.trials" in study.spec.defaults
    most_trials = MOST_TRIALS if is_open_ended else study.spec.fixed["tune.trials"]
    search = Search(study, most_trials, seed, clock.check)
    identity = study.identity("tune", leaving_out=_MAY_CHANGE.__contains__)
    with study.tracing(), ExitStack() as stack:
        folder = claim_for_all(stack, out, identity)
        journal = _resume(search, folder)
        trials, resumed = search.trials, len(search.trials.seen)
        drawer = stack.enter_context(closing(Drawer(study.outputs, ahead=folder is not None)))
        retrained: Retrained = {}
        interruption, before = None, trials.count
        try:
            with suppress(_OutOfTime):
                for round in search.rounds():
                    if journal is not None:
                        journal.append(*round)
                    progress(
                        max((trials.count - before) / max(most_trials - before, 1), clock.share)
                    )
            written = Written(folder, study.outputs, [trials.runs, search.options.target])
            if (found := written.summary()) is not None:
                return {**found, "resumed": resumed, "engine": study.engine}
            with suppress(_OutOfTime):
                clock.allow_retraining()
                retrained = retrain(search)
        except KeyboardInterrupt as error:
            interruption = error
        finally:
            if journal is not None:
                journal.save()
        found = {}
        if folder is not None:
            if interruption:  # which may have come while a round was being taken in
                search = Search(study, most_trials, seed)
                for round in Journal(folder):
                    search.add(*round)
            found = write_results(folder, search, retrained, drawer)
            if retrained and not interruption:
                written.note()
    result = {**found, "resumed": resumed, "engine": study.engine}
    if interruption:
        vars(interruption)["result"] = result
        raise interruption
    return result


class _OutOfTime(Exception):
    """The signal that abandons a round when a search's time is up."""


class _Clock:
    """A limit on a search's seconds, which all the processes of a job meet at the same moment."""

    def __init__(self, seconds: float | None) -> None:
        if seconds is not None:
            require_number("`time`", seconds, strict=True)
        self._began, self._seconds = monotonic(), math.inf if seconds is None else seconds
        self._deadline = self._began + _SHARE_FOR_SEARCHING * self._seconds

    @property
    def share(self) -> float:
        """The share of the time that has gone."""
        return min((monotonic() - self._began) / self._seconds, 1)

    def allow_retraining(self) -> None:
        """Move the deadline from that of the search to that of the whole call."""
        self._deadline = max(self._began + self._seconds, monotonic() + _LEAST_SECONDS_TO_RETRAIN)

    def check(self) -> None:
        """Raise `_OutOfTime` if the deadline has passed."""
        if self._seconds < math.inf and not least_of_hosts(int(monotonic() < self._deadline)):
            raise _OutOfTime


def _resume(search: Search, folder: Path | None) -> Journal | None:
    """Give the search its stored rounds in every process, and return the journal in the first."""
    journal = None if folder is None else Journal(folder)
    rounds = iter(()) if journal is None else _stored_rounds(search, journal)
    while content := told_by_the_first(lambda: next((as_bytes(*x) for x in rounds), b"")):
        search.add(*from_bytes(content))
    return journal


def _stored_rounds(search: Search, journal: Journal) -> Iterator[tuple[Round, Position]]:
    """Yield the journal's rounds. In an older folder with none, `study.db` gives the first."""
    yield from journal
    journal.drop_the_rest()
    path = journal.folder / "study.db"
    if not search.trials.count and stored_version(journal.folder) < 3 and path.exists():
        ends = rung_ends(search.study.spec.fixed["optimizer.steps"], search.options)
        journal.append(older := read_trials(path, search.space, ends), Position())
        yield older, Position()


def check_searchable(study: Study) -> None:
    """Raise `InputError`, before any training, if a spec cannot be used for a search.

    For each section it tries the combinations of the listed values and of the ends of ranges, so
    that a bad one fails now.
    """
    spec = study.spec
    searched = [key for each in study.specs for key in (*each.variants, *each.grids, *each.ranges)]
    if not searched:
        raise spec.error("there is nothing to tune. Give a setting a range or a list of values.")
    if spec.samples:
        raise spec.error("samples is for sweeps. Give `trials` in [tune] instead.")
    for key in searched:
        is_alone = key == "objective.variant" and len({x.variants[key] for x in study.specs}) == 1
        if spec.changes_the_task(key) and not is_alone:
            raise spec.error(f"{key} changes the objective, so it cannot be tuned. Give one value.")
    for spec, section in product(study.specs, ("problem", "policy", "optimizer")):
        keys = [
            x for x in spec.grids | spec.ranges if x.startswith(section) and x not in spec.traced
        ]
        for values in islice(product(*map(spec.named_values, keys)), MOST_GROUPS):
            study.runner(spec.first_configuration | dict(zip(keys, values, strict=True)))
