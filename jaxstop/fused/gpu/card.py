"""`Card`: an NVIDIA GPU, on which kernels are loaded and launched through the CUDA driver.

JAX owns the card's memory and its streams. `verdict` makes the one `Card` that a process uses.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int32, c_size_t, c_void_p
from typing import Any

from jaxstop.fused.gpu.device import Device, GpuSource, Launch
from jaxstop.fused.gpu.ptx import to_ptx
from jaxstop.fused.graph import DeviceFailure

# From cuda.h.
_MULTIPROCESSORS, _HAS_WATCHDOG, _MAJOR, _MINOR = 16, 17, 75, 76
_PORTABLE_AND_MAPPED = 3
# Each has four schedulers, and about three warps hide the wait for an instruction's result.
WARPS_A_MULTIPROCESSOR = 12


class Card(Device):
    """A real GPU, reached by calling `libcuda` through ctypes.

    Kernels are not tied to a CUDA context, so they also run on this host's other GPUs.
    """

    platform = "CUDA"

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DeviceFailure(f"the lack of NVIDIA's driver ({error})") from None
        self._call("cuInit", 0)
        self._card = self._get(c_int, "cuDeviceGet", ordinal)
        self._context = self._get(c_void_p, "cuDevicePrimaryCtxRetain", self._card)  # XLA's too
        ordinals = range(self._get(c_int, "cuDeviceGetCount").value)
        cards = [self._get(c_int, "cuDeviceGet", each) for each in ordinals]
        self._capability = min(
            10 * self._attribute(_MAJOR, card) + self._attribute(_MINOR, card) for card in cards
        )
        self.warps = WARPS_A_MULTIPROCESSOR * self._attribute(_MULTIPROCESSORS, self._card)
        self.has_watchdog = bool(self._attribute(_HAS_WATCHDOG, self._card))
        name = self._get(ctypes.c_char * 256, "cuDeviceGetName", 256, self._card).value.decode()
        self.description = f"{name}, driver {self._get(c_int, 'cuDriverGetVersion').value}"
        with self._current():  # every card can read this memory, at the host's own address
            flag = self._get(c_void_p, "cuMemHostAlloc", c_size_t(4), _PORTABLE_AND_MAPPED)
        self.stop = c_int32.from_address(flag.value)

    def load(self, source: GpuSource) -> Launch:
        ptx = to_ptx(source, self._capability)

        def launch(
            blocks: int, runs: int, arrays: Sequence[int], stream: Callable[[], int]
        ) -> None:
            values = [c_int32(runs), *map(c_void_p, [ctypes.addressof(self.stop), *arrays])]
            pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
            sizes = blocks, 1, 1, source.threads, 1, 1
            self._call("cuLaunchKernel", kernel, *sizes, 0, c_void_p(stream()), pointers, None)

        with self._current():
            library = self._get(c_void_p, "cuLibraryLoadData", ptx, None, None, 0, None, None, 0)
            kernel = self._get(c_void_p, "cuLibraryGetKernel", library, b"kernel")
            # With no runs it reads no array. A kernel that cannot launch must fail now, while
            # XLA can still take the work.
            launch(1, 0, [0] * (source.arrays + 1), lambda: 0)
            self._call("cuStreamSynchronize", None)
        return launch

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Make this card's primary CUDA context the current one, within a `with` block."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._get(c_void_p, "cuCtxPopCurrent_v2")

    def _attribute(self, number: int, card: c_int) -> int:
        return self._get(c_int, "cuDeviceGetAttribute", number, card).value

    def _get(self, kind: Any, function: str, *arguments: Any) -> Any:
        """Call a driver function that writes through its first argument, and return that value."""
        self._call(function, byref(result := kind()), *arguments)
        return result

    def _call(self, function: str, *arguments: Any) -> None:
        """Call a driver function, and raise `DeviceFailure` if it is missing or fails."""
        if not hasattr(self._driver, function):
            raise DeviceFailure(f"a driver that is too old to have {function}")
        if code := getattr(self._driver, function)(*arguments):
            self._driver.cuGetErrorName(code, byref(name := c_char_p(b"an error")))
            raise DeviceFailure(
                f"{(name.value or b'an error').decode()} from the driver's {function}"
            )
