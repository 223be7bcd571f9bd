"""Where a command runs: its engine, its memory and other hosts."""

import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from jaxstop.errors import InputError

HostsOption = Annotated[
    str | None,
    typer.Option(
        metavar="auto|HOST:PORT,I/N",
        help="Join other processes: found by Slurm or MPI, or as number I (from 0) of N, where "
        "the first listens at HOST:PORT.",
    ),
]


class Engine(StrEnum):
    auto = "auto"
    fused = "fused"
    xla = "xla"


EngineOption = Annotated[
    Engine, typer.Option(help="What runs it. On a CPU, auto takes fused wherever that pays.")
]
MemoryOption = Annotated[
    float | None,
    typer.Option(
        metavar="GB", help="The most for a batch on a device.  [default: 2, or half a GPU]"
    ),
]


def join_hosts(hosts: str | None) -> bool:
    """Whether this is the first process, which speaks for them all."""
    if hosts is None:
        return True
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
    try:
        if hosts == "auto":
            jax.distributed.initialize()
        else:
            local = address.startswith(("127.", "localhost:"))  # then no other host may connect
            jax.distributed.initialize(
                address,
                int(count),
                int(number),
                cluster_detection_method="deactivate",
                coordinator_bind_address=address if local else None,
            )
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"--hosts {hosts}: {error} Start it under Slurm or MPI, or give HOST:PORT,I/N."
        ) from None
    return jax.process_index() == 0
