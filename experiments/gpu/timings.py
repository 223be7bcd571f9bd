"""The fused engine, XLA and hand-written CUDA on the same work. Sizes are divided by `shrink`."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import workloads
from gradient_ascent import policy, problem
from timing import Timing, measure, require_agreement

import jaxstop

ENGINES = ("fused", "xla")
LIMIT = Path(__file__).parents[1] / "bench/limit.cu"
SWEEPS = ("`toy_dga.toml`", "a table of 40 stages", "CE-DGA on the faces")

true_rates = jax.jit(jax.vmap(partial(problem.exact_rate, policy)))


class Race(NamedTuple):
    work: str
    fused: Timing
    xla: Timing
    goal: str
    limit_s: float | None = None


def races(folder: Path, shrink: int) -> Iterator[Race]:
    limit = _hand_written(folder)

    def baseline(engine: str) -> Callable[[], Any]:
        key, policies = jax.random.key(0), 10**6 // shrink
        draw = partial(jaxstop.random_baseline, problem, policy, key, engine=engine)
        return lambda: draw(policies=policies).mean

    fused, xla, mean = _race("the baseline", baseline, repeats=9)
    _require_like_limit(limit, "mean", mean, within=0.01)
    yield Race("the baseline", fused, xla, "2 ms; 1.5× of `limit.cu`", limit.get("baseline_s"))

    for work, (run, arguments) in workloads.trainings(shrink).items():
        is_figure_2 = work == "Figure 2"
        score = true_rates if is_figure_2 else np.asarray
        fused, xla, scores = _race(work, partial(_mapped, run, arguments), repeats=3, score=score)
        if is_figure_2:
            _require_like_limit(limit, "median", np.median(scores), within=0.1)
            yield Race(work, fused, xla, "10×; 1.5× of `limit.cu`", limit.get("training_s"))
        else:
            yield Race(work, fused, xla, "5×")

    specs = workloads.sweeps(folder, shrink)
    for work in SWEEPS:
        fused, xla, _ = _race(work, partial(_swept, specs[work]), repeats=2)
        yield Race(work, fused, xla, "3×")


def _mapped(run: Callable[..., Any], arguments: tuple[Any, ...], engine: str) -> Callable[[], Any]:
    return partial(jaxstop.map_runs(run, engine=engine), *arguments)


def _swept(spec: dict[str, Any], engine: str) -> Callable[[], Any]:
    groups = workloads.groups(spec, engine)
    return lambda: np.concatenate([group.objectives() for group in groups])


def _race(
    work: str, on: Callable[[str], Any], repeats: int, score: Callable[..., Any] = np.asarray
) -> tuple[Timing, Timing, Any]:
    """Both timings, and the fused engine's scores."""
    (fused, ours), (xla, theirs) = (measure(on(engine), repeats) for engine in ENGINES)
    ours, theirs = score(ours), score(theirs)
    size = np.abs(theirs).mean() * 100  # so that the check allows for rounding at any scale
    require_agreement(f"On {work}, XLA", ours / size, theirs / size)
    return fused, xla, ours


def _hand_written(folder: Path) -> dict[str, float]:
    """What `limit.cu` prints, where there is a card and NVIDIA's compiler."""
    if jax.default_backend() == "cpu" or not shutil.which("nvcc"):
        return {}
    flags = "-O3", "-arch=native", "--use_fast_math"
    subprocess.run(["nvcc", *flags, LIMIT, "-o", folder / "limit"], check=True)
    return json.loads(subprocess.check_output(folder / "limit"))


def _require_like_limit(limit: dict[str, float], name: str, ours: Any, within: float) -> None:
    """It draws other numbers, so only its summaries can agree."""
    if limit and not abs(limit[name] - ours) <= within:
        sys.exit(f"limit.cu and jaxstop disagree on a {name}: {limit[name]} and {ours:.4f}.")
