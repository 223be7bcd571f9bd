"""What the library does differently on a GPU. It imports no JAX, as policies use it too."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def on_a_gpu() -> bool:
    """Or on any other accelerator. Ask only once JAX is loaded."""
    return sys.modules["jax"].default_backend() != "cpu"


@contextmanager
def full_precision() -> Iterator[None]:
    """A context or a decorator. Without it, a GPU multiplies in TF32 and disagrees with a CPU."""
    with sys.modules["jax"].default_matmul_precision("highest"):
        yield
