"""Mapping a function over many runs, on the fused engine where that is faster, or else on XLA.

`map_runs` is the public form. Simulations and sweeps use `Fuser` directly, which makes the choice
of engine and keeps the kernels that `fused_runs` builds.
"""

import logging
import time
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax
from jax.core import Tracer

from jaxstop._util.backend import backend
from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.fused_runs import FusedRuns, count_runs, placed_on
from jaxstop.engine.known import Known
from jaxstop.engine.tracing import code_version
from jaxstop.errors import InputError
from jaxstop.fused import DeviceFailure, Unsupported

ENGINES = ("auto", "fused", "xla")

logger = logging.getLogger(__name__)


def check_engine(engine: str) -> None:
    """Raise `InputError` unless `engine` is "auto", "fused" or "xla"."""
    if engine not in ENGINES:
        raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}.")


def map_runs(function: Callable[..., Any], *, engine: str = "auto") -> Callable[..., Any]:
    """Map a function over runs as `jax.jit(jax.vmap(function))` does, but faster for small runs.

    It compiles once for each set of shapes. The engines agree exactly on integers and random bits,
    and up to rounding on floats.

    Args:
        function: One run, in pure JAX. It closes over whatever the runs share.
        engine: "fused" compiles the whole run as one kernel for JAX's default device, and raises an
            `InputError` that names what is in the way if it cannot. "xla" is `jit(vmap(function))`
            itself. "auto" takes the fused engine where it applies and pays.

    Returns:
        A function whose arguments and results have the runs on the first axis of every array.

    Examples:
        >>> walk = map_runs(lambda key: jax.random.rademacher(key, (100,)).sum() % 2)
        >>> walk(jax.random.split(jax.random.key(0), 3)).tolist()
        [0, 0, 0]
    """
    mapped = map_sharing(lambda _, given: function(*given[0], **given[1]), engine)
    return wraps(function)(lambda *args, **kwargs: mapped(None, (args, kwargs)))


def map_sharing(
    function: Callable[[Any, Any], Any], engine: str, known: Known | None = None
) -> Callable[[Any, Any], Any]:
    """Return `function(shared, run)` mapped over a batch of runs, on the chosen engine.

    It is like `jit(vmap(function, (None, 0)))`. Since `shared` is an argument and not a closed-over
    constant, new values of it cause no recompilation.
    """
    fuser, on_xla = Fuser(function, engine, known=known), jax.jit(jax.vmap(function, (None, 0)))

    def mapped(shared: Any, batch: Any) -> Any:
        count_runs(batch)
        if (fused := fuser(shared, batch)) is None:
            return on_xla(shared, batch)
        with jax.ensure_compile_time_eval():
            return jax.tree.map(_as_jax_array, fused(shared, batch))

    return mapped


def _as_jax_array(array: Any) -> jax.Array:
    """Convert a NumPy array to a JAX array. One that is already JAX's stays on its device."""
    return array if isinstance(array, jax.Array) else jax.device_put(array)


class Fuser:
    """A cache of fused kernels for `function(shared, run)`, one for each set of argument shapes.

    Calling it with example arguments gives the kernel, or None if XLA should run them instead. With
    `everywhere`, every process must make the call: they all get the same choice, and divide the
    runs among them.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        engine: str,
        *,
        everywhere: bool = False,
        known: Known | None = None,
    ) -> None:
        check_engine(engine)
        self.function, self._engine, self._everywhere = function, engine, everywhere
        self._known = known
        self._decided: dict[Any, FusedRuns | None] = {}

    def __call__(self, shared: Any, batch: Any) -> FusedRuns | None:
        """Return the fused function for arguments like these, or None if XLA should run them."""
        config: Any = jax.config
        debugging = config.jax_disable_jit or config.jax_debug_nans
        if self._engine == "xla" or (self._engine == "auto" and debugging):
            return None
        leaves, structure = jax.tree.flatten((shared, batch))
        kinds = [(jax.typeof(leaf), isinstance(leaf, Tracer)) for leaf in leaves]
        modes = (
            config.jax_enable_x64,
            config.jax_threefry_partitionable,
            config.jax_default_prng_impl,
            backend(),
            code_version.value,
            placed_on(leaves),
        )
        if (shapes := (structure, *kinds, modes)) not in self._decided:
            began, fused = time.time(), self._fuse(shared, batch)
            jax.monitoring.record_event_time_span("/jaxstop/compile", began, time.time())
            agreed = not self._everywhere or least_of_hosts(int(fused is not None))
            self._decided[shapes] = fused if agreed else None
        return self._decided[shapes]

    def _fuse(self, shared: Any, batch: Any) -> FusedRuns | None:
        """Compile a fused kernel, or return None if the engine "auto" should fall back on XLA."""
        try:
            fused = FusedRuns(self.function, shared, batch, self._everywhere, self._known)
            if self._engine == "auto" and not fused.kernel.pays:
                return None
            fused.kernel.compile()
        except Unsupported as obstacle:
            if self._engine == "fused":
                raise InputError(
                    f"The fused engine cannot run this, because of {obstacle}. Use the engine auto."
                ) from None
            if isinstance(obstacle, DeviceFailure):
                _say_once(str(obstacle))
            return None
        return fused


@cache
def _say_once(failure: str) -> None:
    """Warn that a device failure has made XLA replace the fused engine, once for each cause."""
    logger.warning("XLA runs this in place of the faster fused engine, because of %s.", failure)
