"""Showing a long job's progress on stderr, as a bar in a terminal or as lines in a log.

The work itself knows only a function that it calls with the share done.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress_bar(description: str, *, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the share of a job that is done, from 0 to 1.

    On stderr it draws a bar or, if that is no terminal, prints a few lines. With `quiet` it does
    nothing.
    """
    if quiet or not sys.stderr.isatty():
        yield (lambda share: None) if quiet else _progress_lines(description)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, speed_estimate_period=3600) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=share)


def _progress_lines(description: str) -> Callable[[float], None]:
    """Return a function that prints the share done and the time left, at most every 20 s."""
    began = logged = time.monotonic()

    def update(share: float) -> None:
        nonlocal logged
        now = time.monotonic()
        if 0 < share < 1 and now - logged > _SECONDS_BETWEEN_LINES:
            left, logged = timedelta(seconds=round((now - began) * (1 / share - 1))), now
            print(f"{description}: {share:.0%}, with about {left} left.", file=sys.stderr)

    return update
