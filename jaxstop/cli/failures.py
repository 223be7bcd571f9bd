"""Ending a command with one message on bad input, a full disk or too little memory."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from jaxstop.cli.flag_names import with_flags
from jaxstop.errors import InputError, is_out_of_memory

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def failures_in_words() -> Iterator[None]:
    """Catch the failures that a user can mend, and print them with no traceback. Others pass."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()  # or it would fail as Python exits
    except InputError as error:
        _fail(with_flags(str(error)))
    except Exception as error:
        if is_out_of_memory(error):
            detail = str(error).strip().partition("\n")[0].rstrip(".")
            _fail(
                f"There is too little memory{f' ({detail})' * bool(detail)}. Free some, or ask for "
                "less at once. What was saved is whole."
            )
        if not isinstance(error, OSError) or error.errno not in (*_NO_ROOM, errno.EPIPE):
            raise
        if error.filename is None:  # what is still buffered must not be tried again
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if error.errno == errno.EPIPE:  # the reader has had enough, as `head` does
            sys.exit(1)
        _fail(f"{error.filename or 'The output'}: {error.strerror}. Make room, and run this again.")


def _fail(message: str) -> NoReturn:
    """Print an error, and exit with the status 2."""
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)
