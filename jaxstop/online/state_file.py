"""The online learner's state, and the JSON file in which it is saved.

`OnlineLearner.save` and `load` call this. `docs/formats.md` describes the file.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from msgspec import Struct

from jaxstop.core.params import keys_as_numbers, numbers_as_keys
from jaxstop.errors import InputError
from jaxstop.online.records import Record
from jaxstop.optim.transforms import Ascent
from jaxstop.storage.documents import DocumentFormat, Unsuitable
from jaxstop.storage.files import PathLike, write_atomically
from jaxstop.storage.records import Whole, as_record
from jaxstop.storage.trees import read_arrays

_FORMAT = DocumentFormat("jaxstop-learner", 1, "a saved learner", "`OnlineLearner.save`")


@dataclass
class LearnerState:
    """Everything about an online learner that changes as it runs, and so must be saved."""

    ascent: Ascent
    rng: np.random.Generator
    tickets: int = 0
    """The next ticket's number. Every ticket given out so far is below it."""
    updates: int = 0
    num_features: int | None = None
    """Fixed by the first decision."""
    pending: dict[int, Record] = field(default_factory=dict)
    """By ticket: instances that are running, or whose outcome has not come."""
    finished: list[Record] = field(default_factory=list)
    """The batch so far."""


class _LearnerFile(Struct):
    """The schema of a saved learner's JSON document, against which a file is checked on reading."""

    settings: dict[str, Any]
    params: dict[str, Any]
    transform: dict[str, Any]
    rng: dict[str, Any]
    tickets: Whole
    updates: Whole
    num_features: Whole | None
    pending: dict[int, Record]
    finished: list[Record]


def save_state(path: PathLike, state: LearnerState, settings: dict[str, Any]) -> None:
    """Write a learner's state atomically, with the `settings` that `load_state` will check."""
    document = {
        "settings": settings,
        "params": _by_path(state.ascent[0]),
        "transform": _by_path(state.ascent.transform),
        "rng": state.rng.bit_generator.state,
        "tickets": state.tickets,
        "updates": state.updates,
        "num_features": state.num_features,
        "pending": {ticket: vars(record) for ticket, record in state.pending.items()},
        "finished": [vars(record) for record in state.finished],
    }
    write_atomically(path, _FORMAT.encode(document))


def load_state(path: PathLike, like: Ascent, settings: dict[str, Any]) -> LearnerState:
    """Read a state that was saved with these `settings`, and has the shapes of `like`."""
    ours = json.loads(_FORMAT.encode(settings)) | {"transform": sorted(_by_path(like.transform))}
    del ours["format"], ours["version"]

    def parse(document: dict[str, Any]) -> LearnerState:
        stored = as_record(document, _LearnerFile)
        theirs = stored.settings | {"transform": sorted(stored.transform)}
        for name, value in ours.items():
            if theirs[name] != value:
                raise Unsuitable(
                    f"does not fit: its {name} is {theirs[name]}, and this learner's is {value}. "
                    "Build the learner as it was when saved."
                )
        return _restored(stored, like, settings["stages"])

    return _FORMAT.read(path, parse)


def _restored(stored: _LearnerFile, like: Ascent, stages: int) -> LearnerState:
    """Rebuild an online learner's state from its parsed file.

    It raises `InputError` if a saved instance has an impossible number of stages or features, or is
    finished without an answer and a reward.
    """
    for record in [*stored.pending.values(), *stored.finished]:
        stopped, width = record.answer is not None, stored.num_features
        if not stopped <= len(record.features) <= stages - (not stopped):
            raise InputError(f"A record's length is {len(record.features)}, of {stages} stages.")
        if any(len(row) != width for row in record.features):
            raise InputError(f"features must be {width} number(s) at each stage of a record.")
    if any(record.answer is None or record.reward is None for record in stored.finished):
        raise InputError("reward and answer must be set in a finished record.")
    rng = np.random.Generator(np.random.PCG64(0))
    rng.bit_generator.state = stored.rng
    ascent = type(like)(*map(_tree, (stored.params, stored.transform), like))
    counts = stored.tickets, stored.updates, stored.num_features
    return LearnerState(ascent, rng, *counts, stored.pending, stored.finished)


def _by_path(tree: Any) -> dict[str, Any]:
    """Flatten a pytree to a dict of NumPy arrays by path, with any PRNG keys as integers."""
    leaves = jax.tree.leaves_with_path(keys_as_numbers(tree))
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in leaves}


def _tree(stored: dict[str, Any], like: Any) -> Any:
    """Rebuild a pytree from arrays stored by path, with the structure and types of `like`."""
    leaves = [
        read_arrays(name or "params", stored[name], leaf).astype(leaf.dtype)
        for name, leaf in _by_path(like).items()
    ]
    return numbers_as_keys(jax.tree.unflatten(jax.tree.structure(like), leaves), like=like)
