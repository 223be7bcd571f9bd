"""Running a GPU kernel on CPU threads, with real barriers, so that it can be tested with no card.

Setting `JAXSTOP_EMULATE_GPU=1` selects it.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_void_p
from threading import Lock, Thread

from jaxstop.fused import llvm
from jaxstop.fused.gpu.device import Device, GpuSource, Launch
from jaxstop.fused.graph import DeviceFailure
from jaxstop.fused.instructions import FLUSH_DENORMALS

_MOST_RUNS_IN_TEAMS = 8  # since a barrier takes a tenth of a millisecond here

# One block runs at a time, because all have the same shared memory. Each thread takes its place in
# every block in turn.
_ON_A_CPU = """
attributes #0 = {{ nounwind "no-builtins" }}
declare i32 @pthread_barrier_wait(ptr)
@crew = internal global ptr null
define internal void @barrier() #0 {{
    %crew = load atomic ptr, ptr @crew monotonic, align 8
    call i32 @pthread_barrier_wait(ptr %crew)
    ret void
}}
define internal float @divide(float %x, float %y) #0 {{
    %quotient = fdiv float %x, %y
    ret float %quotient
}}
define internal float @root(float %x) #0 {{
    %root = call float @llvm.sqrt(float %x)
    ret float %root
}}
define void @kernel(ptr %crew, i32 %thread, i32 %blocks, {parameters}) #0 {{
entry:
    store atomic ptr %crew, ptr @crew monotonic, align 8
    {flush}
    br label %top
top:
    %block = phi i32 [0, %entry], [%next, %top]
    call void @team(i32 %thread, i32 %block, i32 %blocks, {parameters})
    %next = add i32 %block, 1
    %more = icmp ult i32 %next, %blocks
    br i1 %more, label %top, label %exit
exit:
    {restore}
    ret void
}}
"""


class Emulator(Device):
    """A `Device` that runs a kernel's blocks in turn, with a CPU thread for each GPU thread."""

    platform, warps, is_real = "cpu", 1, False

    def __init__(self) -> None:
        super().__init__()
        if sys.platform != "linux":
            raise DeviceFailure("a system other than Linux, which alone can emulate a GPU")
        self._processor, self.stop = llvm.host(), c_int32()
        self.description = f"CPU threads on {self._processor.name}"

    def widths(self, runs: int) -> Sequence[int]:
        return super().widths(runs) if runs <= _MOST_RUNS_IN_TEAMS else [1]

    def load(self, source: GpuSource) -> Launch:
        flush, restore = FLUSH_DENORMALS[self._processor.architecture]
        text = source.text.replace("@libm.", "@") + _ON_A_CPU.format(
            parameters=source.parameters(), flush=flush, restore=restore
        )
        signature = ctypes.CFUNCTYPE(
            None, c_void_p, *[c_int32] * 3, *[c_void_p] * (source.arrays + 2)
        )
        function = llvm.load(text, self._processor, signature, fully=True)
        libc, one_device = ctypes.CDLL(None), Lock()

        def launch(blocks: int, runs: int, arrays: Sequence[int], _: Callable[[], int]) -> None:
            barrier = (ctypes.c_int64 * 16)()
            libc.pthread_barrier_init(barrier, None, source.threads)
            rest = blocks, runs, ctypes.addressof(self.stop), *arrays
            crew = [
                Thread(target=function, args=(barrier, n, *rest)) for n in range(source.threads)
            ]
            with one_device:
                for thread in crew:
                    thread.start()
                for thread in crew:
                    thread.join()

        return launch
