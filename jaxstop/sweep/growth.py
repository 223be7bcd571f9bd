"""Growing a sweep's folder: keeping its runs when the spec gains seeds, values or variants.

The spec is cut back to what the folder describes, which must then be that very study, down to the
user's code. Its runs are saved again under the numbers that they have in the larger plan. Writing
`study.json` is the one step that changes over, so a kill leaves one study or the other.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from jaxstop.engine.devices import told_by_the_first
from jaxstop.errors import InputError
from jaxstop.storage.files import PathLike
from jaxstop.sweep.runs.checkpoint import UNFINISHED
from jaxstop.sweep.runs.folder import (
    ORDER,
    RESULTS,
    Description,
    Grow,
    Identity,
    batch_files,
    finished_batches,
    save_batch,
)
from jaxstop.sweep.spec.columns import number_by
from jaxstop.sweep.spec.plan import Plan
from jaxstop.sweep.spec.settings import Spec
from jaxstop.sweep.spec.values import Range


def growth(
    out: PathLike, plan: Plan, identity: Identity, identify: Callable[[Plan], Identity]
) -> Grow | None:
    """Return the way to grow the folder's study into this one, or None if it is no part of it.

    Call it in every process. `identify` checks a plan's parts, and gives their identity.
    """

    def read() -> bytes:
        with suppress(InputError):  # there is none, or claiming the folder will say what is wrong
            return json.dumps(Description.read(Path(out)).study).encode()
        return b"{}"

    stored = json.loads(told_by_the_first(read))
    if stored.get("the command") != "sweep" or not identity.changes_from(stored):
        return None
    found = None
    for specs in _cut_back(plan.specs, stored):
        with suppress(InputError, LookupError, TypeError, ValueError):  # it describes another
            earlier = Plan([_as_stored(x, stored) for x in specs], identity.described["--seed"])
            if (numbers := _renumbered(earlier, plan)) is not None:
                found = partial(_grow, described := identify(earlier), identity, numbers)
                if not described.changes_from(stored):
                    break
    return found


def _cut_back(specs: Sequence[Spec], stored: Mapping[str, Any]) -> Iterator[list[Spec]]:
    """Yield the specs that have a stored description's variants, in its order.

    A section that has only now become a list may have been any one of its variants.
    """
    choices = {
        key: [stored[key]]
        if key in stored
        else [[x] for x in dict.fromkeys(y.variants[key] for y in specs)]
        for key in specs[0].variants
    }
    for lists in product(*choices.values()):
        wanted = (dict(zip(choices, names, strict=True)) for names in product(*lists))
        yield [spec for each in wanted for spec in specs if spec.variants == each]


def _as_stored(spec: Spec, stored: Mapping[str, Any]) -> Spec:
    """Give a spec a stored description's seeds, and its values of the settings that vary."""
    unnamed = spec.variants.keys() - stored.keys()
    spec = replace(spec, variants={k: x for k, x in spec.variants.items() if k not in unnamed})
    keys = {spec.qualified(key): key for key in (*spec.grids, *spec.ranges)}
    varied = {keys[name]: stored[name] for name in stored[ORDER] if name in keys}
    fixed = {
        key: stored[name] for name, key in keys.items() if name in stored and key not in varied
    }
    lacked = (key for key in spec.first_configuration if spec.qualified(key) not in stored)
    gone = varied.keys() | {key for key in lacked if _is_of_a_new_kind(spec, key, stored)}
    return replace(
        spec,
        seeds=stored["seeds"],
        samples=stored["samples"],
        fixed={key: x for key, x in (spec.first_configuration | fixed).items() if key not in gone},
        grids={key: values for key, values in varied.items() if isinstance(values, list)},
        ranges={key: Range(**span) for key, span in varied.items() if isinstance(span, dict)},
        defaults=spec.defaults | unnamed,
    )


def _is_of_a_new_kind(spec: Spec, key: str, stored: Mapping[str, Any]) -> bool:
    """Tell whether a setting applies to none of the kinds and transforms that a folder has."""
    choices = {x: stored.get(spec.qualified(x), spec.grids[x]) for x in spec.choosers(key)}
    listed = (x if isinstance(x, list) else [x] for x in choices.values())
    chosen = (dict(zip(choices, each, strict=True)) for each in product(*listed))
    return not any(spec.applies(key, spec.first_configuration | each) for each in chosen)


def _renumbered(earlier: Plan, plan: Plan) -> np.ndarray | None:
    """Find the number that each earlier run has in the plan, or None if the plan lacks any."""
    codes = [np.r_[plan.draw, earlier.draw]]
    for key, column in plan.columns.items():
        before = earlier.column(key).codes_among(column.values)
        codes.append(np.r_[column.codes, before])
    now, then = np.split(number_by(codes, plan.count + earlier.count), [plan.count])
    if not (np.isin(then, now).all() and np.isin(earlier.seeds, plan.seeds).all()):
        return None
    return (
        _places(then, now)[:, None] * len(plan.seeds) + _places(earlier.seeds, plan.seeds)
    ).ravel()


def _places(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Find the index of each wanted number among some distinct ones."""
    order = np.argsort(among)
    return order[np.searchsorted(among, wanted, sorter=order)]


def _grow(
    earlier: Identity, identity: Identity, numbers: np.ndarray, folder: Path, stored: Description
) -> list[str]:
    """Give a locked folder's runs their new numbers, or else list how its study differs."""
    if changed := earlier.changes_from(stored.study):
        return changed
    grown = stored.grown + 1
    try:
        for path in batch_files(folder, grown):  # from a growth that was killed
            path.unlink()
        for batch in finished_batches(folder):
            save_batch(folder, batch._replace(runs=numbers[batch.runs]), grown)
        (folder / "batches" / UNFINISHED).unlink(missing_ok=True)
        # These name the runs by their old numbers, and a winner may be in use.
        for name in (name for name in (*RESULTS, "best") if (folder / name).exists()):
            (kept := folder / "earlier" / str(grown)).mkdir(parents=True, exist_ok=True)
            shutil.rmtree(kept / name, ignore_errors=True)
            (folder / name).replace(kept / name)
        Description(identity.described | identity.programs, stored.version, grown).write(folder)
        for path in batch_files(folder, stored.grown):
            path.unlink()
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}. Run this again to go on.") from error
    return []
