"""The agent's way through a table, and the labelled table that comes of it."""

from typing import Any

import numpy as np

from jaxstop.io.sheet import Sheet, canonical
from jaxstop.labelling.answers import Answers
from jaxstop.labelling.encoding import Encoding
from jaxstop.ojt.apprentice import Answer, Apprentice
from jaxstop.ojt.memory import MOST_POOL
from jaxstop.ojt.metrics import budget

_ADDED_COLUMNS = ("label", "source", "uncertainty")
_CELLS_AT_ONCE = 4_000_000


class Session:
    """The `askable` rows come as queries in a seeded order, because files are often sorted."""

    def __init__(
        self, encoding: Encoding, askable: np.ndarray, questions: int, answers: Answers, seed: int
    ) -> None:
        self.answers, self.questions, self._encoding = answers, questions, encoding
        random = np.random.default_rng(seed)
        self._order = random.permutation(askable)
        self._met = random.permutation(askable)[:MOST_POOL].tolist()
        to_come = max(len(askable) - answers.position, 0)
        self._apprentice = Apprentice(encoding.points(self._met), budget(0, queries=to_come))
        # A person should not wait for the agent to pass over thousands of rows.
        self._patience = min(max(20_000 // encoding.features, 5), 100)
        for row in answers.given:
            self._teach(row)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.answers.labels.values()))

    def next_row(self) -> int | None:
        """The row to ask about, or None once the budget is spent or no row is left to ask."""
        apprentice, answers = self._apprentice, self.answers
        apprentice.questions_left = self.questions - len(answers.labels)
        question = None
        while question is None and apprentice.questions_left > 0:
            rows = self._order[answers.position :][: self._patience].tolist()
            for row, point in zip(rows, self._encoding.points(rows), strict=True):
                self._met.append(row)
                answers.position += 1
                if question := apprentice.ask(point):
                    break
            question = question or apprentice.suggest()
            if not rows:
                break
        return None if question is None else self._met[question.number]

    def record(self, row: int, label: str | None) -> None:
        """An answer, a correction or, with None, a skip. Case and spacing make no new class."""
        if label is not None:
            others = {
                canonical(text): text for at, text in self.answers.labels.items() if at != row
            }
            label = others.get(canonical(label), label)
        self.answers.record(row, label)
        self._teach(row)

    def undo(self) -> int | None:
        """Take back the newest answer or skip, and give its row."""
        row = next(reversed(self.answers.given), None)
        if row is not None:
            self.answers.record(row, None, undo=True)
            self.withdraw(row)
        return row

    def withdraw(self, row: int) -> None:
        """Drop a question that has had no answer."""
        if row not in self.answers.given:
            self._apprentice.forget(self._encoding.points([row])[0])

    def labelled(self, sheet: Sheet) -> dict[str, Any]:
        """The table's columns, then each row's label by all the answers, its source and its Unc."""
        rows, guesses = np.arange(len(sheet.rows)), []
        for some in np.array_split(rows, len(rows) * self._encoding.features // _CELLS_AT_ONCE + 1):
            guesses += self._apprentice.answers(self._encoding.points(some))
        sources = ["predicted"] * len(rows)
        for row, label in self.answers.labels.items():
            guesses[row], sources[row] = Answer(label, 0.0), "asked"
        added = [guess.label for guess in guesses], sources, [round(unc, 4) for _, unc in guesses]
        prefix = ""
        while any(prefix + name in sheet.columns for name in _ADDED_COLUMNS):
            prefix += "jaxstop_"
        return {
            **{sheet.names[name]: cells for name, cells in sheet.columns.items()},
            **{prefix + name: cells for name, cells in zip(_ADDED_COLUMNS, added, strict=True)},
        }

    def _teach(self, row: int) -> None:
        point, label = self._encoding.points([row])[0], self.answers.given[row]
        if label is None:
            self._apprentice.skip(point)
        else:
            self._apprentice.tell(point, label)
