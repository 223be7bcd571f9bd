"""Send one request, in the way that this server has been found to need.

Servers that speak OpenAI's API differ. Some refuse, cap or ignore `n`, the number of samples in a
request; llama.cpp bills only the first of them; Ollama ignores `max_completion_tokens`. Each is
found out once, and remembered.

The code is async, so that it is written once. With a client that blocks, nothing in it ever waits,
and `without_a_loop` runs it to its end.
"""

import inspect
import math
import re
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, TypeVar

from jaxstop.adapters.recording.saved_outputs import without_key
from jaxstop.llm.continuation import CannotContinue, Continuation, Continuer, Sent, Wait
from jaxstop.llm.replies.reply import Reply

Result = TypeVar("Result")

_BAD_REQUEST = (400, 422)
_UNANSWERED = (200, 408, 502, 504, 524)  # a reply that was broken, or that a gateway gave up on
_NAMES_N = re.compile(r"(?<![\w\\])n\b|n_cmpl|completion choice|[Cc]andidate")
_RANDOM_SEEDS = (-1, 2**32 - 1)  # for llama.cpp and vLLM
_SECONDS_TO_LIST = 5


class Server:
    """One model on one server, with what has been learned of how to ask it for samples.

    Threads and tasks may share one, as it never unlearns anything.
    """

    def __init__(self, client: Any, name: str, settings: Mapping[str, Any], cap: float) -> None:
        self._client, self._name, self._settings = client, name, dict(settings)
        self.cap = cap
        """The most samples to ask for in one request."""
        self.tokens_a_sample = float(self.limit or 0)
        """The mean tokens of a sample in the latest response or, before any, the limit."""
        self._most_given = 0
        self._suspected_cap = 0
        self._owner: str | None = None
        self.continuer = Continuer(client, name)

    @property
    def limit(self) -> int | None:
        """The most tokens that a sample may have."""
        given = self._settings.get("max_completion_tokens") or self._settings.get("max_tokens")
        return given if isinstance(given, int) and given > 0 else None

    def is_known_to_give(self, samples: int) -> bool:
        """Tell whether a response has already had so many samples, or as many as the cap."""
        return self._most_given >= min(samples, self.cap)

    async def ask(
        self, messages: list[Any], samples: int, so_far: int, wait: Wait
    ) -> tuple[Any, int]:
        """Request at most so many samples, and return the response and the number asked for.

        If the server may be refusing that number, it is halved and the request is sent again.
        """
        if min(samples, self.cap) > 1 and self._owner is None:
            await self._identify(wait)
        asked, is_named = int(min(samples, self.cap)), False
        first = asked
        while True:
            try:
                response = await wait(self._create(messages, asked, so_far))
                break
            except Exception as error:
                self._hide_key(error)
                if asked <= max(self._most_given, 1) or not _may_refuse_n(error):
                    raise
                is_named = bool(_NAMES_N.search(str(error)))
                asked = int(min(math.ceil(asked / 2), self.cap))  # a refusal costs nothing
        if asked < first:
            self._suspect(asked, is_sure=is_named)
        return response, asked

    async def go_on(
        self, messages: list[Any], wanted: Continuation, so_far: int, wait: Wait
    ) -> tuple[Any, Sent]:
        """Request more of a reply that has `so_far` tokens."""
        owner = await self._identify(wait) if self._owner is None else self._owner
        try:
            return await self.continuer.send(messages, wanted, self._seeded(so_far), owner, wait)
        except Exception as error:
            self._hide_key(error)
            raise

    def learn_from(self, reply: Reply, asked: int) -> None:
        """Update the cap on samples, and the name of the token limit, from a reply."""
        given = len(reply.choices)
        self._most_given = max(self._most_given, given)
        self.tokens_a_sample = reply.usage.completion / given
        if reply.was_miscounted:
            self.cap = 1
        elif given < asked and given == self._most_given:
            self._suspect(given, is_sure=given == 1)
        if self.limit and reply.usage.completion - reply.usage.reasoning > self.limit * given:
            settings = {x: y for x, y in self._settings.items() if x != "max_completion_tokens"}
            self._settings = settings | {"max_tokens": self.limit}

    def attempts_billed(self, error: Exception) -> int:
        """Count the attempts, retries included, that a failed request may have been billed for.

        It is 0 if the server refused or was not reached. Any other may have run to its end.
        """
        status, cause = getattr(error, "status_code", None), type(error.__cause__).__name__
        if isinstance(error, CannotContinue):
            return 0
        if cause.startswith("Connect") or status not in (None, *_UNANSWERED):
            return 0
        retries = getattr(self._client, "max_retries", 0)
        return 1 + retries if isinstance(retries, int) else 1

    def _suspect(self, cap: int, *, is_sure: bool) -> None:
        """Note a possible cap on samples, and adopt it if it is sure or is seen twice in a row.

        One bad request, or one choice that a filter took out, may be chance.
        """
        if is_sure or cap == self._suspected_cap:
            self.cap = min(self.cap, cap)
        self._suspected_cap = cap

    async def _identify(self, wait: Wait) -> str:
        """Learn from the server's list of models what it is, and cap llama.cpp's samples at 1.

        That list is free, so not even one request need be miscounted.
        """
        owners = set()
        with suppress(Exception):  # a server need not list its models
            client = self._client.with_options(max_retries=0, timeout=_SECONDS_TO_LIST)
            owners = {x.owned_by for x in (await wait(client.models.list())).data}
        self._owner = next((x for x in ("llamacpp", "vllm") if x in owners), "")
        self.cap = 1 if self._owner == "llamacpp" else self.cap
        return self._owner

    def _seeded(self, so_far: int) -> dict[str, Any]:
        """Give the settings of a request that comes after so many samples or tokens."""
        settings = _reseeded(self._settings, so_far)
        if isinstance(settings.get("extra_body"), Mapping):
            settings["extra_body"] = _reseeded(settings["extra_body"], so_far)
        return settings

    def _create(self, messages: list[Any], samples: int, so_far: int) -> Any:
        settings = self._seeded(so_far) | ({"n": samples} if samples > 1 else {})
        return self._client.chat.completions.create(model=self._name, messages=messages, **settings)

    def _hide_key(self, error: Exception) -> None:
        """The SDK's errors hold the server's words, but not the key to remove from them."""
        hidden = without_key(str(error), getattr(self._client, "api_key", None))
        error.args = error.args if hidden == str(error) else (hidden,)


async def resolved(pending: Any) -> Any:
    """Return the result of a client's call, after awaiting it if the client is async."""
    return await pending if inspect.isawaitable(pending) else pending


def without_a_loop(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that never has to wait, with no event loop, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("The coroutine waited, and there is no event loop to wake it.")


def _may_refuse_n(error: Exception) -> bool:
    """Tell whether an error may be the server's refusal of `n`, the number of samples.

    Servers word it in many ways, so any bad request may be. Some call it an error of their own.
    """
    status = getattr(error, "status_code", None)
    return status in _BAD_REQUEST or (status in (500, 501) and bool(_NAMES_N.search(str(error))))


def _reseeded(settings: Mapping[str, Any], so_far: int) -> dict[str, Any]:
    """Copy a request's settings, with any fixed seed offset by the number of samples `so_far`.

    With one fixed seed, each request of a vote would repeat the first.
    """
    seed: Any = settings.get("seed")
    if not isinstance(seed, Integral) or seed in _RANDOM_SEEDS:
        return dict(settings)
    return {**settings, "seed": int(seed) + (so_far if int(seed) >= 0 else -so_far)}
