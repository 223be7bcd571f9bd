"""Rewording the library's messages for the command line.

A message names an argument in backticks, as in "Give a larger `max_drop`". A command prints the
flag in its place. The flags are read from the commands themselves, each of which names its
parameters as the library does.
"""

import logging
import shlex
from collections.abc import Mapping
from typing import Any

from jaxstop._util.advice import reworded

_flags: dict[str, str] = {}
"""The running command's flag for each argument."""
_elsewhere: dict[str, str] = {}
"""For each argument that only other commands have, words that say which."""


def speak_for(running: str, commands: Mapping[str, Any]) -> None:
    """Make later messages name the flags of the `running` command, in place of Python arguments.

    `commands` holds all the Click commands by name, so that another command's flag can be named
    too.
    """
    by_command = {
        name: {each.name: each.opts[0] for each in command.params if each.opts[0][:2] == "--"}
        for name, command in commands.items()
    }
    _flags.clear()
    _flags.update(by_command.get(running, {}))
    _elsewhere.clear()
    for argument, flag in {x: y for each in by_command.values() for x, y in each.items()}.items():
        owners = (f"`jaxstop {name}`" for name, flags in by_command.items() if argument in flags)
        if argument not in _flags:
            _elsewhere[argument] = f"{flag[2:]} (an option of {' and '.join(owners)})"


def with_flags(message: str) -> str:
    """Reword a library message for the command line, so that `max_drop` becomes --max-drop.

    A suggested keyword argument becomes a flag with its value.
    """
    words = _flags | _elsewhere
    return reworded(message, words, words.__getitem__, _command_line)


def _command_line(given: dict[str, Any]) -> str:
    """Write keyword arguments as they would be typed in a shell."""
    if given.keys() & _elsewhere.keys():
        return " and ".join(f"{(_flags | _elsewhere)[x]} set to {y}" for x, y in given.items())
    words = []
    for name, value in given.items():
        if isinstance(value, dict):
            value = [f"{key}={each}" for key, each in value.items()]
        for each in value if isinstance(value, list) else [value]:
            words += [_flags[name]] if each is True else [_flags[name], str(each)]
    return shlex.join(words)


def note_handler() -> logging.Handler:
    """Make the logging handler that prints the library's warnings as notes, each text only once."""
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
    """Formats a warning of the library as a note, with flags for its arguments."""

    def format(self, record: logging.LogRecord) -> str:
        return f"Note: {with_flags(record.getMessage())}"
