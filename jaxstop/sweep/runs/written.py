"""Telling when a finished study's results are all in its folder, so that a rerun costs nothing.

Testing the winners and drawing the plots take seconds. They are done again only if the runs or the
options differ, or if a file is missing or has been changed.
"""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.documents import DocumentFormat
from jaxstop.storage.files import read_bytes, write_atomically
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.runs.folder import RESULTS, read_summary

_FORMAT = DocumentFormat("jaxstop-written", 1, "a list of results", "`jaxstop sweep` or `tune`")
_NAME = ".written.json"


class Written:
    """The note of which results were written to a folder, and what they were made from.

    `folder` is None in a process that does not write. `basis` is whatever the results depend on,
    besides the study's identity and the `outputs`.
    """

    def __init__(self, folder: Path | None, outputs: Outputs, basis: list[Any]) -> None:
        self._folder, self._basis = folder, [*outputs, *basis]

    def summary(self) -> dict[str, Any] | None:
        """Return the study's summary if its results are all there. Call it in every process."""
        content = told_by_the_first(self._summary_if_whole)
        return json.loads(content) if content else None

    def note(self) -> None:
        """Record the results that have just been written."""
        if self._folder is not None:
            write_atomically(self._folder / _NAME, self._description(self._folder))

    def _summary_if_whole(self) -> bytes:
        """Read `summary.json` if the folder is as it was noted, or else return nothing."""
        assert self._folder is not None
        with suppress(InputError):
            if read_bytes(self._folder / _NAME, 10**7) == self._description(self._folder):
                return json.dumps(read_summary(self._folder)).encode()
        return b""

    def _description(self, folder: Path) -> bytes:
        """Describe the basis, and each file of results by its checksum."""
        paths = [*(folder / name for name in RESULTS), *sorted(folder.glob("best/*"))]
        files = {
            # Optuna's dashboard writes to its file, which leaves the results as they were.
            path.name: 0 if path.suffix == ".db" else zlib.crc32(read_bytes(path, 2**40))
            for path in paths
            if path.is_file()
        }
        return _FORMAT.encode({"basis": self._basis, "files": files})
