"""A study's folder: which study it holds, who may write there, and its finished batches.

`study.json` records all that the results depend on, so that only the same study resumes there. Each
finished batch is one `.npz` file in `batches/`.
"""

import io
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
from msgspec.structs import asdict

from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import PathLike, read_bytes, write_atomically
from jaxstop.storage.records import as_record
from jaxstop.storage.scratch import remove_leftovers
from jaxstop.sweep.plots.outputs import PLOT_FORMATS

_FORMAT = DocumentFormat("jaxstop-study", 3, "a study's description", "`jaxstop sweep` or `tune`")
_SUMMARY = DocumentFormat("jaxstop-summary", 1, "a study's summary", "`jaxstop sweep` or `tune`")
ORDER = "the order of the grids and ranges"
_PLOTS = ("curves", "frontier", "heatmap", "history", "sensitivity")
RESULTS = (
    *("results.csv", "summary.csv", "summary.json", "curves.csv"),
    *("runs.csv", "policies.npz", "study.db"),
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


class Description(Struct):
    """The content of `study.json`."""

    study: dict[str, Any]
    version: int
    grown: int = 0
    """How often its runs have been numbered anew. The names of its batches end in this."""

    @classmethod
    def read(cls, folder: Path) -> "Description":
        """Read a folder's description."""
        return _FORMAT.read(folder / "study.json", lambda document: as_record(document, cls))

    def write(self, folder: Path) -> None:
        """Write a folder's description atomically."""
        write_atomically(folder / "study.json", _FORMAT.encode(asdict(self), indent=2))


class Finished(NamedTuple):
    """The saved results of one batch: each run's number, scores, learning curve and parameters."""

    runs: np.ndarray
    scores: np.ndarray
    curve: np.ndarray
    params: np.ndarray


Grow = Callable[[Path, Description], list[str]]
"""Turns the study in a folder into a larger one, or else lists the differences that prevent it."""


def stored_version(out: PathLike | None) -> int:
    """Return the format version of the study in a folder, or the version that a new study gets."""
    if out is not None:
        with suppress(InputError):  # there is none, or `claim` will say what is wrong with it
            return _FORMAT.read(Path(out) / "study.json", itemgetter("version"))
    return _FORMAT.version


@contextmanager
def claim(out: PathLike, identity: Identity, grow: Grow | None) -> Iterator[Path]:
    """Lock a folder for this study, creating it if need be, and yield its path.

    It refuses a folder that holds a different study, unless it can `grow` that into this one, or
    files that would be overwritten. The lock ends with the process, however that ends.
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
        stored = Description.read(folder) if (folder / "study.json").exists() else None
        if stored is not None and (changed := identity.changes_from(stored.study)):
            if changed := changed if grow is None else grow(folder, stored):
                changed = [name.replace("--seed", "`seed`") for name in changed]
                raise InputError(
                    f"{out} holds a different study: it differs in {', '.join(changed[:4])}. Give "
                    "another `out`, or remove that folder."
                )
        elif stored is None and (taken := [name for name in _OURS if (folder / name).exists()]):
            raise InputError(
                f"{out} already holds {taken[0]}, which would be lost. Give another `out`."
            )
        elif stored is None or identity.lacked_by(stored.study):
            Description(identity.described | identity.programs, stored_version(out)).write(folder)
        for each in (folder, folder / "batches", folder / "best"):
            remove_leftovers(each, of_a_study=True)
        yield folder


def claim_for_all(
    stack: ExitStack, out: PathLike, identity: Identity, grow: Grow | None = None
) -> Path | None:
    """Claim a folder in a job's first process, until `stack` closes. The others get None."""
    told_by_the_first(lambda: bytes(stack.enter_context(claim(out, identity, grow))))
    return Path(out) if jax.process_index() == 0 else None


def subfolder(folder: Path, name: str) -> Path:
    """Return a subfolder of a study's folder, creating it if need be."""
    try:
        (folder / name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder / name}: {error.strerror}. Run this again to go on.") from error
    return folder / name


def save_batch(folder: Path, batch: Finished, grown: int) -> None:
    """Save a finished batch in a file named after its first run, and the study's `grown`."""
    save_arrays(folder, f"{batch.runs[0]:07}{_ending(grown)}", **batch._asdict())


def batch_files(folder: Path, grown: int) -> list[Path]:
    """List the files of the batches whose runs have the numbers of this `grown`."""
    paths = sorted(folder.glob("batches/*.npz"))
    return [path for path in paths if path.name.removesuffix(_ending(grown)).isdecimal()]


def _ending(grown: int) -> str:
    """Give the end of the name of a batch's file."""
    return f"-{grown}.npz" if grown else ".npz"


def save_arrays(folder: Path, name: str, **arrays: Any) -> None:
    """Write arrays atomically to an `.npz` file in the study's `batches` subfolder."""
    np.savez(content := io.BytesIO(), **arrays)
    write_atomically(subfolder(folder, "batches") / name, content.getvalue())


def finished_batches(folder: Path) -> Iterator[Finished]:
    """Yield the batches saved in a folder, with each run once even if its file has been copied."""
    seen: set[int] = set()
    for path in batch_files(folder, Description.read(folder).grown):
        if arrays := read_arrays(path, Finished._fields):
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
    write_atomically(folder / "summary.json", _SUMMARY.encode(dict(result), indent=2))


def read_summary(folder: Path) -> dict[str, Any]:
    """Read a study's results from `summary.json`."""
    document = _SUMMARY.read(folder / "summary.json", dict)
    return {key: x for key, x in document.items() if key not in ("format", "version")}
