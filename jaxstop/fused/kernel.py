"""`Kernel`, the base of both back ends' compiled programs, and the way that Ctrl-C stops one.

It translates a jaxpr and judges whether it will beat XLA. `cpu.kernel` and `gpu.kernel` add the
layout, the compilation and the launch.
"""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import compress
from typing import Any

from jaxstop._util.cores import cores
from jaxstop.fused.contraction import contracted
from jaxstop.fused.graph import Node, Unsupported
from jaxstop.fused.interpreter import translate
from jaxstop.fused.schedule import needed

MOST_INDEXED = 2**31 - 2**10
# Beyond both, XLA compiles much sooner, since it does not write short arrays out.
_MOST_NODES, _MOST_NODES_AN_EQUATION = 60_000, 30
_SECONDS_BETWEEN_WAKES = 0.1  # a signal that lands on another thread does not wake the main one


class Kernel(ABC):
    """The jaxpr of one run, translated so that it can be called on many runs at once.

    Building one raises `Unsupported` if the engine cannot run the jaxpr.

    `per_run` says which of its inputs have a first axis of runs; the rest are shared. It takes any
    number of runs, and is laid out for about `runs`.
    """

    def __init__(self, traced: Any, per_run: Sequence[bool], runs: int, platform: str) -> None:
        self._traced = traced
        own = [*compress(traced.in_avals, per_run), *traced.out_avals]
        self._most_runs = MOST_INDEXED // max([1, *(x.size for x in own)])
        self._own_bytes = sum(x.size * x.dtype.itemsize for x in own)
        check_size(runs, self._most_runs)
        writes, self._constants, slow, equations = translate(traced, per_run, platform)
        nodes = contracted(needed(writes))
        self.pays = not slow and len(nodes) <= max(_MOST_NODES, _MOST_NODES_AN_EQUATION * equations)
        """Whether to expect that it beats XLA."""
        self._lay_out(nodes, runs)

    @abstractmethod
    def _lay_out(self, nodes: list[Node], runs: int) -> None:
        """Decide how the runs are placed on the machine, and print the LLVM IR."""

    @abstractmethod
    def compile(self) -> None:
        """Compile the kernel. This is the costly step, so a caller may first look at `pays`."""

    @abstractmethod
    def bytes_needed(self, runs: int) -> int:
        """Return the bytes that so many runs need, for their own arrays and for scratch."""

    @abstractmethod
    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[Any]:
        """Run the kernel, and return the jaxpr's outputs, each with a row for each run."""


def check_size(runs: int, most_runs: int) -> None:
    """Refuse more runs than a kernel's 32-bit indices can reach."""
    if runs > most_runs:
        raise Unsupported("an array of 2³¹ entries or more")


def interruptibly(work: Callable[[], Any], stop: ctypes.c_int32, threads: int = 1) -> Any:
    """Call `work` once on each of `threads` worker threads, and return the list of results.

    The calling thread only waits, so Ctrl-C reaches it. It then sets the flag `stop`, which every
    loop of a compiled kernel polls, and waits for the workers to end.
    """
    workers: list[Future[Any]] = []
    try:
        stop.value = 0  # a second Ctrl-C may have left it raised
        workers += (_pool(os.getpid()).submit(work) for _ in range(threads))
        while wait(workers, _SECONDS_BETWEEN_WAKES).not_done:
            pass
        return [worker.result() for worker in workers]
    finally:
        stop.value = 1
        wait([worker for worker in workers if not worker.cancel()])
        stop.value = 0  # for a launch by any other way


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Return the thread pool that runs kernels, one per process id so a forked child has its own.

    It is reused, because new threads share one core for their first milliseconds.
    """
    return ThreadPoolExecutor(cores())
