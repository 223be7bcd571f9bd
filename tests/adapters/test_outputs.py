"""Probabilities and votes: their features, in a table and when serving."""

import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxstop as js


def columns(traces):
    return dict(zip(traces.feature_names, traces.features.T, strict=True))


def policy_on(traces):
    """It weighs every feature, and stops on about a third of the rows."""
    inputs = traces.with_stage_and_cost().features
    weights = np.random.default_rng(0).normal(size=inputs.shape[1]) / inputs.std(axis=0)
    params = {"weights": weights[None], "bias": -np.quantile(inputs @ weights, [0.7]) - 1e-6}
    return js.FittedPolicy(
        js.Logistic(len(weights)), params, traces.feature_names, int(traces.lengths.max())
    )


def test_probability_features_are_what_they_say():
    shown = np.array([[[0.5, 0.3, 0.2], [0.1, 0.9, 0.0], [0.25, 0.5, 0.25], [0.0, 1.0, 0.0]]])
    traces = js.traces_from_probabilities(shown, ["b"], [1, 2, 3, 4], classes=["a", "b", "c"])
    expected = {
        "confidence": [0.5, 0.9, 0.5, 1],
        "margin": [0.2, 0.8, 0.25, 1],
        "log_odds": np.log([5 / 3, 9, 2, 1e300]),
        "entropy": stats.entropy(shown[0], axis=1),
        "agree_prev": [0, 0, 1, 1],
        "run_length": [1, 1, 2, 3],
    }
    assert list(columns(traces)) == list(expected)
    np.testing.assert_allclose(traces.features.T, list(expected.values()))
    assert (traces.reward.tolist(), traces.cost.tolist()) == ([0, 1, 1, 1], [1, 2, 3, 4])


@pytest.mark.parametrize("classes", [3, 100])
def test_serving_probabilities_decides_as_the_table_does(classes):
    shown = np.random.default_rng(0).dirichlet(np.ones(classes), (5, 200)).astype(np.float32)
    traces = js.traces_from_probabilities(list(shown), None, 1)
    fitted = policy_on(traces)
    stages = traces.stage[fitted.stopping_rows(traces)] + 1
    assert len(set(stages)) > 2
    batch, runs = fitted.start_batch(200), [fitted.start() for _ in range(200)]
    for stage in shown[: stages.max()]:
        for index in batch.running:
            runs[index].should_stop_on_probabilities(stage[index], 1)
        batch.should_stop_on_probabilities(stage[batch.running], 1)
    answers = shown[stages - 1, np.arange(200)].argmax(axis=1)
    assert [run.stages for run in runs] == batch.stages.tolist() == stages.tolist()
    assert [run.answer for run in runs] == batch.answers.tolist() == answers.tolist()


@pytest.mark.parametrize(
    "given", [[2.0, -1.0], [0.9], [0.2, 0.2], [np.nan, 1], ["a", "b"], 0.9, None, {0: 0.6, 1: 0.6}]
)
def test_what_is_not_probabilities_is_refused(given):
    fitted = js.FittedPolicy(js.Threshold(), {"thresholds": np.ones(1)}, (), 3)
    with pytest.raises(js.InputError, match="not probabilities"):
        fitted.start().should_stop_on_probabilities(given, 1)
    with pytest.raises(js.InputError, match="probabilities"):
        js.traces_from_probabilities([[given]], [0], 1)


def test_logits_dicts_and_top_tokens_give_the_features_of_their_probabilities():
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], (2, 40))
    labels, names = np.arange(40) % 3, np.array(["A", "B", "C"])
    expected = js.traces_from_probabilities(list(chances), labels, 1)
    fitted = policy_on(expected)

    def each(make):
        return [[make(row) for row in stage] for stage in chances]

    forms = [
        ("logits", list(np.log(chances) + 700), labels),
        ("logits", each(lambda row: dict(zip(names, np.log(row) - 3, strict=True))), names[labels]),
        ("probabilities", each(lambda row: dict(enumerate(row))), labels),
        (
            "probabilities",
            each(lambda row: [{"label": x, "score": p} for x, p in zip(names, row, strict=True)]),
            names[labels],
        ),
        ("probabilities", each(lambda row: [*row, *[0] * int(9 * row[0])]), labels),
        (
            "logprobs",
            each(
                lambda row: [
                    {"token": s + x, "logprob": np.log(p / 2)}
                    for x, p in zip(names, row, strict=True)
                    for s in ("", " ")
                ]
            ),
            names[labels],
        ),
    ]
    for given_as, outputs, rights in forms:
        traces = js.traces_from_probabilities(outputs, rights, 1, given=given_as)
        np.testing.assert_allclose(traces.features, expected.features, atol=1e-9)
        assert (traces.reward == expected.reward).all()
        stops = [getattr(fitted.start(), f"should_stop_on_{given_as}")(x, 1) for x in outputs[0]]
        assert stops == (fitted.stopping_rows(expected) == expected.starts).tolist()


def test_tokens_that_are_not_listed_are_neither_the_answer_nor_the_runner_up():
    top = {"A": np.log(0.3), "B": np.log(0.1)}
    found = columns(traces := js.traces_from_probabilities([[top]], ["A"], 1, given="logprobs"))
    assert (traces.reward[0], found["confidence"][0], found["margin"][0]) == pytest.approx(
        (1, 0.3, 0.2)
    )
    assert found["entropy"][0] == pytest.approx(stats.entropy([0.3, 0.1, 0.6]))
    with pytest.raises(js.InputError, match="instance 0: These are not log-probabilities"):
        js.traces_from_probabilities([[{"A": 0.7, "B": 0.3}]], ["A"], 1, given="logprobs")


@pytest.mark.parametrize(("labels", "message"), [([1, 2], "label 2 is not"), ([0] * 3, "shape")])
def test_labels_that_do_not_match_are_refused(labels, message):
    with pytest.raises(js.InputError, match=message):
        js.traces_from_probabilities(np.full((2, 3, 2), 0.5), labels, 1)


@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=1, max_size=60))
def test_vote_features_follow_from_the_samples_so_far(answers):
    traces = js.traces_from_votes([answers], [range(1, len(answers) + 1)], ["a"])
    for count, row in enumerate(traces.features, start=1):
        seen = answers[:count]
        tally = Counter(answer for answer in seen if answer)
        first, second, *_ = sorted([*tally.values(), 0, 0], reverse=True)
        run = max(
            n for n in range(count + 1) if all(a and a == seen[-1] for a in seen[count - n :])
        )
        beta = stats.beta.sf(0.5, first + 1, second + 1)
        expected = [first / count, first - second, beta, len(tally), run, np.log((count + 1) / 2)]
        np.testing.assert_allclose(row, expected)
        if first > second:
            assert traces.reward[count - 1] == (tally["a"] == first)


def test_a_tie_stays_with_the_leader_and_spellings_of_a_number_agree():
    traces = js.traces_from_votes([[7.0, "8", 8, " 7 ", np.int64(7)]], 1, ["7"])
    assert traces.reward.tolist() == [1, 1, 0, 0, 1]


def test_orders_are_reshuffles_within_a_group():
    traces = js.traces_from_votes([list("abcdef"), list("ab")], [range(6), [7, 8]], "aa", orders=4)
    assert traces.groups.tolist() == [0] * 4 + [1] * 4
    orders = traces.cost[:24].reshape(4, 6)
    assert (np.sort(orders) == orders[0]).all()
    assert len(np.unique(orders, axis=0)) == 4
    assert (traces.reward[:24:6] == (orders[:, 0] == 0)).all()


def test_serving_answers_decides_as_the_table_does():
    rng = np.random.default_rng(0)
    answers, tokens = rng.choice(list("aabc"), (100, 8)), rng.integers(1, 500, (100, 8))
    traces = js.traces_from_votes(answers, tokens, ["a"] * 100)
    fitted = policy_on(traces)
    rows = fitted.stopping_rows(traces)
    batch, runs = fitted.start_batch(100), [fitted.start() for _ in range(100)]
    for stage in range(traces.stage[rows].max() + 1):
        for index in batch.running:
            runs[index].should_stop_on_answer(answers[index, stage], tokens[index, stage])
        batch.should_stop_on_answers(answers[batch.running, stage], tokens[batch.running, stage])
    assert len(set(batch.stages)) > 2
    assert [run.cost for run in runs] == batch.cost.tolist() == traces.spent[rows].tolist()
    assert [run.answer for run in runs] == batch.answers.tolist()
    assert (batch.answers == "a").tolist() == traces.reward[rows].tolist()


@pytest.fixture
def read(tmp_path):
    def read(lines, encoding="utf-8", **keys):
        (tmp_path / "votes.jsonl").write_text("\n\n".join(map(json.dumps, lines)), encoding)
        return js.read_votes(tmp_path / "votes.jsonl", keys)

    return read


def test_both_layouts_of_json_lines_read_alike(read):
    whole = [
        {"answers": [1, None], "tokens": [5, 6], "gold": 1},
        {"Answers": ["é"], "tokens": [7], "gold": "x"},
    ]
    samples = [("p", 1, 5, 1), ("q", "é", 7, "x"), ("p", None, 6, 1)]
    each = [dict(zip(["question", "answer", "tokens", "truth"], s, strict=True)) for s in samples]
    expected = ([["1", None], ["é"]], [[5, 6], [7]], ["1", "x"])
    assert read(whole, "utf-16", truth="gold") == read(each) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"answers": ["a"], "tokens": [1]}, "no 'truth'"),
        ({"answers": ["a"], "tokens": [1, 2], "truth": "a"}, "1 answers but 2 token"),
        ({"answers": ["a", "b"], "tokens": 900, "truth": "a"}, "tokens must be a list"),
        ({"answers": ["a"], "tokens": [None], "truth": "a"}, "token count is None"),
        ({"answers": [{}], "tokens": [1], "truth": "a"}, "must be text"),
        ({"answer": "a", "tokens": 1, "truth": "a"}, "no 'question'"),
        ({"question": 0, "answer": "a", "tokens": 1, "truth": "b"}, "'b', but 'a' on an earlier"),
    ],
)
def test_a_bad_line_of_votes_is_named(read, line, message):
    with pytest.raises(js.InputError, match=rf"votes\.jsonl, row 3: .*{message}"):
        read([{"question": 0, "answers": ["a"], "tokens": [1], "truth": "a"}, line])


def test_a_long_vote_keeps_its_exact_confidence():
    answers = np.random.default_rng(0).choice(3, 10_000, p=[0.4, 0.39, 0.21])
    found = columns(js.traces_from_votes([answers], 1, [0]))["beta_conf"]
    _, second, first = np.sort(np.cumsum(np.eye(3)[answers], axis=0), axis=1).T
    np.testing.assert_allclose(found, stats.beta(first + 1, second + 1).sf(0.5), atol=1e-9)


def test_votes_take_ids_and_numbers_as_tables_do(tmp_path):
    samples = [("q 1", "12"), ("q\u00a01", 7), (" q 1\u200b", " 1.2e3 "), ("q 2", "3.5")]
    lines = [{"question": name, "answer": "a", "tokens": n, "truth": "a"} for name, n in samples]
    (tmp_path / "votes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    traces = js.traces_from_votes(*js.read_votes(tmp_path / "votes.jsonl"))
    assert (traces.lengths.tolist(), traces.cost.tolist()) == ([3, 1], [12, 7, 1200, 3.5])
