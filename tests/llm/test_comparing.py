"""Which answers vote together."""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jaxstop as js
from jaxstop.features.math_answers import same_in_math

HALVES = ["7", "0.5", "7", "1/2", r"\frac{1}{2}"]


def leading_by_two(compare):
    params = {"thresholds": np.array([1.5])}
    return js.FittedPolicy(js.Threshold(), params, ("lead",), 9, compare=compare)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("0.5", r"\dfrac{1}{2}", True),
        ("1,000", "1000", True),
        ("1e3", "1000.0", True),
        ("2x+2", "2(x+1)", True),
        ("Yes", "yes", True),
        ("listen", "silent", False),
        ("0.0000001", "0.0000002", False),
        ("1/3", "1/2", False),
        ("9^{9^{9^9}}", "1", False),
    ],
)
def test_math_in_any_thread(first, second, same):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(same_in_math, first, second).result() == same
    assert same_in_math(second, first) == same


def test_forms_of_one_number_split_a_vote_only_as_text(caplog):
    assert js.traces_from_votes([HALVES], 1, [".5"], compare="math").reward[-1] == 1
    assert caplog.text == ""
    assert js.traces_from_votes([HALVES], 1, ["1/2"]).reward[-1] == 0
    assert "'1/2' and '0.5' are equal as numbers" in caplog.text


@pytest.mark.parametrize("compare", [str.lower, lambda a, b: a.lower() == b.lower()])
def test_a_function_is_used_alike_and_must_be_given_again(compare, tmp_path):
    traces = js.traces_from_votes([["b", "a", "A", "a"]] * 9, 1, ["A"] * 9, compare=compare)
    assert traces.reward[:4].tolist() == [0, 0, 1, 1]
    js.write_traces(traces, tmp_path / "t.csv")
    js.save_policy(js.fit(tmp_path / "t.csv", price=0.01, families=["fixed"]), tmp_path / "p.json")
    js.export_policy(fitted := js.load_policy(tmp_path / "p.json"), tmp_path / "p.py")
    for start in (fitted.start, runpy.run_path(tmp_path / "p.py")["start"]):
        with pytest.raises(ValueError, match="Give it again"):
            start()
        run = start(compare=compare)
        assert [run.should_stop_on_answer(x, 1) for x in "baA"] == [False, False, True]
        assert run.answer == "A"


def test_math_is_served_by_runs_batches_and_exports(tmp_path):
    js.export_policy(fitted := leading_by_two("math"), tmp_path / "p.py")
    runs, batch = (
        [fitted.start(), runpy.run_path(tmp_path / "p.py")["start"]()],
        fitted.start_batch(1),
    )
    for answer, stops in [("0.5", False), ("1/2", True)]:
        assert [run.should_stop_on_answer(answer, 1) for run in runs] == [stops] * 2
        assert batch.should_stop_on_answers([answer], 1).tolist() == [stops]


def test_only_a_policy_that_needs_math_verify_imports_it(tmp_path):
    js.export_policy(leading_by_two("text"), tmp_path / "p.py")
    assert "math_verify" not in (tmp_path / "p.py").read_text()
    for compare in ("text", "math"):
        js.save_policy(leading_by_two(compare), tmp_path / compare)
    script = (
        "import sys; sys.modules['math_verify'] = None; from jaxstop.runtime import load_policy\n"
        "print(load_policy('text').start().should_stop_on_answer('1/2', 1))\n"
        "load_policy('math').start()"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert result.stdout == b"False\n"
    assert b"jaxstop[math]" in result.stderr


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("junk", ["[invalid]", "I cannot tell"])
def test_one_answer_that_wins_many_questions_is_named(caplog, labelled, junk):
    answers = [[junk if x < 5 else x] * 2 + [x] for x in range(30)]
    js.traces_from_votes(answers, 1, range(30) if labelled else None)
    assert f"{junk!r} wins the vote on 5 of 30" in caplog.text


@pytest.mark.parametrize("truths", [None, list("ab") * 15])
def test_a_common_class_draws_no_warning(caplog, truths):
    js.traces_from_votes([[x] * 3 for x in "ab" * 15], 1, truths)
    assert caplog.text == ""


def test_without_truths_the_reward_is_agreement_and_the_report_says_so(tmp_path, cli):
    traces = js.traces_from_votes([list("abb"), list("aab"), [None] * 3] * 20, 1, None)
    assert traces.reward[:9].tolist() == [0, 0, 1, 1, 1, 1, 1, 1, 1]
    js.write_traces(traces, table := tmp_path / "t.csv")
    files = "--out", tmp_path / "p.json", "--report", tmp_path / "r.html"
    said = cli("fit", table, "--price=0.01", "--family=threshold", *files).out
    for text in (said, (tmp_path / "r.html").read_text()):
        assert "agreement with the full vote, not accuracy" in text
