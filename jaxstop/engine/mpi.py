"""Finding the other processes of a job under Open MPI 5, whose launcher JAX does not know.

The commands ask this for `--hosts auto`.
"""

import re
import zlib
from collections.abc import Mapping

from jaxstop.errors import InputError

_FIRST_PORT, _PORTS = 61440, 4096  # those that JAX takes under Open MPI 4


def hosts_under_open_mpi(environment: Mapping[str, str]) -> str | None:
    """Work out this process's `--hosts` value, `HOST:PORT,RANK/COUNT`, from Open MPI 5's variables.

    The result is None if Open MPI 5 did not start the process.

    Across hosts, and without `JAX_COORDINATOR_ADDRESS`, HOST is parsed from the job's name, as in
    `prterun-node1-4321@1`. That is the only host name that Open MPI gives to every process.
    """
    if "OMPI_COMM_WORLD_SIZE" not in environment or "OMPI_MCA_orte_hnp_uri" in environment:
        return None
    number, count = (environment[f"OMPI_COMM_WORLD_{name}"] for name in ("RANK", "SIZE"))
    job = environment.get("PMIX_NAMESPACE", "")
    port = environment.get("JAX_COORDINATOR_PORT", _FIRST_PORT + zlib.crc32(job.encode()) % _PORTS)
    if address := environment.get("JAX_COORDINATOR_ADDRESS"):
        return f"{address},{number}/{count}"
    if environment.get("OMPI_COMM_WORLD_LOCAL_SIZE") == count:
        return f"127.0.0.1:{port},{number}/{count}"
    host = named[1] if (named := re.fullmatch(r"[^-]+-(.+)-\d+@\d+", job)) else ""
    here = environment.get("PMIX_HOSTNAME", host)
    if not host or (number == "0" and here.partition(".")[0] != host.partition(".")[0]):
        raise InputError(
            "--hosts auto: Open MPI does not say where the first process is, unless that is where "
            "mpirun runs. Start mpirun there, or give it -x JAX_COORDINATOR_ADDRESS=HOST:PORT."
        )
    return f"{host}:{port},{number}/{count}"
