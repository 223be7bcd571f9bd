"""`record`: make traces by running any chain of Python functions on examples.

`calls` does the running and the saving. This file checks the arguments, and builds the table.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxstop.adapters.recording.calls import Chain, Pace, is_number, make_calls, stage_name
from jaxstop.adapters.recording.concurrency import in_thread
from jaxstop.adapters.recording.journal import Entry
from jaxstop.errors import InputError, as_list
from jaxstop.stats.groups import numbered
from jaxstop.storage.files import PathLike
from jaxstop.traces.table import Traces, number_groups

logger = logging.getLogger(__name__)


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
    concurrency: int = 1,
    max_cost: float | None = None,
    progress: bool = True,
) -> Traces:
    """Run every stage on every example, save each call as it ends, and return the traces.

    Calling it again makes only the missing calls. A stage that raises ends its example, which keeps
    the reward that it had.

    Args:
        stages: Functions `stage(example, previous_output)`. The first is given None. They may be
            async.
        examples: What to run them on.
        path: Where the calls are saved.
        reward: `reward(example, output)` grades a stage.
        features: `features(output)` gives numbers by name. By default they are those of an output
            that is a dict.
        cost: `cost(output)`. By default it is the seconds that the stage took.
        groups: One for each example. Those that share one stay on one side of any split.
        retry_failed: Whether to try again the stages that raised.
        regrade: Whether to apply `reward`, `features` and `cost` to the saved outputs anew.
        concurrency: The most calls to have under way at once.
        max_cost: No call starts once those in the file have cost this much. Examples that are not
            done are left out, with a warning.
        progress: Whether to show it on stderr.

    Returns:
        The traces.
    """
    if len(stages) == 0 or not all(map(callable, stages)):
        raise InputError("stages must be a list of functions of (example, previous_output).")
    examples = as_list("examples", examples)
    chain = Chain(stages, list(map(stage_name, stages)), reward, features or _numbers_in, cost)
    labels = np.arange(len(examples)) if groups is None else number_groups(groups)
    if labels.shape != (len(examples),):
        raise InputError(f"groups must have an entry for each of the {len(examples)} examples.")
    pace = Pace(concurrency, max_cost, progress)
    calls = make_calls(chain, examples, path, pace, retry=retry_failed, regrade=regrade)
    return _as_traces(calls, labels, path, cost is None)


async def arecord(
    stages: Sequence[Callable[[Any, Any], Any]],
    examples: Iterable[Any],
    path: PathLike,
    **options: Any,
) -> Traces:
    """Run `record` from an async program, with async stages on that program's own event loop.

    Args:
        stages: As for `record`.
        examples: What to run them on.
        path: Where the calls are saved.
        options: The other arguments of `record`.

    Returns:
        The traces.
    """
    return await in_thread(partial(record, stages, examples, path, **options))


def _numbers_in(output: Any) -> dict[str, Any]:
    """Return the entries of a dict output that are numbers, which are the default features."""
    items = output.items() if isinstance(output, Mapping) else ()
    return {name: value for name, value in items if is_number(value)}


def _as_traces(
    examples: dict[int, list[Entry]], groups: np.ndarray, path: PathLike, timed: bool
) -> Traces:
    """Build `Traces` from each example's recorded calls. If `timed`, the costs are their seconds.

    A stage that raised gets the reward of the one before. An example whose first stage raised is
    left out.
    """
    kept = [index for index, calls in examples.items() if "error" not in calls[0]]
    failures = [calls[-1] for calls in examples.values() if "error" in calls[-1]]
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
        numbered(groups[kept]),
        names,
        str(path),
    )
