from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxstop as js
from jaxstop.fitting.candidates.decision_rows import DecisionRows
from jaxstop.fitting.candidates.rules import InputScore, Replay
from jaxstop.fitting.candidates.thresholds import thresholds_by_stage
from jaxstop.fitting.criteria import WithinBudget, best_at_price, best_rate
from jaxstop.fitting.families import DEFAULT
from jaxstop.fitting.families.threshold import THRESHOLD
from jaxstop.fitting.group_sums import GroupSums
from jaxstop.fitting.modes import ModeOptions, make_mode
from jaxstop.fitting.selection.cross_validation import Selection
from jaxstop.fitting.selection.splits import shuffled
from jaxstop.fitting.selection.training import Training
from jaxstop.traces.outcomes import Outcomes
from tests.oracles import enumerate_outcomes, random_traces


def stopping(traces, families):
    return make_mode(traces, ModeOptions(families))


def coarse_traces(lengths):
    traces = random_traces(lengths)
    features = traces.features.round()
    features[::7] = np.nan
    return replace(traces, features=features)


@given(
    st.lists(st.integers(1, 4), min_size=1, max_size=10),
    st.sampled_from([best_rate(3.0), best_at_price(0.05), WithinBudget(2.5)]),
)
def test_the_tuned_threshold_equals_brute_force(lengths, goal):
    traces = coarse_traces(lengths)
    (trained,) = Training(goal.price_near, stopping(traces, [THRESHOLD]), 0)(
        traces, [np.ones(len(lengths), bool)]
    )

    def means(column, sign, level, cap):
        def goes_on(stage, features):
            return stage + 1 < cap and not sign * features[column] > level

        return enumerate_outcomes(traces, 0, goes_on).mean(axis=0)[:2]

    options = [means(*each) for each in product([0, 1], [1, -1], range(-5, 5), range(1, 5))]
    best = max(goal.value(r, cost) for r, cost in options if cost <= getattr(goal, "budget", 99))
    rule = trained[THRESHOLD].candidates[goal.choose(trained[THRESHOLD])]
    assert goal.value(*js.evaluate(rule.deploy(traces), traces)[:2]) == pytest.approx(best)


def test_backward_induction_solves_the_prophet_problem():
    # Four uniform offers, each of which may be taken as it comes. The values obey v ← (1 + v²)/2.
    offers = np.random.default_rng(0).uniform(size=(50_000, 4))
    decisions = DecisionRows(js.Traces.from_arrays(offers, 1, offers))
    options = thresholds_by_stage(decisions, InputScore(0, 1), np.zeros(1))
    np.testing.assert_allclose(options.candidates[0].thresholds, [0.6953, 0.625, 0.5], atol=0.025)
    assert options.reward[0] == pytest.approx(0.7417, abs=0.003)


def test_trade_offs_tell_the_truth_and_owe_nothing_to_other_rows():
    traces = coarse_traces(np.random.default_rng(0).integers(1, 5, 120))
    training = np.arange(120) < 90
    rows = np.repeat(~training, traces.lengths)
    spoiled = replace(
        traces,
        features=np.where(rows[:, None], 1e30, traces.features),
        reward=np.where(rows, -7, traces.reward),
        cost=np.where(rows, 1e9, traces.cost),
    )
    trainer, seen = (
        Training(best_at_price(0.05).price_near, stopping(traces, DEFAULT), 0),
        traces.take(np.arange(90)),
    )
    trained, others = (next(trainer(each, [training, ~training])) for each in (traces, spoiled))
    replay = Replay(traces)
    for family in DEFAULT:
        options = trained[family]
        np.testing.assert_array_equal(options[:2], others[family][:2])
        for reward, cost, rule in zip(*options, strict=True):
            deployed = rule.deploy(traces)
            assert js.evaluate(deployed, seen)[:2] == pytest.approx((reward, cost))
            np.testing.assert_array_equal(deployed.stopping_rows(traces), rule.rows(replay))


@pytest.mark.parametrize("folds", [3, 5])
def test_a_folds_own_rewards_have_no_say_in_the_policy_that_it_judges(folds):
    traces, goals = (
        shuffled(random_traces([3] * 60), 0),
        [WithinBudget(b) for b in np.linspace(1.5, 4)],
    )
    in_first = traces.groups % folds == 0

    def stages_run(rewards):
        selection = Selection(replace(traces, reward=rewards), folds, nested=True)
        selection.train(Training(goals[0].price_near, stopping(traces, DEFAULT[:3]), 0))
        return selection.held_out(goals).chosen[:, 2]

    before = stages_run(traces.reward)
    after = stages_run(np.where(np.repeat(in_first, 3), -9 * traces.reward, traces.reward))
    np.testing.assert_array_equal(before[:, in_first], after[:, in_first])
    assert (before[:, ~in_first] != after[:, ~in_first]).any()


@pytest.mark.parametrize("goal", [best_rate(1.0), best_at_price(0.2)])
def test_a_leads_standard_error_matches_the_bootstrap(goal):
    rng = np.random.default_rng(0)
    traces = replace(random_traces([3] * 600), groups=np.sort(rng.integers(200, size=600)))
    sums = GroupSums.of(traces.groups)
    pair = sums.totals(traces, [Outcomes.stopping(traces, x) for x in (traces.starts, traces.ends)])
    draws = rng.integers(200, size=(4000, 200))
    means = pair[..., draws].sum(axis=-1) / sums.sizes[draws].sum(axis=-1)
    leads = goal.value(*means[0, :2]) - goal.value(*means[1, :2])
    assert sums.lead(goal, *pair) == pytest.approx((leads.mean(), leads.std()), rel=0.05)
