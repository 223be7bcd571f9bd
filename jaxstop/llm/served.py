"""One prompt being served: its requests, its bill, and what is kept when it is interrupted."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from jaxstop.adapters.recording.saved_outputs import error_without_keys
from jaxstop.errors import InputError
from jaxstop.llm.model import Model, as_messages
from jaxstop.llm.replies.reply import Reply
from jaxstop.llm.server import Wait, resolved, without_a_loop


class Request(NamedTuple):
    model: Model
    samples: int = 1
    so_far: int = 0
    """The samples that this model has given already."""


class _NeedsAwaiting(InputError):
    """An async client was given to a function that blocks."""


class CallFailed(RuntimeError):
    """A request failed, after the client's own retries.

    `served` holds all that was paid for, and its `resume` goes on from there. `error` is the
    client's own, which is not chained to this one because it may quote the key.
    """

    def __init__(self, served: "Served", error: Exception) -> None:
        super().__init__(error_without_keys(error))
        self.served, self.error = served, error

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeError, self.args  # a client cannot go to another process


class Served(ABC):
    """One prompt's `answer`, with its `responses` and what they were billed.

    Whatever interrupts it has it as `served`: a `CallFailed`, a cancellation or Ctrl-C.
    """

    def __init__(self, prompt: Any) -> None:
        self._prompt = as_messages(prompt)
        self.responses: list[Any] = []
        self.prompt_tokens = self.completion_tokens = 0
        self.cost = 0.0
        """At the models' prices."""
        self._run: Any
        self._under_way: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"Served(answer={self.answer!r}, cost={self.cost:g}, requests={len(self.responses)})"

    @property
    def answer(self) -> Any:
        """The best so far, or None if no reply gave one."""
        return self._run.answer

    @property
    def answers(self) -> list[Any]:
        """The answer after each stage, from which `rows` can be graded."""
        return self._run.answers

    @property
    def audited(self) -> bool:
        return self._run.audited

    def rows(self, instance: Any, rewards: Sequence[float] | None = None) -> list[dict[str, Any]]:
        """For your log, as a run gives them. Until it has finished, they say one is missing."""
        rows = self._run.rows(instance, rewards)
        return (
            [row | {"audit_rows": len(rows) + 1} for row in rows] if self._next_request() else rows
        )

    def resume(self) -> Self:
        """Make the requests that are still to be made."""
        with self._handing_itself_over():
            while request := self._next_request():
                without_a_loop(self._send(request, _as_it_is))
        return self

    async def aresume(self) -> Self:
        """The same with an async client.

        If this is cancelled, the request that is under way still finishes and is counted, since it
        will be billed. No further one is made.
        """
        with self._handing_itself_over():
            while request := self._next_request():
                if self._under_way is None or self._under_way.done():
                    self._under_way = asyncio.create_task(self._send(request, resolved))
                    # Its error is for whoever still waits, and asyncio need not print it.
                    self._under_way.add_done_callback(lambda x: x.cancelled() or x.exception())
                await asyncio.shield(self._under_way)
        return self

    @abstractmethod
    def _next_request(self) -> Request | None: ...

    @abstractmethod
    def _observe(self, model: Model, reply: Reply) -> None: ...

    async def _send(self, request: Request, wait: Wait) -> None:
        model, samples, so_far = request
        response, usage, reply = await model.ask(self._prompt, samples, so_far, wait=wait)
        self.responses.append(response)
        self.prompt_tokens += round(usage.prompt)
        self.completion_tokens += round(usage.completion)
        self.cost += usage.cost(model.prices)
        if isinstance(reply, InputError):
            raise reply
        self._observe(model, reply)

    @contextmanager
    def _handing_itself_over(self) -> Iterator[None]:
        try:
            yield
        except _NeedsAwaiting:
            raise
        except Exception as error:  # of the client, of a response, or of the user's `answer`
            raise CallFailed(self, error) from None
        except BaseException as interruption:  # asyncio's timeouts need it to stay the same object
            interruption.served = self  # type: ignore[attr-defined]
            raise


async def _as_it_is(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result):
        raise _NeedsAwaiting("This model has an async client. Await avote or acascade.")
    return result
