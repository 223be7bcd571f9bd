from dataclasses import replace

import numpy as np
import pytest
from helpers.simulated_logs import draw_groups, evidence_log
from scipy import stats

import jaxstop as js
from jaxstop.fitting.certificate.guarantee import Guarantee
from jaxstop.fitting.certificate.learn_then_test import certify
from jaxstop.fitting.certificate.promises import Drop
from jaxstop.fitting.criteria import best_at_price
from jaxstop.fitting.evidence.estimates import Estimates
from jaxstop.fitting.group_sums import GroupSums
from jaxstop.fitting.modes import ModeOptions, make_mode
from jaxstop.fitting.selection.training import Training
from jaxstop.stats.betting import wins_bet
from jaxstop.stats.paired_test import most_losses
from jaxstop.traces.outcomes import Outcomes
from tests.oracles import cascade_traces

QUICK = ("fixed", "threshold")


def stopping(traces, families):
    return make_mode(traces, ModeOptions(families))


@pytest.fixture(scope="module")
def population():
    return evidence_log(0, 20_000, 4, most_repeats=4)


def test_the_bet_is_won_no_more_often_than_allowed_and_nearly_as_often_as_the_best_test():
    def wins(chance_of_loss):
        losses = np.random.default_rng(0).random((4000, 1200)) < chance_of_loss
        return wins_bet((0.01 - losses) / 0.99, 0.1, 1, 0.01).mean()

    best = stats.binom.cdf(stats.binom.ppf(0.1, 1200, 0.01) - 1, 1200, 0.005)
    assert 0.05 < wins(0.01) <= 0.1
    assert wins(0.005) > best - 0.07


@pytest.mark.parametrize(
    ("pairs", "limit", "delta"), [(60, 0.1, 0.1), (200, 0.02, 0.05), (9, 0.5, 0.3)]
)
def test_the_paired_test_has_its_size_whatever_the_chance_of_a_gain(pairs, limit, delta):
    most = most_losses(pairs, limit, delta)
    passing = [
        (x, g, pairs - x - g)
        for g in range(pairs + 1)
        for x in range(pairs + 1 - g)
        if x <= most[g]
    ]
    sizes = [
        stats.multinomial.pmf(passing, pairs, [gain + limit, gain, 1 - limit - 2 * gain]).sum()
        for gain in np.random.default_rng(0).uniform(0, 1, 40) ** 2 * (1 - limit) / 2
    ]
    assert 0.6 * delta < max(sizes) <= delta


def test_with_no_gains_the_paired_test_is_the_binomial_test():
    assert most_losses(1200, 0.01, 0.1)[0] == stats.binom.ppf(0.1, 1200, 0.01) - 1
    assert most_losses(229, 0.01, 0.1)[0] < 0 <= most_losses(231, 0.01, 0.1)[0]


@pytest.mark.slow
def test_certificates_are_wrong_no_more_often_than_allowed(population):
    guarantee, trainer = (
        Guarantee([Drop(0.03, (0, 1))], 0.9),
        Training(best_at_price(0).price_near, stopping(population, QUICK), 0),
    )
    truths = []
    for seed in range(100):
        rule = certify(draw_groups(population, 400, seed), guarantee, trainer).contender.candidate
        truths.append(js.evaluate(rule.deploy(population), population)[:2])
    reward, cost = np.transpose(truths)
    assert np.mean(population.reward[population.ends].mean() - reward > 0.03) <= 0.1
    assert cost.mean() < 0.7 * population.spent[population.ends].mean()


def test_tables_of_identical_instances_are_no_exception():
    rewards = np.ones((100, 633, 2))
    rewards[..., 0] = np.random.default_rng(0).random((100, 633)) > 0.011
    tables = [js.Traces.from_arrays(np.zeros((633, 2, 0)), [1, 9], each) for each in rewards]
    guarantee = Guarantee([Drop(0.01, (0, 1))], 0.9)
    trainer = Training(best_at_price(0).price_near, stopping(tables[0], ["fixed"]), 0)
    assert sum(certify(table, guarantee, trainer).certified for table in tables) <= 10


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
    trainer = Training(best_at_price(0).price_near, stopping(population, QUICK), 0)
    plain = certify(table, Guarantee([Drop(0.03125, (0, 1))], 0.9), trainer)
    wide = certify(
        replace(table, reward=8 * table.reward - 4), Guarantee([Drop(0.25, (-4, 4))], 0.9), trainer
    )
    cautious = certify(table, Guarantee([Drop(0.03125, (0, 100))], 0.9), trainer)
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
        intervals.append(sums.interval(sums.add_up([right], group)[0], 0, 1))
    reward = np.array(intervals)
    assert np.mean((reward[:, 0] <= accuracy) & (accuracy <= reward[:, 1])) >= 0.93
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


@pytest.mark.parametrize(("harm", "gain"), [(0.01, 0), (0.01, 0.01), (0.3, 0.25)])
def test_the_interval_of_a_loss_covers(harm, gain):
    rng, covered = np.random.default_rng(0), []
    for luck in rng.random((400, 100)):
        traces = js.Traces.from_arrays(np.zeros((100, 2)), 1, np.c_[luck > harm, luck < 1 - gain])
        low, high = Estimates(traces, [Outcomes.stopping(traces, traces.starts)], False).loss()[
            "interval"
        ]
        covered.append(low <= harm - gain <= high and high - low < 0.35)
    assert np.mean(covered) >= 0.93


@pytest.mark.slow
def test_the_cost_of_the_saved_policy_is_covered_on_a_small_table_with_few_mistakes():
    population, covered = evidence_log(0, 20_000, 4, least_ease=1.4), []
    for seed in range(60):
        fitted = js.fit(draw_groups(population, 100, seed), price=0.02, families=QUICK)
        low, high = fitted.evidence["interval"]["cost"]
        covered.append(low <= js.evaluate(fitted, population).cost <= high)
    assert np.mean(covered) >= 0.9


def test_what_more_groups_would_buy_is_about_what_they_do_buy(population):
    def savings(groups, seed):
        found = js.fit(
            draw_groups(population, groups, seed), max_drop=0.02, families=QUICK, folds=2
        ).evidence
        return found["saving"]["value"], found["certificate"]["with_more"]["further_saving"]

    now, further = np.mean([savings(800, seed) for seed in range(6)], axis=0)
    later = np.mean([savings(3200, seed)[0] for seed in range(4)])
    assert further > 0.02
    assert now + further == pytest.approx(later, abs=0.05)


def test_a_certificate_that_saves_nothing_says_so():
    traces = js.Traces.from_arrays(np.zeros((900, 2)), [1000, 1], np.ones((900, 2)))
    evidence = js.fit(traces, max_drop=0.01, families=QUICK).evidence
    assert evidence["certified"]
    assert "certifies no saving" in evidence["warnings"][0]
