"""Stopping a model's thinking, against a simulated server's own ledger."""

import asyncio
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers.billing_server import KEY, prompt, truth
from helpers.thinking_server import serving
from openai import AsyncOpenAI, OpenAI

import jaxstop as js
from jaxstop import llm
from jaxstop.llm.replies.thinking import _CLOSINGS, closing_of, last_opening, without_thinking
from jaxstop.traces.thinking import TO_THE_END, answer_features
from jaxstop.traces.waves import in_waves

PRICES = 1, 2, 0.1


def model(server, client=OpenAI, **options):
    client = client(base_url=server.url, api_key=KEY, max_retries=0)
    return llm.Model(client, "model", **{"answer": r"\d+", "prices": PRICES} | options)


def record(given, folder, count=12, **options):
    options = {"every": 20, "truths": list(map(truth, range(count))), **options}
    return llm.record_thinking(given, map(prompt, range(count)), folder / "calls.jsonl", **options)


def policy(waves, feature="run_length", above=1.5):
    params, evidence = {"thresholds": np.array([above])}, {"thinking": {}}
    evidence["longest"] = len(waves) + (sum(waves) < TO_THE_END)
    return js.FittedPolicy(
        js.Threshold(), params, (feature,), len(waves), {}, evidence, waves=waves
    )


@pytest.mark.parametrize(
    ("owner", "marks", "template_opens"),
    [
        ("llamacpp", ("<think>", "</think>"), True),
        ("vllm", ("<seed:think>", "</seed:think>"), False),
        ("sglang", ("<think>", "</think>"), False),
        ("sglang", ("", ""), False),
    ],
)
def test_a_recording_has_each_probes_answer_and_the_whole_bill(
    owner, marks, template_opens, tmp_path
):
    with serving(owner=owner, length=60, cache="everything") as server:
        server.marks, server.template_opens = marks, template_opens
        traces = record(model(server), tmp_path)
        assert traces.cost.sum() == pytest.approx(server.bill(PRICES))
        requests = len(server.requests)
        np.testing.assert_array_equal(record(model(server), tmp_path).cost, traces.cost)
        assert len(server.requests) == requests
    opening = bool(marks[0]) and not template_opens
    for question, first in enumerate(traces.starts):
        length, _, is_right = server.chain(question)
        assert traces.samples[traces.ends[question]] == length + opening + bool(marks[1]) + 3
        assert traces.reward[traces.ends[question]] == is_right
        answer, chance = server.answer(question, 20 - opening)
        assert traces.reward[first] == (answer == truth(question))
        assert traces.column("confidence")[first] == pytest.approx(chance)


SCHEDULES = [(TO_THE_END,), (40,), (20, 40, TO_THE_END - 60), (40, 20, 20, 40)]


@pytest.mark.parametrize("cache", ["", "prompts", "everything"])
@pytest.mark.parametrize("limit", [None, 70])
def test_fewer_probes_are_billed_and_seen_as_the_table_says(cache, limit, tmp_path):
    with serving(owner="vllm", length=70, cache=cache, settles=0.5) as server:
        traces = record(given := model(server, max_tokens=limit), tmp_path, 30)
        for waves in SCHEDULES:
            server.kept.clear()
            before, fitted = len(server.ledger), policy(waves)
            served = [llm.think(fitted, given, prompt(x)) for x in range(30)]
            assert sum(x.cost for x in served) == pytest.approx(server.bill(PRICES, before))
            predicted = fitted.replay(traces)
            assert [x.answer == truth(n) for n, x in enumerate(served)] == list(predicted.reward)
            np.testing.assert_allclose([x.cost for x in served], predicted.cost, rtol=0.02)
            joined = in_waves(traces, waves)
            for question, each in enumerate(served):
                rows = pd.DataFrame(each.rows(0))[list(traces.feature_names)].astype(float)
                expected = joined.features[joined.starts[question] :][: len(rows)]
                np.testing.assert_allclose(rows, expected, atol=1e-9)


def test_the_features_of_answers_by_hand():
    codes, stage = np.array([0, 0, np.nan, 0, 1, 1, 1, 1, 1]), np.r_[0:7, 0:2]
    found = answer_features(codes, 10 * (stage + 1), stage)
    assert found["run_length"].tolist() == [1, 2, 0, 1, 1, 2, 3, 1, 2]
    assert found["settled_tokens"].tolist() == [0, 10, 0, 0, 0, 10, 20, 0, 10]
    assert found["n_changes"].tolist() == [0, 0, 0, 1, 2, 2, 2, 0, 0]
    np.testing.assert_allclose(found["answer_share"], [1, 1, 0, 3 / 4, 1 / 5, 2 / 6, 3 / 7, 1, 1])


@pytest.mark.parametrize("opening", [*_CLOSINGS, "<think>", "<seed:think>"])
def test_a_probe_closes_each_models_thinking(opening):
    assert last_opening(f"{opening} so") == opening
    assert without_thinking(f"{opening} so{closing_of(opening)} 7").strip() == "7"


def test_a_policy_saves_and_is_served_checked_and_fitted_again(tmp_path, cli):
    with serving(length=100, cache="everything") as server:
        traces = record(given := model(server, prices=(1, 1)), tmp_path, 200, every=20)
        js.write_traces(traces, tmp_path / "chains.csv")
        flags = "--max-drop", 0.1, "--out", tmp_path / "p.json", "--report", tmp_path / "p.html"
        assert "one plain request" in cli("fit", tmp_path / "chains.csv", *flags).out
        fitted, rng, rows = js.load_policy(tmp_path / "p.json"), np.random.default_rng(0), []
        assert (fitted.evidence["certified"], fitted.in_words()[:11]) == (True, "Probe after")
        assert fitted.evidence["saving"]["value"] > 0.25
        for question in range(200, 400):
            served = llm.think(fitted, given, prompt(question), audit=0.3, rng=rng)
            rows += served.rows(question, [x == truth(question) for x in served.answers])
    assert set(served.thinking.split()) == {"hm"}
    log = js.read_traces(pd.DataFrame(rows))
    assert [check.name for check in js.check_drift(fitted, log) if check.moved] == []
    again = js.fit(log, price=1e-3)
    assert (again.kind, again.evidence["cut_short"]) == ("think", False)
    plain = fitted.evidence["all_stages"]["cost"]
    assert again.evidence["all_stages"]["cost"] == pytest.approx(plain, rel=0.15)


def test_where_probes_do_not_pay_the_policy_is_a_plain_request(tmp_path):
    with serving(length=60, settles=0.9) as server:
        fitted = js.fit(record(model(server), tmp_path, 100), price=1e-4)
        server.length, before = 600, len(server.requests)  # far past any that it has seen
        served = llm.think(fitted, model(server), prompt(500))
    assert (fitted.waves, len(server.requests) - before) == ((TO_THE_END,), 1)
    assert served.completion_tokens == server.chain(500)[0] + 5


def test_without_truths_the_reward_is_agreement_and_repeats_are_one_group(tmp_path):
    with serving(length=40, settles=0.8) as server:
        traces = llm.record_thinking(model(server), map(prompt, [3, 8, 3]), tmp_path / "a", every=8)
    assert traces.reward[traces.ends].all()
    assert not traces.reward.all()
    assert traces.groups[0] == traces.groups[2] != traces.groups[1]


def test_a_recording_that_reaches_its_cap_goes_on_where_it_was(tmp_path):
    with serving(owner="vllm", length=60) as server:
        part = record(model(server), tmp_path, max_cost=3000, concurrency=1)
        assert 3000 <= server.bill(PRICES) < 3300
        whole = record(model(server), tmp_path)
        assert len(part.lengths) < len(whole.lengths) == 12
        assert whole.cost.sum() == pytest.approx(server.bill(PRICES))
        with pytest.raises(js.InputError, match="every 20 tokens"):
            record(model(server), tmp_path, every=10)


@pytest.mark.parametrize(("status", "requests"), [(200, 2), (400, 1)])
def test_a_server_that_cannot_continue_is_told_apart_at_once(status, requests, tmp_path):
    with serving(owner="openai") as server:
        server.marks, server.status = ("", ""), lambda _: status
        server.error = "Unrecognized request argument supplied: continue_final_message"
        with pytest.raises(js.InputError, match=r"cannot continue a reply.*record_votes") as error:
            record(model(server), tmp_path, concurrency=1)
        assert (len(server.requests), KEY in str(error.value)) == (requests, False)
        with pytest.raises(js.InputError, match="cannot continue a reply"):
            llm.think(policy((40,)), model(server), prompt(0))


def test_thinking_that_a_server_gives_apart_is_continued_too(tmp_path):
    def apart(body):
        message = body["choices"][0]["message"]
        if "hm" in message["content"] or "</think>" in message["content"]:
            thinking, _, said = message["content"].replace("<think>", "").partition("</think>")
            message |= {"reasoning_content": thinking, "content": said}
        return body

    with serving(length=60) as server:
        expected = record(model(server), tmp_path)
        server.alter = apart
        (tmp_path / "calls.jsonl").unlink()
        np.testing.assert_array_equal(record(model(server), tmp_path).reward, expected.reward)


@pytest.mark.parametrize("failing", [2, 3])
def test_a_failed_call_resumes_with_nothing_paid_twice(failing):
    fitted = policy((20, 20, 20), above=9)
    with serving(owner="llamacpp") as server:
        whole = asyncio.run(llm.athink(fitted, model(server, AsyncOpenAI), prompt(1)))
        server.status = lambda number: 500 if number == 6 + failing else 200
        with pytest.raises(llm.CallFailed) as failure:
            llm.think(fitted, model(server), prompt(1))
        served = failure.value.served.resume()
    assert (served.answer, served.cost, served.thinking) == (
        whole.answer,
        whole.cost,
        whole.thinking,
    )
    assert server.bill(PRICES) == pytest.approx(2 * whole.cost)


def test_serving_loads_no_jax_and_refuses_another_kind_of_policy(tmp_path):
    js.save_policy(policy((20, 20)), tmp_path / "p.json")
    with serving() as server:
        program = (
            "import sys, openai; from jaxstop import llm, runtime;"
            f"model = llm.Model(openai.OpenAI(base_url='{server.url}', api_key='k'), 'model');"
            "assert llm.think(runtime.load_policy(sys.argv[1]), model, 'question 1').answer;"
            "assert 'jax' not in sys.modules"
        )
        subprocess.run([sys.executable, "-c", program, tmp_path / "p.json"], check=True)
        with pytest.raises(js.InputError, match="A vote needs"):
            llm.vote(policy((20,)), model(server), "question 1")


def test_a_server_that_repeats_the_reply_so_far_gives_the_same_table(tmp_path):
    def echo(body):
        if (last := server.requests[-1]["messages"][-1])["role"] == "assistant":
            message = body["choices"][0]["message"]
            message["content"] = last["content"] + message["content"]
        return body

    with serving(length=60) as server:
        expected = record(model(server), tmp_path, concurrency=1)
        server.alter = echo
        (tmp_path / "calls.jsonl").unlink()
        found = record(model(server), tmp_path, concurrency=1)
    np.testing.assert_array_equal([found.reward, found.cost], [expected.reward, expected.cost])


def test_a_chain_that_fills_the_context_ends_there_and_is_not_left_out(tmp_path):
    with serving(owner="vllm", length=60) as server:
        is_long = lambda: len(server.requests[-1]["prompt"].split()) > 100  # noqa: E731
        server.status = lambda _: 400 if is_long() else 200
        server.error = "This model's maximum context length is 100 tokens."
        traces = record(model(server), tmp_path)
        assert traces.cost.sum() == pytest.approx(server.bill(PRICES))
    has_no_answer = traces.column("no_answer")[traces.ends]
    assert (len(has_no_answer), 0 < has_no_answer.mean() < 1) == (12, True)


def served_log(fitted, given, questions, audit):
    served = {x: llm.think(fitted, given, prompt(x), audit=audit) for x in questions}
    rewards = {x: [y == truth(x) for y in each.answers] for x, each in served.items()}
    return pd.DataFrame([row for x, each in served.items() for row in each.rows(x, rewards[x])])


def test_a_chain_that_was_not_probed_is_not_credited_with_its_answer_at_a_cap(tmp_path):
    with serving(length=100, settles=0.8, cache="everything") as server:
        js.write_traces(record(given := model(server), tmp_path, 30), tmp_path / "probed.csv")
        plain = served_log(policy((TO_THE_END,)), given, range(100, 300), audit=1)
    with pytest.raises(js.InputError, match="cannot be split"):
        policy((40,)).replay(js.read_traces(plain))
    mixed = pd.concat([pd.read_csv(tmp_path / "probed.csv"), plain], join="inner")
    assert js.fit(js.read_traces(mixed), max_drop=0.1).waves == (TO_THE_END,)


def test_a_fit_on_capped_chains_keeps_the_cap_that_its_bill_came_from():
    with serving(length=100, cache="everything") as server:
        log = js.read_traces(served_log(policy((60,)), model(server), range(60), audit=0))
    assert js.fit(log, price=1e-3).waves == (60,)


def test_a_chain_ends_whole_though_its_max_tokens_would_not_fit_the_context(tmp_path):
    def status(_):
        request = server.requests[-1]
        return 400 if len(request["prompt"].split()) + (request["max_tokens"] or 0) > 500 else 200

    with serving(owner="vllm", length=60) as server:
        expected = record(model(server), tmp_path)
        (tmp_path / "calls.jsonl").unlink()
        server.status, server.error = status, "This model's maximum context length is 500 tokens."
        found = record(given := model(server, max_tokens=500), tmp_path, concurrency=1)
        answer = llm.think(policy((TO_THE_END,)), given, prompt(3)).answer
    np.testing.assert_array_equal([found.reward, found.cost], [expected.reward, expected.cost])
    assert answer == server.answer(3, TO_THE_END)[0]


def test_one_refused_prompt_does_not_condemn_the_server():
    with serving() as server:
        server.status, given = lambda number: 400 if number == 1 else 200, model(server)
        with pytest.raises(llm.CallFailed):
            llm.think(policy((40,)), given, prompt(0))
        assert llm.think(policy((40,)), given, prompt(1)).answer == server.answer(1, 39)[0]


def test_an_answer_function_that_raises_loses_no_response(tmp_path):
    with serving(length=40) as server:
        with pytest.raises(Exception, match="division by zero"):
            record(model(server, answer=lambda _: 1 / 0), tmp_path)
        assert record(model(server), tmp_path).cost.sum() == pytest.approx(server.bill(PRICES))


def test_a_probes_answer_may_follow_a_colon_and_a_blank_line():
    def colon(body):
        if "final answer is" in server.requests[-1]["prompt"]:
            body["choices"][0]["text"] = ":\n\n" + body["choices"][0]["text"]
        return body

    with serving(owner="vllm") as server:
        server.alter = colon
        assert llm.think(policy((40,)), model(server), prompt(1)).answer == server.answer(1, 39)[0]


def test_columns_of_thinking_that_lost_their_underscores_are_not_read_as_features():
    with serving() as server:
        log = served_log(policy((20, 20)), model(server), range(3), audit=1)
    renamed = log.rename(columns=lambda x: x.replace("_", " ").title() if "think" in x else x)
    with pytest.raises(js.InputError, match="with underscores"):
        js.read_traces(renamed)
