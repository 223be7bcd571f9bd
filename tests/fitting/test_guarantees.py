from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import draw_groups, evidence_log

import jaxstop as js
from jaxstop.fitting.betting import is_positive
from jaxstop.fitting.certificate import Promise, certify
from jaxstop.fitting.families import choose_families
from jaxstop.fitting.goals import best_at_price
from jaxstop.fitting.group_sums import GroupSums
from jaxstop.fitting.training import Training
from tests.oracles import cascade_traces

QUICK = ("fixed", "threshold")


@pytest.fixture(scope="module")
def population():
    return evidence_log(0, 20_000, 4, most_repeats=4)


def test_the_bet_is_won_no_more_often_than_allowed_and_has_power():
    def wins(chance_of_loss):
        losses = np.random.default_rng(0).random((2000, 500)) < chance_of_loss
        return np.mean([is_positive((0.05 - each) / 0.95, 0.1, 0.05) for each in losses])

    assert 0.01 < wins(0.05) <= 0.1
    assert wins(0.02) > 0.9


@pytest.mark.slow
def test_certificates_are_wrong_no_more_often_than_allowed(population):
    promise, trainer = (
        Promise(0.03, 0.9, (0, 1)),
        Training(best_at_price(0).price_near, choose_families(QUICK), 0),
    )
    truths = []
    for seed in range(100):
        rule = certify(draw_groups(population, 400, seed), promise, trainer).contender.rule
        truths.append(js.evaluate(rule.deploy(population.feature_names), population)[:2])
    reward, cost = np.transpose(truths)
    assert np.mean(population.reward[population.ends].mean() - reward > 0.03) <= 0.1
    assert cost.mean() < 0.7 * population.spent[population.ends].mean()


def test_tables_of_identical_instances_are_no_exception():
    promise, trainer = (
        Promise(0.01, 0.9, (0, 1)),
        Training(best_at_price(0).price_near, choose_families(["fixed"]), 0),
    )
    rewards = np.ones((100, 633, 2))
    rewards[..., 0] = np.random.default_rng(0).random((100, 633)) > 0.011
    tables = (js.Traces.from_arrays(np.zeros((633, 2, 0)), [1, 9], each) for each in rewards)
    assert sum(certify(table, promise, trainer).certified for table in tables) <= 10


def test_answers_that_flip_both_ways_do_not_hide_a_free_saving():
    rng = np.random.default_rng(0)
    right = rng.random((30_000, 4)) < [0.5, 0.8, 0.8, 0.8]
    traces = js.Traces.from_arrays(rng.random(right.shape), [1, 1, 4, 9], right)
    assert js.fit(traces, max_drop=0.03, families=QUICK).evidence["held_out"]["cost"] <= 2


@pytest.mark.parametrize("seed", range(3))
def test_a_huge_group_that_loses_blocks_the_certificate_on_either_side_of_the_split(seed):
    groups = np.minimum(np.arange(1200), 1000)
    reward = np.c_[groups < 1000, np.ones(1200)]
    traces = js.Traces.from_arrays(np.zeros((1200, 2, 0)), 1, reward, groups=groups)
    evidence = js.fit(traces, max_drop=0.01, families=QUICK, seed=seed).evidence
    assert evidence["certified"] is False
    assert "largest group has 200" in evidence["warnings"][0]


def test_more_groups_are_not_asked_for_when_stopping_truly_loses():
    traces = js.Traces.from_arrays(np.zeros((2000, 2, 0)), 1, np.tile([0, 1], (2000, 1)))
    evidence = js.fit(traces, max_drop=0.01, families=QUICK).evidence
    assert evidence["certificate"]["more_groups"] is None


@pytest.mark.slow
def test_a_budget_holds_within_its_interval(population):
    inside = []
    for seed in range(60):
        fitted = js.fit(draw_groups(population, 150, seed), budget=1.3, families=QUICK)
        low, high = fitted.evidence["cost_interval"]
        assert fitted.evidence["in_sample"]["cost"] <= 1.3 < high + 0.1 < 1.7
        inside.append(low <= js.evaluate(fitted, population).cost <= high)
    assert np.mean(inside) >= 0.88


def test_repeats_of_a_few_groups_certify_nothing_and_the_estimate_is_enough(population):
    few = draw_groups(population, 40, 0)
    repeated = few.take(np.tile(np.arange(len(few.lengths)), 30))
    fitted = js.fit(repeated, max_drop=0.03, families=QUICK)
    assert fitted.evidence["certified"] is False
    assert js.evaluate(fitted, population).stages == fitted.evidence["held_out"]["stages"] == 4
    enough = 40 + fitted.evidence["certificate"]["more_groups"]
    assert 150 < enough < 1000
    fits = [
        js.fit(draw_groups(population, enough, s), max_drop=0.03, families=QUICK) for s in range(8)
    ]
    assert sum(each.evidence["certified"] for each in fits) >= 5


def test_a_declared_range_is_a_change_of_units(population):
    table = draw_groups(population, 600, 0)
    trainer = Training(best_at_price(0).price_near, choose_families(QUICK), 0)
    plain = certify(table, Promise(0.03125, 0.9, (0, 1)), trainer)
    wide = certify(
        replace(table, reward=8 * table.reward - 4), Promise(0.25, 0.9, (-4, 4)), trainer
    )
    cautious = certify(table, Promise(0.03125, 0.9, (0, 100)), trainer)
    assert (plain.certified, cautious.certified) == (True, False)
    assert wide.facts["drop"] == pytest.approx(8 * plain.facts["drop"])


@pytest.mark.parametrize(
    ("groups", "repeats", "accuracy"), [(100, 1, 0.99), (100, 8, 0.99), (5, 40, 0.8), (500, 1, 0.5)]
)
def test_intervals_cover_at_high_accuracy_and_with_few_groups(groups, repeats, accuracy):
    rng, group = np.random.default_rng(0), np.arange(groups).repeat(repeats)
    sums, intervals = GroupSums.of(group), []
    for _ in range(1000):
        chance = rng.beta(5 * accuracy, 5 * (1 - accuracy), groups)[group]
        right = (rng.random(len(group)) < chance) * 1.0
        totals = sums.add_up([right, 1 + 9 * (1 - right), np.ones(len(group))], group)
        intervals.append(sums.bounded_intervals(totals, np.array([[0, 1], [1, 10], [1, 2]])))
    reward, _, stages = np.swapaxes(intervals, 0, 1)
    assert np.mean((reward[:, 0] <= accuracy) & (accuracy <= reward[:, 1])) >= 0.93
    assert (stages == 1).all()
    if groups == 500:  # where Student's is right, this is hardly wider
        assert np.ptp(reward, axis=1).mean() == pytest.approx(2 * 1.96 * 0.5 / 500**0.5, rel=0.05)


def test_a_first_stage_that_is_plainly_best_is_certified():
    rng = np.random.default_rng(0)
    right = rng.random((300, 4)) < [0.99, 0.5, 0.5, 0.5]
    traces = js.Traces.from_arrays(rng.random((300, 4)), [1, 2, 3, 4], right)
    evidence = js.fit(traces, max_drop=0.1, families=QUICK).evidence
    assert (evidence["certified"], evidence["in_sample"]["stages"]) == (True, 1)


def test_with_two_groups_the_figures_are_those_of_the_family_that_is_saved():
    traces = replace(cascade_traces(300), groups=np.arange(300) % 2)
    evidence = js.fit(traces, price=0.1, families=QUICK).evidence
    assert evidence["held_out"]["cost"] == evidence["rivals"][evidence["family"]]["cost"]
