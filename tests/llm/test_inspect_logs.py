"""`jaxstop traces` on logs that Inspect itself writes."""

import json
import subprocess
import sys

import pytest

import jaxstop as js

# In a process of its own, as an evaluation takes over the event loop and the logging.
EVALUATION = """
import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import ContentReasoning, ContentText, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, match, scorer
from inspect_ai.solver import generate

replies = {
    "easy": iter(["It is 1,000.", "It is 1000", "It is 7"]),
    "hard": iter(["It is 8", "cut off at 5", "It is 8"]),
    "grade": iter(["Fine."] * 6),
}

def reply(messages, *_):
    text = next(replies[messages[0].text])
    content = [ContentReasoning(reasoning="Try 99."), ContentText(text=text)]
    output = ModelOutput.from_content("m", content, "max_tokens" if "cut" in text else "stop")
    output.usage = ModelUsage(
        input_tokens=60, input_tokens_cache_read=40, output_tokens=10, total_tokens=110
    )
    return output

@scorer(metrics=[accuracy()])
def graded_by_the_same_model():
    async def score(state, target):
        await get_model().generate("grade")
        return await match(numeric=True)(state, target)
    return score

task = inspect_ai.Task(
    [Sample("easy", target="1000", id="a"), Sample("hard", target=["5", "6"], id="b")],
    solver=generate(),
    scorer=graded_by_the_same_model(),
    epochs=3,
)
model = get_model("mockllm/m", custom_outputs=reply)
(log,) = inspect_ai.eval(task, model, log_dir="logs", display="none", max_samples=1)
for name in ("log.eval", "log.json"):
    write_eval_log(read_eval_log(log.location), name)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    subprocess.run([sys.executable, "-c", EVALUATION], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", ["log.eval", "log.json"])
def test_an_epoch_is_a_sample_and_a_graders_tokens_are_not_counted(folder, name, cli):
    samples = js.read_votes(folder / name)
    assert samples.answers == [["1000", "1000", "7"], ["8", None, "8"]]
    assert samples.truths == ["1000", ["5", "6"]]
    assert js.read_votes(folder / name, answer_pattern=r"\w+").answers[1] == ["8", None, "8"]
    found = cli("traces", folder / name, "--out", folder / "t.csv", "--json").json
    assert (found["reward"], found["cost"], found["request_cost"]) == (0.5, 130, 100)


def test_a_scorers_pass_makes_no_other_answer_right_and_whole_replies_do_not_vote(folder):
    assert js.read_votes(folder / "log.json", answer_pattern=r"\w+ ").truths[0] == "1000"
    log = json.loads((folder / "log.json").read_text())
    for sample in log["samples"]:
        for score in sample["scores"].values():
            score["answer"] = sample["output"]["completion"]
    (folder / "sentences.json").write_text(json.dumps(log))
    with pytest.raises(js.InputError, match="whole replies"):
        js.read_votes(folder / "sentences.json")


def test_a_damaged_log_or_a_missing_library_is_named(folder, monkeypatch):
    (folder / "cut.eval").write_bytes((folder / "log.eval").read_bytes()[:500])
    with pytest.raises(js.InputError, match="damaged log of Inspect"):
        js.read_votes(folder / "cut.eval")
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(js.InputError, match=r"jaxstop\[inspect\]"):
        js.read_votes(folder / "log.eval")
