"""Telling from a wide table's column names which stage and which measure each holds.

`cost_2`, `stage2.cost`, `cost (small)` and `small|cost` all name a measure and a stage. A stage's
name alone, such as `small`, holds its reward.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxstop.io.formats.sheet import MOST_COLUMNS, canonical, is_index

_GAP = r"[\s_\-.:/|@=()\[\]]"
_WORD = r"(?:stage|step|exit|layer|level|tier|model|round|pass|[slmt](?=\d))"
_NUMBERED = re.compile(rf"(?:{_WORD}{_GAP}*)?(\d+)", re.IGNORECASE)
_REWARD = re.compile(
    r"(is.?|final.|total.)?(reward|correct|right|acc|score|success|pass|solved|quality)\w*"
)
_COST = re.compile(r"(\w+.)?(cost|latency|time|seconds|ms|tokens|flops|price|usd)s?(.[a-z]{1,4})?")
_TEXT = re.compile(r"(.*[\s_])?(prompt|question|query|text|input|answer|label|target|name|group)")
ID_COLUMN = re.compile(r"(.*[\s_])?(id|idx|qid|uid|uuid)|instance|index|level_0")


def measure_of(column: str, stage: str) -> str | None:
    """Strip a stage's name from the start or end of a column's: "cost_2" and "2" give "cost".

    The result is "" if the column is named for the stage alone, and None if it is not that stage's.
    """
    name = rf"{_GAP}+".join(map(re.escape, stage.split()))
    if stage.isdecimal():
        first = rf"(?:{_WORD}{_GAP}*)?{name}"
        last = rf"(?:{_GAP}+{_WORD}{_GAP}*|{_GAP}+|(?<!\d)){name}"
    else:
        first, last = name, rf"{_GAP}+{name}"
    for pattern in (rf"{first}()", rf"{first}{_GAP}+(.+?)[)\]]?", rf"(.+?){last}[)\]]?"):
        if found := re.fullmatch(pattern, column, re.IGNORECASE | re.DOTALL):
            return found[1]
    return None


def stages_by_measure(header: Sequence[str]) -> dict[str, list[str]]:
    """Group a wide table's column names by quantity: cost_1 and cost_2 give {"cost": ["1", "2"]}.

    Every way to split a name into a quantity and a stage is included. Numbered stages are sorted.
    """
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for column in header[:MOST_COLUMNS]:
        for measure, stage in _splits(" ".join(column.split())[:200]):
            found[canonical(measure)][stage] = None
    return {
        measure: sorted(stages, key=int) if all(map(str.isdecimal, stages)) else list(stages)
        for measure, stages in found.items()
    }


def wide_reading(header: Sequence[str], roles: Mapping[str, str]) -> dict[str, Any] | None:
    """Guess the arguments with which `read_traces` could read a wide table, from its header.

    A wide table has one row per instance, and columns such as `cost_1` and `cost_2`. The guess is
    for an error message to suggest, and is None if the header does not look wide.
    """
    names = {canonical(name): name.strip() for name in header if not is_index(canonical(name))}
    if canonical(roles["stage"]) in names or canonical(roles["reward"]) in names:
        return None
    measures = {m: stages for m, stages in stages_by_measure(header).items() if len(stages) > 1}
    reward = _likeliest(measures, roles["reward"], _REWARD)
    stages = measures[reward] if reward else _models(names, measures, roles["cost"])
    if len(numbered := [stage for stage in stages if stage.isdecimal()]) > 1:
        stages = sorted(numbered, key=int)
    if len(stages) < 2:
        return None
    complete = {measure: each for measure, each in measures.items() if set(each) >= set(stages)}
    cost = _likeliest(complete, roles["cost"], _COST)
    reading = {
        "wide": True,
        "stages": None if reward and all(map(str.isdecimal, stages)) else stages,
        "costs": None if cost else list(range(1, len(stages) + 1)),
        "columns": {r: m for r, m in [("reward", reward), ("cost", cost)] if m not in (None, r)},
    }
    return {name: value for name, value in reading.items() if value}


def _models(names: Mapping[str, str], measures: Mapping[str, list[str]], cost: str) -> list[str]:
    """List the columns of a wide table that may be named for a model, and hold its rewards.

    For example, `small` is one if there is also a column `small_cost`.
    """
    beside = {m: [s for s in stages if canonical(s) in names] for m, stages in measures.items()}
    if (costed := _likeliest(beside, cost, _COST)) and beside[costed]:
        return beside[costed]
    if any(_REWARD.fullmatch(name) or _COST.fullmatch(name) for name in names):
        return []  # a long table, under other names
    return [
        names[name] for name in names if not (ID_COLUMN.fullmatch(name) or _TEXT.fullmatch(name))
    ]


def _likeliest(measures: Mapping[str, list[str]], name: str, usual: re.Pattern[str]) -> str | None:
    """Choose which quantity in a wide table's column names is the reward, or the cost.

    `measures` maps each quantity, such as the "cost" of `cost_2`, to its stages. The choice is the
    one called `name`, or one that matches the pattern of `usual` names. A longer usual name wins
    over a part of it, so `total_cost` is not read as the cost of a stage `total`.
    """
    if canonical(name) in measures and not usual.fullmatch(canonical(name)):
        return canonical(name)

    def fit(measure: str) -> tuple[int, int, bool]:
        stages = measures[measure]
        return len(stages), -sum(map(len, stages)), measure == canonical(name)

    return max(filter(usual.fullmatch, measures), key=fit, default=None)


def _splits(column: str) -> Iterator[tuple[str, str]]:
    """Yield each way to split a column's name into (quantity, stage), as cost_2 into cost and 2."""
    stages = re.findall(r"\d+$", column)
    for gap in re.finditer(rf"{_GAP}+", column):
        for part in (column[: gap.start()], column[gap.end() :].rstrip(")]")):
            stages += [found[1]] if (found := _NUMBERED.fullmatch(part)) else [part]
    for stage in filter(None, stages):
        if measure := measure_of(column, stage):
            yield measure, stage
