"""What a response of OpenAI's API says, as plain JSON: its answers, its bill and its confidence."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.features.probabilities import Prediction, from_logprobs, probability_features
from jaxstop.floats import finite_number

Extract = Callable[[str], Any]

_OF_THE_FIRST_TOKEN = ("confidence", "margin", "log_odds", "entropy")
_LEAST_LOGPROB = -50.0  # the API writes -9999 for a token that it does not rank


class Choice(NamedTuple):
    text: str | None
    """None for a refusal."""
    cut_off: bool
    logprobs: list[Any]


class Reply(NamedTuple):
    choices: list[Choice]
    prompt_tokens: float
    completion_tokens: float
    """Of all the choices together, with any hidden reasoning."""

    @classmethod
    def of(cls, body: Any) -> "Reply":
        """From the body of a chat completion, a completion, or a response of the Responses API."""
        try:
            usage = body.get("usage") or {}
            if "output" in body and "choices" not in body:
                choices, names = [_of_output(body)], ("input_tokens", "output_tokens")
            else:
                choices = list(map(_of_choice, body["choices"]))
                names = "prompt_tokens", "completion_tokens"
        except (AttributeError, LookupError, TypeError):
            choices = []
        if not choices:
            raise InputError("the response holds no reply of a language model.")
        if not isinstance(usage, Mapping) or any(usage.get(name) is None for name in names):
            raise InputError(f"the response has no {' and '.join(names)}, so its cost is unknown.")
        return cls(choices, *(finite_number(name, usage[name], 0) for name in names))

    def answers(self, extract: Extract, keep_cut_off: bool) -> list[Any]:
        """A refusal has none. Nor has a reply that was cut off, unless one token was all it had."""
        keep = keep_cut_off or self.completion_tokens <= len(self.choices)
        return [
            extract(each.text) if each.text and (keep or not each.cut_off) else None
            for each in self.choices
        ]

    def costs(self, prices: tuple[float, float]) -> tuple[float, list[float]]:
        """The request's, and each choice's. The API gives one total, so they share it evenly."""
        share = self.completion_tokens * prices[1] / len(self.choices)
        return self.prompt_tokens * prices[0], [share] * len(self.choices)

    def features(self) -> dict[str, float]:
        """Of the first choice. Without log-probabilities, those that need them are NaN."""
        tokens = self.choices[0].logprobs
        given = (token["logprob"] for token in tokens if token.get("logprob") is not None)
        logprobs = [max(each, _LEAST_LOGPROB) for each in given] or [math.nan]
        first: Mapping[str, float] = {}
        if tokens and (likeliest := tokens[0].get("top_logprobs")):
            first = probability_features(Prediction(), from_logprobs(likeliest))[1]
        return {
            **{name: first.get(name, math.nan) for name in _OF_THE_FIRST_TOKEN},
            "mean_logprob": sum(logprobs) / len(logprobs),
            "min_logprob": min(logprobs),
            "reply_tokens": self.completion_tokens,
        }


def extractor(answer: Any) -> Extract:
    """From a function, or a pattern: its last match, or that match's first group."""
    if answer is None or callable(answer):
        return answer or str.strip
    pattern = checked_pattern(answer)

    def extract(text: str) -> str | None:
        found = list(pattern.finditer(text))
        return matched_part(found[-1]) if found else None

    return extract


def checked_pattern(pattern: Any) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None


def matched_part(found: re.Match[str]) -> str:
    return next((group for group in found.groups() if group is not None), found[0])


def checked_prices(prices: Any) -> tuple[float, float]:
    try:
        prompt, completion = prices
    except (TypeError, ValueError):
        raise InputError(
            f"`prices` takes the cost of a prompt's token and of a reply's, not {prices!r}."
        ) from None
    return finite_number("A price", prompt, 0), finite_number("A price", completion, 0)


def _of_choice(choice: Mapping[str, Any]) -> Choice:
    message, ending = choice.get("message") or {}, choice.get("finish_reason")
    text = message.get("content", choice.get("text"))
    refused = message.get("refusal") or ending == "content_filter" or not isinstance(text, str)
    logprobs = (choice.get("logprobs") or {}).get("content") or []
    return Choice(None if refused else text, ending == "length", logprobs)


def _of_output(body: Mapping[str, Any]) -> Choice:
    parts = [part for item in body["output"] for part in item.get("content") or ()]
    text = "".join(part["text"] for part in parts if part.get("type") == "output_text")
    return Choice(text or None, body.get("status") == "incomplete", [])
