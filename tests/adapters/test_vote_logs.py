"""`jaxstop traces`, on logs as their tools write them."""

import json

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
    assert table.cost.tolist() == [90] * 3 + [140] * 3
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
    body = {"output": output, "usage": {"input_tokens": 9, "output_tokens": 200}}
    samples = js.read_votes(log({"custom_id": "a", "response": {"status_code": 200, "body": body}}))
    assert (samples.answers, samples.tokens, samples.request_cost) == ([["7"]], [[200]], [9])


def test_lm_eval_counts_each_document_once(log):
    filters = {"maj@3": "4", "strict": ["4", "[invalid]", "[invalid]"], "loose": ["4", "5", "0"]}
    path = log(*(document(number, *each) for each in filters.items() for number in range(2)))
    samples = js.read_votes(path)
    assert samples == ([["4", None, None]] * 2, [[2, 2, 4]] * 2, ["4", "4"])
    assert samples.request_cost == [100, 100]
    assert js.read_votes(path, filter="loose").answers[0] == ["4", "5", "0"]
    assert js.read_votes(path, filter="maj@3", answer_pattern=r"\d").answers[0] == ["4", "5", None]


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
