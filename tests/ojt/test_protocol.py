from dataclasses import dataclass

import jax
import numpy as np
import pytest

from jaxstop import InputError, ojt
from tests.ojt.oracle import Oracle, random_task

NONE = ojt.NONE
LINE = np.arange(6.0)[:, None] ** 1.1, np.array([0, 0, 0, 1, 1, 1]), np.zeros(6, bool)


def play(name, task, questions, intervention):
    """The paper's loop: its questions and its wrong answers."""
    oracle, facts, seen = Oracle(task), {}, set(np.flatnonzero(task.in_pool))
    asked, wrong = [], []
    for round, query in enumerate(task.queries):
        seen.add(query)
        before, left = dict(facts), questions - len(facts)
        unaided = len(task.queries) - round - left

        def penalty(q, query=query, unaided=unaided):
            mean = np.mean([oracle.unc_given(facts, x, q) for x in seen])
            now = oracle.unc_given(facts, query, q) * intervention
            return now + unaided * mean if name == "Lookahead" else mean

        question = query if name == "AlwaysAsk" else min(seen - set(facts), key=penalty)
        asked.append(question if left else NONE)
        if left:
            facts[question] = 2 * task.labels[question] - 1
        used = facts if intervention else before
        right = [task.labels[point] == task.labels[query] for point in oracle.nearest(used, query)]
        wrong.append(1 - right[0] if right else 0.5)
    return asked, wrong


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("intervention", [True, False])
@pytest.mark.parametrize("name", ["AlwaysAsk", "ActiveLearner", "Lookahead"])
def test_a_batch_of_runs_equals_the_papers_loop(name, intervention):
    tasks, agent = [random_task(seed, 20, 10) for seed in range(4)], getattr(ojt, name)()
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *tasks)
    history = jax.vmap(lambda t: ojt.run(agent, t, ojt.budget(4), intervention=intervention))(batch)
    for run, task in enumerate(tasks):
        asked, wrong = play(name, task, 4, intervention)
        assert (history.question[run].tolist(), history.wrong[run].tolist()) == (asked, wrong)
        assert history.cumulative_error[run, -1] == pytest.approx(np.mean(wrong))


def test_overall_error_counts_the_queries_and_held_out_error_does_not():
    history = ojt.run(ojt.AlwaysAsk(), ojt.Task(*LINE, [0, 1]), ojt.budget(2))
    assert (history.overall_error[-1], history.held_out_error[-1]) == (3 / 6, 3 / 4)


@pytest.mark.parametrize(
    ("trainer", "questions", "answers"),
    [
        ({}, [0, NONE, 5, 4], [0, NONE, 1, 1]),
        ({"delay": 1}, [0, NONE, 5, 4], [NONE, NONE, 0, 1]),
        ({"present": [True, True, False, True]}, [0, NONE, NONE, 4], [0, NONE, 0, 1]),
        ({"delay": 2, "present": [1, 1, 0, 1]}, [0, NONE, NONE, 4], [NONE, NONE, NONE, 0]),
        (
            {"delay": 9, "unsolicited": [NONE, 5, NONE, NONE]},
            [0, NONE, NONE, 4],
            [NONE, NONE, 1, 1],
        ),
    ],
)
def test_a_trainer_may_be_late_away_or_forthcoming(trainer, questions, answers):
    task = ojt.Task(*LINE, [0, NONE, 5, 4], ojt.Trainer(**trainer))
    history = ojt.run(ojt.AlwaysAsk(), task, ojt.budget(3))
    assert (history.question.tolist(), history.answer.tolist()) == (questions, answers)


@dataclass(frozen=True)
class Thrifty(ojt.Agent):
    def question(self, view):
        asking, erring = view.metric.costs(view.round, view.in_pool)
        return jax.numpy.where((asking < erring)[view.query], view.query, NONE)


def test_costs_vary_by_round_and_by_point_and_the_agent_sees_them():
    metric = ojt.utility([[0.5], [9], [2], [9]], [1, 1, 1, 7, 3, 1])
    history = ojt.run(Thrifty(), ojt.Task(*LINE, [0, 3, 4, 1]), metric)
    assert history.question.tolist() == [0, NONE, 4, NONE]
    assert history.cost.tolist() == [0.5, 7, 2, 0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ojt.Task(*LINE, [6]), "queries must be"),
        (lambda: ojt.Task(LINE[0], LINE[1] + 1, LINE[2], [0]), "labels must be"),
        (lambda: ojt.Task(LINE[0] + np.nan, *LINE[1:], [0]), "finite"),
        (lambda: ojt.Task(LINE[0] + np.inf, *LINE[1:], [0]), "finite"),
        (lambda: ojt.Task([[1, 2], [3]], *LINE[1:], [0]), "points must be numbers"),
        (lambda: ojt.Task(*LINE, [0], ojt.Trainer(delay=-1)), "delay must be"),
        (lambda: ojt.budget(-1), "questions must be"),
        (lambda: ojt.budget(np.int64(-1)), "questions must be"),
        (lambda: ojt.utility(-0.1), "question_cost must be"),
        (lambda: ojt.run(Thrifty(), ojt.Task(*LINE, [0]), ojt.utility([1, 2])), "by point"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
