"""The fused engine: a compiler that takes the jaxpr of one run, and executes many runs at once.

The whole run becomes one kernel, so its values stay in registers from its first step to its last.
It knows nothing of stopping, and `jaxstop.engine` decides when to use it.

In reading order: `graph` and `tensor` are what a run becomes. `interpreter`, `loops` and
`primitives/` build that, with `elementary` and `rewrites` for the mathematics. `contraction` and
`schedule` prepare and order it. `printer` writes it as LLVM IR, by way of `emitter` and
`instructions`, and `llvm` and `cache` compile that. `kernel` is the result, and `arrays` converts
its arguments. `cpu/` gives each run a lane of a vector, and `gpu/` a team of threads.
"""

from jaxstop.fused.graph import DeviceFailure, Unsupported

__all__ = ["DeviceFailure", "Unsupported"]
