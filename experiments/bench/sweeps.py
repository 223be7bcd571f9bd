"""`toy_dga.toml` beside a loop over one jitted run, and the memory that a sweep takes."""

import csv
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from timing import python_process, require_agreement

import jaxstop

SPECS = Path(__file__).parent.parent / "sweeps"
LOOPED_SHARE = 10  # the loop's time is that of every tenth run, times ten
_compiling: list[float] = []


@partial(jax.jit, static_argnames=("batch", "steps", "random_start"))
def one_run(
    seed: int,
    overhead: float,
    rate: float,
    low: float,
    high: float,
    batch: int,
    steps: int,
    random_start: bool,
) -> jax.Array:
    problem, policy = jaxstop.MailSorter(overhead), jaxstop.SigmoidGrid(low=low, high=high)
    start_key, key = jax.random.split(jax.random.key(seed))
    start = jaxstop.random_params(policy, start_key) if random_start else policy.prior().mean
    value = jaxstop.value_function(problem, policy, jaxstop.rate, jaxstop.score_function, batch)
    params, _ = jaxstop.train(jaxstop.dga(value, optax.adam(rate)), start, key, steps)
    return problem.exact_rate(jaxstop.Hard(policy), params)


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Its result, its seconds without compilation, and those of the compilation."""
    _compiling.clear()
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start - sum(_compiling), sum(_compiling)


def against_a_loop(folder: Path) -> None:
    spec = SPECS / "toy_dga.toml"
    steps = tomllib.loads(spec.read_text())["optimizer"]["steps"]
    _, ours, compiling = timed(partial(jaxstop.run_sweep, spec, folder))
    with open(folder / "results.csv") as file:
        runs = list(csv.DictReader(file))
    sample = [runs[i] for i in np.random.default_rng(0).permutation(len(runs))[::LOOPED_SHARE]]

    def loop(rows: list[dict[str, str]]) -> list[float]:
        keys = ("problem.overhead", "optimizer.learning_rate", "optimizer.batch")
        settings = ([float(row[key]) for key in keys] for row in rows)
        return [
            float(one_run(seed, overhead, rate, 0.0, 1.0, int(batch), steps, True))
            for seed, (overhead, rate, batch) in enumerate(settings)
        ]

    _, _, their_compiling = timed(partial(loop, sample[:50]))
    scores, theirs, _ = timed(partial(loop, sample))
    require_agreement(
        "The loop", np.log([float(row["objective"]) for row in sample]), np.log(scores)
    )
    theirs *= len(runs) / len(sample)
    print(f"| {len(runs):,} runs | seconds | ratio | compilation, s |\n|---|--:|--:|--:|")
    print(f"| `run_sweep`, with its files and plots | {ours:.1f} | 1.0 | {compiling:.1f} |")
    figures = f"{theirs:.1f} | {theirs / ours:.1f} | {their_compiling:.1f}"
    print(f"| a loop over one jitted run | {figures} |\n")


def memory(folder: Path) -> None:
    print("| runs | peak memory, GB |\n|--:|--:|")
    for runs in (1000, 100_000):
        rates = f"{{ low = 0.01, high = 1, points = {runs // 10} }}"
        (spec := folder / "spec.toml").write_text(
            f"seeds = 10\n[optimizer]\nsteps = 50\nbatch = 16\nlearning_rate = {rates}"
        )
        process = python_process("-m", "jaxstop", "sweep", spec, "--out", folder / str(runs))
        print(f"| {runs:,} | {process.peak_gb:.2f} |")
    print()


def main() -> None:
    def note(event: str, duration_secs: float, **kwargs: str | int) -> None:
        if event.endswith("backend_compile_duration"):
            _compiling.append(duration_secs)

    def note_fused(event: str, start_time: float, end_time: float, **kwargs: str | int) -> None:
        if event == "/jaxstop/compile":
            _compiling.append(end_time - start_time)

    jax.monitoring.register_event_duration_secs_listener(note)
    jax.monitoring.register_event_time_span_listener(note_fused)
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder))  # first: a child's peak counts its parent's size when it began
        against_a_loop(Path(folder, "sweep"))


if __name__ == "__main__":
    main()
