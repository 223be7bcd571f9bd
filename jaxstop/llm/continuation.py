"""Have a server go on from half a reply, in the way that this server needs.

Many chat templates drop or close the thinking of an earlier message. So llama.cpp and vLLM render
the template for the prompt alone, and the reply so far is sent after it as plain text. Any other
server is asked to continue the last message, as SGLang does, and its count of tokens shows whether
it did.
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from jaxstop.adapters.recording.saved_outputs import without_key
from jaxstop.errors import InputError
from jaxstop.llm.replies.reply import Choice, Reply
from jaxstop.llm.replies.thinking import SPECIAL_TOKENS, last_opening, opens_thinking

_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
OF_THE_CONNECTION = tuple(_OPTIONS)
_FOR_PLAIN_TEXT: dict[str, dict[str, Any]] = {
    "llamacpp": {"preserved_tokens": SPECIAL_TOKENS},
    "vllm": {"add_special_tokens": False},  # which the rendered prompt has
}
_SET_HERE = ("max_tokens", "max_completion_tokens", "logprobs", "top_logprobs", "extra_body")
_TOKENS_TO_FIND_OUT = 4
_RETOKENIZED = 1, 0.02  # by how many tokens, and what share, a text's count may change when resent
_NO_SUCH_PATH = (404, 405, 501)
_TOO_LONG = re.compile(r"context|too long", re.IGNORECASE)
_NAMES_OUR_FIELD = re.compile(
    "continue_final_message|add_generation_prompt|separate_reasoning|skip_special_tokens|logprobs"
)
_NO_ROOM = {
    "choices": [{"text": "", "finish_reason": "length"}],
    "usage": {"prompt_tokens": 0, "completion_tokens": 0},
}

Wait = Callable[[Any], Awaitable[Any]]
"""A function from what a client's method returned, which may need awaiting, to its result."""


class CannotContinue(InputError):
    """An error for a server that cannot go on from half a reply."""


class Continuation(NamedTuple):
    """A request for more of a reply."""

    text: str
    """The reply so far."""
    tokens: int | None
    """The most to add, or None for no limit."""
    is_pausing: bool = False
    """Whether this request is for thinking that a later one will go on from."""
    follows: tuple[float, float] | None = None
    """The prompt's and the reply's tokens in the request before, if it adds nothing to those."""


class Sent(NamedTuple):
    """What a continuation's response does not show."""

    tokens: int | None
    """The most that were asked for."""
    opening: str
    """The marker with which the chat template opened the thinking, if it did and that is known."""


class Continuer:
    """A sender of continuations to one model, with what has been learned of its server."""

    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name = client, name
        self.is_trusted = False
        """Whether the server is known to continue a reply."""
        self.refusal: str | None = None
        """Why it cannot, if that is known."""

    async def send(
        self,
        messages: list[Any],
        wanted: Continuation,
        settings: Mapping[str, Any],
        owner: str,
        wait: Wait,
    ) -> tuple[Any, Sent]:
        """Make the request. `owner` is what the server's list of models says that it is.

        A reply that has filled the model's context ends there, as it would in one request.
        """
        if self.refusal is not None:
            raise CannotContinue(self.refusal)
        try:
            return await self._send(messages, wanted, settings, owner, wait)
        except Exception as error:
            if getattr(error, "status_code", None) not in (400, 422):
                raise
            if _TOO_LONG.search(str(error)):
                if wanted.tokens:  # vLLM and SGLang refuse more than fit, so ask for those that do
                    rest = wanted._replace(tokens=None)
                    return await self.send(messages, rest, settings, owner, wait)
                if wanted.text:
                    return _NO_ROOM, Sent(None, "")
            elif not self.is_trusted and (wanted.text or _NAMES_OUR_FIELD.search(str(error))):
                raise self._refuse(f"it refused the request ({error})") from None
            raise  # the fault is this prompt's, and not the server's

    async def _send(
        self,
        messages: list[Any],
        wanted: Continuation,
        settings: Mapping[str, Any],
        owner: str,
        wait: Wait,
    ) -> tuple[Any, Sent]:
        """Send the reply so far as plain text if the server renders prompts, or as a message."""
        options = {name: x for name, x in settings.items() if name in OF_THE_CONNECTION}
        body = {
            name: x for name, x in settings.items() if name not in _SET_HERE + OF_THE_CONNECTION
        }
        body |= {"skip_special_tokens": False, **(settings.get("extra_body") or {})}
        if (prompt := await self._rendered(messages, body, options, owner, wait)) is not None:
            self.is_trusted = True
            body |= {"prompt": prompt + wanted.text, "max_tokens": wanted.tokens, "logprobs": 1}
            body |= _FOR_PLAIN_TEXT[owner]
            response = await wait(self._post("v1/completions", body, options))
            return response, Sent(wanted.tokens, last_opening(prompt) * opens_thinking(prompt))

        tokens = wanted.tokens
        if wanted.is_pausing and tokens and not (wanted.text or self.is_trusted):
            tokens = min(tokens, _TOKENS_TO_FIND_OUT)
        said = [{"role": "assistant", "content": wanted.text}] * bool(wanted.text)
        body |= {"continue_final_message": bool(said), "add_generation_prompt": not said}
        given = {"messages": messages + said, "logprobs": True} | (
            {"max_tokens": tokens} if tokens else {}
        )
        create, body = self._client.chat.completions.create, body | {"separate_reasoning": False}
        response = await wait(create(model=self._name, **given, extra_body=body, **options))
        return response, Sent(tokens, "")

    def learn_from(self, wanted: Continuation, reply: Reply) -> None:
        """Raise `CannotContinue` if a reply shows that the server began anew, or hides its text."""
        if self.is_trusted:
            return
        choice, usage = added(wanted, reply), reply.usage
        if usage.reasoning and not (choice.shows_thinking or choice.text) and wanted.is_pausing:
            raise self._refuse("it does not show the thinking")
        if wanted.follows is not None:
            (prompt, generated), (tokens, share) = wanted.follows, _RETOKENIZED
            opening = last_opening(wanted.text)
            has_begun_anew = bool(opening) and choice.text.lstrip().startswith(opening)
            has_begun_anew |= (
                choice.text.startswith(wanted.text) and len({*wanted.text.split()}) > 2
            )
            surplus, slack = usage.prompt - prompt - generated, tokens + share * generated
            is_new_turn = not -2 * slack <= surplus <= slack  # which adds tokens
            if has_begun_anew or (usage.prompt and is_new_turn):
                raise self._refuse("it began a new reply instead")
            self.is_trusted = bool(usage.prompt)

    def _refuse(self, cause: str) -> CannotContinue:
        """Remember that the server cannot continue a reply, and build the error that says so."""
        self.refusal = without_key(
            f"The server of {self._name} cannot continue a reply: {cause}. Stopping a model's "
            "thinking needs llama-server, vLLM or SGLang. On this server, record_votes and "
            "record_models work, and the models may be one model at rising reasoning_effort.",
            getattr(self._client, "api_key", None),
        )
        return CannotContinue(self.refusal)

    async def _rendered(
        self,
        messages: list[Any],
        body: Mapping[str, Any],
        options: Mapping[str, Any],
        owner: str,
        wait: Wait,
    ) -> str | None:
        """Have llama.cpp or vLLM apply the chat template, which is free. Others give None."""
        kept = {name: x for name, x in body.items() if name in ("chat_template_kwargs", "tools")}
        if "reasoning_effort" in body:  # which some templates write into the prompt
            effort = {"reasoning_effort": body["reasoning_effort"]}
            kept["chat_template_kwargs"] = effort | kept.get("chat_template_kwargs", {})
        chat = {"messages": messages, **kept}
        try:
            if owner == "llamacpp":
                return (await wait(self._post("apply-template", chat, options)))["prompt"]
            if owner == "vllm":
                tokens = {"tokens": (await wait(self._post("tokenize", chat, options)))["tokens"]}
                return (await wait(self._post("detokenize", tokens, options)))["prompt"]
        except Exception as error:  # a proxy may pass on the list of models, and not these paths
            if getattr(error, "status_code", None) not in _NO_SUCH_PATH:
                raise
        return None

    def _post(self, path: str, body: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
        """Have the client post to one of its server's paths, for which it has no method."""
        root = str(self._client.base_url).rstrip("/").removesuffix("/v1")
        own = {_OPTIONS[name]: value for name, value in options.items()}
        body = {"model": self._name, **body}
        return self._client.post(f"{root}/{path}", body=body, cast_to=object, options=own)


def added(wanted: Continuation, reply: Reply) -> Choice:
    """Return a reply's choice, less any copy of the reply so far that the server put in front."""
    choice = reply.choices[0]
    is_echoed = (
        choice.text.startswith(wanted.text) and choice.fewest_tokens > reply.usage.completion
    )
    return choice._replace(text=choice.text.removeprefix(wanted.text * is_echoed))
