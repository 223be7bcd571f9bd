"""The library's messages name its arguments, in backticks. A command's name its flags."""

import logging
import shlex
from collections.abc import Mapping
from typing import Any

from jaxstop._util.advice import reworded

_NAMED_ALIKE = (
    "against answer_pattern before budget compare confidence cumulative_cost dry_run encoding "
    "filter history ignore keep keep_cut_off max_drop max_size memory min_neighbors min_size "
    "natural_ends no_answer orders out overhead picture plots price prices question_pattern "
    "raise_only request_cost reward_range round_trips route scale_factor second_cost seed shift "
    "skip_unreadable truth_column truths unlabelled waves wide xml"
)
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in _NAMED_ALIKE.split()} | {
    "categories": "--category",
    "columns": "--column",
    "costs": "--cost",
    "keys": "--key",
    "limits": "--limit",
    "segments": "--segment",
    "stages": "--stage",
}
_others: dict[str, list[str]] = {}
"""Each flag that the running command lacks, with the commands that have it."""


def speak_for(running: str, commands: Mapping[str, Any]) -> None:
    """From now on, messages advise only the flags of this one of Click's `commands`."""
    _others.clear()
    for flag in _FLAGS.values():
        owners = [x for x, each in commands.items() if any(flag in p.opts for p in each.params)]
        if running not in owners:
            _others[flag] = owners


def with_flags(message: str) -> str:
    return reworded(message, _FLAGS, _flag, _command_line)


def _flag(name: str) -> str:
    if (flag := _FLAGS[name]) not in _others:
        return flag
    owners = " and ".join(f"`jaxstop {command}`" for command in _others[flag])
    return f"{flag.removeprefix('--')} (an option of {owners})"


def _command_line(given: dict[str, Any]) -> str:
    if any(_FLAGS[name] in _others for name in given):
        return " and ".join(f"{_flag(name)} set to {value}" for name, value in given.items())
    words = []
    for name, value in given.items():
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            words += [_FLAGS[name]] if each is True else [_FLAGS[name], str(each)]
    return shlex.join(words)


def note_handler() -> logging.Handler:
    """It prints each note once, though a file may be read twice."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(said)
        said.add(record.getMessage())
        return len(said) > count

    handler = logging.StreamHandler()
    handler.setFormatter(_NoteFormatter())
    handler.addFilter(is_new)
    return handler


class _NoteFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"Note: {with_flags(record.getMessage())}"
