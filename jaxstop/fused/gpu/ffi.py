"""Launching a kernel from inside a JAX computation, by XLA's foreign function interface.

XLA calls `_handle` with the addresses of the arrays and the stream on which they will be ready, so
nothing passes through the host. The structures are the leading fields of those in jaxlib's
`xla/ffi/api/c_api.h`, whose layout XLA keeps stable.
"""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxstop.fused.gpu.device import Launch

_TARGET = "jaxstop_kernel"
_VERSION, _METADATA, _INTERNAL_ERROR = (0, 3), 1, 13

launches: dict[int, Launch] = {}
"""By a hash of the kernel's text, which names it alike in every process and in JAX's cache."""


def _structure(**fields: Any) -> Any:
    """Define a ctypes structure for XLA's FFI: `struct_size`, `extension`, then these fields."""
    listed = [("struct_size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Structure", (ctypes.Structure,), {"_fields_": listed})


def _plain(**fields: Any) -> Any:
    """Define a ctypes structure with exactly these fields."""
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)  # of its arguments' address; it gives an error's
_Version = _structure(major=c_int, minor=c_int)
_Metadata = _plain(struct_size=c_size_t, version=_Version)
_Extension = _plain(struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata))
_Buffer = _structure(dtype=c_int, data=c_void_p)
_Buffers = _structure(size=c_int64, types=c_void_p, buffers=POINTER(POINTER(_Buffer)))
_Array = _plain(dtype=c_int, size=c_size_t, data=POINTER(c_int64))
_Attributes = _structure(
    size=c_int64, types=c_void_p, names=c_void_p, values=POINTER(POINTER(_Array))
)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    create_error=_Function,
    unused=c_void_p * 3,
    get_stream=_Function,
)
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)
_ErrorArguments = _structure(message=c_char_p, code=c_int)
_StreamArguments = _structure(context=c_void_p, stream=c_void_p)


def call(
    kernel: int, blocks: int, runs: int, inputs: Sequence[Any], outputs: Sequence[Any]
) -> Sequence[jax.Array]:
    """Launch a compiled GPU kernel from within JAX, through XLA's FFI, and return its outputs.

    `kernel` is its key in the registry `launches`, and `outputs` are the shapes and dtypes of the
    arrays that it fills.
    """
    launch = np.array([kernel, blocks, runs], np.int64)
    return jax.ffi.ffi_call(_TARGET, outputs)(*inputs, launch=launch)


@cache
def register(platform: str) -> None:
    """Register `_handle` with XLA as an FFI target, once for each platform."""
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handle), platform=platform)


@_Function
def _handle(address: int) -> int | None:
    """Answer a call from XLA, by launching a kernel or by giving the FFI's version.

    `address` is that of XLA's call frame. The result is None, or the address of an XLA error.
    """
    frame = _Frame.from_address(address)
    if (
        frame.extension
        and (extension := _Extension.from_address(frame.extension)).type == _METADATA
    ):
        version = extension.metadata[0].version
        version.major, version.minor = _VERSION
        return None
    try:
        kernel, blocks, runs = frame.attributes.values[0][0].data[:3]
        lists = frame.arguments, frame.results
        addresses = [x[0].data or 0 for each in lists for x in each.buffers[: each.size]]
        launches[kernel](blocks, runs, addresses, partial(_stream, frame))
    except BaseException as error:  # ctypes would swallow it, and XLA would read unwritten results
        arguments = _arguments(_ErrorArguments, message=str(error).encode(), code=_INTERNAL_ERROR)
        return frame.api[0].create_error(ctypes.byref(arguments))
    return None


def _stream(frame: Any) -> int:
    """Ask XLA for the CUDA stream on which a call's kernel must be launched."""
    arguments = _arguments(_StreamArguments, context=frame.context)
    if frame.api[0].get_stream(ctypes.byref(arguments)):
        raise RuntimeError("XLA has no stream for this call.")
    return arguments.stream


def _arguments(structure: Any, **fields: Any) -> Any:
    """Build the argument structure for a function of XLA's API, with its size filled in."""
    return structure(struct_size=ctypes.sizeof(structure), **fields)
