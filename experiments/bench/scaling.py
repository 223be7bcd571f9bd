"""How time and memory grow over a hundredfold range. Each size runs in a process of its own."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure
from publish import publish
from timing import machine, measure, python_process

import jaxstop

FACTORS = (1, 3, 10, 30, 100)
SMALLEST = {"policies": 100_000, "instances": 10_000, "stages": 10, "parameters": 100}
FEATURES = 8


def work(axis: str, size: int) -> Callable[[], Any]:
    """Random policies on the mail sorter, or an MLP's exact gradient on a table."""
    key = jax.random.key(0)
    if axis == "policies":
        problem, grid = jaxstop.MailSorter(), jaxstop.SigmoidGrid()
        return lambda: jaxstop.random_baseline(problem, grid, key, policies=size).mean
    sizes = SMALLEST | {axis: size}
    random, shape = np.random.default_rng(0), (sizes["instances"], sizes["stages"])
    features = random.standard_normal((*shape, FEATURES), np.float32)
    table = jaxstop.Table(jaxstop.Traces.from_arrays(features, 1.0, random.random(shape)))
    policy = jaxstop.MLP(FEATURES, width=sizes["parameters"] // (FEATURES + 2))
    params = jaxstop.random_params(policy, key)
    gradient = jax.jit(jax.grad(lambda x, on: jaxstop.rate(jaxstop.exact_sum(on, policy, x))))
    return lambda: gradient(params, table)


def one_size(axis: str, size: int) -> list[float]:
    """Warm seconds, and peak gigabytes of the process or of an accelerator."""
    process = python_process(__file__, "--only", axis, size)
    seconds, on_device = json.loads(process.output)
    return [seconds, on_device or process.peak_gb]


def plot(results: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    time, memory = figure.subplots(1, 2, sharex=True)
    for axis, (seconds, gigabytes) in results.items():
        time.loglog(FACTORS, seconds / seconds[0], marker="o", label=axis)
        memory.plot(FACTORS, gigabytes, marker="o")
    time.plot(FACTORS, FACTORS, "k:", label="in proportion")
    time.set(xlabel="size ÷ the smallest", ylabel="time ÷ the smallest's")
    memory.set(xlabel="size ÷ the smallest", ylabel="peak memory, GB", ylim=(0, None))
    time.legend(frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, metavar=("AXIS", "SIZE"), help="time one size")
    if only := parser.parse_args().only:
        timing, _ = measure(work(only[0], int(only[1])), 2)
        on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 1e9
        print(json.dumps([timing.warm_s, on_device]))
        return
    results, lines = {}, ["| | from | to | seconds | peak memory, GB |", "|---|--:|--:|--:|--:|"]
    for axis, smallest in SMALLEST.items():
        print(f"Timing more {axis}…", file=sys.stderr)
        results[axis] = np.transpose([one_size(axis, smallest * factor) for factor in FACTORS])
        spans = " | ".join(f"{each[0]:.2g} to {each[-1]:.2g}" for each in results[axis])
        lines.append(f"| {axis} | {smallest:,} | {smallest * FACTORS[-1]:,} | {spans} |")
    publish("scaling", "\n".join([f"{machine()}.\n", *lines]), plot(results))


if __name__ == "__main__":
    main()
