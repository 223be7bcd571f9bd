"""Which columns of a trace table the user asked for, and reading just those.

A *role* is a column that is no feature, such as `stage` or `reward`. This file turns the arguments
of `read_traces` into a `Sheet` with a row for each instance and stage, in which each role's column
has that role's name, whatever the file called it.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from jaxstop._util.advice import keywords
from jaxstop.errors import InputError
from jaxstop.io.audit_columns import AUDIT_ROLES, SERVED_COLUMNS
from jaxstop.io.class_columns import ANSWER_PLACE, CLASS_ROLES
from jaxstop.io.formats.margins import without_summaries
from jaxstop.io.formats.numbers import holds_numbers
from jaxstop.io.formats.sheet import Sheet, Wanted, canonical
from jaxstop.io.formats.sources import read_sheet
from jaxstop.io.stages import wide_advice
from jaxstop.io.think_columns import think_columns_in
from jaxstop.io.vote_columns import VOTE_COLUMNS, vote_columns_in
from jaxstop.io.wide import lengthen
from jaxstop.traces import thinking

_REQUIRED = ("instance", "stage", "cost", "reward")
_FURTHER_ROLES = ("group", *CLASS_ROLES, *AUDIT_ROLES)
_ROLES = (*_REQUIRED, *_FURTHER_ROLES)
_OPTIONAL = (*_FURTHER_ROLES, ANSWER_PLACE, *SERVED_COLUMNS, *VOTE_COLUMNS, *thinking.COLUMNS)

logger = logging.getLogger(__name__)


class ColumnChoice(NamedTuple):
    """The columns that a call of `read_traces` names, sorted into features, segments and so on."""

    roles: dict[str, str]
    """The column's name for each role that must be there."""
    features: list[str] | None
    """With the categories. None stands for every numeric column that has no other use."""
    categories: dict[str, str]
    """Each as the user spelled it, by its canonical name."""
    extras: list[str]
    """The segments and any second cost."""
    ignore: Sequence[str]
    replaced: list[str]
    """The table's own cost, if the user gives fixed costs in its place."""

    @classmethod
    def of(
        cls,
        features: Sequence[str] | None,
        columns: Mapping[str, str],
        ignore: Sequence[str],
        categories: Sequence[str],
        extras: list[str],
        *,
        has_fixed_costs: bool,
    ) -> "ColumnChoice":
        """Check the arguments of `read_traces` against each other."""
        coded = {canonical(name): name for name in categories}
        named = [] if features is None else list(features)
        named += [x for key, x in coded.items() if key not in map(canonical, named)]
        roles = _roles(columns, named)
        replaced = [roles.pop("cost")] if has_fixed_costs else []
        kept = [name for name in named if canonical(name) not in map(canonical, ignore)]
        return cls(roles, None if features is None else kept, coded, extras, ignore, replaced)

    @property
    def named(self) -> list[str]:
        """The columns that were asked for by name, besides the roles."""
        return [*(self.features or self.categories.values()), *self.extras]

    def read_long(self, table: Any, encoding: str | None) -> Sheet:
        """Read a table that has a row for each instance and stage."""
        required = list(dict.fromkeys([*self.roles.values(), *self.named, *self.ignore]))
        optional = None if self.features is None else list(_OPTIONAL)
        is_left = self.roles["reward"] == "reward" and "answer" not in map(canonical, self.ignore)
        stand_ins = {"reward": self.roles.get("answer", "answer")} if is_left else {}
        wanted = Wanted(required, optional, partial(_advice, self.roles), stand_ins=stand_ins)
        sheet = read_sheet(table, wanted, encoding)
        return without_summaries(self._under_roles(sheet), "instance", "stage")

    def read_wide(
        self, table: Any, stages: Sequence[str] | None, encoding: str | None
    ) -> tuple[Sheet, Sequence[str]]:
        """Read a table that has a row for each instance, and give its stages' names too.

        `ignore` may name one stage's column, or a measure at every stage.
        """
        roles = self.roles
        ids = [roles[x] for x in ("instance", "group") if roles.get(x, "instance") != "instance"]
        sheet = read_sheet(table, Wanted(ids), encoding)
        measures = [name for name in self.ignore if canonical(name) not in sheet.columns]
        kept = {name: name for name in sheet.columns if name not in map(canonical, self.ignore)}
        sheet, stages = lengthen(sheet.under(kept), roles, stages, [*self.named, "group"])
        Wanted([*self.named, *measures]).positions(sheet.source, list(sheet.names.values()))
        return self._under_roles(sheet), stages

    def feature_columns(self, sheet: Sheet, audit_roles: Collection[str]) -> dict[str, str]:
        """Give the name that each feature is to have, by its key in the sheet."""
        if self.features is not None:
            return {canonical(name): name for name in self.features}
        extras = [key for name in self.extras for key in (extra_key(name), canonical(name))]
        taken = {*_REQUIRED, "group", "truth", ANSWER_PLACE, *audit_roles, *extras}
        taken.update(self.categories)
        if "truth" in sheet.columns or "reward" not in sheet.columns or "answer" in self.roles:
            taken.add("answer")  # it is a class, whose number means nothing
        numeric = _numeric_columns(
            sheet, taken | {*vote_columns_in(sheet), *think_columns_in(sheet)}
        )
        return {key: sheet.names[key] for key in numeric} | self.categories

    def _under_roles(self, sheet: Sheet) -> Sheet:
        """Rename each role's column to that role, in place of any that has the role's name."""
        sources = {role: canonical(name) for role, name in self.roles.items()}
        if "reward" not in sheet.columns and sources["reward"] == "reward":
            del sources["reward"]
        left_out = {*sources, *sources.values(), *map(canonical, [*self.ignore, *self.replaced])}
        sources |= {name: name for name in sheet.columns if name not in left_out}
        return sheet.under(sources | {extra_key(name): canonical(name) for name in self.extras})


def extra_key(name: str) -> str:
    """Return the key under which a segment's or a second cost's column is kept while reading.

    It is the name after a space. No real column has such a key, so the same column can also be read
    for another use, such as a feature.
    """
    return f" {name}"


def _roles(columns: Mapping[str, str], features: Sequence[str]) -> dict[str, str]:
    """Map each role in a trace table, such as "stage" or "reward", to its column's name.

    `columns` holds the user's own names for them. A column that is named for two uses is refused.
    """
    roles = {role: role for role in _REQUIRED} | {canonical(r): n for r, n in columns.items()}
    if unknown := [role for role in roles if role not in _ROLES]:
        raise InputError(
            f"{unknown[0]!r} is not a role. Write the role first, as in reward=correct; it is one "
            f"of {', '.join(_ROLES)}."
        )
    uses: dict[str, str] = {}
    for use, name in [*roles.items(), *(("a feature", name) for name in features)]:
        if use != "group" and canonical(name) in uses:
            raise InputError(
                f"The column {name!r} is named twice: as {uses[canonical(name)]} and as {use}."
            )
        uses[canonical(name)] = use
    if reserved := [name for name in features if canonical(name) in (*roles, "group")]:
        raise InputError(f"A feature cannot be named {reserved[0]!r}. Rename that column.")
    return roles


def _advice(roles: Mapping[str, str], header: Sequence[str]) -> str:
    """Word the advice for a table that lacks a required column, such as `reward`.

    It shows how to read the table as wide, with one row per instance, if the header looks so.
    Otherwise it shows how to give the column's own name.
    """
    renaming = f" If one has another name, say so, as in {keywords(columns={'reward': 'correct'})}."
    return wide_advice(header, roles) or renaming


def _numeric_columns(sheet: Sheet, taken: Collection[str]) -> list[str]:
    """List the numeric columns that are not `taken`, with a note of those that are text."""
    others = [name for name in sheet.columns if not (name in taken or _is_index(sheet, name))]
    numeric = [name for name in others if holds_numbers(sheet, name)]
    if ignored := [repr(sheet.names[x]) for x in others if x not in (*numeric, "answer")]:
        logger.warning(
            "%s: not numeric, so not used as features: %s.", sheet.source, ", ".join(ignored)
        )
    return numeric


def _is_index(sheet: Sheet, name: str) -> bool:
    """Tell whether pandas' `reset_index` made this column."""
    return name in ("index", "level_0") and len(sheet.columns[name].unique()) == len(sheet.rows)
