"""`Model`: one chat model behind a client, with all that recording and serving must do alike.

Both ask through it and read answers, costs and features through it, so a policy meets in service
what it was fitted on. It sends requests by `server`, and reads them by `replies/`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxstop.adapters.recording.saved_outputs import as_json
from jaxstop.errors import InputError
from jaxstop.features.votes import answer_key
from jaxstop.llm.continuation import CannotContinue, Continuation, Sent, Wait
from jaxstop.llm.replies.answer_patterns import extractor
from jaxstop.llm.replies.reply import Reply, choices_in
from jaxstop.llm.replies.usage import Prices, Usage, likely_tokens
from jaxstop.llm.server import Server, resolved

_SET_HERE = ("model", "messages", "n", "stream")


class Exchange(NamedTuple):
    """A request that got a response, and so was paid for."""

    response: Any
    usage: Usage
    """The server's count or, if it gave none, a guess from the text."""
    reply: Reply | InputError
    """What was read of it, or why it is of no use."""
    sent: Sent | None = None


class Model:
    """A chat model on an OpenAI-compatible server, with its prices and how to read its answers.

    Record and serve with the same settings, so that the bill is the one that was measured.

    Args:
        client: An `OpenAI` or `AsyncOpenAI`, or anything with their `chat.completions.create`. It
            keeps the key, and makes any retries.
        name: The model's name on that server.
        answer: Takes the answer from a reply, less its thinking: a function of that text, or a
            regular expression, of whose last match the first group counts. By default it is the
            whole text.
        prices: What a prompt's token costs, and a reply's, in any one unit. A third is for a token
            that the server reads from its cache, and a fourth for one that it writes there.
        supports_n: False asks for one sample a request. By default the model finds out how many the
            server can give.
        keep_cut_off: Whether an unfinished reply still gives an answer. One that was allowed a
            single token always does.
        probe: The words that ask for the answer when thinking is stopped. By default they are "The
            final answer is", with an open box if `answer` looks for one.
        settings: For every request, such as `temperature`.
    """

    def __init__(
        self,
        client: Any,
        name: str,
        *,
        answer: Any = None,
        prices: Sequence[float] = (1, 1),
        supports_n: bool = True,
        keep_cut_off: bool = False,
        probe: str | None = None,
        **settings: Any,
    ) -> None:
        if not hasattr(client, "chat"):
            raise InputError("Give a client first, as in Model(openai.OpenAI(), 'gpt-4o-mini').")
        if taken := [name for name in _SET_HERE if name in settings]:
            raise InputError(f"{taken[0]} is set for each request, so leave it out of a Model.")
        prices = list(prices) if isinstance(prices, Iterable) else prices
        self.name, self.prices, self.settings = name, Prices.of(prices), settings
        self.server = Server(client, name, settings, math.inf if supports_n else 1)
        self.extract, self.keep_cut_off = extractor(answer), keep_cut_off
        self.chain_prices = self.prices if len(prices) > 2 else self.prices._replace(cached=0.0)
        """Those for thinking, in which a cached prefix is free unless it is given a price."""
        is_boxed = "boxed" in str(getattr(answer, "pattern", "" if callable(answer) else answer))
        self.probe = "The final answer is" + " \\boxed{" * is_boxed if probe is None else str(probe)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"  # the settings may hold headers, and those a key

    async def ask(
        self,
        prompt: Any,
        samples: int | Continuation = 1,
        so_far: int = 0,
        *,
        wait: Wait = resolved,
    ) -> Exchange:
        """Make one request, for as many of the wanted samples as the server gives at once.

        Args:
            prompt: Text, or a list of messages.
            samples: How many are wanted, or else the reply that is to be continued.
            so_far: How many this prompt has had already, by which a fixed seed is moved on.
            wait: Turns what the client returns into its result.

        Returns:
            The response, its usage, and its reply or the error that makes it unusable.
        """
        messages = as_messages(prompt)
        if isinstance(samples, Continuation):
            response, sent = await self.server.go_on(messages, samples, so_far, wait)
            exchange = self._exchange(messages, response)._replace(sent=sent)
            try:
                if isinstance(exchange.reply, Reply):
                    self.server.continuer.learn_from(samples, exchange.reply)
            except CannotContinue as refusal:
                return exchange._replace(reply=refusal)
            return exchange
        response, asked = await self.server.ask(messages, samples, so_far, wait)
        if isinstance((exchange := self._exchange(messages, response)).reply, Reply):
            self.server.learn_from(exchange.reply, asked)
        return exchange

    def prices_of(self, samples: int | Continuation) -> Prices:
        """Give the prices at which a request for these is billed."""
        return self.chain_prices if isinstance(samples, Continuation) else self.prices

    def _exchange(self, messages: list[Any], response: Any) -> Exchange:
        """Read a response, or find why it is of no use and what it cost."""
        try:
            reply = self.read(body := as_json(response)).checked()
        except InputError as error:
            texts = (each.reasoning + each.text for each in choices_in(body))
            guess = Usage(likely_tokens(str(messages)), sum(map(likely_tokens, texts)))
            return Exchange(response, guess, InputError(f"From {self.name}, {error}"))
        if not reply.choices:
            empty = InputError(f"From {self.name}, the response has a bill and no reply.")
            return Exchange(response, reply.usage, empty)
        return Exchange(response, reply.usage, reply)

    def most_billed_for(self, error: Exception, prompt: Any, samples: int | Continuation) -> float:
        """Guess the most that a request which raised `error` cost, with the client's retries."""
        if isinstance(samples, Continuation):
            usage = Usage(likely_tokens(f"{prompt}{samples.text}"), samples.tokens or 0)
        else:
            tokens = min(samples, self.server.cap) * self.server.tokens_a_sample
            usage = Usage(likely_tokens(str(prompt)), tokens)
        return self.server.attempts_billed(error) * usage.cost(self.prices)

    def read(self, body: Any) -> Reply:
        """Parse a response's JSON body, in the light of this model's limit on tokens."""
        return Reply.of(body, self.server.limit)

    def answers(self, reply: Reply) -> list[Any]:
        """Extract the answer of each of a reply's choices, or None where there is none."""
        answers = reply.answers(self.extract, self.keep_cut_off)
        return [None if answer_key(answer) is None else answer for answer in answers]

    def cost(self, reply: Reply) -> float:
        """Compute what a reply and its prompt cost, at this model's prices."""
        return reply.usage.cost(self.prices)

    def features(self, reply: Reply) -> dict[str, Any]:
        """Compute what a cascade or a router reads of a reply: its features and its `answer`."""
        answer = self.answers(reply)[0]
        return {**reply.features(), "no_answer": float(answer is None), "answer": answer}


def as_messages(prompt: Any) -> list[Any]:
    """Convert a prompt to a list of chat messages. Plain text becomes one message of the user."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Mapping) or not isinstance(prompt, list | tuple) or not prompt:
        raise InputError(f"A prompt must be text or a list of messages, not {str(prompt)[:80]}.")
    return list(prompt)


def checked_models(models: Any) -> list[Model]:
    """Return the models as a list, or raise an `InputError` unless each is a `Model`."""
    if not (isinstance(models, list | tuple) and all(isinstance(x, Model) for x in models)):
        raise InputError("Give each model as a jaxstop.llm.Model, and several in a list.")
    return list(models)
