"""The library's messages name its arguments, in backticks. A command's name its flags."""

import logging
import re

_WITH_FLAGS = (
    "budget confidence cumulative_cost dry_run ignore max_drop memory out overhead plots price "
    "reward_range seed skip_unreadable"
)
_ARGUMENT = re.compile(f"`({'|'.join(_WITH_FLAGS.split())})`")
_COLUMN = re.compile(r'`columns=\{"(\w+)": "(.*?)"\}`')


def with_flags(message: str) -> str:
    message = _ARGUMENT.sub(lambda found: f"--{found[1].replace('_', '-')}", message)
    return _COLUMN.sub(r"--column \1=\2", message)


class NoteFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"Note: {with_flags(record.getMessage())}"
