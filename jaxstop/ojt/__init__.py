"""On-the-job training (Holt): answer a stream of queries, and ask a trainer about a few.

A *query* is a point that the agent must label. A *question* asks the trainer for some point's
label, and the reply is a *fact*. The *pool* is the points that the agent has from the start.

`task` and `metrics` set the problem, and `neighbours` is the model that answers. `agents`, `ideal`
and `learned` choose questions. `protocol` simulates a run in JAX, for `training` on `generated`
tasks. `apprentice` runs an agent live, and `labelling/` uses it to label a table.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxstop.ojt.agents import ActiveLearner, Agent, AlwaysAsk, Lookahead, View
from jaxstop.ojt.apprentice import Answer, Apprentice, Question
from jaxstop.ojt.ideal import Ideal
from jaxstop.ojt.learned import Learned
from jaxstop.ojt.metrics import Metric, budget, utility
from jaxstop.ojt.neighbours import NONE, Belief, NearestNeighbours
from jaxstop.ojt.task import Task, Trainer

# These load on first use, so that an `Apprentice` needs no JAX.
_NEED_JAX = {
    "History": "protocol",
    "run": "protocol",
    "agent_value": "training",
    "budget_lesson": "generated",
    "utility_lesson": "generated",
}

if TYPE_CHECKING:
    from jaxstop.ojt.generated import budget_lesson, utility_lesson
    from jaxstop.ojt.protocol import History, run
    from jaxstop.ojt.training import agent_value
else:

    def __getattr__(name: str) -> Any:
        if name not in _NEED_JAX:
            raise AttributeError(f"module 'jaxstop.ojt' has no attribute {name!r}")
        return getattr(import_module(f"jaxstop.ojt.{_NEED_JAX[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "NONE",
    "ActiveLearner",
    "Agent",
    "AlwaysAsk",
    "Answer",
    "Apprentice",
    "Belief",
    "History",
    "Ideal",
    "Learned",
    "Lookahead",
    "Metric",
    "NearestNeighbours",
    "Question",
    "Task",
    "Trainer",
    "View",
    "agent_value",
    "budget",
    "budget_lesson",
    "run",
    "utility",
    "utility_lesson",
]
