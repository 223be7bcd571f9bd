"""`jaxstop devices`: show what JAX and the fused engine can run on."""

import os
from collections import Counter

from jaxstop.cli.backend import HostsOption, join_hosts
from jaxstop.cli.console import JsonFlag, print_json
from jaxstop.engine.gpus import installed_gpus

_RUNS_ON = {
    "cpu": "The fused engine runs on the CPU.",
    "gpu": "The fused engine runs on the GPU, where it has given XLA's answers in a trial.",
    "emulated gpu": "The fused engine runs a GPU's kernels on CPU threads, which is for tests.",
}


def devices(hosts: HostsOption = None, as_json: JsonFlag = False) -> None:
    """Show the devices that JAX can use, any GPU that it cannot, and the fused engine's verdict."""
    speaks = join_hosts(hosts)

    import jax

    try:
        found, failure = jax.devices(), ""
    except (RuntimeError, AssertionError) as error:
        found, failure = [], f"JAX could not start: {str(error) or 'see JAX_PLATFORMS.'} "
    unused = [] if any(each.platform == "gpu" for each in found) else installed_gpus()
    warning = (failure + (_advice(unused) if unused else "")).strip() or None
    fused, reason = _fused_engine() if found else (None, "JAX could not start.")
    if not speaks:
        return
    if as_json:
        listed = [
            {"platform": d.platform, "kind": d.device_kind, "process": d.process_index}
            for d in found
        ]
        report = {"devices": listed, "unused_gpus": unused, "warning": warning}
        print_json({"jax": jax.__version__, **report, "fused": fused, "fused_reason": reason})
        return
    print(f"JAX {jax.__version__}")
    for (process, kind), count in Counter((d.process_index, d.device_kind) for d in found).items():
        print(f"  {count} × {kind}" + (f", in process {process}" if hosts else ""))
    if found:
        print(reason or _RUNS_ON[str(fused)])
    if warning:
        print(f"\n{warning}")


def _fused_engine() -> tuple[str | None, str | None]:
    """Return the name of the fused engine's back end, or else the reason that it has none."""
    from jaxstop._util.backend import backend
    from jaxstop.engine.fused_runs import gpu
    from jaxstop.fused import Unsupported

    try:
        gpu()
    except Unsupported as obstacle:
        return None, f"The fused engine cannot run here, because of {obstacle}. XLA takes its work."
    return backend().name, None


def _advice(gpus: list[str]) -> str:
    """Say why JAX may be unable to use the GPUs that are installed, and what to do."""
    remedy = "Run `pip install 'jax[cuda13]'`, or cuda12 for a driver before version 580."
    if platforms := os.environ.get("JAX_PLATFORMS"):
        remedy = f"JAX_PLATFORMS is {platforms!r}. If that is not the cause: {remedy}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        remedy = "CUDA_VISIBLE_DEVICES hides it."
    return f"There is a GPU here ({gpus[0]}), but JAX cannot use it. {remedy}"
