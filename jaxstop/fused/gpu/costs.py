"""A cost model of how long a fused kernel will take on a card, and how long XLA would.

`GpuKernel` uses it to choose a team's width, and to judge whether it pays. Times are in
instructions of a warp that has a scheduler to itself, which take about 2 ns each. They follow from
an H100's data sheet and from what XLA compiles for one. None has been tuned on a card.
"""

from typing import Any

from jax.extend.core import jaxprs_in_params

from jaxstop.fused.gpu.device import WARP, Device
from jaxstop.fused.gpu.printer import Program
from jaxstop.fused.loops import LIKELY_TURNS

WATCHDOG = 500_000_000
"""The longest that a kernel should run on a card that also drives a screen."""

_SLOW_ACCESS, _LAUNCH = 20, 1500
_XLA_SLOWDOWN = 3  # on the same arithmetic, since its values go through memory
_LAUNCHES_A_TURN, _EQUATIONS_A_LAUNCH = 2, 50


def fused_time(program: Program, runs: int, device: Device) -> float:
    """Estimate how long a fused GPU kernel takes, in units of one warp's instruction.

    The runs are parallel, so this is the time of one, until they need more warps than the GPU runs
    at once. Beyond that it grows in proportion.
    """
    one_run = program.instructions + _SLOW_ACCESS * program.footprint.slow_accesses
    return one_run * max(1, -(-runs * program.width // WARP) / device.warps)


def xla_time(jaxpr: Any, instructions: float, runs: int, device: Device) -> float:
    """Estimate how long XLA takes for `runs` runs of a jaxpr, in units of one warp's instruction.

    It adds the cost of the kernel launches to that of the arithmetic, which XLA spreads over the
    whole GPU. `instructions` is the count for one run.
    """
    return _LAUNCH * _launches(jaxpr) + _XLA_SLOWDOWN * instructions * runs / WARP / device.warps


def _launches(jaxpr: Any) -> float:
    """Estimate how many GPU kernels XLA would launch for a jaxpr, over all loop iterations."""
    total = len(jaxpr.eqns) / _EQUATIONS_A_LAUNCH
    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        inner = sum(map(_launches, jaxprs_in_params(parameters)))
        if name == "scan":
            length, at_once = parameters["length"], parameters.get("unroll", 1)
            inner = (_LAUNCHES_A_TURN + inner) * (length / at_once if at_once else 1)
        elif name == "while":
            inner = (_LAUNCHES_A_TURN + inner) * LIKELY_TURNS
        total += inner
    return total
