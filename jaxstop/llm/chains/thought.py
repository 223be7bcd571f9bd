"""`Thought`: one chain of thinking, as the requests that it needs and the stages that they make.

It sends nothing itself. Serving gives it live replies, and recording gives it saved ones too, so
both see the same stages.
"""

import math
import re
from collections.abc import Callable
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from jaxstop.features.votes import answer_key
from jaxstop.llm.continuation import Continuation, Sent, added
from jaxstop.llm.model import Model
from jaxstop.llm.replies.reply import OUT_OF_TOKENS, Choice, Reply, logprobs_of
from jaxstop.llm.replies.thinking import CLOSING, answer_spans, closing_of, last_opening
from jaxstop.llm.replies.usage import Usage
from jaxstop.traces.thinking import TO_THE_END, answer_features

_PROBE_TOKENS = 20
_SENTENCE = re.compile(r"\W*\w.*?(?=\.\s|\n|$)")
_OPENING = "<think>"  # for thinking that a server gives apart from the text


class Stage(NamedTuple):
    """A chunk of thinking, and its probe or the model's own answer."""

    answer: Any
    confidence: float
    """The geometric mean of the chances of the probe's tokens."""
    chunk_logprob: float
    tokens: int
    cost: float
    parts: tuple[float, float, float, int, int]
    """As in `Traces.thinking`."""


class Thought:
    """A model's reply so far to one prompt, with its finished `stages`.

    Without `reads_answers` the stages have none, and the model's `answer` is never called.
    """

    def __init__(self, model: Model, reads_answers: bool = True) -> None:
        self._model, self._limit = model, model.server.limit or TO_THE_END
        self._extract: Callable[[str], Any] = model.extract if reads_answers else lambda _: None
        self.stages: list[Stage] = []
        self.tokens, self.has_ended, self._is_apart = 0, False, False
        self._text = self._opening = ""
        self._follows: tuple[float, float] | None = None
        self._probed: Usage | None = None
        self._logprobs: list[float] = []
        self._usages: list[Usage] = []

    @property
    def thinking(self) -> str:
        """The text so far, less any answer that follows the thinking, and less the markers."""
        text = CLOSING.split(self._opening + self._text)[0]
        return text.replace(last_opening(text), "", 1).strip()

    def request(self, until: int) -> Continuation:
        """Give the next request of the stage that ends once there are `until` tokens in all."""
        end = min(until, self._limit)
        if self._is_probing(until):
            return Continuation(self._text + self._cue(), _PROBE_TOKENS)
        end = self._limit if self.tokens >= end else end  # it is writing its answer, and may finish
        tokens = None if end >= TO_THE_END else end - self.tokens
        return Continuation(self._text, tokens, end < self._limit, self._follows)

    def observe(self, until: int, reply: Reply, sent: Sent) -> None:
        """Take in the reply to `request(until)`."""
        choice, usage = added(self.request(until), reply), reply.usage
        if self._is_probing(until):
            answer, confidence = self._read_probe(choice)
            self._usages.append(usage)
            self.has_ended = self.tokens >= self._limit
            return self._end_stage(until, answer, confidence, usage)
        text, opening = self._text + self._text_of(choice, sent), sent.opening or self._opening
        # A reply that is cut short of what was asked for has filled the model's context.
        is_paused = choice.ending in OUT_OF_TOKENS and usage.completion + 1 >= (
            sent.tokens or math.inf
        )
        whole = choice._replace(text=opening + text)
        answer = None if is_paused else whole.answer(self._extract, self._model.keep_cut_off)
        self._text, self._opening, self._follows = text, opening, usage[:2]
        self.tokens += (sent.tokens or 0) if is_paused else max(round(usage.completion), 1)
        self._logprobs += logprobs_of(choice.logprobs)
        self._usages.append(usage)
        if not is_paused:
            self.has_ended = True
            self._end_stage(until, answer, math.nan, None)
        return None

    def features(self) -> dict[str, np.ndarray]:
        """Compute the `FEATURES` of every stage so far."""
        _, confidence, logprob, tokens, *_ = map(list, zip(*self.stages, strict=True))
        of_answers = answer_features(self.answer_codes(), np.cumsum(tokens), np.arange(len(tokens)))
        return {
            "confidence": np.array(confidence),
            "chunk_logprob": np.array(logprob),
            **of_answers,
        }

    def answer_codes(self) -> np.ndarray:
        """Number the stages' answers in the order that they first came, with NaN for none."""
        keys = [answer_key(stage.answer) for stage in self.stages]
        codes = {key: code for code, key in enumerate(dict.fromkeys(keys))} | {None: math.nan}
        return np.array([codes[key] for key in keys], float)

    def _is_probing(self, until: int) -> bool:
        """Tell whether the next request is a probe, and not for more of the model's own reply."""
        has_closed = CLOSING.search(self._text) is not None
        return self.tokens >= self._limit or (self.tokens >= until and not has_closed)

    def _cue(self) -> str:
        """Write what a probe adds: the end of any thinking, and the words that ask."""
        words, opening = self._model.probe, last_opening(self._opening + self._text)
        return f"{closing_of(opening) * (not CLOSING.search(words))}\n\n{words}"

    def _text_of(self, choice: Choice, sent: Sent) -> str:
        """Put back together the text of a reply whose thinking the server has given apart."""
        if not choice.reasoning:
            is_closing = self._is_apart and choice.text and last_opening(self._text)
            return closing_of(_OPENING) * bool(is_closing) + choice.text
        self._is_apart = True
        opening = _OPENING * (not last_opening(sent.opening + self._text))
        return opening + choice.reasoning + (choice.text and closing_of(_OPENING) + choice.text)

    def _read_probe(self, choice: Choice) -> tuple[Any, float]:
        """Take a probe's answer and confidence from its first sentence, as it may ramble on."""
        said = choice.text or choice.reasoning
        if spans := answer_spans(said):
            said = said[slice(*spans[0])]
        first = found[0] if (found := _SENTENCE.match(said)) else said
        words = CLOSING.split(self._model.probe)[-1]
        texts = (first, words + first, said, words + said) if said.strip() else ()
        answer = next((x for x in map(self._extract, texts) if answer_key(x) is not None), None)
        starts = accumulate((len(x.get("token") or "") for x in choice.logprobs), initial=0)
        own = [x for x, start in zip(choice.logprobs, starts, strict=False) if start < len(first)]
        return answer, math.exp(fmean(logprobs_of(own) or [math.nan]))

    def _end_stage(self, until: int, answer: Any, confidence: float, probe: Usage | None) -> None:
        """Turn the requests since the last stage into another."""
        prices, (first, *later) = self._model.chain_prices, self._usages
        closing = sum(usage.prompt_cost(prices) for usage in later)
        closing += probe.completion * prices.reply if probe else 0
        newly_cached = max(first.cached - self._probed.cached, 0) if self._probed else 0
        catch_up = newly_cached * max(prices.cache_written - prices.cached, 0)
        answering = max(self.tokens - until, 0)
        parts = first.prompt_cost(prices), closing, catch_up, int(probe is not None), answering
        tokens = self.tokens - sum(stage.tokens for stage in self.stages)
        cost = sum(usage.cost(prices) for usage in self._usages)
        answer = None if answer_key(answer) is None else answer
        logprob = fmean(self._logprobs or [math.nan])
        self.stages.append(Stage(answer, confidence, logprob, tokens, cost, parts))
        self._probed, self._logprobs, self._usages = probe, [], []
