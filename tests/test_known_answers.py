import runpy

import known_answers
import pytest
import secretary
import sequential
import wald

import jaxstop


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("name", known_answers.EXAMPLES)
def test_an_example_reaches_its_known_answer_on_fresh_instances(name):
    for reached, known in known_answers.reached_and_known(name):
        assert reached == pytest.approx(known, rel=0.003)


def test_the_known_answers_themselves():
    assert secretary.best_possible(20) == pytest.approx(0.3842, abs=5e-5)
    assert secretary.best_possible(3) == pytest.approx(1 / 2)
    # At this price one sample is all that pays, and it is right with probability Φ(0.4).
    assert wald.best_possible(0.5) == pytest.approx(0.65542 - 0.5, abs=1e-4)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_tutorials_study_comes_near_the_dynamic_programme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    best = runpy.run_module("sequential_study")["result"]["best"][1]
    policy = jaxstop.load_policy(tmp_path / "study" / best["file"])
    result = jaxstop.evaluate(policy, sequential.problem(), episodes=1_000_000, seed=1)
    known = wald.best_possible(0.01, mean=0.35, most_samples=20)
    assert result.reward - 0.01 * result.cost == pytest.approx(known, rel=0.005)
    assert len(list(tmp_path.glob("*.png"))) == 3
