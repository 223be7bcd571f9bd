"""Successive halving: many trials train a little, and the best of them go on.

Training is divided into *rungs*. After each, only the best 1/factor of a batch's trials continue,
to a total of factor times the steps.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxstop._util.backend import backend
from jaxstop.sweep.runs.one_run import curve_steps
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.spec.records import Tune
from jaxstop.sweep.spec.sections import Spec
from jaxstop.sweep.study import Study


@dataclass
class Trial:
    """One proposed configuration of a search, with its scores and its training state so far."""

    settings: dict[str, Any]
    """The values of the settings that are searched."""
    scores: dict[int, float] = field(default_factory=dict)
    """By step: the mean over the seeds, or NaN if any has diverged."""
    state: Any = None
    best_params: Any = None
    complete: bool = False
    """Whether it has had every step, or has reached the target."""

    @property
    def score(self) -> float:
        """The score at the last rung that it reached."""
        return self.scores[max(self.scores)]


def halve(study: Study, batch: list[Trial]) -> None:
    """Train a batch of a search's trials by successive halving, and update each in place.

    After each round, or rung, the best 1/factor of them train on, to factor times as many steps.
    The factor is the spec's `tune.factor`. It ends early once a trial's score reaches
    `tune.target`.
    """
    options, steps = tuning_options(study.spec), study.spec.fixed["optimizer.steps"]
    factor, done = options.factor, 0
    for end in sorted({math.ceil(steps / factor**rung) for rung in range(options.rungs)}):
        if done:
            healthy = sorted((c for c in batch if not math.isnan(c.score)), key=lambda c: -c.score)
            batch = healthy[: math.ceil(len(batch) / factor)]
        groups = defaultdict(list)
        for trial in batch:
            groups[study.runner(study.spec.fixed | trial.settings)].append(trial)
        for runner, group in groups.items():
            if not runner.width:
                runs = options.batch * len(study.spec.seeds)
                runner.compile(
                    _width(study.spec), study.memory, available=runs, first_pause=end - done
                )
            _advance(study, runner, group, done, end)
        done = end
        for trial in batch:
            trial.complete = trial.score >= (-math.inf if end == steps else target_of(study.spec))
        if any(trial.complete for trial in batch):
            return


def _advance(study: Study, runner: Runner, group: list[Trial], first: int, last: int) -> None:
    """Train trials that share one compiled `runner` from step `first` to `last`, and score them."""
    seeds = study.spec.seeds
    numbers = {
        key: np.repeat([c.settings[key] for c in group], len(seeds)) for key in study.spec.traced
    }
    states = (
        jax.tree.map(lambda *x: np.concatenate(x), *(c.state for c in group)) if first else None
    )
    trained = runner(numbers, np.tile(seeds, len(group)), curve_steps(first, last), states)
    for index, trial in enumerate(group):
        rows = slice(index * len(seeds), (index + 1) * len(seeds))
        own = jax.tree.map(lambda leaf, rows=rows: leaf[rows], trained)
        trial.scores[last], trial.state = float(own.scores[:, 0].mean()), own.state
        trial.best_params = own.params[own.scores[:, 0].argmax()]


def target_of(spec: Spec) -> float:
    """Return the score at which a search may end, which is infinite if the spec sets none."""
    return math.inf if spec.fixed["tune.target"] is None else spec.fixed["tune.target"]


def _width(spec: Spec) -> int:
    """Choose how many runs a hyperparameter search trains at once.

    The same number serves every round of successive halving, so that it compiles once. Padding a
    batch with unused runs costs time only on a CPU.
    """
    options = tuning_options(spec)
    runs = options.batch * len(spec.seeds)
    last_rung = runs // options.factor ** (options.rungs - 1)
    return min(runs, max(last_rung, backend().narrowest_batch * jax.device_count()))


def tuning_options(spec: Spec) -> Tune:
    """Return the spec's [tune] section as a typed record."""
    return spec.part("tune", spec.fixed)
