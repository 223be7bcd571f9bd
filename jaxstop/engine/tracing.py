"""Flags that tell traced code which engine it is being compiled for.

`jaxstop.core` reads them to give the same arithmetic the form that suits each target: XLA or the
fused engine, on a CPU or a GPU. They are part of `jit`'s cache key, so the traces are kept apart.
"""

from contextlib import AbstractContextManager

import jax

from jaxstop._util.backend import backend

_fused_backend = jax.make_user_context(None)  # part of every jit's cache key
code_version = jax.make_user_context(None)
"""Keeps apart the traces of functions that are the same objects, but now read other globals."""


def for_the_fused_engine() -> AbstractContextManager[None]:
    """Return a context in which code is traced for the fused engine's current back end."""
    return _fused_backend(backend().name)


def tracing_for_xla() -> bool:
    """Tell whether the code that JAX is tracing will run on XLA, and not on the fused engine.

    Callers use it to apply workarounds for XLA's compiler, which would only slow the fused engine.
    """
    return _fused_backend.value is None


def tracing_for_threads() -> bool:
    """Tell whether code is being traced for the fused engine's GPU back end, real or emulated."""
    return _fused_backend.value not in (None, "cpu")


def tracing_for_xla_on_a_cpu() -> bool:
    """Tell whether code is being traced for XLA's CPU compiler."""
    return tracing_for_xla() and not tracing_for_launches()


def tracing_for_launches() -> bool:
    """Tell whether code is being traced for XLA on a GPU, where each loop turn launches kernels."""
    return tracing_for_xla() and backend().launches_kernels
