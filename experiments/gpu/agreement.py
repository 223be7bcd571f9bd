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
from jaxstop.sweep import checkpoint

TOLERANCE = 2e-4  # of a result's largest entry. TF32 would miss it, as it keeps three digits.


def results(folder: Path) -> dict[str, Any]:
    """All are smooth in their inputs, or means of many episodes, so rounding moves them little."""
    key, sorter = jax.random.key(0), jaxstop.MailSorter()
    baseline = jaxstop.random_baseline(
        sorter, jaxstop.SigmoidGrid(), key, policies=20_000, engine="xla"
    )
    table = jaxstop.Table(workloads.votes(200), overhead=1e4)
    responses = jaxstop.load_responses(workloads.faces_spec(folder, 200)["problem"]["path"])

    def gradient(problem: Any, policy: Any) -> jax.Array:
        value = jaxstop.value_function(problem, policy, episodes=512)
        return ravel_pytree(jax.jit(jax.grad(value))(jaxstop.random_params(policy, key), key))[0]

    spec = workloads.table_spec(folder, seeds=8, optimizer={"steps": 20}, score={"hard": False})
    jaxstop.run_sweep(spec, folder / "agreement", engine="xla")
    return {
        "the baseline's mean": np.array(baseline.mean),
        "a gradient on a table": gradient(table, jaxstop.MLP(6, stages=40)),
        "a gradient on a cascade": gradient(jaxstop.CascadeProblem(responses), jaxstop.Band(22, 2)),
        "a gradient of 64 bins": gradient(sorter, jaxstop.SigmoidGrid(bins=64)),
        "a gradient on a simulator": gradient(workloads.drifting_walk(), jaxstop.Logistic(2)),
        "a sweep's scores": csv.read_csv(folder / "agreement/results.csv")["objective"].to_numpy(),
    }


def gap(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def sweep(folder: Path, out: str, *, die_half_way: bool = False) -> tuple[float, list[bytes]]:
    """The first share of progress that it reported, and its tables."""
    shares = []

    def progress(share: float) -> None:
        shares.append(share)
        if die_half_way and share >= 0.5:
            os._exit(0)

    spec = {
        "seeds": 32,
        "problem": {"kind": "table", "path": str(folder / "votes.parquet"), "overhead": 1e4},
        "policy": {"kind": "mlp", "per_stage": True, "width": 4},
        "optimizer": {"steps": 200, "batch": 16},
    }
    with patch.multiple(checkpoint, SECONDS_BETWEEN_SAVES=0, SECONDS_BEFORE_PROGRESS=0):
        jaxstop.run_sweep(spec, folder / out, engine="xla", progress=progress)
    return shares[0], [(folder / out / name).read_bytes() for name in ("results.csv", "curves.csv")]
