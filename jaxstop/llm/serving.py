"""A policy in front of a model. What to ask next is decided apart from how it is sent."""

import inspect
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from random import SystemRandom
from typing import Any, Self

from jaxstop.adapters.saved_outputs import error_without_keys
from jaxstop.errors import InputError
from jaxstop.features.replies import Choice, Reply
from jaxstop.features.votes import Vote, wave_features
from jaxstop.floats import finite_number
from jaxstop.llm.model import Model, as_messages, checked_models
from jaxstop.runtime import FittedPolicy, Router

_OF_A_REPLY = (*Reply([Choice("", False, [])], 0, 0).features(), "no_answer", "answer")
_OF_A_VOTE = tuple(wave_features(Vote(), [None], 0, None)[1])

logger = logging.getLogger(__name__)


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
    """One prompt's `answer`, with its `responses` and what they were billed."""

    def __init__(self, prompt: Any) -> None:
        self._prompt = as_messages(prompt)
        self.responses: list[Any] = []
        self.prompt_tokens = self.completion_tokens = 0
        self.cost = 0.0
        """At the models' prices."""
        self._run: Any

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
        """For your log, as a run gives them."""
        return self._run.rows(instance, rewards)

    def resume(self) -> Self:
        """Make the requests that are still to be made."""
        while request := self._next_request():
            model, *counts = request
            with self._calling(), model.hiding_key():
                response = model.ask(self._prompt, *counts)
            if inspect.iscoroutine(response):
                response.close()
                raise InputError(f"{model.name} has an async client. Await avote or acascade.")
            self._pay(model, response)
        return self

    async def aresume(self) -> Self:
        """The same with an async client."""
        while request := self._next_request():
            model, *counts = request
            with self._calling(), model.hiding_key():
                response = model.ask(self._prompt, *counts)
                response = await response if inspect.isawaitable(response) else response
            self._pay(model, response)
        return self

    @abstractmethod
    def _next_request(self) -> tuple[Model, int, int] | None:
        """Whom to ask, for how many samples, and how many it has given so far."""

    @abstractmethod
    def _observe(self, model: Model, reply: Reply) -> None: ...

    def _pay(self, model: Model, response: Any) -> None:
        self.responses.append(response)
        with self._calling():  # a response may be unreadable, and the user's `answer` may raise
            reply = model.read(response)
            self.prompt_tokens += round(reply.prompt_tokens)
            self.completion_tokens += round(reply.completion_tokens)
            self.cost += model.cost(reply)
            self._observe(model, reply)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise CallFailed(self, error) from None


class _Vote(Served):
    def __init__(self, policy: FittedPolicy, model: Model, prompt: Any, **start: Any) -> None:
        super().__init__(prompt)
        if not isinstance(policy, FittedPolicy):
            raise InputError("A vote needs a policy from `fit` or `load_policy`, and no router.")
        _require_features(policy, _OF_A_VOTE)
        self._model, self._run, self._samples = checked_models([model])[0], policy.start(**start), 0
        # It is 0 for a server that gave one sample a request, as each then paid for its prompt.
        self._shares_prompts = policy.evidence.get("vote", {}).get("request_cost") != 0
        if not policy.waves:
            _warn_once(
                "This policy has no waves, so each sample is a request that pays for the prompt "
                "again. If its evidence left that out, fit it on traces with a request_cost."
            )

    def _next_request(self) -> tuple[Model, int, int] | None:
        wanted = self._run.next_samples
        return (self._model, wanted, self._samples) if wanted else None

    def _observe(self, model: Model, reply: Reply) -> None:
        answers = model.answers(reply)[: (wanted := self._run.next_samples)]
        if len(answers) < wanted and self._shares_prompts:
            _warn_once(
                f"{model.name} gave fewer samples than were asked for. The rest take further "
                "requests, so the bill will pass the evidence. Record and fit on this server."
            )
        request = reply.costs(model.prices)[0] * self._shares_prompts
        self._run.should_stop_on_wave(answers, model.cost(reply), request_cost=request)
        self._samples += len(answers)


class _Cascade(Served):
    def __init__(
        self, policy: FittedPolicy, models: list[Model], prompt: Any, **start: Any
    ) -> None:
        super().__init__(prompt)
        self._models, self._run, self._needs = models, policy.start(**start), policy.features
        self._answers: list[Any] = []

    @property
    def answer(self) -> Any:
        return self._answers[-1] if self._answers else None

    @property
    def answers(self) -> list[Any]:
        return self._answers

    def _next_request(self) -> tuple[Model, int, int] | None:
        return None if self._run.stopped else (self._models[self._run.stages], 1, 0)

    def _observe(self, model: Model, reply: Reply) -> None:
        features = model.features(reply)
        answer = features.pop("answer")
        self._run.should_stop(features, model.cost(reply))
        self._answers.append(answer)
        missing = [name for name in self._needs if math.isnan(features[name])]
        if missing and answer is not None and not self._run.stopped:
            _warn_once(f"{model.name} gave no {missing[0]}, so the policy cannot stop there.")


class _Route(Served):
    """An audited one goes on to run the models that its route left out."""

    def __init__(
        self, router: Router, models: list[Model], prompt: Any, before: Any, audited: bool
    ) -> None:
        super().__init__(prompt)
        self._models, self._run, self._audited = models, router.start(before), audited
        self._before = dict(before or {})
        self._rows: dict[int, dict[str, Any]] = {}

    @property
    def answers(self) -> list[Any]:
        return [row["answer"] for _, row in sorted(self._rows.items())]

    @property
    def audited(self) -> bool:
        return self._audited

    def rows(self, instance: Any, rewards: Sequence[float] | None = None) -> list[dict[str, Any]]:
        if rewards is not None and len(rewards) != len(self._rows):
            raise InputError(f"Give a reward for each of the {len(self._rows)} stage(s) that ran.")
        given = [None] * len(self._rows) if rewards is None else list(map(float, rewards))
        return [
            {"instance": instance, "stage": stage, "reward": reward, **self._before, **row}
            for (stage, row), reward in zip(sorted(self._rows.items()), given, strict=True)
        ]

    @property
    def _stage(self) -> int | None:
        left_out = (
            x + 1 for x in range(len(self._models) * self._audited) if x + 1 not in self._rows
        )
        return self._run.next_stage or next(left_out, None)

    def _next_request(self) -> tuple[Model, int, int] | None:
        return None if self._stage is None else (self._models[self._stage - 1], 1, 0)

    def _observe(self, model: Model, reply: Reply) -> None:
        stage, features, cost = self._stage or 0, model.features(reply), model.cost(reply)
        if self._run.next_stage is not None:
            self._run.observe({**self._before, **features}, cost)
        self._rows[stage] = {"cost": cost} | {x: y if y == y else None for x, y in features.items()}


def vote(
    policy: FittedPolicy,
    model: Model,
    prompt: Any,
    *,
    audit: float = 0.0,
    rng: Any = None,
    compare: Any = None,
) -> Served:
    """Ask for samples in the policy's waves, until it stops. A failed request raises `CallFailed`.

    Args:
        policy: Fitted on votes.
        model: As it was when those were recorded.
        prompt: Text, or a list of messages.
        audit: The chance of asking for every sample, so that the `rows` can check the policy.
        rng: For that draw.
        compare: The function that the traces were made with, if any.

    Returns:
        The vote's `answer`, the tokens billed, and the `rows` to log.
    """
    return _Vote(policy, model, prompt, audit=audit, rng=rng, compare=compare).resume()


async def avote(policy: FittedPolicy, model: Model, prompt: Any, **options: Any) -> Served:
    """`vote` with an async client.

    Args:
        policy: Fitted on votes.
        model: With an `AsyncOpenAI`.
        prompt: Text, or a list of messages.
        options: The other arguments of `vote`.

    Returns:
        As `vote` does.
    """
    return await _Vote(policy, model, prompt, **{"audit": 0.0, **options}).aresume()


def cascade(
    policy: FittedPolicy | Router,
    models: Sequence[Model],
    prompt: Any,
    *,
    before: Mapping[str, Any] | None = None,
    audit: float = 0.0,
    rng: Any = None,
) -> Served:
    """Ask one model after another, or those that a router picks. A failure raises `CallFailed`.

    Args:
        policy: A policy or a router, fitted on what `record_models` gave.
        models: In the order that they were recorded.
        prompt: Text, or a list of messages.
        before: For a router, the features that are known before any stage.
        audit: The chance of asking every model, so that the `rows` can check the policy.
        rng: For that draw.

    Returns:
        The `answer`, the tokens billed, and the `rows` to log.
    """
    return _cascade_or_route(policy, models, prompt, before=before, audit=audit, rng=rng).resume()


async def acascade(
    policy: FittedPolicy | Router, models: Sequence[Model], prompt: Any, **options: Any
) -> Served:
    """`cascade` with async clients.

    Args:
        policy: A policy or a router.
        models: Each with an `AsyncOpenAI`.
        prompt: Text, or a list of messages.
        options: The other arguments of `cascade`.

    Returns:
        As `cascade` does.
    """
    return await _cascade_or_route(policy, models, prompt, **options).aresume()


def _cascade_or_route(
    policy: Any, models: Any, prompt: Any, before: Any = None, audit: float = 0.0, rng: Any = None
) -> Served:
    """Whatever is wrong is found before anything is paid for."""
    routes, models = isinstance(policy, Router), checked_models(models)
    if not routes and (not isinstance(policy, FittedPolicy) or policy.waves):
        raise InputError("Give a policy or a router that was fitted on models, and not on votes.")
    if len(models) != (stages := policy.stages if routes else policy.last_stage):
        raise InputError(
            f"The policy has {stages} stages. Give a model for each, not {len(models)}."
        )
    _require_features(policy, _OF_A_REPLY, [*(before or ())] if routes else [])
    if not routes:
        return _Cascade(policy, models, prompt, audit=audit, rng=rng)
    audited = (rng or SystemRandom()).random() < finite_number("audit", audit, 0, 1)
    return _Route(policy, models, prompt, before, audited)


def _require_features(policy: Any, *given: Sequence[str]) -> None:
    if missing := [name for name in policy.features if not any(name in each for each in given)]:
        raise InputError(
            f"The policy reads {missing[0]!r}, which these replies do not give. Fit it on traces "
            "from record_votes or record_models, or call its `start` yourself."
        )


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
