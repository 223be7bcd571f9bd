"""Showing a long job's progress on stderr, as a bar in a terminal or as lines in a log.

The work itself knows only a function that it calls with the share done.
"""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


def duration(seconds: float) -> str:
    """Write an estimate of some time, as "40 s", "12 min" or "3.5 h"."""
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _progress_lines(description: str) -> Callable[[float], None]:
    """Return a function that prints the share done and the time left, at most every 20 s.

    The pace is measured from its first call, since what comes before, such as checking and
    compiling, does not come again.
    """
    logged, first = time.monotonic(), None

    def update(share: float) -> None:
        nonlocal logged, first
        now = time.monotonic()
        began, begun = first = first or (now, share)
        if begun < share < 1 and now - logged > _SECONDS_BETWEEN_LINES:
            left, logged = duration((now - began) * (1 - share) / (share - begun)), now
            print(f"{description}: {share:.0%}, with about {left} left.", file=sys.stderr)

    return update
