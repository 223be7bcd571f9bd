"""The columns in which a running system's log says which instances it stopped, and by what odds."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxstop.io.numbers import holds_numbers, read_numbers
from jaxstop.io.sheet import Sheet, canonical

AUDIT_ROLES = ("stopped", "audit_chance")


def audit_roles_in(
    sheet: Sheet, roles: Collection[str], named: Sequence[str], instance: NDArray[np.intp]
) -> list[str]:
    """The roles that the user gave a column, or that a column has by its name.

    One that the user has `named` for another use keeps that use. So does a `stopped` that is about
    something else, since it is not 0 or 1, or an instance goes on after it.
    """
    found = [x for x in AUDIT_ROLES if x in sheet.columns and x not in map(canonical, named)]
    if "stopped" in found and "stopped" not in roles and not _marks_stops(sheet, instance):
        found.remove("stopped")
    return found


def read_audit(
    sheet: Sheet, numbers: Mapping[str, NDArray[np.float64]], last_rows: NDArray[np.intp]
) -> dict[str, Any]:
    """The fields of `Traces`, from each instance's last row. An empty cell means no rule acted."""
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
    return fields


def _marks_stops(sheet: Sheet, instance: NDArray[np.intp]) -> bool:
    if not holds_numbers(sheet, "stopped"):
        return False
    numbers = read_numbers(sheet, ["stage"], ["stopped"])
    order = np.lexsort((numbers["stage"], instance))
    marks = np.nan_to_num(numbers["stopped"])[order]
    resumes = (np.diff(marks) < 0) & (np.diff(instance[order]) == 0)
    return bool(np.isin(marks, (0, 1)).all() and not resumes.any())
