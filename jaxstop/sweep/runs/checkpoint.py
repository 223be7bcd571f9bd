"""Saving a batch in mid-training now and then, so that a kill loses little.

A `Runner` offers its state between stretches of steps, and asks for it back when a sweep resumes.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxstop.sweep.runs.folder import read_arrays, save_arrays
from jaxstop.sweep.runs.one_run import RunArguments

SECONDS_BETWEEN_SAVES = 30.0
SECONDS_BEFORE_PROGRESS = 1.0
UNFINISHED = "unfinished.npz"


class Checkpoint:
    """A saver and restorer of a partly trained batch of runs, which also reports its progress.

    Args:
        folder: The study's folder, or None in a process that does not write it.
        runs: The numbers of the batch's runs.
        steps: The number of steps that each run takes in all.
        under_way: Called with the progress in runs, such as 5.0 when ten runs are half done.
    """

    def __init__(
        self,
        folder: Path | None,
        runs: np.ndarray,
        steps: int,
        under_way: Callable[[float], object],
    ) -> None:
        self._folder, self._runs, self._steps, self._under_way = folder, runs, steps, under_way
        self._began = self._saved = time.monotonic()

    def restore(self, fresh: RunArguments) -> tuple[int, RunArguments]:
        """Return this batch's saved step and state, or 0 and `fresh` if none was saved."""
        step, content = 0, pack(like := (fresh.state, fresh.totals))
        if self._folder is not None and (path := self._folder / "batches" / UNFINISHED).exists():
            saved = read_arrays(path, ("runs", "step", "content"))
            if saved and np.array_equal(saved[0], self._runs) and saved[2].shape == content.shape:
                step, content = int(saved[1]), saved[2]
        if jax.process_count() > 1:
            step, content = broadcast_one_to_all((step, content))
        state, totals = unpack(content.astype(np.uint8), like)
        return int(step), fresh._replace(state=state, totals=totals)

    def offer(self, step: int, runs: RunArguments) -> None:
        """Save the runs as they stand before `step` if a save is due, and report the progress."""
        now = time.monotonic()
        if self._folder is not None and now - self._saved >= SECONDS_BETWEEN_SAVES:
            content = pack((runs.state, runs.totals))
            save_arrays(self._folder, UNFINISHED, runs=self._runs, step=step, content=content)
            self._saved = time.monotonic()
        if now - self._began >= SECONDS_BEFORE_PROGRESS:
            self._under_way(len(self._runs) * step / self._steps)

    def discard(self) -> None:
        """Delete the saved state, once the batch has finished."""
        if self._folder is not None:
            (self._folder / "batches" / UNFINISHED).unlink(missing_ok=True)


def pack(tree: Any) -> np.ndarray:
    """Join a pytree's arrays as bytes, since an `.npz` cannot hold every dtype of JAX's."""
    return np.frombuffer(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(tree)), np.uint8)


def unpack(content: np.ndarray, like: Any) -> Any:
    """Split the bytes that `pack` joined into a pytree with the shapes and dtypes of `like`."""
    leaves, structure = jax.tree.flatten(like)
    parts = np.split(content, np.cumsum([x.nbytes for x in leaves])[:-1])
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(structure, (x.view(y.dtype).reshape(y.shape) for x, y in pairs))
