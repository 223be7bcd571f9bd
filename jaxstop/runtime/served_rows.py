"""Draw a run's audit, and write its rows of a trace table.

Runs and batches of both kinds log through this. `export` copies it, so it needs no NumPy. Every row
says how its run was audited and how many rows that run has. So whatever is later filtered out of a
log, the rows that are left show it.
"""

import math
from collections.abc import Mapping, Sequence
from random import SystemRandom
from typing import Any

from jaxstop._util.floats import as_float, as_python, finite_number
from jaxstop.errors import InputError


def checked_audit(audit: Any, rng: Any) -> float | None:
    """Check a run's `audit` and `rng` arguments, and return the chance of an audit, or None.

    A seed is refused as `rng`, since each run or batch would then make the same draws.
    """
    if rng is not None and not callable(getattr(rng, "random", None)):
        raise InputError("rng must be a generator that all runs share, and not a seed.")
    return None if audit is None else finite_number("audit", audit, 0, 1)


def draws_audit(audit: float | None, rng: Any) -> bool:
    """Draw whether a run is audited, from `rng` or else from the system's randomness."""
    return bool(audit and (rng or SystemRandom()).random() < audit)


def require_audit(audit: float | None) -> float:
    """Return a run's chance of an audit, or raise if it is None, as such a run logs no rows."""
    if audit is None:
        raise InputError("To keep rows, start with audit=0.05 or so. With audit=0, none runs on.")
    return audit


def audit_columns(policy: Any, audit: float, audited: Any, rows: Any) -> dict[str, Any]:
    """Return the logged columns `audit_share`, `audit_drawn` and `audit_rows` of live runs.

    They are the chance of an audit, whether the run was drawn for one, and its number of rows. A
    policy that never stops early counts as auditing every run.
    """
    if not policy.may_stop_early:
        audit, audited = 1.0, audited | True
    return {"audit_share": audit, "audit_drawn": audited * 1, "audit_rows": rows}


def graded_rows(
    rows: Sequence[Mapping[str, Any]], instance: Any, rewards: Any, audit: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Add to a live run's logged rows its `instance` id, any `rewards`, and its `audit` columns."""
    if rewards is not None and len(rewards := as_python(rewards)) != len(rows):
        raise InputError(f"Give a reward for each of the {len(rows)} stage(s) that ran.")
    instance = str(instance) if plain_value(instance) is None else plain_value(instance)
    given = [None] * len(rows) if rewards is None else list(map(plain_value, rewards))
    return [
        {**row, "instance": instance, "reward": reward, **audit}
        for row, reward in zip(rows, given, strict=True)
    ]


def logged_row(roles: Mapping[str, Any], features: Any, needed: Sequence[str]) -> dict[str, Any]:
    """Build the row that a live run logs for one stage.

    `roles` holds the standard columns, such as the stage and the cost. They come first, and no
    feature replaces one. If `features` is not a mapping, only the `needed` names are looked up in
    it.
    """
    names = features if isinstance(features, Mapping) else needed
    own = {name: plain_value(features[name]) for name in names}
    return {"instance": None, **roles, "reward": None, **own, **roles}


def plain_value(value: Any) -> Any:
    """Convert a value to text, a finite number, a truth value or None, as JSON and CSV hold."""
    value = value if hasattr(value, "__len__") else as_python(value)
    if isinstance(value, (str, int)):
        return value
    if type(value).__name__ == "UUID":
        return str(value)
    try:
        number = as_float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
