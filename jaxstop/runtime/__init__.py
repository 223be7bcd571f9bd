"""Running a fitted policy. This needs NumPy alone."""

from jaxstop.errors import InputError
from jaxstop.runtime.executor import FittedPolicy, Run
from jaxstop.runtime.policy_file import load_policy, save_policy
from jaxstop.runtime.replay import evaluate
from jaxstop.runtime.scaling import Curve

__all__ = ["Curve", "FittedPolicy", "InputError", "Run", "evaluate", "load_policy", "save_policy"]
