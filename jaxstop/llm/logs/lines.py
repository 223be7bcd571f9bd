"""`Line`, which every kind of log is read into, and the helpers that the readers share.

Each reader in this package takes a `LogFile` and yields lines, which `read` gathers by question.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.io.formats.json_lines import read_objects
from jaxstop.io.formats.sheet import canonical
from jaxstop.llm.replies.answer_patterns import Extract
from jaxstop.llm.replies.reply import Reply
from jaxstop.llm.replies.usage import Prices

ABSENT = object()

_PLAIN_NUMBER = re.compile(r"\$?(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)\.?")

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    """One entry of a language model's log: sampled answers to one question, and their costs."""

    question: Any
    """None if the line is a whole question with no id."""
    answers: list[Any]
    tokens: Any
    """What each sample cost."""
    truth: Any = None
    request_cost: float | None = None
    prompt_tokens: float | None = None


@dataclass(frozen=True)
class LogFile:
    """A log, with the options with which the user asked for it to be read."""

    path: str
    keys: Mapping[str, str]
    labelled: bool
    extract: Extract
    has_pattern: bool
    """Whether `extract` is the user's own. Otherwise it only takes off the thinking."""
    filter: str | None
    prices: Prices
    keep_cut_off: bool
    question_pattern: str | None
    encoding: str | None

    @cached_property
    def objects(self) -> list[tuple[int, dict[str, Any]]]:
        """Each JSON object in the file, after its row number. There is at least one."""
        if not (objects := list(read_objects(self.path, self.encoding))):
            raise InputError(f"{self.path} is empty. Write a line for each question or sample.")
        return objects

    @property
    def first(self) -> dict[str, Any]:
        """The first of those objects, by which most formats are known."""
        return self.objects[0][1]


Lines = Iterator[tuple[int, Line]]
"""What a reader yields: each line, after its row number in the file."""


class LogFormat(NamedTuple):
    """One kind of log that `read_votes` can read."""

    recognises: Callable[[LogFile], bool]
    """Tells whether a log is of this kind, usually from the keys of its `first` object."""
    lines: Callable[[LogFile], Lines]
    """Reads it, usually by giving `read_each` a function from one object to its `Line`."""
    has_truths: bool = True
    """Whether its lines hold the right answers."""


def line_of(question: Any, reply: Reply, log: LogFile, truth: Any = None) -> Line:
    """Turn one API response into a `Line`: its answers, their costs and the prompt's cost.

    A response that was billed but holds no reply counts as one sample with no answer.
    """
    usage, prices = reply.checked().usage, log.prices
    answers = reply.answers(log.extract, log.keep_cut_off) or [None]
    tokens = reply.sample_costs(prices) or [usage.completion * prices.reply]
    return Line(question, answers, tokens, truth, usage.prompt_cost(prices), usage.prompt)


def note_losses(log: LogFile, failed: Sequence[Any], replies: Iterable[Reply]) -> None:
    """Warn of the requests that `failed` without a bill, and of replies that were unfinished."""
    if failed:
        logger.warning(
            "%s: %d request(s) failed, such as %r, and are left out.",
            *(log.path, len(failed), failed[0]),
        )
    endings = Counter(
        x.ending for reply in replies for x in reply.choices if not reply.is_finished(x)
    )
    if endings and not log.keep_cut_off:
        logger.warning(
            "%s: %d replies were cut off (%s), and count as no answer. To read them, give "
            "`keep_cut_off`.",
            *(log.path, endings.total(), ", ".join(map(repr, endings))),
        )


def plain_number(answer: Any) -> Any:
    """Write "$1,000." as "1000", since that is how a harness's graders compare numbers."""
    found = isinstance(answer, str) and _PLAIN_NUMBER.fullmatch(answer.strip())
    return found[1].replace(",", "") if found else answer


def read_each(log: LogFile, read: Callable[[Any], Line | None]) -> Lines:
    """Yield the row number of each JSON object in a log, with the `Line` that `read` makes of it.

    A result of None is skipped, and an `InputError` gets the file and the row added.
    """
    for row, found in log.objects:
        try:
            if (line := read(found)) is not None:
                yield row, line
        except InputError as error:
            raise InputError(f"{log.path}, row {row}: {error}") from None


def required(found: Mapping[str, Any], path: str) -> Any:
    """Return what a dotted path leads to in a line of a log, or say that the line lacks it."""
    if (value := value_at(found, path)) is ABSENT:
        raise InputError(f"it has no {path!r}.")
    return value


def value_at(value: Any, path: str) -> Any:
    """Return what a dotted path such as "choices.0.text" leads to in JSON, or else `ABSENT`.

    A `*` stands for every entry of a list.
    """
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        members = {canonical(key): each for key, each in value.items()}
        if canonical(path) in members:  # a key may have dots of its own
            return members[canonical(path)]
        value = members.get(canonical(step), ABSENT)
    elif isinstance(value, list) and step == "*":
        found = [value_at(each, rest) if rest else each for each in value]
        return ABSENT if any(each is ABSENT for each in found) else found
    elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
        value = value[int(step)] if -len(value) <= int(step) < len(value) else ABSENT
    else:
        return ABSENT
    return value_at(value, rest) if rest else value
