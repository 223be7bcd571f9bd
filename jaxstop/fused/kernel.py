"""A compiled run, and the threads that take many through it."""

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from jaxstop._cores import cores
from jaxstop.fused import machine
from jaxstop.fused.arrays import entry_type, from_memory, stored_type, to_memory
from jaxstop.fused.emitter import CACHE_LINE
from jaxstop.fused.graph import Unsupported
from jaxstop.fused.interpreter import translate
from jaxstop.fused.lanes import choose_lanes
from jaxstop.fused.printer import print_kernel
from jaxstop.fused.schedule import needed

_SHARES_A_THREAD = 16  # so that a thread that is held up delays the rest little
_MOST_INDEXED = 2**31 - 2**10
# Beyond both, XLA compiles much sooner, since it does not write short arrays out.
_MOST_NODES, _MOST_NODES_AN_EQUATION = 60_000, 30


class Kernel:
    """A jaxpr for one run, to be called on many. It raises `Unsupported` if it cannot be.

    `per_run` says which of its inputs have a first axis of runs; the rest are shared. It takes any
    number of runs, and is laid out for about `runs`.
    """

    def __init__(self, traced: Any, per_run: Sequence[bool], runs: int) -> None:
        self._traced, self._processor = traced, machine.host()
        own = [*compress(traced.in_avals, per_run), *traced.out_avals]
        self._most_runs = _MOST_INDEXED // max([1, *(x.size for x in own)])
        self._check_size(runs)
        writes, self._constants, slow, equations = translate(traced, per_run)
        nodes = needed(writes)
        self.pays = not slow and len(nodes) <= max(_MOST_NODES, _MOST_NODES_AN_EQUATION * equations)
        """Whether to expect that it beats XLA."""
        self.lanes = choose_lanes(nodes, runs, self._processor.lanes)
        self.source = print_kernel(nodes, self.lanes, self._processor.architecture)
        if self.source.scratch_bytes > 4 * _MOST_INDEXED:
            raise Unsupported(f"a need for {self.source.scratch_bytes / 1e9:.0f} GB on each core")

    def compile(self) -> None:
        """The costly step, which a caller may decide against once it has seen the figures."""
        self._function = machine.load(self.source.text, self._processor)

    def bytes_needed(self, runs: int) -> int:
        """What the threads' scratch memory and the results take."""
        threads = min(cores(), -(-runs // self.lanes.runs))
        results = sum(x.size * x.dtype.itemsize for x in self._traced.out_avals)
        return threads * self.source.scratch_bytes + runs * results

    def __call__(self, runs: int, inputs: Sequence[Any]) -> list[Any]:
        self._check_size(runs)
        in_avals, out_avals = self._traced.in_avals, self._traced.out_avals
        given = [to_memory(x, aval.dtype) for x, aval in zip(inputs, in_avals, strict=True)]
        outputs = [np.empty((runs, *x.shape), stored_type(entry_type(x.dtype))) for x in out_avals]
        if runs:
            self._share_out(runs, [*given, *outputs, *self._constants])
        return [from_memory(x, aval.dtype) for x, aval in zip(outputs, out_avals, strict=True)]

    def _check_size(self, runs: int) -> None:
        if runs > self._most_runs:
            raise Unsupported("an array of 2³¹ entries or more")

    def _share_out(self, runs: int, arrays: list[np.ndarray]) -> None:
        vectors = -(-runs // self.lanes.runs)
        threads = min(cores(), vectors)
        share = self.lanes.runs * -(-vectors // (threads * _SHARES_A_THREAD))
        firsts, stop = iter(range(0, runs, share)), ctypes.c_int32(0)

        def work() -> None:
            addresses = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
            scratch = np.empty(self.source.scratch_bytes + CACHE_LINE, np.uint8)
            aligned = scratch.ctypes.data + -scratch.ctypes.data % CACHE_LINE
            while not stop and (first := next(firsts, None)) is not None:
                end = min(first + share, runs)
                self._function(addresses, aligned, ctypes.addressof(stop), first, end)

        # This thread only waits, so that Ctrl-C can reach it.
        workers: list[Future[None]] = []
        try:
            workers += (_pool(os.getpid()).submit(work) for _ in range(threads))
            for worker in workers:
                worker.result()
        finally:
            stop.value = 1
            wait([worker for worker in workers if not worker.cancel()])


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Kept, because new threads share one core for their first milliseconds. A fork has its own."""
    return ThreadPoolExecutor(cores())
