"""Take an agent through a table's rows, and build the labelled table that comes of it.

`Session` stands between an `Apprentice`, which knows points, and the person or column that answers,
which knows rows.
"""

from typing import Any

import numpy as np

from jaxstop.io.formats.sheet import Sheet, category_key
from jaxstop.ojt.apprentice import Answer, Apprentice
from jaxstop.ojt.labelling.answers import Answers
from jaxstop.ojt.labelling.embedding import Embedding
from jaxstop.ojt.memory import MOST_POOL
from jaxstop.ojt.metrics import budget

_ADDED_COLUMNS = ("label", "source", "uncertainty")
_CELLS_AT_ONCE = 4_000_000


class Session:
    """Active learning on one table: it chooses rows to ask about, and predicts the rest's labels.

    The agent meets the `askable` rows in a seeded random order, because files are often sorted.
    """

    def __init__(
        self, embedding: Embedding, askable: np.ndarray, questions: int, answers: Answers, seed: int
    ) -> None:
        self.answers, self.questions, self._embedding = answers, questions, embedding
        random = np.random.default_rng(seed)
        self._order = random.permutation(askable)
        self._met = random.permutation(askable)[:MOST_POOL].tolist()
        to_come = max(len(askable) - answers.position, 0)
        self._apprentice = Apprentice(embedding.points(self._met), budget(0, queries=to_come))
        # A person should not wait for the agent to pass over thousands of rows.
        self._patience = min(max(20_000 // embedding.features, 5), 100)
        self._keys = {row: bytes(embedding.points([row])[0]) for row in answers.given}
        for row in answers.given:
            self.teach(row)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.answers.labels.values()))

    def next_row(self) -> int | None:
        """Choose the row to ask about, or None once the budget is spent or no row is left."""
        apprentice, answers = self._apprentice, self.answers
        apprentice.questions_left = self.questions - len(answers.labels)
        question = None
        while question is None and apprentice.questions_left > 0:
            rows = self._order[answers.position :][: self._patience].tolist()
            for row, point in zip(rows, self._embedding.points(rows), strict=True):
                self._met.append(row)
                answers.position += 1
                if question := apprentice.ask(point):
                    break
            question = question or apprentice.suggest()
            if not rows:
                break
            if question is None:
                self._pass_settled_rows()
        return None if question is None else self._met[question.number]

    def record(self, row: int, label: str | None) -> None:
        """Record a row's label or, with None, a skip. Case and spacing make no new class."""
        if label is not None:
            others = {
                category_key(text): text for at, text in self.answers.labels.items() if at != row
            }
            label = others.get(category_key(label), label)
        self.answers.record(row, label)
        self.teach(row)

    def undo(self) -> int:
        """Take back the newest answer, correction or skip, and give its row."""
        row, _ = self.answers.history[-1]
        self.answers.record(row, None, undo=True)
        self.teach(row)
        return row

    def teach(self, row: int) -> None:
        """Tell the agent the newest answer about this row, or any that it cannot tell apart."""
        point = self._embedding.points([row])[0]
        self._keys[row] = bytes(point)
        said = [label for at, label in self.answers.history if self._keys.get(at) == bytes(point)]
        if labels := [label for label in said if label is not None]:
            self._apprentice.tell(point, labels[-1])
        else:
            (self._apprentice.skip if said else self._apprentice.forget)(point)

    def labelled(self, sheet: Sheet) -> dict[str, Any]:
        """Return the table's columns, and then each row's label, its source and uncertainty."""
        rows, guesses = np.arange(len(sheet.rows)), []
        for some in np.array_split(
            rows, len(rows) * self._embedding.features // _CELLS_AT_ONCE + 1
        ):
            guesses += self._apprentice.answer_all(self._embedding.points(some))
        sources = ["predicted" if self.answers.labels else ""] * len(rows)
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

    def _pass_settled_rows(self) -> None:
        """Go straight to the next row that is unlike all those answered or skipped."""
        settled, answers = {self._keys[row] for row in self.answers.given}, self.answers
        step = _CELLS_AT_ONCE // self._embedding.features + 1
        while len(rows := self._order[answers.position :][:step]):
            for point in self._embedding.points(rows):
                if bytes(point) not in settled:
                    return
                answers.position += 1
