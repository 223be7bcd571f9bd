"""`read_votes`: read any log of sampled answers, and gather its lines into questions.

It recognises the kind of file, and calls that kind's reader from this package. Its result is the
input of `traces_from_votes`.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.features.votes import answer_key
from jaxstop.io.formats.sheet import plain_id
from jaxstop.llm.logs.batches import BATCH
from jaxstop.llm.logs.inspect_logs import INSPECT
from jaxstop.llm.logs.keyed import KEYED, KEYS
from jaxstop.llm.logs.lines import Line, LogFile
from jaxstop.llm.logs.lm_eval import LM_EVAL
from jaxstop.llm.logs.truths import read_truths
from jaxstop.llm.replies.answer_patterns import checked_pattern, extractor, matched_part
from jaxstop.llm.replies.usage import Prices
from jaxstop.llm.votes.sample_costs import request_of, with_requests
from jaxstop.llm.votes.table import checked_question
from jaxstop.storage.files import PathLike

FORMATS = (INSPECT, BATCH, LM_EVAL)
"""The first that recognises a log reads it. If none does, it is read by the user's `keys`."""

logger = logging.getLogger(__name__)


class Samples(NamedTuple):
    """Each question's sampled answers, their costs and its right answers.

    These are the first three arguments of `traces_from_votes`.
    """

    answers: list[list[Any]]
    tokens: list[list[float]]
    truths: list[Any] | None
    """Each is text, or a list where several answers are accepted."""

    @property
    def request_cost(self) -> list[float] | None:
        """Each question's cost of a further request, or None if the log gives none.

        It need not be passed on, as `traces_from_votes` finds it in the `tokens`.
        """
        requests = [request.later for request in map(request_of, self.tokens) if request]
        return requests or None


@dataclass
class _Gathered:
    """One question's right answers, samples and costs, as gathered so far from a log's entries."""

    truths: tuple[str, ...]
    answers: list[Any] = field(default_factory=list)
    tokens: list[float] = field(default_factory=list)
    request_costs: list[float] = field(default_factory=list)


def read_votes(
    path: PathLike,
    keys: Mapping[str, str] | None = None,
    *,
    truths: PathLike | None = None,
    truth_column: str | None = None,
    unlabelled: bool = False,
    answer_pattern: Any = None,
    question_pattern: str | None = None,
    no_answer: Sequence[str] = (),
    keep_cut_off: bool = False,
    filter: str | None = None,
    prices: Sequence[float] = (1, 1),
    encoding: str | None = None,
) -> Samples:
    """Read sampled answers from a batch of OpenAI or Anthropic, Inspect, lm-eval or JSON Lines.

    A plain line holds all of a question's samples, or one of them:

        {"answers": ["12", "15"], "tokens": [310, 280], "truth": "12"}
        {"question": "q7", "answer": "12", "tokens": 310, "truth": "12"}

    Lines with one `question` are joined.

    Args:
        path: The file, which may be compressed.
        keys: Its own names or paths, as in `{"truth": "gold", "answers": "choices.*.text"}`. They
            may add "request_cost", and "total_tokens" for one count of all a line's answers.
        truths: A table with the questions' ids and their right answers.
        truth_column: Its column of those, unless that is truth, target, label, gold or answer.
        unlabelled: Read no right answers, so that a vote is judged by agreement.
        answer_pattern: A regular expression whose last match in a reply, or that match's first
            group, is the answer. Or a function of the reply.
        question_pattern: A regular expression for the part of an id that names its question. In a
            batch with one reply a request, the default is all but a final count: "q7" of "q7-2".
        no_answer: Answers that stand for none.
        keep_cut_off: Whether unfinished replies still give answers.
        filter: Which filter of lm-evaluation-harness to read. By default it is one that kept every
            sample's answer.
        prices: What a prompt's token costs, and a reply's. A third is for a token that was read
            from a cache, and a fourth for one that was written to it.
        encoding: As for `read_traces`.

    Returns:
        The first three arguments of `traces_from_votes`.
    """
    if unknown := [key for key in keys or () if key not in KEYS]:
        raise InputError(f"`keys` may rename {', '.join(KEYS)}, not {unknown[0]!r}.")
    if unlabelled and truths is not None:
        raise InputError("Give `truths` or `unlabelled`, not both.")
    if truth_column is not None and truths is None:
        raise InputError("`truth_column` belongs to `truths`. Give that too.")
    labelled = not unlabelled and truths is None
    log = LogFile(
        path=os.fspath(path),
        keys=keys or {},
        labelled=labelled,
        extract=extractor(answer_pattern),
        has_pattern=answer_pattern is not None,
        filter=filter,
        prices=Prices.of(prices),
        keep_cut_off=keep_cut_off,
        question_pattern=question_pattern,
        encoding=encoding,
    )
    found = next((each for each in FORMATS if not keys and each.recognises(log)), KEYED)
    lines = list(found.lines(log))
    if labelled and not found.has_truths:
        logger.warning(
            "%s holds no right answers. Give `truths`, or agreement is the reward.", path
        )
    questions = _gather(lines, log.path, labelled and found.has_truths, question_pattern)
    if truths is not None:
        given = {key: each.answers for key, each in questions.items()}
        known = read_truths(truths, truth_column, given, encoding)
        questions = {key: each for key, each in questions.items() if key in known}
        for key, each in questions.items():
            each.truths = (known[key],)
    no_answer = [no_answer] if isinstance(no_answer, str) else no_answer
    return _as_samples(list(questions.values()), no_answer, log.prices)


def _gather(
    lines: Sequence[tuple[int, Line]], path: str, labelled: bool, pattern: str | None
) -> dict[str, _Gathered]:
    """Merge a log's entries by question id, or by the part of the id that `pattern` matches.

    An entry with no id is a question of its own, with a key such as "row 7".
    """
    questions: dict[str, _Gathered] = {}
    naming = None if pattern is None else checked_pattern(pattern)
    for row, line in lines:
        try:
            own = checked_question(line.answers, line.tokens, line.truth, labelled=labelled)
            key = plain_id(answer_key(line.question) or "")
            if naming is not None:
                if not (found := naming.search(key)):
                    raise InputError(f"its id {key!r} does not match `question_pattern`.")
                key = matched_part(found)
            question = questions.setdefault(key or f"row {row}", _Gathered(own.truths))
            if {*question.truths} != {*own.truths}:
                now, earlier = (_one_or_list(each.truths) for each in (own, question))
                raise InputError(
                    f"the right answer is {now!r}, but {earlier!r} on an earlier line."
                )
        except InputError as error:
            raise InputError(f"{path}, row {row}: {error}") from None
        question.answers += own.answers
        question.tokens += own.tokens
        question.request_costs += [] if line.request_cost is None else [line.request_cost]
    if not questions:
        raise InputError(f"{path} has no request that succeeded.")
    return questions


def _as_samples(
    questions: Sequence[_Gathered], no_answer: Sequence[str], prices: Prices
) -> Samples:
    """Turn gathered questions into `Samples`, with None for each answer in `no_answer`."""
    tokens, nothing = [each.tokens for each in questions], set(map(answer_key, no_answer))
    if all(each.request_costs for each in questions):
        tokens = [
            with_requests(x.tokens, x.request_costs, cached=prices.has_cache) for x in questions
        ]
    return Samples(
        [[None if answer in nothing else answer for answer in each.answers] for each in questions],
        tokens,
        [_one_or_list(each.truths) for each in questions] if questions[0].truths else None,
    )


def _one_or_list(truths: tuple[str, ...]) -> str | list[str]:
    """Return a question's only right answer as text, or its several as a list."""
    return truths[0] if len(truths) == 1 else list(truths)
