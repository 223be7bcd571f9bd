"""The kinds of decision that `fit` can learn, with a file for each.

To add one, subclass `Mode` in a new file and put it in `MODES`.
"""

from jaxstop.errors import InputError
from jaxstop.fitting.modes.base import Mode, ModeOptions
from jaxstop.fitting.modes.classify import ClassifyMode
from jaxstop.fitting.modes.route import RouteMode
from jaxstop.fitting.modes.stop import StopMode
from jaxstop.fitting.modes.think import ThinkMode
from jaxstop.fitting.modes.vote import VoteMode
from jaxstop.traces.table import Traces

MODES: tuple[type[Mode], ...] = (ClassifyMode, RouteMode, ThinkMode, VoteMode, StopMode)
"""The first that applies is used."""


def make_mode(log: Traces, options: ModeOptions) -> Mode:
    """Choose among the kinds of decision, from a log and `fit`'s arguments."""
    if options.round_trips is not None and not log.has_waves:
        raise InputError(
            f"`round_trips` limits a vote's waves, and {log.source} has none. Make the table "
            "with a `request_cost`, even if that is 0."
        )
    return next(mode for mode in MODES if mode.applies(log, options))(log, options)
