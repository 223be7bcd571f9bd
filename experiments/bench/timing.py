"""What the benchmarks share: the stopwatch, and the machine's name."""

import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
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
    return measure_in_turn(run, repeats=repeats)[0]


def measure_in_turn(*runs: Callable[[], Any], repeats: int) -> list[tuple[Timing, Any]]:
    """`measure` for rivals, which take turns so that a slow spell of the machine meets them all."""
    seconds, results = np.zeros((len(runs), 1 + repeats)), [None] * len(runs)
    for repeat, which in product(range(1 + repeats), range(len(runs))):
        start = time.perf_counter()
        results[which] = jax.block_until_ready(runs[which]())
        seconds[which, repeat] = time.perf_counter() - start
    timings = (Timing(each[0], each[1:].min()) for each in seconds)
    return list(zip(timings, results, strict=True))


def beside_c(
    run: Callable[[], Any], source: str, *flags: str, repeats: int, rounds: int
) -> tuple[Timing, Any, Timing, dict[str, float]]:
    """Our timing and result, then those of a C program that prints the best of its `repeats`."""
    if not shutil.which("cc"):
        sys.exit("The benchmarks need a C compiler named cc, with OpenMP.")
    with tempfile.TemporaryDirectory() as folder:
        flags = ("-O3", "-march=native", "-ffast-math", "-fopenmp", *flags)
        build = ["cc", *flags, str(Path(__file__).with_name(source)), "-lm", "-o", f"{folder}/c"]
        compiling, _ = measure(lambda: subprocess.run(build, check=True), repeats=1)
        ours, printed = [], []
        for _ in range(rounds):
            timing, result = measure(run, repeats)
            ours.append(timing)
            printed.append(json.loads(subprocess.check_output(f"{folder}/c")))
    best = min(each["run_s"] for each in printed)
    timing = Timing(ours[0].first_s, min(each.warm_s for each in ours))
    return timing, result, Timing(compiling.first_s + best, best), printed[0]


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
    goal: float | None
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
