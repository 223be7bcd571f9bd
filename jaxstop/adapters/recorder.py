"""Traces from any chain of Python functions."""

import hashlib
import inspect
import json
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxstop.adapters.journal import Entry, Journal, open_journal
from jaxstop.errors import InputError, as_list
from jaxstop.floats import as_float, as_python, finite_number
from jaxstop.storage.files import PathLike
from jaxstop.storage.values import pack, unpack
from jaxstop.traces import Traces, number_groups

logger = logging.getLogger(__name__)


class _Chain(NamedTuple):
    stages: Sequence[Callable[[Any, Any], Any]]
    reward: Callable[[Any, Any], float]
    features: Callable[[Any], Mapping[str, float]]
    cost: Callable[[Any], float] | None


def record(
    stages: Sequence[Callable[[Any, Any], Any]],
    examples: Iterable[Any],
    path: PathLike,
    *,
    reward: Callable[[Any, Any], float],
    features: Callable[[Any], Mapping[str, float]] | None = None,
    cost: Callable[[Any], float] | None = None,
    groups: ArrayLike | None = None,
    retry_failed: bool = False,
    regrade: bool = False,
) -> Traces:
    """Run every stage on every example, and keep each call as it ends.

    Calling it again makes only the missing calls. A stage that raises ends its example, which keeps
    the reward that it had.

    Args:
        stages: Functions `stage(example, previous_output)`. The first is given None.
        examples: What to run them on.
        path: Where the calls are saved.
        reward: `reward(example, output)` grades a stage.
        features: `features(output)` gives numbers by name. By default they are those of an output
            that is a dict.
        cost: `cost(output)`. By default it is the seconds that the stage took.
        groups: One for each example. Those that share one stay on one side of any split.
        retry_failed: Whether to try again the stages that raised.
        regrade: Whether to apply `reward`, `features` and `cost` to the saved outputs anew.

    Returns:
        The traces.
    """
    if len(stages) == 0 or not all(map(callable, stages)):
        raise InputError("stages must be a list of functions of (example, previous_output).")
    examples, chain = (
        as_list("examples", examples),
        _Chain(stages, reward, features or _numbers_in, cost),
    )
    labels = np.arange(len(examples)) if groups is None else number_groups(groups)
    if labels.shape != (len(examples),):
        raise InputError(f"groups must have an entry for each of the {len(examples)} examples.")
    names = list(map(_name, stages))
    with open_journal(path, names) as journal:
        digests = list(map(_digest, examples))
        for index, digest in enumerate(digests):
            if any(call["digest"] != digest for call in journal.calls.get(index, [])):
                raise InputError(
                    f"{path} recorded something else as example {index}. Give the examples in the "
                    "same order, as they were before any stage changed them, or give a new file."
                )
        _check_grades(journal, chain, examples, regrade)
        for index, example in enumerate(examples):
            _complete(
                journal, chain, example, {"example": index, "digest": digests[index]}, retry_failed
            )
        return _as_traces(
            [journal.calls[index] for index in range(len(examples))], labels, path, cost is None
        )


def _check_grades(journal: Journal, chain: _Chain, examples: list[Any], regrade: bool) -> None:
    for index, example in enumerate(examples):
        for call in [each for each in journal.calls.get(index, []) if "reward" in each]:
            place = f"{journal.path}: example {index}, stage {call['stage']}"
            if regrade and "output" not in call:
                raise InputError(f"{place} has no saved output, so it cannot be graded again.")
            if regrade:
                _grade(journal, chain, example, unpack(call["output"]), call)
            elif chain.cost and call["cost"] == call["seconds"]:
                raise InputError(f"{place} has its cost in seconds. Give regrade=True.")


def _complete(journal: Journal, chain: _Chain, example: Any, identity: Entry, retry: bool) -> None:
    calls = journal.calls.get(identity["example"], [])
    if calls and "error" in calls[-1]:
        if not retry:
            return
        calls = calls[:-1]
    if len(calls) == len(chain.stages) and "reward" in calls[-1]:
        return
    # A stage needs the output before it, so go back to the last that could be saved.
    while calls and "output" not in calls[-1]:
        logger.warning(
            "Example %(example)d, stage %(stage)d runs again: its output could not be saved.",
            calls[-1],
        )
        calls = calls[:-1]
    output = unpack(calls[-1]["output"]) if calls else None
    if calls and "reward" not in calls[-1]:
        _grade(journal, chain, example, output, calls[-1])

    for number, stage in list(enumerate(chain.stages, start=1))[len(calls) :]:
        entry, start = (
            {**identity, "stage": number, "call": secrets.token_hex(4)},
            time.perf_counter(),
        )
        try:
            output = stage(example, output)
            if hasattr(output, "block_until_ready"):
                output.block_until_ready()
        except Exception as error:
            entry["cost"] = entry["seconds"] = time.perf_counter() - start
            journal.add({**entry, "error": f"{type(error).__name__}: {error}"})
            return
        entry["cost"] = entry["seconds"] = time.perf_counter() - start
        if inspect.isawaitable(output) or inspect.isgenerator(output) or inspect.isasyncgen(output):
            getattr(output, "close", lambda: None)()
            raise InputError(
                f"Stage {number} returned before its work was done. Wrap it in a function that "
                "finishes it, with asyncio.run(...) or list(...)."
            )
        with suppress(TypeError, RecursionError):
            entry["output"] = pack(output)
        _grade(journal, chain, example, output, entry)


def _grade(journal: Journal, chain: _Chain, example: Any, output: Any, entry: Entry) -> None:
    """If the grading fails, the call is saved all the same: it has been paid for."""
    place = f"Example {entry['example']}, stage {entry['stage']}"
    try:
        features = chain.features(output)
        if not isinstance(features, Mapping):
            raise InputError(f"{place}: features must give a dict of numbers by name.")
        cost = chain.cost(output) if chain.cost else entry["seconds"]
        entry = {
            **entry,
            "cost": finite_number(f"{place}: the cost", cost, 0),
            "features": {
                str(name): finite_number(f"{place}: {name}", value)
                for name, value in features.items()
                if not (_is_number(value) and math.isnan(as_float(value)))
            },
            "reward": finite_number(f"{place}: the reward", chain.reward(example, output)),
        }
    finally:
        journal.add(entry)


def _numbers_in(output: Any) -> dict[str, Any]:
    items = output.items() if isinstance(output, Mapping) else ()
    return {name: value for name, value in items if _is_number(value)}


def _is_number(value: Any) -> bool:
    is_scalar = getattr(value, "shape", ()) == ()
    return is_scalar and isinstance(as_python(value), Real)


def _name(stage: Any) -> str:
    if isinstance(stage, partial):
        return f"{_name(stage.func)} with {_digest([stage.args, stage.keywords])}"
    return getattr(stage, "__name__", type(stage).__name__)


def _digest(value: Any) -> str | None:
    """A hash of an example's plain parts, by which a resumed recording knows it again."""

    def plain(other: Any) -> Any:
        if isinstance(other, np.ndarray | np.generic) and not other.dtype.hasobject:
            return hashlib.sha256(other.tobytes()).hexdigest() if other.ndim else other.item()
        return type(other).__name__

    try:
        text = json.dumps(value, sort_keys=True, default=plain)
    except (TypeError, ValueError, RecursionError):
        return None
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _as_traces(
    examples: list[list[Entry]], groups: np.ndarray, path: PathLike, timed: bool
) -> Traces:
    kept = [index for index, calls in enumerate(examples) if "error" not in calls[0]]
    failures = [calls[-1] for calls in examples if "error" in calls[-1]]
    summary = "There are no examples."
    if failures:
        summary = (
            f"A stage raised on {len(failures):,} of {len(examples):,} examples, and "
            f"{len(examples) - len(kept):,} with no first stage are left out. Example "
            f"{failures[0]['example']}, stage {failures[0]['stage']}: {failures[0]['error']}. "
            "To run the failed calls again, give retry_failed=True."
        )
    if not kept:
        raise InputError(f"Nothing was recorded. {summary}")
    if failures:
        logger.warning("%s", summary)
    calls = [call for index in kept for call in examples[index]]
    names = tuple(dict.fromkeys(name for call in calls for name in call.get("features", ())))
    features = [[call.get("features", {}).get(name, np.nan) for name in names] for call in calls]
    failed, stage = (
        np.array(each) for each in zip(*(("error" in c, c["stage"]) for c in calls), strict=True)
    )
    cost = np.array([call["seconds" if timed else "cost"] for call in calls], np.float64)
    reward = np.array([call.get("reward", np.nan) for call in calls], np.float64)
    reward[failed] = reward[np.flatnonzero(failed) - 1]
    if not timed:  # there is no output to ask, and a failure is not free
        usual = np.bincount(stage, cost * ~failed) / np.maximum(np.bincount(stage, ~failed), 1)
        cost[failed] = usual[stage[failed]]
    return Traces(
        np.array(features, np.float64),
        cost,
        reward,
        np.array([len(examples[index]) for index in kept]),
        np.unique(groups[kept], return_inverse=True)[1],
        names,
        str(path),
    )
