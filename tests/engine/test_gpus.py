"""Which GPUs each process takes, in the environments that schedulers give."""

import os
import sys

import jax
import pytest

from jaxstop.cli.backend import join_hosts
from jaxstop.errors import InputError

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_ON_NODE": "4"}


@pytest.fixture
def take(monkeypatch):
    """The GPUs that JAX is told to use. Nothing is joined."""
    told = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: told.append(given))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    monkeypatch.setattr(os, "dup2", lambda *_: None)

    def run(environment, hosts="auto"):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", environment)
            join_hosts(hosts)
        return told[-1]["local_device_ids"]

    return run


def slurm(tasks, task, node=0):
    ids = {"SLURM_LOCALID": str(task), "SLURM_NODEID": str(node)}
    return {"SLURM_STEP_TASKS_PER_NODE": tasks, **ids}


@pytest.mark.parametrize(
    ("tasks", "shown", "shares"),
    [
        ("4(x2)", FOUR, [[0], [1], [2], [3]]),
        ("1(x2)", FOUR, [[0, 1, 2, 3]]),
        ("2(x2)", FOUR, [[0, 1], [2, 3]]),
        ("4", FOUR | {"CUDA_VISIBLE_DEVICES": "2"}, [[0]] * 4),
        ("4", {"CUDA_VISIBLE_DEVICES": "0"}, [[0]] * 4),
        ("2", {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "gres/gpu:2"}, [[0, 1]] * 2),
        ("2", {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, [None] * 2),
    ],
)
def test_slurms_usual_layouts_use_every_gpu_once(take, caplog, tasks, shown, shares):
    assert [take(shown | slurm(tasks, task)) for task in range(len(shares))] == shares
    assert not caplog.text


@pytest.mark.parametrize(
    ("environment", "share", "warning"),
    [
        (FOUR | slurm("4(x2),3", 0, node=2), [0], "GPU(s) 3 are idle"),
        (FOUR | slurm("2", 0) | {"CUDA_VISIBLE_DEVICES": "1"}, [0], "2 of this host's 4 GPUs"),
        (FOUR | slurm("8", 0), [0], "8 processes share"),
    ],
)
def test_other_layouts_are_pointed_out(take, caplog, environment, share, warning):
    assert take(environment) == share
    assert warning in caplog.text


def test_mpi_and_processes_started_by_hand_share_too(take):
    mpi = {"OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
    assert take(FOUR | mpi) == take(FOUR, "127.0.0.1:1,1/2") == [2, 3]
    assert take(FOUR | {"JAX_LOCAL_DEVICE_IDS": "3"}) is None


def open_mpi_5(rank, host, on_this_host):
    return {
        "OMPI_COMM_WORLD_SIZE": "4",
        "OMPI_COMM_WORLD_RANK": str(rank),
        "OMPI_COMM_WORLD_LOCAL_SIZE": str(on_this_host),
        "OMPI_COMM_WORLD_LOCAL_RANK": str(rank % on_this_host),
        "PMIX_NAMESPACE": "prterun-gpu-node-1-22552@1",
        "PMIX_HOSTNAME": host,
        "PMIX_SERVER_URI4": "prterun-gpu-node-1-22552@0.0;tcp4://127.0.0.1:58559",
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
    }


def test_open_mpi_5_is_found(take, monkeypatch):
    assert take(open_mpi_5(3, "gpu-node-2", 2)) == [2, 3]
    told = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **_: told.append(given))
    for rank, host, on_this_host in [(0, "gpu-node-1", 2), (3, "gpu-node-2", 2), (1, "other", 4)]:
        take(open_mpi_5(rank, host, on_this_host))
    port = told[0][0].rpartition(":")[2]
    first = f"gpu-node-1:{port}"
    assert told == [(first, 4, 0), (first, 4, 3), (f"127.0.0.1:{port}", 4, 1)]
    with pytest.raises(InputError, match="JAX_COORDINATOR_ADDRESS"):
        take(open_mpi_5(0, "gpu-node-2", 2))
    take(open_mpi_5(0, "gpu-node-2", 2) | {"JAX_COORDINATOR_ADDRESS": "gpu-node-2:8476"})
    assert told[-1] == ("gpu-node-2:8476", 4, 0)
