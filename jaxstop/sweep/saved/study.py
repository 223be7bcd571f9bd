"""`load_study` and `SavedStudy`: reading a finished sweep or search from its folder.

The tables are read at once. The batches and the catalogue are read when a policy or a curve is
first asked for.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxstop.core.params import unflatten
from jaxstop.engine.runs import check_engine
from jaxstop.errors import InputError, as_list, require_count, unknown
from jaxstop.policies import Params
from jaxstop.runtime import FittedPolicy
from jaxstop.storage.files import PathLike
from jaxstop.sweep.catalogue import NAME, Catalogue
from jaxstop.sweep.evaluation import MOST_EPISODES, Instances
from jaxstop.sweep.plots.views import Band, SweepView
from jaxstop.sweep.runs.folder import Description, Finished, finished_batches, read_summary
from jaxstop.sweep.runs.one_run import SCORES
from jaxstop.sweep.saved import older
from jaxstop.sweep.scores import Curves, over_seeds, ranked, summarised
from jaxstop.sweep.search.runs import finished_runs
from jaxstop.sweep.spec.columns import Column, members_of
from jaxstop.sweep.spec.parts.problems import changes_the_task
from jaxstop.sweep.spec.values import Range
from jaxstop.sweep.tables import read_columns
from jaxstop.sweep.transfer import FIGURES, score_runs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_USUAL_EPISODES = 10_000


def load_study(folder: PathLike, *, settings: Mapping[str, Any] | None = None) -> "SavedStudy":
    """Open a finished sweep or search. It needs no spec or data, and trains and checks nothing.

    Args:
        folder: What `run_sweep` or `tune` wrote.
        settings: Any of a policy's that a file cannot hold, as for `load_policy`.

    Returns:
        The study.

    Examples:
        >>> import tempfile
        >>> from jaxstop import run_sweep
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = run_sweep({"seeds": 2, "optimizer": {"steps": 10}}, folder)
        ...     study = load_study(folder)
        ...     print(study.results["episodes"], study.params(1).shape)
        [640 640] (5, 5)
    """
    return SavedStudy(Path(folder), settings or {})


class SavedStudy:
    """A finished study. Each table is a dict of NumPy columns, which `pandas.DataFrame` takes.

    Attributes:
        results: The rows of `results.csv`: a sweep's runs, or a search's trials.
        runs: A row for each run, which is one seed of a configuration.
        summary: What `summary.json` holds.
    """

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._folder, self._settings = folder, settings
        self._description = Description.read(folder)
        if not (folder / "summary.json").exists():
            raise InputError(f"{folder} has no results yet. Run its command again, to finish it.")
        self.summary, self.results = read_summary(folder), read_columns(folder / "results.csv")
        self._is_search = self._description.study["the command"] == "tune"
        self._is_older = not (folder / NAME).exists()
        if self._is_older:
            self.results = older.with_later_columns(self.results, self._description.study)
        has_own_table = self._is_search and not self._is_older
        self.runs = read_columns(folder / "runs.csv") if has_own_table else self.results
        unit = "trial" if self._is_search else "configuration"
        if not {unit, "run", *SCORES} <= self.runs.keys() or np.any(
            self.runs["run"] != np.arange(len(self.runs["run"]))
        ):
            raise InputError(
                f"{folder}: its table has been edited. Run its command again to mend it."
            )
        self._configuration = self.runs[unit].astype(np.intp)

    @cached_property
    def curves(self) -> dict[str, np.ndarray]:
        """The rows of `curves.csv`: each configuration's or trial's mean learning curve."""
        return read_columns(self._folder / "curves.csv")

    def params(self, run: int) -> Params:
        """Return one run's trained parameters, in their own shapes.

        Args:
            run: A number from the column `run`.
        """
        return self._trained(self._checked(run))[1]

    def policy(self, run: int) -> FittedPolicy:
        """Return one run's policy, ready to run, evaluate or save. Define a family of yours first.

        Args:
            run: A number from the column `run`.
        """
        untrained, params = self._trained(run := self._checked(run))
        if np.isnan(self.runs["objective"][run]):
            raise InputError(f"Run {run} of {self._folder} diverged, so it has no policy.")
        return replace(
            untrained, params=params, evidence={"seed": self._description.study["--seed"]}
        )

    def evaluate(
        self,
        problem: Any,
        runs: Iterable[int] | None = None,
        *,
        episodes: int = _USUAL_EPISODES,
        seed: int | None = None,
        engine: str = "auto",
    ) -> dict[str, np.ndarray]:
        """Score runs on another problem, as they are deployed, and all on the same instances.

        Args:
            problem: A simulator, traces or a spec, as for `evaluate`.
            runs: Their numbers. By default it is all of them.
            episodes: How many instances to draw from a simulator.
            seed: For those, or for the split of a spec's table. By default it is the study's.
            engine: "auto", "fused" or "xla", as for `map_runs`.

        Returns:
            Their rows of `runs`, with the `objective`, `reward`, `time` and `stages` there. An
            objective of your own is NaN, as are all four for a run that diverged.
        """
        check_engine(engine)
        seed = self._description.study["--seed"] if seed is None else seed
        runs = None if runs is None else as_list("runs", runs)
        require_count("episodes", episodes, most=MOST_EPISODES)
        wanted = self.runs["run"] if runs is None else np.array(list(map(self._checked, runs)), int)
        instances, catalogue = Instances.of(problem, seed), self._catalogue
        found = np.full((len(wanted), len(FIGURES)), np.nan, np.float32)
        scored = np.flatnonzero(
            ~np.isnan(self.runs["objective"][wanted]) & (self._places[0, wanted] >= 0)
        )
        for these in members_of(catalogue.template[self._configuration[wanted[scored]]]):
            configurations = self._configuration[numbers := wanted[scored[these]]]
            blank = catalogue.blank(catalogue.template[configurations[0]], self._settings)
            given = catalogue.floats(configurations), self._flat(numbers)
            found[scored[these]] = score_runs(blank, *given, instances, episodes, seed, engine)
        rows = {name: column[wanted] for name, column in self.runs.items()}
        return rows | dict(zip(FIGURES, found.T, strict=True))

    def plot(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        y: str = "objective",
        where: Mapping[str, Any] | None = None,
        on: Mapping[Any, Any] | None = None,
    ) -> "Figure":
        """Draw the best configuration at each point, as a mean over seeds with its 95% interval.

        Args:
            x: A setting, by default the one that mattered most. "episodes" or "steps" gives the
                learning curves, and "time" the frontier of reward against time.
            by: A setting that gets a line for each value.
            y: "objective", "reward" or "time".
            where: Settings to hold at one value each.
            on: Other problems, each by its value of `x`. The configurations that were best in this
                study are then scored on those, over all their seeds.

        Returns:
            A Matplotlib figure, with a panel for each task.
        """
        from jaxstop.sweep.plots import chosen, panels

        if not all(isinstance(each, Mapping | None) for each in (where, on)):
            raise InputError("`where` and `on` take dicts, such as {0.5: problem} for the second.")
        view = chosen.narrowed(self._view, where or {})
        by = by and chosen.setting_named(view, "`by`", by)
        if y not in SCORES:
            raise unknown("`y` cannot be", y, SCORES)
        with panels.in_style():
            if on:
                score = partial(self._scores_on, list(on.values()), y)
                return chosen.transfer(view, x or "problem", by, y, list(on), score)
            others = (key for key in view.varied(view.columns) if key != by)
            x = x or next(
                iter(view.by_importance(x for x in others if x not in view.task_keys)), "steps"
            )
            x = chosen.setting_named(view, "`x`", x, [*chosen.TRAINING, "time"])
            needed = {"time": view.summary["time"].mean, **view.spent}.get(x, view.summary[y].mean)
            if len(view.ranked) and np.isnan(needed[view.ranked]).all():
                raise InputError(
                    f"{self._folder} is too old to have what this plot needs. A sweep gets it "
                    "when it is run again."
                )
            return chosen.figure(view, x, by, y, self._curves_of)

    @cached_property
    def _view(self) -> SweepView:
        """The scores by configuration. Of a search, only the trials that were not pruned count."""
        described, configuration = self._description.study, self._configuration
        firsts = np.unique(configuration, return_index=True)[1]
        spans = {x.partition(" (")[0]: y for x, y in described.items() if _is_range(y)}
        columns = {
            key: Column.of(
                [x if x == x else None for x in cells[firsts].tolist()],
                spans.get(key) and Range(**spans[key]),
            )
            for key, cells in self.runs.items()
            if "." in key
        }
        columns = {key: column for key, column in columns.items() if column.values}
        summary = summarised(self.runs, configuration, len(firsts))
        diverged = np.bincount(configuration, np.isnan(self.runs["objective"]))
        order = ranked(summary["objective"].mean, diverged)
        seeds = None if self._is_search else len(described["seeds"])
        if self._is_search:
            order = order[self.results["status"][order] == "ok"]
        tasks = [key for key in columns if changes_the_task(key, described["problem.kind"])]
        spent = {name: self.runs[name][firsts] for name in ("steps", "episodes")}
        return SweepView(columns, tasks, summary, order, spent, seeds, {})

    @cached_property
    def _catalogue(self) -> Catalogue:
        if self._is_older:
            return older.catalogue(
                self._folder,
                self._description.study,
                self._view.columns,
                self._configuration.max() + 1,
            )
        return Catalogue.load(self._folder)

    @cached_property
    def _batches(self) -> list[Finished]:
        if not self._is_search:
            return list(finished_batches(self._folder))
        if self._is_older:
            return list(older.trials(self._folder))
        return list(finished_runs(self._folder, self.runs))

    @cached_property
    def _places(self) -> np.ndarray:
        """[2, runs]: each run's batch and its row there, or −1 if the folder lacks it."""
        places = np.full((2, len(self._configuration)), -1)
        for number, batch in enumerate(self._batches):
            places[0, batch.runs], places[1, batch.runs] = number, np.arange(len(batch.runs))
        return places

    def _checked(self, run: Any) -> int:
        """Refuse what is not the number of a run. A row of a DataFrame has it as a float."""
        run = int(run) if isinstance(run, float) and run.is_integer() else run
        require_count("run", run, least=0, most=len(self._configuration) - 1)
        return int(run)

    def _flat(self, runs: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the flattened parameters of runs of one shape."""
        return np.array([self._batches[x].params[row] for x, row in self._places[:, runs].T])

    def _trained(self, run: int) -> tuple[FittedPolicy, Params]:
        """Return a run's policy as it was before training, and its parameters after."""
        if self._places[0, run] < 0:
            raise InputError(f"{self._folder} does not hold the parameters of run {run}.")
        untrained = self._catalogue.untrained(self._configuration[run], self._settings)
        return untrained, unflatten(self._flat([run])[0], untrained.policy.prior().mean)

    def _curves_of(self, configurations: list[int]) -> dict[int, Band]:
        """Sum up the learning curves of some configurations."""
        places = np.full(self._configuration.max() + 1, -1)
        places[configurations] = np.arange(len(configurations))
        curves = Curves(places[self._configuration]).add(self._batches)
        found = {each: curves.band(place) for place, each in enumerate(configurations)}
        if all(np.isnan(band.mean).all() for band in found.values()):
            raise InputError(f"{self._folder} holds no learning curve of these runs.")
        return found

    def _scores_on(self, problems: list[Any], y: str, configurations: list[int]) -> Band:
        """Score some configurations' runs on other problems, as [configurations, problems]."""
        runs = np.flatnonzero(np.isin(self._configuration, configurations))
        own, count = self._configuration[runs], self._configuration.max() + 1
        bands = [over_seeds(self.evaluate(each, runs)[y], own, count) for each in problems]
        return Band(*np.transpose(bands, (1, 2, 0))[:, configurations])


def _is_range(described: Any) -> bool:
    """Tell whether a value in `study.json` is a range."""
    return isinstance(described, dict) and described.keys() == set(Range._fields)
