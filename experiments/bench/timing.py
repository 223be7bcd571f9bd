"""What the benchmarks share: the stopwatch, and the machine's name."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    first_s: float
    """With any compilation."""
    warm_s: float
    """The best of the later runs."""


def measure(run: Callable[[], Any], repeats: int = 3) -> tuple[Timing, Any]:
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        result = jax.block_until_ready(run())
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], min(seconds[1:])), result


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.processor()
    device = jax.devices()[0].device_kind
    return f"{processor}, {os.cpu_count()} cores; JAX {jax.__version__} on {device}"
