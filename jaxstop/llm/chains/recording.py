"""`record_thinking`: let a model think about many prompts, with a probe after every chunk.

Each request is one saved call, so a kill loses at most those that were under way.
"""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from threading import Lock
from typing import Any

import numpy as np

from jaxstop.adapters.recording.calls import Pace, digest_of
from jaxstop.errors import InputError, require_count
from jaxstop.llm.calls import (
    PATIENCE,
    asked,
    chain_of,
    checked_prompts,
    saved_outputs,
    warn_of_no_answers,
)
from jaxstop.llm.chains.thought import Thought
from jaxstop.llm.continuation import Sent
from jaxstop.llm.model import Model, checked_models
from jaxstop.llm.votes.table import accepted_answers, comparison, is_right
from jaxstop.storage.files import PathLike
from jaxstop.traces.table import MOST_STAGES, Traces, number_groups
from jaxstop.traces.thinking import FEATURES


def record_thinking(
    model: Model,
    prompts: Iterable[Any],
    path: PathLike,
    *,
    every: int = 256,
    truths: Sequence[Any] | None = None,
    compare: Any = "text",
    concurrency: int = 8,
    max_cost: float | None = None,
    progress: bool = True,
) -> Traces:
    """Record a model's thinking to its end, asking for the answer so far after each chunk.

    Calling it again makes only the calls that are missing or failed, so the model's `answer` and
    `prices` can be changed for nothing. Its `probe` must stay the same, so give that too if a new
    `answer` would change the default.

    Args:
        model: On a server that can continue a reply. Its `max_tokens` bounds a whole chain.
        prompts: Each is text, or a list of messages. Repeats of one stay in one group.
        path: Where the responses are saved.
        every: The tokens in a chunk. `fit` may probe less often than this, and never more.
        truths: Each prompt's right answer, or a list of them. Without these, the reward is
            agreement with the chain's own final answer.
        compare: How an answer is compared with the right one, as for `traces_from_votes`.
        concurrency: The most requests to have under way at once.
        max_cost: No request starts once those in the file have cost this much, at its prices.
        progress: Whether to show it on stderr.

    Returns:
        Traces with a stage for each chunk, in which `fit` chooses when to probe.
    """
    checked_models([model])
    require_count("every", every, most=10**6)
    same, (prompts, truths) = comparison(compare), checked_prompts(prompts, truths)
    continuer, finding_out = model.server.continuer, Lock()
    under_way: dict[int, Thought] = {}

    def observe(thought: Thought, output: dict[str, Any]) -> Thought:
        until = every * (len(thought.stages) + 1)
        thought.observe(until, model.read(output["response"]), Sent(*output["sent"]))
        return thought

    def ask(prompt: Any, outputs: list[dict[str, Any]]) -> dict[str, Any]:
        unread = Thought(model, reads_answers=False)  # so an `answer` that raises loses nothing
        thought = under_way.pop(id(prompt), None) or reduce(observe, outputs, unread)
        wanted = thought.request(every * (len(thought.stages) + 1))
        with nullcontext() if continuer.is_trusted else finding_out:
            output = asked(model, prompt, wanted, thought.tokens)
        if not observe(thought, output).has_ended:
            under_way[id(prompt)] = thought
        return output | {"has_ended": thought.has_ended}

    chain = chain_of([model], [ask] * 2 * MOST_STAGES)
    chain = chain._replace(
        names=[f"{chain.names[0]}, probed every {every} tokens with {model.probe!r}"],
        features=lambda output: {"has_ended": output["has_ended"]},
        ends_after=lambda call: bool(call["features"]["has_ended"]),
        remembers=True,
    )
    try:
        outputs = saved_outputs(
            chain, prompts, path, Pace(concurrency, max_cost, progress, PATIENCE)
        )
    except InputError as error:
        raise InputError(continuer.refusal or str(error)) from None
    thoughts = [reduce(observe, each, Thought(model)) for each in outputs.values()]
    finals = [thought.stages[-1].answer for thought in thoughts]
    warn_of_no_answers(model, finals)
    rights = map(accepted_answers, finals if truths is None else [truths[x] for x in outputs])
    pairs = zip(thoughts, rights, strict=True)
    rewards = [
        is_right(stage.answer, right, same) for each, right in pairs for stage in each.stages
    ]
    return _traces(thoughts, rewards, [digest_of(prompts[index]) or index for index in outputs])


def _traces(thoughts: list[Thought], rewards: list[bool], questions: list[Any]) -> Traces:
    """Make a table of finished chains, none of which was stopped by a rule."""
    stages = [stage for thought in thoughts for stage in thought.stages]
    by_chain = (thought.features() for thought in thoughts)
    features = np.concatenate([np.column_stack([x[name] for name in FEATURES]) for x in by_chain])
    known = ~np.isnan(features).all(axis=0)
    return Traces(
        features=features[:, known],
        cost=np.array([stage.cost for stage in stages]),
        reward=np.array(rewards, float),
        lengths=np.array([len(thought.stages) for thought in thoughts]),
        groups=number_groups(list(map(str, questions))),
        feature_names=tuple(np.array(FEATURES)[known].tolist()),
        stopped=np.zeros(len(thoughts), bool),
        answer_codes=np.concatenate([thought.answer_codes() for thought in thoughts]),
        wave_sizes=np.array([stage.tokens for stage in stages], float),
        thinking=np.array([stage.parts for stage in stages]),
    )
