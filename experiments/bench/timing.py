"""What the benchmarks share: the stopwatch, and the machine's name."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np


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


class Comparison(NamedTuple):
    work: str
    peer: str
    ours: Timing
    theirs: Timing
    goal: float
    """The least speed-up wanted. 0.5 allows twice the peer's time."""
    note: str = ""

    @property
    def speed_up(self) -> float:
        return self.theirs.warm_s / self.ours.warm_s


def require_agreement(peer: str, ours: Any, theirs: Any) -> None:
    """Stop unless paired results have the same mean, within five standard errors."""
    gap = np.asarray(theirs, float) - np.asarray(ours, float)
    if not abs(gap.mean()) <= 5 * gap.std() / np.sqrt(gap.size) + 1e-6:
        sys.exit(f"{peer} and jaxstop disagree: their results differ by {gap.mean():.4f}.")


class Process(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def python_process(*arguments: object, cache: str = "") -> Process:
    """A whole process, with this folder for compiled code, or with none."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Process(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9, output)
