"""`jaxstop traces`, on logs as their tools write them."""

import json
import pickle

import numpy as np
import pytest

import jaxstop as js


def chat(custom_id, *texts, ending="stop", prompt=100, total=30):
    choices = [{"message": {"content": text}, "finish_reason": ending} for text in texts]
    usage = {"prompt_tokens": prompt, "completion_tokens": total}
    response = {"status_code": 200, "body": {"choices": choices, "usage": usage}}
    return {"custom_id": custom_id, "response": response, "error": None}


def document(number, name, filtered):
    return {
        "doc_id": number,
        "target": "Two and two.\n#### 4",
        "arguments": {"gen_args_0": {"arg_0": "x" * 400, "arg_1": {"until": ["Q:"]}}},
        "resps": [["It is 4.", "Surely 5", "No idea, really."]],
        "filtered_resps": [filtered],
        "filter": name,
    }


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*lines):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return "log.jsonl"

    return write


def test_a_batch_is_billed_as_the_api_bills_it(log, cli, tmp_path):
    expired = {"custom_id": "c", "response": None, "error": {"code": "batch_expired"}}
    path = log(chat("b", "so 1", "2 or 3", None), expired, chat("a", "4", "4", "5", prompt=50))
    (tmp_path / "gold.csv").write_text("question,id,answer\nWhy?,b,1\nHow?,a,5\nWho?,z,0\n")
    flags = "--truths", "gold.csv", "--answer-pattern", r"\d", "--prices", 1, 4
    result = cli("traces", path, "--out", "t.csv", *flags, "--json")
    assert "1 request(s) failed" in result.err
    assert (result.json["cost"], result.json["reward"]) == (75 + 4 * 30, 0.5)
    table = js.read_traces("t.csv")
    assert table.cost.tolist() == [90] * 3 + [140, 176, 104]  # by the lengths of the replies
    assert table.request_cost.tolist() == [50, 100]
    assert table.reward.tolist() == [0, 0, 0, 1, 1, 1]


def test_requests_for_one_sample_are_joined_in_the_order_of_their_ids(log):
    samples = js.read_votes(log(*(chat(f"q{q}-{n}", f"{q}{n}") for n in (10, 2) for q in (1, 0))))
    assert samples == ([["02", "010"], ["12", "110"]], [[30, 30]] * 2, None)
    assert js.traces_from_votes(*samples).cost.tolist() == [130] * 4


def test_a_reply_that_was_cut_off_gives_no_answer_unless_it_is_one_token(log):
    path = log(chat("a", "1", "2", ending="length"), chat("b", "1", "2", ending="length", total=2))
    assert js.read_votes(path).answers == [[None, None], ["1", "2"]]
    assert js.read_votes(path, keep_cut_off=True).answers == [["1", "2"]] * 2


def test_a_batch_of_the_responses_api(log):
    output = [{"type": "reasoning"}, {"content": [{"type": "output_text", "text": "7"}]}]
    output.insert(
        1, {"phase": "commentary", "content": [{"type": "output_text", "text": "Step 2"}]}
    )
    body = {"output": output, "usage": {"input_tokens": 9, "output_tokens": 200}}
    samples = js.read_votes(log({"custom_id": "a", "response": {"status_code": 200, "body": body}}))
    assert (samples.answers, samples.tokens, samples.request_cost) == ([["7"]], [[200]], [9])


def bill(log, usage, prices=(1, 1), **body):
    line = chat("a", "7")
    line["response"]["body"] |= {"usage": usage, **body}
    return js.traces_from_votes(*js.read_votes(log(line), prices=prices)).cost.sum()


REASONED = {"completion_tokens_details": {"reasoning_tokens": 1000}}


@pytest.mark.parametrize(
    "usage",
    [
        {"completion_tokens": 1010, "total_tokens": 1110, **REASONED},
        {"completion_tokens": 10, "total_tokens": 1110, **REASONED},
        {"completion_tokens": 10, "total_tokens": 110, **REASONED},
        {"completion_tokens": 10, "total_tokens": 1110},
        {"completion_tokens": 10, "reasoning_tokens": 1000},
        {"total_tokens": 1110},
        {"completion_tokens": 1000, "total_tokens": 1110, "reasoning_tokens": 10},
    ],
)
def test_reasoning_is_billed_once_wherever_it_is_counted(log, usage):
    assert bill(log, {"prompt_tokens": 100, **usage}, (1, 4)) == 100 + 4 * 1010
    keys = {"answers": "response.body.choices.*.message.content"}
    keys["total_tokens"] = "response.body.usage.completion_tokens"
    assert js.read_votes("log.jsonl", keys, unlabelled=True).tokens == [[1010]]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 40}},
        {"prompt_tokens": 100, "prompt_cache_hit_tokens": 40, "total_tokens": 110},
        {"prompt_tokens": 100, "cache_read_input_tokens": 40},
        {"prompt_tokens": 60, "cache_read_input_tokens": 40, "total_tokens": 110},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}},
        {"input_tokens": 60, "cache_read_input_tokens": 40},
        {
            "input_tokens": 60,
            "input_tokens_cache_read": 40,
            "total_tokens": 110,
            "reasoning_tokens": 5,
        },
        {"input_tokens": 60, "input_tokens_cache_read": 40, "total_tokens": 110},
    ],
)
def test_cached_tokens_have_their_own_price_wherever_they_are_counted(log, usage):
    assert bill(log, {"output_tokens": 10, **usage}) == 110
    assert bill(log, {"output_tokens": 10, **usage}, (1, 4, 0.25)) == 60 + 40 + 10


def test_a_bill_of_no_tokens_is_refused(log):
    with pytest.raises(js.InputError, match="cost is unknown"):
        bill(log, {"prompt_tokens": 0, "completion_tokens": 0})


def test_long_tokens_are_not_taken_for_a_usage_that_leaves_out_choices(log):
    path = log(chat("a", *["Telecommunications"] * 4, ending="length", total=4))
    assert js.read_votes(path)[:2] == ([["Telecommunications"] * 4], [[1] * 4])
    assert js.read_votes(log(chat("a", "1", "-" * 9000, total=150))).tokens == [[1, 149]]


def test_a_keyed_line_says_which_replies_ran_out_of_tokens(log):
    lines = [
        {"answers": ["A", "so B"], "tokens": tokens, "finish_reason": ["length", 128009]}
        for tokens in ([9, 2], [1, 1])
    ]
    assert js.read_votes(log(*lines), unlabelled=True).answers == [[None, "so B"], ["A", "so B"]]


def test_a_usage_that_counts_only_the_first_choice_is_scaled_and_gives_no_cut_off_vote(log):
    line = chat("a", "so it is 1", "so it is surely 2 I say now", "it is 3", "so 4", total=4)
    assert js.read_votes(log(line)).tokens == [[4, 8, 3, 2]]
    line = chat("a", "12", "34", "56", "78", ending="length", total=3)
    line["response"]["body"]["timings"] = {"predicted_n": 3}
    assert js.read_votes(log(line))[:2] == ([[None] * 4], [[3] * 4])


@pytest.mark.parametrize(
    ("content", "ending", "answer"),
    [
        ([{"type": "text", "text": "It is 1"}, {"type": "text", "text": "2"}], "stop", "12"),
        (
            [{"type": "text", "text": "1"}, {"type": "thinking", "thinking": [{"text": "9"}]}],
            "stop",
            "1",
        ),
        ([{"type": "refusal", "refusal": "Rule 9."}], "stop", None),
        ("<think>9</think>I cannot tell.", "stop", None),
        ("Is it 9?</think>I cannot tell.", "stop", None),
        ("<think>Is it 9", "stop", None),
        ("[THINK]9[/THINK]No.", "stop", None),
        ("<|channel|>analysis<|message|>9<|end|><|channel|>final<|message|>No.", "stop", None),
        ("<think>9</think>It is 1.<think>Or 8?</think>", "stop", "1"),
        ("<answer>1</answer><reasoning>Not 9.</reasoning>", "STOP", "1"),
        ("analysisIs it 9?assistantfinalNo.", "stop", None),
        ("It is 1", "eos", "1"),
        ("It is 1", None, "1"),
        *(("It is 9", x, None) for x in ("abort", "repetition", "tool_calls", "some_new_failure")),
    ],
)
def test_only_the_answer_of_a_finished_reply_votes(log, content, ending, answer):
    line = chat("a", content, content, ending=ending)
    assert js.read_votes(log(line), answer_pattern=r"\d+").answers == [[answer] * 2]
    keys = {"answers": "response.body.choices.*.message.content"}
    keys["total_tokens"] = "response.body.usage.completion_tokens"
    keyed = js.read_votes(log(line), keys, answer_pattern=r"\d+", unlabelled=True)
    assert keyed.answers == [[answer] * 2]


def test_thinking_is_left_out_of_any_answer_unless_the_pattern_looks_for_its_end(log):
    path = log({"answers": ["<think>9</think>\n1", "<think>9"], "tokens": [5, 5], "truth": 1})
    for pattern in (None, r"^\d", r"</think>\s*(\d)", lambda text: text[0]):
        assert js.read_votes(path, answer_pattern=pattern).answers == [["1", None]]


def test_a_failure_that_was_billed_is_a_sample_with_no_answer(log):
    billed = chat("a-1", total=500) | {"error": {"message": "The model crashed."}}
    samples = js.read_votes(log(chat("a-0", "7"), billed, chat("b-0", "8")))
    assert samples[:2] == ([["7", None], ["8"]], [[30, 500], [30]])


def test_the_prompts_cost_stays_with_the_samples_however_they_are_chosen(log):
    path = log(*(chat(name, "1", "2", "3", prompt=size) for name, size in [("a", 1000), ("b", 50)]))
    answers, tokens, _ = js.read_votes(path)
    for choose, costs in [
        (lambda lists: lists[:1], [1010] * 3),
        (lambda lists: [each[1:] for each in reversed(lists)], [60] * 2 + [1010] * 2),
        (lambda lists: np.array(lists)[[False, True]], [60] * 3),
        (lambda lists: pickle.loads(pickle.dumps([[x for x in lists[1]]])), [60] * 3),
    ]:
        assert js.traces_from_votes(choose(answers), choose(tokens), None).cost.tolist() == costs
    with pytest.raises(js.InputError, match="Only 2 of the 3 questions"):
        js.traces_from_votes([*answers, ["1"]], [*tokens, [10]], None)


def message(custom_id, text, ending="end_turn", **cache):
    content = [{"type": "thinking", "thinking": "Try 99."}, {"type": "text", "text": text}]
    usage = {"input_tokens": 20, "output_tokens": 10, **cache}
    body = {"content": content, "stop_reason": ending, "usage": usage}
    return {"custom_id": custom_id, "result": {"type": "succeeded", "message": body}}


def test_a_batch_of_anthropic_pays_to_write_its_cache_once(log, cli):
    path = log(
        {"custom_id": "a-3", "result": {"type": "errored", "error": {"type": "overloaded"}}},
        message("a-0", "It is 1", cache_read_input_tokens=80),
        message("a-1", "It is 2", "max_tokens", cache_creation_input_tokens=80),
        message("a-2", "It is 3", "refusal", cache_read_input_tokens=80),
        {"custom_id": "b-1", "result": {"type": "expired"}},
        message("b-0", "No idea."),
    )
    assert js.read_votes(path, answer_pattern=r"\d+").answers == [["1", None, None], [None]]
    assert cli("traces", path, "--out", "t.csv", "--json").json["cost"] == (130 + 30) / 2
    cli("traces", path, "--out", "t.csv", "--cache-prices", 0.1, 1.25)
    assert js.read_traces("t.csv").cost.tolist() == [20 + 100 + 10, 20 + 8 + 10, 20 + 8 + 10, 30]


@pytest.mark.parametrize(
    ("target", "filtered"),
    [
        ("['four', '4']", "4"),
        (["four", 4], "4"),
        ("[4, 5]", "5"),
        ("['a', 'b']", "['a', 'b']"),
        ("Add them.\n#### 1,000", "1000"),
        ("1000", "$1,000."),
    ],
)
def test_lm_eval_accepts_what_its_own_graders_do(log, target, filtered):
    line = document(0, "all", [filtered] * 3) | {"target": target, "doc": {"answers": [4, 5]}}
    wrong = line | {"doc_id": 1, "filtered_resps": [["100"] * 3]}
    assert (
        js.traces_from_votes(*js.read_votes(log(line, wrong))).reward.tolist() == [1] * 3 + [0] * 3
    )


@pytest.mark.parametrize(
    ("prompt", "replies"),
    [
        ("Why?", ["<think>9</think>4", "<think>9</think>No.", "<think>9"]),
        ("Why?<think>\n", ["9</think>4", "9</think>No.", "Is it 9"]),
        ("Why?", ["4", "", "<think>9"]),  # as think_end_token leaves them
    ],
)
def test_lm_eval_answers_from_the_thinking_cast_no_vote(log, prompt, replies):
    line = document(0, "all", ["4", "9", "9"]) | {"resps": [replies]}
    line["arguments"]["gen_args_0"]["arg_0"] = prompt
    for pattern in (None, r"\d"):
        assert js.read_votes(log(line), answer_pattern=pattern).answers == [["4", None, None]]


def test_lm_eval_counts_each_document_once(log):
    filters = {"maj@3": "4", "strict": ["4", "[invalid]", "[invalid]"], "loose": ["4", "5", "0"]}
    path = log(*(document(number, *each) for each in filters.items() for number in range(2)))
    samples = js.read_votes(path)
    assert samples == ([["4", None, None]] * 2, [[2, 2, 4]] * 2, ["4", "4"])
    assert samples.request_cost == [100, 100]
    chatting = document(0, "all", ["4"] * 3) | {"arguments": {"gen_args_0": {"arg_0": ["x" * 400]}}}
    assert js.read_votes(path, filter="loose").answers[0] == ["4", "5", "0"]
    assert js.read_votes(path, filter="maj@3", answer_pattern=r"\d").answers[0] == ["4", "5", None]
    assert js.read_votes(log(chatting)).request_cost == [100]


def test_a_json_array_reads_as_its_lines_do(log, tmp_path):
    lines = [chat("a", "1", "2"), chat("b", "3", "3")]
    (tmp_path / "log.json").write_text(json.dumps(lines, indent=2))
    assert js.read_votes("log.json") == js.read_votes(log(*lines))


def test_keys_are_paths(log):
    path = log({"body": {"choices": [{"text": "a"}, {"text": "?"}], "n": 8}, "in.put": 5, "id": 1})
    keys = {"answers": "body.choices.*.text", "total_tokens": "body.n", "request_cost": "in.put"}
    samples = js.read_votes(path, keys | {"truth": "body.choices.0.text"}, no_answer=["?"])
    assert (*samples, samples.request_cost) == ([["a", None]], [[4, 4]], ["a"], [5])
    assert js.read_votes(path, keys, unlabelled=True).truths is None


@pytest.mark.parametrize(
    ("lines", "flags", "message"),
    [
        ([chat("request-1", "a"), chat("request-2", "b")], [], "--question-pattern"),
        ([chat("a", "1", "2")] * 2, [], "row 2: the custom_id 'a' is on an earlier line"),
        ([chat("a", "1", total=None)], [], "row 1: the response has no prompt_tokens and"),
        ([chat("a", "1", "2")], ["--waves=2,2"], "--waves asks for 4 samples"),
        ([chat("a", "1")], ["--answer-pattern=("], "not a regular expression"),
        ([chat("a", "1")], ["--compare=fuzzy"], "--compare takes"),
        ([chat("a", "1")], ["--truths=log.jsonl"], "--truth-column"),
        ([document(0, "maj@3", "4")], [], "--answer-pattern"),
        ([document(0, "strict", "4")], ["--filter=strikt"], "Did you mean 'strict'"),
        ([{"answers": [1], "tokens": [1]}], [], "--unlabelled"),
    ],
)
def test_a_log_that_cannot_be_read_says_what_to_give(log, cli, tmp_path, lines, flags, message):
    result = cli("traces", log(*lines), "--out", "t.csv", *flags)
    assert (result.code, (tmp_path / "t.csv").exists()) == (2, False)
    assert message in result.err


def test_ids_that_only_look_like_samples_are_not_joined(log):
    path = log(*(chat(f"{x}_{n}", "1", prompt=50 + n) for x in "ab" for n in range(2)))
    with pytest.raises(js.InputError, match="'a_0' and 'a_1' seem samples"):
        js.read_votes(path)
    assert len(js.read_votes(path, question_pattern="^.").answers) == 2


def test_a_row_counter_is_not_taken_for_the_ids(log, tmp_path):
    path, gold = log(chat("0", "x", "x"), chat("1", "y", "y")), tmp_path / "gold.csv"
    gold.write_text("index,id,answer\n0,1,y\n1,0,x\n")
    assert js.read_votes(path, truths=gold).truths == ["x", "y"]
    gold.write_text("index,number,answer\n0,1,y\n1,0,x\n")
    with pytest.raises(js.InputError, match="'index' or in 'number'"):
        js.read_votes(path, truths=gold)
