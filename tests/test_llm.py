"""Recording and serving through the real SDK, against a local server's own ledger."""

import asyncio
import json
import traceback

import numpy as np
import pytest
from helpers.billing_server import KEY, prompt, serving, truth
from openai import AsyncOpenAI, OpenAI

import jaxstop as js
from jaxstop import llm

PRICES = (1, 4)
TWO_WAVES = js.FittedPolicy(
    js.Threshold(), {"thresholds": np.array([9.0])}, ("lead",), 2, waves=(2, 3)
)


@pytest.fixture
def server():
    with serving(reply_tokens=20) as running:
        yield running


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.jsonl"


def model(server, name="small", client=OpenAI, retries=0, **options):
    client = client(base_url=server.url, api_key=KEY, max_retries=retries)
    return llm.Model(client, name, **{"answer": r"\d+", "prices": PRICES, **options})


def record(server, path, count, asked=None, **options):
    prompts, truths = (list(map(each, range(count))) for each in (prompt, truth))
    return llm.record_votes(
        asked or model(server), prompts, path, samples=6, truths=truths, **options
    )


@pytest.mark.parametrize("ignores_n", [False, True])
def test_the_bill_is_the_evidence_and_below_one_request(server, path, ignores_n):
    server.ignores_n = ignores_n
    policy = js.fit(record(server, path, 300), max_drop=0.05, families=["threshold"])
    assert policy.evidence["all_stages"]["cost"] == pytest.approx(server.bill(PRICES) / 300)
    before, asked = len(server.ledger), model(server)
    served = [llm.vote(policy, asked, prompt(x)) for x in range(1000, 1300)]
    assert sum(each.cost for each in served) == server.bill(PRICES, before)
    assert sum(each.prompt_tokens for each in served) == server.bill((1, 0), before)
    bill = server.bill(PRICES, before) / 300
    assert bill == pytest.approx(policy.evidence["held_out"]["cost"], rel=0.1)
    assert bill < 0.9 * policy.evidence["all_stages"]["cost"]
    assert sum(row["cost"] for row in served[0].rows("q")) == served[0].cost


def test_a_recording_is_capped_resumed_and_read_anew_for_nothing(server, path):
    few = record(server, path, 40, max_cost=5000, concurrency=2)
    assert 5000 <= server.bill(PRICES) < 5000 + 2 * 700
    assert len(few.lengths) == len(server.ledger)
    server.status = lambda number: 500 if number % 5 == 0 else 200
    assert len(record(server, path, 40, model(server, client=AsyncOpenAI)).lengths) < 40
    server.status = lambda number: 200
    whole = record(server, path, 40, model(server, prices=(1, 1)))
    assert len(server.ledger) == 40
    assert whole.spent_at_once[whole.ends].sum() == pytest.approx(server.bill())


def test_prompts_that_failed_do_not_hold_up_the_rest(server, path):
    server.status = lambda number: 400
    with pytest.raises(js.InputError):
        record(server, path, 30, concurrency=1)
    server.status = lambda number: 400 if number > 30 else 200
    assert len(record(server, path, 30, concurrency=1).lengths) == 10
    assert [x["messages"][0]["content"] for x in server.requests[20:30]] == [
        *map(prompt, range(20, 30))
    ]


def test_an_unreadable_response_is_saved_and_asked_for_again(server, path):
    server.alter = lambda body: (
        body | {"usage": None, "id": "odd"} if len(server.requests) == 2 else body
    )
    assert len(record(server, path, 4, concurrency=1).lengths) == 3
    assert '"odd"' in path.read_text()
    assert len(record(server, path, 4).lengths) == 4


def test_samples_can_be_added_to_a_recording_or_left_out(server, path):
    for samples, requests in [(4, 1), (2, 1), (7, 2)]:
        traces = llm.record_votes(model(server), [prompt(0)], path, samples=samples)
        assert (traces.lengths.tolist(), len(server.requests)) == ([samples], requests)
    assert server.requests[-1]["n"] == 3


def test_a_refused_key_ends_a_recording_soon_and_is_written_nowhere(server, path):
    server.status = lambda number: 401
    with pytest.raises(js.InputError, match=r"Refused \[key\]") as recording:
        record(server, path, 500)
    assert len(server.requests) < 40
    with pytest.raises(llm.CallFailed) as voting:
        llm.vote(TWO_WAVES, model(server), prompt(0))
    printed = [line for x in (recording, voting) for line in traceback.format_exception(x.value)]
    assert KEY not in "".join([path.read_text(), *printed])


def test_a_failed_call_keeps_what_was_paid_for_and_resumes(server):
    server.status = lambda number: {1: 429, 3: 500, 4: 500}.get(number, 200)
    with pytest.raises(llm.CallFailed) as failure:
        llm.vote(TWO_WAVES, model(server, retries=1, seed=7), prompt(3))
    served = failure.value.served
    assert (served.cost, served.answer) == (server.bill(PRICES), truth(3))
    assert served.resume().cost == server.bill(PRICES)
    assert [(x["n"], x["seed"]) for x in server.requests] == [(2, 7)] * 2 + [(3, 9)] * 3


@pytest.mark.parametrize("supports_n", [True, False])
def test_a_server_with_no_n_is_asked_until_the_wave_is_full(server, supports_n):
    server.ignores_n = True
    served = llm.vote(TWO_WAVES, model(server, supports_n=supports_n), prompt(0))
    assert (len(served.responses), len(served.rows(0))) == (5, 2)
    assert any("n" in request for request in server.requests) == supports_n


@pytest.mark.parametrize(
    "choice",
    [
        {"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"},
        {"message": {"content": "1"}, "finish_reason": "content_filter"},
        {"message": {"content": "Step 1"}, "finish_reason": "length"},
    ],
)
def test_refusals_and_cut_off_replies_are_paid_for_and_cast_no_vote(server, choice):
    server.alter = lambda body: body | {"choices": [choice] * len(body["choices"])}
    served = llm.vote(TWO_WAVES, model(server), prompt(0))
    assert (served.answer, served.cost) == (None, server.bill(PRICES))


def test_a_response_with_no_usage_is_kept_and_named(server):
    server.alter = lambda body: body | {"usage": None}
    with pytest.raises(llm.CallFailed, match="cost is unknown") as failure:
        llm.vote(TWO_WAVES, model(server), prompt(0))
    assert len(failure.value.served.responses) == 1


def test_async_votes(server):
    async def main():
        asked = model(server, client=AsyncOpenAI)
        return await asyncio.gather(*(llm.avote(TWO_WAVES, asked, prompt(x)) for x in range(9)))

    assert sum(each.cost for each in asyncio.run(main())) == server.bill(PRICES)
    with pytest.raises(js.InputError, match="avote"):
        llm.vote(TWO_WAVES, model(server, client=AsyncOpenAI), prompt(0))


@pytest.mark.parametrize("route", [False, True])
def test_a_cascade_or_a_router_bills_as_its_evidence_and_logs_a_table(server, path, route):
    def models(client):
        small = model(server, client=client, logprobs=True, top_logprobs=2)
        return [small, model(server, "large", client, prices=(10, 40))]

    prompts, truths = (list(map(each, range(300))) for each in (prompt, truth))
    traces = llm.record_models(asked := models(OpenAI), prompts, path, truths=truths)
    families = None if route else ["threshold"]
    policy = js.fit(traces, price=2e-4, route=route, families=families)
    served = [llm.cascade(policy, asked, each) for each in prompts]
    assert {len(each.responses) for each in served} == {1, 2}
    assert np.mean([x.cost for x in served]) == pytest.approx(
        js.evaluate(policy, traces).cost, rel=0.1
    )
    assert np.equal([x.answer for x in served], truths).mean() > traces.reward[::2].mean()

    async def audited():
        asked = models(AsyncOpenAI)
        return [await llm.acascade(policy, asked, each, audit=1) for each in prompts[:20]]

    rows = [
        row
        for index, each in enumerate(asyncio.run(audited()))
        for row in each.rows(index, [answer == truths[index] for answer in each.answers])
    ]
    path.write_text("\n".join(json.dumps(row, allow_nan=False) for row in rows))
    assert js.read_traces(path).lengths.tolist() == [2] * 20


def test_record_saves_an_sdk_response_whole_and_gives_it_back(server, path):
    client = OpenAI(base_url=server.url, api_key=KEY)

    def ask(text, previous):
        return client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": text}]
        )

    js.record([ask], [prompt(1)], path, reward=lambda *_: 0)
    options = {"cost": lambda response: response.usage.total_tokens, "regrade": True}
    traces = js.record([ask], [prompt(1)], path, reward=lambda *_: 0, **options)
    assert traces.cost.tolist() == [server.bill()]
