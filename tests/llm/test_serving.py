"""Recording and serving through the real SDK, against a local server's own ledger."""

import asyncio
import json
import re
import threading
import traceback

import numpy as np
import pytest
from helpers.billing_server import KEY, prompt, serving, truth
from openai import AsyncOpenAI, OpenAI

import jaxstop as js
from jaxstop import llm
from jaxstop.traces.requests import spent_at_once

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


SERVERS = {
    "gives n": {},
    "ignores n": {"cap": 1},
    "caps n": {"cap": 4},
    "refuses n": {"cap": 1, "refusal": (400, "anthropic does not support parameters: ['n']")},
    "refuses many, in its own words": {"cap": 3, "refusal": (422, "Bad request")},
    "fails on n": {"cap": 1, "refusal": (500, "Only one completion choice is allowed")},
    "counts one choice": {"counts_one_choice": True},
    "caches prompts": {"caches": True},
}


@pytest.mark.parametrize("kind", SERVERS)
def test_the_bill_is_the_evidence_and_below_one_request(server, path, kind):
    vars(server).update(SERVERS[kind])
    prices = (*PRICES, 0.1) if server.caches else PRICES
    traces = record(server, path, 200, model(server, prices=prices), orders=2)
    js.write_traces(traces, path.with_suffix(".csv"))
    policy = js.fit(path.with_suffix(".csv"), price=2e-4, families=["threshold"], folds=2)
    assert len(server.requests) - len(server.ledger) <= 4  # the refusals
    if kind == "counts one choice":  # the first request asked for six, before that was known
        server.ledger[0] = (6 * server.ledger[0][0], *server.ledger[0][1:])
    spared = 0.1 * np.mean([row[2] for row in server.ledger]) * 2 + server.caches
    assert policy.evidence["all_stages"]["cost"] == pytest.approx(
        server.bill(prices) / 200 - spared
    )

    before, requests, asked = len(server.ledger), len(server.requests), model(server, prices=prices)
    served = [llm.vote(policy, asked, prompt(x), audit=0.2) for x in range(1000, 1200)]
    assert len(server.requests) - requests == len(server.ledger) - before
    assert sum(each.cost for each in served) == pytest.approx(server.bill(prices, before))
    assert sum(each.prompt_tokens for each in served) == server.bill((1, 0), before)
    bill = np.mean([each.cost for each in served if not each.audited])
    assert bill == pytest.approx(policy.evidence["in_sample"]["cost"], rel=0.15)
    assert bill < 0.9 * policy.evidence["all_stages"]["cost"]

    rows = [row for x, one in enumerate(served) for row in one.rows(x, [1] * len(one.answers))]
    log = js.read_traces({name: [row[name] for row in rows] for name in rows[0]})
    assert log.cost.sum() == pytest.approx(server.bill(prices, before))
    at_once = spent_at_once(log)[log.ends][~log.stopped].mean()
    assert at_once == pytest.approx(policy.evidence["all_stages"]["cost"], rel=0.05)


def test_a_cap_is_read_again_from_a_recording(server, path):
    server.cap = 2
    first = record(server, path, 5)
    assert record(server, path, 5).voting.request_cap == 2
    path.write_text(path.read_text().replace('"cap"', '"as if unsaid"'))
    assert record(server, path, 5).voting == first.voting
    assert spent_at_once(first)[first.ends].sum() == pytest.approx(server.bill(PRICES))


def test_a_request_that_is_bad_for_another_reason_caps_nothing(server, path):
    server.status = lambda number: 400 if number <= 4 else 200
    assert record(server, path, 3, concurrency=1).voting.request_cap is None
    assert [x.get("n") for x in server.requests] == [6, 3, 2, None, 6, 6]


def test_one_chance_failure_or_filtered_choice_or_doubling_of_samples_is_no_cap(server, path):
    server.status = lambda number: 400 if number == 1 else 200
    assert record(server, path, 3).voting.request_cap is None
    path.unlink()
    first = len(server.requests) + 1
    server.alter = lambda body: body | {"choices": body["choices"][len(server.requests) == first :]}
    assert record(server, path, 3).voting.request_cap is None
    path.unlink()
    for samples in (4, 8, 8):
        traces = llm.record_votes(model(server), [prompt(0)], path, samples=samples)
        path.write_text(path.read_text().replace('"cap"', '"as if unsaid"'))
    assert traces.voting.request_cap is None


def test_a_gateway_that_gives_up_counts_against_max_cost_with_each_retry(server, path):
    server.status = lambda number: 504
    with pytest.raises(js.InputError):
        record(
            server, path, 50, model(server, retries=1, max_tokens=20), max_cost=2000, concurrency=1
        )
    assert len(server.requests) == 4  # each of about 500


def test_a_count_of_no_tokens_fails_but_a_recording_that_has_one_opens(server, path):
    record(server, path, 2)
    path.write_text(
        re.sub(r'"(completion|total)_tokens": ?\d+', r'"\1_tokens": 0', path.read_text())
    )
    assert len(record(server, path, 2).lengths) == 2
    server.alter = lambda body: body | {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    with pytest.raises(llm.CallFailed, match="cost is unknown"):
        llm.vote(TWO_WAVES, model(server), prompt(0))


def test_a_limit_on_tokens_that_is_ignored_is_sent_by_its_older_name(server):
    llm.vote(TWO_WAVES, model(server, max_completion_tokens=5), prompt(0))
    assert [x.get("max_tokens") for x in server.requests] == [None, 5]
    llm.vote(TWO_WAVES, model(server, max_completion_tokens=50), prompt(0))
    assert server.requests[-1]["max_completion_tokens"] == 50


@pytest.mark.parametrize(
    ("seed", "sent"), [(-1, [-1, -1]), (2**32 - 1, [2**32 - 1] * 2), (0, [0, 2]), (-3, [-3, -5])]
)
def test_a_seed_that_means_random_is_left_as_it_is(server, seed, sent):
    llm.vote(TWO_WAVES, model(server, seed=seed), prompt(0))
    llm.vote(TWO_WAVES, model(server, extra_body={"seed": seed}), prompt(0))
    assert [x["seed"] for x in server.requests] == sent * 2


@pytest.mark.parametrize("damage", [{"choices": []}, {"choices": None}, {"usage": None}])
def test_responses_that_are_paid_for_and_then_fail_count_against_max_cost(server, path, damage):
    server.alter = lambda body: body | damage
    for _ in range(2):
        with pytest.raises(js.InputError):
            record(server, path, 50, max_cost=2000, concurrency=1)
        assert 1500 < server.bill(PRICES) < 3300
    before = len(server.ledger)
    with pytest.raises(llm.CallFailed) as failure:
        llm.vote(TWO_WAVES, model(server), prompt(0))
    is_exact = "usage" not in damage
    assert failure.value.served.cost == pytest.approx(
        server.bill(PRICES, before), rel=0 if is_exact else 0.3
    )


@pytest.mark.parametrize("how", ["cancel", "wait_for", "timeout"])
def test_a_cancelled_vote_keeps_what_was_paid_for_and_resumes(server, how):
    second, release = threading.Event(), threading.Event()

    def hold_the_second(body):
        if len(server.requests) == 2:
            second.set()
            release.wait(30)
        return body

    async def interrupt(voting):
        await asyncio.to_thread(second.wait, 30)
        if how == "cancel":
            voting.cancel()
        async with asyncio.timeout(0 if how == "timeout" else None):
            await asyncio.wait_for(voting, 0.01 if how == "wait_for" else None)

    async def main():
        asked = model(server, client=AsyncOpenAI)
        with pytest.raises(asyncio.CancelledError if how == "cancel" else TimeoutError) as stop:
            await interrupt(asyncio.create_task(llm.avote(TWO_WAVES, asked, prompt(3))))
        served = (stop.value if how == "cancel" else stop.value.__cause__).served
        assert served.completion_tokens == server.ledger[0][1]
        release.set()
        return await served.aresume()

    server.alter = hold_the_second
    assert (asyncio.run(main()).cost, len(server.requests)) == (server.bill(PRICES), 2)


def test_ctrl_c_keeps_what_was_paid_for(server):
    def answer(text):
        if len(server.requests) == 2:
            raise KeyboardInterrupt
        return text[-1]

    with pytest.raises(KeyboardInterrupt) as stop:
        llm.vote(TWO_WAVES, model(server, answer=answer), prompt(0))
    assert stop.value.served.cost == server.bill(PRICES)


def tokens(*texts):
    """The last two are unsure, and the others sure."""
    chances = [0.99] * (len(texts) - 2) + [0.6, 0.5]
    listed = [{"token": x, "logprob": np.log(p)} for x, p in zip(texts, chances, strict=True)]
    return {"content": [{**each, "top_logprobs": [each]} for each in listed]}


@pytest.mark.parametrize(
    ("message", "logprobs"),
    [
        (
            {"content": "<think>7?</think>\n\n72"},
            ("<think>", "7?", "</", "think>", "\n\n", "7", "2"),
        ),
        ({"content": "é 7?</think> 72"}, ("é", " 7?", "</think>", " 7", "2")),
        ({"content": "72", "reasoning_content": "72?"}, ("72?", "</think>", "\n", "7", "2")),
        ({"content": "72", "reasoning": "72?"}, ("", "72?", "", "7", "2")),
        ({"content": "72"}, ("<think>", "Hm.", "</think>", "7", "2")),
        ({"content": "72", "reasoning_content": "Hm."}, ("7", "2")),
        (
            {"content": "72", "reasoning": "Hm."},
            (
                "<|channel|>analysis<|message|>Hm.<|end|>",
                "<|channel|>",
                "final",
                "<|message|>",
                "7",
                "2",
            ),
        ),
    ],
)
def test_confidence_is_that_of_the_answer_and_not_of_the_thinking(server, path, message, logprobs):
    choice = {"message": message, "finish_reason": "stop", "logprobs": tokens(*logprobs)}
    server.alter = lambda body: body | {"choices": [choice]}
    traces = llm.record_models([model(server), model(server, "large")], ["Why?"], path, truths=[72])
    assert traces.column("confidence") == pytest.approx(0.6)
    assert traces.column("mean_logprob") == pytest.approx(np.log(0.6 * 0.5) / 2)
    assert traces.reward.tolist() == [1, 1]


def test_a_recording_is_capped_resumed_and_read_anew_for_nothing(server, path):
    few = record(server, path, 40, max_cost=5000, concurrency=2)
    assert 5000 <= server.bill(PRICES) < 5000 + 2 * 700
    assert len(few.lengths) == len(server.ledger)
    server.status = lambda number: 500 if number % 5 == 0 else 200
    assert len(record(server, path, 40, model(server, client=AsyncOpenAI)).lengths) < 40
    server.status = lambda number: 200
    whole = record(server, path, 40, model(server, prices=(1, 1)))
    assert len(server.ledger) == 40
    assert spent_at_once(whole)[whole.ends].sum() == pytest.approx(server.bill())


def test_prompts_that_failed_do_not_hold_up_the_rest(server, path):
    server.status = lambda number: 403
    with pytest.raises(js.InputError):
        record(server, path, 30, concurrency=1)
    server.status = lambda number: 403 if number > 30 else 200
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
    (row,) = served.rows(0, [1])
    assert js.read_traces({name: [value] for name, value in row.items()}).stopped.all()
    assert served.resume().cost == server.bill(PRICES)
    assert [(x["n"], x["seed"]) for x in server.requests] == [(2, 7)] * 2 + [(3, 9)] * 3


@pytest.mark.parametrize("supports_n", [True, False])
def test_a_server_with_no_n_is_asked_until_the_wave_is_full(server, supports_n):
    server.cap = 1
    served = llm.vote(TWO_WAVES, model(server, supports_n=supports_n), prompt(0))
    assert (len(served.responses), len(served.rows(0))) == (5, 2)
    assert any("n" in request for request in server.requests) == supports_n


@pytest.mark.parametrize(
    "choice",
    [
        {"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"},
        {"message": {"content": "1"}, "finish_reason": "content_filter"},
        {"message": {"content": "Step 1"}, "finish_reason": "length"},
        {"message": {"content": "Step 1"}, "finish_reason": "abort"},
        {"message": {"content": "<think>Is it 1?</think>Who knows?"}, "finish_reason": "stop"},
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

    with pytest.raises(js.InputError, match="not a seed"):
        llm.cascade(policy, asked, prompts[0], audit=0.3, rng=0)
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
