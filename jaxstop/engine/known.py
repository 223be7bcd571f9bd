"""Keys by which the library's own functions find their kernels in the cache, with no tracing.

Tracing a run takes longer than training thousands. A user's code is always traced, since nothing
else shows all that it depends on.
"""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxstop._util.cores import cores
from jaxstop.fused import llvm


class Known(NamedTuple):
    """A description of a function that runs only this library's code, on arrays of plain dtypes."""

    settings: str
    """All that its trace depends on, beyond the types of its arguments and JAX's options."""
    result: Any
    """A pytree with the structure of what it returns."""

    def key(self, examples: Any, runs: int) -> str:
        """Write all that its kernel for so many runs depends on, here and now."""
        config: Any = jax.config
        leaves, structure = jax.tree.flatten(examples)
        machine = llvm.host(), cores(), sorted(config.values.items())
        return repr((self.settings, structure, leaves, runs, machine, _code()))


@cache
def _code() -> str:
    """Identify the code that is traced and translated, by our files and others' versions."""
    files = ((path, path.stat()) for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    stamps = [(str(path), status.st_size, status.st_mtime_ns) for path, status in files]
    return repr((stamps, [version(name) for name in ("jax", "jaxlib", "numpy", "optax")]))
