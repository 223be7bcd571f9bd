"""Running a fitted policy. This needs NumPy alone."""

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
