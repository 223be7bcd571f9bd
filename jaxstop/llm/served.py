"""`Served`: one prompt being served, with its requests, its bill and its state if interrupted.

This is the loop that sends requests, for blocking and async clients. The subclasses in `serving`
say which request comes next, for a vote, a cascade, a router and thinking.
"""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from jaxstop.adapters.recording.saved_outputs import error_without_keys
from jaxstop.errors import InputError
from jaxstop.llm.continuation import CannotContinue, Continuation, Wait
from jaxstop.llm.model import Model, as_messages
from jaxstop.llm.replies.reply import Reply
from jaxstop.llm.server import resolved, without_a_loop


class Request(NamedTuple):
    """The next request to make: which model to ask, and for how many samples or what more."""

    model: Model
    samples: int | Continuation = 1
    so_far: int = 0
    """The samples, or the tokens of thinking, that this model has given already."""


class _NeedsAwaiting(InputError):
    """An async client was given to a function that blocks."""


class CallFailed(RuntimeError):
    """A request failed, after the client's own retries.

    `vote`, `cascade` and `think` raise it, so that nothing which was paid for is lost.

    Args:
        served: All that was paid for. Its `resume` goes on from there. It is kept as `served`.
        error: The client's own, kept as `error`. It is not chained, as it may quote the key.
    """

    def __init__(self, served: "Served", error: Exception) -> None:
        super().__init__(error_without_keys(error))
        self.served, self.error = served, error

    def __reduce__(self) -> tuple[Any, ...]:
        return RuntimeError, self.args  # a client cannot go to another process


class Served(ABC):
    """The result of serving one prompt: its `answer`, its `responses` and their bill.

    `vote`, `cascade` and `think` return one. Whatever interrupts them has it as `served`: a
    `CallFailed`, a cancellation or Ctrl-C.

    Args:
        prompt: Text, or a list of messages.

    Attributes:
        responses: Each response, as the client returned it.
        prompt_tokens: The prompt tokens that all the requests were billed.
        completion_tokens: The completion tokens that they were billed.
        cost: The whole bill, at the models' prices.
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
        """The best answer so far, or None if no reply gave one."""
        return self._run.answer

    @property
    def answers(self) -> list[Any]:
        """The answer after each stage, from which `rows` can be graded."""
        return self._run.answers

    @property
    def thinking(self) -> str:
        """The thinking so far, under `think`. It is empty for a vote or a cascade."""
        return ""

    @property
    def audited(self) -> bool:
        """Whether this prompt was drawn to run every stage."""
        return self._run.audited

    def rows(self, instance: Any, rewards: Sequence[float] | None = None) -> list[dict[str, Any]]:
        """Return this prompt's log. Until it has finished, the rows say that one is missing.

        Args:
            instance: The id to log it under.
            rewards: One for each stage that ran. Without them, the column is left for you to fill
                in.

        Returns:
            A row of a trace table for each stage that ran, as a dict of plain values.
        """
        rows = self._run.rows(instance, rewards)
        return (
            [row | {"audit_rows": len(rows) + 1} for row in rows] if self._next_request() else rows
        )

    def resume(self) -> Self:
        """Make the requests that are still to be made, and return this same object."""
        with self._handing_itself_over():
            while request := self._next_request():
                without_a_loop(self._send(request, _as_it_is))
        return self

    async def aresume(self) -> Self:
        """Make the remaining requests with an async client, and return this same object.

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
    def _next_request(self) -> Request | None:
        """Return the request that the policy wants next, or None if it has finished."""

    @abstractmethod
    def _observe(self, model: Model, reply: Reply, sent: Any) -> None:
        """Give a model's reply to the policy's run. A continuation comes with its `Sent`."""

    async def _send(self, request: Request, wait: Wait) -> None:
        """Make one request, add it to the bill, and then observe its reply."""
        model, samples, so_far = request
        response, usage, reply, sent = await model.ask(self._prompt, samples, so_far, wait=wait)
        self.responses.append(response)
        self.prompt_tokens += round(usage.prompt)
        self.completion_tokens += round(usage.completion)
        self.cost += usage.cost(model.prices_of(samples))
        if isinstance(reply, InputError):
            raise reply
        self._observe(model, reply, sent)

    @contextmanager
    def _handing_itself_over(self) -> Iterator[None]:
        """Attach this object, as `served`, to whatever interrupts the block."""
        try:
            yield
        except _NeedsAwaiting:
            raise
        except CannotContinue as refusal:  # which no `resume` could mend
            raise InputError(str(refusal)) from None
        except Exception as error:  # of the client, of a response, or of the user's `answer`
            raise CallFailed(self, error) from None
        except BaseException as interruption:  # asyncio's timeouts need it to stay the same object
            interruption.served = self  # type: ignore[attr-defined]
            raise


async def _as_it_is(result: Any) -> Any:
    """Return the result of a blocking client's call, and raise if the client was async instead."""
    if inspect.iscoroutine(result):
        result.close()
    if inspect.isawaitable(result):
        raise _NeedsAwaiting("This model has an async client. Await avote, acascade or athink.")
    return result
