"""Warn of signs that a vote's answers are not being counted as their author means them.

`traces_from_votes` calls this on every table that it makes.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from jaxstop._util.advice import keywords
from jaxstop.traces.table import Voting

_NUMBER = r"[+-]?\d{0,30}\.?\d{1,30}"
_FRACTION = re.compile(
    rf"({_NUMBER})\.?(?:/({_NUMBER}))?|\\[dt]?frac\{{({_NUMBER})\}}\{{({_NUMBER})\}}"
)
_PLACEHOLDER = re.compile(r"(?i)\W*(invalid|n/?a|nan|null|error|no answer)\W*")
_MANY = 0.1  # of the questions
_FEWEST_WINS = 3

logger = logging.getLogger(__name__)


def warn_about_votes(
    questions: Sequence[Any], winners: Sequence[str | None], voting: Voting, *, ever_right: bool
) -> None:
    """Log a warning for each sign that the answers in a table of votes are being miscounted.

    The signs are that no vote is ever right, that equal numbers are counted as different answers,
    that a stand-in for "no answer" wins votes, and that no two samples agree. `winners` holds each
    question's answer after all its samples.
    """
    if not ever_right:
        logger.warning(
            "No vote was ever right. Answers and truths are compared as %s.", voting.compare
        )
    split = [*filter(None, map(_equal_numbers, questions))] if voting.compare == "text" else []
    if split:
        logger.warning(
            "On %d of %d questions, answers such as %r and %r are equal as numbers, but are "
            "counted apart. To count them together, give %s.",
            *(len(split), len(questions), *split[0], keywords(compare="math")),
        )
    truths = {truth for question in questions for truth in question.truths}
    wins = Counter(filter(None, winners))
    for answer, count in wins.most_common(20):
        # Without truths, a class of a few looks the same, unless the other winners all differ.
        stands_out = len(wins) > len(winners) / 2 if voting.agreement else answer not in truths
        many = count >= max(_MANY * len(winners), _FEWEST_WINS)
        if answer not in truths and (
            _PLACEHOLDER.fullmatch(answer) or (many and stands_out and voting.compare == "text")
        ):
            logger.warning(
                "%r wins the vote on %d of %d questions. If it stands for no answer, give None in "
                "its place, or name it in `no_answer` when you read the log.",
                *(answer[:80], count, len(winners)),
            )
    several = [each.answers for each in questions if len(each.answers) > 2]
    if several and all(len(set(answers)) == len(answers) for answers in several):
        logger.warning(
            "No two samples of a question agree. If they are whole replies, take the answers out "
            "of them, as `answer_pattern` does."
        )


def _equal_numbers(question: Any) -> tuple[str, str] | None:
    """Find two of a question's answers, or its truth, that differ as text but not as numbers."""
    forms: dict[Fraction, str] = {}
    for text in filter(None, dict.fromkeys([*question.truths[:1], *question.answers])):
        if (value := _value(text)) is not None and forms.setdefault(value, text) != text:
            return forms[value], text
    return None


def _value(text: str) -> Fraction | None:
    """Parse a decimal, a fraction or a LaTeX fraction exactly, or return None for other text."""
    if not (found := _FRACTION.fullmatch(re.sub(r"[$\s]|,(?=\d{3}\b)", "", text))):
        return None
    top, bottom = Fraction(found[1] or found[3]), Fraction(found[2] or found[4] or 1)
    return top / bottom if bottom else None
