"""`jaxstop traces`: turn a log of sampled answers into the trace table of their vote."""

from pathlib import Path
from typing import Annotated

import typer

from jaxstop.cli.console import JsonFlag, SeedOption, print_json
from jaxstop.cli.table_flags import EncodingOption, names_by_role
from jaxstop.errors import InputError
from jaxstop.storage.files import check_writable


def traces(
    log: Annotated[
        Path,
        typer.Argument(
            help="A batch of OpenAI or Anthropic, a log of Inspect or lm-eval, or JSON Lines."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="TABLE", help="A .csv or .parquet for `fit`.")],
    keys: Annotated[
        list[str] | None,
        typer.Option(
            "--key",
            metavar="ROLE=PATH",
            help="Where a line has its question, answers, tokens, total_tokens, request_cost or "
            "truth, as in answers=choices.*.text.",
        ),
    ] = None,
    truths: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of ids and right answers.")
    ] = None,
    truth_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its column of right answers.")
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Reward agreement with the full vote.")
    ] = False,
    answer_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Its last match in a reply is the answer.")
    ] = None,
    question_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="The part of an id that names its question.")
    ] = None,
    no_answer: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="An answer that stands for none.")
    ] = None,
    keep_cut_off: Annotated[
        bool, typer.Option("--keep-cut-off", help="Read unfinished replies too.")
    ] = False,
    filter: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of lm-eval's to read.")
    ] = None,
    compare: Annotated[
        str, typer.Option(metavar="text|math", help="Which answers vote together.")
    ] = "text",
    prices: Annotated[
        tuple[float, float],
        typer.Option(metavar="PROMPT REPLY", help="The cost of a token of each."),
    ] = (1, 1),
    cache_prices: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="READ WRITE", help="Of a cached token.  [default: the prompt's]"),
    ] = None,
    request_cost: Annotated[
        float | None,
        typer.Option(metavar="C", help="A request's, besides its samples.  [default: the log's]"),
    ] = None,
    waves: Annotated[
        str | None,
        typer.Option(metavar="4,12", help="Each request's samples.  [default: fit chooses]"),
    ] = None,
    orders: Annotated[int, typer.Option(min=1, help="Reshuffles of each question's samples.")] = 1,
    seed: SeedOption = 0,
    encoding: EncodingOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Turn a log of a language model's sampled answers into a trace table of their vote."""
    from jaxstop.io.write import check_table_path, write_traces
    from jaxstop.llm.logs.read import read_votes
    from jaxstop.llm.votes.table import comparison, traces_from_votes
    from jaxstop.report.numbers import figure
    from jaxstop.traces.outcomes import Outcomes

    check_table_path(out)
    check_writable(out, log, *([truths] if truths else []))
    comparison(compare)
    samples = read_votes(
        log,
        names_by_role("--key", keys, "truth=gold"),
        truths=truths,
        truth_column=truth_column,
        unlabelled=unlabelled,
        answer_pattern=answer_pattern,
        question_pattern=question_pattern,
        no_answer=no_answer or (),
        keep_cut_off=keep_cut_off,
        filter=filter,
        prices=(*prices, *(cache_prices or ())),
        encoding=encoding,
    )
    table = traces_from_votes(
        *samples,
        waves=None if waves is None else _sizes(waves),
        request_cost=request_cost,
        compare=compare,
        orders=orders,
        seed=seed,
    )
    write_traces(table, out)
    full, counts = Outcomes.reference(table), list(map(len, samples.answers))
    found = {
        "questions": len(counts),
        "samples": sum(counts),
        "no_answer": sum(answers.count(None) for answers in samples.answers),
        "agreement": samples.truths is None,
        "reward": table.mean(full.reward),
        "cost": table.mean(full.cost),
        "request_cost": None if table.request_cost is None else table.mean(table.request_cost),
    }
    if as_json:
        print_json({**found, "out": str(out)})
        return
    each = " to ".join(map(str, sorted({min(counts), max(counts)})))
    print(f"{len(counts):,} questions of {each} samples, {found['no_answer']:,} with no answer.")
    if samples.truths is None:
        print("With no right answers, the reward is agreement with the full vote, not accuracy.")
    else:
        print(f"The full vote is right on {found['reward']:.1%}.")
    if table.request_cost is None:
        print(
            f"Its samples cost {figure(found['cost'])}. If each request also pays for a prompt, "
            "give --request-cost, or a saving will be overstated."
        )
    else:
        cost, request = figure(found["cost"]), figure(found["request_cost"])
        print(f"In one request it costs {cost}, of which the prompt is {request}.")
    print(f"\nWrote {out}.")


def _sizes(waves: str) -> list[int]:
    """Parse the value of --waves, such as 4,12, as each wave's number of samples."""
    try:
        return [int(size) for size in waves.split(",")]
    except ValueError:
        raise InputError(f"--waves {waves!r}: list each wave's samples, as in 4,12.") from None
