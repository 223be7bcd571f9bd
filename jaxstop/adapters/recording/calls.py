"""Run a chain of stages on every example, making only the calls that a journal lacks.

`record` and the recorders of `llm` both build on `make_calls`. A call is saved as soon as it ends,
and only then *graded*, which gives it a reward, features and a cost.
"""

import hashlib
import inspect
import json
import logging
import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxstop._util.floats import as_float, as_python, finite_number
from jaxstop._util.progress import progress_bar
from jaxstop.adapters.recording.concurrency import Job, awaited, run_jobs
from jaxstop.adapters.recording.journal import Entry, Journal, open_journal
from jaxstop.adapters.recording.saved_outputs import error_without_keys, restore_output, save_output
from jaxstop.errors import InputError, require_count
from jaxstop.storage.files import PathLike

_MOST_AT_ONCE = 1024

logger = logging.getLogger(__name__)


class Failed(Exception):
    """An error that a stage raises while being recorded, to report what the failed call cost.

    Any `output` that it carries is saved too.
    """

    def __init__(self, error: Exception, cost: float, output: Any = None) -> None:
        self.error, self.cost, self.output = error, cost, output


class Chain(NamedTuple):
    """The stages to run on each example, with their names and the functions that grade them."""

    stages: Sequence[Callable[[Any, Any], Any]]
    names: list[str]
    reward: Callable[[Any, Any], float]
    features: Callable[[Any], Mapping[str, float]]
    cost: Callable[[Any], float] | None
    ends_after: Callable[[Entry], bool] = lambda call: False
    """Whether an example needs no further stage."""
    remembers: bool = False
    """Whether a stage is given a list of all the outputs before it, and not only the last."""

    def is_whole(self, calls: Sequence[Entry]) -> bool:
        """Tell whether an example's calls are complete, with the last one graded."""
        graded = bool(calls) and "reward" in calls[-1]
        return graded and (len(calls) == len(self.stages) or self.ends_after(calls[-1]))


class Pace(NamedTuple):
    """The settings for recording stages: the concurrency, the cap on cost, and the progress bar."""

    concurrency: int
    max_cost: float | None
    progress: bool
    patience: float = math.inf
    """After so many failures in a row, no further call is made."""


def make_calls(
    chain: Chain, examples: list[Any], path: PathLike, pace: Pace, *, retry: bool, regrade: bool
) -> dict[int, list[Entry]]:
    """Run each stage on each example, except for the calls already saved in the file at `path`.

    It returns, by index, the saved calls of each example that has reached its last stage or one
    that raised. `retry` runs those that raised again, and `regrade` recomputes the rewards,
    features and costs from the saved outputs.
    """
    require_count("concurrency", pace.concurrency, most=_MOST_AT_ONCE)
    cap = math.inf if pace.max_cost is None else finite_number("max_cost", pace.max_cost, 0)
    with (
        open_journal(path, chain.names) as journal,
        progress_bar("Recording", quiet=not pace.progress) as show,
    ):
        digests, recording = list(map(digest_of, examples)), _Recording(journal, chain, retry)
        for index, digest in enumerate(digests):
            if any(call["digest"] != digest for call in journal.calls.get(index, [])):
                raise InputError(
                    f"{path} recorded something else as example {index}. Give the examples in the "
                    "same order, as they were before any stage changed them, or give a new file."
                )
        for index, example in enumerate(examples):
            recording.check_grades(index, example, regrade)
        ended = [recording.has_ended(index) for index in range(len(examples))]
        missing = [index for index in range(len(examples)) if not ended[index]]
        missing.sort(key=recording.has_failed)  # or those that always fail would use up patience

        def job(count: int, index: int) -> Job:
            yield from recording.complete(index, examples[index], digests[index])
            ended[index] = True
            show(max(count - pace.concurrency + 1, 0) / len(missing))

        run_jobs(
            (job(count, index) for count, index in enumerate(missing, start=1)),
            pace.concurrency,
            lambda: journal.spent < cap and recording.failures_in_a_row < pace.patience,
        )
    if not all(ended) and journal.spent >= cap:
        spent = (
            f"{path} holds calls that cost {journal.spent:g}, which reaches max_cost, with "
            f"{sum(ended):,} of {len(examples):,} examples done. To go on, raise max_cost."
        )
        if not any(ended):
            raise InputError(spent)
        logger.warning("%s", spent)
    return {index: journal.calls[index] for index in range(len(examples)) if ended[index]}


class _Recording:
    """A recording in progress, which runs the stages that each example lacks.

    It saves each call's output, and then grades it with a reward, features and a cost.
    """

    def __init__(self, journal: Journal, chain: Chain, retry: bool) -> None:
        self._journal, self._chain, self._retry = journal, chain, retry
        self.failures_in_a_row = 0

    def has_failed(self, index: int) -> bool:
        return any("error" in call for call in self._journal.calls.get(index, []))

    def has_ended(self, index: int) -> bool:
        """Tell whether an example is complete, or has failed and is not to be retried."""
        is_whole = self._chain.is_whole(self._journal.calls.get(index, []))
        return is_whole or (self.has_failed(index) and not self._retry)

    def check_grades(self, index: int, example: Any, regrade: bool) -> None:
        """Grade what a crash left ungraded, so that its cost is known before any new call."""
        for call in list(self._journal.calls.get(index, [])):
            place, graded = (
                f"{self._journal.path}: example {index}, stage {call['stage']}",
                "reward" in call,
            )
            if "output" in call and (regrade or not graded):
                self._grade(example, restore_output(call["output"]), call)
            elif graded and regrade:
                raise InputError(f"{place} has no saved output, so it cannot be graded again.")
            elif graded and self._chain.cost and call["cost"] == call["seconds"]:
                raise InputError(f"{place} has its cost in seconds. Give regrade=True.")

    def complete(self, index: int, example: Any, digest: str | None) -> Job:
        """Yield each call that an example still needs, and grade the result that is sent back."""
        calls = [call for call in self._journal.calls.get(index, []) if "error" not in call]
        # A stage needs the output before it, so go back to the last that could be saved.
        while calls and "output" not in calls[-1]:
            logger.warning(
                "Example %(example)d, stage %(stage)d runs again: its output could not be saved.",
                calls.pop(),
            )
        output = restore_output(calls[-1]["output"]) if calls else None
        remembers = self._chain.remembers
        outputs = [restore_output(call["output"]) for call in calls if remembers]
        for stage in range(len(calls) + 1, len(self._chain.stages) + 1):
            entry = {
                "example": index,
                "digest": digest,
                "stage": stage,
                "call": secrets.token_hex(4),
            }
            output = yield partial(self._call, example, outputs if remembers else output, entry)
            outputs += [output] * remembers
            self.failures_in_a_row = (self.failures_in_a_row + 1) * ("error" in entry)
            if "error" in entry or self._chain.ends_after(self._grade(example, output, entry)):
                return

    def _call(self, example: Any, previous: Any, entry: Entry) -> Any:
        """Run one stage, and save its entry at once: it is paid for, whatever its grading does."""
        output, start = None, time.perf_counter()
        try:
            output = self._chain.stages[entry["stage"] - 1](example, previous)
            output = awaited(output) if inspect.isawaitable(output) else output
            if hasattr(output, "block_until_ready"):
                output.block_until_ready()
        except Failed as failure:
            entry |= {"error": error_without_keys(failure.error), "paid": failure.cost}
            if failure.output is not None:
                entry["unusable"] = save_output(failure.output)
        except Exception as error:
            usual = self._journal.mean_cost(entry["stage"])
            paid = usual if self._chain.cost else time.perf_counter() - start
            entry |= {"error": error_without_keys(error), "paid": paid}
        entry["cost"] = entry["seconds"] = time.perf_counter() - start
        if inspect.isgenerator(output) or inspect.isasyncgen(output):
            raise InputError(
                f"Stage {entry['stage']} returned before its work was done. Wrap it in a function "
                "that finishes it, as with list(...)."
            )
        if "error" not in entry:
            with suppress(TypeError, RecursionError):
                entry["output"] = save_output(output)
        self._journal.add(dict(entry))
        return output

    def _grade(self, example: Any, output: Any, entry: Entry) -> Entry:
        """Add a call's cost, features and reward to its entry, and save them if they changed."""
        chain, place = self._chain, f"Example {entry['example']}, stage {entry['stage']}"
        if not isinstance(features := chain.features(output), Mapping):
            raise InputError(f"{place}: features must give a dict of numbers by name.")
        cost = chain.cost(output) if chain.cost else entry["seconds"]
        graded = {name: value for name, value in entry.items() if name != "output"} | {
            "cost": finite_number(f"{place}: the cost", cost, 0),
            "features": {
                str(name): finite_number(f"{place}: {name}", value)
                for name, value in features.items()
                if not (is_number(value) and math.isnan(as_float(value)))
            },
            "reward": finite_number(f"{place}: the reward", chain.reward(example, output)),
        }
        if entry | graded != entry:
            self._journal.add(graded)
        return graded


def is_number(value: Any) -> bool:
    """Tell whether a value is one real number, of Python or of any array library."""
    is_scalar = getattr(value, "shape", ()) == ()
    return is_scalar and isinstance(as_python(value), Real)


def stage_name(stage: Any) -> str:
    """Name a stage's function, with a hash of its arguments if it is a `partial`."""
    if isinstance(stage, partial):
        return f"{stage_name(stage.func)} with {digest_of([stage.args, stage.keywords])}"
    return getattr(stage, "__name__", type(stage).__name__)


def digest_of(value: Any) -> str | None:
    """Hash a value such as an example, so that a resumed recording can tell if it has changed.

    JSON's types and NumPy arrays count by their content, and other objects only by their type. The
    result is None if JSON cannot hold the value.
    """

    def plain(other: Any) -> Any:
        if isinstance(other, np.ndarray | np.generic) and not other.dtype.hasobject:
            return hashlib.sha256(other.tobytes()).hexdigest() if other.ndim else other.item()
        return type(other).__name__

    try:
        text = json.dumps(value, sort_keys=True, default=plain)
    except (TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:16]
