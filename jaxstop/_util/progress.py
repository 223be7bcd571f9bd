"""The progress bar of long jobs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress_bar(description: str, *, quiet: bool = False) -> Iterator[Callable[[float], None]]:
    """Yields a function of the share done. On stderr it draws a bar or, in a log, a few lines."""
    if quiet or not sys.stderr.isatty():
        yield (lambda share: None) if quiet else _progress_lines(description)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, speed_estimate_period=3600) as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=share)


def _progress_lines(description: str) -> Callable[[float], None]:
    began = logged = time.monotonic()

    def update(share: float) -> None:
        nonlocal logged
        now = time.monotonic()
        if 0 < share < 1 and now - logged > _SECONDS_BETWEEN_LINES:
            left, logged = timedelta(seconds=round((now - began) * (1 / share - 1))), now
            print(f"{description}: {share:.0%}, with about {left} left.", file=sys.stderr)

    return update
