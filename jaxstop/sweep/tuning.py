"""Hyperparameter search: Optuna proposes a batch, and successive halving trains the best of it."""

import json
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import jax
import numpy as np

from jaxstop._files import PathLike, write_atomically
from jaxstop.sweep.folder import claim
from jaxstop.sweep.plan import MOST_GROUPS
from jaxstop.sweep.recipe import section
from jaxstop.sweep.runner import Runner, curve_steps
from jaxstop.sweep.spec import Spec, read_spec
from jaxstop.sweep.study import Study
from jaxstop.sweep.winner import crown

_NARROWEST = 32  # on a CPU, fewer runs at once take no less time


@dataclass
class Candidate:
    """A trial in training."""

    settings: dict[str, Any]
    """Those that are searched."""
    scores: dict[int, float] = field(default_factory=dict)
    """By step: the mean over the seeds, or NaN if any has diverged."""
    state: Any = None
    best_params: Any = None
    complete: bool = False
    """Whether it has had every step, or has reached the target."""

    @property
    def score(self) -> float:
        return self.scores[max(self.scores)]


def tune(
    spec: Any,
    out: PathLike,
    *,
    seed: int = 0,
    memory: float | None = None,
    progress: Callable[[float], object] = lambda share: None,
    engine: str = "auto",
) -> dict[str, Any]:
    """Search a spec's ranges and lists, and keep the Optuna study in the folder `out`.

    It goes on from the trials that are stored there, so raising `tune.trials` extends a search.
    `memory` and `engine` are as for `run_sweep`.
    """
    study = Study(read_spec(spec), seed, memory, engine)
    _check(study)
    from jaxstop.sweep.trials import Trials

    options = section(study.spec.fixed, "tune")
    with claim(out, "tune", study.identity(leaving_out=["tune.trials", "tune.target"])) as folder:
        trials = Trials(folder / "study.db", study.spec, seed)
        resumed = len(trials)
        while len(trials) < options["trials"] and trials.best_value < _target(study.spec):
            proposals = trials.propose(min(options["batch"], options["trials"] - len(trials)))
            batch = [Candidate(settings) for settings in proposals]
            halve(study, batch)
            trials.record(batch)
            progress((len(trials) - resumed) / (options["trials"] - resumed))
        trials.write_table(folder / "results.csv")
        if best := trials.best():
            settings = study.spec.fixed | best["settings"]
            best |= crown(study, settings, best.pop("params"), folder, f"trial-{best['trial']}")
        result = {"trials": len(trials), "best": best}
        document = {"format": "jaxstop-summary", "version": 1, **result}
        write_atomically(folder / "summary.json", json.dumps(document, indent=2).encode())
    return {**result, "resumed": resumed, "engine": study.engine}


def halve(study: Study, batch: list[Candidate]) -> None:
    """At each rung, the best 1/factor go on from where they are, for factor times the steps."""
    options, steps = section(study.spec.fixed, "tune"), study.spec.fixed["optimizer.steps"]
    factor, done = options["factor"], 0
    for end in sorted({math.ceil(steps / factor**rung) for rung in range(options["rungs"])}):
        if done:
            healthy = sorted((c for c in batch if not math.isnan(c.score)), key=lambda c: -c.score)
            batch = healthy[: math.ceil(len(batch) / factor)]
        groups = defaultdict(list)
        for candidate in batch:
            groups[study.runner(study.spec.fixed | candidate.settings)].append(candidate)
        for runner, group in groups.items():
            if not runner.width:
                runs = options["batch"] * len(study.spec.seeds)
                runner.compile(_width(study.spec), study.memory, available=runs, resumable=True)
            _advance(study, runner, group, done, end)
        done = end
        for candidate in batch:
            candidate.complete = candidate.score >= (
                -math.inf if end == steps else _target(study.spec)
            )
        if any(candidate.complete for candidate in batch):
            return


def _advance(study: Study, runner: Runner, group: list[Candidate], first: int, last: int) -> None:
    seeds = study.spec.seeds
    numbers = {
        key: np.repeat([c.settings[key] for c in group], len(seeds)) for key in study.spec.traced
    }
    states = (
        jax.tree.map(lambda *x: np.concatenate(x), *(c.state for c in group)) if first else None
    )
    trained = runner(numbers, np.tile(seeds, len(group)), curve_steps(first, last), states)
    for index, candidate in enumerate(group):
        rows = slice(index * len(seeds), (index + 1) * len(seeds))
        own = jax.tree.map(lambda leaf, rows=rows: leaf[rows], trained)
        candidate.scores[last], candidate.state = float(own.scores[:, 0].mean()), own.state
        candidate.best_params = own.params[own.scores[:, 0].argmax()]


def _target(spec: Spec) -> float:
    return math.inf if spec.fixed["tune.target"] is None else spec.fixed["tune.target"]


def _width(spec: Spec) -> int:
    """One width for every rung, and so one compilation. Idle lanes are free, except on a CPU."""
    options = section(spec.fixed, "tune")
    runs = options["batch"] * len(spec.seeds)
    if jax.default_backend() != "cpu":
        return runs
    return min(
        runs,
        max(runs // options["factor"] ** (options["rungs"] - 1), _NARROWEST * jax.device_count()),
    )


def _check(study: Study) -> None:
    """Refuse what cannot be searched, and any shape that cannot be built, before training."""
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
