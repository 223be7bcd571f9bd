"""Reading and writing the columns in which a table of votes says how it was made."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.io.formats.numbers import read_numbers
from jaxstop.io.formats.sheet import Sheet
from jaxstop.traces.table import COMPARISONS, Traces, Voting

_NUMBERS = ("vote_samples", "vote_request_cost", "vote_request_cap")
VOTE_COLUMNS = ("vote_compare", "vote_reward", *_NUMBERS)
_REWARDS = ("accuracy", "agreement")


def vote_columns_in(sheet: Sheet) -> list[str]:
    """List the columns that describe a table's majority vote, such as `vote_samples`.

    The list is empty unless the table has `vote_compare`. The others are then ordinary features.
    """
    return [x for x in VOTE_COLUMNS if x in sheet.columns and VOTE_COLUMNS[0] in sheet.columns]


def read_voting(
    sheet: Sheet, order: NDArray[np.intp], continues: NDArray[np.bool_]
) -> dict[str, Any]:
    """Read a table's `vote_` columns as the `voting`, `wave_sizes` and `request_cost` of `Traces`.

    `order` sorts the rows by instance and stage. A table that is no vote gives an empty dict.
    """
    if not (present := vote_columns_in(sheet)):
        return {}
    agreement = "vote_reward" in present and _one_of(sheet, "vote_reward", _REWARDS) == "agreement"
    given = [x for x in _NUMBERS if x in present]
    gappy = [x for x in given if x == "vote_request_cap"]  # empty until a server shows its cap
    numbers = read_numbers(sheet, [x for x in given if x not in gappy], gappy)
    sizes, request, caps = (numbers.get(name) for name in _NUMBERS)
    cap = None
    if caps is not None and not np.isnan(caps).all():
        sheet.refuse("vote_request_cap", (caps < 1) | (caps % 1 > 0), ". Write 1, 2, 3 or more.")
        cap = int(np.nanmin(caps))
    return {
        "voting": Voting(_one_of(sheet, "vote_compare", COMPARISONS), agreement, cap),
        "wave_sizes": None if sizes is None else sizes[order],
        # A cache may make a question's later requests cheaper, and a part is at most the whole.
        "request_cost": None
        if request is None
        else np.minimum.reduceat(request[order], np.flatnonzero(~continues)),
    }


def voting_columns(traces: Traces) -> dict[str, Any]:
    """Build the `vote_` columns that save how a vote was made, or none for other traces."""
    if traces.thinking is not None or (traces.voting is None and not traces.has_waves):
        return {}
    voting, request = traces.voting or Voting(), traces.request_cost
    values = (
        np.full(len(traces.cost), voting.compare),
        np.full(len(traces.cost), _REWARDS[voting.agreement]),
        traces.wave_sizes,
        None if request is None else np.repeat(request, traces.lengths),
        None if voting.request_cap is None else np.full(len(traces.cost), voting.request_cap),
    )
    return {name: x for name, x in zip(VOTE_COLUMNS, values, strict=True) if x is not None}


def _one_of(sheet: Sheet, column: str, allowed: tuple[str, ...]) -> str:
    """Return a column's one value, which must be the same on every row and among those allowed."""
    cells = np.char.lower(np.array(sheet.text(column).to_pylist()))
    advice = f". Write one of {', '.join(allowed)}, and the same on every row."
    sheet.refuse(column, (cells != cells[0]) | ~np.isin(cells, allowed), advice)
    return str(cells[0])
