import subprocess
import sys

import numpy as np
import pytest

from jaxstop import InputError, ojt
from tests.ojt.oracle import random_task


def nearest_label(facts, point):
    return min(facts, key=lambda fact: np.linalg.norm(fact[0] - point))[1]


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("agent", [ojt.Lookahead(), ojt.ActiveLearner(), ojt.AlwaysAsk()], ids=repr)
def test_it_asks_and_answers_as_the_batched_protocol_does(agent):
    task = random_task(1, 140, 110)
    history = ojt.run(agent, task, ojt.budget(8))
    apprentice = ojt.Apprentice(task.points[:110], ojt.budget(8, queries=30), agent)
    for round, query in enumerate(task.points[110:]):
        question = apprentice.ask(query)
        assert (question.number if question else ojt.NONE) == history.question[round]
        if question:
            apprentice.tell(question.point, task.labels[question.number])
        assert apprentice.answer(query).label == history.answer[round]


@pytest.mark.parametrize("pool", [0, 3000])
def test_a_long_stream_keeps_every_fact_and_few_points(pool):
    points = np.random.default_rng(0).normal(size=(pool + 700, 3))
    apprentice = ojt.Apprentice(points[:pool], ojt.utility(0.25, queries=700))
    facts = []
    for query in points[pool:]:
        if question := apprentice.ask(query):
            assert (question.point == points[question.number]).all()
            facts.append((question.point, "abc"[question.point.argmax()]))
            apprentice.tell(*facts[-1])
    assert 10 < len(facts) < 500
    answers = [answer.label for answer in apprentice.answer_all(points[:50])]
    assert answers == [nearest_label(facts, point) for point in points[:50]]
    memory = apprentice._memory
    assert len(memory.points) <= 1200 + len(facts)
    afresh = memory.model.belief(memory.belief.labels)
    assert memory.model.uncertainty(memory.belief) == pytest.approx(
        memory.model.uncertainty(afresh)
    )


def test_a_correction_leaves_no_trace_and_a_skip_costs_nothing():
    pool = np.arange(5.0)[:, None]
    clean, mended = (ojt.Apprentice(pool, ojt.budget(1, queries=9), ojt.AlwaysAsk()) for _ in "ab")
    assert clean.answer([0]) == (None, 0.5)
    for point, label in ((0, "cat"), (4, "dgo"), (2, "eel"), (4, "dog")):
        mended.tell([point], label)
    mended.forget([2])
    clean.tell([0], "cat")
    clean.tell([4], "dog")
    assert mended.answer_all(pool) == clean.answer_all(pool)

    clean.skip(clean.ask([1]).point)
    assert clean.ask([1]) is None
    assert clean.ask([-0.0]) is None
    assert clean.suggest().number in (2, 3)
    assert clean.suggest() is None


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda a: a.ask([1, 2, 3]), "3 features, and the pool has 2"),
        (lambda a: a.ask([1, np.nan]), "finite numbers"),
        (lambda a: a.tell([1, 2], None), "Use skip"),
        (lambda a: ojt.Apprentice([[1]], ojt.budget(3)), "how many queries"),
        (lambda a: ojt.Apprentice([["a"]], a.metric), "finite numbers"),
    ],
)
def test_bad_input_is_named(act, message):
    with pytest.raises(InputError, match=message):
        act(ojt.Apprentice(np.eye(2), ojt.budget(1, queries=5)))


def test_it_needs_no_jax():
    code = (
        "import sys; from jaxstop import ojt\n"
        "assert ojt.Apprentice([[0], [1]], ojt.budget(2, queries=2)).ask([3]).number == 2\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
