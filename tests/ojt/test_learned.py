from pathlib import Path

import jax
import numpy as np
import pytest

import jaxstop
from jaxstop import ojt
from tests.ojt.oracle import random_task


@pytest.mark.parametrize("lesson", [ojt.budget_lesson, ojt.utility_lesson])
@pytest.mark.slow
def test_the_shipped_agent_beats_its_start_and_always_asking_on_new_tasks(lesson):
    value = jax.jit(ojt.agent_value(lambda agent: agent, lesson, 60))
    agents = ojt.Learned(), ojt.Learned.untrained(), ojt.AlwaysAsk()
    shipped, *others = (value(agent, jax.random.key(2026)) for agent in agents)
    assert shipped > max(others) + 0.005


@pytest.mark.parametrize("intervention", [True, False])
def test_it_asks_less_as_questions_cost_more(intervention):
    task = random_task(0, 120, 60)
    metrics = map(ojt.utility, (0.0, 0.2, 2.0, 100.0))
    runs = [ojt.run(ojt.Learned(), task, each, intervention=intervention) for each in metrics]
    asked = [(history.question != ojt.NONE).sum() for history in runs]
    assert asked[0] == 60 > asked[1] > asked[2] > asked[3] == 0


def test_an_optimiser_teaches_a_silent_agent_to_ask():
    silent = ojt.Learned.untrained().budget
    silent = {"weights": 0 * silent["weights"], "bias": np.ones(2)}
    task = random_task(0, 30, 10)
    value = ojt.agent_value(lambda rule: ojt.Learned(rule), lambda _: (task, ojt.budget(8)), 1)
    optimizer = jaxstop.cross_entropy(value, 1.0, population=20, elites=4)
    _, values = jaxstop.train(optimizer, silent, jax.random.key(0), 4)
    assert values[-1] > -0.25  # silence scores −0.5


def test_a_saved_agent_loads_and_version_1_opens(tmp_path):
    ojt.Learned(candidates=3).save(tmp_path / "agent.json")
    jax.tree.map(
        np.testing.assert_array_equal,
        ojt.Learned.load(tmp_path / "agent.json"),
        ojt.Learned(candidates=3),
    )
    old = ojt.Learned.load(Path(__file__).parent / "agent-v1.json")
    assert old.utility["weights"][1, :3].tolist() == [1, -1, 0]
    (tmp_path / "agent.json").write_text('{"format": "jaxstop-agent", "version": 1}')
    with pytest.raises(jaxstop.InputError, match="damaged"):
        ojt.Learned.load(tmp_path / "agent.json")
