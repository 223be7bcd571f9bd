"""A search's trials, which Optuna proposes and stores.

Proposals come from a study in memory, and each batch is stored as it ends. Optuna is optional, so
`tune` imports this module only when it runs.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.errors import InputError
from jaxstop.io.write import write_csv
from jaxstop.sweep.search.halving import Trial
from jaxstop.sweep.spec.sections import Spec

try:
    import optuna
except ImportError as error:
    raise InputError("Tuning needs Optuna. Install it with `pip install optuna`.") from error

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState
from sqlalchemy import URL
from sqlalchemy.exc import SQLAlchemyError

STUDY_NAME = "jaxstop"


class StoredTrials:
    """The trials of a search, kept in an Optuna study in a SQLite file, which may exist already."""

    def __init__(self, path: Path, spec: Spec, seed: int) -> None:
        self._path, self._spec, self._seed = path, spec, seed
        self._space: dict[str, Any] = {k: CategoricalDistribution(v) for k, v in spec.grids.items()}
        for key, (low, high, log) in spec.ranges.items():
            kind = IntDistribution if isinstance(low, int) else FloatDistribution
            self._space[key] = kind(low, high, log=log)
        self._url = URL.create("sqlite", database=str(path.resolve())).render_as_string()
        with self._quietly():
            self._stored = optuna.create_study(
                storage=self._url, study_name=STUDY_NAME, direction="maximize", load_if_exists=True
            )
            self._trials = self._stored.get_trials(deepcopy=False).copy()

    def __len__(self) -> int:
        return len(self._trials)

    @property
    def best_value(self) -> float:
        """The best score of any complete trial, or −∞ if there is none."""
        return max((trial.value for trial in self._complete()), default=-math.inf)

    def propose(self, count: int) -> list[dict[str, Any]]:
        """Propose settings for `count` new trials, with Optuna's TPE sampler.

        They depend only on the seed and the stored trials, so that resuming is exact.
        """
        seed = int(np.random.SeedSequence([self._seed, len(self)]).generate_state(1)[0])
        with self._quietly():
            # The constant liar keeps a batch's proposals apart.
            sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            asking = optuna.create_study(sampler=sampler, direction="maximize")
            asking.add_trials(map(_with_failure_as_worst, self._trials))
            proposals = [asking.ask(self._space).params for _ in range(count)]
        return [{key: each[key] for key in self._space} for each in proposals]

    def record(self, batch: Sequence[Trial]) -> None:
        """Store a trained batch, with each trial marked as complete, pruned or failed.

        The complete trials go first, so that a kill while storing loses only pruned ones.
        """
        for trained in sorted(batch, key=lambda each: not each.complete):
            complete = trained.complete
            state = TrialState.COMPLETE if complete else TrialState.PRUNED
            if math.isnan(trained.score):
                state = TrialState.FAIL
            trial = optuna.trial.create_trial(
                state=state,
                value=None if state == TrialState.FAIL else trained.score,
                params=trained.settings,
                distributions=self._space,
                intermediate_values=trained.scores,
                user_attrs={"params": trained.best_params.tolist()} if complete else None,
            )
            with self._quietly():
                self._stored.add_trial(trial)
            trial.number = len(self)
            self._trials.append(trial)

    def best(self) -> dict[str, Any] | None:
        """Return the number, settings, score, steps and parameters of the best complete trial."""
        if not (complete := self._complete()):
            return None
        trial = max(complete, key=lambda each: each.value)
        return {
            "trial": trial.number,
            "settings": {key: trial.params[key] for key in self._space},
            "objective": trial.value,
            "steps": trial.last_step,
            "params": np.array(trial.user_attrs["params"]),
        }

    def scored(self) -> dict[int, Trial]:
        """Return the trials that have a score, by number."""
        return {
            each.number: Trial(self._spec.applicable(each.params), each.intermediate_values)
            for each in self._trials
            if each.value is not None and each.intermediate_values
        }

    def write_table(self, path: Path) -> None:
        """Write a CSV file with each trial's settings, steps, objective and status."""
        names = {TrialState.COMPLETE: "ok", TrialState.FAIL: "diverged"}
        settings = [self._spec.applicable(trial.params) for trial in self._trials]
        columns = {
            "trial": [trial.number for trial in self._trials],
            **{key: [each.get(key) for each in settings] for key in self._space},
            "steps": [trial.last_step for trial in self._trials],
            "objective": [trial.value for trial in self._trials],
            "status": [names.get(trial.state, "pruned") for trial in self._trials],
        }
        write_csv(columns, path)

    def _complete(self) -> list[Any]:
        """List the trials that can win. Any that others added to the study hold no policy."""
        return [
            t for t in self._trials if t.state == TrialState.COMPLETE and "params" in t.user_attrs
        ]

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Silence Optuna's messages, and turn the faults of its storage into `InputError`."""
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            with warnings.catch_warnings(
                action="ignore", category=optuna.exceptions.ExperimentalWarning
            ):
                yield
        except (SQLAlchemyError, optuna.exceptions.StorageInternalError) as error:
            cause = getattr(error.__cause__ or error, "orig", error.__cause__ or error)
            raise InputError(f"{self._path}: {cause}. Mend that, and run this again.") from error
        finally:
            optuna.logging.set_verbosity(verbosity)


def _with_failure_as_worst(trial: Any) -> Any:
    """Recast a failed trial as one pruned with no score, so that the sampler learns to avoid it.

    TPE ignores a failed trial, and would go on proposing settings that diverge.
    """
    if trial.state != TrialState.FAIL:
        return trial
    return optuna.trial.create_trial(
        state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions
    )
