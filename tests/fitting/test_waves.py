"""Votes in waves, against a bill that is added up request by request."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstop as js
from jaxstop.traces.waves import in_waves

SAMPLES = 8


def questions(count, tokens, seed=0):
    """Answers, of which 0 is right, and their tokens."""
    rng = np.random.default_rng(seed)
    wrong = rng.random((count, SAMPLES)) > rng.beta(2.2, 0.6, (count, 1))
    return wrong * rng.integers(1, 4, wrong.shape), rng.integers(1, 2 * tokens, wrong.shape)


def table(count, tokens, prompt, seed=0, **options):
    return js.traces_from_votes(
        *questions(count, tokens, seed), [0] * count, request_cost=prompt, **options
    )


def served(start, answers, tokens, prompt, **options):
    """The run, and its bill."""
    run, taken, bill = start(**options), 0, 0
    while wanted := run.next_samples:
        wave = slice(taken, taken := taken + wanted)
        bill += (cost := prompt + tokens[wave].sum())
        run.should_stop_on_wave(answers[wave], cost, request_cost=prompt)
    return run, bill


@pytest.fixture(scope="module")
def fitted():
    return js.fit(table(600, 100, 200), price=1e-4)


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), st.integers(0, 99))
def test_joining_samples_gives_the_table_that_those_waves_would(waves, seed):
    answers, tokens = (
        [row[: 3 + x % 7] for x, row in enumerate(np.tile(each, 2))]
        for each in questions(7, 9, seed)
    )
    every = [*waves, 9 - sum(waves)][: len(waves) + (sum(waves) < 9)]
    single, direct = (
        js.traces_from_votes(answers, tokens, [0] * 7, request_cost=range(7), waves=x)
        for x in (None, every)
    )
    joined = in_waves(single, waves)
    for name in ("features", "cost", "reward", "lengths", "samples"):
        np.testing.assert_allclose(getattr(joined, name), getattr(direct, name))


def test_the_evidence_is_the_bill_in_every_form(fitted, tmp_path):
    js.save_policy(fitted, tmp_path / "p.json")
    js.export_policy(fitted, tmp_path / "p.py")
    answers, tokens = questions(1500, 100, seed=1)
    replayed = js.evaluate(fitted, table(1500, 100, 200, seed=1))
    for start in (
        js.load_policy(tmp_path / "p.json").start,
        runpy.run_path(tmp_path / "p.py")["start"],
    ):
        runs, bills = zip(
            *(served(start, *each, 200) for each in zip(answers, tokens, strict=True)), strict=True
        )
        assert np.mean(bills) == pytest.approx(replayed.cost)
        assert np.mean([run.answer == 0 for run in runs]) == pytest.approx(replayed.reward)
    batch, taken = fitted.start_batch(1500), 0
    while wanted := batch.next_samples:
        wave = batch.running, slice(taken, taken := taken + wanted)
        batch.should_stop_on_waves(answers[wave], 200 + tokens[wave].sum(axis=1))
    assert batch.cost.tolist() == list(bills)
    assert len(fitted.waves) > 1
    assert np.mean(bills) == pytest.approx(fitted.evidence["held_out"]["cost"], rel=0.05)
    one_request = 200 + questions(600, 100)[1].sum(axis=1).mean()
    assert fitted.evidence["all_stages"]["cost"] == pytest.approx(one_request)


@pytest.mark.parametrize("waves", [None, [2, 6]])
@pytest.mark.parametrize("goal", [{"price": 1e-5}, {"max_drop": 0.03}, {"max_drop": 1e-4}])
def test_where_waves_do_not_pay_the_policy_is_one_request(waves, goal):
    policy = js.fit(table(500, 1, 600, waves=waves), families=["threshold"], **goal)
    assert policy.in_words() == f"Ask for {policy.start().next_samples} samples in one request."
    assert policy.evidence["held_out"]["cost"] <= 600 + SAMPLES


def test_round_trips_are_limited_and_the_report_names_the_rival(tmp_path, cli):
    js.write_traces(table(900, 100, 10), log := tmp_path / "t.parquet")
    files = "--out", (out := tmp_path / "p.json"), "--report", tmp_path / "r.html"
    said = cli("fit", log, "--max-drop=0.03", "--round-trips=2", *files).out
    assert len(js.load_policy(out).waves) == 2
    for text in (said, (tmp_path / "r.html").read_text()):
        assert "of the cost of one request for all 8 samples" in text
        assert "Certified" in text
    assert cli("evaluate", out, log, "--json").json["moved"] is False


def test_given_waves_are_kept_by_every_family():
    policy = js.fit(table(300, 100, 10, waves=[3, 5]), price=2e-5)
    assert policy.waves == (3, 5)
    assert "logistic" in policy.evidence["rivals"]
    with pytest.raises(js.InputError, match="cannot be split"):
        js.evaluate(policy, table(9, 100, 10, waves=[4, 4]))


def test_a_short_wave_stays_open_and_a_long_one_is_refused(fitted):
    run, first = fitted.start(), fitted.waves[0]
    with pytest.raises(js.InputError, match=f"room for {first}"):
        run.should_stop_on_wave([0] * 9, 1)
    for left in range(first, 0, -1):
        assert (run.next_samples, run.stages) == (left, 0)
        run.should_stop_on_answer(0, 10)
    assert (run.stages, run.cost, run.answer) == (1, 10 * first, 0)


def test_an_audited_log_is_fitted_again_in_the_same_waves(fitted):
    rng, rows = np.random.default_rng(0), []
    for index, each in enumerate(zip(*questions(900, 100, seed=2), strict=True)):
        run, _ = served(fitted.start, *each, 200, audit=0.5, rng=rng)
        rows += run.rows(index, [answer == 0 for answer in run.answers])
    log = js.read_traces({name: [row[name] for row in rows] for name in rows[0]})
    assert not any(check.moved for check in js.check_drift(fitted, log))
    again = js.fit(log, price=1e-4, families=["threshold"])
    assert again.waves[0] == fitted.waves[0]
    assert again.evidence["all_stages"]["cost"] == pytest.approx(200 + 100 * SAMPLES, rel=0.03)


def test_a_version_5_file_opens_whole():
    policy = js.load_policy(Path(__file__).parents[1] / "runtime" / "policy-v5.json")
    run = policy.start()
    assert not run.should_stop_on_wave(["1", "2", "0.5", "7"], 304)
    assert run.next_samples == 12
    assert policy.start().should_stop_on_wave(["0.5", "1/2", "0.50", "7"], 304)
