"""The flags that say where a command runs: its engine, its memory and other hosts."""

import logging
import os
import platform
import sys
from enum import StrEnum
from typing import Annotated

import typer

from jaxstop.engine.gpus import LocalRank, place_on_host, share_of_gpus, visible_gpus
from jaxstop.engine.mpi import hosts_under_open_mpi
from jaxstop.errors import InputError

_SIZES = "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE"

logger = logging.getLogger(__name__)

HostsOption = Annotated[
    str | None,
    typer.Option(
        metavar="auto|HOST:PORT,I/N",
        help="Join other processes: found by Slurm or MPI, or as number I (from 0) of N, where "
        "the first listens at HOST:PORT.",
    ),
]


class Engine(StrEnum):
    """The values of --engine."""

    auto = "auto"
    fused = "fused"
    xla = "xla"


EngineOption = Annotated[
    Engine, typer.Option(help="What runs it. auto takes fused wherever that pays.")
]
MemoryOption = Annotated[
    float | None,
    typer.Option(
        metavar="GB", help="The most for a batch on a device.  [default: 2, or half a GPU]"
    ),
]


def join_hosts(hosts: str | None) -> bool:
    """Join the multi-process JAX job that --hosts describes, if any.

    It returns whether this is the job's first process, the one that should print results.
    """
    if hosts is None:
        if any(int(os.environ.get(size, 1)) > 1 for size in _SIZES):
            logger.warning("Each of this job's tasks does all the work alone. Give --hosts auto.")
        return True
    if hosts == "auto":
        hosts = hosts_under_open_mpi(os.environ) or hosts
    address, _, place = hosts.partition(",")
    number, _, count = place.partition("/")
    port = address.rpartition(":")[2] if ":" in address else ""
    if hosts != "auto" and not (
        all(part.isdecimal() for part in (port, number, count))
        and int(number) < int(count)
        and int(port) < 2**16
    ):
        raise InputError(
            f"--hosts {hosts!r}: give auto, or as in node1:8476,0/4 for the first of 4."
        )

    import jax

    # JAX's network library greets on the standard output, which must hold only the result.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
    local = address.startswith(("127.", "localhost:"))  # then no other host may connect
    gpus = None
    if visible := visible_gpus():
        own_place = LocalRank(int(number), int(count)) if local else place_on_host(os.environ)
        gpus = _own_gpus(visible, own_place or LocalRank(0, 1))
        # Only the first process writes that cache. If it alone finds an entry there, the others
        # wait for ever for its share of the autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
    try:
        if hosts == "auto":
            jax.distributed.initialize(local_device_ids=gpus)
        else:
            jax.distributed.initialize(
                address,
                int(count),
                int(number),
                local_device_ids=gpus,
                cluster_detection_method="deactivate",
                coordinator_bind_address=address if local else None,
            )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"--hosts {hosts}: {error} Start it under Slurm or MPI, or give HOST:PORT,I/N."
        ) from None
    return jax.process_index() == 0


def _own_gpus(visible: list[str], place: LocalRank) -> list[int] | None:
    """Choose this process's share of its host's `visible` GPUs, or None if the user has set that.

    Left alone, JAX would take one under Slurm, and all of them otherwise.
    """
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    share = share_of_gpus(visible, place, os.environ)
    if share.warning and place.number == 0:
        logger.warning("%s: %s", platform.node(), share.warning)
    return share.gpus
