from itertools import permutations

import numpy as np
import pytest

from jaxstop import InputError, ojt
from tests.ojt.oracle import Oracle, random_task

QUERIES = 3, 4, 5
METRICS = {
    "budget": ojt.budget(2),
    "utility": ojt.utility([[0.3], [0.1], [0.6]], [1, 1, 1, 0.5, 2, 1]),
}


def expected_cost(task, metric, intervention, choose=None):
    """Over every order and every label. With no `choose`, it tries every question too."""
    oracle = Oracle(task)

    def cost(facts, remaining, query):
        rest, round = remaining - {query}, len(QUERIES) - len(remaining)
        asking, erring = metric.costs(np.array(round), np.zeros(6))
        askable = set(range(6)) - rest - set(facts) if len(facts) < metric.questions else set()

        def after(question):
            if question not in askable:
                return erring[query] * oracle.unc(facts, query) + later(facts, rest)
            return asking[question] + sum(
                chance * erring[query] * oracle.unc(known if intervention else facts, query)
                + chance * later(known, rest)
                for chance, known in oracle.outcomes(facts, question)
            )

        if choose is None:
            return min(map(after, [None, *askable]))
        return after(choose(facts, rest, query, askable) if askable else None)

    def later(facts, remaining):
        return np.mean([cost(facts, remaining, query) for query in remaining]) if remaining else 0

    return later({}, set(QUERIES))


def choices_of(agent, task, metric, intervention):
    model, points = ojt.NearestNeighbours.of(task.points, 2, task.in_pool), np.arange(6)

    def choose(facts, rest, query, askable):
        labels = np.array([facts[p] > 0 if p in facts else ojt.NONE for p in points], int)
        masks = [np.isin(points, list(each)) for each in (set(QUERIES) - rest, askable)]
        now = map(np.array, (2 - len(rest), query, intervention))
        left = map(np.array, (metric.questions - len(facts), len(rest)))
        view = ojt.View(model, model.belief(labels), metric, *now, task.in_pool, *masks, *left)
        return int(agent.question(view))

    return choose


@pytest.mark.parametrize("intervention", [True, False])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_brute_force_and_no_agent_beats_it(seed, metric, intervention):
    case = random_task(seed, 6, 3), METRICS[metric], intervention
    ideal, least = ojt.Ideal.solve(*case[:2], intervention=intervention), expected_cost(*case)
    assert ideal.expected_cost == pytest.approx(least)
    assert expected_cost(*case, choices_of(ideal, *case)) == pytest.approx(least)
    others = [ojt.AlwaysAsk(), ojt.ActiveLearner(), ojt.Lookahead(), ojt.Learned()]
    costs = [expected_cost(*case, choices_of(agent, *case)) for agent in others]
    assert min(costs) >= least - 1e-9
    assert max(costs) > least + 1e-3


def test_it_plays_in_the_protocol_in_any_order():
    ideal = ojt.Ideal.solve(random_task(0, 6, 3), ojt.budget(3))
    assert ideal.expected_cost == pytest.approx(0)
    for order in permutations(QUERIES):
        history = ojt.run(ideal, random_task(0, 6, 3, queries=order), ojt.budget(3))
        assert tuple(history.question.tolist()) == order


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (random_task(0, 350, 200), "limit of 4,000,000"),
        (random_task(0, 6, 3, queries=[3, 3]), "no query repeated"),
        (random_task(0, 6, 3, trainer=ojt.Trainer()), "synchronous"),
    ],
)
def test_other_tasks_are_refused(task, message):
    with pytest.raises(InputError, match=message):
        ojt.Ideal.solve(task, ojt.budget(2))
