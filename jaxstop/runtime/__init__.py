"""Run, replay, store and export a fitted policy, with NumPy alone.

`deployed` is the base of the two kinds of policy: `FittedPolicy` in `stopping`, and `Router` in
`router`. They run live through `run` and `route_run`, or many instances at a time through `batch`
and `route_batch`. `replay` and `drift` measure them on logs, against their `evidence` and, with
`goal_checks` and `recall`, their goal. `policy_file` stores them as JSON, and `export` as a Python
file that stands alone.
"""

from jaxstop.errors import InputError
from jaxstop.runtime.batch import Batch
from jaxstop.runtime.drift import check_drift
from jaxstop.runtime.export import export_policy
from jaxstop.runtime.policy_file import load_policy, save_policy
from jaxstop.runtime.replay import evaluate
from jaxstop.runtime.route_batch import RouteBatch
from jaxstop.runtime.route_run import RouteRun
from jaxstop.runtime.router import Router
from jaxstop.runtime.run import Run
from jaxstop.runtime.scaling import Curve
from jaxstop.runtime.stopping import FittedPolicy

__all__ = [
    "Batch",
    "Curve",
    "FittedPolicy",
    "InputError",
    "RouteBatch",
    "RouteRun",
    "Router",
    "Run",
    "check_drift",
    "evaluate",
    "export_policy",
    "load_policy",
    "save_policy",
]
