"""Results that must not depend on the device, or on an interruption."""

import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jax
import numpy as np
import workloads
from jax.flatten_util import ravel_pytree
from pyarrow import csv

import jaxstop
from jaxstop.sweep.runs import checkpoint, fused_batch

TOLERANCE = 2e-4  # of a result's largest entry. TF32 would miss it, as it keeps three digits.


def results(folder: Path, engine: str) -> dict[str, Any]:
    """All are smooth in their inputs, or means of many episodes, so rounding moves them little."""
    key, sorter = jax.random.key(0), jaxstop.MailSorter()
    baseline = jaxstop.random_baseline(
        sorter, jaxstop.SigmoidGrid(), key, policies=20_000, engine=engine
    )
    table = jaxstop.Table(workloads.votes(200), overhead=1e4)
    responses = jaxstop.load_responses(workloads.faces_spec(folder, 200)["problem"]["path"])

    def gradient(problem: Any, policy: Any) -> jax.Array:
        value = jaxstop.value_function(problem, policy, episodes=512)

        def run(key: jax.Array) -> jax.Array:
            return ravel_pytree(jax.grad(value)(jaxstop.random_params(policy, key), key))[0]

        return jaxstop.map_runs(run, engine=engine)(jax.random.split(key, 3))

    spec = workloads.table_spec(folder, seeds=8, optimizer={"steps": 20}, score={"hard": False})
    jaxstop.run_sweep(spec, out := folder / f"agreement-{engine}", engine=engine)
    return {
        "the baseline's mean": np.array(baseline.mean),
        "a gradient on a table": gradient(table, jaxstop.MLP(6, stages=40)),
        "a gradient on a cascade": gradient(jaxstop.CascadeProblem(responses), jaxstop.Band(22, 2)),
        "a gradient of 64 bins": gradient(sorter, jaxstop.SigmoidGrid(bins=64)),
        "a gradient on a simulator": gradient(workloads.drifting_walk(), jaxstop.Logistic(2)),
        "a sweep's scores": csv.read_csv(out / "results.csv")["objective"].to_numpy(),
    }


def gap(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def sweep(out: Path, engine: str, *, die_half_way: bool = False) -> tuple[float, list[bytes]]:
    """The first share of progress that it reported after its opening 0, and its tables."""
    shares = []

    def progress(share: float) -> None:
        shares.append(share)
        if die_half_way and share >= 0.5:
            os._exit(0)

    spec = {
        "seeds": 32,
        "problem": {"kind": "table", "path": str(out.with_name("votes.parquet")), "overhead": 1e4},
        "policy": {"kind": "mlp", "per_stage": True, "width": 4},
        "optimizer": {"steps": 200, "batch": 16},
    }
    with (
        patch.multiple(checkpoint, SECONDS_BETWEEN_SAVES=0, SECONDS_BEFORE_PROGRESS=0),
        patch.object(fused_batch, "SECONDS_A_STRETCH", 0),
    ):
        jaxstop.run_sweep(spec, out, engine=engine, progress=progress)
    return shares[1], [(out / name).read_bytes() for name in ("results.csv", "curves.csv")]
