"""Which engine a function is being traced for, so that it can take the shape that suits it."""

from contextlib import AbstractContextManager

import jax

from jaxstop._util.backend import backend

_fused_backend = jax.make_user_context(None)  # part of every jit's cache key
code_version = jax.make_user_context(None)
"""Keeps apart the traces of functions that are the same objects, but now read other globals."""


def for_the_fused_engine() -> AbstractContextManager[None]:
    return _fused_backend(backend().name)


def tracing_for_xla() -> bool:
    """Whether to steer XLA's choice of kernels. On the fused engine, that would only cost time."""
    return _fused_backend.value is None


def tracing_for_threads() -> bool:
    """Whether it is for the fused engine's GPU back end."""
    return _fused_backend.value not in (None, "cpu")


def tracing_for_xla_on_a_cpu() -> bool:
    return tracing_for_xla() and not tracing_for_launches()


def tracing_for_launches() -> bool:
    """Whether each turn of a loop would launch its own kernels, as on XLA on a GPU."""
    return tracing_for_xla() and backend().launches_kernels
