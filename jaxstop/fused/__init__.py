"""The fused engine: it compiles the jaxpr of one run, and runs many, one to a vector lane.

In reading order: `graph` and `tensor` are what a run becomes; `interpreter`, `loops` and
`primitives` build that; `schedule` orders it; `printer` writes it as LLVM; `kernel` runs it.
"""

from jaxstop.fused.graph import Unsupported
from jaxstop.fused.kernel import Kernel

__all__ = ["Kernel", "Unsupported"]
