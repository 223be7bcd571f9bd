"""The fused engine: it compiles the jaxpr of one run, and takes many runs through it at once.

In reading order: `graph` and `tensor` are what a run becomes; `interpreter`, `loops` and
`primitives` build that; `schedule` orders it; `printer` writes it as LLVM; `kernel` is the result.
`cpu/` gives each run a lane of a vector, and `gpu/` a team of threads.
"""

from jaxstop.fused.graph import DeviceFailure, Unsupported

__all__ = ["DeviceFailure", "Unsupported"]
