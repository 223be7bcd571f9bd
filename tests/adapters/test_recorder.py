import asyncio
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from openai.types import CompletionUsage

import jaxstop as js


class Chain:
    """Three stages that each add the example to a total, and note that they were paid for."""

    def __init__(self, path, fail_at=None, error=KeyboardInterrupt, wrap=np.array):
        self.path, self.calls = path, []

        def stage(example, previous):
            total, number = (previous[0][0], previous[1] + 1) if previous else (0, 1)
            if (example, number) == fail_at:
                raise error("stopped")
            self.calls.append((example, number))
            return wrap([total + example]), number

        self.stages = [stage] * 3

    def record(self, examples=(1, 2, 3), **options):
        defaults = {
            "reward": lambda example, output: output[1] / 4,
            "features": lambda output: {"total": output[0][0]},
            "cost": lambda output: 10,
        }
        return js.record(self.stages, examples, self.path, **defaults | options)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.jsonl"


TOTALS = [[1], [2], [3], [2], [4], [6], [3], [6], [9]]


def test_an_interrupted_recording_pays_for_no_call_twice(path):
    first, second = Chain(path, fail_at=(2, 3)), Chain(path)
    with pytest.raises(KeyboardInterrupt):
        first.record()
    with open(path, "a") as file:
        file.write('{"example": 1, "sta')
    assert second.record().features.tolist() == second.record().features.tolist() == TOTALS
    assert first.calls + second.calls == [(e, s) for e in (1, 2, 3) for s in (1, 2, 3)]


def test_an_output_that_cannot_be_saved_repeats_only_its_own_example(path):
    with pytest.raises(KeyboardInterrupt):
        Chain(path, fail_at=(2, 3), wrap=bytearray).record()
    chain = Chain(path, wrap=bytearray)
    assert chain.record().features.tolist() == TOTALS
    assert chain.calls[0] == (2, 1)


def test_a_killed_process_loses_nothing(path):
    script = (
        "import os, sys; from jaxstop.adapters.recording.recorder import record\n"
        "def stage(x, _): return os.kill(os.getpid(), 9) if x == 2 else {'x': x}\n"
        "record([stage], range(4), sys.argv[1], reward=lambda x, out: 1)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL

    def stage(x, _):
        return {"x": -x, "note": "text"}

    traces = js.record([stage], range(4), path, reward=lambda x, out: 1)
    assert traces.features.tolist() == [[0], [1], [-2], [-3]]


def test_a_stage_that_raises_ends_its_example_until_it_is_retried(path, caplog):
    Chain(path, (2, 2), TimeoutError).record([1, 2])
    traces = Chain(path, (3, 1), TimeoutError).record(groups=["a", "b", "c"])
    assert "Example 1, stage 2: TimeoutError: stopped" in caplog.text
    assert (traces.lengths.tolist(), set(traces.cost)) == ([3, 2], {10})
    np.testing.assert_equal((traces.reward[3:], traces.features[3:, 0]), ([0.25] * 2, [2, np.nan]))
    chain = Chain(path)
    assert chain.record(retry_failed=True).features.tolist() == TOTALS
    assert chain.calls[:3] == [(2, 2), (2, 3), (3, 1)]


def test_a_bug_in_the_grading_does_not_lose_the_call(path):
    chain = Chain(path)
    with pytest.raises(js.InputError, match="Example 0, stage 1: the reward is None"):
        chain.record(reward=lambda example, output: None)
    assert chain.record().reward.tolist() == [0.25, 0.5, 0.75] * 3
    assert len(chain.calls) == 9


def test_new_grades_need_no_new_calls(path):
    chain = Chain(path)
    chain.record(cost=None)
    with pytest.raises(js.InputError, match="regrade=True"):
        chain.record()
    path.write_text(path.read_text().rstrip())  # as an editor may leave it
    chain.record(reward=lambda example, output: 7, regrade=True)
    traces = chain.record()
    assert (set(traces.reward), set(traces.cost), len(chain.calls)) == ({7}, {10}, 9)


@pytest.mark.parametrize("kind", ["threads", "async", "arecord"])
def test_calls_overlap_up_to_the_limit(path, kind):
    meeting, running, most = threading.Barrier(3, timeout=20), set(), []

    def blocking(example, previous):
        running.add(example)
        most.append(len(running))
        meeting.wait()
        running.remove(example)
        return {"total": example + (previous or {"total": 0})["total"]}

    async def awaiting(example, previous):
        return await asyncio.to_thread(blocking, example, previous)

    arguments = [blocking if kind == "threads" else awaiting] * 2, range(6), path
    options = {"reward": lambda *_: 1, "concurrency": 3}
    traces = (
        asyncio.run(js.arecord(*arguments, **options))
        if kind == "arecord"
        else js.record(*arguments, **options)
    )
    assert max(most) == 3
    assert traces.features[:, 0].tolist() == [x * stage for x in range(6) for stage in (1, 2)]


def test_calls_under_way_are_saved_though_the_grading_is_interrupted(path):
    meeting, calls = threading.Barrier(4, timeout=20), []

    def stage(example, previous):
        calls.append(example)
        return meeting.wait()

    def interrupted(example, output):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        js.record([stage], range(8), path, reward=interrupted, concurrency=4)
    assert len(js.record([stage], range(8), path, reward=max, concurrency=4).lengths) == 8
    assert sorted(calls) == list(range(8))


def test_a_cap_counts_earlier_calls_and_leaves_out_unfinished_examples(path, caplog):
    chain = Chain(path)
    for _ in range(2):
        assert chain.record(max_cost=45).lengths.tolist() == [3]
    assert (len(chain.calls), "1 of 3 examples done" in caplog.text) == (5, True)
    assert chain.record().features.tolist() == TOTALS
    assert len(chain.calls) == 9


@pytest.mark.parametrize(
    ("stage", "examples", "message"),
    [
        (lambda x, _: (n for n in [x]), [1], "before its work was done"),
        (max, {"question": ["why"]}, "examples must be a list"),
    ],
)
def test_what_would_be_recorded_wrongly_is_refused(path, stage, examples, message):
    with pytest.raises(js.InputError, match=message):
        js.record([stage], examples, path, reward=lambda x, out: 1)


def test_only_the_stage_is_timed(path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def wait(seconds):
        now[0] += seconds
        return 1

    stages = [lambda x, _: wait(x), lambda x, _: wait(10 * x)]
    traces = js.record(stages, [1, 2], path, reward=lambda x, out: wait(100))
    assert traces.cost.tolist() == [1, 10, 2, 20]


def test_a_file_of_something_else_is_refused_and_kept(path):
    chain = Chain(path)
    chain.record()
    before = path.read_text()
    with pytest.raises(js.InputError, match="something else as example 0"):
        chain.record([3, 2, 1])
    chain.stages.pop()
    with pytest.raises(js.InputError, match="recorded the stages"):
        chain.record()
    assert path.read_text() == before
    path.write_text("my notes")
    with pytest.raises(js.InputError, match="not a recording"):
        chain.record()
    assert path.read_text() == "my notes"


def test_two_recorders_cannot_share_a_file(path):
    with pytest.raises(js.InputError, match="another process"):
        Chain(path).record(reward=lambda example, output: Chain(path).record())


def test_a_version_1_recording_resumes(path):
    def draft(example, previous):
        raise AssertionError("it has been paid for")

    def check(example, previous):
        np.testing.assert_equal(previous, {"score": 0.5, "seen": (1, np.arange(2.0))})
        return {"score": 9}

    shutil.copy(Path(__file__).with_name("recording-v1.jsonl"), path)
    traces = js.record([draft, check], [0, 1], path, reward=lambda e, out: 1, retry_failed=True)
    assert traces.features[:, 0].tolist() == [0, 1, 0.5, 9]
    assert traces.reward.tolist() == [0, 1, 1, 1]


def test_a_version_2_recording_resumes(path):
    def ask(example, previous):
        raise AssertionError("it has been paid for")

    def check(example, previous):
        assert isinstance(previous, CompletionUsage)
        return {"tokens": previous.total_tokens}

    shutil.copy(Path(__file__).with_name("recording-v2.jsonl"), path)
    traces = js.record([ask, check], [0], path, reward=lambda e, out: 1, retry_failed=True)
    assert traces.features[1].tolist() == [12]


def test_a_stage_that_raises_counts_against_max_cost_at_its_mean(tmp_path):
    made = []

    def stage(example, previous):
        made.append(example)
        return 10 / (example == 0)

    for _ in range(2):
        options = {"reward": lambda *_: 0, "cost": float, "max_cost": 35}
        traces = js.record([stage], range(100), tmp_path / "calls.jsonl", **options)
        assert (made, traces.cost.tolist()) == ([0, 1, 2, 3], [10])
