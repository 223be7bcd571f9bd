"""One model behind a client, with all that recording and serving must do alike."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from jaxstop.adapters.saved_outputs import as_json, without_key
from jaxstop.errors import InputError
from jaxstop.features.replies import Reply, checked_prices, extractor
from jaxstop.features.votes import answer_key

_SET_HERE = ("model", "messages", "n", "stream")


class Model:
    """A chat model. Record and serve with the same one, so that the bill is the one measured.

    Args:
        client: An `OpenAI` or `AsyncOpenAI`, or anything with their `chat.completions.create`. It
            keeps the key, and makes any retries.
        name: The model's name on that server.
        answer: Takes the answer from a reply: a function of its text, or a regular expression, of
            whose last match the first group counts. By default it is the whole text.
        prices: What a prompt's token costs, and a reply's, in any one unit.
        supports_n: False for a server that refuses to give several samples in one request.
        keep_cut_off: Whether a reply that ran out of tokens still gives an answer. One of a single
            token always does.
        settings: For every request, such as `temperature`.
    """

    def __init__(
        self,
        client: Any,
        name: str,
        *,
        answer: Any = None,
        prices: tuple[float, float] = (1, 1),
        supports_n: bool = True,
        keep_cut_off: bool = False,
        **settings: Any,
    ) -> None:
        if not hasattr(client, "chat"):
            raise InputError("Give a client first, as in Model(openai.OpenAI(), 'gpt-4o-mini').")
        if taken := [name for name in _SET_HERE if name in settings]:
            raise InputError(f"{taken[0]} is set for each request, so leave it out of a Model.")
        self.name, self.prices, self.settings = name, checked_prices(prices), settings
        self._client, self._extract = client, extractor(answer)
        self._supports_n, self._keep_cut_off = supports_n, keep_cut_off

    def __repr__(self) -> str:
        return f"Model({self.name!r})"  # the settings may hold headers, and those a key

    def ask(self, prompt: Any, samples: int = 1, so_far: int = 0) -> Any:
        """The SDK's response or, from an async client, its awaitable."""
        settings = dict(self.settings)
        if samples > 1 and self._supports_n:
            settings["n"] = samples
        if isinstance(settings.get("seed"), int):  # or each wave would repeat the first
            settings["seed"] += so_far
        return self._client.chat.completions.create(
            model=self.name, messages=as_messages(prompt), **settings
        )

    @contextmanager
    def hiding_key(self) -> Iterator[None]:
        """Around a request. The SDK's errors hold the server's words, but not the key to remove."""
        try:
            yield
        except Exception as error:
            hidden = without_key(str(error), getattr(self._client, "api_key", None))
            error.args = error.args if hidden == str(error) else (hidden,)
            raise

    def answers(self, reply: Reply) -> list[Any]:
        answers = reply.answers(self._extract, self._keep_cut_off)
        return [None if answer_key(answer) is None else answer for answer in answers]

    def cost(self, reply: Reply) -> float:
        return self.prices[0] * reply.prompt_tokens + self.prices[1] * reply.completion_tokens

    def features(self, reply: Reply) -> dict[str, Any]:
        """For a cascade or a router."""
        answer = self.answers(reply)[0]
        return {**reply.features(), "no_answer": float(answer is None), "answer": answer}

    def read(self, response: Any) -> Reply:
        try:
            return Reply.of(as_json(response))
        except InputError as error:
            raise InputError(f"From {self.name}, {error}") from None


def as_messages(prompt: Any) -> list[Any]:
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, Mapping) or not isinstance(prompt, list | tuple) or not prompt:
        raise InputError(f"A prompt must be text or a list of messages, not {str(prompt)[:80]}.")
    return list(prompt)


def checked_models(models: Any) -> list[Model]:
    if not (isinstance(models, list | tuple) and all(isinstance(x, Model) for x in models)):
        raise InputError("Give each model as a jaxstop.llm.Model, and several in a list.")
    return list(models)
