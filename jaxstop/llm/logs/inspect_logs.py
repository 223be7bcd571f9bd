"""Read the evaluation logs of Inspect, through its own library.

`read_votes` calls this. What Inspect calls a sample is a question here, and each of its epochs is a
sample of the vote.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from jaxstop.adapters.recording.saved_outputs import as_json
from jaxstop.errors import InputError
from jaxstop.io.formats.compression import unpacking
from jaxstop.io.formats.sheet import MOST_BYTES
from jaxstop.llm.logs.lines import (
    Line,
    Lines,
    LogFile,
    LogFormat,
    line_of,
    note_losses,
    plain_number,
)
from jaxstop.llm.replies.reply import Reply
from jaxstop.llm.replies.thinking import without_thinking
from jaxstop.storage.files import read_bytes

_JSON_LOG = re.compile(rb'\s*\{\s*("(version|status)"\s*:[^,]{1,20},\s*)*"eval"\s*:\s*\{')
_CORRECT = ("C", 1)


def _is_inspect_log(path: str) -> bool:
    """Tell whether a file is a log of Inspect: a .eval, or a .json that begins as one does."""
    if (suffix := Path(path).suffix) == ".json" and Path(path).is_file():
        return _JSON_LOG.match(read_bytes(path, MOST_BYTES)) is not None
    return suffix == ".eval"


def _lines(log: LogFile) -> Lines:
    """Read an Inspect evaluation log, as a `Line` for each epoch (repeat) of each question.

    The right answers are the question's targets and, if the user gave no answer pattern, any answer
    that Inspect's scorer marked correct.
    """
    lines: list[Line] = []
    accepted: dict[Any, list[Any]] = defaultdict(list)
    failed, replies = [], []
    samples = sorted(_samples(log.path), key=lambda each: each.epoch)
    scores = [next(iter((each.scores or {}).values()), None) for each in samples]
    by_scorer = not log.has_pattern and any(x and x.answer is not None for x in scores)
    spellings: dict[Any, str] = {}
    for sample, score in zip(samples, scores, strict=True):
        try:
            calls = [Reply.of(as_json(output)) for output in _billed_outputs(sample)]
        except InputError as error:
            place = f"{log.path}, sample {sample.id!r}, epoch {sample.epoch}"
            raise InputError(f"{place}: {error}") from None
        if not calls:
            failed.append(sample.id)
            continue
        replies.append(calls[-1])
        line = _line(sample, calls, score if by_scorer else None, log)
        targets = sample.target if isinstance(sample.target, list) else [sample.target]
        # Inspect's scorers ignore case, so such answers are one, spelled as the target is.
        targets, answers = (
            [
                x and spellings.setdefault((sample.id, str(x).casefold()), x)
                for x in map(plain_number, each)
            ]
            for each in (targets, line.answers)
        )
        lines.append(line._replace(answers=answers))
        accepted[sample.id] += targets
        if not log.has_pattern and score and score.value in _CORRECT and answers[0]:
            _refuse_sentences(log.path, answers[0], accepted[sample.id], targets)
            accepted[sample.id].append(answers[0])
    for row, line in enumerate(lines, start=1):
        yield row, line._replace(truth=accepted[line.question])
    note_losses(log, failed, replies)


def _refuse_sentences(
    path: str, passed: str, accepted: Sequence[str], targets: Sequence[str]
) -> None:
    """Raise an `InputError` if Inspect's scorer reports whole sentences as the correct answers.

    A scorer such as `match` may, and then different wordings of one answer would split the vote.
    `passed` is the newest such answer, and `accepted` holds the earlier ones and the `targets`.
    """
    if " " in passed and passed not in targets and (others := {*accepted} - {*targets, passed}):
        raise InputError(
            f"{path}: the scorer passed both {passed[:60]!r} and {min(others)[:60]!r}, so its "
            "answers are whole replies, which would not vote together. Give `answer_pattern`."
        )


def _samples(path: str) -> Sequence[Any]:
    """Load a log's samples through inspect-ai, or raise if that is missing or there are none."""
    try:
        from inspect_ai.log import read_eval_log
    except ImportError:
        raise InputError(
            f"{path} is a log of Inspect, which its own library reads. Install inspect-ai, as the "
            "extra jaxstop[inspect] does."
        ) from None
    with unpacking(path, "log of Inspect"):
        samples = read_eval_log(Path(path).absolute()).samples
    if not samples:
        raise InputError(f"{path} holds no samples. Run the task without --no-log-samples.")
    return samples


def _billed_outputs(sample: Any) -> list[Any]:
    """List the outputs of the model calls that Inspect's solver made for one sample.

    A grader's calls come later and are left out, as they will not be made in service.
    """
    solving = takewhile(
        lambda event: getattr(event, "type", None) not in ("scorer", "scorers"), sample.events
    )
    outputs = [event.output for event in solving if event.event == "model"] or [sample.output]
    return [each for each in outputs if each.usage or (each.choices and not sample.error)]


def _line(sample: Any, calls: Sequence[Reply], score: Any, log: LogFile) -> Line:
    """Make the `Line` of one Inspect sample in one epoch, from the model `calls` that it made.

    The first call gives the prompt's cost, and all of them the total. The answer is the one in
    Inspect's `score`, if that is given, and otherwise the last call's.
    """
    first, line = calls[0].usage, line_of(sample.id, calls[-1], log)
    request = first.prompt_cost(log.prices)
    others = sum(each.usage.cost(log.prices) for each in calls) - request - sum(line.tokens)
    answers = [None] * len(line.answers) if sample.error else line.answers
    # A scorer says what it took for the first choice's answer.
    if score and len(answers) == 1 and answers[0] is not None:
        answers = [without_thinking(score.answer or "") or None]
    return Line(
        sample.id,
        answers,
        [cost + max(others, 0) / len(answers) for cost in line.tokens],
        request_cost=request,
    )


INSPECT = LogFormat(lambda log: _is_inspect_log(log.path), _lines)
