"""Timing a block of work, with its compilation told apart from its running."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Yield a dict that holds the seconds `compile_s` and `run_s` once the block ends."""
    from jax import monitoring

    spans: list[tuple[float, float]] = []

    def record(event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event.startswith(("/jax/core/compile/", "/jaxstop/compile")):
            spans.append((start_time, end_time))

    seconds: dict[str, float] = {}
    monitoring.register_event_time_span_listener(record)
    began = time.time()
    try:
        yield seconds
    finally:
        monitoring.unregister_event_time_span_listener(record)
    elapsed, compiling, covered = time.time() - began, 0.0, began
    for start, end in sorted(spans):  # traces nest, so spans overlap
        compiling += max(0, end - max(start, covered))
        covered = max(covered, end)
    seconds.update(compile_s=compiling, run_s=elapsed - compiling)
