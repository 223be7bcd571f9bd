"""What every recorder of language models shares: making requests, and saving their responses.

It builds on `adapters.recording`. A response is saved whole, so it can be read again for nothing.
"""

import inspect
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jaxstop.adapters.recording.calls import Chain, Failed, Pace, digest_of, make_calls
from jaxstop.adapters.recording.concurrency import awaited
from jaxstop.adapters.recording.saved_outputs import as_json, restore_output
from jaxstop.errors import InputError, as_list
from jaxstop.llm.continuation import OF_THE_CONNECTION, Continuation
from jaxstop.llm.model import Model, as_messages
from jaxstop.llm.server import without_a_loop
from jaxstop.llm.votes.table import accepted_answers
from jaxstop.storage.files import PathLike

PATIENCE = 20  # failures in a row: the key or the address is wrong

logger = logging.getLogger(__name__)


def checked_prompts(prompts: Iterable[Any], truths: Any) -> tuple[list[Any], list[Any] | None]:
    """Check the prompts and truths before anything is paid for, and return them as lists."""
    if isinstance(prompts, str) or not (
        messages := [*map(as_messages, as_list("prompts", prompts))]
    ):
        raise InputError("prompts must be a list of at least one prompt.")
    if truths is not None:
        truths = as_list("truths", truths)
        if len(truths) != len(messages) or not all(map(accepted_answers, truths)):
            raise InputError(f"truths must have an answer for each of the {len(messages)} prompts.")
    return messages, truths


def asked(
    model: Model, prompt: Any, samples: int | Continuation = 1, so_far: int = 0
) -> dict[str, Any]:
    """Make one blocking request, and return what a recording saves of it.

    A request that fails, or whose response is unusable, raises `Failed` with what it cost.
    """

    async def wait(pending: Any) -> Any:
        return awaited(pending) if inspect.isawaitable(pending) else pending

    try:
        response, usage, reply, sent = without_a_loop(model.ask(prompt, samples, so_far, wait=wait))
    except Exception as error:
        raise Failed(error, model.most_billed_for(error, prompt, samples)) from None
    body = as_json(response)
    if isinstance(reply, InputError):
        unusable = InputError(f"{reply} It began: {str(body)[:200]}")
        raise Failed(unusable, usage.cost(model.prices_of(samples)), body)
    return {"model": name_of(model), "response": body} | (
        {} if sent is None else {"sent": list(sent)}
    )


def chain_of(models: Sequence[Model], stages: Sequence[Callable[[Any, Any], Any]]) -> Chain:
    """Build the `Chain` of `stages` with which these models' responses are recorded.

    It saves each response's cost, but no reward or features. Those are read from the saved
    responses each time, so that the way to extract answers can change.
    """
    by_name = {name_of(model): model for model in models}

    def cost(output: dict[str, Any]) -> float:
        model = by_name[output["model"]]
        prices = model.chain_prices if "sent" in output else model.prices
        return model.read(output["response"]).usage.cost(prices)

    return Chain(stages, list(map(name_of, models)), lambda *_: 0, lambda _: {}, cost)


def name_of(model: Model) -> str:
    """Name a model in a recording: its own name, and a hash of the settings that affect replies."""
    sampling = {key: x for key, x in model.settings.items() if key not in OF_THE_CONNECTION}
    return f"{model.name} with the settings {digest_of(sampling)}"


def saved_outputs(
    chain: Chain, prompts: list[Any], path: PathLike, pace: Pace
) -> dict[int, list[dict[str, Any]]]:
    """Make the requests that the recording at `path` lacks, and return its saved responses.

    They come by the prompt's index. A prompt whose requests did not all succeed is left out.
    """
    ended = make_calls(chain, prompts, path, pace, retry=True, regrade=True)
    whole = {index: calls for index, calls in ended.items() if chain.is_whole(calls)}
    if failed := [calls[-1] for index, calls in ended.items() if index not in whole]:
        summary = (
            f"Requests failed, so {len(prompts) - len(whole):,} of {len(prompts):,} prompts "
            f"are left out. To go on, call this again. Prompt {failed[0]['example']}: "
            f"{failed[0]['error']}"
        )
        if not whole:
            raise InputError(summary)
        logger.warning("%s", summary)
    return {index: [restore_output(x["output"]) for x in calls] for index, calls in whole.items()}


def warn_of_no_answers(model: Model, answers: list[Any]) -> None:
    """Warn if more than a tenth of a model's replies gave no answer."""
    if (count := answers.count(None)) > len(answers) / 10:
        logger.warning(
            "%d of %d replies of %s gave no answer: they were refused, or unfinished (see "
            "keep_cut_off), or its `answer` found none.",
            *(count, len(answers), model.name),
        )
