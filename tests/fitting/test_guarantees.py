from dataclasses import replace

import numpy as np
import pytest
from simulated_logs import draw_groups, evidence_log

import jaxstop as js
from jaxstop.fitting.betting import is_positive
from jaxstop.fitting.certificate import Promise, certify
from jaxstop.fitting.families import Trainer
from jaxstop.fitting.goals import Priced
from jaxstop.fitting.splits import shuffled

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


def test_certificates_are_wrong_no_more_often_than_allowed(population):
    promise, trainer = Promise(0.03, 0.9, (0, 1)), Trainer(Priced(0), QUICK, 0)
    truths = []
    for seed in range(200):
        rule = certify(shuffled(draw_groups(population, 600, seed), 0), promise, trainer).rule
        truths.append(js.evaluate(rule.deploy(population.feature_names), population)[:2])
    reward, cost = np.transpose(truths)
    assert np.mean(population.reward[population.ends].mean() - reward > 0.03) <= 0.1
    assert cost.mean() < 0.7 * population.spent[population.ends].mean()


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
    table = shuffled(draw_groups(population, 600, 0), 0)
    trainer = Trainer(Priced(0), QUICK, 0)
    plain = certify(table, Promise(0.03125, 0.9, (0, 1)), trainer)
    wide = certify(
        replace(table, reward=8 * table.reward - 4), Promise(0.25, 0.9, (-4, 4)), trainer
    )
    cautious = certify(table, Promise(0.03125, 0.9, (0, 100)), trainer)
    assert (plain.certified, cautious.certified) == (True, False)
    assert wide.facts["drop"] == pytest.approx(8 * plain.facts["drop"])
