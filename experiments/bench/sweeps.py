"""`toy_dga.toml` beside a loop over one jitted run, and `toy_tune.toml` beside plain Optuna."""

import argparse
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
import optuna
from timing import python_process, require_agreement

import jaxstop

SPECS = Path(__file__).parent.parent / "sweeps"
LOOPED_SHARE = 10  # the loop's time is that of every tenth run, times ten
TARGETS = (0.1433, 0.1435)  # the best with the paper's bins; near 0.14354, the best known
SAMPLERS = {
    "Optuna, TPE": optuna.samplers.TPESampler,
    "Optuna, random": optuna.samplers.RandomSampler,
}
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


def plain_optuna(spec: dict[str, Any], sampler: Any, seed: int, target: float) -> dict[str, Any]:
    """As Optuna's tutorial has it: in memory, a trial at a time, with no pruning."""
    training = spec["optimizer"]

    def objective(trial: optuna.Trial) -> float:
        rate = trial.suggest_float("rate", **training["learning_rate"])
        low, high = (trial.suggest_float(end, **spec["policy"][end]) for end in ("low", "high"))
        overhead, sizes = spec["problem"]["overhead"], (training["batch"], training["steps"])
        return float(one_run(seed, overhead, rate, low, high, *sizes, False))

    def stop(study: optuna.Study, _: Any) -> None:
        if study.best_value >= target:
            study.stop()

    study = optuna.create_study(sampler=sampler(seed=seed), direction="maximize")
    study.optimize(objective, spec["tune"]["trials"], callbacks=[stop])
    return {"trials": len(study.trials), "best": {"objective": study.best_value}}


def against_optuna(folder: Path, seeds: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec = tomllib.loads((SPECS / "toy_tune.toml").read_text())
    print(
        "| target | | seconds | ratio | trials | seeds that reach it |\n|--:|---|--:|--:|--:|--:|"
    )
    for target in TARGETS:
        aimed = {**spec, "tune": {**spec["tune"], "target": target}}
        contenders = {
            "`tune`": [
                partial(jaxstop.tune, aimed, folder / f"{target}-{s}", seed=s) for s in range(seeds)
            ],
            **{
                name: [partial(plain_optuna, spec, sampler, s, target) for s in range(seeds)]
                for name, sampler in SAMPLERS.items()
            },
        }
        first = 0.0
        for name, searches in contenders.items():
            results, seconds, _ = zip(*map(timed, searches), strict=True)
            median, trials = float(np.median(seconds)), np.median([r["trials"] for r in results])
            reached, first = sum(r["best"]["objective"] >= target for r in results), first or median
            figures = f"{median:.1f} | {median / first:.1f} | {trials:.0f} | {reached} of {seeds}"
            print(f"| {target} | {name} | {figures} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="for the searches; 0 leaves them out")
    seeds = parser.parse_args().seeds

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
        if seeds:
            against_optuna(Path(folder), seeds)


if __name__ == "__main__":
    main()
