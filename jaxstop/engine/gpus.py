"""Finding this host's GPUs, and dividing them among the processes that run on it.

The commands use this under Slurm or Open MPI. It reads only the environment and `nvidia-smi`, so it
works before JAX has started.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple


class LocalRank(NamedTuple):
    """A process's rank among those on its host, counted from 0, and how many of them there are."""

    number: int
    processes: int


class Share(NamedTuple):
    """The GPUs that one process should use, with a warning if any GPU is idle or shared."""

    gpus: list[int]
    """Numbered among those that this process can see."""
    warning: str | None = None


def installed_gpus() -> list[str]:
    """List the names of this host's GPUs from `nvidia-smi`, or none if that is missing or fails."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    try:
        command = [program, "--query-gpu=name", "--format=csv,noheader"]
        listing = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listing.stdout.strip().splitlines()


def visible_gpus() -> list[str]:
    """List the GPUs that this process may see, by their identifiers in `CUDA_VISIBLE_DEVICES`."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(map(str, range(len(installed_gpus()))))
    return [name for name in listed.split(",") if name.strip() not in ("", "-1", "NoDevFiles")]


def place_on_host(environment: Mapping[str, str]) -> LocalRank | None:
    """Read this process's rank on its host from Open MPI's or Slurm's variables, if either is set.

    Slurm compresses the counts of tasks by host: `4(x3),2` means three hosts with 4, and one with
    2.
    """
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return LocalRank(
            *(int(environment[f"OMPI_COMM_WORLD_LOCAL_{x}"]) for x in ("RANK", "SIZE"))
        )
    if "SLURM_STEP_TASKS_PER_NODE" not in environment:
        return None
    spans = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(tasks) for tasks, hosts in spans for _ in range(int(hosts or 1))]
    return LocalRank(int(environment["SLURM_LOCALID"]), counts[int(environment["SLURM_NODEID"])])


def share_of_gpus(visible: list[str], place: LocalRank, environment: Mapping[str, str]) -> Share:
    """Choose this process's even share of the visible GPUs.

    If the scheduler has already shown each process only its own, it takes all that it can see.
    """
    number, processes = place
    on_host = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    bound = "SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get(
        "SLURM_TRES_PER_TASK", ""
    )
    if bound or on_host > len(visible) or processes > len(visible) > on_host:
        idle = on_host - processes * len(visible)
        warning = f"{idle} of this host's {on_host} GPUs are given to no process, and are idle."
        return Share(list(range(len(visible))), warning if idle > 0 else None)
    advice = "Start a process for each GPU, or one for each host."
    if processes > len(visible):
        return Share(
            [number % len(visible)], f"{processes} processes share this host's GPUs. {advice}"
        )
    each = len(visible) // processes
    unused = ", ".join(visible[each * processes :])
    warning = f"This host's GPU(s) {unused} are idle. {advice}"
    return Share(list(range(number * each, (number + 1) * each)), warning if unused else None)
