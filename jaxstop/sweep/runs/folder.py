"""A study's folder: which study it holds, who may write there, and its finished batches.

`study.json` records all that the results depend on, so that only the same study resumes there. Each
finished batch is one `.npz` file in `batches/`.
"""

import io
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from filelock import FileLock, Timeout
from msgspec import Struct

from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, read_bytes, write_atomically
from jaxstop.storage.records import as_record
from jaxstop.storage.scratch import remove_leftovers
from jaxstop.sweep.plots.outputs import PLOT_FORMATS

_FORMAT = DocumentFormat("jaxstop-study", 3, "a study's description", "`jaxstop sweep` or `tune`")
_PLOTS = ("curves", "heatmap", "history", "sensitivity")
RESULTS = (
    *("results.csv", "summary.csv", "summary.json", "curves.csv", "study.db"),
    *(f"{name}.{suffix}" for name in _PLOTS for suffix in PLOT_FORMATS),
)
_OURS = *RESULTS, "best", "batches"

logger = logging.getLogger(__name__)


class Identity(NamedTuple):
    """Everything that a study's results depend on, in the form that JSON reads back."""

    described: dict[str, Any]
    defaults: set[str]
    """The settings left at their defaults. A folder that lacks one is older than it, and agrees."""
    programs: dict[str, Any]
    """Digests of the user's own parts, as traced."""
    sources: dict[str, Any]
    """Digests of those parts' source, which an older folder holds in place of `programs`."""
    may_change: Callable[[str], bool]
    """Tells the settings that may change between calls, which an older folder may still list."""

    def lacked_by(self, stored: Mapping[str, Any]) -> bool:
        """Tell whether a stored description is too old to hold this study's digests of programs."""
        return bool(self.programs) and stored.keys().isdisjoint(self.programs)

    def changes_from(self, stored: Mapping[str, Any]) -> list[str]:
        """List the keys in which this study differs from a stored description."""
        ours = self.described | (self.sources if self.lacked_by(stored) else self.programs)
        keys = (key for key in {**ours, **stored} if key in stored or key not in self.defaults)
        return [
            key for key in keys if ours.get(key) != stored.get(key) and not self.may_change(key)
        ]


class _StudyFile(Struct):
    """The schema of `study.json`."""

    study: dict[str, Any]


class Finished(NamedTuple):
    """The saved results of one batch: each run's number, scores, learning curve and parameters."""

    runs: np.ndarray
    scores: np.ndarray
    curve: np.ndarray
    params: np.ndarray


def stored_version(out: PathLike | None) -> int:
    """Return the format version of the study in a folder, or the version that a new study gets."""
    if out is not None:
        with suppress(InputError):  # there is none, or `claim` will say what is wrong with it
            return _FORMAT.read(Path(out) / "study.json", itemgetter("version"))
    return _FORMAT.version


@contextmanager
def claim(out: PathLike, identity: Identity) -> Iterator[Path]:
    """Lock a folder for this study, creating it if need be, and yield its path.

    It refuses a folder that holds a different study, or files that would be overwritten. The lock
    ends with the process, however that ends.
    """
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{out} is being written by another process. Wait, or stop it.") from None
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Give a folder that can be written.") from error
    with lock:
        stored, version = None, stored_version(out)
        if (path := folder / "study.json").exists():
            stored = _FORMAT.read(path, lambda document: as_record(document, _StudyFile).study)
            if changed := [x.replace("--seed", "`seed`") for x in identity.changes_from(stored)]:
                raise InputError(
                    f"{out} holds a different study: it differs in {', '.join(changed[:4])}. Give "
                    "another `out`, or remove that folder."
                )
        elif taken := [name for name in _OURS if (folder / name).exists()]:
            raise InputError(
                f"{out} already holds {taken[0]}, which would be lost. Give another `out`."
            )
        if stored is None or identity.lacked_by(stored):
            fields = {"version": version, "study": identity.described | identity.programs}
            write_atomically(path, _FORMAT.encode(fields, indent=2))
        for each in (folder, folder / "batches", folder / "best"):
            remove_leftovers(each, of_a_study=True)
        yield folder


def claim_for_all(stack: ExitStack, out: PathLike, identity: Identity) -> Path | None:
    """Claim a folder in a job's first process, until `stack` closes. The others get None."""
    told_by_the_first(lambda: bytes(stack.enter_context(claim(out, identity))))
    return Path(out) if jax.process_index() == 0 else None


def subfolder(folder: Path, name: str) -> Path:
    """Return a subfolder of a study's folder, creating it if need be."""
    try:
        (folder / name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder / name}: {error.strerror}. Run this again to go on.") from error
    return folder / name


def save_batch(folder: Path, batch: Finished) -> None:
    """Save a finished batch in a file named after its first run."""
    save_arrays(folder, f"{batch.runs[0]:07}.npz", **batch._asdict())


def save_arrays(folder: Path, name: str, **arrays: Any) -> None:
    """Write arrays atomically to an `.npz` file in the study's `batches` subfolder."""
    np.savez(content := io.BytesIO(), **arrays)
    write_atomically(subfolder(folder, "batches") / name, content.getvalue())


def finished_batches(folder: Path) -> Iterator[Finished]:
    """Yield the batches saved in a folder, with each run once even if its file has been copied."""
    seen: set[int] = set()
    for path in sorted(folder.glob("batches/*.npz")):
        if path.stem.isdecimal() and (arrays := read_arrays(path, Finished._fields)):
            batch = Finished(*arrays)
            new = np.array([run not in seen for run in batch.runs.tolist()], bool)
            seen.update(batch.runs.tolist())
            if new.any():
                yield Finished(*(column[new] for column in batch))


def read_arrays(path: Path, names: Iterable[str]) -> list[np.ndarray] | None:
    """Read the named arrays from an `.npz` file. If it is damaged, set it aside and return None."""
    content = read_bytes(path, 2**40)
    try:
        with np.load(io.BytesIO(content)) as arrays:
            if arrays.zip.testzip() is None:  # NumPy may stop short of a checksum
                return [arrays[name] for name in names]
    except MemoryError:
        raise
    except Exception:  # zipfile, zlib and NumPy raise many kinds
        pass
    logger.warning("%s is damaged, so its runs are done again.", path)
    path.replace(path.with_suffix(".damaged"))
    return None


def write_summary(folder: Path, result: Mapping[str, Any]) -> None:
    """Write a study's results to `summary.json`."""
    document = {"format": "jaxstop-summary", "version": 1, **result}
    write_atomically(folder / "summary.json", json.dumps(document, indent=2).encode())
