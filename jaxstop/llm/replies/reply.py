"""The one reader of a language model's response, for recording, serving and logs alike.

It takes plain JSON in the shape of OpenAI's chat, completions or Responses API, of Anthropic's
messages or of Inspect's model output, and gives its answers, its bill and its confidence.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from jaxstop.errors import InputError
from jaxstop.features.probabilities import Prediction, from_logprobs, probability_features
from jaxstop.llm.replies.answer_patterns import Extract
from jaxstop.llm.replies.thinking import CLOSING, answer_spans, has_thinking, without_thinking
from jaxstop.llm.replies.usage import Prices, Usage, fewest_tokens

_OF_THE_FIRST_TOKEN = ("confidence", "margin", "log_odds", "entropy")
FEATURES = (*_OF_THE_FIRST_TOKEN, "mean_logprob", "min_logprob", "reply_tokens")

# Any other ending, such as "abort", "repetition" or "tool_use", leaves a reply unfinished.
_COMPLETE = {"", "unknown", "stop", "stop_sequence", "end_turn", "eos", "eos_token"}
_COMPLETE |= {"complete", "completed"}
OUT_OF_TOKENS = {"length", "max_tokens", "max_output_tokens", "incomplete"}
_REFUSED = {"content_filter", "refusal", "safety", "sensitive"}
_LEAST_LOGPROB = -50.0  # the API writes -9999 for a token that it does not rank
_UNDERCOUNT = 0.75  # of the fewest tokens that the choices could have
_CHARACTERS_A_LONG_TOKEN = 8
_LLAMA_CPP_BUILD = re.compile(r"b\d+-[0-9a-f]{7,}")


class Choice(NamedTuple):
    """One sampled reply in a response: its text, how it ended, and its log-probabilities."""

    text: str
    """The reply's text, with any thinking that the server left in it."""
    ending: str = ""
    reasoning: str = ""
    """Thinking that the server gave apart from the text."""
    logprobs: Sequence[Any] = ()

    @classmethod
    def of(cls, choice: Mapping[str, Any]) -> "Choice":
        """Read one entry of a response's `choices`."""
        message = choice.get("message") or {}
        text, reasoning = _texts_in(message.get("content", choice.get("text")))
        apart = message.get("reasoning_content") or message.get("reasoning")
        # vLLM gives both, and its stop_reason is the string or the token that it stopped on.
        ending = choice.get("finish_reason", choice.get("stop_reason"))
        return cls(
            text,
            "refusal" if message.get("refusal") else str(ending or "").lower(),
            apart if isinstance(apart, str) else reasoning,
            _logprobs_in(choice.get("logprobs") or {}),
        )

    @property
    def is_cut_off(self) -> bool:
        """Whether it ended for any reason other than finishing or refusing."""
        return self.ending not in _COMPLETE | _REFUSED

    @property
    def shows_thinking(self) -> bool:
        return bool(self.reasoning) or has_thinking(self.text)

    @property
    def fewest_tokens(self) -> int:
        """A lower bound on its number of tokens, thinking included."""
        return max(len(self.logprobs), fewest_tokens(f"{self.reasoning} {self.text}"))

    @property
    def size(self) -> int:
        """A length about in proportion to its tokens, even in a script that has no spaces."""
        characters = len(self.reasoning) + len(self.text)
        return len(self.logprobs) or max(self.fewest_tokens, characters // _CHARACTERS_A_LONG_TOKEN)

    def answer(self, extract: Extract, keep_cut_off: bool) -> Any:
        """Extract its answer, or return None if it refused or was cut off and is not kept."""
        counts = self.ending in _COMPLETE or (self.is_cut_off and keep_cut_off)
        return extract(self.text) if counts and self.text else None

    def answer_logprobs(self) -> Sequence[Any]:
        """Return the log-probability entries of the answer's tokens, without the thinking's.

        Most servers list the thinking's first, wherever its text went.
        """
        pieces = [bytes(x.get("bytes") or ()) or _utf8(x.get("token", "")) for x in self.logprobs]
        listed = b"".join(pieces).decode(errors="surrogateescape")
        if not (self.shows_thinking or CLOSING.search(listed)):
            return self.logprobs
        if not (said := without_thinking(self.text).strip()):
            return ()
        if CLOSING.search(listed) and (spans := answer_spans(listed)):
            start = spans[0][1] - len(listed[slice(*spans[0])].lstrip())
        elif (start := listed.rfind(said)) < 0:  # a marker may be a token that shows as nothing
            return ()
        ends = list(accumulate(map(len, pieces)))
        return self.logprobs[bisect_right(ends, len(_utf8(listed[:start]))) :]


class Reply(NamedTuple):
    """A response: its choices, and the tokens that it was billed."""

    choices: list[Choice]
    usage: Usage
    tokens: list[float]
    """Each choice's part of the completion's tokens."""
    was_miscounted: bool = False
    """Whether the server's `usage` left out choices, so that theirs had to be worked out."""

    @classmethod
    def of(cls, body: Any, limit: int | None = None) -> "Reply":
        """Read a response's body, given the request's `limit` on a choice's tokens if known.

        A response that has a bill and no choice is read too, as it was paid for.
        """
        choices = choices_in(body)
        if not choices and not (isinstance(body, Mapping) and body.get("usage")):
            raise InputError("the response holds no reply of a language model.")
        answered = any(without_thinking(each.text) for each in choices)
        usage = Usage.of(body.get("usage"), answered=answered)
        if len(choices) > 1 and _counts_only_the_first(body, choices, usage.completion, limit):
            tokens = list(_scaled_from_the_first(choices, usage.completion, limit))
            return cls(choices, usage._replace(completion=sum(tokens)), tokens, True)
        return cls(choices, usage, _shared_out(choices, usage) if choices else [])

    def checked(self) -> "Reply":
        """Refuse a count of 0 for a text, which a proxy gives when it has none."""
        if self.usage.completion == 0 and any(each.text for each in self.choices):
            raise InputError("the response counts 0 tokens for its text, so its cost is unknown.")
        return self

    def answers(self, extract: Extract, keep_cut_off: bool) -> list[Any]:
        """Extract each choice's answer. A refusal has None, as has an unfinished one not kept."""
        return [x.answer(extract, keep_cut_off or self.is_finished(x)) for x in self.choices]

    def is_finished(self, choice: Choice) -> bool:
        """Tell whether a choice is finished. One that was allowed just a single token is."""
        is_one_token = self.usage.completion <= len(self.choices)
        return not choice.is_cut_off or (is_one_token and choice.ending in OUT_OF_TOKENS)

    def sample_costs(self, prices: Prices) -> list[float]:
        """Compute each choice's cost, without the prompt's."""
        return [count * prices.reply for count in self.tokens]

    def features(self) -> dict[str, float]:
        """Compute `FEATURES` of the first choice's answer, as NaN where they lack logprobs."""
        tokens = self.choices[0].answer_logprobs()
        logprobs = logprobs_of(tokens) or [math.nan]
        first: Mapping[str, float] = {}
        if tokens and (likeliest := tokens[0].get("top_logprobs")):
            first = probability_features(Prediction(), from_logprobs(likeliest))[1]
        return {
            **{name: first.get(name, math.nan) for name in _OF_THE_FIRST_TOKEN},
            "mean_logprob": sum(logprobs) / len(logprobs),
            "min_logprob": min(logprobs),
            "reply_tokens": self.usage.completion,
        }


def choices_in(body: Any) -> list[Choice]:
    """Read the choices of a response of any API that is known. Anything else has none."""
    try:
        if "choices" in body:
            return list(map(Choice.of, body["choices"]))
        if "output" in body:  # the Responses API
            items = [item for item in body["output"] if item.get("phase") != "commentary"]
            content = [part for item in items for part in item.get("content") or ()]
            ending = (body.get("incomplete_details") or {}).get("reason") or body.get("status")
        else:
            content, ending = body["content"], body.get("stop_reason")
        return [Choice.of({"message": {"content": content}, "finish_reason": ending})]
    except (AttributeError, LookupError, TypeError):
        return []


def _logprobs_in(given: Mapping[str, Any]) -> Sequence[Any]:
    """List a choice's tokens as the chat API does. The completions API has a list a field."""
    pairs = zip(given.get("tokens") or (), given.get("token_logprobs") or (), strict=False)
    return given.get("content") or [{"token": token, "logprob": x} for token, x in pairs]


def logprobs_of(tokens: Sequence[Any]) -> list[float]:
    """Return the log-probabilities of those tokens that have one."""
    given = (token["logprob"] for token in tokens if token.get("logprob") is not None)
    return [max(each, _LEAST_LOGPROB) for each in given]


def _texts_in(content: Any) -> tuple[str, str]:
    """Split a message's content, one string or a list of typed parts, into text and reasoning."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "", ""
    text = reasoning = ""
    for part in content:
        part = {"text": part} if isinstance(part, str) else part
        if (kind := part.get("type", "text")) in ("text", "output_text"):
            text += part.get("text") or ""
        elif kind in ("thinking", "reasoning", "reasoning_text"):
            reasoning += _texts_in(part.get(kind, part.get("text")))[0]
    return text, reasoning


def _shared_out(choices: Sequence[Choice], usage: Usage) -> list[float]:
    """Estimate each choice's tokens, by dividing up the response's count of completion tokens.

    Each gets one token, and an even share of any hidden reasoning. The rest are divided in
    proportion to the choices' lengths.
    """
    hidden = 0 if any(each.shows_thinking for each in choices) else usage.reasoning
    beyond_one = [each.size - 1 for each in choices]
    uneven = max(usage.completion - hidden - len(choices), 0) if any(beyond_one) else 0
    even = (usage.completion - uneven) / len(choices)
    return [even + uneven * size / (sum(beyond_one) or 1) for size in beyond_one]


def _counts_only_the_first(
    body: Mapping[str, Any], choices: Sequence[Choice], counted: float, limit: int | None
) -> bool:
    """Tell whether a response's `counted` completion tokens cover only its first choice.

    They do if it comes from llama.cpp, or if they are too few for all its choices.
    """
    if isinstance(timings := body.get("timings"), Mapping):  # which are the first choice's
        return timings.get("predicted_n") == counted
    if _LLAMA_CPP_BUILD.fullmatch(str(body.get("system_fingerprint"))):
        return True
    is_at_limit = counted == limit and sum(x.ending in OUT_OF_TOKENS for x in choices) > 1
    return is_at_limit or 0 < counted < _UNDERCOUNT * sum(x.fewest_tokens for x in choices)


def _scaled_from_the_first(
    choices: Sequence[Choice], counted: float, limit: int | None
) -> Iterator[float]:
    """Estimate each choice's tokens, when a server `counted` only those of the first choice.

    The others are counted by their log-probabilities, or else scaled by length. `limit` is the
    request's most tokens for a reply.
    """
    first, *others = choices
    most = counted if first.ending in OUT_OF_TOKENS else limit
    yield counted
    for each in others:
        scaled = len(each.logprobs) or max(round(counted * each.size / first.size), 1)
        yield most if most and (each.ending in OUT_OF_TOKENS or scaled > most) else scaled


def _utf8(text: str) -> bytes:
    """Encode text as UTF-8, so that a stray byte which decoding escaped is one byte again."""
    return text.encode(errors="replace")
