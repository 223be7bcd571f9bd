"""Assemble the fused engine's hot kernels for three cards, with none, and hold each to a budget."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

sys.path.append(str(Path(__file__).parents[1] / "bench"))

import card
import jax
import numpy as np
import workloads
from hlo import Program

import jaxstop
from jaxstop.engine import fused_runs
from jaxstop.fitting.families import LOGISTIC, SMALL_MLP
from jaxstop.fused.gpu.device import GpuSource
from jaxstop.fused.gpu.ptx import libdevice, to_ptx

CAPABILITIES = (80, 90, 100)
Work = Callable[[], Any]


class Needs(NamedTuple):
    """Of the launch as XLA compiles it, and then the most on any of the cards."""

    kernels: int
    megabytes: float
    registers: int
    spills: int
    """Bytes for each thread, as is the stack."""
    stack: int


USUAL = Needs(kernels=1, megabytes=200, registers=255, spills=0, stack=2100)
BUDGETS = {
    "the baseline": USUAL._replace(megabytes=20, registers=168, stack=0),
    "Figure 2": USUAL._replace(megabytes=25, registers=192, stack=256),  # so nothing for each step
    "`toy_dga.toml`": USUAL._replace(spills=128),
    "the default sweep": USUAL._replace(spills=128),
    "the table, an MLP by stage": Needs(1, 1200, 255, 8000, 6000),
    "a simulator with a matrix": USUAL._replace(megabytes=1200),
    "CE-DGA on the faces": Needs(1, 1200, 255, 1500, 3500),
    "`fit`'s MLP": USUAL._replace(spills=2500),
}


class Fused(BaseException):
    """Ends a work once it has been laid out, with that and its arguments."""


def laid_out(work: Work) -> tuple[Any, ...]:
    begin = fused_runs.FusedRuns.__init__

    def begin_and_stop(fused: Any, function: Any, shared: Any, batch: Any, *rest: Any) -> None:
        begin(fused, function, shared, batch, *rest)
        raise Fused(fused, shared, batch)

    try:
        with patch.object(fused_runs.FusedRuns, "__init__", begin_and_stop):
            work()
    except Fused as stopped:
        return stopped.args
    sys.exit("The fused engine refused a hot program.")


def assembled(source: GpuSource, capability: int) -> list[int]:
    """Its registers, spills and stack, as `ptxas` reports them."""
    ptxas = str(libdevice().parents[2] / "bin/ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(to_ptx(source, capability))
        command = [ptxas, "-v", f"-arch=sm_{capability}", "kernel.ptx"]
        report = subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)
    kinds = "registers", "bytes spill stores", "bytes stack frame"
    return [max(map(int, re.findall(rf"(\d+) {kind}", report))) for kind in kinds]


def measured(work: Work, compile_for_card: Callable[..., Any]) -> tuple[Any, Needs]:
    fused, *arguments = laid_out(work)
    fused.kernel.compile()
    compiled = compile_for_card(fused.launch, *arguments)
    usage = compiled.memory_analysis()
    taken = usage.argument_size_in_bytes + usage.temp_size_in_bytes + usage.output_size_in_bytes
    on_cards = [assembled(fused.kernel.program.source, each) for each in CAPABILITIES]
    kernels = Program(compiled.as_text()).kernels()
    return fused.kernel, Needs(kernels, round(taken / 1e6), *np.max(on_cards, axis=0).tolist())


def works(folder: Path) -> Iterator[tuple[str, list[Work]]]:
    sorter, grid, key = jaxstop.MailSorter(), jaxstop.SigmoidGrid(), jax.random.key(0)
    yield "the baseline", [partial(jaxstop.random_baseline, sorter, grid, key)]
    for name, (run, arguments) in workloads.trainings().items():
        yield name, [partial(jaxstop.map_runs(run), *arguments)]
    for name, spec in workloads.sweeps(folder).items():
        yield name, [group.compile for group in workloads.groups(spec, "auto")]
    yield "`fit`'s logistic", [partial(workloads.learn, LOGISTIC)]
    yield "`fit`'s MLP", [partial(workloads.learn, SMALL_MLP)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words from the names of the programs to compile")
    args, failed = parser.parse_args(), []
    print(f"Assembled for sm_80, sm_90 and sm_100 from JAX {jax.__version__}, and not run.\n")
    print("| program | `auto` takes | threads a run | kernels | MB | registers | spills | stack |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, card.compiling_for_the_card() as compiler:
        for name, parts in works(Path(folder)):
            if args.only and not any(word in name for word in args.only):
                continue
            kernels, needs = zip(*(measured(work, compiler) for work in parts), strict=True)
            engines = {"fused" if each.pays else "XLA" for each in kernels}
            widths = sorted({each.program.width for each in kernels})
            most = np.max(needs, axis=0)
            cells = name, ", ".join(sorted(engines)), ", ".join(map(str, widths)), *most
            print("|", " | ".join(map(str, cells)), "|", flush=True)
            if (most > (budget := BUDGETS.get(name, USUAL))).any() or not most[0]:
                failed.append(f"{name} is over its budget, {budget}.")
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
