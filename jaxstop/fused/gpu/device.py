"""`Device`: the interface of what runs a GPU kernel, and the form in which it gets one.

`card` implements it on a real GPU, and `emulator` on CPU threads.
"""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple, TypeAlias

WARP = 32
"""The threads that a card steps together."""


class GpuSource(NamedTuple):
    """A GPU kernel's LLVM IR: one function, `team`, which a real GPU and the emulator both run.

    Its int32 arguments are the thread's index, the block's index, the number of blocks and the
    number of runs. Then come the addresses of a flag that interrupts it, of its arrays, and of its
    scratch in global memory.

    The device must define the functions `barrier`, `divide` and `root`, and those of the C library,
    whose names here begin `libm.`.
    """

    text: str
    arrays: int
    threads: int
    """The number of threads in a block."""

    def parameters(self, attributes: str = "") -> str:
        """Write `team`'s parameters from the count of runs on, with `attributes` on its arrays."""
        arrays = (f"ptr {attributes} %array{number}" for number in range(self.arrays))
        return ", ".join(["i32 %runs", "ptr %stop", *arrays, "ptr %off_chip"])


Launch: TypeAlias = Callable[[int, int, Sequence[int], Callable[[], int]], None]
"""Takes the blocks, the runs, the arrays' addresses, and a function that gives XLA's stream."""


class Device(ABC):
    """The interface of a GPU or its emulator, which compiles and launches fused kernels.

    It also has the facts by which a launch is sized, such as how many warps keep it busy.
    """

    platform: str
    """XLA's name for where its arrays lie."""
    description: str
    """All that its results could depend on."""
    warps: int
    """The number of warps that it needs at once to be busy."""
    is_real = True
    """False for the emulator, which is there to test kernels, and takes even those XLA beats."""
    has_watchdog = False
    """Whether the system ends a kernel that runs for seconds, as it does on a desktop's card."""
    stop: ctypes.c_int32
    """A flag that the host writes, and that kernels read as they run."""

    def __init__(self) -> None:
        self.in_use = Lock()
        """Held from a launch to its end, so that the flag stops no other caller's kernel."""

    def widths(self, runs: int) -> Sequence[int]:
        """List the widths that a team may have, from the narrowest.

        A team wider than 256 would leave each thread under 255 registers.
        """
        return 1, 32, 64, 128, 256

    @abstractmethod
    def load(self, source: GpuSource) -> Launch:
        """Compile a kernel, and return the function that launches it, or raise `DeviceFailure`."""
