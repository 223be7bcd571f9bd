"""Serve a prompt with a fitted policy, as a vote, a cascade, a route or a chain of thinking.

Each kind is a `Served` that asks the policy's run which request to make next, and gives it each
reply. `vote`, `cascade`, `think` and their async forms are the entries.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from jaxstop.errors import InputError
from jaxstop.features.votes import Vote, wave_features
from jaxstop.llm.chains.thought import Thought
from jaxstop.llm.model import Model, checked_models
from jaxstop.llm.replies.reply import FEATURES, Reply
from jaxstop.llm.served import Request, Served
from jaxstop.runtime import FittedPolicy, Router
from jaxstop.traces import thinking

_OF_A_REPLY = (*FEATURES, "no_answer", "answer")
_OF_A_VOTE = tuple(wave_features(Vote(), [None], 0, None)[1])

logger = logging.getLogger(__name__)


class _Vote(Served):
    """A prompt served by sampling one model, wave after wave, until the policy stops the vote."""

    def __init__(self, policy: FittedPolicy, model: Model, prompt: Any, **start: Any) -> None:
        super().__init__(prompt)
        if getattr(policy, "kind", None) not in ("stop", "vote"):
            raise InputError("A vote needs a policy from `fit` or `load_policy`, and no router.")
        _require_features(policy, _OF_A_VOTE)
        self._model, self._run, self._samples = checked_models([model])[0], policy.start(**start), 0
        self._cap = policy.request_cap or math.inf
        self._counts_prompts = policy.evidence.get("vote", {}).get("request_cost") != 0
        if not policy.waves:
            _warn_once(
                "This policy has no waves, so each sample is a request that pays for the prompt "
                "again. If its evidence left that out, fit it on traces with a request_cost."
            )

    def _next_request(self) -> Request | None:
        wanted = int(min(self._run.next_samples, self._cap))
        return Request(self._model, wanted, self._samples) if wanted else None

    def _observe(self, model: Model, reply: Reply, sent: Any) -> None:
        answers = model.answers(reply)[: (wanted := self._run.next_samples)]
        if len(answers) < min(wanted, self._cap) and self._counts_prompts:
            _warn_once(
                f"{model.name} gives fewer samples a request than the policy's logs did, so the "
                "bill will pass the evidence. Record and fit on this server."
            )
        cap, request = min(self._cap, model.server.cap), reply.usage.prompt_cost(model.prices)
        logged = {"vote_request_cap": cap} if cap < math.inf else None
        self._run.should_stop_on_wave(answers, model.cost(reply), logged, request_cost=request)
        self._samples += len(answers)


class _Cascade(Served):
    """A prompt served by asking models in order, until the policy stops."""

    def __init__(
        self, policy: FittedPolicy, models: list[Model], prompt: Any, before: Any, **start: Any
    ) -> None:
        super().__init__(prompt)
        _require_models(models, policy.last_stage)
        _require_features(policy, _OF_A_REPLY)
        self._models, self._run, self._needs = models, policy.start(**start), policy.features
        self._answers: list[Any] = []

    @property
    def answer(self) -> Any:
        return self._answers[-1] if self._answers else None

    @property
    def answers(self) -> list[Any]:
        return self._answers

    def _next_request(self) -> Request | None:
        return None if self._run.stopped else Request(self._models[self._run.stages])

    def _observe(self, model: Model, reply: Reply, sent: Any) -> None:
        features = model.features(reply)
        answer = features.pop("answer")
        self._run.should_stop(features, model.cost(reply))
        self._answers.append(answer)
        missing = [name for name in self._needs if math.isnan(features[name])]
        if missing and answer is not None and not self._run.stopped:
            _warn_once(f"{model.name} gave no {missing[0]}, so the policy cannot stop there.")


class _Route(Served):
    """A prompt served by asking the models that a router picks."""

    def __init__(
        self, router: Router, models: list[Model], prompt: Any, before: Any, **start: Any
    ) -> None:
        super().__init__(prompt)
        _require_models(models, router.stages)
        _require_features(router, _OF_A_REPLY, [*(before or ())])
        self._models, self._run, self._before = models, router.start(before, **start), before or {}

    def _next_request(self) -> Request | None:
        stage = self._run.next_stage
        return None if stage is None else Request(self._models[stage - 1])

    def _observe(self, model: Model, reply: Reply, sent: Any) -> None:
        self._run.observe({**self._before, **model.features(reply)}, model.cost(reply))


class _Thinking(Served):
    """A prompt served by letting a model think, chunk after chunk, until the policy stops it."""

    def __init__(self, policy: FittedPolicy, model: Model, prompt: Any, **start: Any) -> None:
        super().__init__(prompt)
        if getattr(policy, "kind", None) != "think":
            raise InputError("Give a policy that `fit` made from the traces of record_thinking.")
        _require_features(policy, thinking.FEATURES)
        self._policy, self._model, self._run = (
            policy,
            checked_models([model])[0],
            policy.start(**start),
        )
        self._thought = Thought(self._model)

    @property
    def answer(self) -> Any:
        return self.answers[-1] if self.answers else None

    @property
    def answers(self) -> list[Any]:
        return [stage.answer for stage in self._thought.stages]

    @property
    def thinking(self) -> str:
        return self._thought.thinking

    def _next_request(self) -> Request | None:
        if self._run.stopped:
            return None
        wanted = self._thought.request(self._policy.samples_after(self._run.stages))
        return Request(self._model, wanted, self._thought.tokens)

    def _observe(self, model: Model, reply: Reply, sent: Any) -> None:
        thought, run = self._thought, self._run
        thought.observe(self._policy.samples_after(run.stages), reply, sent)
        if len(thought.stages) > run.stages:
            stage, code = thought.stages[-1], thought.answer_codes()[-1]
            row: dict[str, Any] = {name: values[-1] for name, values in thought.features().items()}
            row |= dict(zip(thinking.COLUMNS, (stage.tokens, *stage.parts), strict=True))
            row["answer"] = None if math.isnan(code) else f"answer {code:.0f}"
            run.should_stop(row, stage.cost, last=thought.has_ended)


def vote(
    policy: FittedPolicy,
    model: Model,
    prompt: Any,
    *,
    audit: float = 0.0,
    rng: Any = None,
    compare: Any = None,
) -> Served:
    """Answer a prompt by majority vote, asking for samples in waves until the policy stops.

    A failed request raises `CallFailed`.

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
    """Answer a prompt by majority vote, as `vote` does, with an async client.

    Args:
        policy: Fitted on votes.
        model: With an `AsyncOpenAI`.
        prompt: Text, or a list of messages.
        options: The other arguments of `vote`.

    Returns:
        The vote's `answer`, the tokens billed, and the `rows` to log.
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
    """Answer a prompt by asking one model after another, or those that a router picks.

    A failed request raises `CallFailed`.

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
    """Answer a prompt by a cascade or a router, as `cascade` does, with async clients.

    Args:
        policy: A policy or a router.
        models: Each with an `AsyncOpenAI`.
        prompt: Text, or a list of messages.
        options: The other arguments of `cascade`.

    Returns:
        The `answer`, the tokens billed, and the `rows` to log.
    """
    return await _cascade_or_route(policy, models, prompt, **options).aresume()


def think(
    policy: FittedPolicy, model: Model, prompt: Any, *, audit: float = 0.0, rng: Any = None
) -> Served:
    """Answer a prompt, and stop the model's thinking where the policy says to.

    A failed request raises `CallFailed`.

    Args:
        policy: Fitted on what `record_thinking` gave.
        model: As it was when that was recorded.
        prompt: Text, or a list of messages.
        audit: The chance of thinking to the end, so that the `rows` can check the policy.
        rng: For that draw.

    Returns:
        The `answer`, the `thinking` so far, the tokens billed, and the `rows` to log.
    """
    return _Thinking(policy, model, prompt, audit=audit, rng=rng).resume()


async def athink(policy: FittedPolicy, model: Model, prompt: Any, **options: Any) -> Served:
    """Answer a prompt as `think` does, with an async client.

    Args:
        policy: Fitted on what `record_thinking` gave.
        model: With an `AsyncOpenAI`.
        prompt: Text, or a list of messages.
        options: The other arguments of `think`.

    Returns:
        The `answer`, the `thinking` so far, the tokens billed, and the `rows` to log.
    """
    return await _Thinking(policy, model, prompt, **{"audit": 0.0, **options}).aresume()


def _cascade_or_route(
    policy: Any, models: Any, prompt: Any, before: Any = None, audit: float = 0.0, rng: Any = None
) -> Served:
    """Set up one prompt's serving by a cascade or a router, and check it before any request."""
    by_kind: dict[Any, Callable[..., Served]] = {"stop": _Cascade, "route": _Route}
    if (start := by_kind.get(getattr(policy, "kind", None))) is None:
        raise InputError("Give a policy or a router that was fitted on models, and not on votes.")
    return start(policy, checked_models(models), prompt, before, audit=audit, rng=rng)


def _require_models(models: Sequence[Model], stages: int) -> None:
    """Raise an `InputError` unless there is a model for each of the policy's stages."""
    if len(models) != stages:
        raise InputError(
            f"The policy has {stages} stages. Give a model for each, not {len(models)}."
        )


def _require_features(policy: Any, *given: Sequence[str]) -> None:
    """Raise an `InputError` if the policy needs a feature that none of the `given` lists names."""
    if missing := [name for name in policy.features if not any(name in each for each in given)]:
        raise InputError(
            f"The policy reads {missing[0]!r}, which these replies do not give. Fit it on traces "
            "that jaxstop.llm recorded, or call its `start` yourself."
        )


@cache
def _warn_once(message: str) -> None:
    """Log a warning, unless this process has logged the same one before."""
    logger.warning("%s", message)
