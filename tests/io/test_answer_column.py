"""A table of right answers, as spreadsheets save one."""

import json

import pytest

import jaxstop as js

ANSWERS = ["1200", "0.5", "-3", "1500.25", "12,000"]


@pytest.fixture
def truths(tmp_path):
    def truths(cells, answers=ANSWERS, delimiter=",", title=""):
        samples = [
            {"question": f"q{n}", "answers": ["1", answer], "tokens": [1, 1]}
            for n, answer in enumerate(answers)
        ]
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, samples)))
        rows = [f"id{delimiter}truth", *(f'q{n}{delimiter}"{x}"' for n, x in enumerate(cells))]
        (tmp_path / "truths.csv").write_text(title + "\n".join(rows), encoding="utf-8")
        return js.read_votes(tmp_path / "log.jsonl", truths=tmp_path / "truths.csv").truths

    return truths


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1200.0", "0.50", "-3.0", "1500.25", "12000.0"], ","),
        (["1.2E+03", "5e-01", "-3e0", "1.50025e3", "1.2e4"], ","),
        (["1,200", ".5", "−3", "1,500.25", "12,000"], ","),
        (["1.200", "0,5", "-3", "1.500,25", "12.000"], ";"),
        (["1\xa0200", "0,5", "-3", "1\xa0500,25", "12\xa0000"], ","),
        (["１２００", "０．５", "-3", "1500.25", "12000"], "\t"),
    ],
)
def test_a_number_is_the_answer_that_has_its_value(truths, cells, delimiter):
    assert truths(cells, delimiter=delimiter) == ANSWERS


def test_what_only_looks_like_the_same_number_stays_apart(truths):
    cells = ["0101", "1,2", "9007199254740993", "(3)", "n/a", "1,200", "x"]
    answers = ["101", "1.2", "9007199254740992", "-3", "2", "1.2", "x"]
    assert truths(cells, answers) == [*cells[:5], "1200", "x"]


def test_an_accent_may_be_encoded_either_way(truths):
    assert truths(["Zoe\u0308", "b"], ["Zoë", "a"]) == ["Zoë", "b"]


def test_a_gap_among_numbers_is_no_right_answer(truths):
    assert truths(["NaN", "0.5", "#N/A", "None", "12000"]) == ["0.5", "None", "12,000"]


def test_the_header_is_known_by_its_names(truths):
    assert truths(ANSWERS, title="Details,Values\n") == ANSWERS


@pytest.mark.parametrize(
    ("cell", "delimiter", "message"),
    [("(3)", ",", "may be negative"), ("#DIV/0!", ",", "formula"), ("1.200", ";", "thousands")],
)
def test_a_doubtful_right_answer_is_refused(truths, cell, delimiter, message):
    with pytest.raises(js.InputError, match=f"row 3: truth is .*{message}"):
        truths(["7", cell], ["7", "8"], delimiter)
