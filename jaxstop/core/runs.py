"""Many runs of one function, on the fused engine where that pays and on XLA otherwise."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import numpy as np
from jax.core import Tracer

from jaxstop._backend import on_a_gpu
from jaxstop._cores import cores
from jaxstop.core.devices import least_of_hosts
from jaxstop.errors import InputError

ENGINES = ("auto", "fused", "xla")

_WIDEST_VECTOR = 16

_engine = jax.make_user_context("xla")  # part of every jit's cache key


def tracing_for_xla() -> bool:
    """Whether to steer XLA's choice of kernels. On the fused engine, that would only cost time."""
    return _engine.value == "xla"


def tracing_for_a_gpu() -> bool:
    """There each turn of a loop launches its own kernels, so work goes side by side instead."""
    return tracing_for_xla() and on_a_gpu()


def check_engine(engine: str) -> None:
    if engine not in ENGINES:
        raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}.")


def runs_to_fill_the_cores() -> int:
    """On the fused engine, fewer runs at once take about as long."""
    return _WIDEST_VECTOR * cores()


def map_runs(function: Callable[..., Any], *, engine: str = "auto") -> Callable[..., Any]:
    """`jax.jit(jax.vmap(function))`, and many times faster for small runs on a CPU.

    It compiles once for each set of shapes. The engines agree exactly on integers and random bits,
    and up to rounding on floats.

    Args:
        function: One run, in pure JAX. It closes over whatever the runs share.
        engine: "fused" gives each run a vector lane, and raises an `InputError` that names what is
            in the way if it cannot. "xla" is `jit(vmap(function))` itself. "auto" takes the fused
            engine where it applies and pays.

    Returns:
        A function whose arguments and results have the runs on the first axis of every array.

    Example:
        >>> walk = map_runs(lambda key: jax.random.rademacher(key, (100,)).sum() % 2)
        >>> walk(jax.random.split(jax.random.key(0), 3)).tolist()
        [0, 0, 0]
    """
    mapped = map_sharing(lambda _, given: function(*given[0], **given[1]), engine)
    return wraps(function)(lambda *args, **kwargs: mapped(None, (args, kwargs)))


def map_sharing(function: Callable[[Any, Any], Any], engine: str) -> Callable[[Any, Any], Any]:
    """`map_runs` for `function(shared, run)`, where new values of `shared` compile nothing."""
    fuser, on_xla = Fuser(function, engine), jax.jit(jax.vmap(function, (None, 0)))

    def mapped(shared: Any, batch: Any) -> Any:
        _count_runs(batch)
        if (fused := fuser(shared, batch)) is None:
            return on_xla(shared, batch)
        with jax.ensure_compile_time_eval():
            return jax.device_put(fused(shared, batch))

    return mapped


class FusedRuns:
    """`function(shared, run)` on the fused engine. It takes any number of runs, and gives NumPy."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, batch: Any) -> None:
        from jaxstop.fused import Kernel, Unsupported

        if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves((shared, batch))):
            raise Unsupported("a call under jit, vmap or grad")
        runs = _count_runs(batch)
        examples = jax.tree.map(_like, shared), jax.tree.map(lambda x: _like(x, 1), batch)
        with _engine("fused"):
            traced, outputs = jax.make_jaxpr(function, return_shape=True)(*examples)
        if any(isinstance(constant, Tracer) for constant in traced.consts):
            raise Unsupported("a value that the function takes from an outer jit, vmap or grad")
        per_run = [own for own in (False, True) for _ in jax.tree.leaves(examples[own])]
        self.kernel, self._outputs = Kernel(traced, per_run, runs), jax.tree.structure(outputs)

    def __call__(self, shared: Any, batch: Any) -> Any:
        outputs = self.kernel(_count_runs(batch), jax.tree.leaves((shared, batch)))
        return jax.tree.unflatten(self._outputs, outputs)


class Fuser:
    """Decides the engine for `function(shared, run)`, once for each set of shapes.

    With `every_host`, all the processes must ask, and they get the same answer.
    """

    def __init__(
        self, function: Callable[[Any, Any], Any], engine: str, *, every_host: bool = False
    ) -> None:
        check_engine(engine)
        self.function, self._engine, self._every_host = function, engine, every_host
        self._decided: dict[Any, FusedRuns | None] = {}

    def __call__(self, shared: Any, batch: Any) -> FusedRuns | None:
        """The compiled function for arguments like these, or None where XLA should take them."""
        config: Any = jax.config
        debugging = config.jax_disable_jit or config.jax_debug_nans
        suits = self._engine == "auto" and not on_a_gpu() and not debugging
        if not (suits or self._engine == "fused"):
            return None
        leaves, structure = jax.tree.flatten((shared, batch))
        kinds = [(jax.typeof(leaf), isinstance(leaf, Tracer)) for leaf in leaves]
        modes = (
            config.jax_enable_x64,
            config.jax_threefry_partitionable,
            config.jax_default_prng_impl,
        )
        if (shapes := (structure, *kinds, modes)) not in self._decided:
            began, fused = time.time(), self._fuse(shared, batch)
            jax.monitoring.record_event_time_span("/jaxstop/compile", began, time.time())
            agreed = not self._every_host or least_of_hosts(int(fused is not None))
            self._decided[shapes] = fused if agreed else None
        return self._decided[shapes]

    def _fuse(self, shared: Any, batch: Any) -> FusedRuns | None:
        from jaxstop.fused import Unsupported

        try:
            fused = FusedRuns(self.function, shared, batch)
        except Unsupported as obstacle:
            if self._engine == "auto":
                return None
            raise InputError(
                f"The fused engine cannot run this, because of {obstacle}. Use the engine auto."
            ) from None
        if not fused.kernel.pays and self._engine == "auto":
            return None
        fused.kernel.compile()
        return fused


def _like(array: Any, dropped: int = 0) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(array)
    return jax.ShapeDtypeStruct(kind.shape[dropped:], kind.dtype, weak_type=kind.weak_type)


def _count_runs(batch: Any) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(batch)]
    if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
        raise InputError(
            f"Every array needs the runs on its first axis, but the shapes are {shapes}. Let the "
            "function close over what the runs share."
        )
    return shapes[0][0]
