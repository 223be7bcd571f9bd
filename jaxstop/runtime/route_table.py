"""Read a router's inputs from a log in which every instance ran every stage.

Training and `Router.replay` both look up their readings here.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.runtime.forks import Reading, agreement
from jaxstop.traces.table import Traces


class RouteTable:
    """A lookup of a router's inputs in a log in which every instance ran every stage.

    Called with a `Reading`, such as stage 2's confidence, it returns that for every instance.
    """

    def __init__(self, traces: Traces, categories: Mapping[str, Sequence[str]]) -> None:
        require_every_stage(traces, int(traces.lengths.max()))
        self.traces, self.shape = traces, (len(traces.lengths), int(traces.lengths[0]))
        self._column = cache(lambda name: traces.column(name, categories.get(name)))

    def __call__(self, reading: Reading) -> NDArray[np.float64]:
        stage, name, earlier = reading
        if name != "answer":
            values = self.traces.cost if name == "cost" else self._column(name)
            return values.reshape(self.shape)[:, max(stage - 1, 0)]
        if (answers := answer_codes(self.traces)) is None:
            raise InputError(f"{self.traces.source}: the router needs the column 'answer'. Add it.")
        return agreement(*answers.reshape(self.shape)[:, [stage - 1, earlier - 1]].T)


def answer_codes(traces: Traces) -> NDArray[np.float64] | None:
    """Return a number for each row's answer, equal where answers are, or None if none is logged.

    They come from the traces' `answer_codes`, or else from a feature named "answer".
    """
    if traces.answer_codes is None and "answer" in traces.feature_names:
        return traces.features[:, traces.feature_names.index("answer")]
    return traces.answer_codes


def require_every_stage(traces: Traces, stages: int, advice: str = "") -> None:
    """Raise an `InputError`, ending in any `advice`, unless each instance has so many stages."""
    if (wrong := traces.lengths != stages).any():
        first = int(wrong.argmax())
        raise InputError(
            f"{traces.locate(traces.ends[first])}: this instance has {traces.lengths[first]} "
            f"stage(s), not {stages}. Routing needs a random sample on which every stage ran, and "
            f"each stage's result must not depend on which others ran.{advice}"
        )
