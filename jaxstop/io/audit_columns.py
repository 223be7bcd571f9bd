"""Reading the columns in which a served log says which instances were stopped, and audited.

They become the `stopped`, `audit_chance` and `audit_share` of `Traces`. `traces/audits.py` then
decides whether the audited instances can stand for the rest.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.errors import InputError
from jaxstop.io.formats.numbers import holds_numbers, read_numbers
from jaxstop.io.formats.sheet import Sheet, canonical

AUDIT_ROLES = ("stopped", "audit_chance")
SERVED_COLUMNS = ("audit_share", "audit_drawn", "audit_rows")
"""What a run adds to those, so that a log shows what has been filtered out of it."""

_IMPOSSIBLE = 1e-6  # a chance
_ERRORS = 5.0  # standard errors


def audit_roles_in(
    sheet: Sheet, roles: Collection[str], named: Sequence[str], instance: NDArray[np.intp]
) -> list[str]:
    """List the columns of a table that record stops and audits, such as `audit_chance`.

    They may have their standard names, or be mapped to them in `roles`. A column that the user has
    `named` for another use, such as a feature, is left out. So is a `stopped` that is not in
    `roles` and must mean something else, because it is not 0 or 1, or an instance goes on after it.
    """
    found = [x for x in AUDIT_ROLES if x in sheet.columns and x not in map(canonical, named)]
    if "stopped" in found and "stopped" not in roles and not _marks_stops(sheet, instance):
        found.remove("stopped")
    served = [x for x in SERVED_COLUMNS if x in sheet.columns]
    if served and (
        lacking := [x for x in (*AUDIT_ROLES, "audit_share") if x not in found + served]
    ):
        raise InputError(
            f"{sheet.source} is a served log, as it has {served[0]!r}, but it has no "
            f"{lacking[0]!r} as a run wrote it. Keep every column of the rows."
        )
    return found + served


def read_audit(
    sheet: Sheet,
    numbers: Mapping[str, NDArray[np.float64]],
    last_rows: NDArray[np.intp],
    lengths: NDArray[np.intp],
) -> dict[str, Any]:
    """Read `stopped`, `audit_chance` and `audit_share` for `Traces`, one value per instance.

    Each comes from the instance's last row, where an empty cell means that no stopping rule acted.
    An instance with fewer rows than its `audit_rows` says were logged counts as stopped.
    """
    fields = {}
    if "stopped" in numbers:
        stopped = np.nan_to_num(numbers["stopped"])
        sheet.refuse("stopped", ~np.isin(stopped, (0, 1)), ". Write 1 or 0, or true or false.")
        fields["stopped"] = stopped[last_rows]
    if "audit_chance" in numbers:
        chance = numbers["audit_chance"]
        sheet.refuse("audit_chance", (chance < 0) | (chance > 1), ". A chance is from 0 to 1.")
        chance = chance[last_rows]
        fields["audit_chance"] = np.where(np.isnan(chance), 1 - fields.get("stopped", 0), chance)
        share = numbers.get("audit_share", numbers["audit_chance"] * np.nan)
        sheet.refuse("audit_share", (share < 0) | (share > 1), ". A share is from 0 to 1.")
        was_not_served = np.isnan(chance) & (fields["audit_chance"] == 1)
        if "audit_share" in numbers or ("stopped" in fields and was_not_served.any()):
            fields["audit_share"] = np.where(was_not_served, 1, share[last_rows])
    if "audit_drawn" in numbers:
        fields |= _as_filtered(fields, numbers["audit_drawn"][last_rows])
    if "audit_rows" in numbers:  # what has lost a row has no chance of being whole
        is_cut = numbers["audit_rows"][last_rows] > lengths
        fields["stopped"] = np.where(is_cut, 1, fields["stopped"])
        fields["audit_chance"] = np.where(is_cut, 0, fields["audit_chance"])
    return fields


def _as_filtered(fields: Mapping[str, Any], drawn: NDArray[np.float64]) -> dict[str, Any]:
    """Correct `audit_chance` and `audit_share` for a served log that was filtered afterwards.

    `drawn` says which instances were drawn for an audit, and so shows whether only those were kept,
    or too few of them. If several logs were concatenated, the instances of each `audit_share` are
    judged separately.
    """
    share, is_drawn = fields["audit_share"], drawn != 0
    if (drawn == 1).all() and share.min() > 0:  # a plain random sample, whose weights are relative
        return dict.fromkeys(("audit_chance", "audit_share"), share / share.max())
    shares, part, sizes = np.unique(share, return_inverse=True, return_counts=True)
    count, expected = np.bincount(part, is_drawn), sizes * shares
    kept_only_audited = (count == sizes) & (shares > 0) & (shares**sizes < _IMPOSSIBLE)
    lost_the_audited = count < expected - _ERRORS * np.sqrt(expected)
    return {
        "audit_chance": np.where(kept_only_audited[part], share, fields["audit_chance"]),
        "audit_share": np.where(lost_the_audited[part], 0, share),
    }


def _marks_stops(sheet: Sheet, instance: NDArray[np.intp]) -> bool:
    """Tell whether a table's column `stopped` can be the flag that a policy stopped an instance.

    It must be 0 or 1, and never go from 1 back to 0 within an instance.
    """
    if not holds_numbers(sheet, "stopped"):
        return False
    numbers = read_numbers(sheet, ["stage"], ["stopped"])
    order = np.lexsort((numbers["stage"], instance))
    marks = np.nan_to_num(numbers["stopped"])[order]
    resumes = (np.diff(marks) < 0) & (np.diff(instance[order]) == 0)
    return bool(np.isin(marks, (0, 1)).all() and not resumes.any())
