"""Record language models on prompts, and turn their saved responses into traces.

`record_votes` samples one model many times, and `record_models` asks several once each. Both make
their requests through `calls`.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np

from jaxstop.adapters.recording.calls import Pace
from jaxstop.errors import InputError, require_count
from jaxstop.features.labels import label_of
from jaxstop.llm.calls import (
    PATIENCE,
    asked,
    chain_of,
    checked_prompts,
    saved_outputs,
    warn_of_no_answers,
)
from jaxstop.llm.model import Model, checked_models
from jaxstop.llm.votes.sample_costs import with_requests
from jaxstop.llm.votes.table import accepted_answers, comparison, is_right, traces_from_votes
from jaxstop.storage.files import PathLike
from jaxstop.traces.table import Traces, Voting

_MOST_SAMPLES = 10_000

logger = logging.getLogger(__name__)


def record_votes(
    model: Model,
    prompts: Iterable[Any],
    path: PathLike,
    *,
    samples: int,
    truths: Sequence[Any] | None = None,
    compare: Any = "text",
    orders: int = 1,
    concurrency: int = 8,
    max_cost: float | None = None,
    progress: bool = True,
) -> Traces:
    """Record many samples of each prompt, and return the traces of their majority vote.

    It asks for a prompt's samples in one request, or in more if the server gives fewer. If the
    model has a price for cached tokens, it takes two, to see what a repeated prompt costs.

    Calling it again makes only the calls that are missing or failed, so the model's `answer` and
    `prices` can be changed for nothing, and `samples` can be raised.

    Args:
        model: The one that will be served.
        prompts: Each is text, or a list of messages.
        path: Where the responses are saved.
        samples: How many the full vote has.
        truths: Each prompt's right answer, or a list of them. Without these, the reward is
            agreement with the full vote.
        compare: Which answers vote together: "text", "math" or a function, as for
            `traces_from_votes`.
        orders: Instances for each prompt: its samples as recorded, and then reshuffled.
        concurrency: The most requests to have under way at once.
        max_cost: No request starts once those in the file have cost this much, at its prices.
        progress: Whether to show it on stderr.

    Returns:
        Traces with each request's cost, in which `fit` chooses the waves.
    """
    checked_models([model])
    require_count("samples", samples, most=_MOST_SAMPLES)
    require_count("orders", orders)
    comparison(compare)
    prompts, truths = checked_prompts(prompts, truths)

    finding_out = Lock()

    def ask(prompt: Any, previous: Any) -> dict[str, Any]:
        so_far = previous["samples"] if previous else 0
        held_back = samples // 2 if model.prices.has_cache and not so_far else 0
        wanted = samples - so_far - held_back
        # One request finds out what the server can give, and the others wait to be told.
        with finding_out:
            is_known = model.server.is_known_to_give(wanted)
            output = {} if is_known else asked(model, prompt, wanted, so_far)
        output = output or asked(model, prompt, wanted, so_far)
        given, cap = len(model.read(output["response"]).choices), model.server.cap
        return output | {"samples": so_far + given, "cap": cap if cap < math.inf else None}

    chain = chain_of([model], [ask] * samples)._replace(
        features=lambda output: {"samples": output["samples"]},
        ends_after=lambda call: call["features"]["samples"] >= samples,
    )
    outputs = saved_outputs(chain, prompts, path, Pace(concurrency, max_cost, progress, PATIENCE))
    answers, tokens = [], []
    for each in outputs.values():
        replies = [model.read(output["response"]) for output in each]
        answers.append([answer for reply in replies for answer in model.answers(reply)][:samples])
        own = [cost for reply in replies for cost in reply.sample_costs(model.prices)][:samples]
        requests = [reply.usage.prompt_cost(model.prices) for reply in replies]
        tokens.append(with_requests(own, requests, cached=model.prices.has_cache))
    warn_of_no_answers(model, [answer for each in answers for answer in each])
    if model.prices.has_cache and samples > 1 and min(map(len, outputs.values())) == 1:
        logger.warning(
            "%s has prompts that were sent once, which do not show what the server caches. Their "
            "later waves are priced in full. To measure that, record to a new file.",
            path,
        )
    rights = None if truths is None else [truths[index] for index in outputs]
    traces = traces_from_votes(answers, tokens, rights, compare=compare, orders=orders)
    cap = min((cap for each in outputs.values() for cap in _caps(each)), default=None)
    return replace(traces, voting=(traces.voting or Voting())._replace(request_cap=cap))


def record_models(
    models: Sequence[Model],
    prompts: Iterable[Any],
    path: PathLike,
    *,
    truths: Sequence[Any] | None = None,
    compare: Any = "text",
    concurrency: int = 8,
    max_cost: float | None = None,
    progress: bool = True,
) -> Traces:
    """Ask every model every prompt, and return traces for a cascade or a router.

    Calling it again makes only the calls that are missing or failed.

    Args:
        models: From the cheapest. Ask for `logprobs` and `top_logprobs`, which give the features.
        prompts: Each is text, or a list of messages.
        path: Where the responses are saved.
        truths: The right answers. Without them, the last model's stand for them.
        compare: How an answer is compared with the right one, as for `traces_from_votes`.
        concurrency: The most requests to have under way at once.
        max_cost: No request starts once those in the file have cost this much, at their prices.
        progress: Whether to show it on stderr.

    Returns:
        Traces with a stage for each model.
    """
    if len(models := checked_models(models)) < 2:
        raise InputError("A cascade or a router needs at least two models.")
    same, (prompts, truths) = comparison(compare), checked_prompts(prompts, truths)
    chain = chain_of(models, [lambda prompt, _, x=x: asked(x, prompt) for x in models])
    outputs = saved_outputs(chain, prompts, path, Pace(concurrency, max_cost, progress, PATIENCE))
    replies = {
        index: [x.read(output["response"]) for x, output in zip(models, each, strict=True)]
        for index, each in outputs.items()
    }
    seen = [list(map(Model.features, models, each)) for each in replies.values()]
    answers = [[features.pop("answer") for features in each] for each in seen]
    rights = [each[-1] for each in answers] if truths is None else [truths[x] for x in replies]
    names = list(seen[0][0])
    values = np.array([[list(features.values()) for features in each] for each in seen])
    for index, model in enumerate(models):
        warn_of_no_answers(model, [each[index] for each in answers])
        if (
            index + 1 < len(models)
            and np.isnan(values[:, index, names.index("mean_logprob")]).all()
        ):
            logger.warning(
                "%s gave no log-probabilities, so little tells when to trust it. Give its Model "
                "logprobs=True and top_logprobs=5, if its server has them.",
                model.name,
            )
    known = ~np.isnan(values).all(axis=(0, 1))
    traces = Traces.from_arrays(
        values[..., known],
        [list(map(Model.cost, models, each)) for each in replies.values()],
        [
            [is_right(answer, accepted_answers(right), same) for answer in each]
            for each, right in zip(answers, rights, strict=True)
        ],
        feature_names=np.array(names)[known].tolist(),
    )
    labels = [label_of(answer) for each in answers for answer in each]
    codes = {label: code for code, label in enumerate(dict.fromkeys(labels))} | {None: np.nan}
    stage_names = tuple(model.name for model in models)
    return replace(
        traces,
        answer_codes=np.array([codes[label] for label in labels]),
        stage_names=stage_names if len(set(stage_names)) == len(models) else (),
    )


def _caps(outputs: list[dict[str, Any]]) -> Iterator[int]:
    """Yield each sign, in one prompt's saved responses, of the server's most samples per request.

    A response may state that cap. Otherwise it shows as several responses of one size.
    """
    yield from filter(None, (output.get("cap") for output in outputs))
    # A recording that does not say shows it in a run of equal responses. Two large ones are no
    # sign, as they also come of doubling `samples`.
    sizes = np.diff([0, *(x["samples"] for x in outputs if "cap" not in x)]).tolist()
    yield from (size for size in sizes if sizes.count(size) > min(size, 2))
