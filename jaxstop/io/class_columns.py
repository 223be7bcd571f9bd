"""Reading and writing a trace table's `answer` and `truth`, from which a reward may follow."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxstop.io.formats.numbers import holds_numbers, look_missing, read_numbers
from jaxstop.io.formats.sheet import Sheet
from jaxstop.io.row_order import RowOrder
from jaxstop.traces.classes import Classes, labels_of, number_classes
from jaxstop.traces.table import Traces

CLASS_ROLES = ("answer", "truth")
ANSWER_PLACE = "answer_place"
"""The column that says where each answer is among its model's probabilities, from 0."""
_MOST_PLACES = 1_000_000


def read_classes(sheet: Sheet, rows: RowOrder) -> dict[str, Any]:
    """Read the `answer_codes`, `truth_codes` and `classes` of `Traces`, if there are answers."""
    if "answer" not in sheet.columns:
        return {}
    (answers, answer_of), (truths, truth_of) = (_distinct(sheet, role) for role in CLASS_ROLES)
    labels, answer_codes, truth_codes = number_classes(answers, truths)
    return {
        "answer_codes": answer_codes[answer_of][rows.order],
        "truth_codes": _one_truth_each(sheet, rows, truth_codes[truth_of]),
        "classes": Classes(labels, _labels_by_place(sheet, answer_codes[answer_of], labels)),
    }


def graded(sheet: Sheet, rows: RowOrder, found: dict[str, Any], stopped: Any) -> dict[str, Any]:
    """Add to what `read_classes` has `found` a reward of 1 wherever the answer is the truth.

    With no truths, the last stage's answer stands in. An instance that was `stopped` may lack
    either, and then has no reward.
    """
    ungraded = (truths := found["truth_codes"]) is None
    if ungraded:
        truths = np.where(stopped, np.nan, found["answer_codes"][np.cumsum(rows.lengths) - 1])
    else:
        unknown = np.zeros(len(rows.order), bool)
        unknown[rows.last_rows] = np.isnan(truths) & np.logical_not(stopped)
        sheet.refuse("truth", unknown, ". Fill it in, or leave the instance out.")
    reward = np.where(
        np.repeat(np.isnan(truths) & np.bool_(stopped), rows.lengths),
        np.nan,
        found["answer_codes"] == np.repeat(truths, rows.lengths),
    )
    return found | {"reward": reward, "classes": found["classes"]._replace(ungraded=ungraded)}


def class_columns(traces: Traces) -> dict[str, Any]:
    """Build the columns that save a log's answers and truths, if it has any."""
    if (codes := traces.answer_codes) is None:
        return {}
    if traces.classes is None:  # as text, which is no feature
        labels = [f"answer {x}" for x in range(int(np.nanmax(codes, initial=0)) + 1)]
        return {"answer": pa.array(labels_of(codes, labels), pa.string())}
    columns = {"answer": codes}
    if traces.truth_codes is not None:
        columns["truth"] = np.repeat(traces.truth_codes, traces.lengths)
    elif "answer" not in traces.feature_names:  # beside a truth, even an empty one, it is none
        columns["truth"] = codes * np.nan
    names = traces.classes.labels
    found = {role: pa.array(labels_of(x, names), pa.string()) for role, x in columns.items()}
    places = {label: place for place, label in enumerate(traces.classes.columns)}
    if any(label != str(place) for label, place in places.items()):
        own = [places.get(label or "") for label in labels_of(codes, names)]
        found[ANSWER_PLACE] = pa.array(own, pa.int64())
    return found


def _labels_by_place(sheet: Sheet, codes: np.ndarray, labels: tuple[str, ...]) -> tuple[str, ...]:
    """Read which class is at each place of a model's probabilities, or "" if none was answered."""
    if ANSWER_PLACE not in sheet.columns:
        return ()
    places = read_numbers(sheet, [], [ANSWER_PLACE])[ANSWER_PLACE]
    known = ~np.isnan(places + codes)
    wrong = known & ((places < 0) | (places % 1 != 0) | (places > _MOST_PLACES))
    sheet.refuse(ANSWER_PLACE, wrong, ". Give the answer's place among the classes, from 0.")
    at = dict(zip(places[known].astype(int).tolist(), labels_of(codes[known], labels), strict=True))
    return tuple(at.get(place) or "" for place in range(max(at, default=-1) + 1))


def _distinct(sheet: Sheet, column: str) -> tuple[list[str], NDArray[np.intp]]:
    """Return a column's distinct cells, and the index among them of each row's.

    In a column of numbers, "NA" is missing, and "1.00" or "1,0" is 1.
    """
    if column not in sheet.columns:
        return [""], np.zeros(len(sheet.rows), np.intp)
    encoded = sheet.text(column).dictionary_encode()
    cells = encoded.dictionary.to_pylist()
    if holds_numbers(sheet, column):
        whole = (re.sub(r"^(-?\d+)(\.0+|,00?)$", r"\1", cell) for cell in cells)
        gaps = look_missing(encoded.dictionary)
        cells = ["" if gap else cell for cell, gap in zip(whole, gaps, strict=True)]
    return cells, encoded.indices.to_numpy()


def _one_truth_each(
    sheet: Sheet, rows: RowOrder, codes: NDArray[np.float64]
) -> NDArray[np.float64] | None:
    """Give each instance's truth, which any of its rows may hold, or None if none has one."""
    if np.isnan(codes).all():
        return None
    truths = np.fmax.reduceat(codes[rows.order], np.flatnonzero(~rows.continues))
    differs = np.empty(len(codes), bool)
    differs[rows.order] = codes[rows.order] < np.repeat(truths, rows.lengths)
    advice = "Give each instance one right answer, or give the column to `ignore`."
    sheet.refuse("truth", differs, f", unlike on another row of this instance. {advice}")
    return truths
